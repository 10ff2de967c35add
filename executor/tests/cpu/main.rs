//! The CPU back end on kernels that are built by hand, so that nothing here depends on how plans are lowered.

mod direct;
mod functions;
mod harness;
mod orthogonal;
mod sweeps;
