//! Orders a program's launches and places its buffers in the arena.

mod bound;
mod in_place;
mod life;
mod order;
mod pack;
#[cfg(test)]
pub mod tests;

use std::ops::Range;

pub use in_place::may_overwrite;
use life::{Life, Lives};
use order::Order;

use crate::schedule::{Launch, Memory, Part, Place, Program, Schedule};
use crate::{Buffer, BufferId, Home, Type};

/// How far buffers go to share bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Every buffer has bytes of its own.
    None,
    /// As far as possible without making any launch wait longer.
    Parallel,
    /// As far as possible, with launches running one at a time.
    Serial,
}

/// Sets each launch's `after`, and the offset of each arena buffer that the program touches. No other program may
/// touch those buffers.
pub fn plan(
    program: &mut Program,
    buffers: &mut [Buffer],
    overwrites: &[(BufferId, BufferId)],
    sharing: Sharing,
) -> Memory {
    let order = Order::new(program, overwrites, sharing == Sharing::Serial);
    let mut lives = life::lives(program, buffers, &order);
    let without_reuse = lives.values().map(|life| life.bytes).fold(0, usize::saturating_add);
    if sharing != Sharing::None {
        in_place::merge(program, buffers, &order, &mut lives);
    }
    let mut lives: Vec<_> = lives.into_values().collect();
    lives.sort_by_key(|life| life.birth);
    let (offsets, lower_bound) = pack::pack(&lives, &order, sharing != Sharing::None);
    for (life, &offset) in lives.iter().zip(&offsets) {
        buffers[life.buffer.0].home = Home::Arena(offset);
    }
    Memory { workspace: pack::height(&lives, &offsets), lower_bound, without_reuse, concessions: Vec::new() }
}

/// Removes the arena buffers that nothing touches. The first `fixed` keep their numbers, so those are emptied.
pub fn drop_unused(schedule: &mut Schedule, fixed: usize) {
    let mut used: Vec<bool> = schedule.buffers.iter().map(|buffer| !in_arena(buffer)).collect();
    for program in &mut schedule.programs {
        visit_program(program, &mut |id| used[id.0] = true);
    }
    let mut numbers = Vec::with_capacity(used.len());
    for (id, buffer) in std::mem::take(&mut schedule.buffers).into_iter().enumerate() {
        numbers.push(BufferId(schedule.buffers.len()));
        if used[id] {
            schedule.buffers.push(buffer);
        } else if id < fixed {
            schedule.buffers.push(Buffer::dense(buffer.name, Type::new(buffer.ty.dtype, [0]), Home::Arena(0)));
        }
    }
    for program in &mut schedule.programs {
        visit_program(program, &mut |id| *id = numbers[id.0]);
    }
}

/// Whether a buffer is workspace.
pub fn in_arena(buffer: &Buffer) -> bool {
    matches!(buffer.home, Home::Arena(_))
}

/// Visits every mention of a buffer in a program's launches and loops.
pub fn visit_program(program: &mut Program, visit: &mut impl FnMut(&mut BufferId)) {
    program.launches.iter_mut().for_each(|launch| visit_launch(launch, visit));
    let mut parts: Vec<&mut Part> = program.parts.iter_mut().collect();
    while let Some(part) = parts.pop() {
        if let Part::Loop { body, counter, condition, .. } = part {
            std::iter::once(counter).chain(condition).for_each(&mut *visit);
            parts.extend(body);
        }
    }
}

/// Visits every mention of a buffer in a launch.
pub fn visit_launch(launch: &mut Launch, visit: &mut impl FnMut(&mut BufferId)) {
    for stage in &mut launch.kernel.stages {
        let loads = stage.operands.iter_mut().flat_map(|operand| operand.loads_mut()).map(|(place, _)| place);
        for place in loads.chain(stage.results.iter_mut().flatten()) {
            if let Place::Buffer(id) = place {
                visit(id);
            }
        }
    }
    launch.scratch.iter_mut().for_each(visit);
}

/// Every part, each loop before the parts of its body.
pub fn all_parts(parts: &[Part]) -> Vec<&Part> {
    let mut all = Vec::new();
    for part in parts {
        all.push(part);
        if let Part::Loop { body, .. } = part {
            all.extend(all_parts(body));
        }
    }
    all
}

/// The launches that a part covers.
pub fn span(part: &Part) -> Range<usize> {
    let outermost = |pick: fn(&[Part]) -> Option<&Part>| {
        let mut part = Some(part);
        while let Some(Part::Loop { body, .. }) = part {
            part = pick(body);
        }
        if let Some(Part::Launches(range)) = part { range.clone() } else { 0..0 }
    };
    outermost(<[Part]>::first).start..outermost(<[Part]>::last).end
}

/// The arena buffers of a finished program, each with the launches during which it keeps its bytes.
pub fn residents(schedule: &Schedule, program: &Program) -> Vec<(BufferId, Range<usize>)> {
    let order = Order::new(&mut program.clone(), &schedule.overwrites, false);
    let lives = life::lives(program, &schedule.buffers, &order);
    lives.into_values().filter(|life| life.bytes > 0).map(|life| (life.buffer, life.birth..life.end)).collect()
}
