//! Brings what a kernel reads on chip: whole items of buffers as it starts, and routines' operands as it needs them.

use std::collections::BTreeSet;

use super::routines::Problem;
use crate::schedule::{Formula, Kernel, Place, Stage, Term};
use crate::{Action, Affine, Buffer, Dtype, Type, Variable, count};

/// Beside a routine, an item this small is fetched at the start, so that all such waits overlap.
const SMALL_BYTES: usize = 2 << 10;
/// Among copies and reductions, an item this small is fetched once if several stages read all of it.
const REREAD_BYTES: usize = 48 << 10;

pub fn stage(kernel: &mut Kernel, buffers: &[Buffer], fetch_early: bool) {
    let mut stages = std::mem::take(&mut kernel.stages);
    if fetch_early {
        fetch_items(kernel, &mut stages, buffers);
    }
    for mut stage in stages {
        if stage.action.is_routine() {
            copy_operands(kernel, &mut stage);
        }
        kernel.stages.push(stage);
    }
}

/// The part of a buffer that one item of the kernel reads from: the buffer, and its index along the leading axes.
type Item = (Place, Vec<Affine>);

fn item_of(place: Place, index: &[Affine], rank: usize) -> Option<Item> {
    let is_batch = |part: &(Variable, i64)| part.0 < Variable::Axis(rank);
    let leading = &index[..index.iter().rposition(|index| index.parts.iter().any(is_batch)).map_or(0, |axis| axis + 1)];
    let is_fixed = leading.iter().flat_map(|index| &index.parts).all(is_batch);
    (place.buffer().is_some() && is_fixed).then(|| (place, leading.to_vec()))
}

/// Starts the kernel with copies of the items worth keeping in tiles, and has `stages` read those.
fn fetch_items(kernel: &mut Kernel, stages: &mut [Stage], buffers: &[Buffer]) {
    let rank = kernel.batch.len();
    let mut items: Vec<(Item, Type, BTreeSet<usize>)> = Vec::new();
    for (at, operand) in
        stages.iter().enumerate().flat_map(|(at, stage)| stage.operands.iter().map(move |operand| (at, operand)))
    {
        for item in operand.loads().filter_map(|(place, index)| item_of(place, index, rank)) {
            let Some(whole) = item.0.buffer().map(|id| &buffers[id.0].ty) else { continue };
            let ty = Type::new(whole.dtype, &whole.shape[item.1.len()..]);
            let found = items.iter().position(|known| known.0 == item).unwrap_or_else(|| {
                items.push((item, ty, BTreeSet::new()));
                items.len() - 1
            });
            let (_, ty, readers) = &mut items[found];
            readers.extend((count(&operand.shape) >= ty.elements()).then_some(at));
        }
    }
    let has_routine = stages.iter().any(|stage| stage.action.is_routine());
    items.retain(|((_, index), ty, readers)| match has_routine {
        // A counter stays in memory, where the verifier can see that every item reads the same.
        _ if index.is_empty() && *ty == Type::new(Dtype::I32, []) => false,
        true => ty.bytes() <= SMALL_BYTES && !readers.is_empty(),
        false => (SMALL_BYTES..=REREAD_BYTES).contains(&ty.bytes()) && readers.len() > 1,
    });

    for (item, ty, _) in items {
        let tile = new_tile(kernel, ty);
        let mut source = tile_formula(kernel, tile);
        for operand in stages.iter_mut().flat_map(|stage| &mut stage.operands) {
            for (place, index) in
                operand.loads_mut().filter(|(place, index)| item_of(**place, index, rank).as_ref() == Some(&item))
            {
                *place = tile;
                index.drain(..item.1.len());
            }
        }
        source.loads_mut().for_each(|(place, index)| (*place, *index) = (item.0, [&item.1[..], index].concat()));
        kernel.stages.push(copy(source, tile));
    }
}

/// Copies into tiles those operands of a routine that it would otherwise read slowly, or compute many times over.
fn copy_operands(kernel: &mut Kernel, stage: &mut Stage) {
    let problem = Problem::of_stage(stage, kernel.items());
    for operand in &mut stage.operands {
        let in_memory = operand.loads().any(|(place, _)| place.buffer().is_some());
        if (stage.action == Action::Product && is_costly(operand)) || (in_memory && problem.stages_operand()) {
            let copies = kernel
                .stages
                .iter()
                .filter(|earlier| earlier.action == Action::Copy && earlier.operands[0] == *operand);
            let found = copies.filter_map(|earlier| earlier.results[0]).find(|place| place.buffer().is_none());
            let tile = found.unwrap_or_else(|| {
                let tile = new_tile(kernel, operand.ty());
                kernel.stages.push(copy(operand.clone(), tile));
                tile
            });
            *operand = tile_formula(kernel, tile);
        }
    }
}

/// Whether a factor is better stored, since a product reads each of its elements many times.
pub fn is_costly(factor: &Formula) -> bool {
    factor.terms.len() > 3
}

pub fn new_tile(kernel: &mut Kernel, ty: Type) -> Place {
    kernel.tiles.push(ty);
    Place::Tile(kernel.tiles.len() - 1)
}

/// The formula that loads each element of a tile.
pub fn tile_formula(kernel: &Kernel, tile: Place) -> Formula {
    let Place::Tile(at) = tile else { unreachable!("only tiles are passed") };
    let Type { dtype, shape } = &kernel.tiles[at];
    let index = Affine::identity(&[&kernel.batch[..], shape].concat()).split_off(kernel.batch.len());
    Formula { shape: shape.clone(), terms: vec![(*dtype, Term::Load(tile, index))] }
}

pub fn copy(operand: Formula, result: Place) -> Stage {
    Stage { action: Action::Copy, operands: vec![operand], results: vec![Some(result)], window: None }
}
