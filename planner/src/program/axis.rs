//! Follows one axis of a value through a graph, to find what can be computed a chunk of that axis at a time.
//!
//! The axis is known by its number of `items`. In other values it may be the outer part of a longer axis.

use crate::graph::{Graph, Node, NodeId, Op, Value};
use crate::{Action, Affine, Dtype, Variable, count};

/// What becomes of a node when the graph is walked in chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has no part in the walk, though the walk may need it.
    Apart,
    /// Each chunk gives part of its results, along this axis.
    Chunked(usize),
    /// Each chunk adds to its result. Operand 0 is chunked along this axis.
    Folded(usize),
    /// It needs all chunks.
    Late,
}

/// For each operand of a node, the axis to take a chunk of, or `None` if all of it is needed.
pub type Cuts = Vec<Option<usize>>;

/// A graph with an axis chosen.
pub struct Axis<'a> {
    pub graph: &'a Graph,
    pub items: usize,
    roles: Vec<Role>,
}

impl<'a> Axis<'a> {
    /// An axis that has not been followed yet, which is enough for [`Self::cuts`].
    pub fn new(graph: &'a Graph, items: usize) -> Self {
        Self { graph, items, roles: Vec::new() }
    }

    /// Follows `axis` of `seed`, unless the node that makes it needs all of that axis.
    pub fn follow(graph: &'a Graph, seed: Value, axis: usize, items: usize) -> Option<Self> {
        let mut this = Self { graph, items, roles: vec![Role::Apart; graph.ids().len()] };
        this.cuts(seed.node, axis)?;
        this.roles[seed.node.index()] = Role::Chunked(axis);
        this.forward();
        // What feeds the walk is computed in chunks too, so its other readers may as well join in.
        this.backward();
        this.forward();
        Some(this)
    }

    pub fn role(&self, id: NodeId) -> Role {
        self.roles[id.index()]
    }

    /// What a chunk of a node that takes part in the walk needs.
    pub fn cuts_for_role(&self, id: NodeId) -> Option<Cuts> {
        match (self.role(id), &self.graph.node(id).op) {
            (Role::Chunked(axis), _) => self.cuts(id, axis),
            (Role::Folded(axis), Op::Act(Action::Product)) => Some(vec![Some(axis), Some(axis - 1)]),
            (Role::Folded(axis), _) => Some(vec![Some(axis)]),
            (Role::Apart | Role::Late, _) => None,
        }
    }

    /// What a chunk along `axis` of a node's results needs, or `None` if it can only be cut from the whole.
    pub fn cuts(&self, id: NodeId, axis: usize) -> Option<Cuts> {
        let Node { op, operands, results } = self.graph.node(id);
        let (shape, source) = (&results.first()?.shape, self.graph.shape(*operands.first()?));
        let mut cuts = vec![Some(axis); operands.len()];
        match op {
            Op::Map(_) => {}
            Op::Act(action) if axis + action.item_rank() < source.len() => {}
            Op::Getri if axis + 2 < source.len() => {}
            Op::Act(Action::Product) => cuts[usize::from(axis + 2 == shape.len())] = None,
            Op::Reshape => {
                let outer = count(&shape[..axis]);
                let same = |&from: &usize| count(&source[..from]) == outer && source[from].is_multiple_of(self.items);
                cuts[0] = Some((0..source.len()).find(same)?);
            }
            Op::Index(index) => {
                let mut uses = (0..index.len()).filter(|&from| index[from].coefficient(Variable::Axis(axis)) != 0);
                cuts[0] = match (uses.next(), uses.next()) {
                    (None, _) => None,
                    (Some(from), None) if index[from] == Affine::axis(axis) && source[from] == shape[axis] => {
                        Some(from)
                    }
                    _ => return None,
                };
            }
            _ => return None,
        }
        Some(cuts)
    }

    fn forward(&mut self) {
        let walked = self.graph.ids().filter(|&id| matches!(self.role(id), Role::Chunked(_) | Role::Folded(_)));
        let feeds_walk = self.graph.needed_by(walked);
        for id in self.graph.ids() {
            if self.role(id) == Role::Apart {
                let role = self.inherit(id);
                if matches!(role, Role::Chunked(_)) || !feeds_walk[id.index()] {
                    self.roles[id.index()] = role;
                }
            }
        }
    }

    /// The role that a node's operands give it.
    fn inherit(&self, id: NodeId) -> Role {
        let Node { op, operands, results } = self.graph.node(id);
        let roles = operands.iter().map(|operand| self.role(operand.node));
        if roles.clone().any(|role| matches!(role, Role::Folded(_) | Role::Late)) {
            return Role::Late;
        }
        let chunked = |(at, role)| if let Role::Chunked(axis) = role { Some((at, axis)) } else { None };
        let Some((operand, from)) = roles.enumerate().find_map(chunked) else { return Role::Apart };
        let Some(result) = results.first() else { return Role::Late };
        let carries_on = |&axis: &usize| {
            result.shape[axis].is_multiple_of(self.items)
                && self.cuts(id, axis).is_some_and(|cuts| cuts[operand] == Some(from))
        };
        match ((0..result.shape.len()).find(carries_on), op) {
            (Some(axis), _) => Role::Chunked(axis),
            (None, Op::Act(Action::Reduce { .. })) => Role::Folded(from),
            // Partial sums would be rounded to half precision.
            (None, Op::Act(Action::Product)) if result.dtype != Dtype::F16 => Role::Folded(result.shape.len() - 1),
            (None, _) => Role::Late,
        }
    }

    fn backward(&mut self) {
        for id in self.graph.ids().rev() {
            for (operand, cut) in self.graph.node(id).operands.iter().zip(self.cuts_for_role(id).unwrap_or_default()) {
                let is_read = matches!(self.graph.node(operand.node).op, Op::Read(_));
                let can_join = |&axis: &usize| {
                    self.role(operand.node) == Role::Apart && (is_read || self.cuts(operand.node, axis).is_some())
                };
                if let Some(axis) = cut.filter(can_join) {
                    self.roles[operand.node.index()] = Role::Chunked(axis);
                }
            }
        }
    }
}
