//! Cuts an index space into boxes, and finds where the elements of a box lie.

use planner::{Affine, Variable};

use super::memory::Offsets;

/// An axis, cut into pieces of `extent` positions.
#[derive(Clone, Copy)]
struct Cut {
    axis: usize,
    length: usize,
    extent: usize,
    pieces: usize,
}

/// Boxes that cover some axes.
///
/// A box takes in the first axes whole, then part of one more. So every box is the same list of positions, moved, and
/// one that reaches past the end is a prefix of that list.
#[derive(Clone)]
pub struct Tiling {
    cuts: Vec<Cut>,
    /// Positions in a whole box.
    pub size: usize,
    /// The number of boxes.
    pub count: usize,
}

impl Tiling {
    /// Boxes of at most `limit` positions over `axes`, fastest first, of an index space of this shape.
    pub fn new(axes: &[usize], shape: &[usize], limit: usize) -> Self {
        let (mut tiling, mut room) = (Self { cuts: Vec::new(), size: 1, count: 1 }, limit.max(1));
        for (axis, length) in axes.iter().map(|&axis| (axis, shape[axis])).filter(|&(_, length)| length != 1) {
            let pieces = length.div_ceil(room);
            let extent = length.div_ceil(pieces.max(1)).max(1);
            room = if pieces == 1 { room / extent } else { 1 };
            tiling.cuts.push(Cut { axis, length, extent, pieces });
            (tiling.size, tiling.count) = (tiling.size * extent, tiling.count.saturating_mul(pieces));
        }
        tiling
    }

    /// How many boxes cover the first `positions` of the slowest axis.
    pub fn reaching(&self, positions: usize) -> usize {
        self.cuts
            .last()
            .map_or(self.count, |cut| self.count / cut.pieces * positions.div_ceil(cut.extent).min(cut.pieces))
    }

    /// Moves `position` to the corner of a box, and returns how many of its positions exist.
    pub fn seek(&self, mut index: usize, position: &mut [usize]) -> usize {
        self.cuts.iter().fold(1, |size, cut| {
            let piece;
            (index, piece) = if cut.pieces == 1 { (index, 0) } else { (index / cut.pieces, index % cut.pieces) };
            position[cut.axis] = piece * cut.extent;
            size * cut.extent.min(cut.length - position[cut.axis])
        })
    }

    /// The place of a position in its box's list, up to a constant for each box.
    pub fn lane(&self) -> Affine {
        let moving = self.cuts.iter().filter(|cut| cut.extent > 1);
        let add = |(lane, stride): (Affine, usize), cut: &Cut| {
            (lane.plus(stride as i64, &Affine::axis(cut.axis)), stride * cut.extent)
        };
        moving.fold((Affine::default(), 1), add).0
    }

    /// How an index varies over a box.
    pub fn pattern(&self, index: &Affine) -> Pattern {
        let moving = self.cuts.iter().filter(|cut| cut.extent > 1);
        let moving = moving.map(|cut| (index.coefficient(Variable::Axis(cut.axis)), cut.extent as i64));
        let step = moving.clone().next().map_or(0, |(step, _)| step);
        let follows =
            |expected: i64, (stride, extent): (i64, i64)| (stride == expected).then(|| stride.wrapping_mul(extent));
        if moving.clone().try_fold(step, follows).is_some() {
            return Pattern::Step(step);
        }
        Pattern::Table(moving.fold(vec![0], |inner: Vec<i64>, (stride, extent)| {
            (0..extent)
                .flat_map(|i| inner.iter().map(move |offset| offset.wrapping_add(i.wrapping_mul(stride))))
                .collect()
        }))
    }
}

/// The owned form of [`Offsets`].
pub enum Pattern {
    Step(i64),
    Table(Vec<i64>),
}

impl Pattern {
    pub fn offsets(&self) -> Offsets<'_> {
        match self {
            Self::Step(step) => Offsets::Step(*step),
            Self::Table(table) => Offsets::Table(table),
        }
    }
}
