//! Products on the double-precision tensor cores, in a team or in a grid of tiles, and the rules that prefer them.

use super::{Fit, Problem, register_limit};
use crate::schedule::{Geometry, Grid};
use crate::{Action, Dtype, Gpu, Options};

/// The ways to deal a tile out: warps down it, and across it.
const WARPS: [(usize, usize); 4] = [(2, 2), (1, 4), (4, 1), (2, 1)];

impl Problem {
    /// How a team of whole warps computes a product in patches, if that is faster than multiply-adds.
    pub fn by_patches(&self, threads: usize, gpu: &Gpu) -> Option<Fit> {
        let &Self { action, dtype, m, n, k, .. } = self;
        let fills_patches = action == Action::Product && dtype != Dtype::F16 && m.min(n) >= 8 && k >= 12;
        // Its tiles are padded for the 4 × 4 lanes that read at once.
        let fit = Fit { rows: 4, columns: 4, registers: 128, ..Fit::default() };
        let can_run = gpu.has_fast_doubles() && threads >= 32 && fit.registers <= register_limit(threads);
        (fills_patches && can_run).then_some(fit)
    }
}

/// The kernel, which needs no scratch, unless the problem is left to cuBLAS.
pub fn grid(problem: &Problem, gpu: &Gpu, options: &Options) -> Option<(Grid, usize)> {
    let &Problem { action, dtype, m, n, k, .. } = problem;
    let is_product = matches!(action, Action::Product | Action::Lauum) && dtype != Dtype::F16;
    // Rows and columns are counted in an `int`, with room to round up.
    let is_possible = is_product && gpu.architecture >= 80 && m.max(n).max(k) <= 1 << 30;
    if !is_possible || !options.blocked.unwrap_or_else(|| beats_vendor(problem, gpu)) {
        return None;
    }
    let patches = (1..=8).flat_map(|down| (1..=3).map(move |across| (down, across)));
    let tilings = patches.flat_map(|patch| WARPS.map(|warps| tiling(problem, gpu, warps, patch)));
    tilings.flatten().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, grid)| (grid, 0))
}

/// cuBLAS has the tensor cores too in double precision, and is the faster wherever it can fill its own tiles. It also
/// has kernels for narrow results, and can share a long sum among blocks.
pub fn beats_vendor(problem: &Problem, gpu: &Gpu) -> bool {
    let &Problem { action, dtype, m, n, k, items, shares_operand } = problem;
    let (entries, is_ragged) = (m.saturating_mul(k), [m, k].iter().any(|length| (1..=48).contains(&(length % 64))));
    let is_faster = match dtype {
        Dtype::F32 | Dtype::Cf32 => entries <= 2048 * 2048,
        Dtype::Cf64 => entries <= 320 * 320 && items > 1,
        Dtype::F64 => entries <= 320 * 320 && items > 1 && is_ragged && !shares_operand,
        _ => false,
    };
    let is_long = n / 4 > m.max(k) && entries.saturating_mul(items) < 1024 * gpu.multiprocessors;
    gpu.has_fast_doubles() && (action == Action::Lauum || (is_faster && m.min(k) >= 24 && !is_long))
}

/// The grid in which each warp has a patch of `8 down` rows and `16 across` columns, after a cost that ranks it.
fn tiling(
    problem: &Problem,
    gpu: &Gpu,
    (tall, wide): (usize, usize),
    (down, across): (usize, usize),
) -> Option<(f64, Grid)> {
    let &Problem { action, dtype, m, k, items, .. } = problem;
    let (rows, columns, threads) = (8 * tall * down, 16 * wide * across, 32 * tall * wide);
    let (bytes, parts) = (dtype.bytes(), if dtype.is_complex() { 2 } else { 1 });
    let depth = (128 / bytes).max(16);
    let registers = 8 * parts * down * across + ((rows + columns) * depth / threads + 12) * problem.words() + 48;
    let blocks = (m.div_ceil(rows) * k.div_ceil(columns)).checked_mul(items)?;
    // Two slabs of each factor, padded for either way that it may lie.
    let slab = |lines: usize| (lines * (depth + 4)).max((lines + 8) * depth);
    let shared_bytes = 2 * (slab(rows) + slab(columns)) * bytes;

    let each = blocks.div_ceil(gpu.multiprocessors);
    let by_shared = gpu.blocks_with(shared_bytes);
    let by_registers = (16 << 10) / (32 * registers.next_multiple_of(8)) * 128 / threads;
    let resident_blocks = each.min(by_shared).min(by_registers);
    if resident_blocks == 0 || registers > register_limit(threads) || i32::try_from(blocks).is_err() {
        return None;
    }
    // The time of the busiest multiprocessor for one inner index, with weights that agree with an H100.
    let (work, warps) = (rows * columns * parts * parts + 4 * bytes * (rows + columns), resident_blocks * threads / 32);
    // Most tiles of a `Lauum` are skipped or short, which leaves its longest to count for more.
    let turns = if action == Action::Lauum { each as f64 / 4.0 + 0.5 } else { each as f64 };
    let cost = turns.max(128.0 / threads as f64) * work as f64 * (1.0 + 4.0 / warps as f64);
    let geometry = Geometry { blocks, threads, shared_bytes, resident_blocks, cooperative: false };
    Some((cost, Grid::new(geometry, vec![tall, wide, down, across, depth])))
}
