//! Where each input's value comes from, and the rules for when an entry has all that it reads.

use std::borrow::Cow;
use std::sync::Arc;

use num_complex::Complex64;
use planner::schedule::Program;
use planner::{BufferId, Home, Initial, Options, Signature, StepId, Target, Type};

use super::part::part_of;
use super::{Entry, Run, random};
use crate::{Array, Error, Part, Source, cpu};

/// Where the contents of an input or an output come from.
#[derive(Clone, Debug)]
pub(super) enum Value {
    None,
    Supplied(Arc<dyn Source>),
    Number(Complex64),
    File(Arc<dyn Source>),
    Default(Initial),
    /// The caller wrote or bound it.
    Written,
    /// A replay wrote it.
    Computed,
}

impl Value {
    pub fn source(&self) -> Option<&dyn Source> {
        match self {
            Self::Supplied(source) | Self::File(source) => Some(&**source),
            _ => None,
        }
    }

    fn is_random(&self) -> bool {
        matches!(self, Self::Default(Initial::Normal(_) | Initial::Uniform(_) | Initial::PositiveDefinite(_)))
    }

    fn describe(&self) -> String {
        match self {
            Self::None => "nowhere".into(),
            Self::Supplied(source) => source.origin(),
            Self::Number(number) if number.im == 0.0 => format!("the number {:?}", number.re),
            Self::Number(number) => format!("the number {:?}{:+?}j", number.re, number.im),
            Self::Default(Initial::Normal(seed)) => format!("its random default, Normal(seed: {seed})"),
            Self::Default(Initial::Uniform(seed)) => format!("its random default, Uniform(seed: {seed})"),
            Self::Default(Initial::PositiveDefinite(seed)) => {
                format!("its random default, PositiveDefinite(seed: {seed})")
            }
            Self::File(source) => format!("its default, {}", source.origin()),
            Self::Default(Initial::Value(_) | Initial::File(_)) => "its default".into(),
            Self::Written => "the caller".into(),
            Self::Computed => "a replay".into(),
        }
    }

    /// The array that it stands for, if it is not already in place. With a `part`, `ty` is that part's.
    fn make(&self, ty: &Type, part: Option<&Part>) -> Result<Option<Cow<'_, Array>>, Error> {
        let array = match self {
            Self::Supplied(source) | Self::File(source) => match part {
                Some(part) => source.load_part(part)?,
                None => return source.load().map(Some),
            },
            Self::Number(number) => Array::generate(ty.clone(), |_, block| block.fill(*number))?,
            Self::Default(Initial::Normal(seed)) => random::normal(ty, part, *seed)?,
            Self::Default(Initial::Uniform(seed)) => random::uniform(ty, part, *seed)?,
            Self::Default(Initial::PositiveDefinite(seed)) => random::positive_definite(ty, part, *seed)?,
            Self::Default(Initial::Value(model)) => {
                let schedule = planner::schedule(model, &Target::Cpu, &Options::default())?;
                let (mut backend, mut array) = (cpu::prepare(&schedule)?, Array::zeros(ty.clone())?);
                backend.replay(0)?;
                backend.read(schedule.programs[0].signature.outputs[0], array.bytes_mut())?;
                array
            }
            Self::None | Self::Default(Initial::File(_)) | Self::Written | Self::Computed => return Ok(None),
        };
        Ok(Some(Cow::Owned(array)))
    }
}

/// What is known about one of the model's buffers.
#[derive(Debug)]
pub(super) struct Slot {
    pub value: Value,
    /// Whether the buffer holds that value yet.
    pub loaded: bool,
}

impl Run {
    /// Gives inputs their supplied values and their defaults, but for random ones, which wait for the first replay.
    pub fn load_inputs(&mut self) -> Result<(), Error> {
        self.load_where(|value| !value.is_random())
    }

    /// Checks that these entries can be replayed in this order, and gives a value to every input that they read.
    ///
    /// Random defaults are for trying a plan. They are made here, or by the first replay, unless an array has been
    /// supplied: then reading one is an error.
    pub fn ready(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let mut pending = false;
        for (position, &entry) in entries.iter().enumerate() {
            self.check_kept(entry, &entries[..position])?;
            pending |= self.lacks_inputs(entry, &entries[..position])?;
        }
        let trying = self.supplied.is_none();
        if pending { self.load_where(|value| trying || !value.is_random()) } else { Ok(()) }
    }

