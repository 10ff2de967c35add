//! Runs a program a node at a time, and times each.

use std::mem::offset_of;

use super::CudaError;
use super::capture::Recorder;
use super::raw::{Event, Executable};
use super::script::{Argument, Loop, Node, Work};
use super::status::Record;
use crate::backend::Spent;

/// Replays the nodes once, and adds each one's microseconds to those of its launch.
pub fn profile(recorder: Recorder, nodes: &[Node], times: &mut [Spent]) -> Result<(), CudaError> {
    let profiler = Profiler { recorder, start: recorder.cuda.event(true)?, end: recorder.cuda.event(true)? };
    profiler.run(&profiler.prepare(nodes)?, times)
}

struct Profiler<'a> {
    recorder: Recorder<'a>,
    start: Event,
    end: Event,
}

enum Timed<'a> {
    /// One node between the two events. As a graph, its time leaves out the host's work in making the call.
    /// With its launch, and whether it is the last node of that launch.
    Graph(Executable, Option<usize>, bool),
    /// A loop, which the host drives.
    Loop(&'a Loop, Vec<Timed<'a>>),
}

impl Profiler<'_> {
    fn prepare<'a>(&self, nodes: &'a [Node]) -> Result<Vec<Timed<'a>>, CudaError> {
        let Recorder { cuda, stream, .. } = self.recorder;
        let each = nodes.iter().map(|node| {
            if let Work::Loop(inner) = &node.work {
                return Ok(Timed::Loop(inner, self.prepare(&inner.body)?));
            }
            let graph = cuda.capture(stream, || {
                cuda.mark_in_graph(stream, &self.start)?;
                self.recorder.work(&node.work)?;
                cuda.mark_in_graph(stream, &self.end)
            })?;
            Ok(Timed::Graph(cuda.instantiate(stream, graph)?, node.launch, !node.prepares))
        });
        each.collect()
    }

    fn run(&self, list: &[Timed], times: &mut [Spent]) -> Result<(), CudaError> {
        let Recorder { cuda, stream, .. } = self.recorder;
        for timed in list {
            match timed {
                Timed::Graph(graph, launch, is_last) => {
                    cuda.replay(stream, graph)?;
                    cuda.synchronize(stream)?;
                    if let Some(launch) = launch {
                        times[*launch].us += cuda.microseconds(&self.start, &self.end)?;
                        times[*launch].passes += usize::from(*is_last);
                    }
                }
                Timed::Loop(inner, body) => self.repeat(inner, body, times)?,
            }
        }
        Ok(())
    }

    /// Does what the kernels `begin_loop` and `end_turn` do in a graph.
    fn repeat(&self, inner: &Loop, body: &[Timed], times: &mut [Spent]) -> Result<(), CudaError> {
        let Recorder { cuda, stream, memory, .. } = self.recorder;
        let (width, epoch) = (inner.counters.len(), memory.status + offset_of!(Record, epoch) as u64);
        let (mut next, mut goes_on, mut moment) = (inner.first, [1], [0; 4]);
        loop {
            let counters = Vec::from_iter((next..next + width).map(|pass| pass as u32));
            cuda.upload(
                stream,
                memory.value(Argument::Counter(inner.counters.start)),
                bytemuck::cast_slice(&counters),
            )?;
            if goes_on == [0] || next >= inner.passes {
                return Ok(());
            }
            self.run(body, times)?;
            next += width;
            cuda.download(stream, epoch, &mut moment)?;
            cuda.upload(stream, epoch, &u32::from_le_bytes(moment).wrapping_add(inner.parts).to_le_bytes())?;
            if let Some(condition) = inner.condition {
                cuda.download(stream, memory.pointer(condition), &mut goes_on)?;
            }
        }
    }
}
