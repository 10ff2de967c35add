//! Everything that can go wrong in preparing and replaying a plan.

/// Why a plan could not be prepared or replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The planner found no schedule.
    #[error(transparent)]
    Schedule(#[from] planner::ScheduleError),
    /// CUDA could not be used, or refused a call.
    #[error(transparent)]
    Cuda(#[from] crate::cuda::CudaError),
    /// The plan's arrays and workspace do not fit.
    #[error("the plan needs {needed} bytes of {memory} memory, and {available} are available")]
    OutOfMemory {
        /// "host" or "GPU".
        memory: &'static str,
        /// Bytes that the plan needs.
        needed: usize,
        /// Bytes that there are.
        available: usize,
    },
}
