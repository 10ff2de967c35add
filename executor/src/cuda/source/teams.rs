//! The body of a kernel in which a team owns each item: its stages in turn, with the crew in step between them.

use std::fmt::Write;

use planner::schedule::{Formula, Place, Stage, StagePlacement, Teams, Term};
use planner::{Action, Fold, Function, Layout, Variable, count};

use super::formula::{Scope, constant};
use super::position::Position;
use super::{Context, c_type, routine};

pub fn body(context: &Context, teams: &Teams) -> String {
    let kernel = &context.launch.kernel;
    let crews = teams.geometry.threads / teams.threads.max(32);
    let (item_type, items) = (context.item_type(), kernel.items());
    let mut text = format!(
        "    const Crew<{}, {}, {crews}, {item_type}> crew({items}u, {});\n",
        teams.threads, teams.crew_items, teams.crew_bytes
    );
    for (at, (ty, tile)) in kernel.tiles.iter().zip(&teams.tiles).enumerate() {
        _ = writeln!(text, "    const auto t{at} = ({}*)(crew.shared + {});", c_type(ty.dtype), tile.offset);
    }
    text += "    const auto team = crew.team();\n    const unsigned slot = crew.team_slot();\n    const auto item = crew.item(slot);\n";
    if teams.prefetch_items > 0 {
        kernel.stages.iter().for_each(|stage| text.extend(prefetches(context, stage, teams.prefetch_items)));
    }
    let stages = kernel.stages.iter().zip(&teams.stages).map(|(stage, placement)| match stage.action {
        Action::Copy | Action::Report(_) => copy(context, stage),
        Action::Reduce { fold, axes } => reduce(context, stage, fold, axes, placement.rows),
        _ => {
            let StagePlacement { rows, columns, scratch_offset, scratch_bytes } = *placement;
            let first = format!("team, crew.shared + {scratch_offset} + slot * {scratch_bytes}");
            routine::call(context, stage, false, &[rows, columns], &first)
        }
    });
    format!("{text}    {}\n", stages.collect::<Vec<_>>().join("\n    team.sync();\n    "))
}

/// The scope of a stage's operand, with `e` counting through the item's axes below `end` in the order that suits
/// memory: that of the buffer written, or else of the largest one read.
fn scope<'a>(context: &'a Context, stage: &'a Stage, end: usize) -> Scope<'a> {
    let (batch, buffers, operand) = (&context.launch.kernel.batch, &context.schedule.buffers, &stage.operands[0]);
    let lengths = [&batch[..], &operand.shape].concat();
    let order = match (stage.results.first().copied().flatten(), &stage.window) {
        (Some(Place::Buffer(id)), Some(window)) => buffers[id.0].layout.offset(window).order(),
        (Some(Place::Buffer(id)), None) => buffers[id.0].layout.order(&lengths[..end]),
        _ => operand.memory_order(batch, buffers).unwrap_or_default(),
    };
    let mut axes: Vec<usize> = (batch.len()..end).collect();
    if axes.iter().all(|axis| lengths[*axis] == 1 || order.contains(axis)) {
        axes.sort_by_key(|axis| order.iter().position(|other| other == axis));
    }
    let position = Position::new(lengths).counting("item", 0..batch.len()).counting("e", axes);
    Scope { context, position, formula: Some(operand) }
}

const ITEM: &str = "const auto item = crew.item(slot);";

