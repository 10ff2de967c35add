//! What a run prints, as text or as JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use executor::{Array, Complex64, Dtype, Failure, Trial, Type};
use planner::Buffer;
use planner::explain::Bytes;
use rayon::prelude::*;
use serde::Serialize;

use super::bench::{LaunchTiming, Timing};
use super::check::Distance;

/// Arrays of at most this many elements are shown whole.
const WHOLE: usize = 16;

#[derive(Debug, Serialize)]
pub struct Report<'a> {
    pub backend: &'static str,
    pub device: String,
    pub fallback: Option<&'a str>,
    pub replanned: Option<&'a str>,
    pub sizes: BTreeMap<String, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharded: Option<String>,
    pub entries: &'a [String],
    pub replays: u64,
    pub launches: usize,
    pub workspace: usize,
    pub concessions: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub trials: &'a [Trial],
    pub inputs: Vec<Input>,
    pub outputs: Vec<View>,
    pub failure: Option<&'a Failure>,
    pub wrote: Option<String>,
    pub context_ms: f64,
    /// Parsing, planning, compiling, allocating and capturing.
    pub prepare_ms: f64,
    pub load_ms: f64,
    pub replay_ms: f64,
    /// Reading the outputs, and writing any file.
    pub save_ms: f64,
    #[serde(flatten)]
    pub timing: Option<Timing>,
}

#[derive(Debug, Serialize)]
pub struct Input {
    pub name: String,
    dtype: &'static str,
    shape: Vec<usize>,
    /// Absent if it has no value, and nothing reads it.
    pub from: Option<String>,
}

impl Input {
    pub fn new(buffer: &Buffer, from: Option<String>) -> Self {
        Self { name: buffer.name.clone(), dtype: buffer.ty.dtype.name(), shape: buffer.ty.shape.clone(), from }
    }
}

/// A short view of an array.
#[derive(Debug, Serialize)]
pub struct View {
    pub name: String,
    dtype: &'static str,
    shape: Vec<usize>,
    /// All its elements if they are few, or else the first and the last.
    preview: String,
    not_finite: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Distance>,
}

impl View {
    pub fn new(name: &str, array: &Array) -> Self {
        let Type { dtype, shape } = array.ty();
        let count = array.ty().elements();
        let element = |position| element(array.get(position), *dtype);
        let preview = match count {
            0 => "[]".into(),
            1..=WHOLE => shape
                .iter()
                .rev()
                .fold((0..count).map(element).collect(), |parts: Vec<_>, &length| {
                    parts.chunks(length).map(|row| format!("[{}]", row.join(", "))).collect()
                })
                .concat(),
            _ => {
                let first: Vec<_> = (0..if dtype.is_complex() { 2 } else { 4 }).map(element).collect();
                format!("[{}, ..., {}]", first.join(", "), element(count - 1))
            }
        };
        Self {
            name: name.into(),
            dtype: dtype.name(),
            shape: shape.clone(),
            preview,
            not_finite: not_finite(array),
            check: None,
        }
    }
}

fn not_finite(array: &Array) -> usize {
    fn count<T: bytemuck::Pod + Sync>(array: &Array, is_finite: impl Fn(T) -> bool + Sync) -> usize {
        let pieces = bytemuck::cast_slice(array.bytes()).par_chunks(1 << 16);
        pieces.map(|piece| piece.iter().filter(|&&element| !is_finite(element)).count()).sum()
    }
    match array.ty().dtype {
        Dtype::Bool | Dtype::I32 | Dtype::I64 => 0,
        Dtype::F16 => count(array, executor::f16::is_finite),
        Dtype::F32 => count(array, f32::is_finite),
        Dtype::F64 => count(array, f64::is_finite),
        Dtype::Cf32 => count(array, executor::Complex32::is_finite),
        Dtype::Cf64 => count(array, Complex64::is_finite),
    }
}

fn element(value: Complex64, dtype: Dtype) -> String {
    match dtype {
        Dtype::Bool => (value.re != 0.0).to_string(),
        Dtype::I32 | Dtype::I64 => value.re.to_string(),
        _ if dtype.is_complex() => {
            format!("{}{}{}j", digits(value.re, 6), if value.im < 0.0 { '-' } else { '+' }, digits(value.im.abs(), 6))
        }
        _ => digits(value.re, 6),
    }
}

/// A number rounded to this many significant digits.
fn digits(number: f64, count: usize) -> String {
    let rounded = format!("{number:.*e}", count - 1).parse().unwrap_or(number);
    if rounded == 0.0 || (1e-3..1e7).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}

