//! Schedule → the nodes of each program's graph, and the kernels that they launch. A pure function.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use planner::schedule::{Engine, Geometry, Launch, Part, Program, Schedule, Vendor};
use planner::{Action, BufferId};

use super::vendor::Call;
use super::{CudaError, source};

/// Passes of a counted loop are written out one after another up to about this many nodes. On an H100 a turn of a
/// conditional node costs 4.6 µs more than the 1.8 µs of a small kernel, and each node adds to the time to prepare.
const MOST_UNROLLED: usize = 128;

/// The first of the run's counters always hold their own index. Those after them belong to loops.
const FIXED_COUNTERS: usize = 2 * MOST_UNROLLED;

/// How many vendor's calls can run at once. Each lane has its own handles.
pub const LANES: usize = 8;

const CONTROL: &str = concat!(
    include_str!("kernels/platform.cuh"),
    include_str!("kernels/scalar.cuh"),
    include_str!("kernels/status.cuh"),
    include_str!("control.cu")
);

/// A single thread.
pub const ALONE: Geometry = Geometry { blocks: 1, threads: 1, shared_bytes: 0, resident_blocks: 1, cooperative: false };

/// Everything that a schedule puts in graphs.
#[derive(Debug)]
pub struct Script {
    /// The distinct kernels.
    pub kernels: Vec<Code>,
    /// The nodes of each program.
    pub programs: Vec<Vec<Node>>,
    /// How many `i32` counters the run needs. Each starts as its own index.
    pub counters: usize,
}

/// A kernel to compile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub name: String,
    pub text: String,
    pub shared_bytes: usize,
}

#[derive(Debug)]
pub struct Node {
    pub work: Work,
    /// Earlier nodes of the same list.
    pub after: Vec<usize>,
    /// The launch that it is part of.
    pub launch: Option<usize>,
    /// Whether it only readies the scratch of that launch.
    pub prepares: bool,
}

#[derive(Debug)]
pub enum Work {
    Kernel { kernel: usize, geometry: Geometry, arguments: Vec<Argument> },
    Vendor { call: Call, lane: usize },
    Loop(Loop),
}

/// The passes of a [`Part::Loop`] that a conditional node makes.
#[derive(Debug)]
pub struct Loop {
    /// One turn, which is a pass for each of the counters.
    pub body: Vec<Node>,
    pub counters: Range<usize>,
    /// How many passes were made ahead of the node.
    pub first: usize,
    pub passes: usize,
    pub condition: Option<BufferId>,
    /// How many part numbers a turn uses, and so adds to the status's epoch.
    pub parts: u32,
    /// The kernels `begin_loop` and `end_turn`.
    pub kernels: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Value(u64),
    /// The address of the status.
    Status,
    /// A buffer's pointer, moved by some bytes.
    Buffer(BufferId, i64),
    /// The address of one of the run's counters. It stands for a loop's buffer, so that passes can differ in it.
    Counter(usize),
}

impl Script {
    pub fn new(schedule: &Schedule) -> Result<Self, CudaError> {
        let launches = schedule.programs.iter().flat_map(|program| &program.launches);
        let mut stages = launches.flat_map(|launch| &launch.kernel.stages);
        // Replays are counted only to date a failure.
        let clocked = stages.any(|stage| matches!(stage.action, Action::Report(_)));

        let (mut kernels, mut counters) = (HashMap::new(), FIXED_COUNTERS);
        let programs = schedule.programs.iter().map(|program| {
            let (kernels, counters, (generated, counter_of)) = (&mut kernels, &mut counters, Default::default());
            Writer { schedule, program, kernels, counters, generated, counter_of, parts: 0 }.program(clocked)
        });
        let programs = programs.collect::<Result<_, _>>()?;
        let in_order: BTreeMap<usize, Code> = kernels.into_iter().map(|(code, index)| (index, code)).collect();
        Ok(Self { kernels: in_order.into_values().collect(), programs, counters })
    }
}

/// The call of a vendor's launch.
pub fn vendor_call(schedule: &Schedule, launch: &Launch, vendor: &Vendor) -> Result<Call, CudaError> {
    Call::new(launch, vendor, &schedule.buffers).ok_or_else(|| {
        let steps = step_names(schedule, launch);
        CudaError::Unsuitable(format!(
            "cuBLAS and cuSOLVER count in 32 bits, and cannot index the matrices of `{steps}`"
        ))
    })
}

pub fn step_names(schedule: &Schedule, launch: &Launch) -> String {
    launch.steps.iter().map(|step| &schedule.steps[step.0].name[..]).collect::<Vec<_>>().join(", ")
}

