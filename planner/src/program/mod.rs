//! Model → schedule: each entry becomes a program of launches and loops, within the budget for memory.

mod axis;
mod budget;
mod chunks;
mod entry;
mod idle;
mod passes;
mod sequence;
#[cfg(test)]
mod tests;

pub(crate) use axis::Axis;
use entry::Builder;
pub(crate) use passes::{extract, frontier};
use sequence::{append, depth};

use crate::memory;
use crate::schedule::{Memory, Program, Schedule};
use crate::verify::{DEEPEST_LOOPS, LARGEST};
use crate::{Model, Options, Pass, ScheduleError, Split, Target, Verified, verify};

/// The most launches that all the `run` lists of a plan may unroll to.
const MOST_UNROLLED: usize = 100_000;

/// Plans every entry of a model for a target.
pub fn schedule(model: &Model, target: &Target, options: &Options) -> Result<Verified, ScheduleError> {
    let budget = options.memory.unwrap_or(usize::MAX).min(LARGEST);
    let mut builder = Builder { model, target, options, buffers: model.buffers.clone(), room: None };
    let mut programs = vec![Program::default(); model.entries.len()];
    let (mut planned, mut unrolled) = (Vec::new(), 0_usize);
    for which in callees_first(model) {
        let entry = &model.entries[which];
        let name = || entry.signature.name.clone();
        let (mut program, memory) = match &entry.pass {
            Pass::Compute(graph) => {
                builder.within(budget, graph, entry.repeat.as_ref()).map(|(program, memory)| (program, Some(memory)))?
            }
            Pass::Run(callees) => {
                unrolled = callees.iter().fold(unrolled, |sum, &callee| sum + programs[callee].launches.len());
                if unrolled > MOST_UNROLLED {
                    return Err(ScheduleError::TooManyLaunches { entry: name(), limit: MOST_UNROLLED });
                }
                let mut pass = Program::default();
                callees.iter().for_each(|&callee| append(&mut pass, builder.instance(&programs[callee])));
                (builder.run(pass, entry.repeat.as_ref())?, None)
            }
        };
        if depth(&program.parts) > DEEPEST_LOOPS {
            return Err(ScheduleError::TooDeep { entry: name(), limit: DEEPEST_LOOPS });
        }
        program.signature = entry.signature.clone();
        programs[which] = program;
        planned.push((which, memory));
    }
    // Placing is slow, so `run` lists are placed only once they are all known to be within the limits.
    let mut total = Memory::default();
    for (which, memory) in planned {
        let name = || model.entries[which].signature.name.clone();
        let memory = memory.unwrap_or_else(|| builder.place(&mut programs[which], budget));
        if memory.workspace > budget {
            return Err(ScheduleError::OverBudget { entry: name(), needed: memory.workspace, budget });
        }
        total.workspace = total.workspace.max(memory.workspace);
        total.lower_bound = total.lower_bound.max(memory.lower_bound);
        total.without_reuse = total.without_reuse.max(memory.without_reuse);
        total.concessions.extend(memory.concessions.iter().map(|what| format!("entry `{}` {what}", name())));
    }
    let mut schedule = Schedule {
        target: target.clone(),
        buffers: builder.buffers,
        overwrites: model.overwrites.clone(),
        steps: model.steps.clone(),
        programs,
        memory: total,
    };
    memory::drop_unused(&mut schedule, model.buffers.len());
    if let Some(split @ &Split { idle: Some(idle), .. }) = model.split.as_ref() {
        let idle = idle::Idle { split, buffers: &schedule.buffers, idle };
        schedule.programs.iter_mut().for_each(|program| idle.leave_out(program));
    }
    Ok(verify(schedule)?)
}

/// The entries, each after those that it runs.
pub(crate) fn callees_first(model: &Model) -> Vec<usize> {
    let mut calls = petgraph::Graph::<(), ()>::new();
    let nodes: Vec<_> = model.entries.iter().map(|_| calls.add_node(())).collect();
    for (entry, &caller) in model.entries.iter().zip(&nodes) {
        if let Pass::Run(callees) = &entry.pass {
            calls.extend_with_edges(callees.iter().map(|&callee| (nodes[callee], caller)));
        }
    }
    let order = petgraph::algo::toposort(&calls, None).expect("a model's entries form no cycle");
    order.into_iter().map(|node| node.index()).collect()
}
