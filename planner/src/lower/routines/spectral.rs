//! Teams and grids for `Svd`, `Eigh` and `Qr`.
//!
//! On chip, Jacobi's method gives each lane a pair of columns, and QR deals its columns out cyclically. Above that,
//! squads of blocks each take one item after another through a workspace of their own.

use super::{Fit, Problem, register_limit};
use crate::schedule::{ALIGNMENT, Geometry, Grid};
use crate::{Action, Gpu, TeamChoice};

/// Columns up to which one thread can rotate them all.
const UNPAIRED_COLUMNS: usize = 4;
/// A bound on the code of QR, which has a copy of its step for each row that a thread holds of R.
const UNROLLED_UPDATES: usize = 768;
/// Threads that a multiprocessor gives to squads, which leaves each 128 registers.
const SQUAD_THREADS: usize = 512;
/// Registers of those that hold part of a column. As many again hold a reflector.
const COLUMN_REGISTERS: usize = 32;
/// Columns in a match of the blocked Jacobi method. A block has a thread for each 2 × 2 of their couplings.
const MATCH_COLUMNS: usize = 32;
/// Rows that a match takes through shared memory at once.
const TILE_ROWS: usize = 64;
/// What a squad's barrier takes at the start of the scratch.
const COUNTER_BYTES: usize = 256;

pub fn threads(problem: &Problem, gpu: &Gpu) -> usize {
    let &Problem { action, m, n, items, .. } = problem;
    // Every thread repeats a step's scalar work, so the smallest team that leaves room to hide latency is the fastest.
    let (elements, share) = match action {
        Action::Qr { .. } => (m * n, (64 / problem.words()).min(32)),
        _ => ((m + n) * n, (128 / problem.words()).min(64)),
    };
    let teams = || (0..=10).map(|power| 1 << power).filter(|&threads| problem.fit(threads, None).is_some());
    // A batch that leaves multiprocessors idle gets larger teams, which finish an item sooner.
    let is_enough = |&threads: &usize| {
        threads * share >= elements && (threads * items >= 128 * gpu.multiprocessors || threads * 16 >= elements)
    };
    teams().find(is_enough).or_else(|| teams().next_back()).unwrap_or(1)
}

pub fn fit(problem: &Problem, threads: usize, choice: Option<TeamChoice>) -> Option<Fit> {
    if !matches!(problem.action, Action::Qr { .. }) {
        return jacobi_fit(problem, threads);
    }
    let chosen = choice.filter(|choice| choice.rows * choice.columns == threads);
    let shapes = (0..=threads.min(32).ilog2()).map(|power| 1 << power);
    let fits = shapes
        .filter(|&rows| chosen.is_none_or(|team| team.rows == rows))
        .filter_map(|rows| householder_fit(problem, rows, threads / rows));
    fits.filter(|(_, fit)| fit.registers <= register_limit(threads)).min_by_key(|(cost, _)| *cost).map(|(_, fit)| fit)
}

/// Registers for addresses and for a step's scalars, beside a thread's share of the matrix.
fn other_registers(problem: &Problem) -> usize {
    6 * problem.dtype.real().bytes() + if problem.dtype.is_complex() { 16 } else { 0 }
}

/// Shared memory in which the warps of a block add up values of threads that are `stride` apart.
fn folder_bytes(threads: usize, stride: usize) -> usize {
    if threads > 32 { threads * stride } else { 0 }
}

fn jacobi_fit(problem: &Problem, threads: usize) -> Option<Fit> {
    let &Problem { m, n, .. } = problem;
    let (columns, across) = if n <= UNPAIRED_COLUMNS { (1, n) } else { (n.div_ceil(2).next_power_of_two(), 2) };
    let rows = (columns <= threads.min(32)).then(|| threads / columns)?;
    let held = (m.div_ceil(rows) + n.div_ceil(rows)).saturating_mul(across * problem.words());
    let registers = held.saturating_add(held / 4 + other_registers(problem));
    Some(Fit { rows, columns, scratch_bytes: folder_bytes(threads, columns), registers })
}

/// A fit to a team of this shape, after a cost that ranks it among the shapes of that many threads.
fn householder_fit(problem: &Problem, rows: usize, columns: usize) -> Option<(usize, Fit)> {
    let &Problem { action, dtype, m, n, .. } = problem;
    let (words, down, across) = (problem.words(), m.div_ceil(rows), n.div_ceil(columns));
    if m.min(n).div_ceil(rows).saturating_mul(down * across) > UNROLLED_UPDATES {
        return None;
    }
    let pivoting = matches!(action, Action::Qr { pivoting: true, .. });
    let folder = if pivoting { folder_bytes(rows * columns, rows) } else { 0 };
    // Each reflector's factor, and room for two reflectors in case Q has no tile.
    let scratch_bytes = folder + (m.min(n) + 2 * m) * dtype.bytes();
    let registers = (across + 1) * down * words + 4 * across + other_registers(problem);
    let cost = down * (across + words) + across * (2 * words * rows.ilog2() as usize + 4);
    Some((cost, Fit { rows, columns, scratch_bytes, registers }))
}