/// Of the things in a list, each with those that it comes after, the ones that nothing comes after.
pub fn sinks<'a>(range: Range<usize>, after: impl Fn(usize) -> &'a [usize]) -> Vec<usize> {
    let mut followed = vec![false; range.len()];
    range.clone().flat_map(after).for_each(|earlier| followed[earlier - range.start] = true);
    range.zip(followed).filter(|(_, followed)| !followed).map(|(index, _)| index).collect()
}

/// Nodes, with those that the next part must wait for.
#[derive(Default)]
struct List {
    nodes: Vec<Node>,
    ends: Vec<usize>,
}

impl List {
    fn push(&mut self, work: Work, after: Vec<usize>, launch: Option<usize>) -> usize {
        self.nodes.push(Node { work, after, launch, prepares: false });
        self.nodes.len() - 1
    }

    /// Adds a node that readies a launch's scratch, and returns what the launch must then come after.
    fn prepare(&mut self, work: Work, after: Vec<usize>, launch: usize) -> Vec<usize> {
        self.nodes.push(Node { work, after, launch: Some(launch), prepares: true });
        vec![self.nodes.len() - 1]
    }

    fn push_last(&mut self, work: Work) {
        let after = std::mem::take(&mut self.ends);
        self.ends = vec![self.push(work, after, None)];
    }
}

struct Writer<'a> {
    schedule: &'a Schedule,
    program: &'a Program,
    kernels: &'a mut HashMap<Code, usize>,
    counters: &'a mut usize,
    /// The kernel and parameters of each launch met so far.
    generated: HashMap<usize, (usize, Vec<BufferId>)>,
    /// The counter that now stands for each loop's buffer.
    counter_of: HashMap<BufferId, usize>,
    /// Stretches of launches written so far.
    parts: u32,
}