    fn signatures<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = &'a Signature> {
        entries.iter().map(|entry| &self.schedule.programs[entry.program].signature)
    }

    fn check_kept(&self, entry: Entry, earlier: &[Entry]) -> Result<(), Error> {
        let Signature { name, needs, .. } = &self.program(entry)?.signature;
        let is_kept = |step: &StepId| self.kept[step.0] || self.signatures(earlier).any(|run| run.keeps.contains(step));
        let Some(step) = needs.iter().find(|step| !is_kept(step)) else { return Ok(()) };
        // Entries that run the keeper keep the step too, and do more besides.
        let keepers = self.schedule.programs.iter().filter(|program| program.signature.keeps.contains(step));
        let keeper = keepers.min_by_key(|program| program.launches.len());
        let keeper = keeper.map(|program| program.signature.name.clone()).unwrap_or_default();
        Err(Error::NotKept { entry: name.clone(), step: self.schedule.steps[step.0].name.clone(), keeper })
    }

    /// Whether an entry reads an input whose value is still to be loaded. One that can have none is an error.
    pub(super) fn lacks_inputs(&self, entry: Entry, earlier: &[Entry]) -> Result<bool, Error> {
        let name = |buffer: BufferId| self.schedule.buffers[buffer.0].name.clone();
        let is_carried = |input: &BufferId| self.signatures(earlier).any(|run| run.carries.contains(input));
        let mut reads = self.program(entry)?.signature.reads.iter().filter(|input| !is_carried(input));
        reads.try_fold(false, |lacks, &input| match (&self.slots[input.0], self.supplied) {
            (Slot { value: Value::None, .. }, _) => Err(Error::Missing(name(input))),
            (Slot { value, .. }, Some(supplied)) if value.is_random() => {
                Err(Error::StillRandom { input: name(input), supplied: name(supplied) })
            }
            (Slot { loaded, .. }, _) => Ok(lacks || !loaded),
        })
    }

    /// Where an input's first value comes from, in words, or `None` while it has none.
    pub fn origin(&self, input: &str) -> Result<Option<String>, Error> {
        let slot = &self.slots[self.find_input(input)?.0];
        Ok(slot.loaded.then(|| slot.value.describe()))
    }

    fn load_where(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<(), Error> {
        for index in 0..self.inputs.len() {
            let input = self.inputs[index];
            if !self.slots[input.0].loaded && wanted(&self.slots[input.0].value) {
                self.load(input)?;
            }
        }
        Ok(())
    }

    pub(super) fn load(&mut self, input: BufferId) -> Result<(), Error> {
        let (value, ty) = (self.slots[input.0].value.clone(), self.schedule.buffers[input.0].ty.clone());
        let part = part_of(self.split.as_ref(), input, &ty.shape);
        let mut loaded = value.make(&ty, part.as_ref()).and_then(|array| {
            array
                .map(|array| self.copy_array_in(input, &array, !value.is_random()))
                .transpose()
                .map(|done| done.is_some())
        });
        if let (Err(Error::Conversion { index, .. }), Some(part)) = (&mut loaded, part) {
            index[part.axis] += part.range.start;
        }
        self.slots[input.0].loaded = loaded.map_err(|error| match error {
            Error::File { .. } => error,
            _ => error.of_input(&self.schedule.buffers[input.0].name, value.describe()),
        })?;
        Ok(())
    }

    /// Notes that the caller has given a buffer a value, which counts only if it is an input.
    pub(super) fn mark_written(&mut self, input: BufferId) {
        if self.schedule.buffers[input.0].home != Home::Input {
            return;
        }
        self.slots[input.0] = Slot { value: Value::Written, loaded: true };
        // A scalar is a parameter, which may be varied over random data.
        if !self.schedule.buffers[input.0].ty.shape.is_empty() {
            self.supplied.get_or_insert(input);
        }
    }

    /// Traces a replay, and notes what it leaves behind.
    pub(super) fn mark_replayed(&mut self, entry: Entry) {
        let Program { signature, launches, .. } = &self.schedule.programs[entry.program];
        let Signature { name, outputs, carries, keeps, .. } = signature;
        if tracing::enabled!(tracing::Level::TRACE) {
            for (number, launch) in launches.iter().enumerate() {
                let steps: Vec<_> = launch.steps.iter().map(|step| &self.schedule.steps[step.0].name).collect();
                tracing::trace!(target: "executor::replay", entry = name, launch = number, ?steps, after = ?launch.after);
            }
        }
        for buffer in outputs.iter().chain(carries) {
            if !self.slots[buffer.0].loaded {
                self.slots[buffer.0] = Slot { value: Value::Computed, loaded: true };
            }
        }
        keeps.iter().for_each(|step| self.kept[step.0] = true);
    }
}