fn time(us: f64) -> String {
    match us {
        ..1e3 => format!("{} µs", digits(us, 3)),
        ..1e6 => format!("{} ms", digits(us / 1e3, 3)),
        _ => format!("{} s", digits(us / 1e6, 3)),
    }
}

/// Indented rows, with their columns aligned.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        writeln!(f, "\n{title}")?;
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        writeln!(f, "{}", line.trim_end())
    })
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "back end   {}: {}", self.backend, self.device)?;
        self.fallback.iter().try_for_each(|reason| writeln!(f, "           not the GPU: {reason}"))?;
        self.replanned.iter().try_for_each(|reason| writeln!(f, "           planned again, since {reason}"))?;
        if !self.sizes.is_empty() {
            let sizes: Vec<_> = self.sizes.iter().map(|(name, value)| format!("{name} = {value}")).collect();
            writeln!(f, "sizes      {}", sizes.join(", "))?;
        }
        self.sharded.iter().try_for_each(|how| writeln!(f, "sharded    {how}; inputs and workspace are rank 0's"))?;
        let (launches, workspace) = (self.launches, Bytes(self.workspace));
        let plural = if launches == 1 { "" } else { "es" };
        writeln!(
            f,
            "prepared   {launches} launch{plural} and {workspace} of workspace, in {}",
            time(self.prepare_ms * 1e3)
        )?;
        self.concessions.iter().try_for_each(|concession| writeln!(f, "           to fit in memory: {concession}"))?;
        let times = if self.replays == 1 { "once".into() } else { format!("{} times", self.replays) };
        writeln!(f, "replayed   {} {times}, in {}", self.entries.join(", "), time(self.replay_ms * 1e3))?;
        self.wrote.iter().try_for_each(|path| writeln!(f, "wrote      {path}"))?;

        let trials = self.trials.iter().map(|trial| [trial.name.clone(), time(trial.us)]);
        table(f, "tuned, with the choice first", trials)?;
        let inputs = self.inputs.iter().map(|Input { name, dtype, shape, from }| {
            let from = from.as_ref().map_or("not supplied, and not read".into(), |from| format!("from {from}"));
            [name.clone(), format!("{dtype}{shape:?}"), from]
        });
        table(f, "inputs", inputs)?;
        let outputs = self.outputs.iter().map(|View { name, dtype, shape, preview, not_finite, .. }| {
            let warning = if *not_finite > 0 { format!("  ({not_finite} not finite)") } else { String::new() };
            [name.clone(), format!("{dtype}{shape:?}"), format!("{preview}{warning}")]
        });
        table(f, "outputs", outputs)?;
        let distances = self.outputs.iter().filter_map(|view| {
            let Distance { absolute, relative, mismatched } = view.check.as_ref()?;
            let warning = if *mismatched > 0 { format!("{mismatched} DIFFER in being finite") } else { String::new() };
            Some([view.name.clone(), format!("{absolute:.1e} absolute"), format!("{relative:.1e} relative"), warning])
        });
        table(f, "largest distance from the plan as written, in double precision", distances)?;
        self.timing.iter().try_for_each(|timing| timing.fmt(f))
    }
}

impl Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread =
            format!("{} to {} over bursts of {}", time(self.min_us), time(self.max_us), self.replays_per_burst);
        let rows = [
            ["per replay".into(), time(self.us), spread],
            ["launch to sync".into(), time(self.launch_to_sync_us), String::new()],
        ];
        table(f, "median time", rows.into_iter())?;
        if self.profile.is_empty() {
            return Ok(());
        }
        let header = ["launch", "engine", "passes", "time", "GB/s", "GFLOP/s", "over floor", "steps"].map(String::from);
        let rows = self.profile.iter().map(
            |LaunchTiming { entry, launch, steps, engine, us, passes, bytes, flops, floor_us }| {
                let over = floor_us
                    .filter(|&floor| floor > 0.0)
                    .map_or("-".into(), |floor| format!("{}×", digits(us / floor, 2)));
                let rate = |amount: f64| digits(amount / us / 1e3, 3);
                [
                    format!("{entry} {launch}"),
                    engine.to_string(),
                    passes.to_string(),
                    time(*us),
                    rate(*bytes),
                    rate(*flops),
                    over,
                    steps.join(", "),
                ]
            },
        );
        table(f, "launches, run one at a time", [header].into_iter().chain(rows))
    }
}
