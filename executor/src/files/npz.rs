//! NumPy's .npz format: a zip archive of .npy files.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use zip::read::ZipFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{invalid, npy};
use crate::{Array, Error, Part, Source};

/// The most that Deflate can shrink anything, which bounds the size that a member may claim.
const DEFLATE_RATIO: u64 = 1032;

/// An open .npz file.
#[derive(Clone, Debug)]
pub struct Npz(Arc<Archive>);

#[derive(Debug)]
struct Archive {
    path: PathBuf,
    length: u64,
    /// In the archive's order.
    names: Vec<String>,
    zip: Mutex<ZipArchive<BufReader<File>>>,
}

impl Npz {
    /// Reads the list of arrays.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = File::open(path)?;
            let length = file.metadata()?.len();
            let zip = ZipArchive::new(BufReader::new(file))
                .map_err(|error| invalid(format!("it is not a whole .npz file ({error})")))?;
            let names = zip.file_names().map(|name| name.map(|name| name.strip_suffix(".npy").unwrap_or(&name).into()));
            let names = names.collect::<Result<_, _>>()?;
            Ok(Self(Arc::new(Archive { path: path.into(), length, names, zip: Mutex::new(zip) })))
        };
        open().map_err(Error::reading(path))
    }

    /// The arrays' names.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// Reads the header of one array.
    pub fn array(&self, name: &str) -> Result<Box<dyn Source>, Error> {
        let Some(index) = self.names().iter().position(|known| known == name) else {
            let reason = format!("it has no array `{name}`, only {}", crate::error::list(self.names()));
            return Err(Error::reading(&self.0.path)(invalid(reason)));
        };
        let shape = self.member(index, |member, length| npy::Header::read(member, length))?.shape;
        Ok(Box::new(Member { npz: self.clone(), index, shape }))
    }

    fn member<T>(
        &self,
        index: usize,
        read: impl FnOnce(&mut ZipFile<'_, BufReader<File>>, u64) -> io::Result<T>,
    ) -> Result<T, Error> {
        let mut zip = self.0.zip.lock().unwrap_or_else(PoisonError::into_inner);
        let result = zip.by_index(index).map_err(io::Error::from).and_then(|mut member| {
            let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { DEFLATE_RATIO };
            match member.size() {
                length if length > self.0.length.saturating_mul(ratio) => Err(invalid("it is larger than its file")),
                length => read(&mut member, length),
            }
        });
        let named = |error| invalid(format!("array `{}`: {error}", self.0.names[index]));
        result.map_err(named).map_err(Error::reading(&self.0.path))
    }
}

#[derive(Debug)]
struct Member {
    npz: Npz,
    index: usize,
    shape: Vec<usize>,
}

impl Member {
    fn checked(
        &self,
        read: impl FnOnce(&mut ZipFile<'_, BufReader<File>>, u64) -> io::Result<Array>,
    ) -> Result<Array, Error> {
        self.npz.member(self.index, |member, length| {
            let array = read(member, length)?;
            // Reading on to the end is what compares the checksum.
            io::copy(member, &mut io::sink())?;
            Ok(array)
        })
    }
}

impl Source for Member {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn load(&self) -> Result<Cow<'_, Array>, Error> {
        self.checked(|member, length| npy::read(member, length)).map(Cow::Owned)
    }

    fn load_part(&self, part: &Part) -> Result<Array, Error> {
        self.checked(|member, length| {
            npy::read_part(member, length, part, |member, bytes| {
                io::copy(&mut member.take(bytes), &mut io::sink()).map(drop)
            })
        })
    }

    fn origin(&self) -> String {
        self.npz.0.path.display().to_string()
    }
}

/// Writes an .npz file an array at a time, uncompressed as `numpy.savez` does.
pub struct NpzWriter<W: Write + Seek>(ZipWriter<FailsOnce<W>>);

impl<W: Write + Seek> NpzWriter<W> {
    /// Starts an archive.
    pub fn new(writer: W) -> Self {
        Self(ZipWriter::new(FailsOnce { writer: Some(writer), position: 0 }))
    }

    /// Adds an array.
    pub fn add(&mut self, name: &str, array: &Array) -> io::Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        self.0.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut self.0, array)
    }

    /// Ends the archive.
    pub fn finish(self) -> io::Result<()> {
        self.0.finish()?.flush()
    }
}

/// A writer that discards all after its first error, until it is flushed. A `ZipWriter` that is dropped tries to end
/// its archive, and would print a second error to standard error.
struct FailsOnce<W> {
    writer: Option<W>,
    position: u64,
}

impl<W> FailsOnce<W> {
    fn attempt<T>(&mut self, discarded: T, work: impl FnOnce(&mut W) -> io::Result<T>) -> io::Result<T> {
        let result = self.writer.as_mut().map_or(Ok(discarded), work);
        self.writer.take_if(|_| result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::Interrupted));
        result
    }
}

impl<W: Write> Write for FailsOnce<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(bytes.len(), |writer| writer.write(bytes)).inspect(|&written| self.position += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or_else(|| Err(io::Error::other("an earlier write failed")), W::flush)
    }
}

impl<W: Seek> Seek for FailsOnce<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let discarded = if let SeekFrom::Start(position) = to { position } else { self.position };
        self.attempt(discarded, |writer| writer.seek(to)).inspect(|&position| self.position = position)
    }
}
