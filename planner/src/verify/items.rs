//! Checks that a kernel does not race with itself: between items, or between the elements of one stage.

use std::collections::BTreeMap;

use super::{Aliases, Checked, is_one_to_one};
use crate::schedule::{Engine, Formula, Kernel, Launch, Place, Schedule, Stage, Term};
use crate::{Action, Affine, BufferId, Function, Variable};

/// The counter and the number of passes of each loop around a launch.
pub type Counters = [(BufferId, usize)];

/// A load or a store.
struct Access {
    stage: usize,
    /// Which operand loads it, or `None` for a store.
    operand: Option<usize>,
    place: Place,
    /// Without the axes of length 1, whose position is 0.
    index: Vec<Affine>,
    /// The least and greatest index along each axis.
    ranges: Vec<Option<(i64, i64)>>,
}

/// Checks a launch whose kernel is known to be well formed.
pub fn check(schedule: &Schedule, launch: &Launch, aliases: &Aliases, counters: &Counters) -> Checked {
    let kernel = &launch.kernel;
    let mut by_memory: BTreeMap<Place, Vec<Access>> = BTreeMap::new();
    for (at, stage) in kernel.stages.iter().enumerate() {
        if let Some(window) = stage.window.as_ref().filter(|_| !stage.operands[0].shape.contains(&0)) {
            let apart = window_is_one_to_one(&kernel.batch, &stage.operands[0], window, counters);
            require!(apart, "stage {at} may write one element of its window twice");
        }
        for access in accesses(schedule, kernel, at, stage) {
            let alias = access.place.buffer().and_then(|id| aliases.get(&id));
            by_memory.entry(alias.map_or(access.place, |&input| Place::Buffer(input))).or_default().push(access);
        }
    }
    for accesses in by_memory.values() {
        for store in accesses.iter().filter(|access| access.operand.is_none()) {
            for other in accesses.iter().filter(|other| !std::ptr::eq(*other, store)) {
                let (place, writer, stage) = (store.place, store.stage, other.stage);
                require!(!race(schedule, launch, store, other), "stage {writer} writes {place:?} under stage {stage}");
            }
        }
    }
    Ok(())
}

fn accesses(schedule: &Schedule, kernel: &Kernel, at: usize, stage: &Stage) -> Vec<Access> {
    let through = |formula: &Formula, operand: Option<usize>, place: Place, index: &[Affine]| {
        let length = |variable| formula.length_of(&kernel.batch, variable);
        let mut index = index.to_vec();
        index.iter_mut().for_each(|index| index.parts.retain(|part| length(part.0) != Some(1)));
        Access { stage: at, operand, place, ranges: index.iter().map(|index| index.range(length)).collect(), index }
    };
    let mut accesses = Vec::new();
    for (operand, formula) in stage.operands.iter().enumerate() {
        accesses.extend(formula.loads().map(|(place, index)| through(formula, Some(operand), place, index)));
    }
    for &place in stage.results.iter().flatten() {
        accesses.push(match &stage.window {
            Some(window) => through(&stage.operands[0], None, place, window),
            None => {
                let (shape, skipped) = match place {
                    Place::Buffer(id) => (schedule.buffers[id.0].ty.shape.clone(), 0),
                    Place::Tile(tile) => ([&kernel.batch[..], &kernel.tiles[tile].shape].concat(), kernel.batch.len()),
                };
                let index = Affine::identity(&shape).split_off(skipped);
                Access { stage: at, operand: None, place, index, ranges: Vec::new() }
            }
        });
    }
    accesses
}

/// Whether a store may touch an element while another access to the same memory does, or before that can read it.
fn race(schedule: &Schedule, launch: &Launch, store: &Access, other: &Access) -> bool {
    if let (Place::Buffer(a), Place::Buffer(b)) = (store.place, other.place) {
        let (x, y) = (&schedule.buffers[a.0], &schedule.buffers[b.0]);
        if a != b && (other.stage > store.stage || (&x.ty, &x.layout) != (&y.ty, &y.layout)) {
            return true;
        }
    }
    let mut ranges = store.ranges.iter().zip(&other.ranges).filter_map(|(a, b)| a.zip(*b));
    if ranges.any(|(a, b)| a.1 < b.0 || b.1 < a.0) {
        return false;
    }
    let Kernel { batch, stages, .. } = &launch.kernel;
    if store.stage == other.stage {
        let stage = &stages[store.stage];
        let overwrites = stage.action == Action::Copy
            || matches!(launch.engine, Engine::Vendor(_)) && stage.action != Action::Product;
        let first_over_last = stage.results[0] == Some(store.place) && other.operand == Some(stage.operands.len() - 1);
        return !(overwrites && first_over_last && store.index == other.index);
    }
    // Stages run in order for one item, so it is enough that both accesses tell the items apart in the same way.
    let separates = |axis: usize| {
        let along = |index: &Affine| matches!(index.parts[..], [(variable, _)] if variable == Variable::Axis(axis));
        batch[axis] == 1 || store.index.iter().zip(&other.index).any(|(a, b)| a == b && along(a))
    };
    store.place.buffer().is_some() && !(0..batch.len()).all(separates)
}

