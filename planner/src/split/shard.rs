//! Cuts entries into segments, between which the ranks combine what each has folded.

use std::collections::HashMap;

use super::{Mark, Split, graph_of, rebuild, resized};
use crate::graph::{Graph, Node, NodeId, Op, Value};
use crate::program::{callees_first, extract, frontier};
use crate::{Buffer, BufferId, Dtype, Entry, Fold, Function, Home, Initial, Model, Pass, Repeat, Signature, Type};

/// Something that every rank does in turn, from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// Replays an entry's program.
    Replay(usize),
    /// Follows an entry's script.
    Follow(usize),
    /// Replaces each element of a dense buffer by its fold over the ranks.
    Combine(BufferId, Fold),
    /// As [`Part::Loop`](crate::schedule::Part::Loop), with its scalars in state.
    Loop {
        /// One pass.
        body: Vec<Instruction>,
        /// An i32 scalar.
        counter: BufferId,
        /// At least 1.
        passes: usize,
        /// A bool scalar that `body` writes.
        condition: Option<BufferId>,
    },
}

/// Adds the segments to the model as entries, and returns a script for each entry that it had.
pub fn apply(model: &mut Model, mark: Mark, split: &Split) -> Vec<Vec<Instruction>> {
    let mut scripts: Vec<_> = (0..model.entries.len()).map(|entry| vec![Instruction::Replay(entry)]).collect();
    for number in callees_first(model) {
        let entry = model.entries[number].clone();
        let communicates = match &entry.pass {
            Pass::Compute(graph) => graph.ids().any(|id| mark.fold(graph, graph.node(id)).is_some()),
            Pass::Run(callees) => callees.iter().any(|&callee| scripts[callee] != [Instruction::Replay(callee)]),
        };
        if communicates {
            let mut cutter = Cutter { model, mark, entry: &entry, parts: Vec::new() };
            scripts[number] = cutter.script();
            // Its own program is never replayed. It lists the launches of one pass.
            (model.entries[number].pass, model.entries[number].repeat) = (Pass::Run(cutter.parts), None);
        }
    }
    for entry in &mut model.entries {
        rebuild(entry, |old, new, id, node| {
            let values = new.values(resized(node, mark, split.share.len()));
            let Op::Iota(axis) = node.op else { return Some(values) };
            let along = mark.find(&old.node(id).results[0].shape).filter(|along| along.axis == axis);
            let shifted = along.map(|it| new.map_with(Function::Add, values[0], (split.share.start * it.width) as f64));
            Some(shifted.map_or(values, |value| vec![value]))
        });
    }
    for input in &mut model.inputs {
        if let (Some(Initial::Value(default)), Some(along)) = (&mut input.default, split.buffers.get(&input.buffer)) {
            let mut ty = default.buffers[0].ty.clone();
            ty.shape[along.axis] = split.share.len();
            default.buffers[0] = Buffer::dense(default.buffers[0].name.clone(), ty, Home::Output);
            rebuild(&mut default.entries[0], |_, new, _, node| {
                let Op::Write { buffer, .. } = node.op else { return None };
                let part = new.slice(node.operands[0], along.axis, split.share.start, split.share.len());
                new.write(buffer, part);
                Some(Vec::new())
            });
        }
    }
    scripts
}

struct Cutter<'a> {
    model: &'a mut Model,
    mark: Mark,
    entry: &'a Entry,
    /// The entries that its script replays or follows, in order.
    parts: Vec<usize>,
}

