//! Follows a program's reads and writes byte by byte, through its parts and loops.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::{Aliases, Checked, DEEPEST_LOOPS, LONGEST_PART, buffer, engine, items, kernel, within};
use crate::schedule::{Formula, Launch, Part, Place, Program, Schedule};
use crate::{Action, BufferId, Dtype, Home, Type, Variable};

/// Checks every launch of a program, and how they follow each other.
pub fn check(schedule: &Schedule, program: &Program, aliases: &Aliases) -> Checked {
    let mut flow = Flow {
        schedule,
        program,
        aliases,
        carries: program.signature.carries.iter().copied().collect(),
        now: 0,
        part_start: 0,
        ancestors: Vec::new(),
        touches: HashMap::new(),
        contents: HashMap::new(),
        owners: BTreeMap::new(),
        counters: Vec::new(),
        loops: Vec::new(),
    };
    flow.parts(&program.parts)?;
    require!(flow.now == program.launches.len(), "its parts do not cover its launches");
    for &output in &program.signature.outputs {
        let is_empty = schedule.buffers[output.0].ty.elements() == 0;
        require!(is_empty || flow.contents.contains_key(&output), "{} is never written", flow.name(output));
    }
    Ok(())
}

/// What a buffer that has been written holds.
#[derive(Clone, Copy)]
enum Contents {
    /// A value, whose first part this launch wrote.
    Since(usize),
    /// Another buffer's bytes, or an engine's leavings.
    Lost,
}

/// The launches of the current part that a later touch must be ordered after.
#[derive(Default)]
struct Touches {
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// A loop whose body is being followed. One pass shows all, given what must hold when the next begins.
#[derive(Default)]
struct Loop {
    start: usize,
    /// Buffers whose contents the next pass needs, each with the launch that first wrote them.
    inherited: BTreeMap<BufferId, usize>,
    /// Buffers written in the body.
    written: HashSet<BufferId>,
}

struct Flow<'a> {
    schedule: &'a Schedule,
    program: &'a Program,
    aliases: &'a Aliases,
    carries: HashSet<BufferId>,
    /// The launch being followed.
    now: usize,
    part_start: usize,
    /// For each launch of the current part, its ancestors, both counted from the part's start.
    ancestors: Vec<FixedBitSet>,
    touches: HashMap<BufferId, Touches>,
    contents: HashMap<BufferId, Contents>,
    /// The start of each run of the arena's bytes → its end, and the buffer that wrote it last.
    owners: BTreeMap<usize, (usize, BufferId)>,
    counters: Vec<(BufferId, usize)>,
    loops: Vec<Loop>,
}

