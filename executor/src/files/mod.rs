//! Array files: NumPy's .npy and .npz in and out, and Matrix Market in.
//!
//! Opening a file reads its header alone, and checks the sizes there against the file's length.

mod matrix_market;
mod npy;
mod npz;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

pub use npy::write as write_npy;
pub use npz::{Npz, NpzWriter};

use crate::{Array, Error, Part, Source};

/// Opens the array in a file, for an input with this name and number of axes.
///
/// Of an .npz, that is the array of this name, or the only one. Matrix Market can hold nothing but one matrix, so that
/// stands for a batch of one, and a column for a vector, where `rank` asks for those.
pub fn open(path: &Path, name: &str, rank: usize) -> Result<Box<dyn Source>, Error> {
    let open = || {
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        file.by_ref().take(32).read_to_end(&mut start)?;
        file.rewind()?;
        let header = match start {
            _ if start.starts_with(b"PK") => return Ok(None),
            _ if start.starts_with(npy::MAGIC) => Header::Npy(npy::Header::read(&mut &file, file.metadata()?.len())?),
            _ if matrix_market::is_banner(&start) => {
                Header::MatrixMarket(matrix_market::Header::read(&mut matrix_market::Lines::new(&file), rank)?)
            }
            _ => return Err(invalid("it is not a NumPy .npy or .npz file, or a Matrix Market file")),
        };
        Ok(Some(Single { path: path.into(), header }))
    };
    match open().map_err(Error::reading(path))? {
        Some(single) => Ok(Box::new(single)),
        None => {
            let npz = Npz::open(path)?;
            match npz.names() {
                [only] => npz.array(only),
                _ => npz.array(name),
            }
        }
    }
}

/// A file of one array.
#[derive(Debug)]
struct Single {
    path: PathBuf,
    header: Header,
}

#[derive(Debug)]
enum Header {
    Npy(npy::Header),
    MatrixMarket(matrix_market::Header),
}

impl Source for Single {
    fn shape(&self) -> &[usize] {
        match &self.header {
            Header::Npy(header) => &header.shape,
            Header::MatrixMarket(header) => &header.shape,
        }
    }

    fn load(&self) -> Result<Cow<'_, Array>, Error> {
        let array = File::open(&self.path).and_then(|file| match &self.header {
            #[cfg(unix)]
            Header::Npy(_) => npy::read_file(&file),
            #[cfg(not(unix))]
            Header::Npy(_) => npy::read(&mut BufReader::new(&file), file.metadata()?.len()),
            Header::MatrixMarket(header) => matrix_market::read(file, header.shape.len()),
        });
        array.map(Cow::Owned).map_err(Error::reading(&self.path))
    }

    fn load_part(&self, part: &Part) -> Result<Array, Error> {
        let Header::Npy(_) = self.header else { return part.of(&*self.load()?) };
        let array = File::open(&self.path).and_then(|file| {
            let length = file.metadata()?.len();
            npy::read_part(&mut BufReader::new(file), length, part, |file, bytes| file.seek_relative(bytes as i64))
        });
        array.map_err(Error::reading(&self.path))
    }

    fn origin(&self) -> String {
        self.path.display().to_string()
    }
}

fn invalid(reason: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