pub fn grid(problem: &Problem, gpu: &Gpu) -> Option<(Grid, usize)> {
    let &Problem { action, dtype, m, n, items, .. } = problem;
    // Rows and columns are counted in an `int`, with room to round up.
    if m.max(n) > 1 << 30 {
        return None;
    }
    let rotates = !matches!(action, Action::Qr { .. });
    let most_threads = if rotates { MATCH_COLUMNS * MATCH_COLUMNS / 4 } else { SQUAD_THREADS };
    let columns = (action != Action::Eigh).then(|| Columns::of(problem, most_threads));
    let column_threads = columns.as_ref().map_or(0, |columns| columns.parts * columns.lanes);
    let threads = if rotates { most_threads } else { column_threads.clamp(64, most_threads).next_power_of_two() };
    // A thread holds a row of a match, which in `Cf64` takes all of 128 registers.
    let resident_blocks = if rotates && problem.words() == 4 { 1 } else { SQUAD_THREADS / threads };
    let slots = gpu.multiprocessors * resident_blocks;
    let share = (slots / items).max(1);

    let mut wanted_blocks = column_threads.div_ceil(threads);
    let mut shared_bytes = folder_bytes(threads, 1);
    // Padding between the arrays of a workspace, and a word for each block.
    let mut work_bytes = 256 + 4 * slots;
    let mut blocking = vec![];
    if let Some(columns) = columns {
        work_bytes = columns.work_bytes.saturating_add(work_bytes);
        blocking.extend([columns.lanes, columns.height]);
    }
    if rotates {
        let matches = n.div_ceil(MATCH_COLUMNS);
        let parts = (share / matches).clamp(1, n.div_ceil(TILE_ROWS));
        wanted_blocks = wanted_blocks.max(matches * parts);
        shared_bytes += 2 * MATCH_COLUMNS * (TILE_ROWS * dtype.bytes() + 16);
        // B and V, each part's share of its match's couplings, and the values with their order.
        let elements = 2 * n * n + if parts > 1 { matches * parts } else { 1 } * MATCH_COLUMNS * MATCH_COLUMNS;
        work_bytes = elements.saturating_mul(dtype.bytes()).saturating_add(28 * n).saturating_add(work_bytes);
        blocking.push(parts);
    }

    let (blocks, work_bytes) = (wanted_blocks.min(share), work_bytes.checked_next_multiple_of(ALIGNMENT)?);
    let squads = items.min(slots / blocks);
    let cooperative = blocks > 1;
    let geometry = Geometry { blocks: squads * blocks, threads, shared_bytes, resident_blocks, cooperative };
    let zeroed_bytes = if cooperative { squads * COUNTER_BYTES } else { 0 };
    let blocking = [vec![threads, blocks, work_bytes], blocking].concat();
    Some((
        Grid { zeroed_bytes, ..Grid::new(geometry, blocking) },
        work_bytes.checked_add(COUNTER_BYTES)?.checked_mul(squads)?,
    ))
}

/// How a squad's QR spreads columns over its threads.
struct Columns {
    /// Threads that share a column, or a slice of a long one.
    lanes: usize,
    /// Entries that each of them holds.
    height: usize,
    /// Slices in all the columns of A or of Q, whichever has more.
    parts: usize,
    work_bytes: usize,
}

impl Columns {
    fn of(problem: &Problem, most_lanes: usize) -> Self {
        let &Problem { action, dtype, m, n, .. } = problem;
        let tallest = COLUMN_REGISTERS / problem.words();
        let lanes = m.div_ceil(tallest).next_power_of_two().clamp(8, most_lanes);
        let height = m.div_ceil(lanes).min(tallest);
        let slices = m.div_ceil(lanes * height);
        let parts = slices * if matches!(action, Action::Qr { full: true, .. }) { m.max(n) } else { n };
        // The matrix, an inner product for each part, and the reflectors; then the norms, scales and order.
        let elements = m * n + parts + 3 * m.min(n);
        let work_bytes = elements.saturating_mul(dtype.bytes()).saturating_add(n * (52 * slices + 8));
        Self { lanes, height, parts, work_bytes }
    }
}
