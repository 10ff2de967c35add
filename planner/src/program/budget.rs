//! Fits an entry into a budget for memory: first by giving up parallel branches, then by walking a batch in chunks.

use std::collections::{BTreeSet, HashMap};

use super::Builder;
use super::axis::Axis;
use super::chunks::{Start, Walk, is_computed};
use super::passes::{extract, hoist, spread, written};
use super::sequence::{append, looped};
use crate::graph::{Graph, Op, Value};
use crate::memory::{self, Sharing};
use crate::schedule::{Memory, Program};
use crate::{Dtype, Repeat, ScheduleError, Type};

/// How often an entry is planned again with less room for each of its graphs.
const ATTEMPTS: usize = 4;
/// The most walks tried in one attempt, and the most that nest.
const WALKS: usize = 32;
const NESTED_WALKS: usize = 3;

/// The room that each graph of an entry has, while the entry is planned in chunks.
pub struct Room {
    bytes: usize,
    walks_left: usize,
    concessions: Vec<String>,
}

impl Builder<'_> {
    /// The program of an entry that computes a graph, placed within the budget if that can be done.
    pub fn within(
        &mut self,
        budget: usize,
        graph: &Graph,
        repeat: Option<&Repeat>,
    ) -> Result<(Program, Memory), ScheduleError> {
        let mut best = self.attempt(budget, graph, repeat);
        let mut bytes = budget;
        for _ in 0..ATTEMPTS {
            let least = best.as_ref().map_or(usize::MAX, |(_, memory)| memory.workspace);
            if least <= budget || self.options.memory.is_none() {
                break;
            }
            self.room = Some(Room { bytes, walks_left: WALKS, concessions: Vec::new() });
            let Ok(chunked) = self.attempt(budget, graph, repeat) else { break };
            // What the graphs hand each other was not counted against them.
            bytes = (bytes / 4).max(bytes.saturating_sub(chunked.1.workspace.saturating_sub(budget))) / 8 * 7;
            if chunked.1.workspace < least {
                best = Ok(chunked);
            }
        }
        best
    }

    fn attempt(
        &mut self,
        budget: usize,
        graph: &Graph,
        repeat: Option<&Repeat>,
    ) -> Result<(Program, Memory), ScheduleError> {
        let (program, room) = (self.compute(graph, repeat), self.room.take());
        let mut program = program?;
        let mut memory = self.place(&mut program, budget);
        memory.concessions.extend(room.into_iter().flat_map(|room| room.concessions));
        memory.concessions.dedup();
        Ok((program, memory))
    }

    /// Orders a program and places its buffers, giving up parallel branches if they do not fit the budget.
    pub fn place(&mut self, program: &mut Program, budget: usize) -> Memory {
        let mut plan = |sharing| memory::plan(program, &mut self.buffers, &self.model.overwrites, sharing);
        if !self.options.reuse {
            return plan(Sharing::None);
        }
        let parallel = plan(Sharing::Parallel);
        if parallel.workspace <= budget {
            return parallel;
        }
        let concessions = vec!["gives up parallel branches".to_owned()];
        Memory { without_reuse: parallel.without_reuse, concessions, ..plan(Sharing::Serial) }
    }

    /// The size above which a value is computed again and not kept.
    pub fn storable_bytes(&self) -> usize {
        self.room.as_ref().map_or(usize::MAX, |room| room.bytes / 4)
    }

    /// The launches of a graph, in loops over chunks if it would not fit its room otherwise.
    pub fn fitted(&mut self, graph: &Graph) -> Result<Program, ScheduleError> {
        self.fitted_inside(graph, 0)
    }

    fn fitted_inside(&mut self, graph: &Graph, nesting: usize) -> Result<Program, ScheduleError> {
        let whole = self.straight(graph);
        let may_walk = |room: &&Room| room.walks_left > 0 && nesting < NESTED_WALKS;
        let Some((room, said)) = self.room.as_ref().filter(may_walk).map(|room| (room.bytes, room.concessions.len()))
        else {
            return whole;
        };
        let needed = whole.as_ref().map_or(usize::MAX, |whole| self.measure(whole));
        let Some((walk, seed)) = (needed > room).then(|| self.find_walk(graph)).flatten() else { return whole };
        let items = walk.axis.items;

        let all = if whole.is_ok() { needed } else { graph.ty(seed).bytes().max(room.saturating_mul(2)) };
        let length = self.chunk_length(&walk, all, room)?;

        let step = self.name(graph.step_of(seed.node));
        let concession = format!("walks the {items} items of `{step}` in chunks of {length}");
        self.spend(|room| {
            room.walks_left -= 1;
            room.concessions.push(concession);
        });
        let mut program = self.walk(&walk, length, &mut |this, graph| this.fitted_inside(graph, nesting + 1))?;
        append(&mut program, self.fitted_inside(&walk.rest, nesting)?);
        if self.measure(&program) < needed {
            return Ok(program);
        }
        self.spend(|room| room.concessions.truncate(said));
        whole
    }

    /// The longest chunks that fit the room, or else single items, when all items at once need `needed`.
    fn chunk_length(&mut self, walk: &Walk, mut needed: usize, room: usize) -> Result<usize, ScheduleError> {
        let (mut length, kept) = (walk.axis.items, walk.kept_bytes().min(room));
        // Some of the need does not shrink with the length, so taking it as proportional errs on the long side.
        while needed > room && length > 1 {
            let guess = length as f64 * (room - kept) as f64 / (needed - kept) as f64;
            length = even_length(walk.axis.items, (guess as usize).clamp(1, length - length.div_ceil(8)));
            let trial = self.walk(walk, length, &mut Self::straight)?;
            needed = self.measure(&trial);
        }
        Ok(length)
    }

    fn spend(&mut self, change: impl FnOnce(&mut Room)) {
        self.room.as_mut().map(change);
    }

    /// The least arena for a program on its own.
    fn measure(&mut self, program: &Program) -> usize {
        let sharing = if self.options.reuse { Sharing::Serial } else { Sharing::None };
        memory::plan(&mut program.clone(), &mut self.buffers, &self.model.overwrites, sharing).workspace
    }

    /// The walk that leaves least to do all at once, and the value that it starts from.
    fn find_walk<'g>(&mut self, graph: &'g Graph) -> Option<(Walk<'g>, Value)> {
        let lengths = graph.ids().flat_map(|id| &graph.node(id).results).flat_map(|ty| ty.shape.iter().copied());
        let lengths: BTreeSet<usize> = lengths.filter(|length| (2..=i32::MAX as usize).contains(length)).collect();
        let counter = self.temporary("chunk", Type::new(Dtype::I32, []));
        let mut walks = Vec::new();
        for seed in seeds(graph, self.storable_bytes()) {
            for (axis, length) in graph.shape(seed).iter().enumerate() {
                for &items in lengths.iter().rev().filter(|&&items| length.is_multiple_of(items)) {
                    let axis = Axis::follow(graph, seed, axis, items);
                    let Some(walk) = axis.and_then(|axis| Walk::new(self, axis)) else { continue };
                    let (chunk, _) = walk.chunk(self, Start::Counter(counter), 1);
                    let left = largest_bytes(&chunk).max(largest_bytes(&walk.rest)).saturating_add(walk.kept_bytes());
                    walks.push((left.max(self.storable_bytes() / 4), walk, seed));
                }
            }
        }
        // Among those that do well enough, the first is along the outermost axis, where chunks are contiguous.
        walks.into_iter().min_by_key(|(left, ..)| *left).map(|(_, walk, seed)| (walk, seed))
    }

    /// What no chunk changes, a loop over whole chunks, and a shorter last one if there is one.
    fn walk(
        &mut self,
        walk: &Walk,
        length: usize,
        launches: &mut dyn FnMut(&mut Self, &Graph) -> Result<Program, ScheduleError>,
    ) -> Result<Program, ScheduleError> {
        let (counter, items) = (self.temporary("chunk", Type::new(Dtype::I32, [])), walk.axis.items);
        let (mut graph, replace) = walk.chunk(self, Start::Counter(counter), length);
        let (roots, mut early): (Vec<_>, _) = (graph.roots().collect(), Vec::new());
        let changed: BTreeSet<_> = roots.iter().filter_map(|&id| written(&graph, id)).collect();
        let varies =
            spread(&graph, |_, node| matches!(node.op, Op::Read(id) if id == counter || changed.contains(&id)));
        let stored = hoist(self, &mut graph, &roots, &varies, &mut early);
        let mut before = extract(&graph, &early, &HashMap::new());
        walk.begin(&mut before);

        let mut program = launches(self, &before)?;
        let mut pass = launches(self, &extract(&graph, &roots, &stored))?;
        append(&mut pass, self.straight(&replace)?);
        append(&mut program, looped(pass, counter, items / length, None));
        if !items.is_multiple_of(length) {
            let (graph, replace) = walk.chunk(self, Start::Item(items - items % length), items % length);
            append(&mut program, launches(self, &extract(&graph, &Vec::from_iter(graph.roots()), &HashMap::new()))?);
            append(&mut program, self.straight(&replace)?);
        }
        Ok(program)
    }
}

