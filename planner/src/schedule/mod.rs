//! The planner's result: launches, their order and their memory, as plain data.

mod engine;
mod kernel;
mod matrices;

use std::ops::Range;

pub use engine::*;
pub use kernel::*;
pub use matrices::Matrices;
use serde::{Deserialize, Serialize};

use crate::{Buffer, BufferId, Signature, Step, StepId, Target};

/// The arena, and every buffer in it, begins at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// Everything that a back end needs in order to run a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// What it was planned for.
    pub target: Target,
    /// The model's buffers, then the planner's.
    pub buffers: Vec<Buffer>,
    /// Outputs, each with the input whose memory it may share.
    pub overwrites: Vec<(BufferId, BufferId)>,
    /// The model's steps.
    pub steps: Vec<Step>,
    /// One for each entry of the model, in its order.
    pub programs: Vec<Program>,
    /// The size of the arena, which the programs share.
    pub memory: Memory,
}

/// The size of the arena, and what it is measured against.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// The arena's bytes.
    pub workspace: usize,
    /// The bytes of a set of buffers of which no two may share.
    pub lower_bound: usize,
    /// The bytes with no sharing at all.
    pub without_reuse: usize,
    /// What was given up to meet a budget, in words.
    pub concessions: Vec<String>,
}

/// What one replay of an entry does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The entry's name and what it touches.
    pub signature: Signature,
    /// In an order that runs correctly one at a time.
    pub launches: Vec<Launch>,
    /// They cover `launches` in order, and each finishes before the next begins.
    pub parts: Vec<Part>,
}

/// A stretch of a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Launches that run as soon as those they come `after` have finished.
    Launches(Range<usize>),
    /// Sets `counter` to 0, then runs `body` and adds 1 to it, until it is `passes` or `condition` is false.
    Loop {
        /// One pass.
        body: Vec<Part>,
        /// An i32 scalar.
        counter: BufferId,
        /// At least 1.
        passes: usize,
        /// A bool scalar that `body` writes.
        condition: Option<BufferId>,
    },
}

/// One kernel, or one call of a vendor's library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The steps that it computes, wholly or in part.
    pub steps: Vec<StepId>,
    /// Earlier launches of the same `Part::Launches` that must finish first, as indices into the program's.
    pub after: Vec<usize>,
    /// What it computes. The CPU can run any launch from this alone.
    pub kernel: Kernel,
    /// How a GPU computes it.
    pub engine: Engine,
    /// Workspace of the engine's own: a buffer of bytes in the arena, with anything in it at first.
    pub scratch: Option<BufferId>,
    /// Items that it need not compute. It may all the same.
    pub skip: Option<Skip>,
}

/// The last `idle × each` items of a kernel, in row-major order, whose results change nothing that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    /// An i32 scalar of state, which no launch writes.
    pub idle: BufferId,
    /// A multiple of the items that share a position on the batch's first axis.
    pub each: usize,
}

impl Launch {
    /// The buffers that it reads, sorted.
    pub fn reads(&self) -> Vec<BufferId> {
        let operands = self.kernel.stages.iter().flat_map(|stage| &stage.operands);
        sorted(operands.flat_map(Formula::loads).filter_map(|(place, _)| place.buffer()))
    }

    /// The buffers that it writes, its scratch included, sorted.
    pub fn writes(&self) -> Vec<BufferId> {
        let results = self.kernel.stages.iter().flat_map(|stage| stage.results.iter().flatten());
        sorted(results.filter_map(|place| place.buffer()).chain(self.scratch))
    }
}

fn sorted(buffers: impl Iterator<Item = BufferId>) -> Vec<BufferId> {
    buffers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
