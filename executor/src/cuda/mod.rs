//! The CUDA back end. NVIDIA's libraries are loaded when they are first needed, so building it takes no toolkit.
//!
//! ```text
//! Schedule ─script─▶ nodes and kernel text ─compile─▶ cubins ─capture─▶ a graph for each program ─run─▶ replays
//! ```

mod binding;
mod cache;
mod capture;
mod compile;
mod diagnose;
mod error;
mod gpu;
mod memory;
mod profile;
mod raw;
mod run;
mod script;
pub mod source;
mod status;
mod vendor;

pub(crate) use binding::item_of;
pub use binding::{Binding, Supplied};
pub(crate) use cache::Cache;
pub use compile::{Cubins, Resources, compile, resources};
pub use diagnose::{Diagnosis, Finding, diagnose};
pub use error::CudaError;
pub use gpu::Gpu;
pub(crate) use memory::own_binding;
pub use raw::{Stream, search_folders};
pub use run::Run;
pub use status::Record;
