//! Arrays in memory: what they hold, how they are laid out, and who owns their bytes.

use serde::{Deserialize, Serialize};

use crate::{Affine, Type};

/// An index into a model's or a schedule's buffers. A schedule's list begins with its model's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BufferId(pub usize);

/// An array in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    /// The input's or output's name, or a label for `explain`. This is the user's text.
    pub name: String,
    /// What it holds.
    pub ty: Type,
    /// Where each element lies.
    pub layout: Layout,
    /// Who owns the bytes.
    pub home: Home,
}

/// Who owns a buffer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// An input: its own allocation or the caller's, written only by a carry.
    Input,
    /// An output: its own allocation or the caller's.
    Output,
    /// State that outlives a replay, such as a kept step: its own allocation, zeroed at first.
    State,
    /// Workspace, at this many bytes into the arena.
    Arena(usize),
}

/// Element `i` of a buffer lies `Σ i[axis] × strides[axis]` elements from element 0, which its pointer names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// In elements, one for each axis. They may be negative.
    pub strides: Vec<i64>,
    /// If not 0, the buffer's pointer names a dense row-major table of pointers over this many leading axes, each
    /// to its item's element 0. The strides of those axes then say where items lie when the executor allocates them.
    pub table_axes: usize,
}

impl Layout {
    /// Dense, with the last axis fastest.
    pub fn row_major(shape: &[usize]) -> Self {
        let mut strides = vec![1_i64; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1) as i64);
        }
        Self { strides, table_axes: 0 }
    }

    /// Dense, with each matrix on the last two axes stored by columns.
    pub fn column_major(shape: &[usize]) -> Self {
        let mut layout = Self::row_major(shape);
        if let ([.., rows, _], [.., row_stride, column_stride]) = (shape, &mut layout.strides[..]) {
            (*row_stride, *column_stride) = (1, (*rows).max(1) as i64);
        }
        layout
    }

    /// The axes that an array of this shape moves along, from the slowest in memory to the fastest.
    pub fn order(&self, shape: &[usize]) -> Vec<usize> {
        self.offset(&Affine::identity(shape)).order()
    }

    /// The distance in elements from element 0 to the element at `index`.
    pub fn offset(&self, index: &[Affine]) -> Affine {
        index.iter().zip(&self.strides).fold(Affine::default(), |sum, (index, &stride)| sum.plus(stride, index))
    }
}

impl Buffer {
    /// A dense row-major buffer.
    pub fn dense(name: impl Into<String>, ty: Type, home: Home) -> Self {
        Self { name: name.into(), layout: Layout::row_major(&ty.shape), ty, home }
    }

    /// The bytes that hold every element and the padding between them, saturating.
    pub fn bytes(&self) -> usize {
        if self.ty.elements() == 0 {
            return 0;
        }
        self.reach(|_| true).saturating_add(self.ty.dtype.bytes())
    }

    /// How many of [`Self::bytes`] precede element 0, which is not 0 only with negative strides.
    pub fn origin_bytes(&self) -> usize {
        self.reach(|stride| stride < 0)
    }

    fn reach(&self, counts: impl Fn(i64) -> bool) -> usize {
        let axes = self.ty.shape.iter().zip(&self.layout.strides).filter(|(_, stride)| counts(**stride));
        axes.map(|(length, stride)| length.saturating_sub(1).saturating_mul(stride.unsigned_abs() as usize))
            .fold(0, usize::saturating_add)
            .saturating_mul(self.ty.dtype.bytes())
    }
}
