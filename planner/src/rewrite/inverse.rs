//! `Getri`: one Gauss-Jordan sweep with its `Getrf` where nothing else wants the factors, and two solves elsewhere.

use crate::graph::{Graph, NodeId, Op, Value};
use crate::lower::Problem;
use crate::{Action, Function, Options, Target, Uplo};

/// The results of `Action::Getrf` that `Action::Invert` does not have.
const FACTORS: usize = 0;
const ORDER: usize = 2;

pub fn resolve(graph: Graph, target: &Target, options: &Options) -> Graph {
    let is_getrf = |id| matches!(graph.node(id).op, Op::Act(Action::Getrf { .. }));
    let is_swept = |id| options.rewrite && is_getrf(id) && is_only_inverted(&graph, id, target, options);
    let swept: Vec<bool> = graph.ids().map(is_swept).collect();
    graph.replaced(|new, id, node| match (&node.op, &node.operands[..]) {
        _ if swept[id.index()] => {
            let [inverse, diagonal, info] = new.act(Action::Invert, &node.operands);
            // Only its `Getri` sees the first three, and knows it by their being the same.
            Some(vec![inverse, inverse, inverse, diagonal, info])
        }
        (Op::Getri, &[factors, order]) => {
            Some(vec![if factors == order { factors } else { by_solves(new, factors, order) }])
        }
        _ => None,
    })
}

fn is_only_inverted(graph: &Graph, getrf: NodeId, target: &Target, options: &Options) -> bool {
    let own = [FACTORS, ORDER].map(|result| Value { node: getrf, result });
    let (inverses, others): (Vec<_>, Vec<_>) = graph
        .readers(getrf)
        .map(|id| graph.node(id))
        .partition(|node| node.op == Op::Getri && node.operands[..] == own);
    let wants_factors = others.iter().flat_map(|node| &node.operands).any(|x| x.node == getrf && x.result <= ORDER);
    let problem = Problem::of(Action::Invert, graph, &graph.node(getrf).operands);
    let sweeps = || *target == Target::Cpu || problem.fits_on_chip(target) || problem.is_blocked(target, options);
    !inverses.is_empty() && !wants_factors && sweeps()
}

/// A⁻¹ = U⁻¹ L⁻¹ P.
fn by_solves(graph: &mut Graph, factors: Value, order: Value) -> Value {
    let ty = graph.ty(factors).clone();
    let (source, column) = (graph.spread(order, &ty.shape, 0), graph.iota(&ty.shape, ty.shape.len() - 1));
    let permutation = graph.map(Function::Equal, &[source, column]);
    let permutation = graph.cast(permutation, ty.dtype);
    let [half, _] =
        graph.act(Action::Solve { uplo: Uplo::Lower, unit: true, triangular: false }, &[factors, permutation]);
    let [inverse, _] = graph.act(Action::Solve { uplo: Uplo::Upper, unit: false, triangular: false }, &[factors, half]);
    inverse
}