impl Writer<'_> {
    fn program(mut self, clocked: bool) -> Result<Vec<Node>, CudaError> {
        let last = self.last_kernel().filter(|_| clocked);
        if let Some(launch) = last {
            self.generate(launch, true);
        }
        let mut list = List::default();
        self.parts(&self.program.parts, &mut list)?;
        if clocked && last.is_none() {
            let kernel = self.control("count_replay");
            list.push_last(Work::Kernel { kernel, geometry: ALONE, arguments: vec![Argument::Status] });
        }
        Ok(list.nodes)
    }

    /// The generated kernel that runs once and after everything else, if there is one.
    fn last_kernel(&self) -> Option<usize> {
        let Part::Launches(range) = self.program.parts.last()? else { return None };
        let [sink] = sinks(range.clone(), |launch| &self.program.launches[launch].after)[..] else { return None };
        self.program.launches[sink].engine.geometry().map(|_| sink)
    }

    fn parts(&mut self, parts: &[Part], list: &mut List) -> Result<(), CudaError> {
        parts.iter().try_for_each(|part| match *part {
            Part::Launches(ref range) => self.launches(range.clone(), list),
            Part::Loop { ref body, counter, passes, condition } => self.repeat(body, counter, passes, condition, list),
        })
    }

    fn repeat(
        &mut self,
        body: &[Part],
        counter: BufferId,
        passes: usize,
        condition: Option<BufferId>,
        list: &mut List,
    ) -> Result<(), CudaError> {
        let counted = condition.is_none();
        let width = self.unrolled_nodes(body).filter(|_| counted).map_or(1, |nodes| MOST_UNROLLED / nodes.max(1));
        let first = if counted && passes < 2 * width { passes } else { passes % width };
        let write_passes = |writer: &mut Self, mut counters: Range<usize>, list: &mut List| {
            counters.try_for_each(|index| {
                writer.counter_of.insert(counter, index);
                writer.parts(body, list)
            })
        };
        write_passes(self, 0..first, list)?;
        // Launches after the loop read how many passes it made.
        let mut made = first;
        if first < passes {
            let (counters, mut inner, before) = (*self.counters..*self.counters + width, List::default(), self.parts);
            (made, *self.counters) = (counters.start, counters.end);
            write_passes(self, counters.clone(), &mut inner)?;
            let (parts, kernels) = (self.parts - before, ["begin_loop", "end_turn"].map(|name| self.control(name)));
            list.push_last(Work::Loop(Loop { body: inner.nodes, counters, first, passes, condition, parts, kernels }));
        }
        self.counter_of.insert(counter, made);
        Ok(())
    }

    /// About how many nodes some parts make with all their loops written out, if that is few enough.
    fn unrolled_nodes(&self, parts: &[Part]) -> Option<usize> {
        // What a library's call makes varies with the size. Those that make many are too slow to gain.
        const NODES_PER_CALL: usize = 8;
        let of_launch = |launch: &Launch| match launch.engine {
            Engine::Vendor(Vendor { batched: false }) => NODES_PER_CALL.saturating_mul(launch.kernel.items()),
            Engine::Vendor(_) => NODES_PER_CALL,
            _ => 1,
        };
        let of_part = |part: &Part| match part {
            Part::Launches(range) => {
                self.program.launches[range.clone()].iter().map(of_launch).try_fold(0, usize::checked_add)
            }
            Part::Loop { body, passes, condition: None, .. } => self.unrolled_nodes(body)?.checked_mul(*passes),
            Part::Loop { .. } => None,
        };
        parts.iter().try_fold(0, |sum, part| of_part(part)?.checked_add(sum).filter(|&sum| sum <= MOST_UNROLLED))
    }

    fn launches(&mut self, range: Range<usize>, list: &mut List) -> Result<(), CudaError> {
        let (launches, mut lanes) = (&self.program.launches, Lanes::default());
        let mut node_of = Vec::with_capacity(range.len());
        for index in range.clone() {
            let launch = &launches[index];
            let mut earlier: Vec<usize> = launch.after.iter().map(|launch| launch - range.start).collect();
            let lane = lanes.assign(&mut earlier, matches!(launch.engine, Engine::Vendor(_)));
            let mut after = earlier.iter().map(|&launch| node_of[launch]).collect();
            if earlier.is_empty() {
                after = list.ends.clone();
            }
            let work = if let Engine::Vendor(vendor) = &launch.engine {
                let call = vendor_call(self.schedule, launch, vendor)?;
                if let Some(fill) = self.fill_tables(&call) {
                    after = list.prepare(fill, after, index);
                }
                Work::Vendor { call, lane }
            } else {
                if let (Engine::Grid(grid), Some(buffer)) = (&launch.engine, launch.scratch)
                    && grid.zeroed_bytes > 0
                {
                    after = list.prepare(self.zero(buffer, grid.zeroed_bytes), after, index);
                }
                self.kernel(index)?
            };
            node_of.push(list.push(work, after, Some(index)));
        }
        if !range.is_empty() {
            let ends = sinks(range.clone(), |launch| &launches[launch].after);
            list.ends = ends.iter().map(|launch| node_of[launch - range.start]).collect();
        }
        self.parts += 1;
        Ok(())
    }

    fn kernel(&mut self, launch: usize) -> Result<Work, CudaError> {
        let geometry = self.program.launches[launch].engine.geometry();
        let geometry = geometry.ok_or_else(|| CudaError::Unsuitable("it was planned for the CPU".into()))?;
        if !self.generated.contains_key(&launch) {
            self.generate(launch, false);
        }
        let (kernel, parameters) = &self.generated[&launch];
        let pointers = parameters.iter().map(|&buffer| match self.counter_of.get(&buffer) {
            Some(&counter) => Argument::Counter(counter),
            None => Argument::Buffer(buffer, 0),
        });
        let arguments = [Argument::Status, Argument::Value(self.parts.into())].into_iter().chain(pointers).collect();
        Ok(Work::Kernel { kernel: *kernel, geometry, arguments })
    }

    fn generate(&mut self, index: usize, ends_replay: bool) {
        let launch = &self.program.launches[index];
        let source::Source { name, text, parameters } = source::generate(self.schedule, launch, ends_replay);
        let shared_bytes = launch.engine.geometry().map_or(0, |geometry| geometry.shared_bytes);
        let kernel = self.intern(Code { name, text, shared_bytes });
        self.generated.insert(index, (kernel, parameters));
    }

    /// The scratch holds anything at first, so the tables are filled before every call.
    fn fill_tables(&mut self, call: &Call) -> Option<Work> {
        let mut arguments =
            vec![Argument::Buffer(call.scratch, Vendor::BLAS_BYTES as i64), Argument::Value(call.items as u64)];
        for array in call.tables()? {
            let first = Argument::Buffer(array.buffer, array.offset_bytes);
            arguments.extend([first, Argument::Value(array.stride_bytes as u64)]);
        }
        Some(self.spread("fill_tables", call.items, arguments))
    }

    /// A memset node is no faster, and compute-sanitizer's initcheck often misses what one has written.
    fn zero(&mut self, scratch: BufferId, bytes: usize) -> Work {
        self.spread(
            "zero_scratch",
            bytes.div_ceil(16),
            vec![Argument::Buffer(scratch, 0), Argument::Value(bytes as u64)],
        )
    }

    /// A launch of a small kernel on at least this many threads.
    fn spread(&mut self, name: &str, threads: usize, arguments: Vec<Argument>) -> Work {
        const BLOCK_THREADS: usize = 256;
        let geometry = Geometry { blocks: threads.div_ceil(BLOCK_THREADS), threads: BLOCK_THREADS, ..ALONE };
        Work::Kernel { kernel: self.control(name), geometry, arguments }
    }

    fn control(&mut self, name: &str) -> usize {
        self.intern(Code { name: name.into(), text: CONTROL.into(), shared_bytes: 0 })
    }

    fn intern(&mut self, code: Code) -> usize {
        let next = self.kernels.len();
        *self.kernels.entry(code).or_insert(next)
    }
}

