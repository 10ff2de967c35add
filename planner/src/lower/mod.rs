//! Graph → launches.

use crate::graph::Graph;
use crate::schedule::Launch;
use crate::{Buffer, Options, ScheduleError, Step, Target};

/// The launches that compute a graph's roots, in an order that runs correctly one at a time, with `after` empty.
/// Intermediates are added to `buffers` in the arena, not yet placed.
pub fn lower(
    _graph: &Graph,
    _buffers: &mut Vec<Buffer>,
    _steps: &[Step],
    _target: &Target,
    _options: &Options,
) -> Result<Vec<Launch>, ScheduleError> {
    todo!()
}
