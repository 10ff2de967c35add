//! The CPU back end.

use planner::Verified;

use crate::Error;
use crate::backend::Backend;

/// Allocates a schedule's memory on the host. The schedule may have been planned for any target.
pub fn prepare(_schedule: &Verified) -> Result<Box<dyn Backend>, Error> {
    todo!()
}
