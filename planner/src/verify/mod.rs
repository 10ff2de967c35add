//! An independent checker of schedules. It shares no logic with the passes that make them, and never panics.
//!
//! It proves that every access is in range, that no two accesses race, and that nothing is read before it is written
//! or after its bytes were reused. It does not prove that the windows written into a buffer cover all that is read.

/// Returns an [`Unsound`] with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::verify::Unsound(format!($($message)+)));
        }
    };
}

mod engine;
mod flow;
mod items;
mod kernel;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use crate::schedule::{ALIGNMENT, Schedule};
use crate::{Buffer, BufferId, Home, Signature};

/// The most launches in one `Part::Launches`. Finding which of them are ordered takes its square in bits.
pub(crate) const LONGEST_PART: usize = 4096;
/// The most loops around a launch.
pub(crate) const DEEPEST_LOOPS: usize = 32;
/// The most bytes or elements in an array, which leaves room for arithmetic on offsets.
pub(crate) const LARGEST: usize = (isize::MAX as usize) >> 5;

/// A schedule that has passed [`verify`]. Only these reach a back end.
#[derive(Clone, Debug)]
pub struct Verified(Schedule);

impl std::ops::Deref for Verified {
    type Target = Schedule;

    fn deref(&self) -> &Schedule {
        &self.0
    }
}

/// Why a schedule cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsound(String);

type Checked<T = ()> = Result<T, Unsound>;

/// Says where a fault lies.
fn within<T>(checked: Checked<T>, place: impl FnOnce() -> String) -> Checked<T> {
    checked.map_err(|fault| Unsound(format!("{}: {fault}", place())))
}

/// Each output that may share an input's memory, and that input.
type Aliases = HashMap<BufferId, BufferId>;

/// Checks a schedule without trusting whoever made it.
pub fn verify(schedule: Schedule) -> Result<Verified, Unsound> {
    require!(schedule.memory.workspace <= isize::MAX as usize, "the arena is larger than memory can be");
    for (id, buffer) in schedule.buffers.iter().enumerate() {
        within(check_buffer(buffer, schedule.memory.workspace), || format!("buffer {id} ({:?})", buffer.name))?;
    }
    let mut aliases = Aliases::new();
    for &(output, input) in &schedule.overwrites {
        let homes = (buffer(&schedule, output)?.home, buffer(&schedule, input)?.home);
        require!(homes == (Home::Output, Home::Input), "only an output may overwrite, and only an input");
        require!(aliases.insert(output, input).is_none(), "buffer {} overwrites two inputs", output.0);
    }
    for program in &schedule.programs {
        let checked =
            check_signature(&schedule, &program.signature).and_then(|()| flow::check(&schedule, program, &aliases));
        within(checked, || format!("entry {:?}", program.signature.name))?;
    }
    Ok(Verified(schedule))
}

fn buffer(schedule: &Schedule, id: BufferId) -> Checked<&Buffer> {
    schedule.buffers.get(id.0).ok_or_else(|| Unsound(format!("there is no buffer {}", id.0)))
}

fn check_buffer(buffer: &Buffer, workspace: usize) -> Checked {
    let Buffer { ty, layout, home, .. } = buffer;
    require!(layout.strides.len() == ty.shape.len(), "it needs one stride for each axis");
    require!(layout.table_axes <= ty.shape.len(), "its table of pointers has too many axes");
    require!(ty.bytes().max(buffer.bytes()) <= LARGEST, "it is larger than memory can be");
    if let Home::Arena(offset) = *home {
        require!(offset.is_multiple_of(ALIGNMENT), "it is not aligned to {ALIGNMENT} bytes");
        require!(offset.saturating_add(buffer.bytes()) <= workspace, "it lies outside the arena");
        require!(layout.table_axes == 0 && buffer.origin_bytes() == 0, "its layout is not one for the arena");
    }
    Ok(())
}

fn check_signature(schedule: &Schedule, signature: &Signature) -> Checked {
    let Signature { reads, outputs, carries, keeps, needs, .. } = signature;
    for (ids, home) in [(reads, Home::Input), (carries, Home::Input), (outputs, Home::Output)] {
        for &id in ids {
            require!(buffer(schedule, id)?.home == home, "buffer {} is listed as {home:?}, and is not", id.0);
        }
    }
    require!(keeps.iter().chain(needs).all(|step| step.0 < schedule.steps.len()), "a kept step does not exist");
    Ok(())
}

/// Whether `Σ stride × position` differs for all positions, because each stride clears all smaller ones together.
fn is_one_to_one(strides_and_lengths: impl Iterator<Item = (u64, usize)>) -> bool {
    let mut axes: Vec<(u64, usize)> = strides_and_lengths.filter(|&(_, length)| length > 1).collect();
    axes.sort_unstable();
    let clear = |reach: u64, &(stride, length): &(u64, usize)| {
        (stride > reach).then(|| reach.saturating_add(stride.saturating_mul(length as u64 - 1)))
    };
    axes.iter().try_fold(0, clear).is_some()
}
