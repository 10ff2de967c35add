//! Checks that a launch's engine suits its kernel and the target.

use super::{Checked, Unsound, buffer, is_one_to_one};
use crate::schedule::{Engine, Geometry, Kernel, Launch, Place, Schedule, Teams, TileLayout, TilePlacement, Vendor};
use crate::{Action, Buffer, Dtype, Gpu, Home, Layout, Target, Type};

const WARP: usize = 32;
const MOST_THREADS: usize = 1024;

/// Checks a launch whose kernel is known to be well formed.
pub fn check(schedule: &Schedule, launch: &Launch) -> Checked {
    let kernel = &launch.kernel;
    if let Some(scratch) = launch.scratch {
        require!(matches!(buffer(schedule, scratch)?.home, Home::Arena(_)), "its scratch is not in the arena");
        let mut results = kernel.stages.iter().flat_map(|stage| &stage.results);
        let shared = launch.reads().contains(&scratch) || results.any(|result| *result == Some(Place::Buffer(scratch)));
        require!(!shared, "its scratch is also an operand or a result");
    }
    if let Some(skip) = launch.skip {
        let Buffer { ty, home, .. } = buffer(schedule, skip.idle)?;
        require!(*ty == Type::new(Dtype::I32, []) && *home == Home::State, "it counts idle items in no i32 of state");
        require!(!kernel.batch.is_empty() && skip.each <= kernel.items(), "it skips items that it does not have");
    }
    if matches!(launch.engine, Engine::Grid(_) | Engine::Vendor(_)) {
        require!(kernel.stages.len() == 1 && kernel.tiles.is_empty(), "its engine takes one stage and no tile");
    }
    match (&schedule.target, &launch.engine) {
        (Target::Cpu, Engine::Host) => Ok(()),
        (Target::Cuda(gpu), Engine::Teams(teams)) => geometry(gpu, teams.geometry).and_then(|()| crews(kernel, teams)),
        (Target::Cuda(gpu), Engine::Grid(grid)) => {
            let scratch = launch.scratch.map_or(0, |id| schedule.buffers[id.0].bytes());
            require!(grid.zeroed_bytes <= scratch, "it zeroes more scratch than it has");
            let first = kernel.stages[0].results.first().and_then(|place| place.as_ref()?.buffer());
            let dense = first.is_some_and(|id| lies_as(&schedule.buffers[id.0], Layout::row_major));
            require!(dense || grid.blocked.is_none(), "a blocked kernel has no row-major result to work in");
            geometry(gpu, grid.geometry)
        }
        (Target::Cuda(_), Engine::Vendor(vendor)) => call(&schedule.buffers, launch, vendor),
        _ => Err(Unsound("its engine is for another target".to_owned())),
    }
}

fn geometry(gpu: &Gpu, geometry: Geometry) -> Checked {
    let Geometry { blocks, threads, shared_bytes, resident_blocks, cooperative } = geometry;
    require!((1..=i32::MAX as usize).contains(&blocks), "it has {blocks} blocks");
    require!((1..=MOST_THREADS).contains(&threads) && threads.is_multiple_of(WARP), "a block has {threads} threads");
    require!(shared_bytes <= gpu.shared_bytes, "it asks for {shared_bytes} bytes of shared memory");
    let resident = resident_blocks > 0 && resident_blocks.saturating_mul(threads) <= gpu.resident_threads;
    require!(resident, "{resident_blocks} blocks of {threads} threads cannot be resident");
    let together = blocks <= resident_blocks.saturating_mul(gpu.multiprocessors);
    require!(together || !cooperative, "its blocks wait for each other, and are not all resident");
    Ok(())
}

