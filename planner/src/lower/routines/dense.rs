//! Teams for LU, Cholesky, triangular solves and products.
//!
//! Each deals its matrix out cyclically over `rows × columns` threads, which keep their shares in registers.

use super::{Fit, Problem, product};
use crate::schedule::{Geometry, Grid};
use crate::{Action, Gpu, TeamChoice};

/// Registers for addresses, indices and a division, beside a thread's share of the matrix.
const OTHER_REGISTERS: usize = 40;
/// The most registers that a solve or a product gives to results at one time. It loops over the rest.
const RESULT_REGISTERS: usize = 64;
/// Instructions beyond which an elimination takes seconds to compile, and overflows the instruction cache.
const LONG_CODE: usize = 6000;
/// Multiply-adds for each item beyond which a launch of its own is faster than a team.
const PRODUCT_WORK: usize = 1 << 19;
/// Right-hand sides up to which a solve streams its triangle once for each.
pub const STREAMED_COLUMNS: usize = 4;

/// Every thread repeats a step's scalar work and its exchanges, so the smallest team that has the registers is the
/// fastest. Only the tiniest matrices, which wait on memory, do better with more warps and less in each.
pub fn threads(problem: &Problem, gpu: &Gpu) -> usize {
    let &Problem { action, m, n, k, items, .. } = problem;
    let (elements, most) = match action {
        Action::Getrf { .. } | Action::Invert => (m * n, 512),

        Action::Potrf => (n * n / 2, 256),
        Action::Solve { .. } if k == 1 => (n * n, 32),
        Action::Solve { .. } => (n * k.max(n / 2), 256),
        Action::Product => (2 * m * k, 256),
        _ => (n, 32),
    };
    let registers = |threads: usize| match (action, threads) {
        (Action::Potrf, ..4) => 18,
        (_, ..4) => 36,
        (Action::Potrf, ..8) => 96,
        // Beyond these, an elimination leaves too few warps resident.
        (Action::Getrf { .. } | Action::Invert, 32) => (80 * problem.words()).min(128),
        (Action::Getrf { .. } | Action::Invert, 64..) => (32 * problem.words()).max(72),
        (Action::Potrf, _) => 162,
        _ => 72,
    };
    let mut threads = 1;
    while elements * problem.words() > threads * registers(threads) {
        threads *= 2;
    }
    // A batch that leaves multiprocessors idle gets larger teams, which finish an item sooner.
    while threads * items < 128 * gpu.multiprocessors && (threads * 8 <= elements || threads < n) && threads < 128 {
        threads *= 2;
    }
    threads.min(most)
}

pub fn fit(problem: &Problem, threads: usize, choice: Option<TeamChoice>) -> Option<Fit> {
    let chosen = choice.filter(|choice| choice.rows * choice.columns == threads && problem.absorbs_operand());
    let shapes = (0..=threads.min(32).ilog2())
        .map(|power| 1 << power)
        .filter(|&rows| chosen.is_none_or(|team| team.rows == rows));
    let fits = shapes.filter_map(|rows| shaped(problem, rows, threads / rows));
    fits.filter(|(_, fit)| fit.registers <= super::register_limit(threads))
        .min_by_key(|(cost, _)| *cost)
        .map(|(_, fit)| fit)
}

