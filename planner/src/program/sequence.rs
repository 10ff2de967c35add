//! Joins programs end to end and wraps them in loops. Edges between launches are made afterwards.

use crate::BufferId;
use crate::schedule::{Launch, Part, Program};
use crate::verify::LONGEST_PART;

/// Adds launches to the last straight part, so that they can run beside those already there.
pub fn extend(program: &mut Program, launches: impl IntoIterator<Item = Launch>) {
    for launch in launches {
        let at = program.launches.len();
        match program.parts.last_mut() {
            Some(Part::Launches(range)) if range.len() < LONGEST_PART => range.end += 1,
            _ => program.parts.push(Part::Launches(at..at + 1)),
        }
        program.launches.push(launch);
    }
}

/// Adds all that `next` does to the end of a program.
pub fn append(program: &mut Program, next: Program) {
    let shift = program.launches.len();
    let mut launches = next.launches.into_iter();
    for mut part in next.parts {
        let launches = launches.by_ref().take(crate::memory::span(&part).len());
        if let Part::Launches(_) = part {
            extend(program, launches);
        } else {
            program.launches.extend(launches);
            renumber(&mut part, shift);
            program.parts.push(part);
        }
    }
}

fn renumber(part: &mut Part, shift: usize) {
    match part {
        Part::Launches(range) => *range = range.start + shift..range.end + shift,
        Part::Loop { body, .. } => body.iter_mut().for_each(|part| renumber(part, shift)),
    }
}

/// A loop around a pass, unless the pass does nothing.
pub fn looped(mut pass: Program, counter: BufferId, passes: usize, condition: Option<BufferId>) -> Program {
    if !pass.launches.is_empty() {
        pass.parts = vec![Part::Loop { body: pass.parts, counter, passes, condition }];
    }
    pass
}

/// The most loops around any launch.
pub fn depth(parts: &[Part]) -> usize {
    parts.iter().map(|part| if let Part::Loop { body, .. } = part { 1 + depth(body) } else { 0 }).max().unwrap_or(0)
}
