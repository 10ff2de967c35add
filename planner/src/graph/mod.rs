//! Immutable arrays and the operations that make them.
//!
//! Broadcasts and casts are explicit, and equal nodes are made once. Nodes are numbered in an order that
//! computes operands first. The roots are the writes and the reports: whatever they do not reach is dead.

mod build;

use std::collections::HashMap;

use petgraph::graph::DiGraph;
pub use petgraph::graph::NodeIndex as NodeId;

use crate::{Action, Affine, BufferId, Dtype, Function, Scalar, StepId, Type};

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    /// The node that makes it.
    pub node: NodeId,
    /// Which of the node's results it is.
    pub result: usize,
}

/// What a node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// What a buffer held before any write of this graph.
    Read(BufferId),
    /// Stores operand 0 in a buffer, which a graph writes at most once. It has no result.
    Write {
        /// The buffer.
        buffer: BufferId,
        /// If present, the buffer's index for each element of the operand, as in `Index`; the rest is left alone.
        window: Option<Vec<Affine>>,
    },
    /// The same value everywhere.
    Constant(Scalar),
    /// Each element's position along this axis, as an integer.
    Iota(usize),
    /// A transpose, slice, broadcast, diagonal or gather: for each axis of operand 0, the index read, clamped to
    /// that axis. `Variable::Dynamic(i)` is the element of operand `i`, an integer array of the result's shape.
    Index(Vec<Affine>),
    /// The same elements in row-major order.
    Reshape,
    /// Elementwise, over operands of one shape.
    Map(Function),
    /// `factors`, `order` as `Action::Getrf` makes them → the inverse. Rewriting turns it into actions.
    Getri,
    /// Work on whole items.
    Act(Action),
}

/// An operation on values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What it does.
    pub op: Op,
    /// What it reads.
    pub operands: Vec<Value>,
    /// What it makes.
    pub results: Vec<Type>,
}

impl Node {
    /// Whether it has an effect outside the graph.
    pub fn is_root(&self) -> bool {
        matches!(self.op, Op::Write { .. } | Op::Act(Action::Report(_)))
    }
}

/// A graph of nodes, with an edge from each operand's node to its reader.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: DiGraph<(Node, StepId), ()>,
    known: HashMap<Node, NodeId>,
    /// The step that nodes added from now on belong to.
    pub step: StepId,
}

impl Graph {
    /// Adds a node, or finds its equal.
    pub fn add(&mut self, node: Node) -> NodeId {
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        let id = self.nodes.add_node((node.clone(), self.step));
        for operand in &node.operands {
            self.nodes.add_edge(operand.node, id, ());
        }
        self.known.insert(node, id);
        id
    }

    /// Every node, operands first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        self.nodes.node_indices()
    }

    /// A node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id].0
    }

    /// The step that first asked for a node.
    pub fn step_of(&self, id: NodeId) -> StepId {
        self.nodes[id].1
    }

    /// The nodes that read any result of this one, once for each operand that does.
    pub fn readers(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes.neighbors(id)
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &Type {
        &self.node(value.node).results[value.result]
    }

    /// A value's shape.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    /// A value's dtype.
    pub fn dtype(&self, value: Value) -> Dtype {
        self.ty(value).dtype
    }

    /// For each node, whether one of `roots` needs it.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.node_count()];
        roots.into_iter().for_each(|root| needed[root.index()] = true);
        for id in self.ids().rev() {
            if needed[id.index()] {
                self.node(id).operands.iter().for_each(|operand| needed[operand.node.index()] = true);
            }
        }
        needed
    }

    /// The writes and reports.
    pub fn roots(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.ids().filter(|&id| self.node(id).is_root())
    }

    /// A new graph from the nodes that `roots` need, in order. `replace` is given the new graph, a node's old
    /// number, and the node with its operands translated. It returns the new values that stand for the node's
    /// results, or `None` to copy the node.
    #[must_use]
    pub fn rebuild(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        mut replace: impl FnMut(&mut Self, NodeId, &Node) -> Option<Vec<Value>>,
    ) -> Self {
        let needed = self.needed_by(roots);
        let mut new = Self::default();
        let mut moved: Vec<Vec<Value>> = vec![Vec::new(); needed.len()];
        for id in self.ids().filter(|id| needed[id.index()]) {
            let mut node = self.node(id).clone();
            node.operands.iter_mut().for_each(|operand| *operand = moved[operand.node.index()][operand.result]);
            new.step = self.step_of(id);
            moved[id.index()] = replace(&mut new, id, &node).unwrap_or_else(|| new.values(node));
        }
        new
    }

    /// The graph without its dead nodes.
    #[must_use]
    pub fn pruned(&self) -> Self {
        self.rebuild(self.roots(), |_, _, _| None)
    }

    /// Adds a node and returns its results.
    pub fn values(&mut self, node: Node) -> Vec<Value> {
        let results = node.results.len();
        let node = self.add(node);
        (0..results).map(|result| Value { node, result }).collect()
    }
}
