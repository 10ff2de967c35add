//! A prepared plan: write, replay, read.

use std::marker::PhantomData;
use std::time::Instant;

use planner::schedule::Program;
use planner::{Buffer, BufferId, Home, Signature, Split, Type, Verified};

use super::handle::RunId;
use super::host::Host;
use super::inputs::{Slot, Value};
use super::{Compiled, Entry, Handle, Trial, Untyped, strided};
use crate::backend::{Backend, Spent};
use crate::{Array, Element, Error, Failure, cuda};

/// What a run replays on.
pub(super) enum Engine {
    Cpu(Box<Host>),
    Cuda(Box<cuda::Run>),
    /// Either, as one rank of a job.
    #[cfg(feature = "mpi")]
    Sharded(Box<dyn Backend>),
}

impl Engine {
    fn backend(&mut self) -> &mut dyn Backend {
        match self {
            Self::Cpu(backend) => &mut **backend,
            Self::Cuda(run) => &mut **run,
            #[cfg(feature = "mpi")]
            Self::Sharded(backend) => &mut **backend,
        }
    }
}

/// A plan that is ready to replay. Host data is dense and row-major, whatever the plan's `layouts`.
///
/// ```
/// use executor::{Device, Error, Plan};
///
/// let plan = Plan::parse(
///     r#"Plan(
///         inputs: { "a": (shape: [2, 1, 1]), "x": (shape: [2, 1], default: Value(8)) },
///         steps: { "lu": Getrf(a: "a"), "next": Getrs(lu: "lu", b: "x", rhs: Vector) },
///         entries: { "factor": (keep: ["lu"]), "solve": (carry: { "x": "next" }) },
///     )"#,
/// )?;
/// let mut run = plan.prepare(&Device::auto(0))?;
/// let (a, x) = (run.input::<f64>("a")?, run.input::<f64>("x")?);
/// let (factor, solve) = (run.entry("factor")?, run.entry("solve")?);
/// run.write(a, &[2.0, 0.0])?;
/// assert!(matches!(run.replay_entry(solve), Err(Error::NotKept { .. })));
/// for entry in [factor, solve, solve] {
///     run.replay_entry(entry)?;
/// }
///
/// // The singular item is named, and the other is right.
/// let mut state = [0.0; 2];
/// let Err(Error::Failed(failure)) = run.read(x, &mut state) else { panic!() };
/// assert_eq!((&failure.step[..], &failure.item[..], failure.replay), ("lu", &[1][..], 0));
/// assert!(state[0] == 2.0 && state[1].is_nan());
/// # Ok::<(), Error>(())
/// ```
pub struct Run {
    pub(super) engine: Engine,
    pub(super) schedule: Verified,
    pub(super) inputs: Vec<BufferId>,
    /// One for each of the model's buffers.
    pub(super) slots: Vec<Slot>,
    /// For each step, whether a replay has kept it.
    pub(super) kept: Vec<bool>,
    /// An input that holds an array of the user's.
    pub(super) supplied: Option<BufferId>,
    /// A failure on the CPU that has been polled, and not yet taken.
    pub(super) polled: Option<Failure>,
    pub(super) split: Option<Split>,
    id: RunId,
    main: Option<usize>,
    sizes: Vec<(String, usize)>,
    gpu: Option<cuda::Gpu>,
    fallback: Option<String>,
    replanned: Option<String>,
    trials: Vec<Trial>,
    /// A buffer's bytes in its own layout, kept so that a loop of writes and reads allocates once.
    staging: Vec<u8>,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("gpu", &self.gpu).field("sizes", &self.sizes).finish_non_exhaustive()
    }
}

impl Run {
    pub(super) fn new(compiled: Compiled, engine: Engine) -> Self {
        let Compiled { mut checked, schedule, code, fallback, replanned, trials } = compiled;
        let model = checked.model;
        let mut slots: Vec<_> = model.buffers.iter().map(|_| Slot { value: Value::None, loaded: false }).collect();
        let (mut inputs, mut supplied) = (Vec::new(), None);
        for input in model.inputs {
            let buffer = &model.buffers[input.buffer.0];
            let value = checked.values.remove(&buffer.name).or(input.default.map(Value::Default));
            if matches!(value, Some(Value::Supplied(_))) && !buffer.ty.shape.is_empty() {
                supplied.get_or_insert(input.buffer);
            }
            slots[input.buffer.0].value = value.unwrap_or(Value::None);
            inputs.push(input.buffer);
        }
        Self {
            id: RunId::new(),
            main: schedule.programs.iter().position(|program| program.signature.name == "main"),
            kept: vec![false; schedule.steps.len()],
            sizes: model.sizes,
            split: model.split,
            gpu: code.map(|(gpu, _)| gpu),
            staging: Vec::new(),
            polled: None,
            engine,
            schedule,
            inputs,
            slots,
            supplied,
            fallback,
            replanned,
            trials,
        }
    }

