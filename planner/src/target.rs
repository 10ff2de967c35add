//! Facts about where a plan will run, and choices about how, as data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schedule::SolverCall;

/// Where a schedule runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The host's processors.
    Cpu,
    /// An NVIDIA GPU.
    Cuda(Gpu),
}

/// What the planner needs to know about a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The compute capability as in `sm_90`: ten times the major number, plus the minor.
    pub architecture: u32,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can opt in to.
    pub shared_bytes: usize,
    /// The most threads resident on one multiprocessor.
    pub resident_threads: usize,
    /// The workspace that cuSOLVER asks for. The planner estimates it for a call that is not listed.
    pub solver_bytes: BTreeMap<SolverCall, usize>,
}

impl Gpu {
    /// What the driver keeps of a multiprocessor's shared memory for each block.
    const RESERVED_SHARED_BYTES: usize = 1 << 10;

    /// The architectures that [`Self::typical`] knows.
    pub const KNOWN: [u32; 6] = [80, 86, 89, 90, 100, 120];

    /// How many blocks of this many bytes a multiprocessor's shared memory holds.
    pub(crate) fn blocks_with(&self, shared_bytes: usize) -> usize {
        (self.shared_bytes + Self::RESERVED_SHARED_BYTES) / (shared_bytes + Self::RESERVED_SHARED_BYTES)
    }

    /// Whether its tensor cores are fast in double precision, as only those of the data-centre GPUs are.
    pub(crate) fn has_fast_doubles(&self) -> bool {
        matches!(self.architecture, 80 | 90 | 100)
    }

    /// The largest common card of an architecture, for planning without one.
    pub fn typical(architecture: u32) -> Option<Self> {
        let (multiprocessors, shared_kib, resident_threads) = match architecture {
            80 => (108, 163, 2048),
            86 => (84, 99, 1536),
            89 => (142, 99, 1536),
            90 => (132, 227, 2048),
            100 => (148, 227, 2048),
            120 => (188, 99, 1536),
            _ => return None,
        };
        let solver_bytes = BTreeMap::new();
        Some(Self { architecture, multiprocessors, shared_bytes: shared_kib << 10, resident_threads, solver_bytes })
    }
}

/// Choices about how to schedule. None changes a result beyond rounding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// Whether to replace patterns of steps by faster equivalents.
    pub rewrite: bool,
    /// Whether steps may share a launch.
    pub fuse: bool,
    /// Whether buffers may share bytes of the arena.
    pub reuse: bool,
    /// A budget for the arena, in bytes.
    pub memory: Option<usize>,
    /// The team for every factorization on chip, in place of the rule's, where it fits. Tuning tries these.
    pub team: Option<TeamChoice>,
    /// Whether matrices too large for a team get Laplan's blocked kernels, where there is one, or the vendor's calls.
    /// `None` leaves it to the rule.
    pub blocked: Option<bool>,
    /// Whether a blocked LU or inverse may keep whole columns in registers. If not, it works by tiles.
    pub strips: bool,
}

/// A team of threads for one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamChoice {
    /// Threads down a matrix's rows: a power of two, at most 32.
    pub rows: usize,
    /// Threads along its columns: a power of two.
    pub columns: usize,
    /// Whether LU and Cholesky go a panel at a time on the tensor cores. Only the number of threads then matters.
    pub panels: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { rewrite: true, fuse: true, reuse: true, memory: None, team: None, blocked: None, strips: true }
    }
}
