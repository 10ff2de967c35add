//! Lays a kernel's tiles and scratch out in a crew's shared memory, reusing the bytes of those that are dead.

use super::routines::Problem;
use crate::schedule::{Formula, Kernel, Place, Stage, StagePlacement, TileLayout, TilePlacement};
use crate::{Action, Affine, Layout, Type, Uplo};

/// Shared memory serves this many bytes at once, if they lie in different banks.
const BANK_BYTES: usize = 128;

/// An upper bound on the bytes of one item's tile, when memory is too tight for more than the least padding.
pub fn most_bytes(ty: &Type) -> usize {
    let rows = ty.elements() / ty.shape.last().map_or(1, |&columns| columns.max(1));
    ty.bytes().saturating_add(rows.saturating_mul(ty.dtype.bytes())).saturating_add(32)
}

/// How a kernel's stages use one tile.
#[derive(Clone, Default)]
struct Uses {
    /// The first and the last time. Stage s reads at 3s and writes at 3s + 2, and most read on while they write.
    life: Option<(usize, usize)>,
    /// The team of the first routine that deals it out.
    team: Option<(usize, usize)>,
    /// The one triangle that matters, if there is one.
    triangle: Option<Uplo>,
    /// Whether it is the same for every item.
    common: bool,
}

/// Whether a stage begins by copying its operand into its result, which costs nothing if the two coincide.
fn works_in_result(stage: &Stage, placement: &StagePlacement) -> bool {
    placement.panels && stage.action == Action::Potrf
}

/// The tiles of such a stage's operand and result, if they can coincide.
fn in_place(at: usize, stage: &Stage, uses: &[Uses]) -> Option<(usize, usize)> {
    let ((Place::Tile(from), _), Place::Tile(to)) = (stage.operands[0].as_load()?, stage.results[0]?) else {
        return None;
    };
    let Uses { life, triangle, common, .. } = uses[from];
    (life?.1 == 3 * at + 2 && triangle == uses[to].triangle && !common).then_some((from, to))
}

fn uses(kernel: &Kernel, stages: &[StagePlacement]) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); kernel.tiles.len()];
    // Backwards, so that a tile's writer knows what its readers want.
    for (at, stage) in kernel.stages.iter().enumerate().rev() {
        let is_common = |operand: &Formula| {
            operand.loads().all(|(place, _)| place.buffer().is_some())
                && !(0..kernel.batch.len()).any(|axis| operand.varies_along(axis))
        };
        let common = stage.action == Action::Copy && is_common(&stage.operands[0]);
        let mut touch = |place: Place, time: usize, triangle: &dyn Fn(&Uses) -> Option<Uplo>| {
            let Place::Tile(tile) = place else { return };
            // A warp that holds panels reads 64 bytes of each row, 32 at a time if they are real.
            let banded = (32 / kernel.tiles[tile].dtype.bytes(), 4);
            let team = if stages[at].panels { banded } else { (stages[at].rows, stages[at].columns) };
            let team = stage.action.is_routine().then_some(team);
            let last = uses[tile].life.map_or(time, |life| life.1);
            uses[tile] = Uses {
                life: Some((time, last)),
                team: team.or(uses[tile].team),
                triangle: triangle(&uses[tile]),
                common,
            };
        };
        for (which, place) in stage.results.iter().enumerate().filter_map(|(which, place)| Some((which, (*place)?))) {
            touch(place, 3 * at + 2, &|later| match (stage.action, which) {
                (Action::Potrf, 0) => Some(Uplo::Lower),
                (Action::Copy, _) => later.triangle,
                _ => None,
            });
        }
        let absorbs = stage.action.is_routine()
            && Problem::of_stage(stage, 1).absorbs_operand()
            && !works_in_result(stage, &stages[at]);
        for (which, operand) in stage.operands.iter().enumerate() {
            let whole = Affine::identity(&[&kernel.batch[..], &operand.shape].concat()).split_off(kernel.batch.len());
            for (place, index) in operand.loads() {
                let is_whole =
                    matches!(place, Place::Tile(tile) if kernel.tiles[tile].shape == operand.shape) && index == whole;
                let read = match (stage.action, which) {
                    (Action::Potrf, _) if is_whole => Some(Uplo::Lower),
                    (Action::Solve { uplo, .. }, 0) if is_whole => Some(uplo),
                    _ => None,
                };
                touch(place, 3 * at + if absorbs { 0 } else { 2 }, &|later| {
                    read.filter(|_| later.life.is_none() || later.triangle == read)
                });
            }
        }
    }
    uses
}

