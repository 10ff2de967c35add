//! Graph → graph: what each target computes best.

use crate::graph::Graph;
use crate::{Options, Target};

/// A graph with the same roots, in actions that the target has, and with no dead node.
pub fn rewrite(_graph: &Graph, _target: &Target, _options: &Options) -> Graph {
    todo!()
}
