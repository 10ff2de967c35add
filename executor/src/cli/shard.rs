//! `--shard`: the same run on every rank of an MPI job. Rank 0 writes and reports.

use std::path::Path;
use std::process::ExitCode;

use executor::mpi::Job;
use executor::{Array, Device, Error, Plan, Run, cuda};

use super::arguments::{DeviceOptions, RunOptions};
use super::run::{Process, run};
use super::{Fault, warn};

struct Rank<'a> {
    job: &'a Job,
    size: &'a str,
}

pub fn main(path: &Path, options: &RunOptions, size: &str) -> ExitCode {
    // SAFETY: this is the main thread, and the run ends within `run`.
    let job = match unsafe { Job::join() } {
        Ok(job) => job,
        Err(error) => return Fault::from(error).report(""),
    };
    let fault = run(path, options, None, &Rank { job: &job, size }).err();
    let Some(verdict) = job.finish(fault.as_ref().map(Fault::status)) else { return ExitCode::SUCCESS };
    if let Some(fault) = fault.filter(|_| verdict.rank == job.rank()) {
        fault.report(&if verdict.rank == 0 { String::new() } else { format!("rank {}: ", verdict.rank) });
    }
    verdict.status.into()
}

impl Process for Rank<'_> {
    fn leads(&self) -> bool {
        self.job.rank() == 0
    }

    fn device(&self, options: &DeviceOptions) -> Result<Device, Error> {
        let next = options.device + self.job.rank_on_node();
        // A first number that is out of range stays so, and is reported as it is without MPI.
        let gpus = (options.backend != super::Backend::Cpu).then(cuda::Gpu::count).and_then(Result::ok);
        let device = gpus.filter(|&gpus| options.device < gpus).map_or(options.device, |gpus| next % gpus);
        DeviceOptions { device, ..*options }.open()
    }

    fn allocate(&self, plan: &Plan, device: &Device) -> Result<Run, Error> {
        let run = self.job.allocate(plan, self.size, device)?;
        if let Some(reason) = run.fallback().filter(|_| !self.leads() && device.gpu().is_some()) {
            warn("note", format!("rank {} is on the CPU: {reason}", self.job.rank()));
        }
        Ok(run)
    }

    fn all_well(&self) -> Result<(), Error> {
        self.job.all_well()
    }

    fn read(&self, run: &mut Run, name: &str) -> Result<Array, Error> {
        self.job.gather(run, name)
    }

    fn share(&self) -> Option<String> {
        Some(format!("{} over {} ranks", self.size, self.job.ranks()))
    }
}
