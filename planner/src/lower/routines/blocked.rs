//! Grids for LU, inverses, Cholesky and solves above on-chip sizes, and the rule that prefers them to the vendor's.

use super::{Problem, dense, strips};
use crate::schedule::{Blocked, Geometry, Grid};
use crate::{Action, Gpu, Options};

/// Threads that a multiprocessor runs, which leaves each 168 registers.
const RESIDENT_THREADS: usize = 384;
/// The most blocks that can share a panel, and the most that are worth their exchanges.
const PANEL_PARTS: usize = 32;
const USEFUL_PARTS: usize = 16;
/// The most tiles along a side at which Cholesky gains from keeping few items in the cache at a time.
const STAGGERED_STEPS: usize = 8;
/// Rows of 8 entries in double precision that pass from bands to threads, as `StagedRow` in `band.cuh`.
const STAGED_BYTES: usize = 64 * 10 * 8;
/// What the list of tasks takes from the start of shared memory, and from the start of the scratch.
pub const LIST_SHARED_BYTES: usize = 16;
const LIST_SCRATCH_BYTES: usize = 256;

/// The kernel and its bytes of scratch, unless the problem is left to the vendor.
pub fn grid(problem: &Problem, gpu: &Gpu, options: &Options) -> Option<(Grid, usize)> {
    // The first tensor cores with double precision are sm_80's.
    if gpu.architecture < 80 || !options.blocked.unwrap_or_else(|| beats_vendor(problem, gpu)) {
        return None;
    }
    let &Problem { action, m, n, k, .. } = problem;
    let tiling = Tiling::of(problem, gpu);
    match action {
        // Rows and columns are counted in an `int`, with room to round up.
        _ if m != n || n.max(k) > 1 << 30 => None,
        Action::Getrf { .. } | Action::Invert => {
            options.strips.then(|| strips::grid(problem, gpu)).flatten().or_else(|| tiling.elimination())
        }
        Action::Potrf => tiling.cholesky(),
        Action::Solve { .. } if k > dense::STREAMED_COLUMNS => {
            let strips = k.div_ceil(tiling.side);
            tiling.grid(tiling.substitution(1, strips * tiling.steps)?, vec![], 4 * strips, 0)
        }
        _ => None,
    }
}

/// Every dtype is multiplied in double precision, which only the data-centre GPUs do at speed.
fn beats_vendor(problem: &Problem, gpu: &Gpu) -> bool {
    let &Problem { action, n, k, .. } = problem;
    // The vendor's products are the faster, which tells once there is little else. An inverse needs fewer here.
    let is_mostly_products = match action {
        Action::Invert => false,
        Action::Solve { .. } => n > 4096 && k > 1024,
        // cuSOLVER counts a matrix's elements in an int.
        _ => n > 8192 && i32::try_from(n * n).is_ok(),
    };
    gpu.has_fast_doubles() && !is_mostly_products
}

/// A matrix cut into square tiles, as in the kernels' `band.cuh`.
struct Tiling<'a> {
    problem: &'a Problem,
    gpu: &'a Gpu,
    side: usize,
    /// Tiles along a side of the matrix.
    steps: usize,
    /// A row of a tile in shared memory.
    row_bytes: usize,
}

impl<'a> Tiling<'a> {
    fn of(problem: &'a Problem, gpu: &'a Gpu) -> Self {
        let (side, bytes) = (if problem.dtype.is_complex() { 32 } else { 64 }, problem.dtype.bytes());
        let row_bytes = (side + if bytes == 16 { 1 } else { 8 }) * bytes;
        Self { problem, gpu, side, steps: problem.n.div_ceil(side), row_bytes }
    }

    /// Cholesky or a solve, with this many tiles in shared memory and tasks for each item. A warp has 16 rows of a tile.
    fn substitution(&self, tiles: usize, tasks: usize) -> Option<Geometry> {
        self.geometry(2 * self.side, LIST_SHARED_BYTES + tiles * self.side * self.row_bytes + STAGED_BYTES, tasks)
    }

    fn cholesky(&self) -> Option<(Grid, usize)> {
        let (steps, items) = (self.steps, self.problem.items);
        let tasks = steps * (steps + 1) / 2;
        // While blocks mostly wait, each has twice the registers, and a shorter chain runs from tile to tile.
        let hurried = self.substitution(2, tasks).map(|geometry| {
            let resident_blocks = geometry.resident_blocks.min(256 / geometry.threads);
            let blocks = geometry.blocks.min(resident_blocks * self.gpu.multiprocessors);
            Geometry { blocks, resident_blocks, ..geometry }
        });
        let hurried = hurried.filter(|geometry| items.saturating_mul(tasks) <= 2 * geometry.blocks);
        let geometry = hurried.or_else(|| self.substitution(1, tasks))?;
        let lag = geometry.blocks.div_ceil(2 * steps);
        let lag = if steps <= STAGGERED_STEPS && items >= 4 * lag { lag } else { items };
        self.grid(geometry, vec![hurried.is_some().into(), lag], 4 * (steps + 2), 0)
    }

