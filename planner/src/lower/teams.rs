//! Chooses a kernel's team, and from it the launch.

use super::routines::{Fit, Problem, register_limit};
use super::tiles;
use crate::schedule::{Geometry, Kernel, Stage, StagePlacement, Teams};
use crate::{Action, Buffer, Gpu, TeamChoice, count};

/// Elements that each thread of a copy takes: enough loads in flight to hide the latency of memory.
const THREAD_ELEMENTS: usize = 8;
/// Threads in a block of several crews.
const BLOCK_THREADS: usize = 128;

/// The kernel's teams, or `None` if no team can hold an item.
pub fn place(kernel: &Kernel, buffers: &[Buffer], gpu: &Gpu, choice: Option<TeamChoice>) -> Option<Teams> {
    let routines = || kernel.stages.iter().filter(|stage| stage.action.is_routine());
    let problems = routines().map(|stage| Problem::of_stage(stage, kernel.items()));
    let preferred =
        problems.map(|problem| (!problem.is_light(), problem.threads(gpu))).max().map(|(_, threads)| threads);
    if let Some(team) = choice.filter(|_| preferred.is_some())
        && let Some(teams) = with_threads(kernel, buffers, gpu, team.rows * team.columns, choice)
    {
        return Some(teams);
    }
    let others = kernel.stages.iter().filter(|stage| !stage.action.is_routine());
    let largest = others.map(|stage| count(&stage.operands[0].shape)).max();
    let preferred = match preferred {
        Some(threads) => threads.max((largest.unwrap_or(0) / 512).next_power_of_two()),
        None => kernel.stages.iter().map(|stage| copying_threads(kernel, stage, buffers, gpu)).max()?,
    };

    // Tiles can leave too few warps on a multiprocessor to hide any latency. Larger teams then share them.
    let is_roomy = |teams: &Teams| {
        let Geometry { blocks, threads, resident_blocks, .. } = teams.geometry;
        let enough = if teams.stages.iter().any(|stage| stage.panels) { 128 } else { 256 };
        resident_blocks * threads >= enough || blocks <= resident_blocks * gpu.multiprocessors
    };
    let mut larger = (preferred.ilog2()..=10).filter_map(|power| with_threads(kernel, buffers, gpu, 1 << power, None));
    let smaller =
        || (0..preferred.ilog2()).rev().find_map(|power| with_threads(kernel, buffers, gpu, 1 << power, None));
    match larger.next() {
        Some(first) if is_roomy(&first) => Some(first),
        Some(first) => larger.find(is_roomy).or(Some(first)),
        None => smaller(),
    }
}

/// The team for a stage of a kernel that only copies and reduces.
fn copying_threads(kernel: &Kernel, stage: &Stage, buffers: &[Buffer], gpu: &Gpu) -> usize {
    let shape = &stage.operands[0].shape;
    let (outputs, elements) = (count(&shape[..shape.len() - stage.action.item_rank()]), count(shape));
    let idle = gpu.multiprocessors * 512 / kernel.items();
    let wanted = (elements / THREAD_ELEMENTS).max(elements.min(idle));
    let usable = if idle > outputs || folds_along_memory(kernel, stage, buffers) { outputs * 32 } else { outputs };
    1 << wanted.min(usable).clamp(1, if idle > 512 { 1024 } else { 256 }).ilog2()
}

/// Whether a reduction's last axis is contiguous in a buffer, so that its lanes should lie along that axis.
fn folds_along_memory(kernel: &Kernel, stage: &Stage, buffers: &[Buffer]) -> bool {
    let operand = &stage.operands[0];
    let order = operand.memory_order(&kernel.batch, buffers);
    let first_folded = kernel.batch.len() + operand.shape.len() - stage.action.item_rank();
    order.and_then(|order| order.last().copied()).is_some_and(|fastest| fastest >= first_folded)
}

