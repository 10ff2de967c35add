//! Model → schedule.

use crate::{Model, Options, ScheduleError, Target, Verified};

/// Plans every entry of a model for a target.
pub fn schedule(_model: &Model, _target: &Target, _options: &Options) -> Result<Verified, ScheduleError> {
    todo!()
}
