//! Graph → graphs that compute it a chunk of one axis at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Builder;
use super::axis::{Axis, Cuts, Role};
use super::passes::{buffer_read, extract, frontier, written};
use crate::graph::{Graph, Node, NodeId, Op, Value};
use crate::{Action, Affine, BufferId, Dtype, Fold, Function, Type, Variable};

/// What a walk along an axis leaves behind, whatever the length of its chunks.
pub struct Walk<'a> {
    pub axis: Axis<'a>,
    /// The graph's own writes that go straight to their buffers, each with the axis of its operand.
    writes: BTreeMap<NodeId, usize>,
    replaced: HashMap<NodeId, (NodeId, bool)>,
    /// Values that are gathered or folded for `rest` to read.
    kept: BTreeMap<Value, BufferId>,
    /// What remains to do after the last chunk. Reports are here, so that they number items in the whole batch.
    pub rest: Graph,
}

/// Where a chunk begins, in items.
#[derive(Clone, Copy)]
pub enum Start {
    /// At this counter's value times the chunk's length.
    Counter(BufferId),
    Item(usize),
}

impl<'a> Walk<'a> {
    /// Decides what to keep: whatever the rest needs that is small enough. Anything larger is computed again.
    pub fn new(builder: &mut Builder, axis: Axis<'a>) -> Option<Self> {
        let graph = axis.graph;
        let chunked = |value: Value| if let Role::Chunked(along) = axis.role(value.node) { Some(along) } else { None };
        let (writes, reports): (Vec<NodeId>, Vec<NodeId>) = graph.roots().partition(|&id| written(graph, id).is_some());
        let reported: BTreeSet<Value> = reports.iter().map(|&id| graph.node(id).operands[0]).collect();
        let keeps = |value: Value| match axis.role(value.node) {
            Role::Chunked(_) if reported.contains(&value) => true,
            Role::Chunked(_) => is_computed(graph, value) && graph.ty(value).bytes() <= builder.storable_bytes(),
            role => matches!(role, Role::Folded(_)),
        };
        let apart_from_values = |id: NodeId| {
            graph.node(id).operands.iter().all(|x| !matches!(axis.role(x.node), Role::Late | Role::Folded(_)))
        };
        let direct = |&id: &NodeId| Some((id, chunked(graph.node(id).operands[0]).filter(|_| apart_from_values(id))?));
        let mut writes: BTreeMap<NodeId, usize> = writes.iter().filter_map(direct).collect();
        let replaced = replaced_reads(builder, graph);
        let (roots, kept) = loop {
            let roots: Vec<NodeId> = graph.roots().filter(|id| !writes.contains_key(id)).collect();
            let kept = frontier(graph, &roots, keeps);
            let needs = needs(&axis, &writes, kept.iter().copied());
            let late_reads = frontier(graph, &roots, |value| keeps(value) || buffer_read(graph, value.node).is_some());
            let safe = |write: NodeId, along: usize| {
                replaced.get(&write).is_none_or(|&(read, same_elements)| {
                    !late_reads.contains(&Value { node: read, result: 0 })
                        && needs[read.index()].iter().all(|&cut| same_elements && cut == Some(along))
                })
            };
            let candidates = writes.len();
            writes.retain(|&write, &mut along| safe(write, along));
            if writes.len() == candidates {
                break (roots, kept);
            }
        };
        let mut buffer = |value: Value| {
            builder.temporary(builder.name(graph.step_of(value.node)).to_owned(), graph.ty(value).clone())
        };
        let kept: BTreeMap<Value, BufferId> = kept.into_iter().map(|value| (value, buffer(value))).collect();
        let rest = extract(graph, &roots, &kept.clone().into_iter().collect());
        (writes.len() + kept.len() > 0).then_some(Self { axis, writes, replaced, kept, rest })
    }

    /// Adds to a graph the writes that empty every fold.
    pub fn begin(&self, graph: &mut Graph) {
        for (&value, &buffer) in &self.kept {
            if let Role::Folded(_) = self.axis.role(value.node) {
                let (ty, (_, identity)) = (self.axis.graph.ty(value), self.fold(value));
                graph.step = self.axis.graph.step_of(value.node);
                let empty = graph.value(Op::Constant(identity.into()), &[], ty.clone());
                graph.write(buffer, empty);
            }
        }
    }

