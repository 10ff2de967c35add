//! The commands, and their exit statuses.

mod arguments;
mod bench;
mod check;
mod inputs;
#[cfg(unix)]
mod interrupt;
mod output;
mod progress;
mod report;
mod run;
#[cfg(feature = "mpi")]
mod shard;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use arguments::{Arguments, Backend, BuildOptions, Command, DeviceOptions, ExplainOptions};
use clap::Parser;
use executor::{Device, Error, cuda};
use planner::explain;

/// Why a command stopped.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Library(#[from] Error),
    /// Arguments that parse, and do not suit the plan or its files.
    #[error("{0}")]
    Argument(String),
}

pub fn main() -> ExitCode {
    let Arguments { command, plan, run } = Arguments::parse();
    let result = match command.unwrap_or(Command::Run { plan: plan.unwrap_or_default(), run }) {
        Command::Run { plan, run } => match &run.shard {
            None => run::run(&plan, &run, None, &run::Alone),
            #[cfg(feature = "mpi")]
            Some(size) => return shard::main(&plan, &run, size),
            #[cfg(not(feature = "mpi"))]
            Some(_) => Err(Fault::Argument(
                "--shard needs MPI: install Open MPI and libclang, and build with `cargo install --path executor \
                 --features mpi`"
                    .into(),
            )),
        },
        Command::Bench { run, .. } if run.shard.is_some() => Err(Fault::Argument("bench does not take --shard".into())),
        Command::Bench { plan, profile, run } => run::run(&plan, &run, Some(profile), &run::Alone),
        Command::Explain { plan, options } => explain(&plan, &options),
        Command::Build { plan, options } => build(&plan, &options),
        Command::Doctor { json: true } => print(json(&cuda::diagnose())),
        Command::Doctor { json: false } => {
            print(format!("CPU           ok       {}\n{}", cpu_threads(), cuda::diagnose()))
        }
    };
    result.map_or_else(|fault| fault.report(""), |()| ExitCode::SUCCESS)
}

impl Fault {
    fn status(&self) -> u8 {
        if matches!(self, Self::Library(Error::Failed(_))) { 3 } else { 1 }
    }

    /// Prints it after `whose`, with any cure.
    fn report(&self, whose: &str) -> ExitCode {
        let message = self.to_string();
        warn("error", format!("{whose}{}", message.strip_prefix("error: ").unwrap_or(&message)));
        match self {
            Fault::Library(Error::Missing(input) | Error::StillRandom { input, .. }) => {
                warn("help", format!("pass --input {input}=FILE, or --input {input}=NUMBER to fill it"));
            }
            Fault::Library(Error::NotKept { entry, keeper, .. }) => {
                warn("help", format!("pass --entry {keeper},{entry}"))
            }
            Fault::Library(Error::Cuda(_)) => {
                warn("help", "`laplan doctor` lists what was found; --backend cpu needs no GPU")
            }
            _ => {}
        }
        self.status().into()
    }
}

fn explain(path: &Path, options: &ExplainOptions) -> Result<(), Fault> {
    let (plan, files) = inputs::load(path, &options.plan, true)?;
    let schedule = match &options.target {
        Some(target) => plan.schedule_for(target)?,
        None => {
            let device = options.device.open()?;
            if let Device::Auto(Err(reason)) = &device {
                warn("note", format!("planned for the CPU: {reason}"));
                warn("help", "--target sm_90 plans for a GPU that is not there");
            }
            plan.schedule(&device)?
        }
    };
    if let Some(svg) = &options.svg {
        let file = output::create(svg, files.iter().map(AsRef::as_ref).chain([path]))?;
        file.write(|file| file.write_all(explain::svg(&schedule).as_bytes()))?;
    }
    match options {
        ExplainOptions { json: true, .. } => print(explain::json(&schedule)),
        ExplainOptions { dot: true, .. } => print(explain::dot(&schedule)),
        ExplainOptions { svg: Some(path), .. } => print(format!("wrote {}", path.display())),
        _ => print(explain::text(&schedule)),
    }
}

fn build(path: &Path, options: &BuildOptions) -> Result<(), Fault> {
    let (plan, files) = inputs::load(path, &options.plan, true)?;
    let file = output::create(&options.output, files.iter().map(AsRef::as_ref).chain([path]))?;
    let mut targets = options.target.clone();
    if targets.is_empty() {
        targets.push(format!("sm_{}", cuda::Gpu::open(0).map_or(90, |gpu| gpu.facts().architecture)));
    }
    let progress = progress::Progress::new(if options.plan.tune { "compiling and tuning" } else { "compiling" });
    let bytes = plan.build(&targets.iter().map(String::as_str).collect::<Vec<_>>())?;
    drop(progress);
    file.write(|file| file.write_all(&bytes))?;
    let size = explain::Bytes(bytes.len());
    print(format!("wrote {} for {} ({size})", options.output.display(), targets.join(", ")))
}

impl DeviceOptions {
    fn open(&self) -> Result<Device, Error> {
        match self.backend {
            Backend::Auto => Ok(Device::auto(self.device)),
            Backend::Cuda => Device::cuda(self.device),
            Backend::Cpu => Ok(Device::Cpu),
        }
    }
}

fn cpu_threads() -> String {
    let threads = rayon::current_num_threads();
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}

fn json(report: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(report).expect("reports have only text for keys")
}

/// Prints to standard output. A reader that has left, as `head` does, is no fault.
fn print(text: String) -> Result<(), Fault> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::writing(Path::new("standard output"))(error).into())
        }
        _ => Ok(()),
    }
}

/// Prints to standard error. If that fails, there is nowhere left to say so.
fn warn(level: &str, text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{level}: {}", text.as_ref().trim_end());
}
