//! Chooses where a plan runs, and takes it from text to a run there.

use planner::{Buffer, Options, Target, Verified};

use super::host::Host;
use super::plan::Checked;
use super::run::{Engine, Run};
use super::tune::{self, Trial};
use crate::cuda::{self, Cubins, CudaError, Gpu};
use crate::{Error, Plan, cpu};

/// Where plans run.
#[derive(Clone, Debug)]
pub enum Device {
    /// The host's processors.
    Cpu,
    /// A GPU, and nothing else.
    Cuda(Gpu),
    /// The GPU if it can take the plan, and otherwise the CPU. [`Run::fallback`] then says why.
    Auto(Result<Gpu, CudaError>),
}

impl Device {
    /// The GPU with this number.
    pub fn cuda(ordinal: usize) -> Result<Self, Error> {
        Ok(Self::Cuda(Gpu::open(ordinal)?))
    }

    /// The GPU with this number when it can be used, and otherwise the CPU.
    pub fn auto(ordinal: usize) -> Self {
        Self::Auto(Gpu::open(ordinal))
    }

    /// The back end called `auto`, `cuda` or `cpu`, with the GPU of this number.
    pub fn named(backend: &str, ordinal: usize) -> Result<Self, Error> {
        match backend {
            "auto" => Ok(Self::auto(ordinal)),
            "cuda" => Self::cuda(ordinal),
            "cpu" => Ok(Self::Cpu),
            _ => Err(Error::unknown("back end", backend, ["auto", "cuda", "cpu"])),
        }
    }

    /// The GPU, if there is one.
    pub fn gpu(&self) -> Option<&Gpu> {
        match self {
            Self::Cuda(gpu) | Self::Auto(Ok(gpu)) => Some(gpu),
            Self::Cpu | Self::Auto(Err(_)) => None,
        }
    }
}

/// A plan that is scheduled and compiled for a device, with no memory allocated yet.
#[derive(Debug)]
pub struct Compiled {
    pub(super) checked: Checked,
    pub(super) schedule: Verified,
    pub(super) code: Option<(Gpu, Cubins)>,
    pub(super) fallback: Option<String>,
    pub(super) replanned: Option<String>,
    pub(super) trials: Vec<Trial>,
}

impl Compiled {
    pub(super) fn new(checked: Checked, schedule: Verified, code: Option<(Gpu, Cubins)>) -> Self {
        Self { checked, schedule, code, fallback: None, replanned: None, trials: Vec::new() }
    }

    /// What will run.
    pub fn schedule(&self) -> &Verified {
        &self.schedule
    }

    /// The workspace that it needs, beside its inputs, outputs and kept steps.
    pub fn workspace_bytes(&self) -> usize {
        self.schedule.memory.workspace
    }

    /// Allocates memory and captures graphs. Inputs get their values in [`Run::load_inputs`], or when first read.
    pub fn allocate(self) -> Result<Run, Error> {
        let engine = match &self.code {
            Some((gpu, cubins)) => Engine::Cuda(Box::new(gpu.prepare(&self.schedule, cubins)?)),
            None => Engine::Cpu(Box::new(Host::new(&self.schedule)?)),
        };
        Ok(Run::new(self, engine))
    }
}

impl Plan {
    /// Does everything slow: plans, compiles, allocates, captures, and gives inputs their first values.
    pub fn prepare(&self, device: &Device) -> Result<Run, Error> {
        let mut run = self.allocate(device)?;
        run.load_inputs()?;
        Ok(run)
    }

    /// [`Self::prepare`] without its last step, for a caller who will write or bind inputs that have large defaults.
    pub fn allocate(&self, device: &Device) -> Result<Run, Error> {
        self.with_fallback(device, true, Compiled::allocate)
    }

    /// Plans and compiles, and allocates nothing.
    pub fn compile(&self, device: &Device) -> Result<Compiled, Error> {
        self.with_fallback(device, false, Ok)
    }

    /// Plans for a device. It neither compiles nor allocates, unless it tunes.
    pub fn schedule(&self, device: &Device) -> Result<Verified, Error> {
        let checked = self.check()?;
        match device.gpu() {
            Some(gpu) => match self.find_build(&checked, |schedule| gpu.accepts(schedule))? {
                Ok((schedule, _)) => Ok(schedule),
                Err(_) => Ok(self.schedule_on(gpu, &checked)?.0),
            },
            None => schedule_on_cpu(&checked, &self.options),
        }
    }

