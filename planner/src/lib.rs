//! Turns the text of a plan into a verified schedule of launches over one arena.
//!
//! The planner is a pure function. It reads no file, clock or environment, and facts about a device reach it as data.

#![forbid(unsafe_code)]

mod affine;
mod buffer;
mod candidates;
mod check;
mod dtype;
mod error;
pub mod explain;
pub mod graph;
pub mod lower;
mod memory;
mod model;
mod primitive;
mod program;
pub mod rewrite;
pub mod schedule;
mod split;
mod syntax;
mod target;
mod verify;

pub use affine::{Affine, Variable};
pub use buffer::{Buffer, BufferId, Home, Layout};
pub use candidates::candidates;
pub use check::*;
pub use dtype::{Dtype, Scalar, Type, count};
pub use error::ScheduleError;
pub use model::{Entry, Initial, Input, Model, Pass, Repeat, Signature, Step, StepId};
pub use primitive::{Action, Fold, Function, Uplo, info};
pub use program::schedule;
pub use split::{Along, Division, Instruction, Split};
pub use target::{Gpu, Options, Target, TeamChoice};
pub use verify::{Unsound, Verified, verify};
