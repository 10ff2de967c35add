//! Schedule → the nodes of each program's graph, and the kernels that they launch. A pure function.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use planner::schedule::{Engine, Geometry, Launch, Part, Program, Schedule, Vendor};
use planner::{Action, BufferId};

use super::vendor::Call;
use super::{CudaError, source};

/// A counted loop is written out pass by pass if that takes no more nodes than this. Its passes then need no
/// kernel between them, but each node adds to the time to prepare.
pub const MOST_UNROLLED: usize = 512;

/// How many vendor's calls can run at once. Each lane has its own handles.
pub const LANES: usize = 8;

const CONTROL: &str =
    concat!(include_str!("kernels/scalar.cuh"), include_str!("kernels/status.cuh"), include_str!("control.cu"));

/// A single thread.
pub const ALONE: Geometry = Geometry { blocks: 1, threads: 1, shared_bytes: 0, resident_blocks: 1, cooperative: false };

/// Everything that a schedule puts in graphs.
#[derive(Debug)]
pub struct Script {
    /// The distinct kernels.
    pub kernels: Vec<Code>,
    /// The nodes of each program.
    pub programs: Vec<Vec<Node>>,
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
}

#[derive(Debug)]
pub enum Work {
    Kernel { kernel: usize, geometry: Geometry, arguments: Vec<Argument> },
    Vendor { call: Call, lane: usize },
    Zero { buffer: BufferId, bytes: usize },
    Loop(Loop),
}

/// A [`Part::Loop`] that stays a loop.
#[derive(Debug)]
pub struct Loop {
    pub body: Vec<Node>,
    pub counter: BufferId,
    pub passes: usize,
    pub condition: Option<BufferId>,
    /// How many part numbers a pass uses, and so adds to the status's epoch.
    pub parts: u32,
    /// The kernels `begin_loop` and `end_pass`.
    pub kernels: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Value(u64),
    /// The address of the status.
    Status,
    /// A buffer's pointer, moved by some bytes.
    Buffer(BufferId, i64),
    /// The address of an `i32` that always holds this number, standing for the counter of an unrolled loop.
    Pass(usize),
}

impl Script {
    pub fn new(schedule: &Schedule) -> Result<Self, CudaError> {
        let launches = schedule.programs.iter().flat_map(|program| &program.launches);
        let mut stages = launches.flat_map(|launch| &launch.kernel.stages);
        // Replays are counted only to date a failure.
        let clocked = stages.any(|stage| matches!(stage.action, Action::Report(_)));

        let mut kernels = HashMap::new();
        let programs = schedule.programs.iter().map(|program| {
            let (generated, unrolled) = Default::default();
            Writer { schedule, program, kernels: &mut kernels, generated, unrolled, parts: 0 }.program(clocked)
        });
        let programs = programs.collect::<Result<_, _>>()?;
        let in_order: BTreeMap<usize, Code> = kernels.into_iter().map(|(code, index)| (index, code)).collect();
        Ok(Self { kernels: in_order.into_values().collect(), programs })
    }
}

/// The call of a vendor's launch.
pub fn vendor_call(schedule: &Schedule, launch: &Launch, vendor: &Vendor) -> Result<Call, CudaError> {
    Call::new(launch, vendor, &schedule.buffers).ok_or_else(|| {
        let steps = step_names(schedule, launch);
        CudaError::Unsuitable(format!("cuBLAS and cuSOLVER cannot index the matrices of `{steps}`"))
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
        self.nodes.push(Node { work, after, launch });
        self.nodes.len() - 1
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
    /// The kernel and parameters of each launch met so far.
    generated: HashMap<usize, (usize, Vec<BufferId>)>,
    /// The present value of the counters of unrolled loops.
    unrolled: HashMap<BufferId, usize>,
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
        for part in parts {
            match *part {
                Part::Launches(ref range) => self.launches(range.clone(), list)?,
                Part::Loop { ref body, counter, passes, .. } if self.unrolled_nodes(part).is_some() => {
                    for pass in 0..passes {
                        self.unrolled.insert(counter, pass);
                        self.parts(body, list)?;
                    }
                    self.unrolled.insert(counter, passes);
                }
                Part::Loop { ref body, counter, passes, condition } => {
                    self.unrolled.remove(&counter);
                    let (mut inner, before) = (List::default(), self.parts);
                    self.parts(body, &mut inner)?;
                    let (parts, kernels) =
                        (self.parts - before, ["begin_loop", "end_pass"].map(|name| self.control(name)));
                    list.push_last(Work::Loop(Loop { body: inner.nodes, counter, passes, condition, parts, kernels }));
                }
            }
        }
        Ok(())
    }

    /// About how many nodes a part makes with all its loops unrolled, if they can and should be.
    fn unrolled_nodes(&self, part: &Part) -> Option<usize> {
        // What a call of cuSOLVER makes varies with the size. Those that make many are too slow to gain.
        const NODES_PER_CALL: usize = 8;
        let nodes = match part {
            Part::Launches(range) => {
                let each = self.program.launches[range.clone()].iter().map(|launch| match launch.engine {
                    Engine::Vendor(Vendor { batched: false }) => NODES_PER_CALL.saturating_mul(launch.kernel.items()),
                    Engine::Vendor(_) => NODES_PER_CALL,
                    _ => 1,
                });
                each.fold(0, usize::saturating_add)
            }
            Part::Loop { body, passes, condition: None, .. } => {
                body.iter().map(|part| self.unrolled_nodes(part)).sum::<Option<usize>>()?.max(1).checked_mul(*passes)?
            }
            Part::Loop { .. } => return None,
        };
        (nodes <= MOST_UNROLLED).then_some(nodes)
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
                    after = vec![list.push(fill, after, Some(index))];
                }
                Work::Vendor { call, lane }
            } else {
                if let (Engine::Grid(grid), Some(buffer)) = (&launch.engine, launch.scratch)
                    && grid.zeroed_bytes > 0
                {
                    after = vec![list.push(Work::Zero { buffer, bytes: grid.zeroed_bytes }, after, Some(index))];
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
        let pointers = parameters.iter().map(|&buffer| match self.unrolled.get(&buffer) {
            Some(&pass) => Argument::Pass(pass),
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
        const THREADS: usize = 256;
        let mut arguments =
            vec![Argument::Buffer(call.scratch, Vendor::BLAS_BYTES as i64), Argument::Value(call.items as u64)];
        for array in call.tables()? {
            let first = Argument::Buffer(array.buffer, array.offset_bytes);
            arguments.extend([first, Argument::Value(array.stride_bytes as u64)]);
        }
        let geometry = Geometry { blocks: call.items.div_ceil(THREADS), threads: THREADS, ..ALONE };
        Some(Work::Kernel { kernel: self.control("fill_tables"), geometry, arguments })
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
