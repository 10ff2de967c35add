//! `Getri`: one Gauss-Jordan sweep with its `Getrf` where nothing else wants the factors, and two solves elsewhere.

use std::collections::HashMap;

use crate::graph::{Graph, NodeId, Op, Value};
use crate::lower::Problem;
use crate::{Action, Function, Options, Target, Uplo};

/// The results of `Action::Getrf` that `Action::Invert` does not have.
const FACTORS: usize = 0;
const ORDER: usize = 2;

pub fn resolve(graph: &Graph, target: &Target, options: &Options) -> Graph {
    let mut inverses = HashMap::new();
    graph.rebuild(graph.roots(), |new, id, node| match node.op {
        Op::Act(Action::Getrf { .. }) if options.rewrite && is_only_inverted(graph, id, target, options) => {
            let [inverse, diagonal, info] = new.act(Action::Invert, &node.operands);
            inverses.insert(id, inverse);
            // Only the `Getri` below sees the first three, and it does not look at them.
            Some(vec![inverse, inverse, inverse, diagonal, info])
        }
        Op::Getri => {
            let swept = inverses.get(&graph.node(id).operands[0].node).copied();
            Some(vec![swept.unwrap_or_else(|| by_solves(new, node.operands[0], node.operands[1]))])
        }
        _ => None,
    })
}

fn is_only_inverted(graph: &Graph, getrf: NodeId, target: &Target, options: &Options) -> bool {
    let own = [FACTORS, ORDER].map(|result| Value { node: getrf, result });
    let (inverses, others): (Vec<_>, Vec<_>) =
        graph.readers(getrf).map(|id| graph.node(id)).partition(|node| node.op == Op::Getri && node.operands == own);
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
    let [half, _] = graph.act(Action::Solve { uplo: Uplo::Lower, unit: true }, &[factors, permutation]);
    let [inverse, _] = graph.act(Action::Solve { uplo: Uplo::Upper, unit: false }, &[factors, half]);
    inverse
}
