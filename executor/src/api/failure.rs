//! A failed item, in the user's terms.

use std::fmt;

use planner::{Step, info};

use super::array::unravel;
use crate::backend::Status;

/// The first item that failed since status was last read. The other items' results are good.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
pub struct Failure {
    /// The step that reported it.
    pub step: String,
    /// The item's index along each batch axis of that step.
    pub item: Vec<usize>,
    /// The item's `info`: LAPACK's positive index, or one of [`planner::info`].
    pub info: i32,
    /// What `info` means, in words.
    pub cause: String,
    /// How many replays had finished before the one that failed.
    pub replay: u64,
}

impl Failure {
    pub(crate) fn new(status: Status, steps: &[Step]) -> Self {
        let step = &steps[status.step.0];
        let cause = match status.info {
            info::NOT_FINITE => "the matrix holds a NaN or an infinity, or a pivot overflowed".into(),
            info::NO_CONVERGENCE => "the iteration did not converge".into(),
            info::BAD_PIVOT => "a pivot is out of range".into(),
            info::BAD_INDEX => "an index is out of range".into(),
            info::LOOP_LIMIT => "the loop reached `at_most` with its condition still true".into(),
            info::LOOP_NAN => "the loop's condition compared a NaN".into(),
            info::NUMERICS => "it reads or writes a NaN or an infinity".into(),
            info::NOT_KEPT => "it was read before the entry that keeps it was replayed".into(),
            order if step.definite => format!("the matrix is not positive definite (leading minor of order {order})"),
            pivot => format!("the matrix is singular (pivot {pivot} is zero)"),
        };
        let item = unravel(status.item, &step.batch);
        Self { step: step.name.clone(), item, info: status.info, cause, replay: status.replay }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step `{}` failed", self.step)?;
        if !self.item.is_empty() {
            write!(f, " for item {:?}", self.item)?;
        }
        write!(f, " in replay {}: {}", self.replay, self.cause)
    }
}
