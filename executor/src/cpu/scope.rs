//! Where a kernel's arrays lie: buffers at fixed places, and tiles in the frame of the team that runs a group of items.

use std::ops::Range;

use planner::schedule::{Formula, Place};
use planner::{Affine, Buffer, Dtype, Type, Variable};

use super::tiling::Tiling;

/// Frames and the arrays in them begin on cache lines.
pub const LINE_BYTES: usize = 64;

/// An array in a frame. Each entry holds an element of every item of the group.
#[derive(Clone)]
pub struct Tile {
    pub dtype: Dtype,
    /// Bytes of the frame before it.
    pub start: usize,
    /// In entries.
    pub strides: Vec<usize>,
}

/// The place of an element, as a function of position.
#[derive(Clone, Default)]
pub struct Address {
    /// The size of an element.
    pub width: usize,
    /// Whether `offset` counts from the team's frame, and not from the start of memory.
    pub in_frame: bool,
    /// In elements. In a frame it is that of the group's first item, which the others follow.
    pub offset: Affine,
}

impl Address {
    /// How many elements precede it in memory, without its dynamic parts.
    pub fn at(&self, position: &[usize], frame: usize) -> i64 {
        let start = if self.in_frame { (frame >> self.width.trailing_zeros()) as i64 } else { 0 };
        self.offset.parts.iter().fold(start.wrapping_add(self.offset.constant), |sum, part| match *part {
            (Variable::Axis(axis), stride) => sum.wrapping_add(stride.wrapping_mul(position[axis] as i64)),
            (Variable::Dynamic(_), _) => sum,
        })
    }

    /// The distance between neighbours along an axis.
    pub fn stride(&self, axis: usize) -> i64 {
        self.offset.coefficient(Variable::Axis(axis))
    }
}

/// What the steps of one kernel are compiled against.
pub struct Scope<'a> {
    pub buffers: &'a [Buffer],
    /// The bytes of memory that each buffer takes.
    pub ranges: &'a [Range<usize>],
    pub batch: &'a [usize],
    /// The groups of items that go through the steps together.
    pub groups: Tiling,
    /// Elements in an entry of a tile: at least the size of a group.
    pub lanes: usize,
    /// The kernel's tiles, then the temporary arrays of its steps.
    pub tiles: Vec<Tile>,
    /// The bytes of the frame that are in use.
    pub top: usize,
}

impl Scope<'_> {
    /// Takes bytes from the frame.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.top;
        self.top = start.saturating_add(bytes).checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX);
        start
    }

    /// Adds a tile to the frame.
    pub fn tile(&mut self, ty: &Type, strides: Vec<usize>) -> Place {
        let start = self.reserve(span(&ty.shape, &strides).saturating_mul(self.lanes * ty.dtype.bytes()));
        self.tiles.push(Tile { dtype: ty.dtype, start, strides });
        Place::Tile(self.tiles.len() - 1)
    }

    /// The place of an element.
    pub fn address(&self, place: Place, index: &[Affine]) -> Address {
        let (width, start, offset) = match place {
            Place::Buffer(id) => {
                let buffer = &self.buffers[id.0];
                (buffer.ty.dtype.bytes(), self.ranges[id.0].start + buffer.origin_bytes(), buffer.layout.offset(index))
            }
            Place::Tile(tile) => {
                let Tile { dtype, start, strides } = &self.tiles[tile];
                let add =
                    |sum: Affine, (index, stride): (_, &usize)| sum.plus(stride.wrapping_mul(self.lanes) as i64, index);
                (dtype.bytes(), *start, index.iter().zip(strides).fold(Affine::default(), add))
            }
        };
        Address {
            width,
            in_frame: place.buffer().is_none(),
            offset: offset.plus(1, &Affine::constant((start / width) as i64)),
        }
    }

    /// The index in `place` of each element of an item of this shape.
    pub fn whole(&self, place: Place, shape: &[usize]) -> Vec<Affine> {
        let index = Affine::identity(&[self.batch, shape].concat());
        if place.buffer().is_some() { index } else { index[self.batch.len()..].to_vec() }
    }

    /// The load that reaches the most memory, and so decides in which order a formula is best evaluated.
    pub fn main_load(&self, formula: &Formula) -> Address {
        let reach = |address: &Address| {
            let lengths = address.offset.parts.iter().filter_map(|part| formula.length_of(self.batch, part.0));
            lengths.fold(address.width, usize::saturating_mul)
        };
        formula.loads().map(|(place, index)| self.address(place, index)).max_by_key(reach).unwrap_or_default()
    }
}

/// The entries from the first of an array to its last.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    shape
        .iter()
        .zip(strides)
        .fold(1, |span, (length, stride)| span.saturating_add((length - 1).saturating_mul(*stride)))
}