/// Places the tiles, and the scratch of `stages`. Returns the tiles with the crew's bytes, if within `limit`.
pub fn place(
    kernel: &Kernel,
    stages: &mut [StagePlacement],
    threads: usize,
    crew_items: usize,
    limit: usize,
) -> Option<(Vec<TilePlacement>, usize)> {
    let uses = uses(kernel, stages);
    // An elimination by panels has its matrix in registers for as long as it needs scratch.
    let scratch_life = |at: usize| if stages[at].panels { (3 * at + 1, 3 * at + 1) } else { (3 * at, 3 * at + 2) };
    let tile_lives = uses.iter().map(|uses| uses.life.unwrap_or_default());
    let mut lives: Vec<_> = tile_lives.chain((0..stages.len()).map(scratch_life)).collect();
    let working = kernel.stages.iter().enumerate().filter(|&(at, stage)| works_in_result(stage, &stages[at]));
    let coinciding: Vec<_> = working.filter_map(|(at, stage)| in_place(at, stage, &uses)).collect();
    coinciding.iter().rev().for_each(|&(from, to)| lives[from].1 = lives[to].1);
    [true, false].into_iter().find_map(|padded| {
        let lay_out = |(ty, uses): (_, &Uses)| {
            lay_out(ty, uses.triangle, uses.team.filter(|_| padded), threads, if uses.common { 1 } else { crew_items })
        };
        let (mut tiles, mut bytes): (Vec<_>, Vec<_>) = kernel.tiles.iter().zip(&uses).map(lay_out).unzip();
        bytes.extend(stages.iter().map(|stage| stage.scratch_bytes * crew_items));
        coinciding.iter().for_each(|&(_, to)| bytes[to] = 0);
        let (mut offsets, total) = first_fit(&bytes, &lives);
        coinciding.iter().for_each(|&(from, to)| offsets[to] = offsets[from]);
        let places = tiles.iter_mut().map(|tile| &mut tile.offset);
        places
            .chain(stages.iter_mut().map(|stage| &mut stage.scratch_offset))
            .zip(offsets)
            .for_each(|(place, offset)| *place = offset);
        (total <= limit).then_some((tiles, total))
    })
}

/// A placement that spreads a warp's accesses over the banks, for a team of this shape that deals the tile out
/// cyclically; and the crew's bytes.
fn lay_out(
    ty: &Type,
    triangle: Option<Uplo>,
    team: Option<(usize, usize)>,
    threads: usize,
    crew_items: usize,
) -> (TilePlacement, usize) {
    let banks = BANK_BYTES / ty.dtype.bytes().max(4);
    let mut shape = ty.shape.clone();
    if let [.., (2..), columns @ (2..)] = &mut shape[..]
        && threads > 1
    {
        // Lanes run down the rows first, so those served together cover `width` columns.
        let width = team.map_or(1, |(rows, columns)| (banks / rows).clamp(1, columns));
        let spread = (columns.div_ceil(width) | 1) * width;
        *columns = if spread * 8 <= *columns * 9 { spread } else { *columns | 1 };
    }
    let elements = if triangle.is_some() { ty.shape[0] * (ty.shape[0] + 1) / 2 } else { crate::count(&shape) };
    // Each team of those served together gets banks of its own.
    let share = threads.min(banks / 2);
    let (item_stride, run_items) = match crew_items {
        1 => (0, usize::MAX),
        _ if share == 1 || elements < 2 * share => (elements | 1, usize::MAX),
        _ => ((elements.div_ceil(share) | 1) * share, (banks / threads).max(1)),
    };
    let strides = Layout::row_major(&shape).strides.into_iter().map(|stride| stride as usize);
    let layout = triangle.map_or_else(|| TileLayout::Strided(strides.collect()), TileLayout::Packed);
    let bytes = (item_stride * (crew_items - 1) + (crew_items - 1) / run_items + elements) * ty.dtype.bytes();
    (TilePlacement { offset: 0, item_stride, run_items, layout }, bytes.next_multiple_of(16))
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