    /// The GPU that it runs on, or `None` on the CPU.
    pub fn gpu(&self) -> Option<&cuda::Gpu> {
        self.gpu.as_ref()
    }

    /// Why [`Device::Auto`](crate::Device::Auto) chose the CPU, if it did.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// Why a prebuilt plan was planned again for the GPU, if it was.
    pub fn replanned(&self) -> Option<&str> {
        self.replanned.as_deref()
    }

    /// What [tuning](crate::Plan::tune) measured, with its choice first. A prebuilt plan keeps only the choice.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// What runs.
    pub fn schedule(&self) -> &Verified {
        &self.schedule
    }

    /// The name and value of each size.
    pub fn sizes(&self) -> &[(String, usize)] {
        &self.sizes
    }

    /// The inputs, in the order declared.
    pub fn inputs(&self) -> impl Iterator<Item = &Buffer> {
        self.inputs.iter().map(|input| &self.schedule.buffers[input.0])
    }

    /// The entries.
    pub fn entries(&self) -> impl Iterator<Item = &Signature> {
        // The segments of a sharded plan follow its own entries.
        let own = self.split.as_ref().map(|split| split.scripts.len()).filter(|&scripts| scripts > 0);
        self.schedule.programs.iter().map(|program| &program.signature).take(own.unwrap_or(usize::MAX))
    }

    /// Looks up an input. A carried input can be read, too.
    pub fn input<T: Element>(&self, name: &str) -> Result<Handle<T>, Error> {
        self.handle(self.find_input(name)?)
    }

    /// Looks up an output.
    pub fn output<T: Element>(&self, name: &str) -> Result<Handle<T>, Error> {
        self.handle(find(&self.schedule, "output", name, &[Home::Output])?)
    }

    /// Looks up an input or an output of any dtype.
    pub fn array(&self, name: &str) -> Result<Handle<Untyped>, Error> {
        let buffer = find(&self.schedule, "input or output", name, &[Home::Input, Home::Output])?;
        Ok(Handle { run: self.id, buffer, element: PhantomData })
    }

    /// Looks up an entry.
    pub fn entry(&self, name: &str) -> Result<Entry, Error> {
        match self.entries().position(|entry| entry.name == name) {
            Some(program) => Ok(Entry { run: self.id, program }),
            None => Err(Error::unknown("entry", name, self.entries().map(|entry| &entry.name))),
        }
    }

    /// The dtype and shape of an input or output.
    pub fn ty<T>(&self, handle: Handle<T>) -> Result<&Type, Error> {
        Ok(&self.buffer(handle)?.ty)
    }

    /// The name, type and layout of an input or output.
    pub fn buffer<T>(&self, handle: Handle<T>) -> Result<&Buffer, Error> {
        self.own(handle.run)?;
        Ok(&self.schedule.buffers[handle.buffer.0])
    }

    /// An entry's launches, and what it touches.
    pub fn program(&self, entry: Entry) -> Result<&Program, Error> {
        self.own(entry.run)?;
        Ok(&self.schedule.programs[entry.program])
    }

    /// Copies into an input, after every replay so far.
    pub fn write<T: Element>(&mut self, input: Handle<T>, elements: &[T]) -> Result<(), Error> {
        self.write_bytes(input, bytemuck::cast_slice(elements))
    }

    /// [`Self::write`] for elements as bytes, in the machine's order.
    pub fn write_bytes<T: Copy>(&mut self, input: Handle<T>, bytes: &[u8]) -> Result<(), Error> {
        self.fits(input, bytes.len())?;
        if self.schedule.buffers[input.buffer.0].home != Home::Input {
            return Err(Error::Misuse("an output cannot be written"));
        }
        self.copy_in(input.buffer, bytes, true)?;
        self.mark_written(input.buffer);
        Ok(())
    }

    /// Copies an array of any dtype into an input.
    pub fn write_array(&mut self, name: &str, array: &Array) -> Result<(), Error> {
        let input = self.find_input(name)?;
        self.copy_array_in(input, array, true).map_err(|error| error.of_input(name, "the caller".into()))?;
        self.mark_written(input);
        Ok(())
    }