    fn elimination(&self) -> Option<(Grid, usize)> {
        let (&Problem { action, dtype, n, items, .. }, &Self { side, steps, row_bytes, .. }) = (self.problem, self);
        let bytes = dtype.bytes();
        // A panel is several times slower beside products, so a block has a multiprocessor to itself.
        let (threads, most_down, slots) = (256, 4, self.gpu.multiprocessors);

        let width = |down: usize| if bytes == 16 && down > 1 { 8 } else { 16 };
        let bid_bytes = |down| 32 + width(down) * bytes + bytes / 16 * 16;
        let parts = |down: usize| n.div_ceil(threads * down);
        let panel_bytes = |down: usize| {
            let slice_bytes = (threads * down * (width(down) + 1) * bytes).max(side * row_bytes);
            offers_bytes(threads, width(down), bytes)
                + 2 * parts(down) * bid_bytes(down)
                + width(down) * row_bytes
                + slice_bytes
        };
        // One block for a panel if it can be, then many while they are few beside the rest, then as few as possible.
        let free_bytes = self.gpu.shared_bytes - LIST_SHARED_BYTES;
        let downs = || (1..=most_down).filter(|&down| panel_bytes(down) <= free_bytes);
        let is_spare = |&down: &usize| parts(down) <= USEFUL_PARTS.min(slots / 4 / items);
        let fewest = downs().min_by_key(|&down| parts(down))?;
        let down = downs().find(|down| parts(fewest) > 1 && is_spare(down)).unwrap_or(fewest);

        // Longer stages make fewer passes over memory, and a longer chain from one panel to the next.
        let kib_for_each = ((n * n).saturating_mul(items).saturating_mul(bytes) / slots) >> 10;
        let group = match kib_for_each {
            ..512 => 1,
            512..3072 => 3,
            _ => 4,
        };
        let group = group.min((free_bytes - STAGED_BYTES) / (side * row_bytes));
        let inverse_row_bytes = if action == Action::Invert { (n + 1) * bytes } else { 0 };
        let used_bytes = panel_bytes(down).max(group * side * row_bytes + STAGED_BYTES).max(inverse_row_bytes);
        let shared_bytes = LIST_SHARED_BYTES + used_bytes.next_multiple_of(16);

        // Strips stay whole if there are plenty. Otherwise a chunk is a band for each warp, and bundles are sized to
        // give each block a few for every panel.
        let strips = items.saturating_mul(steps);
        let chunks = if strips >= slots * 3 / 2 && items >= slots / 8 { 1 } else { n.div_ceil(threads / 2) };
        let bundle = (strips.saturating_mul(chunks) / (2 * slots * group)).clamp(1, chunks.min(8));
        let geometry = self.geometry(threads, shared_bytes, steps * (chunks + 1) + parts(down))?;
        if parts(down) > PANEL_PARTS.min(geometry.blocks) {
            return None;
        }
        // A pivot and four indices for each row, four counters for each step, and the parts' mail.
        let record_bytes = steps * (side * (bytes + 16) + 16) + 4 * parts(down) * bid_bytes(down) + 64;
        let spare_bytes = if action == Action::Invert && chunks > 1 { n.min(group * side) * n * bytes } else { 0 };
        let blocking = vec![threads, down, width(down), parts(down), group, chunks, bundle, shared_bytes];
        self.grid(Geometry { cooperative: parts(down) > 1, ..geometry }, blocking, record_bytes, spare_bytes)
    }

    /// As many blocks as are resident, or as can have one of each item's `tasks` at a time.
    fn geometry(&self, threads: usize, shared_bytes: usize, tasks: usize) -> Option<Geometry> {
        let fitting = self.gpu.blocks_with(shared_bytes);
        let resident_blocks = fitting.min(RESIDENT_THREADS / threads);
        let blocks = (resident_blocks * self.gpu.multiprocessors).min(tasks.saturating_mul(self.problem.items));
        (blocks > 0).then_some(Geometry { blocks, threads, shared_bytes, resident_blocks, cooperative: false })
    }

    fn grid(
        &self,
        geometry: Geometry,
        blocking: Vec<usize>,
        record_bytes: usize,
        other_bytes: usize,
    ) -> Option<(Grid, usize)> {
        let grid = Grid { blocked: Some(Blocked::Tiles), ..Grid::new(geometry, blocking) };
        with_scratch(grid, self.problem.items, record_bytes, other_bytes)
    }
}

/// The size of `Offers` in `pivot.cuh`, for a slice of `width` entries of this many bytes.
pub fn offers_bytes(threads: usize, width: usize, bytes: usize) -> usize {
    let warps = threads / 32;
    2 * (warps * ((width + 1) * bytes + 4).next_multiple_of(32) + warps.next_multiple_of(4) * 16)
}

/// Gives each item a record that starts as zeros, and after all those, `other_bytes`. Returns the bytes in all.
pub fn with_scratch(mut grid: Grid, items: usize, record_bytes: usize, other_bytes: usize) -> Option<(Grid, usize)> {
    let record_bytes = record_bytes.next_multiple_of(128);
    grid.zeroed_bytes = items.checked_mul(record_bytes)?.checked_add(LIST_SCRATCH_BYTES)?;
    grid.blocking.push(record_bytes);
    let bytes = items.checked_mul(other_bytes)?.checked_add(grid.zeroed_bytes)?;
    Some((grid, bytes))
}
