//! Graph → graph: what each target computes best.

mod inverse;
mod trivial;

use crate::graph::Graph;
use crate::{Options, Target};

/// A graph with the same effects and no dead node, `Op::Getri` or empty array. Rewriting it again changes nothing.
pub fn rewrite(graph: &Graph, target: &Target, options: &Options) -> Graph {
    let graph = trivial::remove(graph).pruned();
    inverse::resolve(graph, target, options).pruned()
}