fn with_threads(
    kernel: &Kernel,
    buffers: &[Buffer],
    gpu: &Gpu,
    threads: usize,
    choice: Option<TeamChoice>,
) -> Option<Teams> {
    let items = kernel.items();
    let plain = Fit { rows: 1, columns: 1, registers: 64, ..Fit::default() };
    let fit = |stage: &Stage| match stage.action {
        Action::Reduce { axes, .. } => {
            let shape = &stage.operands[0].shape;
            let (outputs, folded) = shape.split_at(shape.len() - axes);
            let spare = threads / count(outputs);
            let lanes = if folds_along_memory(kernel, stage, buffers) { spare.max(count(folded) / 4) } else { spare };
            Some(Fit { rows: 1 << lanes.min(count(folded)).clamp(1, threads.min(32)).ilog2(), ..plain })
        }
        Action::Copy | Action::Report(_) => Some(plain),
        _ => Problem::of_stage(stage, items).fit(threads, gpu, choice),
    };
    let fit = |stage| Problem::of_stage(stage, items).by_patches(threads, gpu).or_else(|| fit(stage));
    let fits: Vec<Fit> = kernel.stages.iter().map(fit).collect::<Option<_>>()?;

    let has_routine = kernel.stages.iter().any(|stage| stage.action.is_routine());
    let elements = kernel.stages.iter().map(|stage| count(&stage.operands[0].shape)).max()?;
    let spare = (items / (gpu.multiprocessors * gpu.resident_threads)).min(THREAD_ELEMENTS / elements);
    let crew_items = (32 / threads).max(1) << if has_routine || threads > 1 { 0 } else { spare.max(1).ilog2() };

    // An odd multiple of 16 bytes spreads the items of a warp over the banks.
    let placement = |fit: &Fit| StagePlacement {
        rows: fit.rows,
        columns: fit.columns,
        panels: fit.panels,
        scratch_offset: 0,
        scratch_bytes: if fit.scratch_bytes == 0 { 0 } else { (fit.scratch_bytes.div_ceil(16) | 1) * 16 },
    };
    let mut stages: Vec<StagePlacement> = fits.iter().map(placement).collect();
    let (tiles, crew_bytes) = tiles::place(kernel, &mut stages, threads, crew_items, gpu.shared_bytes)?;

    let (crews, crew_threads) = (items.div_ceil(crew_items), threads.max(32));
    let registers = fits.iter().map(|fit| fit.registers).max()?.next_multiple_of(8).min(register_limit(threads));
    let resident = |block_crews: usize| {
        let by_shared = gpu.blocks_with(block_crews * crew_bytes);
        // Each of a multiprocessor's four schedulers has a quarter of its registers.
        let warps = ((16 << 10) / (32 * registers) * 4).min(gpu.resident_threads / 32);
        (warps * 32 / (block_crews * crew_threads)).min(by_shared).min(gpu.resident_threads / 96)
    };
    // A factorization's crews last long, and those that share a block start together and wait for each other's end.
    let factors = |stage: &Stage| matches!(stage.action, Action::Getrf { .. } | Action::Invert | Action::Potrf);
    let lasts = kernel.stages.iter().any(factors);
    let most_crews = if threads > 32 { 1 } else { (crews / gpu.multiprocessors).clamp(1, BLOCK_THREADS / 32) };
    let merit = |&block: &usize| (block * resident(block), lasts && block == 1);
    let block_crews = [1, 2, 4].into_iter().filter(|&block| block <= most_crews).max_by_key(merit)?;
    let blocks = crews.div_ceil(block_crews);
    let resident_blocks = resident(block_crews).min(blocks.div_ceil(gpu.multiprocessors)).max(1);
    let geometry = Geometry {
        blocks,
        threads: block_crews * crew_threads,
        shared_bytes: block_crews * crew_bytes,
        resident_blocks,
        cooperative: false,
    };
    i32::try_from(blocks).ok()?;
    let wave = resident_blocks * gpu.multiprocessors;
    let staggered_blocks = if lasts && block_crews == 1 && blocks >= 2 * wave { wave } else { 0 };
    Some(Teams { geometry, threads, crew_items, crew_bytes, staggered_blocks, tiles, stages })
}
