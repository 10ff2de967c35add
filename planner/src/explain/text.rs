//! A schedule for a terminal.

use super::*;
use crate::schedule::{Part, Stage, StagePlacement};

/// Launches, their dependencies and the memory map, for a terminal.
pub fn text(schedule: &Schedule) -> String {
    let mut lines = vec![format!("target {}", target_name(&schedule.target)), memory_summary(schedule)];
    lines.extend(schedule.memory.concessions.iter().map(|concession| format!("to fit the budget, {concession}")));
    for program in &schedule.programs {
        let count = program.launches.len();
        let plural = if count == 1 { "" } else { "es" };
        lines.extend([String::new(), format!("entry {}: {count} launch{plural}", program.signature.name)]);
        parts(schedule, program, &program.parts, "  ", &mut lines);
        memory_map(schedule, program, &mut lines);
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn parts(schedule: &Schedule, program: &Program, list: &[Part], indent: &str, lines: &mut Vec<String>) {
    for (at, part) in list.iter().enumerate() {
        match part {
            Part::Launches(range) => {
                lines.extend((at > 0).then(|| format!("{indent}then")));
                let described = range.clone().flat_map(|at| describe(schedule, at, &program.launches[at]));
                lines.extend(described.map(|line| format!("{indent}{line}")));
            }
            Part::Loop { body, passes, condition, .. } => {
                lines.push(format!("{indent}{}", loop_name(*passes, *condition)));
                parts(schedule, program, body, &format!("{indent}| "), lines);
            }
        }
    }
}

fn describe(schedule: &Schedule, at: usize, launch: &Launch) -> Vec<String> {
    let names = |ids: Vec<BufferId>| join(ids.into_iter().map(|id| buffer_name(schedule, id)));
    let stage = |(at, stage): (usize, &Stage)| {
        let operands = join(stage.operands.iter().map(|operand| operand.ty()));
        let team = match &launch.engine {
            Engine::Teams(teams) if teams.threads > 1 && stage.action.item_rank() == 2 => {
                let StagePlacement { rows, columns, panels, .. } = teams.stages[at];
                format!(" on {rows}x{columns}{}", if panels { " by panels" } else { "" })
            }
            _ => String::new(),
        };
        format!("{}({operands}){team}", action_name(stage.action))
    };
    let stages: Vec<String> = launch.kernel.stages.iter().enumerate().map(stage).collect();
    let mut rows = vec![("after", join(&launch.after)), ("engine", engine(launch))];
    rows.push(("batch", format!("{:?}", launch.kernel.batch)));
    rows.extend(
        stages.chunks(3).enumerate().map(|(line, stages)| (if line == 0 { "stages" } else { "" }, join(stages))),
    );
    rows.extend([("reads", names(launch.reads())), ("writes", names(launch.writes()))]);
    let rows = rows.into_iter().filter(|row| !row.1.is_empty()).map(|(key, value)| format!("     {key:<7}{value}"));
    std::iter::once(format!("{at:<4} {}", join(step_names(schedule, launch)))).chain(rows).collect()
}

fn engine(launch: &Launch) -> String {
    let kind = match &launch.engine {
        Engine::Teams(teams) => format!("teams of {}", teams.threads),
        Engine::Vendor(vendor) if vendor.batched => "vendor, one batched call".to_owned(),
        Engine::Vendor(_) => "vendor, a call for each item".to_owned(),
        other => engine_name(other).to_owned(),
    };
    let Some(geometry) = launch.engine.geometry() else { return kind };
    format!(
        "{kind}, {} blocks of {} threads, {} shared",
        geometry.blocks,
        geometry.threads,
        Bytes(geometry.shared_bytes)
    )
}

fn memory_map(schedule: &Schedule, program: &Program, lines: &mut Vec<String>) {
    let residents = residents(schedule, program);
    if !residents.is_empty() {
        lines.extend([String::new(), format!("  {:>12}  {:>11}  {:<11} buffer", "offset", "size", "launches")]);
    }
    for resident @ Resident { id, buffer, offset, launches, .. } in &residents {
        let (size, during) = (Bytes(buffer.bytes()), format!("{} to {}", launches.start, launches.end - 1));
        lines.push(format!(
            "  {offset:>12}  {size:>11}  {during:<11} {} {}",
            buffer_name(schedule, *id),
            resident.contents()
        ));
    }
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
