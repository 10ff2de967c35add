//! Everything that can go wrong in preparing and replaying a plan.

use std::path::{Path, PathBuf};

use planner::explain::Bytes;
use planner::{Dtype, Type};

use crate::Failure;

/// Why a plan could not be prepared or replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The plan has a mistake.
    #[error("{}", .error.render(.file))]
    Plan {
        /// What the plan is called.
        file: String,
        /// The mistake.
        error: Box<planner::PlanError>,
    },
    /// The planner found no schedule.
    #[error(transparent)]
    Schedule(#[from] planner::ScheduleError),
    /// CUDA could not be used, or refused a call.
    #[error(transparent)]
    Cuda(#[from] crate::cuda::CudaError),
    /// A prebuilt plan does not suit, and cannot be compiled again here.
    #[error("the plan must be compiled again, since {reason}, but {error}")]
    Recompile {
        /// Why it does not suit.
        reason: String,
        /// Why it cannot be compiled.
        error: crate::cuda::CudaError,
    },
    /// The plan's arrays and workspace do not fit.
    #[error("the plan needs {} of {memory} memory, and {} is available", Bytes(*.needed), Bytes(*.available))]
    OutOfMemory {
        /// "host" or "GPU".
        memory: &'static str,
        /// Bytes that the plan needs.
        needed: usize,
        /// Bytes that there are.
        available: usize,
    },
    /// The host has no room for an array.
    #[error("the host has no room for an array of {} ({})", .0, Bytes(.0.bytes()))]
    Allocation(Type),
    /// An item of the batch failed. Whatever was being read has still been copied.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// A file could not be read or written, or is not what it should be.
    #[error("cannot {action} {}: {reason}", .path.display())]
    File {
        /// "read" or "write".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What went wrong.
        reason: std::io::Error,
    },
    /// Bytes are neither a plan's text nor a sound prebuilt plan.
    #[error("{file} is not a usable plan: {reason}")]
    Unusable {
        /// What the plan is called.
        file: String,
        /// What is wrong with it.
        reason: String,
    },
    /// There is no input, output, entry or target of this name.
    #[error("there is no {kind} `{name}`; there {}", choices(.known))]
    Unknown {
        /// What was looked for.
        kind: &'static str,
        /// The name asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// An array does not suit its input.
    #[error("input `{name}`, from {origin}: {error}")]
    Input {
        /// The input.
        name: String,
        /// Where the array came from.
        origin: String,
        /// What is wrong with it.
        error: Box<Error>,
    },
    /// An array has the wrong number of axes.
    #[error("expected {rank} axes, [{axes}], found shape {found:?}")]
    Rank {
        /// The number declared.
        rank: usize,
        /// Their names.
        axes: String,
        /// The array's shape.
        found: Vec<usize>,
    },
    /// An array has the wrong shape.
    #[error("expected shape {expected:?}, found {found:?}")]
    Shape {
        /// The shape declared.
        expected: Vec<usize>,
        /// The array's.
        found: Vec<usize>,
    },
    /// A slice has the wrong length.
    #[error("{ty} has {} elements, and the slice has {found}", .ty.elements())]
    Length {
        /// What it should hold.
        ty: Type,
        /// Its length.
        found: usize,
    },
    /// A handle was asked for with the wrong element type.
    #[error("`{name}` holds {dtype}, and not {asked}")]
    Dtype {
        /// The input or output.
        name: String,
        /// What it holds.
        dtype: Dtype,
        /// What was asked for.
        asked: Dtype,
    },
    /// An element cannot be converted.
    #[error("element {index:?}, {value}, {loss} as {dtype}")]
    Conversion {
        /// The first such element.
        index: Vec<usize>,
        /// Its value.
        value: String,
        /// What would be lost.
        loss: &'static str,
        /// The dtype wanted.
        dtype: Dtype,
    },
    /// Elements that a layout keeps in one place were given different values.
    #[error("the layout of `{0}` stores some elements in one place, and their values differ")]
    Aliased(String),
    /// Two arrays, or an array and a setting, give a size different values.
    #[error("size `{size}` is {first}, but {second}")]
    SizesDisagree {
        /// The size.
        size: String,
        /// One value, and what gave it.
        first: String,
        /// The other.
        second: String,
    },
    /// An input with no default was read before it was supplied.
    #[error("input `{0}` has no default, and no value was supplied")]
    Missing(String),
    /// An input would be random beside the user's own data.
    #[error("input `{input}` was not supplied; its random default is never mixed with real data, such as `{supplied}`")]
    StillRandom {
        /// The input that is random.
        input: String,
        /// One that was supplied.
        supplied: String,
    },
    /// An output was read before a replay had written it.
    #[error("output `{0}` was read before any entry that computes it was replayed")]
    NotComputed(String),
    /// An entry was replayed before the one that keeps a step for it.
    #[error("entry `{entry}` reads the kept step `{step}`, so `{keeper}` must be replayed first")]
    NotKept {
        /// The entry replayed.
        entry: String,
        /// The step.
        step: String,
        /// The entry that keeps it.
        keeper: String,
    },
    /// A replay was to cover more items than the plan has.
    #[error("the count is {count}, and the plan was prepared for at most {most} items")]
    Count {
        /// The items asked for.
        count: usize,
        /// The value of the varying size.
        most: usize,
    },
    /// Another rank of the MPI job has failed.
    #[error("rank {0} has failed")]
    Peer(usize),
    /// A call cannot be made on this run, or with this handle.
    #[error("{0}")]
    Misuse(&'static str),
}

impl Error {
    /// Makes errors in reading a file name it.
    pub fn reading(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |reason| Self::File { action: "read", path: path.into(), reason }
    }

    /// Makes errors in writing a file name it.
    pub fn writing(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |reason| Self::File { action: "write", path: path.into(), reason }
    }

    pub(crate) fn of_input(self, name: &str, origin: String) -> Self {
        Self::Input { name: name.into(), origin, error: Box::new(self) }
    }

    pub(crate) fn unknown(kind: &'static str, name: &str, known: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Unknown { kind, name: name.into(), known: known.into_iter().map(|name| name.to_string()).collect() }
    }
}

/// Names for a message, cut short if there are many.
pub(crate) fn list(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - SHOWN),
    }
}

fn choices(names: &[String]) -> String {
    format!("{} {}", if names.len() > 1 { "are" } else { "is" }, list(names))
}
