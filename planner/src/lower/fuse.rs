//! Groups tasks into kernels.
//!
//! Two groups merge when one depends on the other, each item depends only on the same item, no third group lies
//! between them, and the result fits on chip.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::assemble::Assembler;
use super::task::Task;
use crate::schedule::Launch;
use crate::{Affine, BufferId, count};

/// Bounds on one kernel, which keep its compilation to seconds.
const TASKS: usize = 48;
const ROUTINES: usize = 12;
/// A factorization with more elements than this counts as three routines. Twelve of order 64 take NVRTC half a minute.
const LONG_CODE_ELEMENTS: usize = 32 * 32;
/// A copy or reduction with more elements than this for each item is better spread over the whole device.
const ITEM_ELEMENTS: usize = 1 << 15;

/// Tasks that share a kernel.
#[derive(Clone, Default)]
pub struct Group {
    /// In order.
    pub tasks: Vec<usize>,
    /// How many leading axes are the batch.
    pub rank: usize,
}

/// The groups' launches, in an order that runs correctly one at a time, or else a task that fits in none.
pub fn launches(assembler: &Assembler) -> Result<Vec<Launch>, usize> {
    let edges = dependencies(assembler.tasks);
    let launch = |group: &Group| assembler.launch(group).ok_or(group.tasks[0]);
    let attempt = |cautious| merge(assembler, &edges, cautious).iter().map(launch).collect::<Result<_, _>>();
    // Placing a kernel is slow, and nearly every merge fits. So the first try places only the finished groups.
    attempt(false).or_else(|_| attempt(true))
}

fn merge(assembler: &Assembler, edges: &BTreeMap<(usize, usize), usize>, cautious: bool) -> Vec<Group> {
    let tasks = assembler.tasks;
    let mut fuser = Fuser {
        assembler,
        cautious,
        too_large: HashSet::new(),
        group_of: (0..tasks.len()).collect(),
        groups: tasks
            .iter()
            .enumerate()
            .map(|(at, task)| Group { tasks: vec![at], rank: task.batch().len() })
            .collect(),
        position: (0..tasks.len()).collect(),
        later: vec![Vec::new(); tasks.len()],
        earlier: vec![Vec::new(); tasks.len()],
    };
    for (&(to, from), &rank) in edges {
        fuser.later[from].push((to, rank));
        fuser.earlier[to].push((from, rank));
    }
    if assembler.options.fuse {
        // Routines fix the batch, so groups grow from them first: forwards to their readers, then backwards.
        for &(to, from) in edges.keys().chain(edges.keys().rev()) {
            if fuser.has_routine(from) || fuser.has_routine(to) {
                fuser.try_merge(from, to);
            }
        }
        edges.keys().for_each(|&(to, from)| fuser.try_merge(from, to));
    }
    let mut groups: Vec<_> =
        fuser.position.into_iter().zip(fuser.groups).filter(|(_, group)| !group.tasks.is_empty()).collect();
    groups.sort_by_key(|(position, _)| *position);
    groups.into_iter().map(|(_, group)| group).collect()
}

/// For each task and each earlier one that it must follow, the greatest batch rank at which an item of the one
/// touches only the same item of the other.
fn dependencies(tasks: &[Task]) -> BTreeMap<(usize, usize), usize> {
    // A task, with the index at which it touches a buffer.
    type Access = (usize, Vec<Affine>);
    let mut edges = BTreeMap::new();
    let mut follow = |(to, here): &Access, (from, there): &Access| {
        let batches = tasks[*to].batch().iter().zip(tasks[*from].batch());
        let own = Affine::identity(tasks[*to].batch());
        let agrees = |(axis, (a, b)): &(usize, (&usize, &usize))| {
            a == b && here.get(*axis) == Some(&own[*axis]) && there.get(*axis) == Some(&own[*axis])
        };
        let rank = batches.enumerate().take_while(agrees).count();
        if to != from {
            edges.entry((*to, *from)).and_modify(|least: &mut usize| *least = rank.min(*least)).or_insert(rank);
        }
    };
    let mut writers: HashMap<BufferId, Access> = HashMap::new();
    let mut readers: HashMap<BufferId, Vec<Access>> = HashMap::new();
    for (at, task) in tasks.iter().enumerate() {
        for (buffer, index) in task.loads() {
            let read = (at, index.to_vec());
            writers.get(&buffer).into_iter().for_each(|write| follow(&read, write));
            readers.entry(buffer).or_default().push(read);
        }
        for buffer in task.writes() {
            let write = (at, task.stage.window.clone().unwrap_or_else(|| Affine::identity(task.batch())));
            readers.remove(&buffer).iter().flatten().for_each(|read| follow(&write, read));
            writers.insert(buffer, write);
        }
    }
    edges
}

