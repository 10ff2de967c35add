//! The CUDA back end.

pub mod source;
