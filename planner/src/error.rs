//! Why a checked plan could not be scheduled.

use crate::Unsound;
use crate::explain::Bytes;

/// Why a checked plan could not be scheduled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    /// A step is larger than the target's kernels and libraries can index.
    #[error("step `{step}` is too large for this device: {reason}")]
    TooLarge {
        /// The step's name.
        step: String,
        /// Which limit it passes.
        reason: String,
    },
    /// An entry does not fit the budget, or the address space, whatever is given up.
    #[error("entry `{entry}` needs {} of workspace, and there is room for {}", Bytes(*needed), Bytes(*budget))]
    OverBudget {
        /// The entry's name.
        entry: String,
        /// The smallest arena that was found, in bytes.
        needed: usize,
        /// The bytes allowed.
        budget: usize,
    },
    /// Entries that run other entries add up to too many launches.
    #[error("with entry `{entry}`, `run` lists unroll to more than {limit} launches: use `repeat` instead")]
    TooManyLaunches {
        /// The entry's name.
        entry: String,
        /// The most launches that `run` lists may add up to.
        limit: usize,
    },
    /// Entries that repeat other entries nest too deeply.
    #[error("entry `{entry}` nests more than {limit} loops")]
    TooDeep {
        /// The entry's name.
        entry: String,
        /// The most loops that may enclose a launch.
        limit: usize,
    },
    /// The verifier refused the planner's own result.
    #[error("the planner made an unsound schedule, which is a bug in Laplan: {0}")]
    Unsound(#[from] Unsound),
}
