//! Compiles a kernel into steps over groups of items, and shares the groups among threads.
//!
//! Small items go through the steps in groups, interleaved, so that vector instructions work across them. Large ones
//! go one at a time. A kernel with no tiles and no routines has no use for items, and is taken as one large one.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use dense::LANES;
use planner::schedule::{Formula, Kernel, Launch, Place, Skip, Stage};
use planner::{Action, Buffer, Layout, StepId, count};
use rayon::prelude::*;

use super::call::{self, Call};
use super::evaluator::{Evaluator, RUN};
use super::memory::Memory;
use super::scope::Scope;
use super::sweep::Sweep;
use super::tiling::Tiling;

/// The least work, in elements of a term, that repays waking other threads.
const SHARED_WORK: usize = 150_000;
/// The largest matrix that is interleaved with others. [`LANES`] of them stay near the first level of the cache.
const INTERLEAVED_BYTES: usize = 32 * 32 * 8;
/// The most multiply-adds in a product that is interleaved for its own sake.
const INTERLEAVED_PRODUCT: usize = 10 * 10 * 10;

/// What one thread owns.
pub struct Worker {
    pub evaluator: Evaluator,
    /// Its spare capacity is faer's stack.
    pub stack: Vec<u8>,
    /// The least step, item and `info` that it has reported.
    pub failure: Option<(StepId, usize, i32)>,
}

/// Something done for one group of items.
pub enum Step {
    Sweep(Box<Sweep>),
    Call(Box<Call>),
}

/// What a compiled kernel needs, or the most that any of several does.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Threads, and so workers.
    pub threads: usize,
    /// For all its teams.
    pub frame_bytes: usize,
    /// The rest are for each worker.
    pub stack_bytes: usize,
    pub registers: usize,
    pub rank: usize,
}

impl Needs {
    pub fn max(self, other: Self) -> Self {
        Self {
            threads: self.threads.max(other.threads),
            frame_bytes: self.frame_bytes.max(other.frame_bytes),
            stack_bytes: self.stack_bytes.max(other.stack_bytes),
            registers: self.registers.max(other.registers),
            rank: self.rank.max(other.rank),
        }
    }
}

/// A kernel, ready to run.
pub struct Compiled {
    steps: Vec<Step>,
    groups: Tiling,
    /// How many groups are worked on at once, each by a team of threads with a frame.
    teams: usize,
    frame_bytes: usize,
    pub skip: Option<Skip>,
    batch: Vec<usize>,
    pub needs: Needs,
}

impl Compiled {
    /// `ranges` is the memory of each buffer.
    pub fn new(launch: &Launch, buffers: &[Buffer], ranges: &[Range<usize>]) -> Self {
        let merged = without_items(&launch.kernel).filter(|_| launch.skip.is_none());
        let kernel = merged.as_ref().unwrap_or(&launch.kernel);
        let (batch, lanes) = (&kernel.batch, lanes(kernel));
        let groups = Tiling::new(&(0..batch.len()).rev().collect::<Vec<_>>(), batch, lanes);
        let mut scope = Scope { buffers, ranges, batch, groups, lanes, tiles: Vec::new(), top: 0 };
        place_tiles(&mut scope, kernel);

        let written: Vec<_> = launch.writes().iter().map(|id| ranges[id.0].clone()).collect();
        let (mut steps, tile_bytes, mut frame_bytes) = (Vec::new(), scope.top, scope.top);
        for stage in &kernel.stages {
            match call::routine(stage, lanes > 1) {
                Some(routine) => Call::compile(&mut scope, stage, routine, &written, &mut steps),
                None => steps.extend(sweep(&scope, stage).map(|sweep| Step::Sweep(Box::new(sweep)))),
            }
            frame_bytes = frame_bytes.max(std::mem::replace(&mut scope.top, tile_bytes));
        }

        let work = kernel.stages.iter().map(work).fold(0, usize::saturating_add).saturating_mul(kernel.items());
        let threads = if work < SHARED_WORK { 1 } else { rayon::current_num_threads().min(work / (SHARED_WORK / 4)) };
        let teams = threads.min(scope.groups.count).max(1);
        let operands = kernel.stages.iter().flat_map(|stage| &stage.operands);
        let rank = batch.len() + operands.map(|operand| operand.shape.len()).max().unwrap_or(0);
        let needs = Needs { threads, frame_bytes: frame_bytes.saturating_mul(teams), rank, ..Needs::default() };
        let needs = steps.iter().fold(needs, |needs, step| match step {
            Step::Sweep(sweep) => needs.max(Needs { registers: sweep.registers(), ..needs }),
            Step::Call(call) => needs.max(Needs { stack_bytes: call.stack_bytes, ..needs }),
        });
        Self { steps, groups: scope.groups, teams, frame_bytes, skip: launch.skip, batch: batch.clone(), needs }
    }

    /// Runs with frames from `frames` bytes into memory. Its last `skipped` items are not needed.
    pub fn run(&self, memory: &Memory, frames: usize, skipped: usize, workers: &mut [Worker]) {
        let (size, count) = (self.needs.threads / self.teams, self.groups_needed(skipped));
        if self.teams == 1 {
            return self.run_groups(memory, frames, 0..count, &mut workers[..size]);
        }
        // An item's result does not depend on which team takes it, so they take groups as they become free.
        let (next, share) = (AtomicUsize::new(0), count.div_ceil(16 * self.teams));
        workers[..size * self.teams].par_chunks_mut(size).with_max_len(1).enumerate().for_each(|(team, workers)| {
            while let start = next.fetch_add(share, Ordering::Relaxed)
                && start < count
            {
                self.run_groups(memory, frames + team * self.frame_bytes, start..count.min(start + share), workers);
            }
        });
    }

