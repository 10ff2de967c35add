//! A group of tasks as one launch: what stays within the group becomes a tile.

use std::collections::{BTreeSet, HashMap};

use super::fuse::Group;
use super::routines::HOST_TILE_BYTES;
use super::staging::{self, copy, new_tile, tile_formula};
use super::task::Task;
use super::{teams, transpose};
use crate::schedule::{Engine, Formula, Kernel, Launch, Place};
use crate::{Action, Buffer, BufferId, Options, Target, Type};

pub struct Assembler<'a> {
    pub tasks: &'a [Task],
    pub options: &'a Options,
    buffers: &'a [Buffer],
    target: &'a Target,
    /// The tasks that load each buffer.
    readers: HashMap<BufferId, Vec<usize>>,
    /// Buffers below this are the caller's, and what is written to them must reach them.
    first_temporary: BufferId,
}

impl<'a> Assembler<'a> {
    pub fn new(
        tasks: &'a [Task],
        buffers: &'a [Buffer],
        first_temporary: BufferId,
        target: &'a Target,
        options: &'a Options,
    ) -> Self {
        let mut readers: HashMap<BufferId, Vec<usize>> = HashMap::new();
        for (at, task) in tasks.iter().enumerate() {
            task.loads().for_each(|(buffer, _)| readers.entry(buffer).or_default().push(at));
        }
        Self { tasks, options, buffers, target, readers, first_temporary }
    }

    /// The group's launch, or `None` if it does not fit on chip.
    pub fn launch(&self, group: &Group) -> Option<Launch> {
        // A lone task is known to fit, but only without the tiles of what it would fetch early.
        self.launch_with(group, true).or_else(|| (group.tasks.len() == 1).then(|| self.launch_with(group, false))?)
    }

    fn launch_with(&self, group: &Group, fetch_early: bool) -> Option<Launch> {
        let alone = &self.tasks[group.tasks[0]].alone;
        let for_teams = alone.is_none() && *self.target != Target::Cpu;
        let mut kernel = self.kernel(group, for_teams);
        if for_teams {
            staging::stage(&mut kernel, self.buffers, fetch_early);
        }
        let (engine, scratch) = match (alone, self.target) {
            (Some(alone), _) => alone.clone(),
            (None, Target::Cpu) if kernel.tiles.iter().map(Type::bytes).sum::<usize>() > HOST_TILE_BYTES => {
                return None;
            }
            (None, Target::Cpu) => (Engine::Host, None),
            (None, Target::Cuda(gpu)) => match transpose::grid(&kernel, self.buffers) {
                Some(grid) => (Engine::Grid(grid), None),
                None => (Engine::Teams(teams::place(&kernel, self.buffers, gpu, self.options.team)?), None),
            },
        };
        let steps: BTreeSet<_> = group.tasks.iter().flat_map(|&task| &self.tasks[task].steps).copied().collect();
        Some(Launch { steps: steps.into_iter().collect(), after: Vec::new(), kernel, engine, scratch, skip: None })
    }

    /// With `for_teams`, routines touch memory through tiles, which a whole crew copies in and out.
    fn kernel(&self, group: &Group, for_teams: bool) -> Kernel {
        let batch = self.tasks[group.tasks[0]].batch()[..group.rank].to_vec();
        let mut kernel = Kernel { batch, tiles: Vec::new(), stages: Vec::new() };
        let mut tiles: HashMap<Place, Place> = HashMap::new();
        for &task in &group.tasks {
            let mut stage = self.tasks[task].stage.clone();
            stage.operands.iter_mut().for_each(|operand| within_item(operand, group.rank, &tiles));
            let through_tiles = for_teams && stage.action.is_routine();
            // The Cholesky factor is also how a team broadcasts columns, so it exists even when nothing reads it.
            if through_tiles && stage.action == Action::Potrf && stage.results[0].is_none() {
                stage.results[0] = Some(new_tile(&mut kernel, stage.operands[0].ty()));
            }
            let mut copies = Vec::new();
            for result in stage.results.iter_mut().flatten() {
                let Some(buffer) = result.buffer() else { continue };
                let later = self.readers.get(&buffer).into_iter().flatten().filter(|&&reader| reader > task);
                let (inside, outside): (Vec<usize>, Vec<usize>) =
                    later.partition(|reader| group.tasks.contains(reader));
                if inside.is_empty() && !through_tiles {
                    continue;
                }
                let Type { dtype, shape } = &self.buffers[buffer.0].ty;
                let tile = new_tile(&mut kernel, Type::new(*dtype, &shape[group.rank..]));
                if buffer < self.first_temporary || !outside.is_empty() {
                    copies.push(copy(tile_formula(&kernel, tile), *result));
                }
                tiles.insert(std::mem::replace(result, tile), tile);
            }
            kernel.stages.push(stage);
            kernel.stages.append(&mut copies);
        }
        kernel
    }
}

fn within_item(formula: &mut Formula, rank: usize, tiles: &HashMap<Place, Place>) {
    formula.shape.drain(..rank);
    for (place, index) in formula.loads_mut() {
        if let Some(&tile) = tiles.get(place) {
            *place = tile;
            index.drain(..rank);
        }
    }
}
