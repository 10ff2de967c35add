//! NumPy's .npy format. npyz handles the header's text, and elements are moved in bulk here.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::ops::Range;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use planner::{Buffer, Dtype, Home, Layout, Type, count};
use rayon::prelude::*;

use super::invalid;
use crate::api::strided;
use crate::pages::SHARE_BYTES;
use crate::{Array, Part};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit on a header.
const HEADER_BYTES: usize = 10_000;

/// The header of an array of numbers has two brackets. npyz's parser takes time exponential in their depth.
const HEADER_BRACKETS: usize = 8;

/// What a file says about its array.
#[derive(Debug)]
pub struct Header {
    pub shape: Vec<usize>,
    stored: Stored,
    /// The bytes of a real element, or of each part of a complex one.
    part_bytes: usize,
    swapped: bool,
    fortran: bool,
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    Native(Dtype),
    /// A type that plans lack, whose parts are each turned into an `f64`, or `None` if too large.
    Foreign(Dtype, fn(&[u8]) -> Option<f64>),
}

impl Header {
    /// Reads the header of a file that is `length` bytes long.
    pub fn read(reader: &mut impl Read, length: u64) -> io::Result<Self> {
        let text = header_bytes(reader)?;
        let header = NpyHeader::from_reader(&text[..])?;
        let not_numbers = || invalid(format!("its dtype is {}, which is not a number", header.dtype().descr()));
        let DType::Plain(descr) = header.dtype() else { return Err(not_numbers()) };
        let size = descr.size_field() as usize;
        let stored = Stored::of(descr.type_char(), size).ok_or_else(not_numbers)?;
        let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
        let (needed, present) = (count(&shape).saturating_mul(size) as u64, length.saturating_sub(text.len() as u64));
        if needed > present {
            return Err(invalid(format!(
                "it is cut short: shape {shape:?} needs {needed} bytes, and {present} follow"
            )));
        }
        if needed < present {
            let extra = present - needed;
            return Err(invalid(format!("{extra} bytes follow its array: was more than one saved to this file?")));
        }
        Ok(Self {
            shape,
            stored,
            part_bytes: if descr.type_char() == TypeChar::Complex { size / 2 } else { size },
            swapped: ![Endianness::of_machine(), Endianness::Irrelevant].contains(&descr.endianness()),
            fortran: header.order() == Order::Fortran,
        })
    }
}

/// The bytes before the elements, once they are known to be safe for npyz, which trusts them.
fn header_bytes(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut more = |bytes: &mut Vec<u8>, length: usize| match reader.take(length as u64).read_to_end(bytes)? {
        read if read < length => Err(invalid("it is cut short in its header")),
        _ => Ok(()),
    };
    more(&mut bytes, 8)?;
    if !bytes.starts_with(MAGIC) {
        return Err(invalid("it is not in NumPy's .npy format"));
    }
    let length_bytes = if bytes[6] == 1 { 2 } else { 4 };
    more(&mut bytes, length_bytes)?;
    let length = bytes[8..].iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > HEADER_BYTES {
        return Err(invalid(format!("its header has {length} bytes, and the limit is {HEADER_BYTES}")));
    }
    more(&mut bytes, length)?;
    let text = &bytes[8 + length_bytes..];
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > HEADER_BRACKETS {
        return Err(invalid("it holds records, and not plain numbers"));
    }
    Ok(bytes)
}

impl Stored {
    fn of(kind: TypeChar, size: usize) -> Option<Self> {
        macro_rules! integer {
            ($integer:ty) => {
                Self::Foreign(Dtype::F64, |bytes| Some(bytemuck::pod_read_unaligned::<$integer>(bytes) as f64))
            };
        }
        Some(match (kind, size) {
            (TypeChar::Int, 1) => integer!(i8),
            (TypeChar::Int, 2) => integer!(i16),
            (TypeChar::Uint, 1) => integer!(u8),
            (TypeChar::Uint, 2) => integer!(u16),
            (TypeChar::Uint, 4) => integer!(u32),
            (TypeChar::Uint, 8) => integer!(u64),
            (TypeChar::Float, 16) => Self::Foreign(Dtype::F64, long_double),
            (TypeChar::Complex, 32) => Self::Foreign(Dtype::Cf64, long_double),
            _ => {
                use Dtype::*;
                let mut dtypes = [Bool, I32, I64, F16, F32, F64, Cf32, Cf64].into_iter();
                Self::Native(dtypes.find(|&dtype| type_char(dtype) == kind && dtype.bytes() == size)?)
            }
        })
    }
}

fn type_char(dtype: Dtype) -> TypeChar {
    match dtype {
        Dtype::Bool => TypeChar::Bool,
        Dtype::I32 | Dtype::I64 => TypeChar::Int,
        Dtype::F16 | Dtype::F32 | Dtype::F64 => TypeChar::Float,
        Dtype::Cf32 | Dtype::Cf64 => TypeChar::Complex,
    }
}

/// C's `long double`. The file does not say which format that is, so like NumPy we take it to be this machine's.
fn long_double(bytes: &[u8]) -> Option<f64> {
    let bits: u128 = bytemuck::pod_read_unaligned(bytes);
    let (top, significand) = match cfg!(target_arch = "x86_64") {
        true => ((bits >> 64) as u16, bits as u64 as f64 * 0.5_f64.powi(63)),
        false => ((bits >> 112) as u16, 1.0 + (bits << 16) as f64 * 0.5_f64.powi(128)),
    };
    let magnitude = match i32::from(top & 0x7fff) - 16383 {
        16384 if significand == 1.0 => f64::INFINITY,
        16384 => f64::NAN,
        // In two factors, since the power alone may be out of range where the product is not.
        exponent => Some(significand * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2))
            .filter(|magnitude| magnitude.is_finite())?,
    };
    Some(if top >> 15 == 1 { -magnitude } else { magnitude })
}

