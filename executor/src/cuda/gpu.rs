//! A GPU: planning for it, and preparing schedules on it.

use std::collections::BTreeMap;

use planner::schedule::{Engine, Schedule, SolverCall};
use planner::{Buffer, Model, Options, Target, Verified};

use super::raw::{Context, Solver};
use super::script::vendor_call;
use super::{Cubins, CudaError, Run, Supplied, compile, memory};
use crate::Error;

/// The kernels use warp reductions that came with this architecture.
const OLDEST_ARCHITECTURE: u32 = 80;

/// A GPU, through its primary context. Clones share it.
#[derive(Clone, Debug)]
pub struct Gpu {
    context: Context,
    name: String,
    facts: planner::Gpu,
}

impl Gpu {
    /// Opens the GPU with this number.
    pub fn open(ordinal: usize) -> Result<Self, CudaError> {
        let context = Context::open(ordinal)?;
        let (name, facts) = (context.name()?, context.facts()?);
        if facts.architecture < OLDEST_ARCHITECTURE {
            return Err(CudaError::OldDevice { name, architecture: facts.architecture });
        }
        Ok(Self { context, name, facts })
    }

    /// How many GPUs there are.
    pub fn count() -> Result<usize, CudaError> {
        super::raw::device_count()
    }

    /// The product's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the planner knows of it.
    pub fn facts(&self) -> &planner::Gpu {
        &self.facts
    }

    /// The memory that is free now.
    pub fn free_bytes(&self) -> Result<usize, CudaError> {
        self.context.enter()?.free_bytes()
    }

    /// Plans a model for this GPU. The default budget is the memory that its arrays will leave free.
    pub fn schedule(&self, model: &Model, options: &Options) -> Result<Verified, Error> {
        let memory = options.memory.map_or_else(|| self.budget(&model.buffers), Ok)?;
        let (options, mut facts) = (Options { memory: Some(memory), ..options.clone() }, self.facts.clone());
        loop {
            let schedule = planner::schedule(model, &Target::Cuda(facts.clone()), &options)?;
            let mut short = self.short_workspaces(&schedule)?;
            // If the planner was told and is still short, planning again cannot help, and `prepare` will refuse.
            short.retain(|call, _| !facts.solver_bytes.contains_key(call));
            if short.is_empty() {
                return Ok(schedule);
            }
            facts.solver_bytes.append(&mut short);
        }
    }

    /// Whether a schedule that was planned elsewhere suits this GPU, its free memory and its cuSOLVER.
    pub fn accepts(&self, schedule: &Schedule) -> bool {
        self.check_kernels(schedule).is_ok()
            && self.budget(&schedule.buffers).is_ok_and(|budget| schedule.memory.workspace <= budget)
            && self.short_workspaces(schedule).is_ok_and(|short| short.is_empty())
    }

    /// Allocates a schedule's memory and builds its graphs.
    pub fn prepare(&self, schedule: &Verified, cubins: &Cubins) -> Result<Run, Error> {
        self.check_kernels(schedule)?;
        Run::new(&self.context, schedule, cubins, Supplied::default())
    }

    /// As [`Self::prepare`], but allocates only what the caller does not supply. Supplied memory is not zeroed.
    ///
    /// # Safety
    /// As for [`Run::bind`]. A workspace stays allocated as long as the run, and nothing else uses it during a replay.
    pub unsafe fn prepare_in(&self, schedule: &Verified, cubins: &Cubins, memory: Supplied) -> Result<Run, Error> {
        self.check_kernels(schedule)?;
        Run::new(&self.context, schedule, cubins, memory)
    }

    /// Refuses arrays that cannot fit, before seconds go into compiling for them.
    pub(crate) fn check_room(&self, buffers: &[Buffer]) -> Result<(), Error> {
        let (needed, available) = (memory::array_bytes(buffers, &Supplied::default()), self.free_bytes()?);
        if needed > available { Err(Error::OutOfMemory { memory: "GPU", needed, available }) } else { Ok(()) }
    }

    fn budget(&self, buffers: &[Buffer]) -> Result<usize, CudaError> {
        // Code, graphs, the libraries' handles and the rounding of allocations need some too.
        const MOST_RESERVED_BYTES: usize = 1 << 30;
        let free = self.free_bytes()?;
        // Arrays that do not fit may be the caller's, allocated already. If they are not, `prepare` says so.
        let left = free.checked_sub(memory::array_bytes(buffers, &Supplied::default())).unwrap_or(free);
        Ok(left - MOST_RESERVED_BYTES.min(left / 4))
    }

    fn check_kernels(&self, schedule: &Schedule) -> Result<(), CudaError> {
        let (planned, own) = (compile::planned_for(schedule)?.architecture, &self.facts);
        let launches = schedule.programs.iter().flat_map(|program| &program.launches);
        let too_large = launches.filter_map(|launch| launch.engine.geometry()).any(|geometry| {
            let resident = geometry.resident_blocks.saturating_mul(own.multiprocessors);
            geometry.shared_bytes > own.shared_bytes || (geometry.cooperative && geometry.blocks > resident)
        });
        if planned != own.architecture {
            Err(CudaError::Unsuitable(format!("it is for sm_{planned}, and the GPU is sm_{}", own.architecture)))
        } else if too_large {
            Err(CudaError::Unsuitable("it needs more multiprocessors or shared memory".into()))
        } else {
            Ok(())
        }
    }

    /// What cuSOLVER asks for, for each call that the schedule gives less. It is loaded only if there is a call.
    fn short_workspaces(&self, schedule: &Schedule) -> Result<BTreeMap<SolverCall, usize>, CudaError> {
        let mut given = Vec::new();
        for launch in schedule.programs.iter().flat_map(|program| &program.launches) {
            if let Engine::Vendor(vendor) = &launch.engine {
                let call = vendor_call(schedule, launch, vendor)?;
                given.extend(call.solver_call().map(|solver_call| (solver_call, call.solver_workspace.len())));
            }
        }
        let mut short = BTreeMap::new();
        if !given.is_empty() {
            let cuda = self.context.enter()?;
            let solver = Solver::new(&cuda)?;
            for (call, bytes) in given {
                let needed = solver.workspace_bytes(&cuda, call)?;
                short.extend((needed > bytes).then_some((call, needed)));
            }
        }
        Ok(short)
    }
}
