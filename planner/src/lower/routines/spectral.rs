//! Teams for `Svd`, `Eigh` and `Qr`. Jacobi's method gives each lane a pair of columns, and QR deals its columns out
//! cyclically.

use super::{Fit, Problem, register_limit};
use crate::{Action, Gpu, TeamChoice};

/// Columns up to which one thread can rotate them all.
const UNPAIRED_COLUMNS: usize = 4;
/// A bound on the code of QR, which has a copy of its step for each row that a thread holds of R.
const UNROLLED_UPDATES: usize = 768;
/// Bytes of a square matrix up to which Jacobi's method is faster than a squad's reduction to condensed form.
const JACOBI_SVD_BYTES: usize = 16 << 10;
/// The same for `Eigh`, which is also slower with more than 16 pairs of columns.
const JACOBI_EIGH_BYTES: usize = 12 << 10;

pub fn threads(problem: &Problem, gpu: &Gpu) -> usize {
    let &Problem { action, m, n, items, .. } = problem;
    // Every thread repeats a step's scalar work, so the smallest team that leaves room to hide latency is the fastest.
    let (elements, share) = match action {
        Action::Qr { .. } => (m * n, (64 / problem.words()).min(32)),
        _ => ((m + n) * n, (128 / problem.words()).min(64)),
    };
    let teams = || (0..=10).map(|power| 1 << power).filter(|&threads| problem.fit(threads, gpu, None).is_some());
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
    let &Problem { action, dtype, m, n, .. } = problem;
    let (most_bytes, most_columns) =
        if action == Action::Eigh { (JACOBI_EIGH_BYTES, 32) } else { (JACOBI_SVD_BYTES, 64) };
    if n > most_columns || (m == n && n * n * dtype.bytes() > most_bytes) {
        return None;
    }
    let (columns, across) = if n <= UNPAIRED_COLUMNS { (1, n) } else { (n.div_ceil(2).next_power_of_two(), 2) };
    let rows = (columns <= threads.min(32)).then(|| threads / columns)?;
    let held = (m.div_ceil(rows) + n.div_ceil(rows)).saturating_mul(across * problem.words());
    let registers = held.saturating_add(held / 4 + other_registers(problem));
    Some(Fit { rows, columns, panels: false, scratch_bytes: folder_bytes(threads, columns), registers })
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
    Some((cost, Fit { rows, columns, panels: false, scratch_bytes, registers }))
}