    fn groups_needed(&self, skipped: usize) -> usize {
        match &self.batch[..] {
            [length, rest @ ..] if skipped > 0 => self.groups.reaching(length.saturating_sub(skipped / count(rest))),
            _ => self.groups.count,
        }
    }

    fn run_groups(&self, memory: &Memory, frame: usize, groups: Range<usize>, workers: &mut [Worker]) {
        let threads = self.needs.threads.div_ceil(self.teams);
        for group in groups {
            let mut items = 0;
            for Worker { evaluator, .. } in workers.iter_mut() {
                (evaluator.frame, items) = (frame, self.groups.seek(group, &mut evaluator.position));
            }
            for step in &self.steps {
                match step {
                    Step::Sweep(sweep) => sweep.run(memory, items, workers),
                    Step::Call(call) => {
                        let Worker { evaluator, stack, .. } = &mut workers[0];
                        call.run(memory, evaluator, stack.spare_capacity_mut(), threads);
                    }
                }
            }
        }
    }
}

/// The same kernel with its batch moved into its formulas, where sweeps are free to order the axes.
fn without_items(kernel: &Kernel) -> Option<Kernel> {
    (kernel.tiles.is_empty() && kernel.stages.iter().all(|stage| call::routine(stage, false).is_none())).then(|| {
        let mut stages = kernel.stages.clone();
        for operand in stages.iter_mut().flat_map(|stage| &mut stage.operands) {
            operand.shape = [&kernel.batch[..], &operand.shape].concat();
        }
        Kernel { batch: Vec::new(), tiles: Vec::new(), stages }
    })
}

/// How many items go through the steps together.
fn lanes(kernel: &Kernel) -> usize {
    let operands = kernel.stages.iter().flat_map(|stage| &stage.operands).map(Formula::ty);
    let (elements, bytes) = operands
        .chain(kernel.tiles.iter().cloned())
        .fold((1, 0), |(elements, bytes), ty| (ty.elements().max(elements), ty.bytes().max(bytes)));
    let calls = || kernel.stages.iter().filter_map(|stage| Some((stage, call::routine(stage, true)?.job)));
    let products = calls().filter(|(stage, _)| stage.action == Action::Product).map(|(stage, _)| multiply_adds(stage));
    let limit = if calls().all(|(stage, _)| stage.action == Action::Product) { 1 } else { 32 } * INTERLEAVED_PRODUCT;

    if kernel.items() < LANES / 2 || bytes > INTERLEAVED_BYTES || products.max() > Some(limit) {
        1
    } else if calls().next().is_none() {
        (RUN / elements).max(LANES)
    } else if calls().all(|(_, job)| job.interleaves()) {
        LANES
    } else {
        1
    }
}

/// Lays each tile out as the routine that writes it works, so that it needs no copy.
fn place_tiles(scope: &mut Scope, kernel: &Kernel) {
    let mut writers = vec![None; kernel.tiles.len()];
    for stage in &kernel.stages {
        for place in stage.results.iter().flatten() {
            if let Place::Tile(tile) = *place {
                writers[tile] = call::routine(stage, scope.lanes > 1);
            }
        }
    }
    for (ty, writer) in kernel.tiles.iter().zip(writers) {
        let row_major = || Layout::row_major(&ty.shape).strides.iter().map(|&stride| stride as usize).collect();
        scope.tile(ty, writer.map_or_else(row_major, |routine| call::strides(routine, &ty.shape)));
    }
}

/// The sweep for a stage that is not a routine, unless nothing uses its result.
fn sweep(scope: &Scope, stage: &Stage) -> Option<Sweep> {
    let formula = &stage.operands[0];
    if let Action::Report(step) = stage.action {
        return Some(Sweep::report(scope, formula, step));
    }
    let (place, kept) = (stage.results[0]?, &formula.shape[..formula.shape.len() - stage.action.item_rank()]);
    let target = scope.address(place, &stage.window.clone().unwrap_or_else(|| scope.whole(place, kept)));
    Some(match stage.action {
        Action::Reduce { fold, axes } => Sweep::reduce(scope, formula, fold, axes, target),
        _ => Sweep::copy(scope, formula, target),
    })
}

/// Roughly, for one item of a routine.
fn multiply_adds(stage: &Stage) -> usize {
    let (first, last) = (&stage.operands[0].shape, &stage.operands[stage.operands.len() - 1].shape);
    let slowness = if matches!(stage.action, Action::Svd | Action::Eigh | Action::Qr { .. }) { 64 } else { 1 };
    count(first).saturating_mul(last.get(1).copied().unwrap_or(1)).saturating_mul(slowness)
}

/// Roughly, for one item, in elements of a term.
fn work(stage: &Stage) -> usize {
    let terms = stage.operands.iter().map(|operand| count(&operand.shape).saturating_mul(operand.terms.len() + 1));
    terms.fold(call::routine(stage, false).map_or(0, |_| multiply_adds(stage) / 8), usize::saturating_add)
}