    /// Plans for a GPU that need not be there, named as in `sm_90`.
    pub fn schedule_for(&self, target: &str) -> Result<Verified, Error> {
        Ok(self.schedules_for(&self.check()?, &[target])?.swap_remove(0).0)
    }

    /// The schedule for each target, and whether it is tuned, which takes a GPU of that architecture.
    pub(super) fn schedules_for(&self, checked: &Checked, targets: &[&str]) -> Result<Vec<(Verified, bool)>, Error> {
        let gpus = if self.tunes { Gpu::count().unwrap_or(0) } else { 0 };
        let mut schedules = Vec::new();
        for target in targets {
            let facts = named_target(target)?;
            let gpu = (0..gpus).flat_map(Gpu::open).find(|gpu| gpu.facts().architecture == facts.architecture);
            let chosen = gpu.map(|gpu| tune::trials(&gpu, checked, &self.options)).transpose()?;
            let options = chosen.as_ref().map_or(&self.options, |trials| &trials[0].options);
            schedules.push((planner::schedule(&checked.model, &Target::Cuda(facts), options)?, chosen.is_some()));
        }
        if self.tunes && !schedules.iter().any(|&(_, is_tuned)| is_tuned) {
            return Err(Error::Misuse("tuning needs a GPU of a target's architecture, and none can be opened"));
        }
        Ok(schedules)
    }

    fn schedule_on(&self, gpu: &Gpu, checked: &Checked) -> Result<(Verified, Vec<Trial>), Error> {
        let trials = if self.tunes { tune::trials(gpu, checked, &self.options)? } else { Vec::new() };
        let options = trials.first().map_or(&self.options, |chosen| &chosen.options);
        Ok((gpu.schedule(&checked.model, options)?, trials))
    }

    /// `allocates` says that `finish` will allocate every array, so that those must fit.
    fn with_fallback<T>(
        &self,
        device: &Device,
        allocates: bool,
        finish: impl Fn(Compiled) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let fallback = match device {
            Device::Cpu => None,
            Device::Cuda(gpu) => return finish(self.compile_on(gpu, allocates)?),
            Device::Auto(Err(error)) => Some(error.to_string()),
            Device::Auto(Ok(gpu)) => match self.compile_on(gpu, allocates).and_then(&finish) {
                Err(
                    error @ (Error::Cuda(_) | Error::Recompile { .. } | Error::OutOfMemory { .. } | Error::Schedule(_)),
                ) => Some(error.to_string()),
                result => return result,
            },
        };
        let checked = self.check()?;
        let schedule = schedule_on_cpu(&checked, &self.options)?;
        finish(Compiled { fallback, ..Compiled::new(checked, schedule, None) })
    }

    fn compile_on(&self, gpu: &Gpu, allocates: bool) -> Result<Compiled, Error> {
        let checked = self.check()?;
        if allocates {
            gpu.check_room(&checked.model.buffers)?;
        }
        let replanned = match self.find_build(&checked, |schedule| gpu.accepts(schedule))? {
            Ok((schedule, cubins)) => return Ok(Compiled::new(checked, schedule, Some((gpu.clone(), cubins)))),
            Err(replanned) => replanned,
        };
        let (schedule, trials) = self.schedule_on(gpu, &checked)?;
        let cubins = cuda::compile(&schedule).map_err(|error| match replanned.clone() {
            Some(reason) => Error::Recompile { reason, error },
            None => error.into(),
        })?;
        Ok(Compiled { replanned, trials, ..Compiled::new(checked, schedule, Some((gpu.clone(), cubins))) })
    }
}

fn schedule_on_cpu(checked: &Checked, options: &Options) -> Result<Verified, Error> {
    let arrays = checked.model.buffers.iter().map(Buffer::bytes).fold(0, usize::saturating_add);
    // Half, since the host also holds copies of arrays, and the user's other work. Arrays that do not fit at all are
    // left for the back end to refuse.
    let memory = options.memory.or_else(|| Some(cpu::available_bytes().checked_sub(arrays)? / 2));
    let options = Options { memory, ..options.clone() };
    Ok(planner::schedule(&checked.model, &Target::Cpu, &options)?)
}

/// The usual card of an architecture such as `sm_90`.
fn named_target(name: &str) -> Result<planner::Gpu, Error> {
    let gpu = name.strip_prefix("sm_").and_then(|number| planner::Gpu::typical(number.parse().ok()?));
    let known = planner::Gpu::KNOWN.map(|architecture| format!("sm_{architecture}"));
    gpu.ok_or_else(|| Error::unknown("target", name, known))
}
