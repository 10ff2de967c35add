//! The body of a kernel that spreads one stage over a grid.

use planner::schedule::{Grid, Place, Stage};
use planner::{Action, Affine, Layout, count};

use super::formula::Scope;
use super::position::Position;
use super::{Context, c_type, routine};

pub fn body(context: &Context, grid: &Grid) -> String {
    let stage = &context.launch.kernel.stages[0];
    if let (Action::Copy, Some(&Some(result))) = (stage.action, stage.results.first()) {
        return transpose(context, grid, stage, result);
    }
    let scratch =
        context.launch.scratch.map_or("nullptr".into(), |scratch| format!("(char*){}", context.pointer(scratch)));
    let first = format!("{}, dynamic_shared(), {scratch}", context.launch.kernel.items());
    let blocking = [grid.blocking.clone(), hints(context, stage)].concat();
    format!("  {}\n", routine::call(context, stage, routine::Form::of(&context.launch.engine, 0), &blocking, &first))
}

/// The last template arguments, which say how the operands lie and where they have zeros.
fn hints(context: &Context, stage: &Stage) -> Vec<usize> {
    let (batch, buffers) = (&context.launch.kernel.batch, &context.schedule.buffers);
    let lies_along = |operand: usize, axis: usize| {
        let order = stage.operands[operand].memory_order(batch, buffers).unwrap_or_default();
        order.into_iter().rfind(|&moving| moving >= batch.len()) == Some(batch.len() + axis)
    };
    let hints = match stage.action {
        Action::Product | Action::Lauum => vec![lies_along(0, 1), lies_along(1, 0), stage.action == Action::Lauum],
        Action::Solve { triangular, .. } if context.launch.engine.is_blocked() => vec![triangular],
        _ => vec![],
    };
    hints.into_iter().map(usize::from).collect()
}

/// A block copies one box, apart from what overhangs the array.
fn transpose(context: &Context, grid: &Grid, stage: &Stage, result: Place) -> String {
    let (shape, buffers, operand) = (&context.launch.kernel.batch, &context.schedule.buffers, &stage.operands[0]);
    let (lengths, strides) = grid.blocking.split_at(shape.len());
    let read_order = operand.memory_order(shape, buffers).unwrap_or_default();
    let write_order = result.buffer().map(|id| buffers[id.0].layout.order(shape)).unwrap_or_default();

    let boxes = shape.iter().zip(lengths).map(|(length, part)| length.div_ceil(*part)).collect();
    let block = Position::new(boxes).counting("blockIdx.x", write_order.iter().copied());
    let corner = |&axis: &usize| {
        let start = Affine::default().plus(lengths[axis] as i64, &Affine::axis(axis));
        format!("  const auto corner{axis} = {};\n", block.sum(&start, |_| None))
    };
    let corners: String = write_order.iter().map(corner).collect();

    let stored = Layout { strides: strides.iter().map(|&stride| stride as i64).collect(), table_axes: 0 };
    let [(read, stored_as_read), (written, stored_as_written)] = [read_order, write_order].map(|order| {
        let in_box = |name| Position::new(lengths.to_vec()).counting(name, order.iter().copied());
        let (start, lane) = (in_box("start"), in_box("lane"));
        let sum = |index: &Affine| format!("{} + {}", lane.sum(index, |_| None), start.sum(index, |_| None));
        let coordinate = |&axis: &usize| format!("const auto x{axis} = corner{axis} + {}; ", sum(&Affine::axis(axis)));
        (order.iter().map(coordinate).collect::<String>(), sum(&stored.offset(&Affine::identity(lengths))))
    });
    let overhanging = (0..shape.len()).filter(|&axis| !shape[axis].is_multiple_of(lengths[axis]));
    let outside: String = overhanging.map(|axis| format!("x{axis} >= {} || ", shape[axis])).collect();

    let counted = |position: Position, axis| position.counting(format!("x{axis}"), [axis]);
    let position = (0..shape.len()).fold(Position::new(shape.clone()), counted);
    let (scope, ty) = (Scope { context, position, formula: Some(operand) }, c_type(operand.dtype()));
    format!(
        "{corners}  transpose<{ty}, {}, {}>(
    [&](unsigned start, unsigned lane) {{ {read}if ({outside}false) return {ty}{{}}; {} }},
    [](unsigned start, unsigned lane) {{ return {stored_as_read}; }},
    [](unsigned start, unsigned lane) {{ return {stored_as_written}; }},
    [&](unsigned start, unsigned lane, {ty} x) {{ {written}if (!({outside}false)) {} = x; }});\n",
        count(lengths),
        grid.geometry.threads,
        scope.value(),
        scope.result(result, shape.len()),
    )
}
