//! A graph as a list of tasks: one stage each, over whole arrays, from buffers to buffers.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::formula::{self, Builder};
use super::routines::Problem;
use super::staging;
use super::stored::stored;
use crate::graph::{Graph, NodeId, Op, Value};
use crate::schedule::{Engine, Formula, Place, Stage};
use crate::{
    Action, Affine, Buffer, BufferId, Dtype, Home, Layout, Options, ScheduleError, Step, StepId, Target, Type,
};

/// A stage whose formulas still span the batch.
pub struct Task {
    pub stage: Stage,
    /// Not empty.
    pub steps: Vec<StepId>,
    /// The engine and scratch of a task that is too large to share a launch.
    pub alone: Option<(Engine, Option<BufferId>)>,
}

impl Task {
    /// The leading axes along which its work is independent.
    pub fn batch(&self) -> &[usize] {
        let shape = &self.stage.operands[0].shape;
        &shape[..shape.len() - self.stage.action.item_rank()]
    }

    pub fn loads(&self) -> impl Iterator<Item = (BufferId, &[Affine])> {
        self.stage.operands.iter().flat_map(Formula::loads).filter_map(|(place, index)| Some((place.buffer()?, index)))
    }

    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        self.stage.results.iter().flatten().filter_map(|place| place.buffer())
    }
}

/// The tasks of a graph, in an order that runs correctly one at a time.
pub fn tasks(
    graph: &Graph,
    buffers: &mut Vec<Buffer>,
    steps: &[Step],
    target: &Target,
    options: &Options,
) -> Result<Vec<Task>, ScheduleError> {
    let nodes = || graph.ids().map(|id| (id, graph.node(id)));
    let read: HashSet<BufferId> =
        nodes().filter_map(|(_, node)| if let Op::Read(id) = node.op { Some(id) } else { None }).collect();
    let mut list = List {
        graph,
        buffers,
        names: steps,
        target,
        options,
        used: nodes().flat_map(|(_, node)| node.operands.iter().copied()).collect(),
        homes: HashMap::new(),
        stored: HashMap::new(),
        steps: BTreeSet::new(),
        tasks: Vec::new(),
    };
    for (id, node) in nodes() {
        match node.op {
            Op::Write { buffer, window: None } if !read.contains(&buffer) => {
                _ = list.homes.insert(node.operands[0], (buffer, graph.step_of(id)))
            }
            _ => {}
        }
    }

    let stored = stored(graph);
    let mut carries = Vec::new();
    for (id, node) in nodes() {
        match node.op {
            Op::Act(action) => list.action(id, action)?,
            Op::Write { buffer, .. } if read.contains(&buffer) => carries.push((id, buffer)),
            Op::Write { buffer, .. } if list.stored.get(&node.operands[0]) == Some(&buffer) => {}
            Op::Write { buffer, .. } => {
                let stage = list.write(id, buffer);
                list.push(id, stage, None);
            }
            _ if stored[id.index()] => list.store(id, Value { node: id, result: 0 }),
            _ => {}
        }
    }
    list.carry(&carries);
    Ok(list.tasks)
}

/// The list of tasks as it grows.
pub struct List<'a> {
    pub graph: &'a Graph,
    pub buffers: &'a mut Vec<Buffer>,
    names: &'a [Step],
    target: &'a Target,
    options: &'a Options,
    used: HashSet<Value>,
    /// Buffers that a value is written to, and so can be computed in, with the steps that write them.
    homes: HashMap<Value, (BufferId, StepId)>,
    pub stored: HashMap<Value, BufferId>,
    /// The steps that the next task computes part of.
    steps: BTreeSet<StepId>,
    tasks: Vec<Task>,
}

