//! Fits a run into the caller's own CUDA work: its memory, its streams and its graphs.

use std::task::Poll;

use planner::{BufferId, Home};

use super::handle::RunId;
use super::inputs::{Slot, Value};
use super::run::Engine;
use crate::cuda::{self, Binding, Stream, Supplied};
use crate::{Compiled, Entry, Error, Failure, Handle, Run};

const NOT_ON_GPU: Error = Error::Misuse("device memory and streams need a GPU, and this plan runs on the CPU");
#[cfg(feature = "mpi")]
const SHARDED: Error = Error::Misuse("a sharded run takes no memory or streams of the caller's");

/// An input or output with the caller's memory for it, for [`Run::bind`].
#[derive(Clone, Debug)]
pub struct Bound {
    run: RunId,
    buffer: BufferId,
    binding: Binding,
}

impl<T> Handle<T> {
    /// Pairs it with the device address of its element whose indices are all 0.
    pub fn at(self, address: u64) -> Bound {
        self.with(Binding::Array(address))
    }

    /// Pairs it with device memory of any kind, such as a table of pointers.
    pub fn with(self, binding: Binding) -> Bound {
        Bound { run: self.run, buffer: self.buffer, binding }
    }
}

impl Compiled {
    /// As [`Self::allocate`], but allocates only what the caller does not supply: inputs and outputs by name, and
    /// the address and length of a workspace of at least [`Self::workspace_bytes`].
    ///
    /// # Safety
    /// As for [`cuda::Gpu::prepare_in`].
    pub unsafe fn allocate_in(self, arrays: &[(&str, Binding)], workspace: Option<(u64, usize)>) -> Result<Run, Error> {
        let (gpu, cubins) = self.code.as_ref().ok_or(NOT_ON_GPU)?;
        let find = |name| super::run::find(&self.schedule, "input or output", name, &[Home::Input, Home::Output]);
        let buffers = arrays.iter().map(|(name, binding)| Ok((find(name)?, binding.clone())));
        let supplied = Supplied { buffers: buffers.collect::<Result<_, Error>>()?, workspace };
        let bound: Vec<_> = supplied.buffers.keys().copied().collect();
        // SAFETY: the caller promises the same.
        let engine = Engine::Cuda(Box::new(unsafe { gpu.prepare_in(&self.schedule, cubins, supplied) }?));
        let mut run = Run::new(self, engine);
        bound.into_iter().for_each(|buffer| run.mark_written(buffer));
        Ok(run)
    }
}

impl Run {
    /// The back end itself, if it is the GPU's. What is done through it is not checked against the plan.
    pub fn cuda(&mut self) -> Result<&mut cuda::Run, Error> {
        match &mut self.engine {
            Engine::Cuda(run) => Ok(run),
            Engine::Cpu(_) => Err(NOT_ON_GPU),
            #[cfg(feature = "mpi")]
            Engine::Sharded(_) => Err(SHARDED),
        }
    }

    /// Makes later replays use the caller's device memory, in the plan's `layouts`, with no compiling or copying.
    /// A bound input has whatever value that memory holds, and a carry updates it there.
    ///
    /// On the CPU the addresses are the host's, and each replay copies what it reads and writes.
    ///
    /// ```no_run
    /// # use executor::{Device, Plan, cuda::Stream};
    /// # let (matrices, inverses, stream) = (0, 0, std::ptr::null_mut());
    /// let mut run = Plan::load("plans/invdet.ron")?.prepare(&Device::cuda(0)?)?;
    /// let (a, inverse, main) = (run.input::<f64>("a")?, run.output::<f64>("inverse")?, run.entry("main")?);
    /// // SAFETY: both arrays and the stream outlive the run.
    /// unsafe {
    ///     run.bind([a.at(matrices), inverse.at(inverses)])?;
    ///     run.replay_on(main, Stream::from_raw(stream))?;
    /// }
    /// # Ok::<(), executor::Error>(())
    /// ```
    ///
    /// # Safety
    /// As for [`cuda::Run::bind`].
    pub unsafe fn bind(&mut self, bindings: impl IntoIterator<Item = Bound>) -> Result<(), Error> {
        let bindings = bindings.into_iter().map(|bound| self.own(bound.run).map(|()| (bound.buffer, bound.binding)));
        let bindings = bindings.collect::<Result<Vec<_>, _>>()?;
        let buffers: Vec<_> = bindings.iter().map(|&(buffer, _)| buffer).collect();
        // SAFETY: the caller promises the same.
        unsafe {
            match &mut self.engine {
                Engine::Cpu(host) => host.bind(bindings),
                _ => self.cuda()?.bind(bindings),
            }
        }?;
        buffers.into_iter().for_each(|buffer| self.mark_written(buffer));
        Ok(())
    }

