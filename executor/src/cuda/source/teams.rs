//! The body of a kernel in which a team owns each item: its stages in turn, with the crew in step between them.

use std::fmt::Write;

use planner::schedule::{Formula, Place, Stage, StagePlacement, Teams, Term, TileLayout};
use planner::{Action, Fold, Layout, Uplo, count};

use super::formula::{Scope, constant};
use super::position::Position;
use super::routine::{self, Form};
use super::{Context, c_type};

/// What memory gives each multiprocessor in a cycle, when all of them ask.
const CYCLE_BYTES: usize = 12;

pub fn body(context: &Context, teams: &Teams) -> String {
    let kernel = &context.launch.kernel;
    let crews = teams.geometry.threads / teams.threads.max(32);
    let (item_type, items) = (context.item_type(), kernel.items());
    let mut text = format!(
        "    const Crew<{}, {}, {crews}, {item_type}> crew({items}u, {});\n",
        teams.threads, teams.crew_items, teams.crew_bytes
    );
    if teams.staggered_blocks > 0 {
        let cycles = teams.geometry.resident_blocks * teams.geometry.shared_bytes / CYCLE_BYTES;
        _ = writeln!(text, "    crew.stagger<{}, {cycles}>();", teams.staggered_blocks);
    }
    for (at, (ty, tile)) in kernel.tiles.iter().zip(&teams.tiles).enumerate() {
        _ = writeln!(text, "    const auto t{at} = ({}*)(crew.shared + {});", c_type(ty.dtype), tile.offset);
    }
    text += "    const auto team = crew.team();\n    const unsigned slot = crew.team_slot();\n    const auto item = crew.item(slot);\n";
    let mut arriving: Vec<Place> = Vec::new();
    for (at, (stage, placement)) in kernel.stages.iter().zip(&teams.stages).enumerate() {
        // Any buffer written may be one that is still being fetched, or share its bytes.
        let writes_buffer = stage.results.iter().flatten().any(|place| place.buffer().is_some());
        let reads_arriving = stage.operands.iter().flat_map(Formula::loads).any(|(place, _)| arriving.contains(&place));
        if reads_arriving || (writes_buffer && !arriving.is_empty()) {
            arriving.clear();
            text += "    finish_copies();\n    team.sync();\n";
        }
        let StagePlacement { rows, columns, scratch_offset, scratch_bytes, .. } = *placement;
        let statement = match stage.action {
            Action::Copy | Action::Report(_) => copy(context, teams, stage),
            Action::Reduce { fold, axes } => reduce(context, stage, fold, axes, rows),
            _ => {
                let hint = matches!(stage.action, Action::Solve { .. }).then_some(usize::from(is_hurried(teams)));
                let blocking: Vec<usize> = [rows, columns].into_iter().chain(hint).collect();
                let first = format!("team, crew.shared + {scratch_offset} + slot * {scratch_bytes}");
                routine::call(context, stage, Form::of(&context.launch.engine, at), &blocking, &first)
            }
        };
        arriving.extend(fetched(stage));
        let in_step = fetched(stage).is_none() && at + 1 < kernel.stages.len();
        _ = writeln!(text, "    {statement}{}", if in_step { "\n    team.sync();" } else { "" });
    }
    text
}

/// Whether other warps wait for a solve's, or each has a scheduler to itself.
fn is_hurried(teams: &Teams) -> bool {
    teams.threads > 32 || teams.geometry.resident_blocks * teams.geometry.threads <= 128
}

/// The tile of a stage that only moves elements there from a buffer, which the hardware does in the background.
fn fetched(stage: &Stage) -> Option<Place> {
    let (from, _) = stage.operands[0].as_load().filter(|_| stage.action == Action::Copy)?;
    stage.results[0]
        .filter(|to| from.buffer().is_some() && to.buffer().is_none() && stage.operands[0].dtype().bytes() >= 4)
}

/// The axes of a stage's item below `end`, in the order that suits memory: that of the buffer written, or else of
/// the largest one read.
fn axes(context: &Context, stage: &Stage, end: usize) -> Vec<usize> {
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
    axes
}

/// The position of a stage's operand, as far as the item tells it.
fn in_item(context: &Context, stage: &Stage) -> Position {
    let batch = &context.launch.kernel.batch;
    Position::new([&batch[..], &stage.operands[0].shape].concat()).counting("item", 0..batch.len())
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
    format!("[&](unsigned slot, auto e, {} x) {{ {ITEM} {statement} }}", c_type(stage.operands[0].dtype()))
}

fn copy(context: &Context, teams: &Teams, stage: &Stage) -> String {
    let operand = &stage.operands[0];
    let rank = context.launch.kernel.batch.len() + operand.shape.len();
    let tile = if let Some(Some(Place::Tile(tile))) = stage.results.first() { Some(&teams.tiles[*tile]) } else { None };
    let slots = if tile.is_some_and(|tile| tile.item_stride == 0) { 1 } else { teams.crew_items };
    let length = |axis: usize| operand.shape[axis - context.launch.kernel.batch.len()];
    let (elements, position) = match (tile.map(|tile| &tile.layout), &axes(context, stage, rank)[..]) {
        (Some(TileLayout::Packed(uplo)), &[slow, fast]) => (
            format!("Triangle<{}, {}>", operand.shape[0], (*uplo == Uplo::Lower) != (slow < fast)),
            in_item(context, stage).counting("e.slow", [slow]).counting("e.fast", [fast]),
        ),
        // Dividing by a length is cheap if that is a power of two, or if many items share the result.
        (_, &[slow, fast]) if slots <= 2 && length(fast) > 4 && !length(fast).is_power_of_two() => (
            format!("Lines<{}, {}>", length(slow), length(fast)),
            ["e.", "e.first_"].into_iter().fold(in_item(context, stage), |position, part| {
                position.counting(format!("{part}slow"), [slow]).counting(format!("{part}fast"), [fast])
            }),
        ),
        (_, axes) => {
            (format!("Dense<{}>", count(&operand.shape)), in_item(context, stage).counting("e", axes.iter().copied()))
        }
    };
    let scope = Scope { context, position, formula: Some(operand) };
    if let (Some(tile), Some((from, index))) = (fetched(stage), operand.as_load()) {
        let (to, from) = (scope.result(tile, rank), scope.element(from, index));
        return format!(
            "crew.fetch<{slots}, {elements}>([&](unsigned slot, auto e, bool live) {{ {ITEM} start_copy({to}, {from}, live); }});"
        );
    }
    // As many elements in flight as 32 registers hold, and fewer of a long formula, whose code is repeated for each.
    let loaded =
        operand.terms.iter().filter(|(_, term)| matches!(term, Term::Load(..))).map(|(dtype, _)| dtype.bytes());
    let ahead = (128 / loaded.sum::<usize>().max(operand.dtype().bytes())).min(128 / operand.terms.len()).clamp(1, 16);
    format!(
        "crew.copy<{slots}, {elements}, {ahead}>(\n      [&](unsigned slot, auto e) {{ {ITEM} {} }},\n      {});",
        scope.value(),
        store(&scope, stage, rank)
    )
}

fn reduce(context: &Context, stage: &Stage, fold: Fold, axes: usize, lanes: usize) -> String {
    let operand = &stage.operands[0];
    let (kept, folded) = operand.shape.split_at(operand.shape.len() - axes);
    let rank = context.launch.kernel.batch.len() + kept.len();
    let position =
        in_item(context, stage).counting("e", self::axes(context, stage, rank)).counting("r", rank..rank + axes);
    let scope = Scope { context, position, formula: Some(operand) };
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