/// A fit to a team of this shape, after a cost that ranks it among the shapes of that many threads. Costs count a
/// step's instructions, with weights that agree with what `--tune` measures.
fn shaped(problem: &Problem, rows: usize, columns: usize) -> Option<(usize, Fit)> {
    let &Problem { action, dtype, m, n, k, .. } = problem;
    let (words, down, across) = (problem.words(), m.div_ceil(rows), n.div_ceil(columns));
    let multiply_add = if dtype.is_complex() { 4 } else { 1 };
    let (cost, held, scratch_bytes) = match action {
        // A thread keeps a bit for each of its rows, and a pivot's key has ten bits for its row.
        Action::Getrf { .. } | Action::Invert if down < 32 && m <= 1024 => {
            let published = if rows * columns > 32 { 2 * down * rows * dtype.bytes() + 16 } else { 0 };
            let scratch = published + 2 * m.min(n) * dtype.bytes() + 4 * m;
            let positions = if action == (Action::Getrf { exact: true }) || m != n { down + 8 } else { 0 };
            let updated = if action == Action::Invert { 2 * across } else { across };
            let (sought, selected) = match rows * columns {
                ..32 => (4 + if columns > 1 { 2 * words } else { 0 }, down - 1),
                32 => (7 + if columns > 1 { 2 * words } else { 0 }, 0),
                _ => (24, 0),
            };
            let shared = (selected + if rows > 1 { 2 } else { 0 }) * words;
            let cost = updated * (2 * down * multiply_add + shared) + 2 * down * sought;
            // LU repeats a step's code for each column that a thread holds.
            let is_long = action != Action::Invert && across * down * across * (multiply_add + words) > LONG_CODE;
            let cost = cost << usize::from(is_long);
            (cost, (down * across + down + across) * words + positions, scratch)
        }
        Action::Potrf if n <= 256 => {
            let share: usize = (1..=down).map(|slot| (slot * rows).div_ceil(columns).min(across)).sum();
            let loads = across * words + if columns > 1 { 2 * down * words + 48 } else { 0 };
            let diagonal = if columns > 1 { across * dtype.real().bytes() / 4 } else { 0 };
            (share * multiply_add + loads, (share + down + multiply_add) * words + diagonal, n * dtype.real().bytes())
        }
        Action::Solve { .. } if down <= 16 && n <= 256 => {
            let sides = k.div_ceil(columns);
            let at_once = sides.min((RESULT_REGISTERS / (down * words)).max(1));
            let shuffles = if rows > 1 { words + 1 } else { 0 };
            let cost = sides * (down * multiply_add + 2 * shuffles) + sides.div_ceil(at_once) * down * words;
            (cost, (down * (at_once + 1) + at_once) * words, 0)
        }
        Action::Product if m.saturating_mul(n).saturating_mul(k).saturating_mul(multiply_add) <= PRODUCT_WORK => {
            let across = k.div_ceil(columns);
            let (tall, wide) = (down.min(8), across.min((RESULT_REGISTERS / (down.min(8) * words)).max(1)));
            let rounds = down.div_ceil(tall) * across.div_ceil(wide);
            (rounds * (tall * wide * multiply_add + 2 * (tall + wide) * words), (tall * wide + tall + wide) * words, 0)
        }
        Action::Order if n <= 256 => (0, 0, 0),
        Action::LogProduct => (0, 0, 0),
        _ => return None,
    };
    Some((cost, Fit { rows, columns, panels: false, scratch_bytes, registers: held + OTHER_REGISTERS }))
}

/// Whether a routine whose operands are already in memory is faster alone than on chip: a long solve streams its
/// triangle, and a product with nothing to fuse gets tiles of its own.
pub fn is_better_alone(problem: &Problem, gpu: &Gpu, is_output: bool) -> bool {
    let &Problem { action, m, n, k, .. } = problem;
    match action {
        Action::Solve { .. } => n > 64 && k <= STREAMED_COLUMNS,
        Action::Product => is_output && m.min(n).min(k) > 32 && product::beats_vendor(problem, gpu),
        _ => false,
    }
}

pub fn grid(problem: &Problem, gpu: &Gpu) -> Option<(Grid, usize)> {
    let &Problem { action, dtype, n, k, items, .. } = problem;
    let geometry = |threads_in_all: usize, threads: usize, shared_bytes| Geometry {
        blocks: threads_in_all.div_ceil(threads),
        threads,
        shared_bytes,
        resident_blocks: 1,
        cooperative: false,
    };
    match action {
        Action::Order => Some((Grid::new(geometry(items * n, 128, 0), vec![]), 0)),
        Action::Solve { .. } if k <= STREAMED_COLUMNS => {
            // A warp has 32 rows. A system that one block can take needs no scratch.
            let shared_bytes = |warps: usize| 16 + 32 * warps * 34 * dtype.bytes();
            let (systems, strips) = (items * k, n.div_ceil(32));
            let is_whole = strips <= 8 && 2 * shared_bytes(strips) <= gpu.shared_bytes;
            let (warps, resident_blocks) =
                if is_whole { (strips, 1 + usize::from(dtype.bytes() <= 8)) } else { (4, 1) };
            let geometry = geometry(systems * strips.next_multiple_of(warps) * 32, 32 * warps, shared_bytes(warps));
            let geometry = Geometry { resident_blocks, ..geometry };
            let bytes = if strips > warps { 16 + systems * strips * 32 * dtype.bytes() } else { 0 };
            Some((Grid { zeroed_bytes: bytes, ..Grid::new(geometry, vec![warps]) }, bytes))
        }
        _ => None,
    }
}