/// Whether each element of a copy goes to an element of its own.
fn window_is_one_to_one(batch: &[usize], formula: &Formula, window: &[Affine], counters: &Counters) -> bool {
    let terms = Linear::of(batch, formula, counters);
    let mut told_apart: Vec<bool> = batch.iter().chain(&formula.shape).map(|&length| length == 1).collect();
    for index in window.iter().map(|index| terms.expand(index)) {
        let axes: Vec<(usize, u64)> = index
            .parts
            .iter()
            .filter_map(|&(variable, coefficient)| match variable {
                Variable::Axis(axis) => Some((axis, coefficient.unsigned_abs())),
                Variable::Dynamic(_) => None,
            })
            .collect();
        let length = |axis: usize| formula.length_of(batch, Variable::Axis(axis)).unwrap_or(usize::MAX);
        let shifts_as_one =
            index.parts.iter().all(|part| !matches!(part.0, Variable::Dynamic(term) if terms.moves[term]));
        if shifts_as_one && is_one_to_one(axes.iter().map(|&(axis, stride)| (stride, length(axis)))) {
            axes.iter().for_each(|&(axis, _)| told_apart[axis] = true);
        }
    }
    told_apart.iter().all(|&apart| apart)
}

/// What is known about each term of a formula as an index.
#[derive(Default)]
struct Linear {
    /// The term over axes and other terms, where it is linear in them, or else just the term.
    values: Vec<Affine>,
    /// How many values it takes from 0, if that is known.
    lengths: Vec<Option<usize>>,
    /// Whether it may differ between elements.
    moves: Vec<bool>,
}

impl Linear {
    fn of(batch: &[usize], formula: &Formula, counters: &Counters) -> Self {
        let mut known = Self::default();
        for (at, (dtype, term)) in formula.terms.iter().enumerate() {
            let length = |variable| match variable {
                Variable::Axis(_) => formula.length_of(batch, variable),
                Variable::Dynamic(term) => known.lengths[term],
            };
            let moves = |index: &Affine| {
                index.parts.iter().any(|&(variable, _)| match variable {
                    Variable::Axis(_) => length(variable) != Some(1),
                    Variable::Dynamic(term) => known.moves[term],
                })
            };
            // A clamp or a narrowing that provably changes nothing, as when a loop walks a batch in chunks.
            let widest = if *dtype == crate::Dtype::I32 { 1 << 31 } else { usize::MAX };
            let unchanged = |index: &Affine, limit: usize| {
                let index = known.expand(index);
                index.range(length).is_some_and(|(low, high)| low >= 0 && (high as usize) < limit).then_some(index)
            };
            let own_length = formula.length_of(batch, Variable::Dynamic(at));
            let (value, length, moves) = match term {
                Term::Constant(_) => (None, None, false),
                Term::Index(index) => (unchanged(index, widest), None, moves(index)),
                Term::Clamp { index, length } => (unchanged(index, *length), own_length, moves(index)),
                Term::Digit { index, .. } => (None, own_length, moves(index)),
                Term::Load(place, index) => {
                    let passes = counters.iter().find(|counter| Place::Buffer(counter.0) == *place).map(|c| c.1);
                    (None, passes, place.buffer().is_none() && crate::count(batch) > 1 || index.iter().any(moves))
                }
                Term::Apply(function, operands) => {
                    let widens = *function == Function::Cast && *dtype == crate::Dtype::I64;
                    let value = widens.then(|| unchanged(&Affine::dynamic(operands[0]), widest)).flatten();
                    (value, None, operands.iter().any(|&operand| known.moves[operand]))
                }
            };
            known.values.push(value.unwrap_or_else(|| Affine::dynamic(at)));
            known.lengths.push(length);
            known.moves.push(moves);
        }
        known
    }

    fn expand(&self, index: &Affine) -> Affine {
        index.substitute(|variable| match variable {
            Variable::Axis(axis) => Affine::axis(axis),
            Variable::Dynamic(term) => self.values[term].clone(),
        })
    }
}
