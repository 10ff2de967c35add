//! NIST's Matrix Market format, dense or sparse, read into a dense array.

use std::io::{self, BufRead, BufReader, Read};

use num_complex::Complex64;
use planner::{Dtype, Type};

use super::invalid;
use crate::Array;

const BANNER: &str = "%%matrixmarket";

/// The format allows 1,024 characters in a line, and real files have longer comments.
const LINE_BYTES: u64 = 1 << 20;

/// Whether a file that starts with these bytes is in this format.
pub fn is_banner(start: &[u8]) -> bool {
    String::from_utf8_lossy(start).to_lowercase().contains(BANNER)
}

/// The lines of a file, with the number of the last one read.
pub struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    number: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader: BufReader::new(reader), line: Vec::new(), number: 0 }
    }

    /// Moves to the next line that is the banner or holds data, if there is one.
    fn advance(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(false),
                LINE_BYTES => return Err(self.error(format!("it is longer than {LINE_BYTES} bytes"))),
                _ if self.number == 1 || !matches!(self.line.trim_ascii(), [] | [b'%', ..]) => return Ok(true),
                _ => {}
            }
        }
    }

    /// Parses the line as exactly these integers and then these reals.
    fn parse(&self, integers: &mut [usize], reals: &mut [f64]) -> io::Result<()> {
        let line = String::from_utf8_lossy(&self.line);
        let (expected, found) = (integers.len() + reals.len(), line.split_whitespace().count());
        if found != expected {
            return Err(self.error(format!("expected {expected} numbers apart by spaces, found {found}")));
        }
        let mut words = line.split_whitespace();
        for (integer, word) in integers.iter_mut().zip(&mut words) {
            *integer = word.parse().map_err(|_| self.error(format!("expected a whole number, found {word:?}")))?;
        }
        for (real, word) in reals.iter_mut().zip(words) {
            // Fortran writes the exponent of a double with a D.
            let parsed = word.parse::<f64>().or_else(|_| word.replace(['d', 'D'], "e").parse());
            *real = parsed.map_err(|_| self.error(format!("expected a number such as 1.5e3, found {word:?}")))?;
            if real.is_infinite() && word.contains(|c: char| c.is_ascii_digit()) {
                return Err(self.error(format!("{word} is too large for double precision")));
            }
        }
        Ok(())
    }

    fn error(&self, reason: impl std::fmt::Display) -> io::Error {
        invalid(format!("line {}: {reason}", self.number))
    }
}

/// The banner and the line of sizes.
#[derive(Debug)]
pub struct Header {
    /// With as many axes as were asked for, where a matrix can stand for that.
    pub shape: Vec<usize>,
    rows: usize,
    columns: usize,
    /// The number of entries listed, if the file is sparse.
    entries: Option<usize>,
    /// How many numbers make a value: none in a pattern, and two if complex.
    parts: usize,
    symmetry: Symmetry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

impl Header {
    pub fn read(lines: &mut Lines<impl Read>, rank: usize) -> io::Result<Self> {
        lines.advance()?;
        let banner = String::from_utf8_lossy(&lines.line).to_lowercase();
        let words: Vec<_> = banner.trim_start_matches('\u{feff}').split_whitespace().collect();
        let [BANNER, "matrix", format, field, symmetry] = words[..] else {
            let found: String = banner.trim_end().chars().take(80).collect();
            return Err(lines.error(format!("expected `%%MatrixMarket matrix FORMAT FIELD SYMMETRY`, found {found:?}")));
        };
        let unknown = |word, known| Err(lines.error(format!("expected {known}, found {word:?}")));
        let sparse = match format {
            "array" => false,
            "coordinate" => true,
            _ => return unknown(format, "array or coordinate"),
        };
        let parts = match field {
            "pattern" if sparse => 0,
            "real" | "double" | "integer" | "unsigned-integer" => 1,
            "complex" => 2,
            _ => return unknown(field, "real, integer, complex or, with coordinates, pattern"),
        };
        let symmetry = match symmetry {
            "general" => Symmetry::General,
            "symmetric" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::Skew,
            "hermitian" => Symmetry::Hermitian,
            _ => return unknown(symmetry, "general, symmetric, skew-symmetric or hermitian"),
        };
        if !lines.advance()? {
            return Err(invalid("it ends before the line of sizes"));
        }
        let mut sizes = [0; 3];
        lines.parse(&mut sizes[..2 + usize::from(sparse)], &mut [])?;
        let [rows, columns, entries] = sizes;
        if symmetry != Symmetry::General && rows != columns {
            return Err(lines.error(format!("a matrix with a symmetry is square, and this is {rows} by {columns}")));
        }
        let shape = match rank {
            1 if rows == 1 || columns == 1 => vec![rows * columns],
            _ => std::iter::repeat_n(1, rank.saturating_sub(2)).chain([rows, columns]).collect(),
        };
        Ok(Self { shape, rows, columns, entries: sparse.then_some(entries), parts, symmetry })
    }
}

/// Reads a file. Entries that a sparse file lists twice are summed, as SciPy does.
pub fn read(reader: impl Read, rank: usize) -> io::Result<Array> {
    let mut lines = Lines::new(reader);
    let Header { shape, rows, columns, entries, parts, symmetry } = Header::read(&mut lines, rank)?;
    let width = parts.max(1);
    let mut array =
        Array::zeros(Type::new(if parts == 2 { Dtype::Cf64 } else { Dtype::F64 }, shape)).map_err(invalid)?;
    let elements: &mut [f64] = bytemuck::cast_slice_mut(array.bytes_mut());
    let mut add = |row: usize, column: usize, value: Complex64| {
        let element = &mut elements[(row * columns + column) * width..][..width];
        element.iter_mut().zip([value.re, value.im]).for_each(|(element, part)| *element += part);
    };

    let first_row = |column| match symmetry {
        Symmetry::General => 0,
        Symmetry::Skew => column + 1,
        Symmetry::Symmetric | Symmetry::Hermitian => column,
    };
    let filled_columns = if rows == 0 { 0 } else { columns };
    let mut dense = (0..filled_columns).flat_map(|column| (first_row(column)..rows).map(move |row| [row, column]));
    let expected = entries.unwrap_or_else(|| (0..filled_columns).map(|column| rows - first_row(column)).sum());
    let mut below = None;
    for entry in 0..expected {
        if !lines.advance()? {
            return Err(invalid(format!("it is cut short: it has {entry} entries of {expected}")));
        }
        let (mut index, mut value) = ([0; 2], [1.0, 0.0]);
        lines.parse(&mut index[..entries.map_or(0, |_| 2)], &mut value[..parts])?;
        let place = if entries.is_some() { Some(index.map(|i| i.wrapping_sub(1))) } else { dense.next() };
        let Some([row, column]) = place.filter(|&[row, column]| row < rows && column < columns) else {
            return Err(lines.error(format!("{index:?} is outside a matrix of {rows} by {columns}, counted from 1")));
        };
        let value = Complex64::new(value[0], value[1]);
        add(row, column, value);
        let mirrored = match symmetry {
            Symmetry::General => continue,
            _ if row == column => continue,
            Symmetry::Symmetric => value,
            Symmetry::Skew => -value,
            Symmetry::Hermitian => value.conj(),
        };
        // Mirroring a file that lists both triangles would double its entries.
        if *below.get_or_insert(row > column) != (row > column) {
            return Err(lines.error("it lists entries on both sides of the diagonal, so its banner must say general"));
        }
        add(column, row, mirrored);
    }
    if lines.advance()? {
        return Err(lines.error(format!("there are more entries than the {expected} that its sizes declare")));
    }
    Ok(array)
}
