//! Dense row-major arrays on the host, and conversion between their dtypes.

use std::borrow::Cow;

use bytemuck::{NoUninit, Pod, cast_slice, cast_slice_mut};
use half::f16;
use num_complex::{Complex32, Complex64};
use planner::{Dtype, Type};
use rayon::prelude::*;

use crate::Error;

/// Elements are converted, and random ones seeded, in blocks of this many.
pub(super) const BLOCK: usize = 1024;

mod sealed {
    /// Lends a slice as bytes to be overwritten.
    pub trait Fill: Sized {
        /// Calls `write` on bytes that then become the elements.
        fn fill<R>(elements: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R;
    }
}

/// A Rust type that is the element of one dtype.
pub trait Element: NoUninit + sealed::Fill {
    /// The dtype.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($element:ty: $dtype:ident),*) => {$(
        impl Element for $element {
            const DTYPE: Dtype = Dtype::$dtype;
        }

        impl sealed::Fill for $element {
            fn fill<R>(elements: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R {
                write(cast_slice_mut(elements))
            }
        }
    )*};
}
elements!(i32: I32, f16: F16, f32: F32, f64: F64, Complex32: Cf32, Complex64: Cf64);

impl Element for bool {
    const DTYPE: Dtype = Dtype::Bool;
}

impl sealed::Fill for bool {
    // Not every byte is a valid `bool`, so the elements themselves are never lent.
    fn fill<R>(elements: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut bytes = cast_slice::<_, u8>(elements).to_vec();
        let result = write(&mut bytes);
        elements.iter_mut().zip(bytes).for_each(|(element, byte)| *element = byte != 0);
        result
    }
}

/// A dense row-major array on the host, whose dtype is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    ty: Type,
    /// Words, so that the bytes are aligned for every dtype.
    words: Vec<u64>,
}

impl Array {
    /// An array of zeros.
    pub fn zeros(ty: Type) -> Result<Self, Error> {
        let Ok(mut words) = bytemuck::try_zeroed_vec(ty.bytes().div_ceil(8)) else { return Err(Error::Allocation(ty)) };
        crate::pages::prefer_huge(&mut words);
        Ok(Self { ty, words })
    }

    /// A copy of row-major elements.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self, Error> {
        Self::from_bytes(Type::new(T::DTYPE, shape), cast_slice(elements))
    }

    /// A copy of row-major elements in the machine's byte order.
    pub fn from_bytes(ty: Type, bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() != ty.bytes() {
            return Err(Error::Length { found: bytes.len() / ty.dtype.bytes(), ty });
        }
        let mut array = Self::zeros(ty)?;
        array.bytes_mut().copy_from_slice(bytes);
        Ok(array)
    }

    /// Computes an array in parallel. `fill` is given the position of a block's first element, and the block.
    pub(crate) fn generate(ty: Type, fill: impl Fn(usize, &mut [Complex64]) + Sync) -> Result<Self, Error> {
        let dtype = ty.dtype;
        let mut array = Self::zeros(ty)?;
        let blocks = array.bytes_mut().par_chunks_mut(BLOCK * dtype.bytes()).enumerate().with_min_len(16);
        let loss = blocks.find_map_first(|(block, bytes)| {
            let values = &mut [Complex64::ZERO; BLOCK][..bytes.len() / dtype.bytes()];
            fill(block * BLOCK, values);
            encode(dtype, values, bytes).err().map(|at| (block * BLOCK + at, values[at]))
        });
        let Some((position, value)) = loss else { return Ok(array) };
        let loss = match value {
            _ if value.im != 0.0 && !dtype.is_complex() => "is complex, and would lose its imaginary part",
            _ if value.re.fract().abs() > 0.0 && !dtype.is_float() => "would lose its fraction",
            _ => "is out of range",
        };
        let value = if value.im == 0.0 { format!("{:?}", value.re) } else { format!("{:?}{:+?}j", value.re, value.im) };
        Err(Error::Conversion { index: unravel(position, &array.ty.shape), value, loss, dtype })
    }

    /// Its dtype and shape.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// Its elements, in the machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.words)[..self.ty.bytes()]
    }

    /// Its elements, to be overwritten.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.words)[..self.ty.bytes()]
    }

    /// The element at a row-major position, widened. Panics past the end, as a slice does.
    pub fn get(&self, position: usize) -> Complex64 {
        let mut value = [Complex64::ZERO];
        self.decode(position, &mut value);
        value[0]
    }

    /// Every element in row-major order, widened.
    pub fn values(&self) -> impl Iterator<Item = Complex64> + '_ {
        (0..self.ty.elements()).map(|position| self.get(position))
    }

    /// The same numbers, rounded to another dtype. Losing an imaginary part or a fraction, or overflowing, is an error.
    pub fn convert(&self, dtype: Dtype) -> Result<Cow<'_, Self>, Error> {
        if dtype == self.ty.dtype {
            return Ok(Cow::Borrowed(self));
        }
        Self::generate(Type::new(dtype, &self.ty.shape[..]), |start, block| self.decode(start, block)).map(Cow::Owned)
    }

    fn decode(&self, start: usize, values: &mut [Complex64]) {
        fn each<T: Pod>(bytes: &[u8], values: &mut [Complex64], widen: impl Fn(T) -> Complex64) {
            values.iter_mut().zip(cast_slice(bytes)).for_each(|(value, &element)| *value = widen(element));
        }
        let size = self.ty.dtype.bytes();
        let bytes = &self.bytes()[start * size..][..values.len() * size];
        match self.ty.dtype {
            Dtype::Bool => each(bytes, values, |x: u8| f64::from(x != 0).into()),
            Dtype::I32 => each(bytes, values, |x: i32| f64::from(x).into()),
            Dtype::I64 => each(bytes, values, |x: i64| (x as f64).into()),
            Dtype::F16 => each(bytes, values, |x: f16| x.to_f64().into()),
            Dtype::F32 => each(bytes, values, |x: f32| f64::from(x).into()),
            Dtype::F64 => each(bytes, values, |x: f64| x.into()),
            Dtype::Cf32 => each(bytes, values, |x: Complex32| Complex64::new(x.re.into(), x.im.into())),
            Dtype::Cf64 => each(bytes, values, |x: Complex64| x),
        }
    }
}

