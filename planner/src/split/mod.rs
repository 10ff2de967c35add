//! Plans of which only some items of one size are computed: the first few in a replay, or one rank's share.
//!
//! Graphs know lengths and not names. So the plan is checked a second time with the size's axes given a prime length
//! that divides no other, which shows where they are. That graph is held to have no coupling but folds, and is then
//! rebuilt at the real length.

mod shard;
mod varying;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
pub use shard::Instruction;

use crate::graph::{Graph, Node, NodeId, Op, Value};
use crate::program::Axis;
use crate::{Action, BufferId, Entry, Fold, Model, Pass, StepId};

/// A size whose items are not all computed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Division {
    /// The size's name.
    pub size: String,
    /// This process's rank and the number of ranks, or `None` if replays choose how many items they cover.
    pub rank: Option<(usize, usize)>,
}

impl Division {
    /// The items that a rank has, of this many. The first ranks take one more where they do not divide evenly.
    pub fn share(items: usize, rank: usize, ranks: usize) -> Range<usize> {
        let start = |rank: usize| items / ranks * rank + rank.min(items % ranks);
        start(rank)..start(rank + 1)
    }
}

/// Where a size lies in a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Along {
    /// The axis.
    pub axis: usize,
    /// The positions along it that belong to each item: 1, unless later axes were merged into it.
    pub width: usize,
}

/// How a [`Division`] runs through a model.
#[derive(Clone, Debug)]
pub struct Split {
    /// The size's value. The steps' batches have all these items.
    pub items: usize,
    /// The items that buffers and graphs have.
    pub share: Range<usize>,
    /// The inputs, outputs and state that have the size.
    pub buffers: BTreeMap<BufferId, Along>,
    /// The steps whose batch has it.
    pub steps: BTreeMap<StepId, Along>,
    /// If replays choose: the i32 scalar of state that holds how many items, at the end, they leave out.
    pub idle: Option<BufferId>,
    /// If ranks share: for each of the plan's own entries, what a replay does.
    pub scripts: Vec<Vec<Instruction>>,
}

/// What ties items together.
pub(crate) enum Coupling {
    Step(StepId),
    Buffer(BufferId),
}

/// The length that stands for the size.
#[derive(Clone, Copy)]
pub(crate) struct Mark(pub usize);

impl Mark {
    /// A prime near `items`, so that contractions are ordered much as they would be, which divides no length of a model.
    pub fn new(model: &Model, items: usize) -> Self {
        let nodes = model.entries.iter().filter_map(graph_of).flat_map(|graph| graph.ids().map(|id| graph.node(id)));
        let types = nodes.flat_map(|node| &node.results).chain(model.buffers.iter().map(|buffer| &buffer.ty));
        let lengths: BTreeSet<usize> = types.flat_map(|ty| ty.shape.iter().copied()).collect();
        let is_prime = |n: usize| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
        let mut mark = Self(items.max(1) + 1);
        while !is_prime(mark.0) || lengths.iter().any(|&length| mark.is_in(length)) {
            mark.0 += 1;
        }
        mark
    }

    pub fn is_in(self, length: usize) -> bool {
        length > 0 && length.is_multiple_of(self.0)
    }

    fn find(self, shape: &[usize]) -> Option<Along> {
        let axis = shape.iter().position(|&length| self.is_in(length))?;
        Some(Along { axis, width: shape[axis] / self.0 })
    }

    fn is_twice_in(self, shape: &[usize]) -> bool {
        self.find(shape).is_some_and(|it| self.is_in(it.width) || self.find(&shape[it.axis + 1..]).is_some())
    }

    fn resize(self, shape: &mut [usize], items: usize) {
        self.find(shape).into_iter().for_each(|it| shape[it.axis] = it.width * items);
    }