/// Gives the vendor's calls of one stretch of launches lanes, such that those in a lane run one after another.
#[derive(Default)]
struct Lanes {
    /// The last launch in each lane.
    last: [Option<usize>; LANES],
    /// For each launch, the last launch in each lane that is known to finish no later.
    finished: Vec<[Option<usize>; LANES]>,
}

impl Lanes {
    /// Takes the next launch. If it needs a lane and all may be busy, it is put after the one used least recently.
    fn assign(&mut self, after: &mut Vec<usize>, needs_lane: bool) -> usize {
        let mut finished = std::array::from_fn(|lane| after.iter().filter_map(|&at| self.finished[at][lane]).max());
        let free = (0..LANES).find(|&lane| finished[lane] == self.last[lane]);
        let lane = free.or_else(|| (0..LANES).min_by_key(|&lane| self.last[lane])).unwrap_or(0);
        if needs_lane {
            after.extend(self.last[lane].filter(|_| free.is_none()));
            self.last[lane] = Some(self.finished.len());
            finished[lane] = self.last[lane];
        }
        self.finished.push(finished);
        lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counter of each pass outside the conditional node, and that node's first pass and passes in a turn.
    fn written(repeat: &str) -> (Vec<usize>, Option<(usize, usize)>) {
        let plan = format!(r#"Plan(inputs: {{ "x": (shape: [4096]) }}, carry: {{ "x": "x + r" }}, repeat: {repeat})"#);
        let schedule = crate::Plan::parse(&plan).unwrap().schedule_for("sm_90").unwrap();
        let (mut counters, mut conditional) = (Vec::new(), None);
        for node in &Script::new(&schedule).unwrap().programs[0] {
            match &node.work {
                Work::Kernel { arguments, .. } => counters.extend(arguments.iter().filter_map(|argument| {
                    if let Argument::Counter(counter) = argument { Some(*counter) } else { None }
                })),
                Work::Loop(inner) => conditional = Some((inner.first, inner.counters.len())),
                _ => {}
            }
        }
        (counters, conditional)
    }

    #[test]
    fn counted_loops_are_unrolled_wholly_or_into_long_turns() {
        assert_eq!(written(r#"(times: 255, index: "r")"#), (Vec::from_iter(0..255), None));
        assert_eq!(written(r#"(times: 256, index: "r")"#), (vec![], Some((0, 128))));
        assert_eq!(written(r#"(times: 1283, index: "r")"#), (vec![0, 1, 2], Some((3, 128))));
        assert_eq!(written(r#"(while: "r < 5", at_most: 9, index: "r")"#).1, Some((0, 1)));
    }

    /// The lane of each launch, and what it comes after. Those in `plain` need no lane.
    fn assigned(after: &[&[usize]], plain: &[usize]) -> Vec<(usize, Vec<usize>)> {
        let mut lanes = Lanes::default();
        let each = after.iter().enumerate().map(|(index, after)| {
            let mut after = after.to_vec();
            (lanes.assign(&mut after, !plain.contains(&index)), after)
        });
        each.collect()
    }

    #[test]
    fn calls_share_a_lane_only_when_they_are_ordered() {
        // A call, a kernel, two calls side by side, and a call after both.
        let found = assigned(&[&[], &[0], &[1], &[1], &[2, 3]], &[1]);
        assert_eq!([0, 2, 3, 4].map(|launch| found[launch].0), [0, 0, 1, 0]);
    }

    #[test]
    fn more_branches_than_lanes_wait_their_turn() {
        let found = assigned(&[&[][..]; LANES + 2], &[]);
        assert_eq!(found[LANES - 1..], [(LANES - 1, vec![]), (0, vec![0]), (1, vec![1])]);
    }
}