impl List<'_> {
    pub fn formula(&mut self, value: Value) -> Formula {
        Builder::new(self.graph, &self.stored, &mut self.steps).formula(value)
    }

    /// A new buffer in the arena, named after the node's step.
    pub fn temporary(&mut self, id: NodeId, ty: Type, layout: Layout) -> BufferId {
        let name = self.names.get(self.graph.step_of(id).0).map(|step| step.name.clone()).unwrap_or_default();
        self.buffers.push(Buffer { name, ty, layout, home: Home::Arena(0) });
        BufferId(self.buffers.len() - 1)
    }

    /// The buffer to compute a value in: the one that it is written to if that `suits`, or a new one in `layout`.
    pub fn allocate(
        &mut self,
        value: Value,
        layout: fn(&[usize]) -> Layout,
        suits: impl Fn(&Layout) -> bool,
    ) -> BufferId {
        let ty = self.graph.ty(value);
        let home = self.homes.get(&value).copied().filter(|(home, _)| suits(&self.buffers[home.0].layout));
        let (home, step) = home.unzip();
        self.steps.extend(step);
        let buffer = home.unwrap_or_else(|| self.temporary(value.node, ty.clone(), layout(&ty.shape)));
        self.stored.insert(value, buffer);
        buffer
    }

    pub fn scratch(&mut self, id: NodeId, bytes: usize) -> Option<BufferId> {
        (bytes > 0).then(|| self.temporary(id, Type::new(Dtype::Bool, [bytes]), Layout::row_major(&[bytes])))
    }

    pub fn push(&mut self, id: NodeId, stage: Stage, alone: Option<(Engine, Option<BufferId>)>) {
        if self.steps.is_empty() || matches!(self.graph.node(id).op, Op::Act(_)) {
            self.steps.insert(self.graph.step_of(id));
        }
        self.tasks.push(Task { stage, steps: std::mem::take(&mut self.steps).into_iter().collect(), alone });
    }

    /// Copies a formula into a buffer, on behalf of a node, and returns the formula that loads it back.
    pub fn copy(&mut self, id: NodeId, operand: Formula, buffer: BufferId) -> Formula {
        let (place, ty) = (Place::Buffer(buffer), operand.ty());
        self.push(id, staging::copy(operand, place), None);
        formula::load(place, &ty)
    }

    pub fn too_large(&self, id: NodeId, reason: &str) -> ScheduleError {
        ScheduleError::TooLarge { step: self.names[self.graph.step_of(id).0].name.clone(), reason: reason.into() }
    }

    fn store(&mut self, id: NodeId, value: Value) {
        let operand = self.formula(value);
        let buffer = self.allocate(value, Layout::row_major, |_| true);
        self.copy(id, operand, buffer);
    }

    fn action(&mut self, id: NodeId, action: Action) -> Result<(), ScheduleError> {
        let node = self.graph.node(id);
        let is_output = self.homes.contains_key(&Value { node: id, result: 0 });
        let alone = match self.target {
            target if Problem::stays_on_chip(self.graph, node, target, is_output) => None,
            Target::Cpu => Some((Engine::Host, None)),
            Target::Cuda(gpu) => match Problem::of(action, self.graph, &node.operands).grid(gpu, self.options) {
                Some((grid, bytes)) => Some((Engine::Grid(grid), self.scratch(id, bytes))),
                None => return self.vendor_call(id, action, gpu),
            },
        };
        let is_tiled = action == Action::Product && matches!(alone, Some((Engine::Grid(_), _)));
        let operand = |&x: &Value| match self.formula(x) {
            formula if is_tiled && staging::is_costly(&formula) => self.readable(id, x, Layout::row_major, |_| true),
            formula => formula,
        };
        let operands = node.operands.iter().map(operand).collect();
        let blocked = alone.as_ref().is_some_and(|(engine, _)| engine.is_blocked());
        let result = |result| {
            let value = Value { node: id, result };
            if blocked && result == 0 {
                return Some(Place::Buffer(self.dense(value, Layout::row_major)));
            }
            self.used.contains(&value).then(|| Place::Buffer(self.allocate(value, Layout::row_major, |_| true)))
        };
        let results = (0..node.results.len()).map(result).collect();
        self.push(id, Stage { action, operands, results, window: None }, alone);
        Ok(())
    }

    fn write(&mut self, id: NodeId, buffer: BufferId) -> Stage {
        let node = self.graph.node(id);
        let window = match &node.op {
            Op::Write { window: Some(window), .. } => Some((&window[..], &self.buffers[buffer.0].ty.shape[..])),
            _ => None,
        };
        let (operand, window) =
            Builder::new(self.graph, &self.stored, &mut self.steps).windowed(&node.operands, window);
        Stage { action: Action::Copy, operands: vec![operand], results: vec![Some(Place::Buffer(buffer))], window }
    }

    /// Writes to buffers that the graph also reads. They come last, and one that would read an element that has
    /// been overwritten by then has its operands stored first.
    fn carry(&mut self, carries: &[(NodeId, BufferId)]) {
        let mut overwritten = HashSet::new();
        for &(id, buffer) in carries {
            let stage = self.write(id, buffer);
            let own = stage.window.unwrap_or_else(|| Affine::identity(&stage.operands[0].shape));
            let is_stale = |(place, index): (Place, &[Affine])| {
                overwritten.contains(&place) || (place == Place::Buffer(buffer) && index != own)
            };
            if stage.operands[0].loads().any(is_stale) {
                self.graph.node(id).operands.iter().for_each(|&operand| {
                    if !self.stored.contains_key(&operand) {
                        self.store(id, operand);
                    }
                });
            }
            self.steps.clear();
            overwritten.insert(Place::Buffer(buffer));
        }
        for &(id, buffer) in carries {
            let stage = self.write(id, buffer);
            self.push(id, stage, None);
        }
    }
}