    /// How a node folds the size away, if it does.
    fn fold(self, graph: &Graph, node: &Node) -> Option<Fold> {
        let fold = match node.op {
            Op::Act(Action::Reduce { fold, .. }) => fold,
            Op::Act(Action::Product) => Fold::Sum,
            _ => return None,
        };
        self.find(graph.shape(node.operands[0])).and(self.find(&node.results[0].shape).is_none().then_some(fold))
    }

    /// Whether a node folds the items, or needs for each nothing of the others.
    fn separates(self, graph: &Graph, id: NodeId) -> bool {
        let node = graph.node(id);
        let found: Vec<_> = node.operands.iter().map(|&x| Some(self.find(graph.shape(x))?.axis)).collect();
        match node.results.first().map(|ty| (self.is_twice_in(&ty.shape), self.find(&ty.shape))) {
            None => true,
            Some((true, _)) => false,
            Some((_, None)) => found.iter().all(Option::is_none) || self.fold(graph, node).is_some(),
            Some((_, Some(it))) => found.is_empty() || Axis::new(graph, self.0).cuts(id, it.axis) == Some(found),
        }
    }
}

/// Gives a model that was checked at the length `mark` its real lengths.
pub(crate) fn apply(model: &mut Model, division: &Division, mark: Mark, items: usize) -> Result<(), Coupling> {
    for entry in &mut model.entries {
        rebuild(entry, |_, _, _, _| None);
        let Some(graph) = graph_of(entry) else { continue };
        if let Some(id) = graph.ids().find(|&id| !mark.separates(graph, id)) {
            return Err(Coupling::Step(graph.step_of(id)));
        }
    }
    if let Some(buffer) = model.buffers.iter().position(|buffer| mark.is_twice_in(&buffer.ty.shape)) {
        return Err(Coupling::Buffer(BufferId(buffer)));
    }
    let buffers =
        model.buffers.iter().enumerate().filter_map(|(id, it)| Some((BufferId(id), mark.find(&it.ty.shape)?)));
    let steps = model.steps.iter().enumerate().filter_map(|(id, it)| Some((StepId(id), mark.find(&it.batch)?)));
    let share = division.rank.map_or(0..items, |(rank, ranks)| Division::share(items, rank, ranks));
    let mut split =
        Split { items, share, buffers: buffers.collect(), steps: steps.collect(), idle: None, scripts: Vec::new() };
    match division.rank {
        None => split.idle = Some(varying::apply(model, mark, &split)),
        Some(_) => split.scripts = shard::apply(model, mark, &split),
    }
    for buffer in &mut model.buffers {
        mark.resize(&mut buffer.ty.shape, split.share.len());
        buffer.layout = crate::Layout::row_major(&buffer.ty.shape);
    }
    model.steps.iter_mut().for_each(|step| mark.resize(&mut step.batch, items));
    model.split = Some(split);
    Ok(())
}

fn graph_of(entry: &Entry) -> Option<&Graph> {
    if let Pass::Compute(graph) = &entry.pass { Some(graph) } else { None }
}

/// As [`Graph::rebuild`], for the roots and the condition of an entry. `replace` is given the old graph first.
fn rebuild(entry: &mut Entry, mut replace: impl FnMut(&Graph, &mut Graph, NodeId, &Node) -> Option<Vec<Value>>) {
    let Pass::Compute(old) = &entry.pass else { return };
    let mut condition = entry.repeat.as_mut().and_then(|repeat| repeat.condition.as_mut());
    let was = condition.as_deref().copied();
    let new = old.rebuild(old.roots().chain(was.map(|value| value.node)), |new, id, node| {
        let values = replace(old, new, id, node).unwrap_or_else(|| new.values(node.clone()));
        if let Some((condition, was)) = condition.as_deref_mut().zip(was).filter(|(_, was)| was.node == id) {
            *condition = values[was.result];
        }
        Some(values)
    });
    entry.pass = Pass::Compute(new);
}

fn resized(node: &Node, mark: Mark, items: usize) -> Node {
    let mut node = node.clone();
    node.results.iter_mut().for_each(|ty| mark.resize(&mut ty.shape, items));
    node
}
