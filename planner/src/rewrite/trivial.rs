//! Work that needs no launch of its own: empty arrays, and reductions over a few elements.

use crate::graph::{Graph, Node, Op, Value};
use crate::{Action, Affine, Fold, Function, count};

/// Reductions up to this length become elementwise, so that they fold into whatever reads them.
const UNROLLED_LENGTH: usize = 3;

pub fn remove(graph: &Graph) -> Graph {
    graph.rebuild(graph.roots(), |graph, _, node| without_empty_arrays(graph, node).or_else(|| unrolled(graph, node)))
}

fn without_empty_arrays(graph: &mut Graph, node: &Node) -> Option<Vec<Value>> {
    let operands = node.operands.iter().map(|&operand| graph.ty(operand));
    operands.chain(&node.results).find(|ty| ty.elements() == 0)?;
    let value = match node.op {
        Op::Act(Action::Reduce { fold, .. }) => fold.identity(node.results[0].dtype),
        _ => 0.0,
    };
    let mut results: Vec<Value> =
        node.results.iter().map(|ty| graph.value(Op::Constant(value.into()), &[], ty.clone())).collect();
    // A solve with no right-hand side still has a triangle, which may be singular.
    if matches!(node.op, Op::Act(Action::Solve { unit: false, .. })) && node.results[1].elements() > 0 {
        let diagonal = graph.diagonal(node.operands[0]);
        results[1] = graph.diagonal_info(diagonal);
    }
    Some(results)
}

fn unrolled(graph: &mut Graph, node: &Node) -> Option<Vec<Value>> {
    let Op::Act(Action::Reduce { fold, .. }) = node.op else { return None };
    let kept = &node.results[0].shape;
    let length = count(&graph.shape(node.operands[0])[kept.len()..]);
    if length > UNROLLED_LENGTH {
        return None;
    }
    let function = match fold {
        Fold::Sum => Function::Add,
        Fold::Max => Function::Maximum,
        Fold::Min => Function::Minimum,
    };
    let flat = graph.reshape(node.operands[0], &[&kept[..], &[length]].concat());
    let element = |at| graph.view(flat, kept, [Affine::identity(kept), vec![Affine::constant(at)]].concat());
    let elements: Vec<Value> = (0..length as i64).map(element).collect();
    elements.into_iter().reduce(|a, b| graph.map(function, &[a, b])).map(|folded| vec![folded])
}
