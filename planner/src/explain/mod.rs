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

/// A size, shown in binary units.
pub(crate) struct Bytes(pub usize);

impl std::fmt::Display for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.max(1).ilog2() / 10 {
            0 => write!(f, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
                write!(f, "{:.2} {unit}", self.0 as f64 / (1_u64 << (10 * power)) as f64)
            }
        }
    }
}
