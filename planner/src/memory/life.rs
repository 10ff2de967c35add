//! When each buffer of the arena holds something.

use std::collections::BTreeMap;

use super::{Order, all_parts, in_arena, span};
use crate::schedule::{ALIGNMENT, Part, Program};
use crate::{Buffer, BufferId};

/// The stretch of a program during which a buffer's bytes are its own.
#[derive(Clone, Debug)]
pub struct Life {
    pub buffer: BufferId,
    /// Rounded up to the alignment.
    pub bytes: usize,
    /// The first launch that needs the bytes.
    pub birth: usize,
    /// The launches that touch it last: every other is an ancestor of one of these.
    pub last_touches: Vec<usize>,
    /// Every launch before this one in the serial order needs the bytes or runs before one that does.
    pub end: usize,
    /// Every launch from this one on starts after the bytes are free.
    pub free_from: usize,
    /// Whether a loop keeps it alive from before its first touch.
    pub born_early: bool,
}

impl Life {
    /// Whether the bytes are free by the time that `launch` starts, however launches are interleaved.
    pub fn ends_before(&self, launch: usize, order: &Order) -> bool {
        self.ends_before_if(launch, |touch| order.precedes(touch, launch))
    }

    /// The same, given which launches have finished by then.
    pub fn ends_before_if(&self, launch: usize, finished: impl Fn(usize) -> bool) -> bool {
        launch >= self.free_from || launch >= self.end && self.last_touches.iter().rev().all(|&touch| finished(touch))
    }

    /// Whether the two may be alive at once.
    pub fn conflicts(&self, other: &Self, order: &Order) -> bool {
        !self.ends_before(other.birth, order) && !other.ends_before(self.birth, order)
    }
}

/// The life of each arena buffer that a program touches.
pub type Lives = BTreeMap<BufferId, Life>;

/// Finds each buffer's life. One that crosses into or out of a loop lives through all of that loop.
pub fn lives(program: &Program, buffers: &[Buffer], order: &Order) -> Lives {
    let unborn = |buffer: BufferId, birth: usize| {
        let bytes = buffers[buffer.0].bytes().checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        Life { buffer, bytes, birth, last_touches: Vec::new(), end: 0, free_from: 0, born_early: false }
    };
    let mut lives = Lives::new();
    let mut touched = Vec::with_capacity(program.launches.len());
    for (at, launch) in program.launches.iter().enumerate() {
        let writes = launch.writes();
        let mut ids = launch.reads();
        ids.retain(|id| !writes.contains(id));
        ids.extend(&writes);
        ids.retain(|id| in_arena(&buffers[id.0]));
        for &id in &ids {
            let life = lives.entry(id).or_insert_with(|| unborn(id, at));
            while life.last_touches.last().is_some_and(|&touch| order.precedes(touch, at)) {
                life.last_touches.pop();
            }
            life.last_touches.push(at);
            (life.end, life.free_from) = (at + 1, life.free_from.max(order.horizon(at) + 1));
        }
        touched.push(ids);
    }
    // Inner loops first: the life of an inner counter lies within the outer loop, and must not look as if it crossed.
    for part in all_parts(&program.parts).into_iter().rev() {
        let Part::Loop { counter, condition, .. } = part else { continue };
        let range = span(part);
        let own = [Some(*counter), *condition];
        for &id in touched[range.clone()].iter().flatten().chain(own.iter().flatten()) {
            let life = lives.entry(id).or_insert_with(|| unborn(id, range.start));
            if life.birth < range.start || life.end > range.end || own.contains(&Some(id)) {
                life.born_early |= life.birth >= range.start;
                life.birth = life.birth.min(range.start);
                if life.end <= range.end {
                    (life.end, life.free_from) = (range.end, range.end);
                    life.last_touches.clear();
                }
            }
        }
    }
    lives
}