/// Reads a file that is `length` bytes long, into the dtype nearest its own.
pub fn read(reader: &mut impl Read, length: u64) -> io::Result<Array> {
    elements(&Header::read(reader, length)?, reader)
}

/// As [`read`], but on every core if the elements are stored as they are wanted.
#[cfg(unix)]
pub fn read_file(file: &File) -> io::Result<Array> {
    use std::os::unix::fs::FileExt;
    let (length, mut reader) = (file.metadata()?.len(), BufReader::new(file));
    let header = Header::read(&mut reader, length)?;
    let mut array = match header {
        Header { stored: Stored::Native(dtype), swapped: false, fortran: false, shape, .. } if dtype != Dtype::Bool => {
            Array::zeros(Type::new(dtype, shape)).map_err(invalid)?
        }
        _ => return elements(&header, &mut reader),
    };
    let start = length - array.bytes().len() as u64;
    let pieces = array.bytes_mut().par_chunks_mut(SHARE_BYTES).enumerate();
    pieces.try_for_each(|(number, piece)| file.read_exact_at(piece, start + (number * SHARE_BYTES) as u64))?;
    Ok(array)
}

/// As [`read`], for one part of the array. `skip` passes over some bytes.
pub fn read_part<R: Read>(
    reader: &mut R,
    length: u64,
    part: &Part,
    skip: fn(&mut R, u64) -> io::Result<()>,
) -> io::Result<Array> {
    let (header, mut stored) = (Header::read(reader, length)?, part.clone());
    if header.shape != part.whole {
        return Err(invalid("it changed while it was being read"));
    }
    if header.fortran {
        stored.whole.reverse();
        stored.axis = stored.whole.len() - 1 - part.axis;
    }
    let (Stored::Native(dtype) | Stored::Foreign(dtype, _)) = header.stored;
    let runs = stored.runs(header.part_bytes * if dtype.is_complex() { 2 } else { 1 });
    elements(&Header { shape: part.shape(), ..header }, &mut Runs { reader, skip, runs, left: 0..0 })
}

/// Some stretches of what a reader has, end to end.
struct Runs<'a, R, I> {
    reader: &'a mut R,
    skip: fn(&mut R, u64) -> io::Result<()>,
    runs: I,
    /// What is left of the current stretch.
    left: Range<usize>,
}

impl<R: Read, I: Iterator<Item = Range<usize>>> Read for Runs<'_, R, I> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.left.is_empty() {
            let Some(next) = self.runs.next() else { return Ok(0) };
            (self.skip)(self.reader, (next.start - self.left.end) as u64)?;
            self.left = next;
        }
        let read = self.reader.take(self.left.len() as u64).read(bytes)?;
        self.left.start += read;
        Ok(read)
    }
}

fn elements(header: &Header, reader: &mut impl Read) -> io::Result<Array> {
    let (Stored::Native(dtype) | Stored::Foreign(dtype, _)) = header.stored;
    let zeros = || Array::zeros(Type::new(dtype, &header.shape[..])).map_err(invalid);
    let mut array = zeros()?;
    let mut read_parts = |bytes: &mut [u8]| {
        reader.read_exact(bytes)?;
        match header.part_bytes {
            _ if !header.swapped => {}
            4 => bytes.as_chunks_mut().0.iter_mut().for_each(|x| *x = u32::from_le_bytes(*x).to_be_bytes()),
            8 => bytes.as_chunks_mut().0.iter_mut().for_each(|x| *x = u64::from_le_bytes(*x).to_be_bytes()),
            size => bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse),
        }
        io::Result::Ok(())
    };
    // In pieces that are still in cache when they are swapped, widened or checksummed.
    let mut foreign = Vec::new();
    for piece in array.bytes_mut().chunks_mut(256 << 10) {
        let Stored::Foreign(_, widen) = header.stored else {
            read_parts(piece)?;
            if dtype == Dtype::Bool {
                piece.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            continue;
        };
        foreign.resize(piece.len() / 8 * header.part_bytes, 0);
        read_parts(&mut foreign)?;
        for (part, bytes) in bytemuck::cast_slice_mut(piece).iter_mut().zip(foreign.chunks(header.part_bytes)) {
            *part = widen(bytes).ok_or_else(|| invalid("it holds a number too large for double precision"))?;
        }
    }
    if !header.fortran {
        return Ok(array);
    }
    let reversed: Vec<_> = header.shape.iter().copied().rev().collect();
    let mut stored = Buffer::dense("", array.ty().clone(), Home::Input);
    stored.layout = Layout::row_major(&reversed);
    stored.layout.strides.reverse();
    let mut transposed = zeros()?;
    strided::gather(&stored, array.bytes(), transposed.bytes_mut());
    Ok(transposed)
}

/// Writes an array in NumPy's .npy format.
pub fn write(writer: &mut impl Write, array: &Array) -> io::Result<()> {
    let Type { dtype, shape } = array.ty();
    let order = if dtype.bytes() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let descr = format!("{}{}{}", order.to_str(), type_char(*dtype).to_str(), dtype.bytes());
    let shape: Vec<_> = shape.iter().map(|&length| length as u64).collect();
    let options = WriteOptions::new_header_only().dtype(DType::Plain(descr.parse().map_err(invalid)?)).shape(&shape);
    options.writer(&mut *writer).write_header_only()?;
    array.bytes().chunks(1 << 20).try_for_each(|piece| writer.write_all(piece))
}