/// Rounds values into `bytes`, or returns the position of the first that the dtype cannot hold.
fn encode(dtype: Dtype, values: &[Complex64], bytes: &mut [u8]) -> Result<(), usize> {
    fn each<T: Pod>(
        values: &[Complex64],
        bytes: &mut [u8],
        round: impl Fn(Complex64) -> Option<T>,
    ) -> Result<(), usize> {
        for (at, (&value, element)) in values.iter().zip(cast_slice_mut(bytes)).enumerate() {
            *element = round(value).ok_or(at)?;
        }
        Ok(())
    }
    let real = |z: Complex64| (z.im == 0.0).then_some(z.re);
    let half = |x: f64| Some(f16::from_f64(x)).filter(|rounded| rounded.is_finite() == x.is_finite());
    let single = |x: f64| Some(x as f32).filter(|rounded| rounded.is_finite() == x.is_finite());
    let whole = |z| real(z).and_then(|x| (x as i64 as f64 == x).then_some(x as i64));
    match dtype {
        Dtype::Bool => each(values, bytes, |z| u8::try_from(whole(z)?).ok().filter(|&x| x < 2)),
        Dtype::I32 => each(values, bytes, |z| i32::try_from(whole(z)?).ok()),
        Dtype::I64 => each(values, bytes, whole),
        Dtype::F16 => each(values, bytes, |z| half(real(z)?)),
        Dtype::F32 => each(values, bytes, |z| single(real(z)?)),
        Dtype::F64 => each(values, bytes, real),
        Dtype::Cf32 => each(values, bytes, |z| Some(Complex32::new(single(z.re)?, single(z.im)?))),
        Dtype::Cf64 => each(values, bytes, Some),
    }
}

/// The index of the element at a row-major position.
pub(crate) fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, &length) in index.iter_mut().zip(shape).rev() {
        (*index, position) = (position % length.max(1), position / length.max(1));
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_keeps_values() {
        let array = Array::new(&[3], &[Complex64::from(1.0), 0.0.into(), 1.0.into()]).unwrap();
        assert_eq!(*array.convert(Dtype::Bool).unwrap(), Array::new(&[3], &[true, false, true]).unwrap());
        assert_eq!(*array.convert(Dtype::F32).unwrap(), Array::new(&[3], &[1_f32, 0.0, 1.0]).unwrap());
        let special = Array::new(&[2], &[f64::NEG_INFINITY, 1e-60]).unwrap();
        assert_eq!(*special.convert(Dtype::F32).unwrap(), Array::new(&[2], &[f32::NEG_INFINITY, 0.0]).unwrap());
    }

    #[test]
    fn conversion_names_the_first_loss() {
        for (value, dtype, says) in [
            (Complex64::I, Dtype::F64, "imaginary"),
            (0.5.into(), Dtype::I32, "fraction"),
            (3e9.into(), Dtype::I32, "range"),
            (f64::NAN.into(), Dtype::I32, "range"),
            (2.0.into(), Dtype::Bool, "range"),
            (7e4.into(), Dtype::F16, "range"),
            (Complex64::new(0.0, 1e39), Dtype::Cf32, "range"),
        ] {
            let mut values = vec![Complex64::ONE; 3000];
            (values[1507], values[2999]) = (value, value);
            let message = Array::new(&[2, 1500], &values).unwrap().convert(dtype).unwrap_err().to_string();
            assert!(message.contains("[1, 7]") && message.contains(says), "{message}");
        }
    }
}
