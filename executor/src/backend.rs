//! What the library asks of the CPU and of a GPU.

use planner::{BufferId, StepId};

use crate::Error;

/// The first failure since status was last read: the earliest pass, then the lowest step, then the lowest item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The step that reported it.
    pub step: StepId,
    /// A row-major index into the step's batch.
    pub item: usize,
    /// The item's `info`.
    pub info: i32,
    /// How many replays, of any entry, had finished before it.
    pub replay: u64,
}

/// What one launch took in a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    /// Microseconds, over all its passes.
    pub us: f64,
    /// How many times it ran.
    pub passes: usize,
}

/// A schedule with its memory allocated, ready to replay.
///
/// A buffer's bytes are [`planner::Buffer::bytes`] long and in its layout. Inputs, outputs and state start as zeros.
pub trait Backend: Send {
    /// Copies into a buffer, after every replay so far.
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<(), Error>;

    /// Sets an i32 scalar, after every replay so far, with no allocation and no wait.
    fn set(&mut self, buffer: BufferId, value: i32) -> Result<(), Error> {
        self.write(buffer, &value.to_ne_bytes())
    }

    /// Waits for every replay so far, and copies out of a buffer.
    fn read(&mut self, buffer: BufferId, bytes: &mut [u8]) -> Result<(), Error>;

    /// Starts one replay of a program, with no allocation.
    fn replay(&mut self, program: usize) -> Result<(), Error>;

    /// Waits for every replay so far.
    fn wait(&mut self) -> Result<(), Error>;

    /// Waits for every replay so far, and returns and clears the status.
    fn take_status(&mut self) -> Result<Option<Status>, Error>;

    /// Sets every byte of the arena. No result depends on them, and tests use 0xff, a NaN, to show it.
    fn fill_arena(&mut self, byte: u8) -> Result<(), Error>;

    /// Replays a program once, a launch at a time, and returns what each took.
    fn profile(&mut self, program: usize) -> Result<Vec<Spent>, Error>;
}
