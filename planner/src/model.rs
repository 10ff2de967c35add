//! A checked plan at fixed sizes, before any device is considered.

use serde::{Deserialize, Serialize};

use crate::graph::{Graph, Value};
use crate::{Buffer, BufferId, Split};

/// An index into a model's or a schedule's steps. A step's number is greater than those of the steps it reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId(pub usize);

/// A step, carry or loop condition, as reports name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The user's text.
    pub name: String,
    /// The shape that a failed item's number is a row-major index into.
    pub batch: Vec<usize>,
    /// Whether a positive `info` means "not positive definite", and not a zero pivot.
    pub definite: bool,
}

/// A checked plan at fixed sizes.
#[derive(Clone, Debug)]
pub struct Model {
    /// Each size's name and value.
    pub sizes: Vec<(String, usize)>,
    /// Inputs, outputs, kept steps, and (in the arena, not yet placed) the pass number of each loop.
    pub buffers: Vec<Buffer>,
    /// Each input, in the order declared.
    pub inputs: Vec<Input>,
    /// Outputs, each with the input whose memory it may share.
    pub overwrites: Vec<(BufferId, BufferId)>,
    /// The steps.
    pub steps: Vec<Step>,
    /// The entries.
    pub entries: Vec<Entry>,
    /// The size whose items are not all computed together, if there is one.
    pub split: Option<Split>,
}

/// An input and where its first value comes from.
#[derive(Clone, Debug)]
pub struct Input {
    /// Its name, type and layout.
    pub buffer: BufferId,
    /// Its value when the user supplies none.
    pub default: Option<Initial>,
}

/// An input's default.
#[derive(Clone, Debug)]
pub enum Initial {
    /// Standard normal, from this seed.
    Normal(u64),
    /// Uniform on [0, 1), from this seed.
    Uniform(u64),
    /// Well-conditioned Hermitian positive definite matrices, from this seed.
    PositiveDefinite(u64),
    /// An array file, relative to the plan.
    File(String),
    /// The only output of a model with no inputs and one entry, dense and of the input's type.
    Value(Box<Model>),
}

/// One way to replay a plan.
#[derive(Clone, Debug)]
pub struct Entry {
    /// What it is called and what it touches.
    pub signature: Signature,
    /// What one pass does.
    pub pass: Pass,
    /// How many passes a replay makes, if not just one.
    pub repeat: Option<Repeat>,
}

/// What a caller needs to know about an entry, the entries it runs included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The user's text.
    pub name: String,
    /// The inputs that it reads.
    pub reads: Vec<BufferId>,
    /// The outputs that it writes, in the order declared.
    pub outputs: Vec<BufferId>,
    /// The inputs that it carries, local ones included.
    pub carries: Vec<BufferId>,
    /// The steps that it keeps.
    pub keeps: Vec<StepId>,
    /// The steps that an earlier replay must have kept.
    pub needs: Vec<StepId>,
}

/// What one pass of an entry does.
#[derive(Clone, Debug)]
pub enum Pass {
    /// Computes a graph. A write to an input is a carry. Reports are roots too.
    Compute(Graph),
    /// Replays other entries in order. They are indices into the model's, and never form a cycle.
    Run(Vec<usize>),
}

/// A loop of passes.
#[derive(Clone, Debug)]
pub struct Repeat {
    /// The number of passes, or their limit if there is a condition. At least 1.
    pub passes: usize,
    /// The i32 scalar that holds the pass number.
    pub counter: BufferId,
    /// A bool scalar of the pass's graph: whether to go on. The graph has its own reports for a loop that fails.
    pub condition: Option<Value>,
    /// Carried inputs that return to their old values when the loop ends.
    pub local: Vec<BufferId>,
}
