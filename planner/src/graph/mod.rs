//! Immutable arrays and the operations that make them.
//!
//! Broadcasts and casts are explicit, and equal nodes are made once. Nodes are numbered in an order that
//! computes operands first. The roots are the writes and the reports: whatever they do not reach is dead.

mod build;

use indexmap::IndexSet;
use petgraph::graph::DiGraph;
pub use petgraph::graph::NodeIndex as NodeId;
use smallvec::SmallVec;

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
    pub operands: SmallVec<[Value; 2]>,
    /// What it makes.
    pub results: SmallVec<[Type; 1]>,
}

impl Node {
    /// An [`Op::Write`].
    pub fn write(buffer: BufferId, window: Option<Vec<Affine>>, operands: &[Value]) -> Self {
        Self { op: Op::Write { buffer, window }, operands: operands.into(), results: SmallVec::new() }
    }

    /// Whether it has an effect outside the graph.
    pub fn is_root(&self) -> bool {
        matches!(self.op, Op::Write { .. } | Op::Act(Action::Report(_)))
    }
}

/// A graph of nodes, with an edge from each operand's node to its reader.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: IndexSet<Node, foldhash::fast::RandomState>,
    /// Numbered as the nodes are.
    steps: DiGraph<StepId, ()>,
    /// The step that nodes added from now on belong to.
    pub step: StepId,
}

impl Graph {
    /// Adds a node, or finds its equal.
    pub fn add(&mut self, node: Node) -> NodeId {
        let (index, is_new) = self.nodes.insert_full(node);
        let id = NodeId::new(index);
        if is_new {
            self.steps.add_node(self.step);
            self.nodes[index].operands.iter().for_each(|operand| _ = self.steps.add_edge(operand.node, id, ()));
        }
        id
    }

    /// Every node, operands first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        self.steps.node_indices()
    }

    /// A node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// The step that first asked for a node.
    pub fn step_of(&self, id: NodeId) -> StepId {
        self.steps[id]
    }

    /// The nodes that read any result of this one, once for each operand that does.
    pub fn readers(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.steps.neighbors(id)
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
        let mut needed = vec![false; self.nodes.len()];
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
        replace: impl FnMut(&mut Self, NodeId, &Node) -> Option<Vec<Value>>,
    ) -> Self {
        let needed = self.needed_by(roots);
        let ids = self.ids().filter(|id| needed[id.index()]);
        Self::translate(ids.map(|id| (id, self.node(id).clone())), &self.steps, replace)
    }

    /// As [`Self::rebuild`] from its own roots, without the cost of copying the nodes.
    #[must_use]
    pub fn replaced(self, replace: impl FnMut(&mut Self, NodeId, &Node) -> Option<Vec<Value>>) -> Self {
        let needed = self.needed_by(self.roots());
        Self::translate(self.ids().zip(self.nodes).filter(|(id, _)| needed[id.index()]), &self.steps, replace)
    }

    /// The graph without its dead nodes.
    #[must_use]
    pub fn pruned(self) -> Self {
        if self.needed_by(self.roots()).contains(&false) { self.replaced(|_, _, _| None) } else { self }
    }

    fn translate(
        nodes: impl Iterator<Item = (NodeId, Node)>,
        steps: &DiGraph<StepId, ()>,
        mut replace: impl FnMut(&mut Self, NodeId, &Node) -> Option<Vec<Value>>,
    ) -> Self {
        let mut new = Self::default();
        new.nodes.reserve(steps.node_count());
        // The new values, and where those for each old node begin.
        let (mut moved, mut starts) = (Vec::new(), vec![0; steps.node_count()]);
        for (id, mut node) in nodes {
            node.operands
                .iter_mut()
                .for_each(|operand| *operand = moved[starts[operand.node.index()] + operand.result]);
            (new.step, starts[id.index()]) = (steps[id], moved.len());
            match replace(&mut new, id, &node) {
                Some(values) => moved.extend(values),
                None => moved.extend(new.add_results(node)),
            }
        }
        new
    }

    /// Adds a node and returns its results.
    pub fn values(&mut self, node: Node) -> Vec<Value> {
        self.add_results(node).collect()
    }

    fn add_results(&mut self, node: Node) -> impl Iterator<Item = Value> + use<> {
        let (results, node) = (node.results.len(), self.add(node));
        (0..results).map(move |result| Value { node, result })
    }
}
