//! The part of an array that one rank holds.

use std::ops::Range;

use planner::{Along, Type, count};

use crate::{Array, Error};

/// A range along one axis of a dense row-major array.
#[derive(Clone, Debug)]
pub struct Part {
    /// The shape of the whole.
    pub whole: Vec<usize>,
    /// The axis that is cut.
    pub axis: usize,
    /// The positions taken along it.
    pub range: Range<usize>,
}

impl Part {
    /// Some of the `items` of a size, in an array that has this shape along its other axes.
    pub(crate) fn new(shape: &[usize], Along { axis, width }: Along, items: usize, share: &Range<usize>) -> Self {
        let mut whole = shape.to_vec();
        whole[axis] = items * width;
        Self { whole, axis, range: share.start * width..share.end * width }
    }

    /// Its own shape.
    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.whole.clone();
        shape[self.axis] = self.range.len();
        shape
    }

    /// The stretches of the whole that it is made of, in order, where an element is `unit` long.
    pub fn runs(&self, unit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (row, Range { start, end }) = (count(&self.whole[self.axis + 1..]) * unit, self.range.clone());
        let period = self.whole[self.axis] * row;
        let runs = if row * (end - start) == 0 { 0 } else { count(&self.whole[..self.axis]) };
        (0..runs).map(move |outer| outer * period + start * row..outer * period + end * row)
    }

    /// The row-major position in the whole of one of its elements.
    pub(crate) fn in_whole(&self, position: usize) -> usize {
        let row = count(&self.whole[self.axis + 1..]);
        let run = self.range.len() * row;
        (position / run * self.whole[self.axis] + self.range.start) * row + position % run
    }

    /// A copy of this part of an array.
    pub(crate) fn of(&self, array: &Array) -> Result<Array, Error> {
        if array.ty().shape != self.whole {
            return Err(Error::Shape { expected: self.whole.clone(), found: array.ty().shape.clone() });
        }
        let dtype = array.ty().dtype;
        let (mut part, mut at) = (Array::zeros(Type::new(dtype, self.shape()))?, 0);
        for run in self.runs(dtype.bytes()) {
            part.bytes_mut()[at..][..run.len()].copy_from_slice(&array.bytes()[run.clone()]);
            at += run.len();
        }
        Ok(part)
    }
}

/// The part that a model has of one of its buffers, if ranks share that.
pub(super) fn part_of(split: Option<&planner::Split>, id: planner::BufferId, shape: &[usize]) -> Option<Part> {
    let split = split.filter(|split| split.share.len() < split.items)?;
    Some(Part::new(shape, *split.buffers.get(&id)?, split.items, &split.share))
}
