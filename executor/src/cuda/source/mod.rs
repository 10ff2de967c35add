//! Launch → kernel text. A pure function: it needs no GPU and no CUDA library.

use planner::BufferId;
use planner::schedule::{Launch, Schedule};

/// The text of one kernel, with every header that it needs pasted in.
///
/// Its parameters are `Status*` (see `kernels/status.cuh`), the `unsigned` number of its part within the program,
/// and then a pointer for each of `parameters`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The `extern "C"` name, made of the names of its steps.
    pub name: String,
    /// CUDA C++17.
    pub text: String,
    /// The buffers that it is passed.
    pub parameters: Vec<BufferId>,
}

/// The source of a launch whose engine has a geometry. With `ends_replay`, it also counts the replay as finished.
pub fn generate(_schedule: &Schedule, _launch: &Launch, _ends_replay: bool) -> Source {
    todo!()
}