    /// Makes later replays use the run's own memory again. If the array was bound, it is left with no value.
    pub fn unbind<T>(&mut self, handle: Handle<T>) -> Result<(), Error> {
        self.own(handle.run)?;
        let was_bound = match &mut self.engine {
            Engine::Cpu(host) => host.unbind(handle.buffer),
            _ => self.cuda()?.unbind(handle.buffer)?,
        };
        if was_bound {
            self.slots[handle.buffer.0] = Slot { value: Value::None, loaded: false };
        }
        Ok(())
    }

    /// Copies into an input from device memory in its layout, padding included, on a stream or into its capture.
    ///
    /// # Safety
    /// As for [`Self::bind`] until the copy ends, and for [`Self::replay_on`] or [`Self::record`].
    pub unsafe fn write_on<T>(&mut self, input: Handle<T>, address: u64, stream: Stream) -> Result<(), Error> {
        self.own(input.run)?;
        // SAFETY: the caller promises the same.
        unsafe { self.cuda()?.copy(input.buffer, address, true, stream) }?;
        self.mark_written(input.buffer);
        Ok(())
    }

    /// The reverse of [`Self::write_on`], for an input or an output.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn read_on<T>(&mut self, handle: Handle<T>, address: u64, stream: Stream) -> Result<(), Error> {
        self.own(handle.run)?;
        self.require_value(handle.buffer)?;
        // SAFETY: the caller promises the same.
        unsafe { self.cuda()?.copy(handle.buffer, address, false, stream) }
    }

    /// The device address of an array, for the caller's kernels to use between replays. An input is given its
    /// default first, unless that is random, and is then taken to hold whatever the caller puts there.
    pub fn address<T>(&mut self, handle: Handle<T>) -> Result<u64, Error> {
        self.own(handle.run)?;
        let address = self.cuda()?.address(handle.buffer);
        self.load_inputs()?;
        if !self.slots[handle.buffer.0].loaded {
            self.mark_written(handle.buffer);
        }
        Ok(address)
    }

    /// Starts a replay on the caller's stream, behind the run's earlier work.
    ///
    /// # Safety
    /// As for [`cuda::Run::replay_on`].
    pub unsafe fn replay_on(&mut self, entry: Entry, stream: Stream) -> Result<(), Error> {
        self.ready(&[entry])?;
        // SAFETY: the caller promises the same.
        unsafe { self.cuda()?.replay_on(entry.program, stream) }?;
        self.mark_replayed(entry);
        Ok(())
    }

    /// As [`Self::set_count`], in the order of the caller's stream. Graphs that hold a [recorded](Self::record) replay
    /// see the count when they are next launched there.
    ///
    /// # Safety
    /// As for [`cuda::Run::replay_on`].
    pub unsafe fn set_count_on(&mut self, count: usize, stream: Stream) -> Result<(), Error> {
        let (buffer, idle) = self.idle(count)?;
        // SAFETY: the caller promises the same.
        unsafe { self.cuda()?.set_on(buffer, idle, stream) }
    }

    /// Adds a replay to the graph that the caller is capturing from a stream. Whether the steps that it reads have
    /// been kept is then checked on the device, each time that graph runs.
    ///
    /// # Safety
    /// As for [`cuda::Run::record`].
    pub unsafe fn record(&mut self, entry: Entry, stream: Stream) -> Result<(), Error> {
        if self.lacks_inputs(entry, &[])? {
            return Err(Error::Misuse("defaults cannot be loaded during a capture: call `ready` before it begins"));
        }
        // SAFETY: the caller promises the same.
        unsafe { self.cuda()?.record(entry.program, stream) }?;
        self.mark_replayed(entry);
        Ok(())
    }

    /// The first failure since status was last taken, without waiting and without clearing it. On a GPU, one call
    /// asks, behind every replay so far, and a later one has the answer.
    pub fn poll_failure(&mut self) -> Result<Poll<Option<Failure>>, Error> {
        if let Engine::Cuda(run) = &mut self.engine {
            return Ok(run.poll_status()?.map(|status| Some(Failure::new(status?, &self.schedule.steps))));
        }
        self.polled = self.take_failure()?;
        Ok(Poll::Ready(self.polled.clone()))
    }
}