    /// The two graphs that do one chunk in turn. The second replaces the parts of buffers that the first reads.
    pub fn chunk(&self, builder: &mut Builder, start: Start, length: usize) -> (Graph, Graph) {
        let old = self.axis.graph;
        let new = |start| Chunk { axis: &self.axis, start, length, graph: Graph::default(), made: HashMap::new() };
        let (mut chunk, mut replace) = (new(start), new(start));
        let needs = needs(&self.axis, &self.writes, self.kept.keys().copied());
        for id in old.ids() {
            chunk.graph.step = old.step_of(id);
            needs[id.index()].iter().for_each(|&cut| chunk.make(id, cut));
        }
        for (&value, &buffer) in &self.kept {
            chunk.graph.step = old.step_of(value.node);
            if let Role::Chunked(along) = self.axis.role(value.node) {
                let part = chunk.get(value, Some(along));
                chunk.write(buffer, None, vec![part], along);
            } else {
                let part = chunk.copy(value.node, self.axis.cuts_for_role(value.node).unwrap_or_default(), None)[0];
                let so_far = chunk.graph.read(buffer, &builder.buffers[buffer.0]);
                let total = chunk.graph.map(self.fold(value).0, &[so_far, part]);
                chunk.graph.write(buffer, total);
            }
        }
        for (&write, &along) in &self.writes {
            let Node { op: Op::Write { buffer, window }, operands, .. } = old.node(write) else { continue };
            (chunk.graph.step, replace.graph.step) = (old.step_of(write), old.step_of(write));
            let parts: Vec<Value> = operands.iter().map(|&operand| chunk.get(operand, Some(along))).collect();
            if self.replaced.contains_key(&write) {
                let held = builder.temporary(builder.buffers[buffer.0].name.clone(), chunk.graph.ty(parts[0]).clone());
                chunk.graph.write(held, parts[0]);
                let part = replace.graph.read(held, &builder.buffers[held.0]);
                replace.write(*buffer, None, vec![part], along);
            } else {
                chunk.write(*buffer, window.clone(), parts, along);
            }
        }
        (chunk.graph, replace.graph)
    }

    /// The bytes that the walk keeps.
    pub fn kept_bytes(&self) -> usize {
        self.kept.keys().map(|&value| self.axis.graph.ty(value).bytes()).fold(0, usize::saturating_add)
    }

    /// How chunks' shares of a folded value combine, and what leaves them unchanged.
    fn fold(&self, value: Value) -> (Function, f64) {
        let (graph, dtype) = (self.axis.graph, self.axis.graph.dtype(value));
        let (least, greatest) = match dtype {
            Dtype::I32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        };
        match (&graph.node(value.node).op, dtype) {
            (Op::Act(Action::Reduce { fold: Fold::Max, .. }), Dtype::Bool) => (Function::Or, 0.0),
            (Op::Act(Action::Reduce { fold: Fold::Min, .. }), Dtype::Bool) => (Function::And, 1.0),
            (Op::Act(Action::Reduce { fold: Fold::Max, .. }), _) => (Function::Maximum, least),
            (Op::Act(Action::Reduce { fold: Fold::Min, .. }), _) => (Function::Minimum, greatest),
            _ => (Function::Add, 0.0),
        }
    }
}

/// Whether a value takes work, as opposed to being a view of another or given.
pub fn is_computed(graph: &Graph, value: Value) -> bool {
    matches!(graph.node(value.node).op, Op::Map(_) | Op::Act(_))
}

/// For each write, the read of the memory that it replaces, and whether it puts every element where that reads it.
fn replaced_reads(builder: &Builder, graph: &Graph) -> HashMap<NodeId, (NodeId, bool)> {
    let reads: HashMap<BufferId, NodeId> = graph.ids().filter_map(|id| Some((buffer_read(graph, id)?, id))).collect();
    let aliases: HashMap<BufferId, BufferId> = builder.model.overwrites.iter().copied().collect();
    let replaced = |write: NodeId| {
        let Op::Write { buffer, window } = &graph.node(write).op else { return None };
        let memory = aliases.get(buffer).unwrap_or(buffer);
        let (old, new) = (&builder.buffers[memory.0], &builder.buffers[buffer.0]);
        Some((write, (*reads.get(memory)?, window.is_none() && (&old.ty, &old.layout) == (&new.ty, &new.layout))))
    };
    graph.roots().filter_map(replaced).collect()
}

