//! Puts a script's nodes into a capture: the run's own, or one of the caller's.

use std::collections::{BTreeMap, HashSet};

use planner::schedule::Geometry;

use super::CudaError;
use super::cache::Key;
use super::compile::{self, Cubins};
use super::memory::Memory;
use super::raw::{Blas, Current, Function, GraphNode, Module, OwnedStream, Solver, Stream, driver_version};
use super::script::{ALONE, Argument, Code, LANES, Loop, Node, Script, Work, sinks};

/// What a script needs on the device, apart from memory. It is all made before any capture begins.
#[derive(Debug, Default)]
pub struct Toolkit {
    /// One for each of the script's kernels.
    functions: Vec<Function>,
    modules: BTreeMap<Key, Module>,
    blas: [Option<Blas>; LANES],
    solvers: [Option<Solver>; LANES],
    /// A stream to capture the body of a loop with, for each depth.
    loop_streams: Vec<OwnedStream>,
}

impl Toolkit {
    /// Kernels that `cubins` lacks, as when another release made them, are compiled.
    pub fn new(cuda: &Current, script: &Script, cubins: &Cubins, architecture: u32) -> Result<Self, CudaError> {
        let keyed: Vec<(Key, &Code)> =
            script.kernels.iter().map(|code| (compile::key(code, architecture), code)).collect();
        let lacking = keyed.iter().copied().filter(|(key, _)| !cubins.0.contains_key(key));
        let made = compile::obtain(lacking.collect(), architecture)?;

        // Kernels of equal text are one function, which must be allowed the most that any of them asks for.
        let mut shared_bytes: BTreeMap<Key, usize> = BTreeMap::new();
        for (key, code) in &keyed {
            let most = shared_bytes.entry(*key).or_default();
            *most = code.shared_bytes.max(*most);
        }
        let mut toolkit = Self::default();
        for key in shared_bytes.keys() {
            toolkit.modules.insert(*key, cuda.module(cubins.0.get(key).unwrap_or_else(|| &made.0[key]))?);
        }
        for (key, code) in &keyed {
            toolkit.functions.push(cuda.function(&toolkit.modules[key], &code.name, shared_bytes[key])?);
        }
        script.programs.iter().try_for_each(|nodes| toolkit.provide(cuda, nodes, 0))?;
        Ok(toolkit)
    }

    fn provide(&mut self, cuda: &Current, nodes: &[Node], depth: usize) -> Result<(), CudaError> {
        for node in nodes {
            match &node.work {
                Work::Kernel { geometry, .. } if geometry.cooperative && depth > 0 && driver_version()? < (12, 6) => {
                    return Err(CudaError::Unsuitable(
                        "a cooperative kernel in a loop needs NVIDIA's driver of release 560 or later".into(),
                    ));
                }
                Work::Kernel { .. } => {}
                Work::Vendor { call, lane } if call.is_solvers() => {
                    let solver = match &mut self.solvers[*lane] {
                        Some(solver) => solver,
                        empty => empty.insert(Solver::new(cuda)?),
                    };
                    let needed = call.solver_call().map_or(Ok(0), |call| solver.workspace_bytes(cuda, call))?;
                    if needed > call.solver_workspace.len() {
                        return Err(CudaError::Unsuitable("this cuSOLVER needs more workspace; plan again".into()));
                    }
                }
                Work::Vendor { lane, .. } => {
                    if self.blas[*lane].is_none() {
                        self.blas[*lane] = Some(Blas::new(cuda)?);
                    }
                }
                Work::Loop(inner) => {
                    if self.loop_streams.len() == depth {
                        self.loop_streams.push(cuda.stream()?);
                    }
                    self.provide(cuda, &inner.body, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}

/// Emits nodes into a stream that is being captured.
#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    pub cuda: &'a Current,
    pub toolkit: &'a Toolkit,
    pub memory: &'a Memory,
    pub stream: Stream,
    /// How many loops enclose the stream.
    pub depth: usize,
}

impl Recorder<'_> {
    /// The nodes come after what the stream has captured so far, and before what it captures next.
    pub fn nodes(&self, nodes: &[Node]) -> Result<(), CudaError> {
        let before = self.cuda.dependencies(self.stream)?;
        // A library's call makes any number of graph nodes. These are the last of each node's.
        let mut tails: Vec<Vec<GraphNode>> = Vec::with_capacity(nodes.len());
        let come_after = |earlier: &[usize], tails: &[Vec<GraphNode>]| {
            let mut seen = HashSet::new();
            let all = earlier.iter().flat_map(|&node| &tails[node]).copied();
            let distinct: Vec<_> = all.filter(|&tail| seen.insert(tail)).collect();
            self.cuda.set_dependencies(self.stream, if earlier.is_empty() { &before } else { &distinct })
        };
        for node in nodes {
            come_after(&node.after, &tails)?;
            self.work(&node.work)?;
            tails.push(self.cuda.dependencies(self.stream)?);
        }
        come_after(&sinks(0..nodes.len(), |node| &nodes[node].after), &tails)
    }

    pub fn work(&self, work: &Work) -> Result<(), CudaError> {
        let Self { cuda, toolkit, memory, stream, .. } = *self;
        match work {
            Work::Kernel { kernel, geometry, arguments } => {
                let values: Vec<u64> = arguments.iter().map(|&argument| memory.value(argument)).collect();
                cuda.launch(stream, &toolkit.functions[*kernel], *geometry, &values)
            }
            Work::Vendor { call, lane } => {
                let pointer = |buffer| memory.pointer(buffer);
                match (call.is_solvers(), &toolkit.solvers[*lane], &toolkit.blas[*lane]) {
                    (true, Some(solver), _) => solver.enqueue(cuda, stream, call, &pointer),
                    (false, _, Some(blas)) => blas.enqueue(cuda, stream, call, &pointer),
                    _ => unreachable!("the toolkit has a handle for each call"),
                }
            }
            Work::Loop(inner) => self.repeat(inner),
        }
    }

    fn repeat(
        &self,
        Loop { body, counters, first, passes, condition, parts, kernels }: &Loop,
    ) -> Result<(), CudaError> {
        let Self { cuda, toolkit, memory, stream, depth } = *self;
        let [begin_loop, end_turn] = kernels.map(|kernel| &toolkit.functions[kernel]);
        let geometry = Geometry { threads: counters.len(), ..ALONE };
        let (flag, counters) = (cuda.loop_flag(stream)?, memory.value(Argument::Counter(counters.start)));
        let condition = condition.map_or(0, |condition| memory.pointer(condition));
        let inner = Self { stream: toolkit.loop_streams[depth].get(), depth: depth + 1, ..*self };
        cuda.launch(stream, begin_loop, geometry, &[flag, counters, *first as u64])?;
        cuda.repeat_while(stream, flag, inner.stream, || {
            inner.nodes(body)?;
            let values = [flag, counters, *passes as u64, condition, memory.status, (*parts).into()];
            cuda.launch(inner.stream, end_turn, geometry, &values)
        })
    }
}
