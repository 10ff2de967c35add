//! A schedule on a GPU: replaying it, and fitting it into the caller's own CUDA work.

use std::collections::BTreeSet;
use std::task::Poll;

use planner::{BufferId, Verified};

use super::binding::{Binding, Supplied};
use super::capture::{Recorder, Toolkit};
use super::memory::Memory;
use super::raw::{Context, Current, Event, Executable, Mailbox, OwnedStream, Staging, Stream};
use super::script::{Node, Script, Work, step_names};
use super::status::Record;
use super::{Cubins, CudaError, compile, profile};
use crate::Error;
use crate::backend::{Backend, Spent, Status};

/// A program keeps a graph for this many sets of addresses. Double buffering, and allocators that hand the same few
/// blocks out in turn, then rebind for nothing.
const MOST_GRAPHS: usize = 8;

/// A schedule on a GPU, ready to replay. Dropping it waits for its work.
///
/// Everything that it does happens in the order asked for, whichever streams are involved. No method changes
/// which context is the thread's.
#[derive(Debug)]
pub struct Run {
    programs: Vec<Program>,
    toolkit: Toolkit,
    memory: Memory,
    staging: Staging,
    /// Receives the status for [`Self::poll_status`].
    mailbox: Mailbox,
    polling: bool,
    own_stream: OwnedStream,
    /// The stream with the latest work, which is behind all the rest.
    latest_stream: Stream,
    /// Whether all that work is known to have finished.
    is_idle: bool,
    handover: Event,
    schedule: Verified,
    context: Context,
}

#[derive(Debug)]
struct Program {
    nodes: Vec<Node>,
    /// The buffers whose pointers are in its graph.
    buffers: BTreeSet<BufferId>,
    /// Each with the pointers that it has for those buffers, the latest used last.
    graphs: Vec<(Vec<u64>, Executable)>,
    /// Whether the last graph has the pointers as they now are.
    is_current: bool,
}

impl Run {
    pub(super) fn new(
        context: &Context,
        schedule: &Verified,
        cubins: &Cubins,
        supplied: Supplied,
    ) -> Result<Self, Error> {
        let (cuda, script) = (context.enter()?, Script::new(schedule)?);
        let own_stream = cuda.stream()?;
        let toolkit = Toolkit::new(&cuda, &script, cubins, compile::planned_for(schedule)?.architecture)?;
        let programs = script.programs.into_iter().zip(&schedule.programs).map(|(nodes, program)| {
            let buffers = program.launches.iter().flat_map(|launch| [launch.reads(), launch.writes()]).flatten();
            Program { nodes, buffers: buffers.collect(), graphs: Vec::new(), is_current: false }
        });
        let mut run = Self {
            programs: programs.collect(),
            toolkit,
            memory: Memory::new(&cuda, own_stream.get(), schedule, script.counters, supplied)?,
            staging: Staging::default(),
            mailbox: Mailbox::new(&cuda, size_of::<Record>())?,
            polling: false,
            latest_stream: own_stream.get(),
            is_idle: false,
            own_stream,
            handover: cuda.event(false)?,
            schedule: schedule.clone(),
            context: context.clone(),
        };
        (0..run.programs.len()).try_for_each(|program| run.refresh(&cuda, program))?;
        run.wait()?;
        Ok(run)
    }

