//! Laplan's C interface, from which cbindgen makes `include/laplan.h`.

// What a caller promises of every pointer is said once, at the top of the header. Each function only passes those
// promises on.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]

pub mod boundary;
pub mod plan;
pub mod run;
