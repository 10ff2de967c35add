//! The library's interface, the same over both back ends.

mod array;
mod device;
mod embed;
mod failure;
mod handle;
mod host;
mod inputs;
mod part;
mod plan;
mod prebuilt;
mod random;
mod replace;
mod run;
mod source;
pub(crate) mod strided;
mod tune;

pub use array::{Array, Element};
pub use device::{Compiled, Device};
pub use embed::Bound;
pub use failure::Failure;
pub use handle::{Entry, Handle, Untyped};
pub use part::Part;
pub use plan::Plan;
pub use prebuilt::build;
pub use replace::Replacement;
pub use run::Run;
pub use source::Source;
pub use tune::Trial;
