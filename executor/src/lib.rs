//! Runs Laplan plans as CUDA graphs, or on the CPU.
//!
//! A [`Plan`] is prepared once for a [`Device`], which does everything slow. The [`Run`] that results is replayed as
//! often as the simulation needs.
//!
//! ```
//! use executor::{Complex64, Device, Plan};
//!
//! let mut plan = Plan::parse(
//!     r#"Plan(
//!         sizes: { "batch": 256, "n": 2 },
//!         inputs: { "a": (shape: ["batch", "n", "n"]) },
//!         steps: { "lu": Getrf(a: "a"), "inverse": Getri(lu: "lu"), "log_det": Logdet(factor: "lu") },
//!         outputs: ["inverse", "log_det"],
//!     )"#,
//! )?;
//! let mut run = plan.size("batch", 1).prepare(&Device::auto(0))?;
//! let (a, log_det) = (run.input::<f64>("a")?, run.output::<Complex64>("log_det")?);
//!
//! let mut logs = [Complex64::ZERO];
//! for scale in [1.0, 2.0, 3.0] {
//!     run.write(a, &[scale, 1.0, 0.0, 4.0])?;
//!     run.replay()?;
//!     run.read(log_det, &mut logs)?;
//!     assert!((logs[0] - f64::ln(4.0 * scale)).norm() < 1e-14);
//! }
//! # Ok::<(), executor::Error>(())
//! ```

mod api;
pub mod backend;
pub mod cpu;
pub mod cuda;
mod error;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "mpi")]
pub mod mpi;
mod pages;

pub use api::*;
pub use error::Error;
pub use half::f16;
pub use num_complex::{Complex32, Complex64};
pub use planner::{self, Dtype, Type};
