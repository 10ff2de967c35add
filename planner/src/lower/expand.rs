//! Actions too large for one team, as compositions that a whole device can share.
//!
//! A library call leaves failed items as they fall, so the nodes that find them and fill them
//! with NaN are added here.

use super::routines::Problem;
use crate::graph::{Graph, Node, Op, Value};
use crate::{Action, Affine, Dtype, Fold, Function, Options, Target, Type, Uplo, count, info};

/// A reduction is cut into pieces until there are this many, so that a whole device has work.
const BUSY_PIECES: usize = 1 << 17;
/// The range of a piece's length. The upper end also bounds the rounding error of a thread's running sum.
const PIECE_LENGTHS: (usize, usize) = (256, 4096);

pub fn expand(graph: &Graph, target: &Target, options: &Options) -> Graph {
    let expanded = graph.rebuild(graph.roots(), |graph, _, node| {
        let Op::Act(action) = node.op else { return None };
        match action {
            // Only the tiled product uses its structure.
            Action::Lauum => {
                let plain = Node { op: Op::Act(Action::Product), ..node.clone() };
                let is_plain = *target == Target::Cpu
                    || Problem::stays_on_chip(graph, &plain, target, false)
                    || Problem::goes_to_vendor(graph, node, target, options);
                is_plain.then(|| graph.values(plain))
            }
            _ if !Problem::goes_to_vendor(graph, node, target, options) => None,
            Action::Getrf { .. } => Some(getrf(graph, node)),
            Action::Potrf => Some(potrf(graph, node.operands[0])),
            Action::Solve { unit, .. } => Some(solve(graph, node, unit)),
            Action::Svd => tall_svd(graph, node.operands[0]),
            _ => None,
        }
    });
    // Afterwards, since the search for failed items reduces whole matrices.
    let expanded = expanded.replaced(|graph, _, node| {
        let Op::Act(Action::Reduce { fold, axes }) = node.op else { return None };
        Some(vec![reduce_in_pieces(graph, fold, node.operands[0], axes)])
    });
    expanded.pruned()
}

fn reduce_in_pieces(graph: &mut Graph, fold: Fold, x: Value, axes: usize) -> Value {
    let shape = graph.shape(x).to_vec();
    let (kept, folded) = shape.split_at(shape.len() - axes);
    let length = count(folded);
    let piece = (count(&shape) / BUSY_PIECES).next_power_of_two().clamp(PIECE_LENGTHS.0, PIECE_LENGTHS.1);
    if length <= 2 * piece {
        return graph.reduce(fold, x, axes);
    }
    let flat = graph.reshape(x, &[kept, &[length]].concat());
    let cut = [kept, &[length.div_ceil(piece), piece]].concat();
    let position = Affine::axis(kept.len() + 1).plus(piece as i64, &Affine::axis(kept.len()));
    let mut pieces = graph.view(flat, &cut, [Affine::identity(kept), vec![position.clone()]].concat());
    if !length.is_multiple_of(piece) {
        let positions = graph.value(Op::Iota(0), &[], Type::new(Dtype::I64, [length.next_multiple_of(piece)]));
        let (position, end) = (graph.view(positions, &cut, vec![position]), graph.constant(Dtype::I64, length as f64));
        let past_the_end = graph.map(Function::LessEqual, &[end, position]);
        pieces = graph.replace(past_the_end, fold.identity(graph.dtype(x)), pieces);
    }
    let partial = graph.reduce(fold, pieces, 1);
    reduce_in_pieces(graph, fold, partial, 1)
}

fn getrf(graph: &mut Graph, node: &Node) -> Vec<Value> {
    let (a, results) = (node.operands[0], graph.values(node.clone()));
    let (factors, pivots) = (results[0], results[1]);
    let mut shape = graph.shape(pivots).to_vec();
    let (last, steps, rows) = (shape.len() - 1, shape[shape.len() - 1], graph.shape(a)[shape.len() - 1]);

    let diagonal = graph.diagonal(factors);
    // The operand is checked too, because cuBLAS's search for a pivot can lose a NaN.
    let (info, not_finite) = (graph.diagonal_info(diagonal), [a, factors].map(|x| graph.any_not_finite(x, 2)));
    let not_finite = graph.map(Function::Or, &not_finite);
    let info = graph.replace(not_finite, f64::from(info::NOT_FINITE), info);

    // The libraries promise nothing about the pivots of a matrix that holds a NaN.
    let pivots = graph.map_with(Function::Maximum, pivots, 1.0);
    let pivots = graph.map_with(Function::Minimum, pivots, rows as f64);
    let unswapped = one_based(graph, &shape);
    let (swapped, negated) =
        (graph.map(Function::NotEqual, &[pivots, unswapped]), graph.map(Function::Negative, &[diagonal]));
    let diagonal = graph.map(Function::Where, &[swapped, negated, diagonal]);

    shape[last] = rows;
    let (padded, unswapped) = (graph.slice(pivots, last, 0, rows), one_based(graph, &shape));
    let is_step = graph.map_with(Function::LessEqual, unswapped, steps as f64);
    let swaps = graph.map(Function::Where, &[is_step, padded, unswapped]);
    let [order, _] = graph.act(Action::Order, &[swaps]);
    vec![graph.poison(factors, not_finite), pivots, order, graph.poison(diagonal, not_finite), info]
}

fn one_based(graph: &mut Graph, shape: &[usize]) -> Value {
    let place = graph.iota(shape, shape.len() - 1);
    graph.map_with(Function::Add, place, 1.0)
}

fn potrf(graph: &mut Graph, a: Value) -> Vec<Value> {
    let [l, info] = graph.act(Action::Potrf, &[a]);
    let (diagonal, lower) = (graph.diagonal(l), graph.triangle(a, Uplo::Lower));
    let (accepted, overflow) = (graph.map_with(Function::Equal, info, 0.0), graph.diagonal_info(diagonal));
    let info = graph.map(Function::Where, &[accepted, overflow, info]);
    let not_finite = graph.any_not_finite(lower, 2);
    let info = graph.replace(not_finite, f64::from(info::NOT_FINITE), info);
    with_info(graph, l, info)
}

fn solve(graph: &mut Graph, node: &Node, unit: bool) -> Vec<Value> {
    let x = graph.values(node.clone())[0];
    if unit {
        return vec![x, graph.value(Op::Constant(0.0.into()), &[], node.results[1].clone())];
    }
    let diagonal = graph.diagonal(node.operands[0]);
    let info = graph.diagonal_info(diagonal);
    with_info(graph, x, info)
}

/// If A = Q R and R = U S Vᴴ, then A = (Q U) S Vᴴ. A QR that fails leaves NaN in R, which fails the SVD.
fn tall_svd(graph: &mut Graph, a: Value) -> Option<Vec<Value>> {
    matches!(graph.shape(a), [.., m, n] if m > n).then(|| {
        let [q, r, _, _] = graph.act(Action::Qr { pivoting: false, full: false }, &[a]);
        let [u, s, v, info] = graph.act(Action::Svd, &[r]);
        let [u] = graph.act(Action::Product, &[q, u]);
        vec![u, s, v, info]
    })
}

fn with_info(graph: &mut Graph, result: Value, info: Value) -> Vec<Value> {
    let failed = graph.map_with(Function::NotEqual, info, 0.0);
    vec![graph.poison(result, failed), info]
}
