//! Steps that go over the elements of a formula: copies, reductions and reports.
//!
//! A run has lanes, and rows of them. When a group has several items, they are the lanes. Otherwise both are cut from
//! the formula's own axes, so as to follow memory.

use std::ops::Range;

use planner::schedule::Formula;
use planner::{Affine, Dtype, Fold, Layout, StepId, count};

use super::evaluator::RUN;
use super::formula::Code;
use super::functions;
use super::kernel::Worker;
use super::memory::Memory;
use super::scope::{Address, Scope};
use super::tiling::Tiling;

/// The side of the square in which a transpose is done, and the length of a line that is worth a loop of its own.
const SIDE: usize = 32;
/// The fewest runs that are worth sharing with another thread.
const SHARED_RUNS: usize = 64;

#[derive(Clone, Copy)]
enum Kind {
    Copy,
    /// Over the rows.
    Reduce(Fold),
    Report(StepId),
}

/// A formula, and what becomes of its values.
pub struct Sweep {
    kind: Kind,
    rows: Tiling,
    lanes: Tiling,
    /// For a report, its target is the number of the item.
    code: Code,
}

impl Sweep {
    /// Copies a formula to `target`.
    pub fn copy(scope: &Scope, formula: &Formula, target: Address) -> Self {
        Self::each(Kind::Copy, scope, formula, target)
    }

    /// Records each nonzero value as a failure of `step`.
    pub fn report(scope: &Scope, formula: &Formula, step: StepId) -> Self {
        let shape = [scope.batch, &formula.shape].concat();
        let offset = Layout::row_major(&shape).offset(&Affine::identity(&shape));
        Self::each(Kind::Report(step), scope, formula, Address { offset, ..Address::default() })
    }

    fn each(kind: Kind, scope: &Scope, formula: &Formula, target: Address) -> Self {
        let (shape, source) = ([scope.batch, &formula.shape].concat(), scope.main_load(formula));
        let axes = by_stride(scope.batch.len()..shape.len(), &shape, &target);
        let size = |axes: &[usize]| axes.iter().fold(1_usize, |size, &axis| size.saturating_mul(shape[axis]));
        let source_axes = by_stride(axes.iter().copied(), &shape, &source);
        let turn = axes.iter().position(|axis| source_axes.first() == Some(axis)).unwrap_or(0);

        let (lanes, rows, limit) = if scope.groups.size > 1 {
            (&[][..], if target.in_frame { source_axes } else { axes.clone() }, 1)
        } else if size(&axes[..turn]) >= SIDE / 2 {
            (&axes[..turn], by_stride(axes[turn..].iter().copied(), &shape, &source), SIDE)
        } else {
            let taken = (0..axes.len()).find(|&taken| size(&axes[..taken]) >= SIDE).unwrap_or(axes.len());
            (&axes[..taken], axes[taken..].to_vec(), RUN)
        };
        Self::new(kind, scope, formula, target, &rows, Tiling::new(lanes, &shape, limit))
    }

    /// Folds the last `axes` axes of a formula into `target`.
    pub fn reduce(scope: &Scope, formula: &Formula, fold: Fold, axes: usize, target: Address) -> Self {
        let (shape, source) = ([scope.batch, &formula.shape].concat(), scope.main_load(formula));
        let first_folded = shape.len() - axes;
        let fastest = by_stride(scope.batch.len()..shape.len(), &shape, &source).first().copied();
        let beside = RUN / count(&shape[first_folded..]).max(1);
        let limit = match fastest {
            _ if scope.groups.size > 1 => 1,
            Some(axis) if axis < first_folded => beside.max(RUN / 4),
            _ if beside >= 8 => beside,
            _ => 1,
        };
        let lanes = Tiling::new(&by_stride(scope.batch.len()..first_folded, &shape, &source), &shape, limit);
        let rows = by_stride(first_folded..shape.len(), &shape, &source);
        Self::new(Kind::Reduce(fold), scope, formula, target, &rows, lanes)
    }

    fn new(kind: Kind, scope: &Scope, formula: &Formula, target: Address, rows: &[usize], lanes: Tiling) -> Self {
        let rows = Tiling::new(rows, &[scope.batch, &formula.shape].concat(), RUN / (lanes.size * scope.groups.size));
        let code = Code::new(scope, formula, target, [&rows, &lanes]);
        Self { kind, rows, lanes, code }
    }

    /// The formula's registers, and one for each level of a reduction's tree.
    pub fn registers(&self) -> usize {
        let levels = self.rows.count.checked_ilog2().unwrap_or(0) as usize + 3;
        self.code.registers + if matches!(self.kind, Kind::Reduce(_)) { levels } else { 0 }
    }

    /// Runs for a group of `items` items, at which every worker stands.
    pub fn run(&self, memory: &Memory, items: usize, workers: &mut [Worker]) {
        let rows = if matches!(self.kind, Kind::Reduce(_)) { 1 } else { self.rows.count };
        self.run_range(memory, items, 0..rows * self.lanes.count, workers);
    }

