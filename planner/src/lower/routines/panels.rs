//! Teams of whole warps for LU, inverses and Cholesky a panel at a time, with the tensor cores for all but the panel.

use super::{Fit, Problem, register_limit};
use crate::{Action, Dtype, Gpu};

/// Registers for addresses and indices.
const OTHER_REGISTERS: usize = 48;
/// The most registers of a lone warp's elimination. Beyond them, too few warps are resident to hide its waits.
const LONE_REGISTERS: usize = 168;
/// An elimination counts its steps in a byte.
const LARGEST_ELIMINATION: usize = 240;
/// The bytes of a triangle for each warp of its Cholesky factorization.
const WARP_BYTES: usize = 48 << 10;
/// The team for a batch that leaves multiprocessors idle: a warp for each scheduler.
const HURRIED_THREADS: usize = 128;

/// The rule's team, if it prefers panels to dealing the matrix out. The bounds were measured on an H100.
pub fn threads(problem: &Problem, gpu: &Gpu) -> Option<usize> {
    let &Problem { action, dtype, n, items, .. } = problem;
    let few = items <= 2 * gpu.multiprocessors;
    let is_faster = match (action, dtype) {
        (Action::Potrf, _) if few => dtype == Dtype::F64 && n > 32,
        (Action::Potrf, _) => n > 48,
        // An elimination by panels is all in double precision, and its rows are padded to a multiple of 16.
        (_, Dtype::F64 | Dtype::Cf64) if few => n > 6,
        (_, Dtype::F64) => n > 40 || (25..=32).contains(&n),
        (_, Dtype::Cf64) => n > 16,
        _ => false,
    };
    let least = match action {
        _ if few => HURRIED_THREADS,
        Action::Potrf => 32 * (n.saturating_mul(n).saturating_mul(dtype.bytes()) / 2).div_ceil(WARP_BYTES),
        _ => 32,
    };
    let suits =
        |threads: usize| fit(problem, threads, gpu).is_some_and(|fit| threads > 32 || fit.registers <= LONE_REGISTERS);
    let mut teams = (5..=8).map(|power| 1 << power).filter(|_| is_faster && gpu.has_fast_doubles());
    teams.find(|&threads| threads >= least && suits(threads))
}

pub fn fit(problem: &Problem, threads: usize, gpu: &Gpu) -> Option<Fit> {
    let &Problem { action, dtype, m, n, .. } = problem;
    let (warps, width) = (threads / 32, if dtype.is_complex() { 4 } else { 8 });
    let (held, scratch_bytes) = match action {
        // The first tensor cores with double precision are sm_80's.
        _ if gpu.architecture < 80 || m != n || warps == 0 => return None,
        Action::Getrf { exact: false } | Action::Invert if n <= LARGEST_ELIMINATION => {
            let (rows, owned) = (n.next_multiple_of(16), n.div_ceil(width * warps));
            // The members of `Scratch` in `lu_panels.cuh`.
            let published = (1 + usize::from(warps > 1) + usize::from(warps > 4)) * (64 * width + 65 * rows + 272);
            let pivot_rows = warps * width * (64 * owned + 32);
            (owned * rows / 2 + 8 * n.div_ceil(32), published + pivot_rows + n * (128 / width + 1))
        }
        Action::Potrf if n <= 512 => ((width * (width + 1) / 2 + width / 2) * problem.words(), 0),
        _ => return None,
    };
    let fit = Fit { rows: 32, columns: warps, panels: true, scratch_bytes, registers: held + OTHER_REGISTERS };
    (fit.registers <= register_limit(threads)).then_some(fit)
}
