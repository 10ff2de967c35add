//! Lets a launch write a result over an operand that dies there.

use std::collections::HashMap;

use super::{Life, Lives, Order, visit_program};
use crate::schedule::{Engine, Launch, Place, Program};
use crate::{Action, Affine, Buffer, BufferId};

/// Merges each such result into its operand, so that back ends see one buffer and not two that overlap.
pub fn merge(program: &mut Program, buffers: &[Buffer], order: &Order, lives: &mut Lives) {
    let mut merged: HashMap<BufferId, BufferId> = HashMap::new();
    for (at, launch) in program.launches.iter().enumerate() {
        let (reads, writes) = (launch.reads(), launch.writes());
        let mut dying: Vec<BufferId> = reads.into_iter().filter(|read| !writes.contains(read)).collect();
        for result in writes {
            if !lives.get(&result).is_some_and(|life| life.birth == at && !life.born_early) {
                continue;
            }
            let dies = |life: &Life| {
                life.last_touches
                    .split_last()
                    .is_some_and(|(&last, others)| last == at && others.iter().all(|&other| order.precedes(other, at)))
            };
            let home = |operand: &BufferId| merged.get(operand).copied().unwrap_or(*operand);
            let Some(which) = dying.iter().position(|operand| {
                lives.get(&home(operand)).is_some_and(dies) && may_overwrite(launch, buffers, *operand, result)
            }) else {
                continue;
            };
            let operand = home(&dying.swap_remove(which));
            if let (Some(tail), Some(head)) = (lives.remove(&result), lives.get_mut(&operand)) {
                (head.last_touches, head.end, head.free_from) = (tail.last_touches, tail.end, tail.free_from);
            }
            merged.insert(result, operand);
        }
    }
    visit_program(program, &mut |id| *id = merged.get(id).copied().unwrap_or(*id));
}

/// Whether a launch still computes the same when `result` has the very bytes of `operand`: each item reads only its
/// own part of the operand, and does so in an earlier stage or, in a copy, each element where it is written.
pub fn may_overwrite(launch: &Launch, buffers: &[Buffer], operand: BufferId, result: BufferId) -> bool {
    let (old, new, stages) = (&buffers[operand.0], &buffers[result.0], &launch.kernel.stages);
    let Some(writing) = stages.iter().position(|stage| stage.results.contains(&Some(Place::Buffer(result)))) else {
        return false;
    };
    let in_step = |index: &[Affine], axes: usize| {
        (0..axes).all(|axis| old.ty.shape[axis] == 1 || index[axis] == Affine::axis(axis))
    };
    let read_in_time = |at: usize, index: &[Affine]| {
        at < writing && in_step(index, launch.kernel.batch.len())
            || at == writing && stages[at].action == Action::Copy && in_step(index, index.len())
    };
    (&old.ty, &old.layout) == (&new.ty, &new.layout)
        && !matches!(launch.engine, Engine::Vendor(_))
        && stages.iter().all(|stage| stage.window.is_none() || stage.results != [Some(Place::Buffer(result))])
        && stages.iter().enumerate().all(|(at, stage)| {
            let mut loads = stage.operands.iter().flat_map(|formula| formula.loads());
            loads.all(|(place, index)| place != Place::Buffer(operand) || read_in_time(at, index))
        })
}