/// For each node, the axes along which one chunk needs part of it, and `None` if it needs the whole.
fn needs(
    axis: &Axis,
    writes: &BTreeMap<NodeId, usize>,
    kept: impl Iterator<Item = Value>,
) -> Vec<BTreeSet<Option<usize>>> {
    let graph = axis.graph;
    let mut needs = vec![BTreeSet::new(); graph.ids().len()];
    let ask = |needs: &mut Vec<BTreeSet<Option<usize>>>, id: NodeId, cuts: Option<Cuts>| {
        for (at, operand) in graph.node(id).operands.iter().enumerate() {
            needs[operand.node.index()].insert(cuts.as_ref().and_then(|cuts| cuts[at]));
        }
    };
    for (&write, &along) in writes {
        ask(&mut needs, write, Some(vec![Some(along); graph.node(write).operands.len()]));
    }
    for value in kept {
        match axis.role(value.node) {
            Role::Chunked(along) => _ = needs[value.node.index()].insert(Some(along)),
            _ => ask(&mut needs, value.node, axis.cuts_for_role(value.node)),
        }
    }
    for id in graph.ids().rev() {
        for cut in needs[id.index()].clone() {
            ask(&mut needs, id, cut.and_then(|along| axis.cuts(id, along)));
        }
    }
    needs
}

/// The graph of one chunk, as it is built.
struct Chunk<'a> {
    axis: &'a Axis<'a>,
    start: Start,
    /// In items.
    length: usize,
    graph: Graph,
    /// The results of each old node, whole or cut along an axis.
    made: HashMap<(NodeId, Option<usize>), Vec<Value>>,
}

impl Chunk<'_> {
    fn make(&mut self, id: NodeId, cut: Option<usize>) {
        let cuts = cut.and_then(|along| self.axis.cuts(id, along));
        let cut = cut.filter(|_| cuts.is_some());
        let values = self.copy(id, cuts.unwrap_or_else(|| vec![None; self.axis.graph.node(id).operands.len()]), cut);
        self.made.insert((id, cut), values);
    }

    /// The node again, over these cuts of its operands.
    fn copy(&mut self, id: NodeId, cuts: Cuts, cut: Option<usize>) -> Vec<Value> {
        let mut node = self.axis.graph.node(id).clone();
        node.operands.iter_mut().zip(cuts).for_each(|(operand, cut)| *operand = self.get(*operand, cut));
        if let Some(along) = cut {
            node.results.iter_mut().for_each(|ty| ty.shape[along] = ty.shape[along] / self.axis.items * self.length);
        }
        self.graph.values(node)
    }

    fn get(&mut self, value: Value, cut: Option<usize>) -> Value {
        if let Some(values) = self.made.get(&(value.node, cut)) {
            return values[value.result];
        }
        let (whole, Some(along)) = (self.made[&(value.node, None)][value.result], cut) else { unreachable!() };
        let mut shape = self.graph.shape(whole).to_vec();
        shape[along] = shape[along] / self.axis.items * self.length;
        let mut index = Affine::identity(&shape);
        let (shift, counter) = self.shift(&shape, along, 1);
        index[along] = std::mem::take(&mut index[along]).plus(1, &shift);
        self.graph.gather(whole, &shape, index, counter.as_slice())
    }

    /// Writes a chunk where it belongs in a buffer, or in a window of one.
    fn write(&mut self, buffer: BufferId, window: Option<Vec<Affine>>, mut operands: Vec<Value>, along: usize) {
        let shape = self.graph.shape(operands[0]).to_vec();
        let (shift, counter) = self.shift(&shape, along, operands.len());
        operands.extend(counter);
        let window = window.unwrap_or_else(|| (0..shape.len()).map(Affine::axis).collect());
        let moved = |index: Affine| {
            let stride = index.coefficient(Variable::Axis(along));
            index.plus(stride, &shift)
        };
        let window = Some(window.into_iter().map(moved).collect());
        self.graph.add(Node::write(buffer, window, &operands));
    }

    /// Where a chunk of this shape begins along its axis, and the operand numbered `dynamic` that this depends on.
    fn shift(&mut self, shape: &[usize], along: usize, dynamic: usize) -> (Affine, Option<Value>) {
        match self.start {
            Start::Item(item) => (Affine::constant((shape[along] / self.length * item) as i64), None),
            Start::Counter(counter) => {
                let counter = self.graph.value(Op::Read(counter), &[], Type::new(Dtype::I32, []));
                let shift = Affine::default().plus(shape[along] as i64, &Affine::dynamic(dynamic));
                (shift, Some(self.graph.broadcast(counter, shape)))
            }
        }
    }
}
