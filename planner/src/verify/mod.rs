//! An independent checker of schedules.

use crate::schedule::Schedule;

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

/// Checks a schedule without trusting whoever made it.
pub fn verify(_schedule: Schedule) -> Result<Verified, Unsound> {
    todo!()
}
