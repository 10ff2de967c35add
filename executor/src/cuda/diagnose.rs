//! What this machine has of what the back end needs.

use std::fmt;

use serde::Serialize;

use super::cache::Cache;
use super::raw::{self, Library};
use super::{CudaError, Gpu};

/// The devices and libraries found. `Display` gives a line for each.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// The driver, each GPU, each library, and the kernel cache.
    pub findings: Vec<Finding>,
}

/// One thing that was looked for.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What it is.
    pub subject: String,
    /// Whether it can be used.
    pub usable: bool,
    /// Its version and the like, or how to get it.
    pub detail: String,
}

impl Finding {
    fn new(subject: impl Into<String>, outcome: Result<String, impl fmt::Display>) -> Self {
        let usable = outcome.is_ok();
        Self { subject: subject.into(), usable, detail: outcome.unwrap_or_else(|error| error.to_string()) }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|Finding { subject, usable, detail }| {
            writeln!(f, "{subject:<13} {:<8} {detail}", if *usable { "ok" } else { "missing" })
        })
    }
}

/// Looks for the driver, the GPUs and the libraries.
pub fn diagnose() -> Diagnosis {
    let version = |(major, minor)| format!("version {major}.{minor}");
    let driver = raw::driver_version();
    let mut findings = vec![Finding::new("driver", driver.clone().map(|numbers| format!("CUDA {}", version(numbers))))];
    if driver.is_ok() {
        // With no GPU, the attempt on the first says why.
        let ordinals = 0..raw::device_count().unwrap_or(0).max(1);
        findings.extend(ordinals.map(|ordinal| Finding::new(format!("GPU {ordinal}"), describe(ordinal))));
    }
    let nvrtc = raw::nvrtc::version().and_then(|nvrtc| match driver {
        Ok((major, _)) if major < nvrtc.0 => {
            Err(Library::Driver.missing(format!("is too old for the code that NVRTC {} makes", nvrtc.0)))
        }
        _ => Ok(version(nvrtc)),
    });
    findings.push(Finding::new(Library::Nvrtc.name(), nvrtc));
    for library in [Library::Blas, Library::Solver] {
        findings.push(Finding::new(library.name(), raw::library_version(library).map(version)));
    }
    findings.push(Finding::new("kernel cache", Cache::open().map(|cache| cache.folder().display().to_string())));
    Diagnosis { findings }
}

fn describe(ordinal: usize) -> Result<String, CudaError> {
    let gpu = Gpu::open(ordinal)?;
    let free_gib = gpu.free_bytes()? as f64 / f64::from(1 << 30);
    Ok(format!("{}, sm_{}, {free_gib:.1} GiB free", gpu.name(), gpu.facts().architecture))
}
