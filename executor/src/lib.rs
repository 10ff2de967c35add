//! Runs plans as CUDA graphs, or on the CPU.

pub mod backend;
pub mod cpu;
pub mod cuda;
mod error;

pub use error::Error;
