//! Graph → launches.
//!
//! Actions too large for a team are first expanded. Each remaining action, and each value worth storing, becomes a
//! task whose operands are formulas. Tasks over one batch are grouped, each group is assembled into a kernel, and
//! the kernel gets its teams of threads and its shared memory.

mod assemble;
mod expand;
mod formula;
mod fuse;
mod routines;
mod staging;
mod stored;
mod task;
mod teams;
mod tiles;
mod transpose;
mod vendor;

use std::collections::BTreeMap;

pub(crate) use routines::Problem;

use crate::graph::Graph;
use crate::memory::visit_launch;
use crate::schedule::Launch;
use crate::{Buffer, BufferId, Options, ScheduleError, Step, Target};

/// The launches that compute a rewritten graph's roots, in an order that runs correctly one at a time, with `after`
/// empty. Intermediates are added to `buffers` in the arena, not yet placed.
pub fn lower(
    graph: &Graph,
    buffers: &mut Vec<Buffer>,
    steps: &[Step],
    target: &Target,
    options: &Options,
) -> Result<Vec<Launch>, ScheduleError> {
    let first_new = buffers.len();
    let tasks = task::tasks(&expand::expand(graph, target, options), buffers, steps, target, options)?;
    let assembler = assemble::Assembler::new(&tasks, buffers, BufferId(first_new), target, options);
    let mut launches = fuse::launches(&assembler).map_err(|task| ScheduleError::TooLarge {
        step: steps[tasks[task].steps[0].0].name.clone(),
        reason: "it needs more threads or shared memory than one launch has".into(),
    })?;
    drop_untouched(&mut launches, buffers, first_new);
    Ok(launches)
}

/// Removes the new buffers that became tiles, and renumbers the rest.
fn drop_untouched(launches: &mut [Launch], buffers: &mut Vec<Buffer>, first_new: usize) {
    let new = buffers.split_off(first_new);
    let mut moved = BTreeMap::new();
    let mut renumber = |id: &mut BufferId| {
        if let Some(at) = id.0.checked_sub(first_new) {
            *id = *moved.entry(at).or_insert_with(|| {
                buffers.push(new[at].clone());
                BufferId(buffers.len() - 1)
            });
        }
    };
    launches.iter_mut().for_each(|launch| visit_launch(launch, &mut renumber));
}
