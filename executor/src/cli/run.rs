//! `laplan PLAN` and `laplan bench PLAN`: prepare, replay, save and report.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use executor::{Array, Device, Entry, Error, Plan, Run};
use planner::{BufferId, Signature};

use super::arguments::{DeviceOptions, RunOptions};
use super::output::Output;
use super::progress::{self, Progress};
use super::report::{Input, Report, View};
use super::{Fault, bench, check, cpu_threads, inputs, json, print};

/// What differs between a process on its own and a rank of a job.
pub trait Process {
    /// Whether it is the one that writes and reports.
    fn leads(&self) -> bool {
        true
    }

    fn device(&self, options: &DeviceOptions) -> Result<Device, Error> {
        options.open()
    }

    fn allocate(&self, plan: &Plan, device: &Device) -> Result<Run, Error> {
        plan.allocate(device)
    }

    /// Fails if another process has.
    fn all_well(&self) -> Result<(), Error> {
        Ok(())
    }

    /// An array, which is whole for the process that leads.
    fn read(&self, run: &mut Run, name: &str) -> Result<Array, Error> {
        run.read_array(name)
    }

    /// How the work is shared, in words.
    fn share(&self) -> Option<String> {
        None
    }
}

pub struct Alone;

impl Process for Alone {}

/// `bench` is present if replays are to be timed, and true if launches are too.
pub fn run(path: &Path, options: &RunOptions, bench: Option<bool>, process: &impl Process) -> Result<(), Fault> {
    if options.trace {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(std::io::stderr);
        log.with_timer(tracing_subscriber::fmt::time::uptime()).log_internal_errors(false).init();
    }
    let start = Instant::now();
    let (plan, files) = inputs::load(path, &options.plan, process.leads())?;
    let output = options.output.as_ref().filter(|_| process.leads());
    let output = output.map(|output| Output::new(output, path, &files)).transpose()?;
    let parse_ms = milliseconds(start);

    let progress = Progress::new(if options.plan.tune { "compiling and tuning" } else { "planning and compiling" });
    let start = Instant::now();
    let device = process.device(&options.device)?;
    let (context_ms, start) = (milliseconds(start), Instant::now());
    let mut run = process.allocate(&plan, &device)?;
    let prepare_ms = parse_ms + milliseconds(start);
    drop(progress);

    let entries = options.entry.iter().map(|name| run.entry(name)).collect::<Result<Vec<_>, _>>()?;
    let (progress, start) = (Progress::new("loading inputs"), Instant::now());
    run.ready(&entries)?;
    run.load_inputs()?;
    let load_ms = milliseconds(start);
    drop(progress);

    let inputs = run.inputs().map(|input| Ok(Input::new(input, run.origin(&input.name)?)));
    let inputs = inputs.collect::<Result<Vec<_>, Error>>()?;
    let loaded: Vec<_> = inputs.iter().filter(|input| input.from.is_some()).map(|input| input.name.clone()).collect();
    let shown = results(&run, &entries)?;
    let resumable = run.entries().any(|entry| !entry.carries.is_empty());
    let saved = distinct(shown.iter().chain(loaded.iter().filter(|_| resumable)));
    output.iter().try_for_each(|output| output.accepts(&saved, resumable))?;
    let reference = options.check.then(|| check::reference(&plan, &mut run, &loaded, options)).transpose()?;
    process.all_well()?;

    let start = Instant::now();
    progress::replay("replaying", &mut run, &entries, options.replays.get())?;
    let replay_ms = milliseconds(start);
    let mut failure = run.take_failure()?;

    let (progress, start) = (Progress::new("reading outputs"), Instant::now());
    let mut outputs = Vec::new();
    let mut read = |name: &str| {
        let array = process.read(&mut run, name)?;
        outputs.extend(shown.iter().any(|shown| shown == name).then(|| View::new(name, &array)));
        Ok(array)
    };
    let names = if options.output.is_some() { &saved } else { &shown };
    let wrote = match &output {
        Some(output) => Some(output.write(names, failure.is_some(), read)?.display().to_string()),
        None => names.iter().try_for_each(|name| read(name).map(drop)).map(|()| None)?,
    };
    let save_ms = milliseconds(start);
    if let Some(mut reference) = reference {
        for view in &mut outputs {
            view.check = Some(check::distance(&run.read_array(&view.name)?, &reference.read_array(&view.name)?));
        }
    }
    drop(progress);

    // Timing comes last, so that what is shown and saved is the same as without it.
    let progress = Progress::new("timing");
    let timing = bench.map(|profile| bench::measure(&mut run, &entries, profile)).transpose()?;
    failure = failure.or(run.take_failure()?);
    drop(progress);

    let schedule = run.schedule();
    let report = Report {
        backend: if run.gpu().is_some() { "cuda" } else { "cpu" },
        device: run.gpu().map_or_else(cpu_threads, |gpu| gpu.name().into()),
        fallback: run.fallback(),
        replanned: run.replanned(),
        sizes: run.sizes().iter().cloned().collect(),
        sharded: process.share(),
        entries: &options.entry,
        replays: options.replays.get(),
        launches: entries.iter().flat_map(|&entry| run.program(entry)).map(|program| program.launches.len()).sum(),
        workspace: schedule.memory.workspace,
        concessions: &schedule.memory.concessions,
        trials: run.trials(),
        failure: failure.as_ref(),
        inputs,
        outputs,
        wrote,
        context_ms,
        prepare_ms,
        load_ms,
        replay_ms,
        save_ms,
        timing,
    };
    if process.leads() {
        print(if options.json { json(&report) } else { report.to_string() })?;
    }
    failure.map_or(Ok(()), |failure| Err(Error::from(failure).into()))
}

/// The names of what these entries write: their outputs, and then the inputs that they carry.
fn results(run: &Run, entries: &[Entry]) -> Result<Vec<String>, Error> {
    let signatures = entries.iter().map(|&entry| Ok(&run.program(entry)?.signature));
    let signatures = signatures.collect::<Result<Vec<&Signature>, Error>>()?;
    let outputs = signatures.iter().flat_map(|signature| &signature.outputs);
    let carries = signatures.iter().flat_map(|signature| &signature.carries);
    Ok(distinct(outputs.chain(carries).map(|buffer: &BufferId| &run.schedule().buffers[buffer.0].name)))
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|&name| seen.insert(name)).cloned().collect()
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}