fn crews(kernel: &Kernel, teams: &Teams) -> Checked {
    let Teams { geometry, threads, crew_items, crew_bytes, tiles, stages, .. } = teams;
    require!(threads.is_power_of_two() && *threads <= geometry.threads, "a team has {threads} threads");
    require!(*crew_items >= (WARP / threads).max(1), "a crew has fewer items than teams");
    let crews = geometry.threads / WARP.max(*threads);
    let covered = crew_items.saturating_mul(crews).saturating_mul(geometry.blocks);
    require!(covered >= kernel.items(), "its grid covers {covered} of {} items", kernel.items());
    require!(crew_bytes.saturating_mul(crews) <= geometry.shared_bytes, "its crews overrun shared memory");
    require!(tiles.len() == kernel.tiles.len(), "it places {} of {} tiles", tiles.len(), kernel.tiles.len());
    require!(stages.len() == kernel.stages.len(), "it places {} of {} stages", stages.len(), kernel.stages.len());
    for (at, (placement, ty)) in tiles.iter().zip(&kernel.tiles).enumerate() {
        let end = tile_end(placement, ty, *crew_items).filter(|_| placement.offset.is_multiple_of(ty.dtype.bytes()));
        require!(end.is_some_and(|end| end <= *crew_bytes), "tile {at} does not fit its place in shared memory");
    }
    for (at, stage) in stages.iter().enumerate() {
        require!(stage.rows.saturating_mul(stage.columns) <= *threads, "stage {at} needs more threads than its team");
        let end = stage.scratch_bytes.saturating_mul(*crew_items).saturating_add(stage.scratch_offset);
        let fits = end <= *crew_bytes && (stage.scratch_offset | stage.scratch_bytes).is_multiple_of(16);
        require!(fits || stage.scratch_bytes == 0, "the scratch of stage {at} does not fit its place in shared memory");
    }
    Ok(())
}

/// The byte after a crew's last element of a tile, or `None` if the placement does not give each its own.
fn tile_end(placement: &TilePlacement, ty: &Type, items: usize) -> Option<usize> {
    let mut axes = match (&placement.layout, &ty.shape[..]) {
        _ if ty.elements() == 0 => return Some(0),
        (TileLayout::Strided(strides), shape) if strides.len() == shape.len() => {
            strides.iter().copied().zip(ty.shape.clone()).collect()
        }
        (TileLayout::Packed(_), &[rows, columns]) if rows == columns => vec![(1, rows.checked_mul(rows + 1)? / 2)],
        _ => return None,
    };
    axes.extend((placement.item_stride > 0).then_some((placement.item_stride, items)));
    let last =
        axes.iter().try_fold(0_usize, |sum, (stride, length)| sum.checked_add(stride.checked_mul(length - 1)?))?;
    let end = last
        .checked_add(1 + (items - 1).checked_div(placement.run_items)?)?
        .checked_mul(ty.dtype.bytes())?
        .checked_add(placement.offset)?;
    is_one_to_one(axes.iter().map(|&(stride, length)| (stride as u64, length))).then_some(end)
}

fn call(buffers: &[Buffer], launch: &Launch, vendor: &Vendor) -> Checked {
    let (kernel, stage) = (&launch.kernel, &launch.kernel.stages[0]);
    // For each result, whether the call has it.
    let (has, by_columns, in_place): (&[bool], _, _) = match stage.action {
        Action::Product => (&[true], false, false),
        Action::Getrf { .. } => (&[true, true, false, false, true], true, true),
        Action::Potrf => (&[true, true], true, true),
        Action::Solve { .. } => (&[true, false], false, true),
        other => return Err(Unsound(format!("no library call computes {other:?}"))),
    };
    require!(stage.results.iter().map(Option::is_some).eq(has.iter().copied()), "the call has other results");
    for (at, operand) in stage.operands.iter().enumerate() {
        require!(operand.as_matrices(&kernel.batch, buffers).is_some(), "BLAS cannot read operand {at} where it lies");
        let fits = operand.shape.iter().chain([&kernel.items()]).all(|&length| i32::try_from(length).is_ok());
        require!(fits, "operand {at} is too large for BLAS");
    }
    for (at, id) in stage.results.iter().flatten().filter_map(|place| place.buffer()).enumerate() {
        let result = &buffers[id.0];
        let (rows, columns) = (lies_as(result, Layout::row_major), lies_as(result, Layout::column_major));
        require!(
            if at > 0 { rows } else { columns || rows && !by_columns },
            "buffer {} is not dense as BLAS needs",
            id.0
        );
    }
    let overwritten = stage.operands.last().and_then(|operand| operand.as_load()).map(|(place, _)| place);
    require!(!in_place || overwritten == stage.results[0], "the call's result does not overwrite its operand");
    let scratch = launch.scratch.map_or(0, |id| buffers[id.0].bytes());
    require!(scratch >= Vendor::BLAS_BYTES + vendor.table_bytes(kernel.items()), "its scratch is too small");
    Ok(())
}

fn lies_as(buffer: &Buffer, dense: fn(&[usize]) -> Layout) -> bool {
    let mut axes = buffer.ty.shape.iter().zip(&buffer.layout.strides).zip(dense(&buffer.ty.shape).strides);
    buffer.layout.table_axes == 0 && axes.all(|((&length, &found), expected)| length == 1 || found == expected)
}
