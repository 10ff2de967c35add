//! Kernel text → machine code, through the cache. None of this needs a GPU.

use std::collections::BTreeMap;

use planner::schedule::Schedule;
use planner::{Target, Verified};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::CudaError;
use super::cache::{Cache, Key};
use super::raw::nvrtc;
use super::script::{Code, Script};
use super::source::Source;

/// NVRTC recurses deeply on long kernels. Only the pages that it touches are ever allocated.
const STACK_BYTES: usize = 256 << 20;

/// The machine code of a schedule's kernels. It is run as it stands, so load only what you would trust as a program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cubins(pub(super) BTreeMap<Key, Vec<u8>>);

/// Compiles a schedule's kernels. NVRTC is loaded only if one of them is not in the user's cache.
pub fn compile(schedule: &Verified) -> Result<Cubins, CudaError> {
    let architecture = planned_for(schedule)?.architecture;
    let kernels = Script::new(schedule)?.kernels;
    obtain(kernels.iter().map(|code| (key(code, architecture), code)).collect(), architecture)
}

pub(super) fn planned_for(schedule: &Schedule) -> Result<&planner::Gpu, CudaError> {
    match &schedule.target {
        Target::Cuda(gpu) => Ok(gpu),
        Target::Cpu => Err(CudaError::Unsuitable("it was planned for the CPU".into())),
    }
}

/// NVRTC's defaults are IEEE division, roots and subnormals. A real architecture gives a cubin, which unlike PTX
/// runs on a driver of an earlier minor release.
fn options(architecture: u32) -> Vec<String> {
    vec!["--std=c++17".into(), "-default-device".into(), format!("--gpu-architecture=sm_{architecture}")]
}

pub(super) fn key(code: &Code, architecture: u32) -> Key {
    let mut hasher = blake3::Hasher::new();
    hasher.update(options(architecture).join(" ").as_bytes()).update(b"\n").update(code.text.as_bytes());
    hasher.finalize().into()
}

/// Reads from the cache what it has, and compiles the rest in parallel.
pub(super) fn obtain(mut wanted: BTreeMap<Key, &Code>, architecture: u32) -> Result<Cubins, CudaError> {
    let mut cubins = BTreeMap::new();
    if wanted.is_empty() {
        return Ok(Cubins(cubins));
    }
    let cache = Cache::open().inspect_err(|error| tracing::warn!(%error, "the kernel cache cannot be used")).ok();
    cubins.extend(wanted.keys().filter_map(|key| Some((*key, cache.as_ref()?.get(key)?))));
    wanted.retain(|key, _| !cubins.contains_key(key));
    if wanted.is_empty() {
        return Ok(Cubins(cubins));
    }

    let build = |(key, code): (&Key, &&Code)| {
        let (cubin, _) = nvrtc::compile(&code.name, &code.text, &options(architecture))?;
        tracing::debug!(kernel = code.name, bytes = cubin.len(), "compiled");
        if let Some(Err(error)) = cache.as_ref().map(|cache| cache.put(key, &cubin)) {
            tracing::warn!(%error, "the kernel cache cannot be written");
        }
        Ok((*key, cubin))
    };
    let built: Result<Vec<_>, CudaError> = on_deep_stacks(wanted.len(), || wanted.par_iter().map(build).collect())?;
    cubins.extend(built?);
    if let Some(Err(error)) = cache.map(|cache| cache.trim()) {
        tracing::debug!(%error, "the kernel cache was not trimmed");
    }
    Ok(Cubins(cubins))
}

fn on_deep_stacks<T: Send>(jobs: usize, work: impl FnOnce() -> T + Send) -> Result<T, CudaError> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(jobs);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    let pool = pool.map_err(|error| CudaError::Call { function: "starting a thread", reason: error.to_string() })?;
    Ok(pool.install(work))
}

/// What a kernel uses, as ptxas reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Registers for each thread.
    pub registers: usize,
    /// Bytes of stores to local memory for want of registers.
    pub spill_bytes: usize,
    /// Local memory for each thread: spills, and arrays that are indexed at run time.
    pub stack_bytes: usize,
}

/// Compiles one kernel for an architecture such as 90, past the cache, to see what it uses.
pub fn resources(source: &Source, architecture: u32) -> Result<Resources, CudaError> {
    let options = [options(architecture), vec!["--ptxas-options=-v".into()]].concat();
    let (_, log) = on_deep_stacks(1, || nvrtc::compile(&source.name, &source.text, &options))??;
    Resources::parse(&log).ok_or_else(|| CudaError::Compile { kernel: source.name.clone(), log })
}

impl Resources {
    /// The log has figures for the kernel and for each function that it calls. These are the greatest.
    fn parse(log: &str) -> Option<Self> {
        let greatest = |unit: &str| {
            let before = log.match_indices(unit).filter_map(|(at, _)| log[..at].split_whitespace().next_back());
            before.filter_map(|number| number.parse().ok()).max()
        };
        Some(Self {
            registers: greatest(" registers")?,
            spill_bytes: greatest(" bytes spill stores")?,
            stack_bytes: greatest(" bytes stack frame")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_report_of_ptxas() {
        let log = "ptxas info    : Function properties for lu\n\
                   ptxas         .     48 bytes stack frame, 40 bytes spill stores, 56 bytes spill loads\n\
                   ptxas info    : Used 255 registers, used 1 barriers, 48 bytes cumulative stack size\n\
                   ptxas info    : Function properties for divide\n\
                   ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n";
        assert_eq!(Resources::parse(log), Some(Resources { registers: 255, spill_bytes: 40, stack_bytes: 48 }));
        assert_eq!(Resources::parse("warning: unused variable"), None);
    }
}
