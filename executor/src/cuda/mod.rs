//! The CUDA back end.

pub mod source;

use planner::schedule::Schedule;
use planner::{BufferId, Model, Options, Verified};

use crate::Error;
use crate::backend::{Backend, Status};

/// Why CUDA could not be used, or what it refused.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CudaError {
    /// There is no GPU with this number.
    #[error("there is no GPU {ordinal}: the driver sees {count}")]
    NoDevice {
        /// The number asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },
}

/// The machine code of a schedule's kernels.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cubins {}

/// Compiles a schedule's kernels, or finds them in the cache. It needs no GPU.
pub fn compile(_schedule: &Verified) -> Result<Cubins, CudaError> {
    todo!()
}

/// The devices and libraries found. `Display` gives a line for each.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Diagnosis {
    /// The driver, each GPU, each library, and the kernel cache.
    pub findings: Vec<Finding>,
}

/// One thing that was looked for.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    /// What it is.
    pub subject: String,
    /// Whether it can be used.
    pub usable: bool,
    /// Its version and the like, or how to get it.
    pub detail: String,
}

impl std::fmt::Display for Diagnosis {
    fn fmt(&self, _f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

/// Looks for the driver, the GPUs and the libraries.
pub fn diagnose() -> Diagnosis {
    todo!()
}

/// A GPU, through its primary context. Clones share it.
#[derive(Clone, Debug)]
pub struct Gpu {}

impl Gpu {
    /// Opens the GPU with this number.
    pub fn open(ordinal: usize) -> Result<Self, CudaError> {
        Err(CudaError::NoDevice { ordinal, count: 0 })
    }

    /// The product's name.
    pub fn name(&self) -> &str {
        todo!()
    }

    /// What the planner knows of it.
    pub fn facts(&self) -> &planner::Gpu {
        todo!()
    }

    /// The memory that is free now.
    pub fn free_bytes(&self) -> Result<usize, CudaError> {
        todo!()
    }

    /// Plans a model for this GPU.
    pub fn schedule(&self, _model: &Model, _options: &Options) -> Result<Verified, Error> {
        todo!()
    }

    /// Whether a schedule that was planned elsewhere suits this GPU.
    pub fn accepts(&self, _schedule: &Schedule) -> bool {
        todo!()
    }

    /// Allocates a schedule's memory and builds its graphs.
    pub fn prepare(&self, _schedule: &Verified, _cubins: &Cubins) -> Result<Run, Error> {
        todo!()
    }
}

/// A schedule on a GPU, ready to replay.
#[derive(Debug)]
pub struct Run {}

impl Backend for Run {
    fn write(&mut self, _buffer: BufferId, _bytes: &[u8]) -> Result<(), Error> {
        todo!()
    }
    fn read(&mut self, _buffer: BufferId, _bytes: &mut [u8]) -> Result<(), Error> {
        todo!()
    }
    fn replay(&mut self, _program: usize) -> Result<(), Error> {
        todo!()
    }
    fn wait(&mut self) -> Result<(), Error> {
        todo!()
    }
    fn take_status(&mut self) -> Result<Option<Status>, Error> {
        todo!()
    }
    fn fill_arena(&mut self, _byte: u8) -> Result<(), Error> {
        todo!()
    }
    fn profile(&mut self, _program: usize) -> Result<Vec<f64>, Error> {
        todo!()
    }
}
