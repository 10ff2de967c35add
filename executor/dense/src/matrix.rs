//! Strided matrices over slices.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use bytemuck::Pod;
use faer::{MatMut, MatRef};

/// A matrix whose entry (i, j) is `i × strides[0] + j × strides[1]` entries into `values`.
#[derive(Debug, Default)]
pub struct Matrix<S> {
    /// Everything from the first entry to the last.
    pub values: S,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// In entries.
    pub strides: [usize; 2],
}

/// A matrix to read, with `L` items interleaved.
pub type Source<'a, T, const L: usize> = Matrix<&'a [[T; L]]>;
/// A matrix to write, with `L` items interleaved.
pub type Target<'a, T, const L: usize> = Matrix<&'a mut [[T; L]]>;

impl<'a> Matrix<&'a [u8]> {
    pub(crate) fn cast<T: Pod, const L: usize>(self) -> Source<'a, T, L> {
        Matrix { values: bytemuck::cast_slice(self.values).as_chunks().0, shape: self.shape, strides: self.strides }
    }
}

impl<'a> Matrix<&'a mut [u8]> {
    pub(crate) fn cast<T: Pod, const L: usize>(self) -> Target<'a, T, L> {
        let values = bytemuck::cast_slice_mut(self.values).as_chunks_mut().0;
        Matrix { values, shape: self.shape, strides: self.strides }
    }
}

impl<V, S: Deref<Target = [V]>> Index<(usize, usize)> for Matrix<S> {
    type Output = V;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &V {
        &self.values[row * self.strides[0] + column * self.strides[1]]
    }
}

impl<V, S: DerefMut<Target = [V]>> IndexMut<(usize, usize)> for Matrix<S> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut V {
        &mut self.values[row * self.strides[0] + column * self.strides[1]]
    }
}

impl<S> Matrix<S> {
    fn by_columns(&self) -> bool {
        self.strides[0] == 1 && (self.strides[1] >= self.shape[0] || self.shape[1] == 1)
    }
}

impl<T: Pod, const L: usize> Source<'_, T, L> {
    /// The only item, as faer sees it.
    pub(crate) fn faer(&self) -> MatRef<'_, T> {
        let (values, [rows, columns]) = (self.values.as_flattened(), self.shape);
        if self.by_columns() {
            MatRef::from_column_major_slice_with_stride(values, rows, columns, self.strides[1])
        } else {
            MatRef::from_column_major_slice_with_stride(values, columns, rows, self.strides[0]).transpose()
        }
    }
}

impl<T: Pod, const L: usize> Target<'_, T, L> {
    #[inline(always)]
    pub(crate) fn source(&self) -> Source<'_, T, L> {
        Matrix { values: self.values, shape: self.shape, strides: self.strides }
    }

    /// The only item, as faer sees it.
    pub(crate) fn faer(&mut self) -> MatMut<'_, T> {
        let (by_columns, [rows, columns]) = (self.by_columns(), self.shape);
        let values = self.values.as_flattened_mut();
        if by_columns {
            MatMut::from_column_major_slice_with_stride_mut(values, rows, columns, self.strides[1])
        } else {
            MatMut::from_column_major_slice_with_stride_mut(values, columns, rows, self.strides[0]).transpose_mut()
        }
    }

    /// The rows or the columns, whichever are contiguous.
    #[inline(always)]
    pub(crate) fn lines(&mut self) -> impl Iterator<Item = &mut [[T; L]]> {
        let along = usize::from(!self.by_columns());
        let length = self.shape[along];
        self.values.chunks_mut(self.strides[1 - along].max(1)).map(move |line| &mut line[..length])
    }

    /// Sets every element of the items that are chosen.
    #[inline(always)]
    pub(crate) fn fill_where(&mut self, chosen: impl Fn(usize) -> bool, value: T) {
        for lane in (0..L).filter(|&lane| chosen(lane)) {
            self.values.iter_mut().for_each(|entry| entry[lane] = value);
        }
    }
}

/// Takes `count` entries of `L` elements from the front of `scratch`.
pub fn take<'a, T: Pod, const L: usize>(scratch: &mut &'a mut [u8], count: usize) -> &'a mut [[T; L]] {
    let bytes = scratch.split_off_mut(..count * size_of::<[T; L]>()).expect("scratch is sized for its routine");
    bytemuck::cast_slice_mut(bytes).as_chunks_mut().0
}

/// Takes a column-major matrix from the front of `scratch`.
pub fn take_matrix<'a, T: Pod>(scratch: &mut &'a mut [u8], rows: usize, columns: usize) -> MatMut<'a, T> {
    MatMut::from_column_major_slice_mut(take::<T, 1>(scratch, rows * columns).as_flattened_mut(), rows, columns)
}
