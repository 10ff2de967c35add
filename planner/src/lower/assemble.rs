//! A group of tasks as one launch: what stays within the group becomes a tile.

use std::collections::{BTreeSet, HashMap};

use super::fuse::Group;
use super::routines::{HOST_TILE_BYTES, Problem};
use super::task::Task;
use super::{teams, transpose};
use crate::schedule::{Engine, Formula, Kernel, Launch, Place, Stage, Term};
use crate::{Action, Affine, Buffer, BufferId, Options, Target, Type};

/// A matrix this small that every item shares is read where it lies, through the first-level cache.
const CACHED_ELEMENTS: usize = 64;
/// An operand this small is fetched as the kernel starts, so that waiting for it overlaps waiting for the others.
const EARLY_BYTES: usize = 2048;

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
        let alone = &self.tasks[group.tasks[0]].alone;
        let kernel = self.kernel(group, alone.is_none() && *self.target != Target::Cpu);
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
        Some(Launch { steps: steps.into_iter().collect(), after: Vec::new(), kernel, engine, scratch })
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
            if through_tiles {
                stage_operands(&mut kernel, &mut stage);
            }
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
    for (_, term) in &mut formula.terms {
        if let Term::Load(place, index) = term
            && let Some(&tile) = tiles.get(place)
        {
            *place = tile;
            index.drain(..rank);
        }
    }
}

/// Copies into tiles those operands of a routine that it would otherwise read slowly, or compute many times over.
fn stage_operands(kernel: &mut Kernel, stage: &mut Stage) {
    let problem = Problem::of_stage(stage, kernel.items());
    for operand in &mut stage.operands {
        let in_memory = operand.loads().any(|(place, _)| place.buffer().is_some());
        let shared = (0..kernel.batch.len()).all(|axis| !operand.varies_along(axis));
        let is_view = operand.as_load().is_some();
        let staged = match in_memory {
            true => problem.stages_operand() && !(shared && is_view && operand.ty().elements() <= CACHED_ELEMENTS),
            false => stage.action == Action::Product && operand.terms.len() > 3,
        };
        if !staged {
            continue;
        }
        let copies =
            kernel.stages.iter().filter(|earlier| earlier.action == Action::Copy && earlier.operands[0] == *operand);
        let found = copies.filter_map(|earlier| earlier.results[0]).find(|place| place.buffer().is_none());
        let tile = found.unwrap_or_else(|| {
            let tile = new_tile(kernel, operand.ty());
            let at = if is_view && operand.ty().bytes() <= EARLY_BYTES { 0 } else { kernel.stages.len() };
            kernel.stages.insert(at, copy(operand.clone(), tile));
            tile
        });
        *operand = tile_formula(kernel, tile);
    }
}

fn new_tile(kernel: &mut Kernel, ty: Type) -> Place {
    kernel.tiles.push(ty);
    Place::Tile(kernel.tiles.len() - 1)
}

fn tile_formula(kernel: &Kernel, tile: Place) -> Formula {
    let Place::Tile(at) = tile else { unreachable!("only tiles are passed") };
    let Type { dtype, shape } = &kernel.tiles[at];
    let index = Affine::identity(&[&kernel.batch[..], shape].concat()).split_off(kernel.batch.len());
    Formula { shape: shape.clone(), terms: vec![(*dtype, Term::Load(tile, index))] }
}

fn copy(operand: Formula, result: Place) -> Stage {
    Stage { action: Action::Copy, operands: vec![operand], results: vec![Some(result)], window: None }
}