impl Flow<'_> {
    fn name(&self, id: BufferId) -> String {
        format!("buffer {} ({:?})", id.0, self.schedule.buffers[id.0].name)
    }

    fn parts(&mut self, parts: &[Part]) -> Checked {
        for part in parts {
            self.touches = HashMap::new();
            match part {
                Part::Launches(range) => self.launches(range.clone())?,
                Part::Loop { body, counter, passes, condition } => self.repeat(body, *counter, *passes, *condition)?,
            }
        }
        Ok(())
    }

    fn repeat(&mut self, body: &[Part], counter: BufferId, passes: usize, condition: Option<BufferId>) -> Checked {
        require!(self.loops.len() < DEEPEST_LOOPS, "its loops nest more than {DEEPEST_LOOPS} deep");
        require!((1..=i32::MAX as usize).contains(&passes), "a loop has {passes} passes");
        for (id, dtype) in [(counter, Dtype::I32)].into_iter().chain(condition.map(|id| (id, Dtype::Bool))) {
            let found = buffer(self.schedule, id)?;
            let suits = found.ty == Type::new(dtype, []) && matches!(found.home, Home::Arena(_));
            require!(suits, "{} controls a loop, and is not a scalar {dtype} in the arena", self.name(id));
        }
        let start = self.now;
        self.write(counter, true)?;
        self.counters.push((counter, passes));
        self.loops.push(Loop { start, inherited: BTreeMap::from([(counter, start)]), written: HashSet::new() });
        self.parts(body)?;
        self.counters.pop();
        let Loop { inherited, written, .. } = self.loops.pop().unwrap_or_default();
        require!(self.now > start, "a loop has no launch");
        require!(condition.is_none_or(|id| written.contains(&id)), "a loop does not write its condition");
        for (id, since) in inherited.into_iter().chain(condition.map(|id| (id, start))) {
            let intact = matches!(self.contents.get(&id), Some(Contents::Since(_)));
            require!(intact, "the bytes of {} are reused in a loop that needs them", self.name(id));
            self.inherit(id, since);
        }
        self.loops.last_mut().into_iter().for_each(|outer| outer.written.extend(&written));
        Ok(())
    }

    /// Notes that the contents of a buffer, as written from launch `since`, are needed here.
    fn inherit(&mut self, id: BufferId, since: usize) {
        if let Some(inner) = self.loops.last_mut().filter(|inner| since < inner.start) {
            inner.inherited.entry(id).or_insert(since);
        }
    }

    fn launches(&mut self, range: Range<usize>) -> Checked {
        let follows = range.start == self.now && (range.start..=self.program.launches.len()).contains(&range.end);
        require!(follows, "its parts do not cover its launches in order");
        require!(range.len() <= LONGEST_PART, "a part has more than {LONGEST_PART} launches");
        self.part_start = range.start;
        self.ancestors.clear();
        for at in range {
            let launch = &self.program.launches[at];
            let steps = || launch.steps.iter().filter_map(|step| self.schedule.steps.get(step.0));
            let names: Vec<&String> = steps().map(|step| &step.name).collect();
            within(self.launch(launch), || format!("launch {at} {names:?}"))?;
            self.now += 1;
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Checked {
        require!(
            launch.steps.iter().all(|step| step.0 < self.schedule.steps.len()),
            "it names a step that is not there"
        );
        kernel::check(self.schedule, &launch.kernel)?;
        engine::check(self.schedule, launch)?;
        items::check(self.schedule, launch, self.aliases, &self.counters)?;

        let mut ancestors = FixedBitSet::with_capacity(self.ancestors.len());
        for &earlier in &launch.after {
            require!((self.part_start..self.now).contains(&earlier), "{earlier} is not an earlier launch of its part");
            ancestors.insert(earlier - self.part_start);
            ancestors.union_with(&self.ancestors[earlier - self.part_start]);
        }
        self.ancestors.push(ancestors);

        if let Some(scratch) = launch.scratch {
            self.write(scratch, true)?;
            self.contents.insert(scratch, Contents::Lost);
        }
        for stage in &launch.kernel.stages {
            let loads = stage.operands.iter().filter(|operand| !operand.shape.contains(&0)).flat_map(Formula::loads);
            // An output always holds something, and a copy may put that back to leave elements as they were.
            let is_put_back = |id: BufferId| {
                self.schedule.buffers[id.0].home == Home::Output
                    && stage.action == Action::Copy
                    && stage.results == [Some(Place::Buffer(id))]
            };
            let loads: Vec<_> = loads.filter_map(|(place, _)| place.buffer()).filter(|&id| !is_put_back(id)).collect();
            loads.into_iter().try_for_each(|id| self.read(id))?;
            for id in stage.results.iter().flatten().filter_map(|place| place.buffer()) {
                let mut parts = stage.window.iter().flatten().flat_map(|index| &index.parts);
                if parts.any(|part| matches!(part.0, Variable::Dynamic(_))) {
                    self.gather(id)?;
                }
                self.write(id, stage.window.is_none())?;
            }
        }
        Ok(())
    }

    /// A window that moves may fill a buffer over many passes, so nothing else in its loop may use those bytes.
    fn gather(&mut self, id: BufferId) -> Checked {
        if self.contents.contains_key(&id) {
            return Ok(());
        }
        let overlaps = self.overlaps(id);
        let Some(inner) = self.loops.last_mut() else { return Ok(()) };
        inner.inherited.insert(id, self.now);
        let reused = overlaps.iter().any(|(_, owner)| inner.written.contains(owner));
        require!(!reused, "the bytes of {} are reused in a loop that fills it", self.name(id));
        Ok(())
    }

    fn read(&mut self, id: BufferId) -> Checked {
        if matches!(self.schedule.buffers[id.0].home, Home::Arena(_) | Home::Output) {
            let contents = self.contents.get(&id).copied();
            require!(contents.is_some(), "{} is read before it is written", self.name(id));
            require!(
                !matches!(contents, Some(Contents::Lost)),
                "{} is read after its bytes were reused",
                self.name(id)
            );
            if let Some(Contents::Since(since)) = contents {
                self.inherit(id, since);
            }
        }
        let (now, memory) = (self.now, self.memory(id));
        let touches = self.touches.entry(memory).or_default();
        if touches.readers.last() != Some(&now) {
            touches.readers.push(now);
        }
        let writer = touches.writer;
        self.follows(writer.into_iter().filter(|&writer| writer != now), id)
    }

    fn write(&mut self, id: BufferId, whole: bool) -> Checked {
        let (now, home) = (self.now, self.schedule.buffers[id.0].home);
        require!(home != Home::Input || self.carries.contains(&id), "{} is written, and not carried", self.name(id));
        require!(self.counters.iter().all(|counter| counter.0 != id), "{} is written in its loop", self.name(id));
        let own = self.touches.insert(self.memory(id), Touches { writer: Some(now), readers: Vec::new() });
        let Touches { writer, readers } = own.unwrap_or_default();
        self.follows(readers.into_iter().chain(writer).filter(|&touch| touch != now), id)?;
        self.claim(id)?;
        match self.contents.get(&id).copied().filter(|_| !whole) {
            None => _ = self.contents.insert(id, Contents::Since(now)),
            Some(Contents::Since(since)) => self.inherit(id, since),
            Some(Contents::Lost) => {}
        }
        self.loops.last_mut().map(|inner| inner.written.insert(id));
        Ok(())
    }

    /// Takes a buffer's bytes from their owners, every touch of which must have finished.
    fn claim(&mut self, id: BufferId) -> Checked {
        let Some(bytes) = self.bytes(id) else { return Ok(()) };
        for (run, owner) in self.overlaps(id) {
            if owner != id {
                if let Some(Touches { writer, readers }) = self.touches.get(&owner) {
                    self.follows(readers.iter().copied().chain(*writer), id)?;
                }
                self.contents.insert(owner, Contents::Lost);
            }
            self.owners.remove(&run.start);
            let remnants = [run.start..bytes.start, bytes.end..run.end].into_iter().filter(|left| !left.is_empty());
            self.owners.extend(remnants.map(|left| (left.start, (left.end, owner))));
        }
        self.owners.insert(bytes.start, (bytes.end, id));
        Ok(())
    }

    /// The runs of bytes that a buffer overlaps, with their owners.
    fn overlaps(&self, id: BufferId) -> Vec<(Range<usize>, BufferId)> {
        let Some(bytes) = self.bytes(id) else { return Vec::new() };
        let runs = self.owners.range(..bytes.end).rev().map(|(&start, &(end, owner))| (start..end, owner));
        runs.take_while(|(run, _)| run.end > bytes.start).collect()
    }

    /// A buffer's bytes in the arena, if it has any.
    fn bytes(&self, id: BufferId) -> Option<Range<usize>> {
        let buffer = &self.schedule.buffers[id.0];
        let Home::Arena(offset) = buffer.home else { return None };
        Some(offset..offset + buffer.bytes()).filter(|bytes| !bytes.is_empty())
    }

    fn memory(&self, id: BufferId) -> BufferId {
        self.aliases.get(&id).copied().unwrap_or(id)
    }

    /// Checks that these launches of the current part finish before this one touches a buffer.
    fn follows(&self, launches: impl Iterator<Item = usize>, id: BufferId) -> Checked {
        for other in launches {
            let ordered = self.ancestors.last().is_some_and(|ancestors| ancestors.contains(other - self.part_start));
            require!(ordered, "it races with launch {other} over the bytes of {}", self.name(id));
        }
        Ok(())
    }
}