    /// Makes later replays use the caller's device memory for these inputs and outputs. Nothing is compiled or
    /// copied, and only [`Binding::Items`] waits for earlier replays. If one binding is refused, none is made.
    /// A program's next replay updates its graph, unless it was lately replayed with the same addresses.
    ///
    /// Each address must be a multiple of the element's size. What a replay writes may overlap nothing else, except
    /// that an output may be exactly where the input that it `overwrites` is.
    ///
    /// # Safety
    /// The memory is accessible to this GPU, holds every element that the buffer's layout places, and stays
    /// allocated until it is bound no longer and the replays that use it have finished. While they run, nothing else
    /// writes it, or reads what they write. The entries of a [`Binding::Table`] keep all these rules.
    pub unsafe fn bind(&mut self, bindings: impl IntoIterator<Item = (BufferId, Binding)>) -> Result<(), Error> {
        let (cuda, bindings) = (self.context.enter()?, Vec::from_iter(bindings));
        let mut supplied = self.memory.supplied.clone();
        supplied.buffers.extend(bindings.iter().cloned());
        supplied.check(&self.schedule)?;
        self.memory.supplied = supplied;
        Ok(bindings.iter().try_for_each(|(buffer, binding)| self.point(&cuda, *buffer, binding))?)
    }

    /// Makes later replays use the run's own memory for a buffer again. True if it was bound.
    pub fn unbind(&mut self, buffer: BufferId) -> Result<bool, Error> {
        let own = self.memory.release(&self.schedule, buffer)?;
        if let Some(binding) = &own {
            self.point(&self.context.enter()?, buffer, binding)?;
        }
        Ok(own.is_some())
    }

    fn point(&mut self, cuda: &Current, buffer: BufferId, binding: &Binding) -> Result<(), CudaError> {
        if self.memory.point(cuda, self.latest_stream, buffer, binding)? {
            let users = self.programs.iter_mut().filter(|program| program.buffers.contains(&buffer));
            users.for_each(|program| program.is_current = false);
        }
        Ok(())
    }