/// Where walks may start: at the first value too large to keep on the way to the largest result of an action, which is
/// nearly always stored, and on the way to the largest value of all, which may not be; or at that result.
fn seeds(graph: &Graph, storable_bytes: usize) -> Vec<Value> {
    let bytes = |value: &Value| graph.ty(*value).bytes();
    let results = computed(graph).filter(|value| matches!(graph.node(value.node).op, Op::Act(_)));
    let seed = |largest: Value| {
        let (leads_there, large) = (graph.needed_by([largest.node]), bytes(&largest).min(storable_bytes).max(1));
        computed(graph).find(|value| leads_there[value.node.index()] && bytes(value) >= large)
    };
    let largest = [results.max_by_key(bytes), computed(graph).max_by_key(bytes)];
    let mut seeds: Vec<Value> = largest.into_iter().flatten().filter_map(seed).chain(largest[0]).collect();
    seeds.dedup();
    seeds
}

fn computed(graph: &Graph) -> impl Iterator<Item = Value> {
    let values =
        graph.ids().flat_map(|node| (0..graph.node(node).results.len()).map(move |result| Value { node, result }));
    values.filter(|&value| is_computed(graph, value))
}

fn largest_bytes(graph: &Graph) -> usize {
    computed(graph).map(|value| graph.ty(value).bytes()).max().unwrap_or(0)
}

/// A length of at most `most`. One that divides `items` spares compiling kernels for a last, shorter chunk.
fn even_length(items: usize, most: usize) -> usize {
    let fewest = items.div_ceil(most);
    let chunks = (fewest..=2 * fewest).take(1 << 12).find(|&chunks| items.is_multiple_of(chunks));
    items.div_ceil(chunks.unwrap_or(fewest))
}
