//! Why a checked plan could not be scheduled.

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
}
