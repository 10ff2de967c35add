//! The command line's grammar.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use executor::Dtype;

/// Compiles a plan of dense linear algebra, and replays it as a CUDA graph or on the CPU.
#[derive(Debug, Parser)]
#[command(name = "laplan", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true, args_override_self = true)]
#[command(
    after_help = "Exit status: 0; 1 for a fault in the plan, a file or the device; 2 for usage; 3 if an item failed."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// A plan in RON, or a prebuilt plan.
    #[arg(required = true)]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Replays a plan and shows its outputs, as `laplan PLAN` does.
    Run {
        /// A plan in RON, or a prebuilt plan.
        plan: PathBuf,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Shows a plan's launches, their dependencies and its memory map.
    Explain {
        /// A plan in RON, or a prebuilt plan.
        plan: PathBuf,
        #[command(flatten)]
        options: ExplainOptions,
    },
    /// Runs a plan, and then times its replays.
    Bench {
        /// A plan in RON, or a prebuilt plan.
        plan: PathBuf,
        /// Also time each launch, beside the least time that it could take.
        #[arg(long)]
        profile: bool,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Makes a prebuilt plan, which starts without planning or NVRTC.
    Build {
        /// A plan in RON, or a prebuilt plan.
        plan: PathBuf,
        #[command(flatten)]
        options: BuildOptions,
    },
    /// Lists the GPUs and CUDA libraries found, and how to get what is missing.
    Doctor {
        /// Print the report as JSON.
        #[arg(long)]
        json: bool,
    },
}

/// What every command that takes a plan may change in it.
#[derive(Debug, Args)]
pub struct PlanOptions {
    /// Set a size, as in n=128.
    #[arg(long, value_name = "NAME=N", value_parser = size, value_delimiter = ',')]
    pub size: Vec<(String, usize)>,
    /// Set the dtype of inputs that name none: f16, f32, f64, cf32, cf64, i32 or bool.
    #[arg(long)]
    pub dtype: Option<Dtype>,
    /// Supply inputs, as in a=a.npy, a=a.mtx, mu=0.3 or all.npz. A later one wins.
    #[arg(short, long, value_name = "[NAME=]FILE")]
    pub input: Vec<String>,
    /// A budget for workspace, as in 2GiB [default: what the device has free]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub memory: Option<usize>,
    /// For matrices too large for one multiprocessor: Laplan's blocked kernels, or the vendor's calls [default: by rule]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    pub blocked: Option<bool>,
    /// Time the candidate teams and algorithms on the GPU, and take the fastest. The choice is cached.
    #[arg(long)]
    pub tune: bool,
    /// Report the first step that reads or writes a NaN or an infinity.
    #[arg(long)]
    pub check_numerics: bool,
}

#[derive(Debug, Args)]
pub struct DeviceOptions {
    /// Where to run. `auto` takes the GPU when it can, and otherwise says why not.
    #[arg(long, value_enum, default_value_t = Backend::Auto)]
    pub backend: Backend,
    /// The number of the GPU.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub device: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Backend {
    Auto,
    Cuda,
    Cpu,
}

#[derive(Debug, Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub plan: PlanOptions,
    #[command(flatten)]
    pub device: DeviceOptions,
    /// Write every output to an .npz file, with the inputs too if the plan has a carry, or the only one to an .npy.
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replay these entries in order.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "main")]
    pub entry: Vec<String>,
    /// Replay them this many times over.
    #[arg(long, value_name = "N", default_value = "1")]
    pub replays: NonZeroU64,
    /// Show each output's distance from the plan evaluated as written, on the CPU in double precision.
    #[arg(long)]
    pub check: bool,
    /// Under mpirun, share the items of this size among the ranks.
    #[arg(long, value_name = "SIZE", conflicts_with_all = ["check", "tune"])]
    pub shard: Option<String>,
    /// Log each launch to standard error.
    #[arg(long)]
    pub trace: bool,
    /// Print the report as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct ExplainOptions {
    #[command(flatten)]
    pub plan: PlanOptions,
    #[command(flatten)]
    pub device: DeviceOptions,
    /// Plan for a GPU that need not be there, as in sm_90.
    #[arg(long, conflicts_with_all = ["backend", "device"])]
    pub target: Option<String>,
    /// Print it as JSON.
    #[arg(long)]
    pub json: bool,
    /// Print it in Graphviz's language.
    #[arg(long, conflicts_with = "json")]
    pub dot: bool,
    /// Draw it in a file.
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct BuildOptions {
    #[command(flatten)]
    pub plan: PlanOptions,
    /// The file to write.
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The GPUs to compile for, as in sm_80,sm_90 [default: this machine's, or sm_90 if it has none]
    #[arg(long, value_name = "TARGETS", value_delimiter = ',')]
    pub target: Vec<String>,
}

fn size(text: &str) -> Result<(String, usize), String> {
    let (name, value) = text.split_once('=').ok_or("expected a name and a value, as in n=128")?;
    let value = value.trim().replace('_', "").parse().map_err(|error| format!("expected a whole number: {error}"))?;
    Ok((name.trim().into(), value))
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let expected = "expected a number and a unit, as in 512MiB or 1.5GB";
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_lowercase();
    let (prefix, base) = match unit.strip_suffix("ib") {
        Some(prefix) => (prefix, 1024_f64),
        None => unit.strip_suffix('b').map_or((&unit[..], 1024.0), |prefix| (prefix, 1000.0)),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix).ok_or(expected)?;
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or(expected)?;
    Ok((number * base.powi(power as i32)) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_take_binary_and_decimal_units() {
        for (text, expected) in [("2GiB", 2 << 30), ("1.5 MB", 1_500_000), ("64k", 65536), ("1e3", 1000), ("7B", 7)] {
            assert_eq!(bytes(text), Ok(expected), "{text}");
        }
        assert!(["", "GiB", "-1", "2 apples", "NaN"].iter().all(|text| bytes(text).is_err()));
    }
}
