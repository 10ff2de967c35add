//! Operands as BLAS sees them.

use super::{Formula, Place};
use crate::{Buffer, BufferId, Variable};

/// One matrix for each item, evenly spaced, with one of its axes contiguous. Distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    /// Where they lie.
    pub buffer: BufferId,
    /// From the buffer's element 0 to the first matrix.
    pub offset: i64,
    /// From one item's matrix to the next: 0 if they share one.
    pub item_stride: i64,
    /// Whether each column is contiguous. If not, each row is.
    pub column_major: bool,
    /// From one column to the next, or one row if those are contiguous.
    pub leading: i64,
}

impl Formula {
    /// This operand of a kernel over `batch`, if BLAS can read it where it lies.
    pub fn as_matrices(&self, batch: &[usize], buffers: &[Buffer]) -> Option<Matrices> {
        let ((Place::Buffer(buffer), index), &[rows, columns]) = (self.as_load()?, &self.shape[..]) else {
            return None;
        };
        let layout = &buffers.get(buffer.0)?.layout;
        let offset = layout.offset(index);
        let stride = |axis: usize| offset.coefficient(Variable::Axis(axis));

        let mut moving = batch.iter().enumerate().rev().filter(|(_, length)| **length > 1).peekable();
        let item_stride = moving.peek().map_or(0, |(axis, _)| stride(*axis));
        moving.try_fold(item_stride, |expected, (axis, &length)| {
            (stride(axis) == expected).then(|| expected.checked_mul(length as i64))?
        })?;

        let leading = |(along, length): (i64, usize), (across, lines): (i64, usize)| {
            let leading = if lines == 1 { length as i64 } else { across };
            ((length == 1 || along == 1) && (length as i64..=i32::MAX.into()).contains(&leading)).then_some(leading)
        };
        let (down, right) = ((stride(batch.len()), rows), (stride(batch.len() + 1), columns));
        let (column_major, leading) =
            leading(down, right).map(|ld| (true, ld)).or(leading(right, down).map(|ld| (false, ld)))?;
        let plain = layout.table_axes == 0 && item_stride >= 0;
        plain.then_some(Matrices { buffer, offset: offset.constant, item_stride, column_major, leading })
    }
}
