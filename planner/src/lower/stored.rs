//! Which elementwise values and views are stored, and which are recomputed wherever they are read.

use crate::Function;
use crate::graph::{Graph, NodeId, Op};

/// Beyond this arithmetic, a value with several readers is stored.
const SHARED_COST: usize = 12;
/// Beyond this, so is one that is broadcast.
const BROADCAST_COST: usize = 4;
/// A constant or a scalar is allowed more, since the compiler folds it or computes it once for each thread.
const INVARIANT_COST: usize = 48;
/// No formula grows much beyond this many terms, which also bounds the recursion that builds it.
const TERMS: usize = 120;

/// What computing one element from stored values takes.
#[derive(Clone, Copy, Default)]
struct Effort {
    cost: usize,
    terms: usize,
    loads: bool,
}

const LOAD: Effort = Effort { cost: 0, terms: 1, loads: true };

/// For each node, whether it is elementwise or a view and yet is stored.
pub fn stored(graph: &Graph) -> Vec<bool> {
    let mut stored = vec![false; graph.ids().len()];
    let mut efforts = vec![LOAD; stored.len()];
    for id in graph.ids() {
        let node = graph.node(id);
        let own_cost = match node.op {
            Op::Map(function) => cost(function),
            Op::Constant(_) | Op::Iota(_) | Op::Index(_) | Op::Reshape => 0,
            _ => continue,
        };
        let is_worth = |effort: Effort, id: NodeId, limit: usize| {
            let invariant = !effort.loads || graph.node(id).results[0].elements() == 1;
            effort.cost > if invariant { INVARIANT_COST } else { limit }
        };
        if matches!(node.op, Op::Index(_)) && node.results[0].elements() / 4 >= graph.ty(node.operands[0]).elements() {
            let source = under_views(graph, id);
            if matches!(graph.node(source).op, Op::Map(_)) && is_worth(efforts[source.index()], source, BROADCAST_COST)
            {
                (stored[source.index()], efforts[source.index()]) = (true, LOAD);
                efforts[node.operands[0].node.index()] = LOAD;
            }
        }
        let own = Effort { cost: own_cost, terms: 1, loads: false };
        let effort = node.operands.iter().map(|operand| efforts[operand.node.index()]).fold(own, |sum, part| Effort {
            cost: sum.cost + part.cost,
            terms: sum.terms + part.terms,
            loads: sum.loads || part.loads,
        });
        let shared = own_cost > 0 && graph.readers(id).count() > 1 && is_worth(effort, id, SHARED_COST);
        stored[id.index()] = shared || effort.terms > TERMS;
        efforts[id.index()] = if stored[id.index()] { LOAD } else { effort };
    }
    stored
}

/// The node whose elements this one rearranges or conjugates, looking a few nodes deep.
pub fn under_views(graph: &Graph, id: NodeId) -> NodeId {
    let source = |&id: &NodeId| {
        let node = graph.node(id);
        matches!(node.op, Op::Index(_) | Op::Reshape | Op::Map(Function::Conj)).then(|| node.operands[0].node)
    };
    std::iter::successors(Some(id), source).take(8).last().unwrap_or(id)
}

/// Roughly, in additions.
fn cost(function: Function) -> usize {
    use Function::*;
    match function {
        Exp | Log | Sin | Cos | Angle | Power => 24,
        Divide | FloorDivide | Remainder | Sqrt => 8,
        _ => 1,
    }
}
