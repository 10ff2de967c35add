//! Which launches wait for which, from what they read and write.

use std::ops::{Range, RangeInclusive};

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashMapExt};

use super::all_parts;
use crate::BufferId;
use crate::schedule::{Launch, Part, Program};

/// The partial order of a program's launches, within one pass of every loop.
#[derive(Default)]
pub struct Order {
    /// For each launch, the first launch of its part, and its ancestors in that part counted from there.
    ancestors: Vec<(usize, FixedBitSet)>,
    /// For each launch, the last one that is not its descendant.
    horizons: Vec<usize>,
}

/// The launches that a later touch of a buffer may have to wait for.
#[derive(Default)]
struct Touches {
    writer: Option<usize>,
    readers: Vec<usize>,
}

impl Order {
    /// Sets each launch's `after` to the fewest edges that order every conflict, or to a chain if `serial`.
    pub fn new(program: &mut Program, overwrites: &[(BufferId, BufferId)], serial: bool) -> Self {
        let aliases: HashMap<BufferId, BufferId> = overwrites.iter().copied().collect();
        let mut order = Self::default();
        for part in all_parts(&program.parts) {
            if let Part::Launches(range) = part {
                order.link(&mut program.launches, range.clone(), &aliases, serial);
                order.find_horizons(range.clone());
            }
        }
        order
    }

    fn link(
        &mut self,
        launches: &mut [Launch],
        part: Range<usize>,
        aliases: &HashMap<BufferId, BufferId>,
        serial: bool,
    ) {
        let mut touches: HashMap<BufferId, Touches> = HashMap::new();
        let mut reports: Vec<usize> = Vec::new();
        let memory = |id: BufferId| aliases.get(&id).copied().unwrap_or(id);
        for at in part.clone() {
            let mut conflicts = Vec::from_iter((serial && at > part.start).then(|| at - 1));
            for id in launches[at].reads() {
                let touches = touches.entry(memory(id)).or_default();
                conflicts.extend(touches.writer);
                touches.readers.push(at);
            }
            for id in launches[at].writes() {
                let touches = touches.entry(memory(id)).or_default();
                conflicts.extend(touches.readers.drain(..).chain(touches.writer.replace(at)));
            }
            // Latest first, so that an edge that others imply is met after those others.
            conflicts.sort_unstable_by(|a, b| b.cmp(a));
            let mut ancestors = FixedBitSet::with_capacity(at - part.start);
            conflicts.retain(|&earlier| {
                let needed = earlier != at && !ancestors.put(earlier - part.start);
                if needed {
                    ancestors.union_with(&self.ancestors[earlier].1);
                }
                needed
            });
            // Nothing waits for a report, so it would hold its operands' bytes to the end of the part. It joins the
            // branch that it left, one launch further on, where it delays nothing.
            let joins = |report: &mut usize| {
                let beside = |&earlier: &usize| !self.precedes(earlier, *report);
                launches[*report].after.iter().all(|earlier| ancestors.contains(earlier - part.start))
                    && conflicts.iter().all(beside)
            };
            for report in reports.extract_if(.., joins).collect::<Vec<_>>() {
                if !ancestors.put(report - part.start) {
                    conflicts.push(report);
                }
            }
            if !conflicts.is_empty() && only_reports(&launches[at]) {
                reports.push(at);
            }
            conflicts.sort_unstable();
            launches[at].after = conflicts;
            self.ancestors.push((part.start, ancestors));
        }
    }

    fn find_horizons(&mut self, part: Range<usize>) {
        self.horizons.resize(part.end, 0);
        let mut open = FixedBitSet::with_capacity(part.len());
        open.insert_range(..);
        for at in part.clone().rev() {
            let ancestors = &self.ancestors[at].1;
            open.difference(ancestors).for_each(|launch| self.horizons[part.start + launch] = at);
            open.intersect_with(ancestors);
        }
    }

    /// Whether `earlier` finishes before `later` starts.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        let (start, ancestors) = &self.ancestors[later];
        earlier < *start || ancestors.contains(earlier - start)
    }

    /// Tells the launches that finish before at least one of `later` starts.
    pub fn precedes_any(&self, later: RangeInclusive<usize>) -> impl Fn(usize) -> bool + use<> {
        let (start, mut ancestors) = (self.ancestors[*later.end()].0, FixedBitSet::new());
        self.ancestors[later].iter().filter(|of| of.0 == start).for_each(|of| ancestors.union_with(&of.1));
        move |earlier| earlier < start || ancestors.contains(earlier - start)
    }

    /// The last launch that may start before this one finishes.
    pub fn horizon(&self, launch: usize) -> usize {
        self.horizons[launch]
    }
}

fn only_reports(launch: &Launch) -> bool {
    launch.kernel.stages.iter().all(|stage| !stage.action.is_routine()) && launch.writes().is_empty()
}
