//! Lays a kernel's tiles and scratch out in a crew's shared memory, reusing the bytes of those that are dead.

use super::routines::Problem;
use crate::schedule::{Formula, Kernel, Place, StagePlacement, TilePlacement};
use crate::{Action, Layout, Type};

/// Shared memory serves this many bytes at once, if they lie in different banks.
const BANK_BYTES: usize = 128;

/// An upper bound on the bytes of one item's tile, when memory is too tight for more than the least padding.
pub fn most_bytes(ty: &Type) -> usize {
    let rows = ty.elements() / ty.shape.last().map_or(1, |&columns| columns.max(1));
    ty.bytes().saturating_add(rows.saturating_mul(ty.dtype.bytes())).saturating_add(32)
}

/// Places the tiles, and the scratch of `stages`. Returns the tiles with the crew's bytes, if within `limit`.
pub fn place(
    kernel: &Kernel,
    stages: &mut [StagePlacement],
    threads: usize,
    crew_items: usize,
    limit: usize,
) -> Option<(Vec<TilePlacement>, usize)> {
    // Stage s reads at time 2s and writes at 2s + 1. Most go on reading while they write.
    let mut lives = vec![(usize::MAX, 0); kernel.tiles.len()];
    let mut shapes = vec![None::<(usize, usize)>; kernel.tiles.len()];
    let mut packed = vec![false; kernel.tiles.len()];
    for (at, stage) in kernel.stages.iter().enumerate() {
        let absorbs = stage.action.is_routine() && Problem::of_stage(stage, 1).absorbs_operand();
        let reads =
            stage.operands.iter().flat_map(Formula::loads).map(|(place, _)| (place, 2 * at + usize::from(!absorbs)));
        for (place, time) in reads.chain(stage.results.iter().flatten().map(|&place| (place, 2 * at + 1))) {
            let Place::Tile(tile) = place else { continue };
            lives[tile] = (lives[tile].0.min(time), lives[tile].1.max(time));
            if stage.action.is_routine() {
                shapes[tile].get_or_insert((stages[at].rows, stages[at].columns));
            }
        }
        if let (Action::Potrf, Some(Some(Place::Tile(factor)))) = (stage.action, stage.results.first()) {
            packed[*factor] = true;
        }
    }
    lives.extend((0..stages.len()).map(|at| (2 * at, 2 * at + 1)));

    [true, false].into_iter().find_map(|padded| {
        let lay_out = |(tile, ty): (usize, &Type)| {
            lay_out(ty, packed[tile], shapes[tile].filter(|_| padded), threads, crew_items)
        };
        let mut tiles: Vec<TilePlacement> = kernel.tiles.iter().enumerate().map(lay_out).collect();
        let tile_bytes = tiles.iter().zip(&kernel.tiles).map(|(tile, ty)| tile.item_stride * ty.dtype.bytes());
        let bytes = tile_bytes.chain(stages.iter().map(|stage| stage.scratch_bytes));
        let (offsets, total) =
            first_fit(&bytes.map(|bytes| (bytes * crew_items).next_multiple_of(16)).collect::<Vec<_>>(), &lives);
        let places = tiles
            .iter_mut()
            .map(|tile| &mut tile.offset)
            .chain(stages.iter_mut().map(|stage| &mut stage.scratch_offset));
        places.zip(offsets).for_each(|(place, offset)| *place = offset);
        (total <= limit).then_some((tiles, total))
    })
}

/// Strides that spread a warp's accesses over the banks, for a team of this shape that deals the tile out cyclically.
fn lay_out(ty: &Type, packed: bool, team: Option<(usize, usize)>, threads: usize, crew_items: usize) -> TilePlacement {
    let banks = BANK_BYTES / ty.dtype.bytes().max(4);
    let (mut shape, mut reach) = (ty.shape.clone(), threads);
    if let [.., rows, columns] = &mut shape[..]
        && *rows > 1
        && *columns > 1
        && threads > 1
    {
        // Lanes run down the rows first, so those served together cover `width` columns.
        let width = team.map_or(1, |(rows, columns)| (banks / rows).clamp(1, columns));
        let spread = (columns.div_ceil(width) | 1) * width;
        *columns = if spread * 8 <= *columns * 9 { spread } else { *columns | 1 };
        reach = if *columns == spread { threads } else { 1 };
    }
    let elements = if packed { ty.shape[0] * (ty.shape[0] + 1) / 2 } else { crate::count(&shape) };
    let item_stride = match crew_items {
        1 => elements,
        _ if reach >= banks || reach > elements => elements | 1,
        _ => (elements.div_ceil(reach) | 1) * reach,
    };
    let strides = Layout::row_major(&shape).strides.into_iter().map(|stride| stride as usize);
    TilePlacement { offset: 0, item_stride, strides: (!packed).then(|| strides.collect()) }
}

/// Offsets, largest first, such that blocks alive at one time do not overlap; and the total.
fn first_fit(bytes: &[usize], lives: &[(usize, usize)]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..bytes.len()).filter(|&block| bytes[block] > 0).collect();
    order.sort_by_key(|&block| std::cmp::Reverse(bytes[block]));
    let (mut offsets, mut total) = (vec![0; bytes.len()], 0);
    for (done, &block) in order.iter().enumerate() {
        let rivals =
            order[..done].iter().filter(|&&other| lives[other].0 <= lives[block].1 && lives[block].0 <= lives[other].1);
        let mut taken: Vec<(usize, usize)> =
            rivals.map(|&other| (offsets[other], offsets[other] + bytes[other])).collect();
        taken.sort_unstable();
        offsets[block] =
            taken.into_iter().fold(0, |at, (start, end)| if at + bytes[block] <= start { at } else { at.max(end) });
        total = total.max(offsets[block] + bytes[block]);
    }
    (offsets, total)
}
