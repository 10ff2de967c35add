//! A schedule for scripts.

use serde_json::{Map, Value, json};

use super::*;
use crate::schedule::Part;

/// Launches, their dependencies and the memory map, as JSON.
pub fn json(schedule: &Schedule) -> String {
    let entries: Map<String, Value> =
        schedule.programs.iter().map(|program| (program.signature.name.clone(), entry(schedule, program))).collect();
    format!("{:#}", json!({ "target": target_name(&schedule.target), "entries": entries, "memory": schedule.memory }))
}

fn entry(schedule: &Schedule, program: &Program) -> Value {
    let resident = |Resident { id, buffer, offset, launches, is_scratch }: Resident| {
        json!({
            "name": buffer_name(schedule, id),
            "dtype": buffer.ty.dtype.name(),
            "shape": buffer.ty.shape,
            "offset": offset,
            "bytes": buffer.bytes(),
            "launches": launches,
            "scratch": is_scratch,
        })
    };
    json!({
        "launches": Value::from_iter(program.launches.iter().map(|each| launch(schedule, each))),
        "parts": parts(&program.parts),
        "arena": Value::from_iter(residents(schedule, program).into_iter().map(resident)),
    })
}

fn parts(list: &[Part]) -> Value {
    let part = |part: &Part| match part {
        Part::Launches(range) => json!({ "launches": range }),
        Part::Loop { body, passes, condition, .. } => {
            json!({ "passes": passes, "conditional": condition.is_some(), "parts": parts(body) })
        }
    };
    list.iter().map(part).collect()
}

fn launch(schedule: &Schedule, launch: &Launch) -> Value {
    let names = |ids: Vec<BufferId>| Value::from_iter(ids.into_iter().map(|id| buffer_name(schedule, id)));
    json!({
        "steps": step_names(schedule, launch),
        "after": launch.after,
        "engine": engine_name(&launch.engine),
        "team": if let Engine::Teams(teams) = &launch.engine { Some(teams.threads) } else { None },
        "geometry": launch.engine.geometry(),
        "batch": launch.kernel.batch,
        "stages": Value::from_iter(launch.kernel.stages.iter().map(|stage| action_name(stage.action))),
        "reads": names(launch.reads()),
        "writes": names(launch.writes()),
        "floor": floor(schedule, launch),
    })
}
