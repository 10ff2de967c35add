//! Writes a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use crate::Error;

/// A file that is about to be written. What is there now stays until the new contents are safely on disk.
#[derive(Debug)]
pub struct Replacement {
    path: PathBuf,
    announce: fn(&Path),
}

impl Replacement {
    /// Checks that the file can be written, so that long work is not lost to a mistyped path.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::announcing(path, |_| {})
    }

    /// As [`Self::new`], for a program that clears up after signals: `announce` is given each temporary file's path
    /// just before the file is made.
    pub fn announcing(path: impl Into<PathBuf>, announce: fn(&Path)) -> Result<Self, Error> {
        let replacement = Self { path: path.into(), announce };
        replacement.beside().map_err(Error::writing(&replacement.path))?;
        Ok(replacement)
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the contents beside the file, and then moves them into its place.
    pub fn write(&self, contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), Error> {
        let write = || {
            let (temporary, target) = self.beside()?;
            let mut writer = BufWriter::new(temporary.as_file());
            contents(&mut writer)?;
            let file = writer.into_inner()?;
            // Without this, a power cut could leave neither the old file nor the new one.
            if let Ok(old) = fs::metadata(&target) {
                file.set_permissions(old.permissions())?;
                file.sync_all()?;
            }
            temporary.persist(target)?;
            Ok(())
        };
        write().map_err(Error::writing(&self.path))
    }

    /// A temporary file in the target's folder, and the target, which is found through any link.
    fn beside(&self) -> io::Result<(tempfile::NamedTempFile, PathBuf)> {
        let target = fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path))?;
        match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => return Err(io::Error::other("it is read-only")),
            _ => {}
        }
        // Created as any file is, so that the user's umask sets its permissions.
        let create = |path: &Path| {
            (self.announce)(path);
            File::create_new(path)
        };
        let temporary =
            tempfile::Builder::new().prefix(".laplan").make_in(target.parent().unwrap_or(&target), create)?;
        Ok((temporary, target))
    }
}