    fn run_range(&self, memory: &Memory, items: usize, range: Range<usize>, workers: &mut [Worker]) {
        let runs = range.len().saturating_mul(if matches!(self.kind, Kind::Reduce(_)) { self.rows.count } else { 1 });
        if workers.len() > 1 && range.len() >= workers.len() && runs >= SHARED_RUNS {
            let middle = range.start + range.len() / workers.len() * (workers.len() / 2);
            let (first, second) = workers.split_at_mut(workers.len() / 2);
            rayon::join(
                || self.run_range(memory, items, range.start..middle, first),
                || self.run_range(memory, items, middle..range.end, second),
            );
            return;
        }
        for index in range {
            match self.kind {
                Kind::Copy => self.seek(items, index, &mut workers[0]).evaluator.copy(memory, &self.code),
                Kind::Report(step) => self.record(memory, step, self.seek(items, index, &mut workers[0])),
                Kind::Reduce(fold) => self.reduce_lanes(memory, fold, items, index, workers),
            }
        }
    }

    /// Moves to a run. Those with the same rows are numbered together.
    fn seek<'a>(&self, items: usize, index: usize, worker: &'a mut Worker) -> &'a mut Worker {
        let position = &mut worker.evaluator.position;
        let rows = self.rows.seek(index / self.lanes.count, position);
        worker.evaluator.shape = [rows, items * self.lanes.seek(index % self.lanes.count, position)];
        worker
    }

    fn record(&self, memory: &Memory, step: StepId, Worker { evaluator, failure, .. }: &mut Worker) {
        evaluator.evaluate(memory, &self.code);
        let register = std::mem::take(&mut evaluator.registers[self.code.result.register]);
        let infos: &[i32] = bytemuck::cast_slice(register.get(Dtype::I32, count(&evaluator.shape)));
        if infos.iter().any(|&info| info != 0) {
            let items = evaluator.indices(&self.code.target, evaluator.shape).iter().zip(infos);
            let failures = items.filter(|(_, info)| **info != 0).map(|(&item, &info)| (step, item as usize, info));
            *failure = failures.chain(*failure).min();
        }
        evaluator.registers[self.code.result.register] = register;
    }

    fn reduce_lanes(&self, memory: &Memory, fold: Fold, items: usize, index: usize, workers: &mut [Worker]) {
        let (total, dtype) = (self.code.registers, self.code.result.dtype);
        if self.rows.count > 0 {
            self.fold_rows(memory, fold, (items, index), 0..self.rows.count, total + 1, workers);
        }
        let evaluator = &mut workers[0].evaluator;
        let lanes = items * self.lanes.seek(index, &mut evaluator.position);
        let (result, folded) = evaluator.registers[total..].split_at_mut(1);
        functions::fill(dtype, result[0].get_mut(dtype, lanes), functions::identity(fold, dtype));
        if self.rows.count > 0 {
            functions::combine(fold, dtype, result[0].get_mut(dtype, lanes), folded[0].get(dtype, lanes));
        }
        evaluator.shape = [1, lanes];
        evaluator.store(memory, total, &self.code.target);
    }

    /// Folds boxes of rows into the first worker's register `level`, pairwise, in a tree that their number alone decides.
    fn fold_rows(
        &self,
        memory: &Memory,
        fold: Fold,
        (items, index): (usize, usize),
        boxes: Range<usize>,
        level: usize,
        workers: &mut [Worker],
    ) {
        let dtype = self.code.result.dtype;
        if boxes.len() == 1 {
            let evaluator = &mut self.seek(items, boxes.start * self.lanes.count + index, &mut workers[0]).evaluator;
            evaluator.evaluate(memory, &self.code);
            let [mut rows, lanes] = evaluator.shape;
            while rows > 1 {
                let values = evaluator.registers[self.code.result.register].get_mut(dtype, rows * lanes);
                rows = rows.div_ceil(2);
                let (kept, rest) = values.split_at_mut(rows * lanes * dtype.bytes());
                functions::combine(fold, dtype, kept, rest);
            }
            return evaluator.registers.swap(level, self.code.result.register);
        }

        let middle = boxes.start + boxes.len() / 2;
        let half =
            |boxes, level, workers: &mut [Worker]| self.fold_rows(memory, fold, (items, index), boxes, level, workers);
        if workers.len() > 1 && boxes.len() >= SHARED_RUNS {
            let (first, second) = workers.split_at_mut(workers.len() / 2);
            rayon::join(|| half(boxes.start..middle, level, first), || half(middle..boxes.end, level + 1, second));
            std::mem::swap(&mut first[0].evaluator.registers[level + 1], &mut second[0].evaluator.registers[level + 1]);
        } else {
            half(boxes.start..middle, level, workers);
            half(middle..boxes.end, level + 1, workers);
        }
        let evaluator = &mut workers[0].evaluator;
        let (lanes, (total, other)) = (evaluator.shape[1], evaluator.registers[level..].split_at_mut(1));
        functions::combine(fold, dtype, total[0].get_mut(dtype, lanes), other[0].get(dtype, lanes));
    }
}

/// The axes that are longer than 1, in the order of an address's strides. Those that it ignores come last.
fn by_stride(axes: impl Iterator<Item = usize>, shape: &[usize], address: &Address) -> Vec<usize> {
    let mut axes: Vec<_> = axes.filter(|&axis| shape[axis] != 1).collect();
    axes.sort_by_key(|&axis| address.stride(axis).unsigned_abs().wrapping_sub(1));
    axes
}
