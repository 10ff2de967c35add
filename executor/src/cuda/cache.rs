//! Cubins and tuned choices on disk, so that each is made once. Whatever goes wrong here costs only making it again.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The hash of everything that decides a cubin.
pub type Key = [u8; blake3::OUT_LEN];

/// Past this size, the oldest files go.
const MOST_BYTES: u64 = 1 << 30;

/// A folder with a file for each key: a checksum of the key and the cubin, then the cubin.
pub struct Cache(PathBuf);

impl Cache {
    /// The user's cache.
    pub fn open() -> io::Result<Self> {
        let home = dirs::cache_dir().ok_or_else(|| io::Error::other("there is no home folder"))?;
        Self::at(home.join("laplan").join("kernels"))
    }

    fn at(folder: PathBuf) -> io::Result<Self> {
        let located = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
        create_private(&folder).map_err(located)?;
        Ok(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.0.join(blake3::Hash::from_bytes(*key).to_string())
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let file = fs::read(self.path(key)).ok()?;
        let (checksum, cubin) = file.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (blake3::keyed_hash(key, cubin) == *checksum).then(|| cubin.to_vec())
    }

    /// Other processes see the whole file or none of it.
    pub fn put(&self, key: &Key, cubin: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(blake3::keyed_hash(key, cubin).as_bytes())?;
        file.write_all(cubin)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    /// Keeps the folder from growing without end.
    pub fn trim(&self) -> io::Result<()> {
        self.trim_to(MOST_BYTES)
    }

    fn trim_to(&self, most_bytes: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), entry.path()))
        };
        let mut files: Vec<_> = self.0.read_dir()?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut kept_bytes = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept_bytes += bytes;
            if kept_bytes > most_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// Whoever can write to the folder can run code on the user's GPU.
#[cfg(unix)]
fn create_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match folder.metadata()?.permissions().mode() & 0o077 {
        0 => Ok(()),
        _ => Err(io::Error::other("other users have access to it; run `chmod 700` on it")),
    }
}

#[cfg(not(unix))]
fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).create(folder)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    fn cache() -> (tempfile::TempDir, Cache) {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::at(home.path().join("laplan/kernels")).unwrap();
        (home, cache)
    }

    #[test]
    fn a_damaged_or_misplaced_file_is_a_miss_and_is_replaced() {
        let ((_home, cache), key, other) = (cache(), [1; 32], [2; 32]);
        cache.put(&key, b"cubin").unwrap();
        let good = fs::read(cache.path(&key)).unwrap();
        fs::write(cache.path(&other), &good).unwrap();
        assert_eq!(cache.get(&other), None);
        for damaged in [&[][..], &good[..20], &good[..good.len() - 1], &[&good[..], b"!"].concat()] {
            fs::write(cache.path(&key), damaged).unwrap();
            assert_eq!(cache.get(&key), None);
        }
        cache.put(&key, b"cubin").unwrap();
        assert_eq!(cache.get(&key).unwrap(), b"cubin");
    }

    #[test]
    fn trimming_keeps_the_newest() {
        let (_home, cache) = cache();
        for age in 0..4 {
            cache.put(&[age; 32], &[0; 68]).unwrap();
            let file = fs::File::options().write(true).open(cache.path(&[age; 32])).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(60 * u64::from(age))).unwrap();
        }
        cache.trim_to(250).unwrap();
        assert_eq!([0, 1, 2, 3].map(|age| cache.get(&[age; 32]).is_some()), [true, true, false, false]);
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_others_can_write_is_not_used() {
        use std::os::unix::fs::PermissionsExt;
        let (_home, cache) = cache();
        fs::set_permissions(cache.folder(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::at(cache.0).err().unwrap().to_string().contains("chmod 700"));
    }
}
