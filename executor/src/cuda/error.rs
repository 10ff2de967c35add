//! What can go wrong between a schedule and a GPU.

/// Why CUDA could not be used, or what it refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CudaError {
    /// The driver or one of NVIDIA's libraries is absent, or too old.
    #[error("{library} {problem}; {cure}")]
    Missing {
        /// Which one.
        library: &'static str,
        /// What is wrong with it.
        problem: String,
        /// How to get it.
        cure: &'static str,
    },
    /// There is no GPU with this number.
    #[error("there is no GPU {ordinal}: the driver sees {count}, numbered from 0 (see CUDA_VISIBLE_DEVICES)")]
    NoDevice {
        /// The number asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },
    /// The GPU lacks instructions that the kernels use.
    #[error("the {name} is sm_{architecture}, and the kernels need sm_80 or later; use the CPU back end")]
    OldDevice {
        /// The product's name.
        name: String,
        /// Its compute capability.
        architecture: u32,
    },
    /// A call of the driver or of a library failed.
    #[error("{function} failed: {reason}")]
    Call {
        /// The function's name.
        function: &'static str,
        /// What it returned.
        reason: String,
    },
    /// NVRTC rejected a kernel.
    #[error("NVRTC could not compile the kernel `{kernel}`:\n{log}")]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// What the compiler said.
        log: String,
    },
    /// The schedule asks for something that this GPU or its libraries cannot do.
    #[error("the schedule does not suit this GPU: {0}")]
    Unsuitable(String),
    /// The caller's memory cannot be used in the way asked.
    #[error("the memory of `{name}` {problem}")]
    Memory {
        /// The input or output, or "workspace".
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The caller's stream cannot be used in the way asked.
    #[error("the stream {0}")]
    Stream(&'static str),
}
