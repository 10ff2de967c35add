//! A schedule as people and scripts read it.

use crate::schedule::{Launch, Schedule};

/// The least work that a launch can do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Floor {
    /// Bytes to and from memory, each counted once.
    pub bytes: f64,
    /// Real floating-point operations.
    pub flops: f64,
}

/// The least traffic and arithmetic of one run of a launch.
pub fn floor(_schedule: &Schedule, _launch: &Launch) -> Floor {
    todo!()
}

/// Launches, their dependencies and the memory map, for a terminal.
pub fn text(_schedule: &Schedule) -> String {
    todo!()
}

/// The same as JSON.
pub fn json(_schedule: &Schedule) -> String {
    todo!()
}

/// The launch graphs in Graphviz's language.
pub fn dot(_schedule: &Schedule) -> String {
    todo!()
}

/// A picture of the launch graphs and of the arena's reuse.
pub fn svg(_schedule: &Schedule) -> String {
    todo!()
}
