//! Every call into NVIDIA's libraries, and so all of the back end's `unsafe` blocks.
//!
//! Host memory and handles are managed here. Device addresses are taken on trust: the rest of the back end derives
//! them from a verified schedule and from memory that it owns or that an `unsafe` caller has vouched for.

/// Calls a function of the driver, and names it if it fails.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {
        $crate::cuda::raw::context::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

mod context;
mod graph;
mod kernel;
mod library;
mod memory;
pub mod nvrtc;
mod stream;
mod vendor;

pub use context::{Context, Current, device_count, driver_version};
pub use graph::{Executable, GraphNode};
pub use kernel::{Function, Module};
pub use library::{Library, search_folders};
pub use memory::{Allocation, Mailbox, Staging};
pub use stream::{Event, OwnedStream, Stream};
pub use vendor::{Blas, Solver, library_version};
