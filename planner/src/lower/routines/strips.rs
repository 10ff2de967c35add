//! Grids for an LU or inverse of which a block's registers hold whole columns, as in the kernels' `blocked_strip.cuh`.

use super::Problem;
use super::blocked::{LIST_SHARED_BYTES, offers_bytes, with_scratch};
use crate::schedule::{Blocked, Geometry, Grid};
use crate::{Action, Gpu};

/// Columns in a slice.
const SLICE: usize = 8;
/// What a pivot's claim can name: threads, and rows for each.
const MOST_THREADS: usize = 512;
const MOST_DOWN: usize = 4;
/// Real columns in the narrowest strip that hides the hand-over to the next, and in the narrowest whose products are
/// not held back by the second-level cache.
const HURRIED_SIDE: usize = 16;
const CROWDED_SIDE: usize = 24;
/// Turns from one pass over an item to the next, which is about as long as the longest task takes.
const GAP: usize = 4;

/// One way to hold a strip.
#[derive(Clone, Copy)]
struct Shape {
    threads: usize,
    /// Rows for each thread.
    down: usize,
    /// Columns.
    side: usize,
    /// Slices of multipliers that shared memory has room for.
    ahead: usize,
    /// Blocks on a multiprocessor.
    resident: usize,
}

/// The kernel and its bytes of scratch, unless strips would be too narrow.
pub fn grid(problem: &Problem, gpu: &Gpu) -> Option<(Grid, usize)> {
    let &Problem { action, dtype, n, items, .. } = problem;
    let shape @ Shape { threads, down, side, ahead, resident } =
        hurried(problem, gpu).or_else(|| crowded(problem, gpu))?;
    let (strips, slots) = (n.div_ceil(side), resident * gpu.multiprocessors);
    // A strip's own elimination is at most half of its time, and the next strip need wait for no more.
    let lag = slots.div_ceil(2 * strips).min(items);

    let (passes, kept_rows) = if action == Action::Invert { (3, n.next_multiple_of(SLICE)) } else { (2, 0) };
    let slice_bytes = n.next_multiple_of(SLICE) * dtype.bytes();
    let work_bytes = (SLICE * slice_bytes + n * (dtype.bytes() + 4)).next_multiple_of(128) + kept_rows * slice_bytes;
    let (blocks, shared_bytes) = (slots.min(items.saturating_mul(passes * strips)), shape.shared_bytes(problem));
    let geometry = Geometry { blocks, threads, shared_bytes, resident_blocks: resident, cooperative: false };
    let blocking = vec![threads, down, side, ahead, lag, GAP, shared_bytes, work_bytes];
    let grid = Grid { blocked: Some(Blocked::Strips), ..Grid::new(geometry, blocking) };
    with_scratch(grid, items, 4 * threads * down + 8, work_bytes)
}

/// For a batch so small that the chain of pivots is all that counts: few warps, and strips as narrow as can each have a
/// multiprocessor.
fn hurried(problem: &Problem, gpu: &Gpu) -> Option<Shape> {
    let narrowest = HURRIED_SIDE / parts(problem);
    let strips = Some(gpu.multiprocessors / problem.items).filter(|&strips| strips > 0)?;
    let side = problem.n.div_ceil(strips).next_multiple_of(SLICE).max(narrowest);
    let fitting =
        (1..=MOST_DOWN).filter_map(|down| Shape::widest(problem, gpu, down, 1)).filter(|shape| shape.side >= side);
    fitting.min_by_key(|shape| shape.threads.max(128)).map(|shape| Shape { side, ..shape })
}

/// The shape that can fetch ahead, then keeps most columns on a multiprocessor, and then loads its four schedulers evenly.
fn crowded(problem: &Problem, gpu: &Gpu) -> Option<Shape> {
    let shapes = (1..=MOST_DOWN).flat_map(|down| (1..=4).map(move |resident| (down, resident)));
    let shapes = shapes.filter_map(|(down, resident)| Shape::widest(problem, gpu, down, resident));
    let is_enough = |shape: &Shape| {
        let is_few = problem.items.saturating_mul(problem.n / shape.side) <= 4 * gpu.multiprocessors;
        shape.side * parts(problem) >= if is_few { HURRIED_SIDE } else { CROWDED_SIDE }
    };
    let merit = |&Shape { threads, down, side, ahead, resident }: &Shape| {
        (ahead > 1, resident * side, (resident * threads).is_multiple_of(128), down == 2, side)
    };
    let best = shapes.filter(is_enough).max_by_key(merit)?;
    Some(Shape { side: problem.n.div_ceil(problem.n.div_ceil(best.side)).next_multiple_of(SLICE), ..best })
}

/// Real numbers in an entry.
fn parts(problem: &Problem) -> usize {
    1 + usize::from(problem.dtype.is_complex())
}

impl Shape {
    fn widest(problem: &Problem, gpu: &Gpu, down: usize, resident: usize) -> Option<Self> {
        let threads = Some(problem.n.div_ceil(32 * down) * 32).filter(|&threads| threads <= MOST_THREADS)?;
        // Each of the four schedulers has 512 registers for each lane. Every dtype is held in double precision.
        let registers = (512 / (resident * threads).div_ceil(128) / 8 * 8).min(255);
        let (others, most) = if problem.action == Action::Invert && parts(problem) == 1 { (63, 48) } else { (80, 32) };
        let side = (registers.checked_sub(others)? / (2 * parts(problem) * down)).min(most) / SLICE * SLICE;
        let mut shapes = (1..=3).rev().map(|ahead| Self { threads, down, side, ahead, resident });
        shapes.find(|shape| side > 0 && side <= threads && gpu.blocks_with(shape.shared_bytes(problem)) >= resident)
    }

    fn shared_bytes(&self, problem: &Problem) -> usize {
        let (&Self { threads, down, side, ahead, .. }, bytes) = (self, problem.dtype.bytes());
        let pivot_rows = 48 + SLICE * (side + 2) * bytes + side * 10 * 8 * parts(problem);
        let row_bytes = (ahead * SLICE * bytes).max(SLICE * bytes + 16);
        let slices = (ahead + 1) * SLICE * SLICE * bytes + threads * down * row_bytes;
        LIST_SHARED_BYTES + offers_bytes(threads, SLICE, bytes) + pivot_rows + slices
    }
}