    /// Makes later replays cover the first `count` items of the plan's [varying](crate::Plan::varying) size, with no
    /// allocation and no wait. The rest keep their values, stay out of reductions, and report no failure.
    ///
    /// ```
    /// use executor::{Array, Device, Plan};
    ///
    /// let mut plan = Plan::parse(
    ///     r#"Plan(
    ///         sizes: { "walkers": 3 },
    ///         inputs: { "x": (shape: ["walkers"], default: Value("[1, 2, 4]")) },
    ///         carry: { "x": "x + sum(x)" },
    ///     )"#,
    /// )?;
    /// let mut run = plan.varying("walkers").prepare(&Device::auto(0))?;
    /// run.set_count(2)?;
    /// run.replay()?;
    /// assert_eq!(run.read_array("x")?, Array::new(&[3], &[4.0, 5.0, 4.0])?);
    /// # Ok::<(), executor::Error>(())
    /// ```
    pub fn set_count(&mut self, count: usize) -> Result<(), Error> {
        let (buffer, idle) = self.idle(count)?;
        self.engine.backend().set(buffer, idle)
    }

    /// The scalar that counts idle items, and its value for this many active ones.
    pub(super) fn idle(&self, count: usize) -> Result<(BufferId, i32), Error> {
        let Some(Split { idle: Some(buffer), items, .. }) = self.split else {
            return Err(Error::Misuse("no size varies: call `varying` on the plan before preparing it"));
        };
        let Some(idle) = items.checked_sub(count) else { return Err(Error::Count { count, most: items }) };
        Ok((buffer, idle as i32))
    }

    /// Starts a replay of the entry `main`.
    pub fn replay(&mut self) -> Result<(), Error> {
        let main = self.main.map_or_else(|| self.entry("main"), |program| Ok(Entry { run: self.id, program }))?;
        self.replay_entry(main)
    }

    /// Starts a replay. On a GPU that is one graph launch, with no allocation and no wait.
    pub fn replay_entry(&mut self, entry: Entry) -> Result<(), Error> {
        self.ready(&[entry])?;
        self.engine.backend().replay(entry.program)?;
        self.mark_replayed(entry);
        Ok(())
    }

