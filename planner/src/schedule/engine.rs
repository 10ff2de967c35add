//! How a GPU computes a launch.

use serde::{Deserialize, Serialize};

use crate::{Dtype, Uplo};

/// What computes a launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Engine {
    /// The CPU, which needs no further instructions.
    Host,
    /// A generated kernel in which a team of threads owns each item.
    Teams(Teams),
    /// A generated kernel of one stage that is too large for a team, with its results in buffers.
    Grid(Grid),
    /// cuBLAS or cuSOLVER, on a kernel of one stage whose operands are plain loads.
    Vendor(Vendor),
}

impl Engine {
    /// Whether it is a [`Grid`] that is `blocked`.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Grid(grid) if grid.blocked.is_some())
    }

    /// How a generated kernel is launched.
    pub fn geometry(&self) -> Option<Geometry> {
        match self {
            Self::Teams(Teams { geometry, .. }) | Self::Grid(Grid { geometry, .. }) => Some(*geometry),
            Self::Host | Self::Vendor(_) => None,
        }
    }
}

/// The launch parameters of a generated kernel. Grid and block have one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    /// Blocks in the grid.
    pub blocks: usize,
    /// Threads in a block: a multiple of 32.
    pub threads: usize,
    /// Dynamic shared memory for a block.
    pub shared_bytes: usize,
    /// How many blocks must fit on a multiprocessor, which bounds each thread's registers.
    pub resident_blocks: usize,
    /// Whether blocks wait for each other, so that all must be resident at once.
    pub cooperative: bool,
}

/// Teams of threads, each with an item.
///
/// A crew is the threads that synchronize with each other: a warp of small teams, or the block of one large team.
/// It copies for all its items together, so that neighbouring threads touch neighbouring memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Teams {
    /// The launch parameters.
    pub geometry: Geometry,
    /// Threads in a team: a power of two.
    pub threads: usize,
    /// Items in a crew: one for each team, or more in a kernel that only copies.
    pub crew_items: usize,
    /// Shared memory for a crew.
    pub crew_bytes: usize,
    /// How many of the first blocks start one after another, so that some compute while others wait for memory.
    pub staggered_blocks: usize,
    /// Where each of the kernel's tiles lies in a crew's shared memory.
    pub tiles: Vec<TilePlacement>,
    /// How each stage uses the team.
    pub stages: Vec<StagePlacement>,
}

/// Where a tile lies in a crew's shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TilePlacement {
    /// Bytes before the first item's tile.
    pub offset: usize,
    /// Elements from one item's tile to the next, or 0 if the crew has one tile for all its items.
    pub item_stride: usize,
    /// After each run of this many items, the next lies one element further on. Runs then differ in their banks.
    pub run_items: usize,
    /// Where each element lies in an item's tile.
    pub layout: TileLayout,
}

/// Where each element lies in a tile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TileLayout {
    /// The stride of each axis, in elements.
    Strided(Vec<usize>),
    /// One triangle of a square matrix: the lower packed by columns, or the upper by rows. A copy into the tile
    /// skips the other triangle, and reading there gives any of the tile's elements.
    Packed(Uplo),
}

/// How a stage uses its team.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagePlacement {
    /// Threads down the rows of the stage's matrix, or along the folded axes of a reduction.
    pub rows: usize,
    /// Threads along its columns. `rows × columns` is at most the team.
    pub columns: usize,
    /// Whether it is the action's routine by panels, in which `columns` counts warps.
    pub panels: bool,
    /// Bytes of the crew's shared memory before the first item's scratch.
    pub scratch_offset: usize,
    /// Bytes of scratch for each item: a multiple of 16.
    pub scratch_bytes: usize,
}

/// One stage spread over a grid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    /// The launch parameters.
    pub geometry: Geometry,
    /// Block sizes and the like: the template arguments of the action's device function, after its dimensions.
    pub blocking: Vec<usize>,
    /// How many of the first bytes of the launch's scratch are set to zero before the kernel starts.
    pub zeroed_bytes: usize,
    /// Which of the action's blocked kernels it is, if any. That works in its first result, which must be there, dense and
    /// row-major, and aligned to [`Self::BLOCKED_ALIGNMENT`] if its rows are.
    pub blocked: Option<Blocked>,
}

/// What a task of a blocked kernel works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blocked {
    /// Square tiles.
    Tiles,
    /// Whole columns, which stay in a block's registers. Only for LU and inverses.
    Strips,
}

impl Grid {
    /// The most bytes that a blocked kernel moves with one instruction.
    pub const BLOCKED_ALIGNMENT: usize = 16;

    /// A grid that needs nothing zeroed.
    pub fn new(geometry: Geometry, blocking: Vec<usize>) -> Self {
        Self { geometry, blocking, zeroed_bytes: 0, blocked: None }
    }
}

/// A call of cuBLAS or cuSOLVER. Every operand is [`Matrices`](super::Matrices), and every result a dense buffer.
///
/// | action | call | operands and results |
/// |---|---|---|
/// | `Product` | gemm | The result is row-major or column-major. |
/// | `Getrf` | getrf | `factors` is column-major and overwrites the operand. It also has `pivots` and `info`. |
/// | `Potrf` | potrf | `l` is column-major and overwrites the operand. It also has `info`. |
/// | `Solve` | trsm or trsv | `x` is row-major or column-major and overwrites `b`. It has no `info`. |
///
/// `info` is the library's own, and failed items are not filled with NaN: later launches see to that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vendor {
    /// Whether one batched call covers every item, and not a call for each.
    pub batched: bool,
}

/// A cuSOLVER call that needs workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SolverCall {
    /// `getrf` of this dtype, rows and columns.
    Getrf(Dtype, usize, usize),
    /// `potrf` of this dtype and order.
    Potrf(Dtype, usize),
}

impl Vendor {
    /// The first bytes of the launch's scratch, which are cuBLAS's workspace.
    pub const BLAS_BYTES: usize = 4 << 20;

    /// The bytes that follow them: two tables with a pointer for each item, if the call is batched.
    /// The rest of the scratch is cuSOLVER's workspace.
    pub fn table_bytes(&self, items: usize) -> usize {
        if self.batched { items.saturating_mul(16).next_multiple_of(super::ALIGNMENT) } else { 0 }
    }
}