    /// Whether a graph is being captured from a stream.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn is_captured(&self, stream: Stream) -> Result<bool, Error> {
        Ok(self.context.enter()?.is_captured(stream)?)
    }

    /// Puts the run's later work behind a stream's so far, and the stream's later work behind the run's.
    ///
    /// # Safety
    /// As for [`Self::replay_on`].
    pub unsafe fn join(&mut self, stream: Stream) -> Result<(), Error> {
        Ok(self.enqueue(&self.context.enter()?, stream, |_| Ok(()))?)
    }

    /// Copies between a buffer and device memory in the same layout, padding included, on a stream or into its capture.
    ///
    /// # Safety
    /// As for [`Self::bind`] until the copy ends, and for [`Self::replay_on`] or [`Self::record`].
    pub(crate) unsafe fn copy(&mut self, id: BufferId, other: u64, inward: bool, stream: Stream) -> Result<(), Error> {
        let (cuda, buffer) = (self.context.enter()?, &self.schedule.buffers[id.0]);
        let (bytes, theirs) = (buffer.bytes(), other.wrapping_sub(buffer.origin_bytes() as u64));
        let ours = self.memory.start(&self.schedule, id, bytes)?;
        let (from, to) = if inward { (theirs, ours) } else { (ours, theirs) };
        let copy = |_: &Self| cuda.copy(stream, from, to, bytes);
        Ok(if cuda.is_captured(stream)? { copy(self) } else { self.enqueue(&cuda, stream, copy) }?)
    }

    /// The device address of a buffer's element 0, or of its table if its layout has `pointers`. The caller's own
    /// kernels may use it between replays, for as long as the run lives.
    pub fn address(&self, buffer: BufferId) -> u64 {
        self.memory.pointer(buffer)
    }

    /// Starts one replay of a program on the caller's stream, with no allocation and no wait.
    ///
    /// # Safety
    /// The stream is live and not being captured, now and whenever the run is used or dropped, until the run has
    /// waited or moved to another stream. [`Self::record`] is no such use.
    pub unsafe fn replay_on(&mut self, program: usize, stream: Stream) -> Result<(), Error> {
        Ok(self.launch(program, stream)?)
    }

    /// Adds one replay of a program, loops included, to the graph that the caller is capturing from a stream.
    /// It uses the memory that is bound now.
    ///
    /// # Safety
    /// The stream is live. The run and that memory outlive every launch of the caller's graph. The run does not
    /// know of those launches, so the caller keeps them from running at the same time as the run's other work.
    pub unsafe fn record(&mut self, program: usize, stream: Stream) -> Result<(), Error> {
        let cuda = self.context.enter()?;
        cuda.admit(stream)?;
        Ok(self.emit(&cuda, program, stream)?)
    }

    /// Sets an i32 scalar on the caller's stream, behind the run's work so far, with no wait.
    ///
    /// # Safety
    /// As for [`Self::replay_on`].
    pub unsafe fn set_on(&mut self, buffer: BufferId, value: i32, stream: Stream) -> Result<(), Error> {
        let (cuda, start) = (self.context.enter()?, self.memory.start(&self.schedule, buffer, size_of::<i32>())?);
        Ok(self.enqueue(&cuda, stream, |_| cuda.set(stream, start, value.cast_unsigned()))?)
    }

    /// The first failure since status was last taken, without waiting and without clearing it.
    ///
    /// One call asks the device, behind every replay so far, and a later one has the answer. The call after that
    /// asks again.
    pub fn poll_status(&mut self) -> Result<Poll<Option<Status>>, Error> {
        let cuda = self.context.enter()?;
        if !self.polling {
            self.is_idle = false;
            self.mailbox.request(&cuda, self.latest_stream, self.memory.status, size_of::<Record>())?;
        }
        let record = self.mailbox.poll::<Record>(&cuda)?;
        self.polling = record.is_none();
        Ok(record.map_or(Poll::Pending, |record| Poll::Ready(record.failure())))
    }

    fn launch(&mut self, program: usize, stream: Stream) -> Result<(), CudaError> {
        let cuda = self.context.enter()?;
        self.refresh(&cuda, program)?;
        self.enqueue(&cuda, stream, |run| {
            run.programs[program].graphs.last().map_or(Ok(()), |(_, graph)| cuda.replay(stream, graph))
        })
    }

    /// Has `work` add to a stream, behind the run's work so far.
    fn enqueue(
        &mut self,
        cuda: &Current,
        stream: Stream,
        work: impl FnOnce(&Self) -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        self.move_to(cuda, stream)?;
        let outcome = work(self);
        // The run may next be used on another thread, which could not name this stream.
        if stream.is_per_thread() {
            self.move_to(cuda, self.own_stream.get())?;
        }
        outcome
    }

    /// Puts a stream's later work behind the run's so far.
    fn move_to(&mut self, cuda: &Current, stream: Stream) -> Result<(), CudaError> {
        if stream != self.latest_stream {
            cuda.admit(stream)?;
            if !self.is_idle {
                cuda.mark(self.latest_stream, &self.handover)?;
                cuda.follow(stream, &self.handover)?;
            }
            self.latest_stream = stream;
        }
        self.is_idle = false;
        Ok(())
    }

    /// Lets go of the caller's stream, once its work has finished.
    fn rest(&mut self) {
        (self.latest_stream, self.is_idle) = (self.own_stream.get(), true);
    }

    /// Enters the context, with the run's own stream behind its work so far.
    fn at_home(&mut self) -> Result<(Current, Stream), CudaError> {
        let (cuda, stream) = (self.context.enter()?, self.own_stream.get());
        self.move_to(&cuda, stream)?;
        Ok((cuda, stream))
    }

    fn refresh(&mut self, cuda: &Current, index: usize) -> Result<(), CudaError> {
        let program = &mut self.programs[index];
        if program.is_current {
            return Ok(());
        }
        let pointers = || program.buffers.iter().map(|&buffer| self.memory.pointer(buffer));
        if let Some(known) = program.graphs.iter().position(|(had, _)| pointers().eq(had.iter().copied())) {
            program.graphs[known..].rotate_left(1);
            program.is_current = true;
            return Ok(());
        }
        let (pointers, stream) = (pointers().collect(), self.own_stream.get());
        let graph = cuda.capture(stream, || self.emit(cuda, index, stream))?;
        let program = &mut self.programs[index];
        // Each capture gives loops new flags, and an update cannot change the flag of a conditional node.
        let has_loop = program.nodes.iter().any(|node| matches!(node.work, Work::Loop(_)));
        let oldest = (program.graphs.len() == MOST_GRAPHS).then(|| program.graphs.remove(0).1);
        let updated = oldest.and_then(|mut old| (!has_loop && cuda.update(&mut old, &graph)).then_some(old));
        program.graphs.push((pointers, updated.map_or_else(|| cuda.instantiate(stream, graph), Ok)?));
        program.is_current = true;
        Ok(())
    }

    fn recorder<'a>(&'a self, cuda: &'a Current, stream: Stream) -> Recorder<'a> {
        Recorder { cuda, toolkit: &self.toolkit, memory: &self.memory, stream, depth: 0 }
    }

    fn emit(&self, cuda: &Current, index: usize, stream: Stream) -> Result<(), CudaError> {
        let program = &self.schedule.programs[index];
        for (number, launch) in program.launches.iter().enumerate() {
            tracing::debug!(
                entry = program.signature.name,
                launch = number,
                steps = step_names(&self.schedule, launch),
                after = ?launch.after,
                items = launch.kernel.items(),
                engine = launch.engine.geometry().map_or_else(|| format!("{:?}", launch.engine), |at| format!("{at:?}")),
                "capturing"
            );
        }
        self.recorder(cuda, stream).nodes(&self.programs[index].nodes)
    }
}

