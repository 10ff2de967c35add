//! A verified schedule as people and scripts read it.

mod diagram;
mod floor;
mod json;
mod svg;
#[cfg(test)]
mod tests;
mod text;

use std::ops::Range;

pub use diagram::dot;
pub use floor::{Floor, floor};
pub use json::json;
pub use svg::svg;
pub use text::text;

use crate::schedule::{Engine, Launch, Program, Schedule};
use crate::{Action, Buffer, BufferId, Fold, Home, Target};

/// A size, shown in binary units.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl std::fmt::Display for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&match self.0.max(1).ilog2() / 10 {
            0 => format!("{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
                format!("{:.2} {unit}", self.0 as f64 / (1_u64 << (10 * power)) as f64)
            }
        })
    }
}

/// A buffer in the arena, while one program runs.
struct Resident<'a> {
    id: BufferId,
    buffer: &'a Buffer,
    offset: usize,
    /// The launches during which it keeps its bytes.
    launches: Range<usize>,
    /// Whether it is a launch's own workspace.
    is_scratch: bool,
}

impl Resident<'_> {
    /// What it holds, in a word.
    fn contents(&self) -> String {
        if self.is_scratch { "scratch".to_owned() } else { self.buffer.ty.to_string() }
    }
}

/// A program's part of the memory map, by offset and then by time.
fn residents<'a>(schedule: &'a Schedule, program: &Program) -> Vec<Resident<'a>> {
    let place = |(id, launches): (BufferId, Range<usize>)| {
        let (buffer, is_scratch) = (&schedule.buffers[id.0], program.launches[launches.start].scratch == Some(id));
        let Home::Arena(offset) = buffer.home else { return None };
        Some(Resident { id, buffer, offset, launches, is_scratch })
    };
    let mut residents: Vec<Resident> =
        crate::memory::residents(schedule, program).into_iter().filter_map(place).collect();
    residents.sort_by_key(|resident| (resident.offset, resident.launches.start));
    residents
}

/// A user's text on one line, with whatever does not print spelled out.
fn printable(name: &str) -> String {
    name.chars().fold(String::with_capacity(name.len()), |mut line, c| {
        if matches!(c, ' '..='~') {
            line.push(c)
        } else {
            line.extend(c.escape_debug())
        }
        line
    })
}

fn step_names<'a>(schedule: &'a Schedule, launch: &Launch) -> Vec<&'a str> {
    launch.steps.iter().map(|step| &schedule.steps[step.0].name[..]).collect()
}

/// A buffer's name, with its number if it is workspace, where names repeat.
fn buffer_name(schedule: &Schedule, id: BufferId) -> String {
    let Buffer { name, home, .. } = &schedule.buffers[id.0];
    if let Home::Arena(_) = home { format!("{name}#{}", id.0) } else { name.clone() }
}

fn target_name(target: &Target) -> String {
    match target {
        Target::Cpu => "cpu".to_owned(),
        Target::Cuda(gpu) => format!("sm_{}", gpu.architecture),
    }
}

fn engine_name(engine: &Engine) -> &'static str {
    match engine {
        Engine::Host => "host",
        Engine::Teams(_) => "teams",
        Engine::Grid(grid) if grid.blocked.is_some() => "blocked",
        Engine::Grid(_) => "grid",
        Engine::Vendor(_) => "vendor",
    }
}

fn action_name(action: Action) -> &'static str {
    match action {
        Action::Copy => "map",
        Action::Reduce { fold: Fold::Sum, .. } => "sum",
        Action::Reduce { fold: Fold::Max, .. } => "max",
        Action::Reduce { fold: Fold::Min, .. } => "min",
        Action::Product => "product",
        Action::Lauum => "lauum",
        Action::Getrf { .. } => "getrf",
        Action::Invert => "invert",
        Action::Order => "order",
        Action::Potrf => "potrf",
        Action::Solve { .. } => "solve",
        Action::LogProduct => "log-product",
        Action::Svd => "svd",
        Action::Eigh => "eigh",
        Action::Qr { .. } => "qr",
        Action::Report(_) => "report",
    }
}

fn loop_name(passes: usize, condition: Option<BufferId>) -> String {
    if condition.is_some() {
        format!("repeat while true, at most {passes} times")
    } else {
        format!("repeat {passes} times")
    }
}

fn memory_summary(schedule: &Schedule) -> String {
    let memory = &schedule.memory;
    let [workspace, bound, unshared] = [memory.workspace, memory.lower_bound, memory.without_reuse].map(Bytes);
    format!("workspace {workspace} (lower bound {bound}, without reuse {unshared})")
}
