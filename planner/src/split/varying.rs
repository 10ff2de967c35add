//! Keeps idle items out of a graph's folds. `program::idle` keeps them out of its writes and reports.

use super::{Along, Mark, Split, rebuild, resized};
use crate::graph::{Graph, Op, Value};
use crate::{Affine, Buffer, BufferId, Dtype, Function, Home, Model, Type};

/// Returns the buffer that holds the number of idle items.
pub fn apply(model: &mut Model, mark: Mark, split: &Split) -> BufferId {
    let idle = BufferId(model.buffers.len());
    model.buffers.push(Buffer::dense("idle items", Type::new(Dtype::I32, []), Home::State));
    for entry in &mut model.entries {
        rebuild(entry, |old, new, id, node| {
            let (was, mut node) = (old.node(id), resized(node, mark, split.items));
            if let Some(fold) = mark.fold(old, was) {
                for (x, &was) in node.operands.iter_mut().zip(&was.operands) {
                    let along = mark.find(old.shape(was)).expect("a fold's operands all have the size");
                    let active = is_active(new, *x, along, idle);
                    let nothing = new.constant(new.dtype(*x), fold.identity(new.dtype(*x)));
                    *x = new.map(Function::Where, &[active, *x, nothing]);
                }
            } else if matches!(node.op, Op::Write { buffer, .. } if split.buffers.contains_key(&buffer)) {
                // Only a copy can leave items alone, and behind a view no routine writes the buffer itself.
                let ty = new.ty(node.operands[0]).clone();
                node.operands[0] = new.value(Op::Index(Affine::identity(&ty.shape)), &node.operands[..1], ty);
            }
            Some(new.values(node))
        });
    }
    idle
}

/// For each element of `x`: position < length − idle × width.
fn is_active(graph: &mut Graph, x: Value, Along { axis, width }: Along, idle: BufferId) -> Value {
    let shape = graph.shape(x).to_vec();
    let idle = graph.value(Op::Read(idle), &[], Type::new(Dtype::I32, []));
    let unused = graph.map_with(Function::Multiply, idle, width as f64);
    let length = graph.constant(Dtype::I32, shape[axis] as f64);
    let (position, end) = (graph.iota(&shape, axis), graph.map(Function::Subtract, &[length, unused]));
    graph.map(Function::Less, &[position, end])
}