struct Fuser<'a> {
    assembler: &'a Assembler<'a>,
    /// Whether each merge is checked to fit on chip.
    cautious: bool,
    /// The merges that did not.
    too_large: HashSet<Vec<usize>>,
    group_of: Vec<usize>,
    /// A group that has been merged into another is empty.
    groups: Vec<Group>,
    /// Increases along every edge between groups.
    position: Vec<usize>,
    /// For each task, its neighbours and the ranks of the edges to them.
    later: Vec<Vec<(usize, usize)>>,
    earlier: Vec<Vec<(usize, usize)>>,
}

impl Fuser<'_> {
    fn has_routine(&self, task: usize) -> bool {
        self.groups[self.group_of[task]].tasks.iter().any(|&task| self.assembler.tasks[task].stage.action.is_routine())
    }

    /// Merges the groups of a task and of one that follows it, if that is legal and worthwhile.
    fn try_merge(&mut self, from: usize, to: usize) {
        let (first, second) = (self.group_of[from], self.group_of[to]);
        let (a, b) = (&self.groups[first], &self.groups[second]);
        if first == second || a.tasks.len() + b.tasks.len() > TASKS {
            return;
        }
        let between =
            b.tasks.iter().flat_map(|&task| &self.earlier[task]).filter(|(task, _)| self.group_of[*task] == first);
        let rank = between.map(|(_, rank)| *rank).fold(a.rank.min(b.rank), usize::min);
        let mut merged = Group { tasks: [&a.tasks[..], &b.tasks].concat(), rank };
        merged.tasks.sort_unstable();
        if !self.suits(&merged) || self.too_large.contains(&merged.tasks) {
            return;
        }
        let Some(after) = self.reach(first, second, &self.later) else { return };
        let Some(before) = self.reach(second, first, &self.earlier) else { return };
        if self.cautious && self.assembler.launch(&merged).is_none() {
            self.too_large.insert(merged.tasks);
            return;
        }

        // As in Pearce and Kelly's ordering, only the groups in between that are tied to either end move.
        let positions: BTreeSet<usize> = before.iter().chain(&after).map(|(position, _)| *position).collect();
        let mut positions: Vec<usize> = positions.into_iter().collect();
        positions.insert(0, self.position[first]);
        let order = before.iter().map(|(_, group)| *group).chain([first]);
        order.zip(&positions).for_each(|(group, &position)| self.position[group] = position);
        positions.push(self.position[second]);
        after
            .iter()
            .rev()
            .zip(positions.iter().rev())
            .for_each(|((_, group), &position)| self.position[*group] = position);

        merged.tasks.iter().for_each(|&task| self.group_of[task] = first);
        (self.groups[first], self.groups[second]) = (merged, Group::default());
    }

    fn suits(&self, group: &Group) -> bool {
        let tasks = || group.tasks.iter().map(|&task| &self.assembler.tasks[task]);
        let suits = |task: &Task| match task.stage.action.is_routine() {
            true => task.alone.is_none() && task.batch().len() == group.rank,
            false => count(&task.stage.operands[0].shape[group.rank..]) <= ITEM_ELEMENTS,
        };
        let weight = |task: &Task| {
            let (operands, action) = (&task.stage.operands, task.stage.action);
            let factors = action.item_rank() == 2 && operands.len() == 1;
            if factors && count(&operands[0].shape[group.rank..]) > LONG_CODE_ELEMENTS { 3 } else { 1 }
        };
        tasks().all(suits)
            && tasks().filter(|task| task.stage.action.is_routine()).map(weight).sum::<usize>() <= ROUTINES
    }

    /// The groups placed strictly between `start` and `end` that `start` reaches along `edges`, with their positions.
    /// `None` if one of them leads on to `end`.
    fn reach(&self, start: usize, end: usize, edges: &[Vec<(usize, usize)>]) -> Option<BTreeSet<(usize, usize)>> {
        let (a, b) = (self.position[start], self.position[end]);
        let (mut found, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(group) = open.pop() {
            for &(task, _) in self.groups[group].tasks.iter().flat_map(|&task| &edges[task]) {
                let next = self.group_of[task];
                if next == end && group != start {
                    return None;
                }
                if (a.min(b) + 1..a.max(b)).contains(&self.position[next]) && found.insert((self.position[next], next))
                {
                    open.push(next);
                }
            }
        }
        Some(found)
    }
}