impl Cutter<'_> {
    fn script(&mut self) -> Vec<Instruction> {
        let Some(Repeat { passes, counter, condition, local }) = self.entry.repeat.clone() else {
            return self.pass(None);
        };
        self.model.buffers[counter.0].home = Home::State;
        let (mut save, mut restore) = (Graph::default(), Graph::default());
        for input in local {
            let buffer = self.model.buffers[input.0].clone();
            let saved = self.state(format!("{} (saved)", buffer.name), buffer.ty.clone());
            for (graph, from, to) in [(&mut save, input, saved), (&mut restore, saved, input)] {
                let value = graph.read(from, &buffer);
                graph.write(to, value);
            }
        }
        let condition = condition.map(|value| (value, self.state("while".into(), Type::new(Dtype::Bool, []))));
        let (save, body) = (self.segment(save), self.pass(condition));
        let passes = Instruction::Loop { body, counter, passes, condition: condition.map(|(_, buffer)| buffer) };
        vec![save, passes, self.segment(restore)]
    }

    fn pass(&mut self, condition: Option<(Value, BufferId)>) -> Vec<Instruction> {
        if let Pass::Run(callees) = &self.entry.pass {
            self.parts.extend(callees);
            return callees.iter().map(|&callee| Instruction::Follow(callee)).collect();
        }
        let mut graph = graph_of(self.entry).cloned().unwrap_or_default();
        condition.into_iter().for_each(|(value, buffer)| graph.write(buffer, value));
        let folds: Vec<_> = graph.ids().map(|id| self.mark.fold(&graph, graph.node(id))).collect();
        let (segment_of, last) = segments(&graph, &folds);

        // Writes and reports are all in the last segment, so a pass reads old values and orders failures as ever.
        let mut roots = vec![Vec::new(); last];
        roots.push(graph.roots().collect());
        let (mut stored, mut cut) = (HashMap::new(), Vec::new());
        for segment in (0..=last).rev() {
            let is_earlier = |x: Value| {
                segment_of[x.node.index()] < segment && matches!(graph.node(x.node).op, Op::Act(_) | Op::Getri)
            };
            let mut loads = HashMap::new();
            for value in frontier(&graph, &roots[segment], is_earlier) {
                let buffer = *stored.entry(value).or_insert_with(|| {
                    graph.step = graph.step_of(value.node);
                    let buffer = self.state(self.model.steps[graph.step.0].name.clone(), graph.ty(value).clone());
                    let write = Node::write(buffer, None, &[value]);
                    roots[segment_of[value.node.index()]].push(graph.add(write));
                    buffer
                });
                loads.insert(value, buffer);
            }
            let combine = |&root: &NodeId| {
                let value = graph.node(root).operands[0];
                Some(Instruction::Combine(*stored.get(&value)?, folds[value.node.index()]?))
            };
            let combined: Vec<_> = roots[segment].iter().filter(|_| segment < last).filter_map(combine).collect();
            cut.push((extract(&graph, &roots[segment], &loads), combined));
        }
        let mut script = Vec::new();
        for (graph, combined) in cut.into_iter().rev() {
            script.push(self.segment(graph));
            script.extend(combined);
        }
        // Ranks on unlike processors may round apart, and must still leave the loop together.
        script.extend(condition.map(|(_, buffer)| Instruction::Combine(buffer, Fold::Max)));
        script
    }

    fn state(&mut self, name: String, ty: Type) -> BufferId {
        self.model.buffers.push(Buffer::dense(name, ty, Home::State));
        BufferId(self.model.buffers.len() - 1)
    }

    fn segment(&mut self, graph: Graph) -> Instruction {
        let (whole, number) = (&self.entry.signature, self.model.entries.len());
        let name = format!("{} (segment {})", whole.name, self.parts.len());
        let signature = Signature { name, carries: whole.carries.clone(), ..Signature::default() };
        self.model.entries.push(Entry { signature, pass: Pass::Compute(graph), repeat: None });
        self.parts.push(number);
        Instruction::Replay(number)
    }
}

/// The first segment that needs each node, and the last segment. A fold is made as soon as its operands can be.
fn segments(graph: &Graph, folds: &[Option<Fold>]) -> (Vec<usize>, usize) {
    let mut earliest: Vec<usize> = Vec::new();
    for id in graph.ids() {
        let ready = |x: &Value| earliest[x.node.index()] + usize::from(folds[x.node.index()].is_some());
        earliest.push(graph.node(id).operands.iter().map(ready).max().unwrap_or(0));
    }
    let last = earliest.iter().copied().max().unwrap_or(0);
    let mut first = vec![last; earliest.len()];
    for id in graph.ids().rev() {
        let own = if folds[id.index()].is_some() { earliest[id.index()] } else { first[id.index()] };
        first[id.index()] = own;
        graph.node(id).operands.iter().for_each(|x| first[x.node.index()] = first[x.node.index()].min(own));
    }
    (first, last)
}
