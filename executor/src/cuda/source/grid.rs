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
    format!("  {}\n", routine::call(context, stage, true, &grid.blocking, &first))
}

/// A block copies one box. Where the box overhangs the array, it reads the edge again and writes nothing.
fn transpose(context: &Context, grid: &Grid, stage: &Stage, result: Place) -> String {
    let (shape, buffers, operand) = (&context.launch.kernel.batch, &context.schedule.buffers, &stage.operands[0]);
    let (lengths, strides) = grid.blocking.split_at(shape.len());
    let read_order = operand.memory_order(shape, buffers).unwrap_or_default();
    let write_order = result.buffer().map(|id| buffers[id.0].layout.order(shape)).unwrap_or_default();

    let boxes = shape.iter().zip(lengths).map(|(length, part)| length.div_ceil(*part)).collect();
    let block = Position::new(boxes).counting("blockIdx.x", write_order.iter().copied());
    let in_box = |order: &[usize]| Position::new(lengths.to_vec()).counting("e", order.iter().copied());
    let sum = |position: &Position, index: &Affine| position.sum(index, |_| None);
    let overhangs = |axis: &usize| !shape[*axis].is_multiple_of(lengths[*axis]);
    let coordinates = |order: &[usize], clamped: bool| -> String {
        let declare = |&axis: &usize| {
            let corner = sum(&block, &Affine::default().plus(lengths[axis] as i64, &Affine::axis(axis)));
            let at = format!("{corner} + {}", sum(&in_box(order), &Affine::axis(axis)));
            let at = if clamped && overhangs(&axis) { format!("clamp_index({at}, {})", shape[axis] - 1) } else { at };
            format!("const auto x{axis} = {at}; ")
        };
        order.iter().map(declare).collect()
    };
    let stored = Layout { strides: strides.iter().map(|&stride| stride as i64).collect(), table_axes: 0 }
        .offset(&Affine::identity(lengths));
    let inside: String =
        (0..shape.len()).filter(overhangs).map(|axis| format!("x{axis} < {} && ", shape[axis])).collect();

    let position = (0..shape.len())
        .fold(Position::new(shape.clone()), |position, axis| position.counting(format!("x{axis}"), [axis]));
    let scope = Scope { context, position, formula: Some(operand) };
    let ty = c_type(operand.dtype());
    format!(
        "  transpose<{ty}, {}, {}>(\n    [&](unsigned e) {{ {}{} }},\n    [](unsigned e) {{ return {}; }},\n    \
         [](unsigned e) {{ return {}; }},\n    [&](unsigned e, {ty} x) {{ {}if ({inside}true) {} = x; }});\n",
        count(lengths),
        grid.geometry.threads,
        coordinates(&read_order, true),
        scope.value(),
        sum(&in_box(&read_order), &stored),
        sum(&in_box(&write_order), &stored),
        coordinates(&write_order, false),
        scope.result(result, shape.len()),
    )
}