    /// Replays entries in order, `rounds` times over, and waits. Returns the microseconds for a round.
    pub fn time(&mut self, entries: &[Entry], rounds: u64) -> Result<f64, Error> {
        let start = Instant::now();
        for _ in 0..rounds {
            entries.iter().try_for_each(|&entry| self.replay_entry(entry))?;
        }
        self.wait()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / rounds as f64)
    }

    /// Replays an entry a launch at a time, and returns what each launch took.
    pub fn profile(&mut self, entry: Entry) -> Result<Vec<Spent>, Error> {
        self.ready(&[entry])?;
        let times = self.engine.backend().profile(entry.program)?;
        self.mark_replayed(entry);
        Ok(times)
    }

    /// Waits for every replay so far, and leaves the status unread.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.engine.backend().wait()
    }

    /// Waits for every replay so far, and takes the first failure since status was last read.
    pub fn take_failure(&mut self) -> Result<Option<Failure>, Error> {
        let status = self.engine.backend().take_status()?;
        Ok(self.polled.take().or(status.map(|status| Failure::new(status, &self.schedule.steps))))
    }

    /// Waits, and copies out an output or an input. A failed item is then reported, once, as [`Error::Failed`].
    pub fn read<T: Element>(&mut self, handle: Handle<T>, elements: &mut [T]) -> Result<(), Error> {
        T::fill(elements, |bytes| self.read_bytes(handle, bytes))?;
        self.check()
    }

    /// [`Self::read`] for elements as bytes. Failures are left for [`Self::check`].
    pub fn read_bytes<T: Copy>(&mut self, handle: Handle<T>, bytes: &mut [u8]) -> Result<(), Error> {
        self.fits(handle, bytes.len())?;
        self.copy_out(handle.buffer, bytes)
    }

    /// [`Self::take_failure`], with the failure as [`Error::Failed`].
    pub fn check(&mut self) -> Result<(), Error> {
        self.take_failure()?.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Waits, and copies out an output or an input of any dtype. Failures are left for [`Self::take_failure`].
    pub fn read_array(&mut self, name: &str) -> Result<Array, Error> {
        let buffer = self.array(name)?.buffer;
        let mut array = Array::zeros(self.schedule.buffers[buffer.0].ty.clone())?;
        self.copy_out(buffer, array.bytes_mut())?;
        Ok(array)
    }

    pub(super) fn find_input(&self, name: &str) -> Result<BufferId, Error> {
        find(&self.schedule, "input", name, &[Home::Input])
    }

    fn handle<T: Element>(&self, buffer: BufferId) -> Result<Handle<T>, Error> {
        let Buffer { name, ty, .. } = &self.schedule.buffers[buffer.0];
        if ty.dtype != T::DTYPE {
            return Err(Error::Dtype { name: name.clone(), dtype: ty.dtype, asked: T::DTYPE });
        }
        Ok(Handle { run: self.id, buffer, element: PhantomData })
    }

    pub(super) fn own(&self, run: RunId) -> Result<(), Error> {
        if run == self.id { Ok(()) } else { Err(Error::Misuse("the handle belongs to another run")) }
    }

    fn fits<T>(&self, handle: Handle<T>, bytes: usize) -> Result<(), Error> {
        let ty = self.ty(handle)?;
        if ty.bytes() == bytes {
            Ok(())
        } else {
            Err(Error::Length { ty: ty.clone(), found: bytes / ty.dtype.bytes() })
        }
    }

    pub(super) fn copy_array_in(&mut self, input: BufferId, array: &Array, exact: bool) -> Result<(), Error> {
        let ty = &self.schedule.buffers[input.0].ty;
        if array.ty().shape != ty.shape {
            return Err(Error::Shape { expected: ty.shape.clone(), found: array.ty().shape.clone() });
        }
        self.copy_in(input, array.convert(ty.dtype)?.bytes(), exact)
    }

    /// If `exact`, elements that the layout keeps in one place must be equal.
    fn copy_in(&mut self, input: BufferId, dense: &[u8], exact: bool) -> Result<(), Error> {
        let (buffer, backend) = (&self.schedule.buffers[input.0], self.engine.backend());
        if strided::is_dense(buffer) {
            return backend.write(input, dense);
        }
        self.staging.resize(buffer.bytes(), 0);
        // Padding may be the caller's own data, so it goes back as it was.
        backend.read(input, &mut self.staging)?;
        strided::scatter(buffer, dense, &mut self.staging);
        if exact && strided::may_alias(buffer) {
            let mut stored = vec![0; dense.len()];
            strided::gather(buffer, &self.staging, &mut stored);
            if stored != dense {
                return Err(Error::Aliased(buffer.name.clone()));
            }
        }
        backend.write(input, &self.staging)
    }

    pub(super) fn require_value(&mut self, id: BufferId) -> Result<(), Error> {
        if !self.slots[id.0].loaded {
            self.load(id)?;
        }
        let Buffer { name, home, .. } = &self.schedule.buffers[id.0];
        let error = if *home == Home::Input { Error::Missing } else { Error::NotComputed };
        if self.slots[id.0].loaded { Ok(()) } else { Err(error(name.clone())) }
    }

    fn copy_out(&mut self, id: BufferId, dense: &mut [u8]) -> Result<(), Error> {
        self.require_value(id)?;
        let (buffer, backend) = (&self.schedule.buffers[id.0], self.engine.backend());
        if strided::is_dense(buffer) {
            return backend.read(id, dense);
        }
        self.staging.resize(buffer.bytes(), 0);
        backend.read(id, &mut self.staging)?;
        strided::gather(buffer, &self.staging, dense);
        Ok(())
    }
}

#[cfg(feature = "mpi")]
impl Run {
    /// The same run of a divided plan, with its back end inside another.
    pub(crate) fn wrapped(
        mut self,
        wrap: impl FnOnce(Box<dyn Backend>, &Verified, &Split) -> Box<dyn Backend>,
    ) -> Self {
        let inner: Box<dyn Backend> = match self.engine {
            Engine::Cpu(backend) => backend,
            Engine::Cuda(run) => run,
            Engine::Sharded(backend) => backend,
        };
        self.engine = Engine::Sharded(wrap(inner, &self.schedule, self.split.as_ref().expect("the plan is divided")));
        self
    }

    /// Where the divided size lies in an input or output, and its value.
    pub(crate) fn along(&self, name: &str) -> Option<(planner::Along, usize)> {
        let (split, buffer) = (self.split.as_ref()?, find(&self.schedule, "", name, &[Home::Input, Home::Output]));
        Some((*split.buffers.get(&buffer.ok()?)?, split.items))
    }
}

/// The buffer with this name and one of these homes.
pub(super) fn find(schedule: &Verified, kind: &'static str, name: &str, homes: &[Home]) -> Result<BufferId, Error> {
    let buffers = || schedule.buffers.iter().enumerate().filter(|(_, buffer)| homes.contains(&buffer.home));
    let found = buffers().find(|(_, buffer)| buffer.name == name).map(|(index, _)| BufferId(index));
    found.ok_or_else(|| Error::unknown(kind, name, buffers().map(|(_, buffer)| &buffer.name)))
}
