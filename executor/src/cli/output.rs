//! Writes `--output` without ever losing a checkpoint.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use executor::files::{NpzWriter, write_npy};
use executor::{Array, Error, Replacement};

use super::{Fault, warn};

/// A file to write, which must not be one of those that would be lost by it.
pub fn create<'a>(path: &Path, precious: impl IntoIterator<Item = &'a Path>) -> Result<Replacement, Fault> {
    if precious.into_iter().any(|other| same_file(path, other)) {
        return Err(Fault::Argument(format!("{} is also read by this command, and would be lost", path.display())));
    }
    Ok(replacement(path)?)
}

fn replacement(path: &Path) -> Result<Replacement, Error> {
    #[cfg(unix)]
    return Replacement::announcing(path, super::interrupt::remove_on_signal);
    #[cfg(not(unix))]
    Replacement::new(path)
}

fn same_file(a: &Path, b: &Path) -> bool {
    fs::canonicalize(a).is_ok_and(|a| fs::canonicalize(b).is_ok_and(|b| a == b))
}

/// Where a run's arrays go.
pub struct Output {
    file: Replacement,
    is_input: bool,
    is_npy: bool,
}

impl Output {
    /// Checks, before any work is done, that the file can be written.
    pub fn new(path: &Path, plan: &Path, inputs: &[PathBuf]) -> Result<Self, Fault> {
        Ok(Self {
            file: create(path, [plan])?,
            is_input: inputs.iter().any(|input| same_file(path, input)),
            is_npy: path.extension().is_some_and(|extension| extension == "npy"),
        })
    }

    /// Checks that the file can hold these arrays, and that writing them loses no input.
    pub fn accepts(&self, names: &[String], resumable: bool) -> Result<(), Fault> {
        let path = self.file.path().display();
        if self.is_npy && names.len() != 1 {
            let names = names.join(", ");
            return Err(Fault::Argument(format!("{path} can hold one array, and there are [{names}]: write an .npz")));
        }
        if self.is_input && !resumable {
            return Err(Fault::Argument(format!(
                "{path} is also an input, and would be lost: only a plan with a carry writes its inputs back"
            )));
        }
        Ok(())
    }

    /// Writes the arrays, holding one at a time, and returns the file's path.
    pub fn write(
        &self,
        names: &[String],
        failed: bool,
        mut read: impl FnMut(&str) -> Result<Array, Error>,
    ) -> Result<PathBuf, Error> {
        let mut path = self.file.path().to_owned();
        if failed && self.is_input {
            warn("note", format!("{} is left as it was, since it is an input and an item failed", path.display()));
            path.set_extension(if self.is_npy { "failed.npy" } else { "failed.npz" });
        }
        let mut read = |name: &str| read(name).map_err(io::Error::other);
        replacement(&path)?.write(|file| {
            if self.is_npy {
                return write_npy(file, &read(&names[0])?);
            }
            let mut npz = NpzWriter::new(file);
            names.iter().try_for_each(|name| npz.add(name, &read(name)?))?;
            npz.finish()
        })?;
        Ok(path)
    }
}