/// The function that stores `x` as element `e` of a stage's result, which has the first `rank` axes of the scope.
fn store(scope: &Scope, stage: &Stage, rank: usize) -> String {
    let statement = match (stage.action, stage.results.first().copied().flatten(), &stage.window) {
        (Action::Report(step), ..) => {
            let shape = &scope.position.lengths;
            let number = scope.index(&Layout::row_major(shape).offset(&planner::Affine::identity(shape)));
            format!("if (x && crew.has(slot)) report(status, part, {}, {number}, x);", step.0)
        }
        (_, Some(place), Some(window)) => {
            format!("{}if (crew.has(slot)) {} = x;", scope.terms(), scope.element(place, window))
        }
        (_, Some(place @ Place::Buffer(_)), None) => format!("if (crew.has(slot)) {} = x;", scope.result(place, rank)),
        (_, Some(place), None) => format!("{} = x;", scope.result(place, rank)),
        (_, None, _) => String::new(),
    };
    format!("[&](unsigned slot, unsigned e, {} x) {{ {ITEM} {statement} }}", c_type(stage.operands[0].dtype()))
}

fn copy(context: &Context, stage: &Stage) -> String {
    let operand = &stage.operands[0];
    let rank = context.launch.kernel.batch.len() + operand.shape.len();
    let scope = scope(context, stage, rank);
    // As many elements in flight as 32 registers hold, and fewer of a long formula, whose code is repeated for each.
    let loaded =
        operand.terms.iter().filter(|(_, term)| matches!(term, Term::Load(..))).map(|(dtype, _)| dtype.bytes());
    let ahead = (128 / loaded.sum::<usize>().max(operand.dtype().bytes())).min(128 / operand.terms.len()).clamp(1, 16);
    format!(
        "crew.copy<{}, {ahead}>(\n      [&](unsigned slot, unsigned e) {{ {ITEM} {} }},\n      {});",
        count(&operand.shape),
        scope.value(),
        store(&scope, stage, rank)
    )
}

fn reduce(context: &Context, stage: &Stage, fold: Fold, axes: usize, lanes: usize) -> String {
    let operand = &stage.operands[0];
    let (kept, folded) = operand.shape.split_at(operand.shape.len() - axes);
    let rank = context.launch.kernel.batch.len() + kept.len();
    let mut scope = scope(context, stage, rank);
    scope.position = scope.position.counting("r", rank..rank + axes);
    let function = match fold {
        Fold::Sum => "add",
        Fold::Max => "maximum",
        Fold::Min => "minimum",
    };
    format!(
        "crew.reduce<{}, {}, {lanes}>({}, [](auto a, auto b) {{ return function::{function}(a, b); }},\n      \
         [&](unsigned slot, unsigned e, unsigned r) {{ {ITEM} {} }},\n      {});",
        count(kept),
        count(folded),
        constant(operand.dtype(), fold.identity(operand.dtype()).into()),
        scope.value(),
        store(&scope, stage, rank)
    )
}

/// Requests for the matrices that a later crew will read in this stage, so that its loads overlap this crew's work.
fn prefetches(context: &Context, stage: &Stage, ahead: usize) -> Vec<String> {
    let batch = &context.launch.kernel.batch;
    let prefetch = |operand: &Formula| {
        let (&[rows, columns], Some((place @ Place::Buffer(id), index))) = (&operand.shape[..], operand.loads().next())
        else {
            return None;
        };
        let offset = context.schedule.buffers[id.0].layout.offset(index);
        let is_plain = offset.parts.iter().all(|part| matches!(part.0, Variable::Axis(_)))
            && offset.coefficient(Variable::Axis(batch.len() + 1)) == 1
            && offset.parts[0].0 < Variable::Axis(batch.len())
            && !operand.terms.iter().any(|(_, term)| matches!(term, Term::Apply(Function::Where, _)));
        let position = Position::new([batch, &operand.shape[..]].concat()).counting("item", 0..batch.len());
        let position = position.counting("i", [batch.len()]).counting("j", [batch.len() + 1]);
        is_plain.then(|| {
            format!(
                "    crew.fetch_ahead<{rows}, {columns}, {}>({ahead}, [&]({} item, int i, int j) {{ return &{}; }});\n",
                stage.action == Action::Potrf,
                context.item_type(),
                Scope { context, position, formula: None }.element(place, index)
            )
        })
    };
    stage.operands.iter().filter_map(prefetch).collect()
}