impl Backend for Run {
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<(), Error> {
        let (cuda, stream) = self.at_home()?;
        let start = self.memory.start(&self.schedule, buffer, bytes.len())?;
        Ok(self.staging.upload(&cuda, stream, start, bytes)?)
    }

    fn set(&mut self, buffer: BufferId, value: i32) -> Result<(), Error> {
        // SAFETY: the latest stream is the run's own, or one that the caller has vouched for.
        unsafe { self.set_on(buffer, value, self.latest_stream) }
    }

    fn read(&mut self, buffer: BufferId, bytes: &mut [u8]) -> Result<(), Error> {
        let (cuda, stream) = self.at_home()?;
        let start = self.memory.start(&self.schedule, buffer, bytes.len())?;
        Ok(self.staging.download(&cuda, stream, start, bytes)?)
    }

    fn replay(&mut self, program: usize) -> Result<(), Error> {
        Ok(self.launch(program, self.own_stream.get())?)
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.context.enter()?.synchronize(self.latest_stream)?;
        self.rest();
        Ok(())
    }

    fn take_status(&mut self) -> Result<Option<Status>, Error> {
        let (cuda, stream, mut record) = (self.context.enter()?, self.latest_stream, Record::NEW);
        self.mailbox.fetch(&cuda, stream, self.memory.status, bytemuck::bytes_of_mut(&mut record))?;
        self.polling = false;
        let failure = record.failure();
        if failure.is_some() {
            let cleared = &bytemuck::bytes_of(&Record::NEW)[Record::FAILURE];
            cuda.upload(stream, self.memory.status + Record::FAILURE.start as u64, cleared)?;
        }
        self.rest();
        Ok(failure)
    }

    fn fill_arena(&mut self, byte: u8) -> Result<(), Error> {
        let (cuda, stream) = self.at_home()?;
        Ok(cuda.fill(stream, self.memory.arena, self.schedule.memory.workspace, byte)?)
    }

    fn profile(&mut self, program: usize) -> Result<Vec<Spent>, Error> {
        let (cuda, stream) = self.at_home()?;
        let mut times = vec![Spent::default(); self.schedule.programs[program].launches.len()];
        profile::profile(self.recorder(&cuda, stream), &self.programs[program].nodes, &mut times)?;
        Ok(times)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // It fails only if the context is broken, and then nothing is running.
        let _ = self.wait();
    }
}
