//! A back end that follows the planner's scripts: segments on another back end, and all-reduces between them.

use ::mpi::collective::SystemOperation;
use ::mpi::traits::CommunicatorCollectives;
use num_complex::Complex64;
use planner::{BufferId, Dtype, Fold, Instruction, Split, StepId, Verified};

use super::{PIECE, Roll, least, world};
use crate::backend::{Backend, Spent, Status};
use crate::{Array, Error, Part};

pub struct Sharded {
    ranks: Ranks,
    split: Split,
    /// How many replays have finished.
    replays: u64,
    /// This rank's first failure, after the number of the segment's replay that met it, which orders passes.
    failure: Option<(u64, Status)>,
}

struct Ranks {
    inner: Box<dyn Backend>,
    schedule: Verified,
    roll: Roll,
}

impl Sharded {
    pub fn new(inner: Box<dyn Backend>, schedule: &Verified, split: &Split, roll: Roll) -> Self {
        Self {
            ranks: Ranks { inner, schedule: schedule.clone(), roll },
            split: split.clone(),
            replays: 0,
            failure: None,
        }
    }

    /// A failure as one process would have reported it.
    fn in_whole(&self, status: Status) -> Status {
        let (Split { steps, items, share, .. }, batch) = (&self.split, &self.ranks.schedule.steps[status.step.0].batch);
        let part = steps.get(&status.step).map(|&along| Part::new(batch, along, *items, share));
        Status { item: part.map_or(status.item, |part| part.in_whole(status.item)), replay: self.replays, ..status }
    }
}

impl Ranks {
    fn follow(&mut self, script: &[Instruction], scripts: &[Vec<Instruction>]) -> Result<(), Error> {
        script.iter().try_for_each(|instruction| match *instruction {
            Instruction::Replay(program) => self.inner.replay(program),
            Instruction::Follow(entry) => self.follow(&scripts[entry], scripts),
            Instruction::Combine(buffer, fold) => self.combine(buffer, fold),
            Instruction::Loop { ref body, counter, passes, condition } => {
                let mut goes_on = [1];
                for pass in 0..passes {
                    self.inner.set(counter, pass as i32)?;
                    self.follow(body, scripts)?;
                    condition.into_iter().try_for_each(|condition| self.inner.read(condition, &mut goes_on))?;
                    if goes_on == [0] {
                        break;
                    }
                }
                Ok(())
            }
        })
    }

    /// Every dtype is exchanged in double precision, which holds any i32 and loses less in a sum.
    fn combine(&mut self, buffer: BufferId, fold: Fold) -> Result<(), Error> {
        let ty = self.schedule.buffers[buffer.0].ty.clone();
        let mut array = Array::zeros(ty.clone())?;
        self.inner.read(buffer, array.bytes_mut())?;
        // What MPI_MAX makes of a NaN is not defined, so a flag for it travels beside each number.
        let sign = if fold == Fold::Min { -1.0 } else { 1.0 };
        let mut own = Vec::new();
        for value in array.values() {
            match fold {
                Fold::Sum if ty.dtype.is_complex() => own.extend([value.re, value.im]),
                Fold::Sum => own.push(value.re),
                _ => own.extend(if value.re.is_nan() { [0.0, 1.0] } else { [sign * value.re, 0.0] }),
            }
        }
        let mut all = own.clone();
        self.roll.all_well()?;
        let operation = if fold == Fold::Sum { SystemOperation::sum() } else { SystemOperation::max() };
        for (own, all) in own.chunks(PIECE).zip(all.chunks_mut(PIECE)) {
            world().all_reduce_into(own, all, operation);
        }
        let value = |at: usize| match fold {
            Fold::Sum if ty.dtype.is_complex() => Complex64::new(all[2 * at], all[2 * at + 1]),
            Fold::Sum => all[at].into(),
            _ => if all[2 * at + 1] == 0.0 { sign * all[2 * at] } else { f64::NAN }.into(),
        };
        let total = Array::generate(ty.clone(), |start, block| {
            (start..).zip(block).for_each(|(at, element)| *element = narrowed(value(at), ty.dtype));
        })?;
        self.inner.write(buffer, total.bytes())
    }
}

/// A sum as it would be in its own dtype, where integers wrap and floats overflow.
fn narrowed(value: Complex64, dtype: Dtype) -> Complex64 {
    let part = |x: f64| match dtype.real() {
        Dtype::I32 => f64::from(x as i64 as i32),
        Dtype::F16 => half::f16::from_f64(x).to_f64(),
        Dtype::F32 => f64::from(x as f32),
        _ => x,
    };
    Complex64::new(part(value.re), part(value.im))
}

impl Backend for Sharded {
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<(), Error> {
        self.ranks.inner.write(buffer, bytes)
    }

    fn read(&mut self, buffer: BufferId, bytes: &mut [u8]) -> Result<(), Error> {
        self.ranks.inner.read(buffer, bytes)
    }

    fn replay(&mut self, program: usize) -> Result<(), Error> {
        self.ranks.follow(&self.split.scripts[program], &self.split.scripts)?;
        let status = self.ranks.inner.take_status()?;
        self.failure = self.failure.or(status.map(|status| (status.replay, self.in_whole(status))));
        self.replays += 1;
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.ranks.inner.wait()
    }

    fn take_status(&mut self) -> Result<Option<Status>, Error> {
        self.ranks.roll.all_well()?;
        let mut own = self.failure.take().map(|(segment, Status { step, item, info, replay })| {
            [replay as i64, segment as i64, step.0 as i64, item as i64, info.into()]
        });
        // The least in dictionary order: a rank drops out at the first field in which it is not the least.
        let [replay, _, step, item, info] = std::array::from_fn(|field| {
            let [least] = least([own.map_or(i64::MAX, |own| own[field])]);
            own = own.filter(|own| own[field] == least);
            least
        });
        let status =
            Status { step: StepId(step as usize), item: item as usize, info: info as i32, replay: replay as u64 };
        Ok((replay != i64::MAX).then_some(status))
    }

    fn fill_arena(&mut self, byte: u8) -> Result<(), Error> {
        self.ranks.inner.fill_arena(byte)
    }

    fn profile(&mut self, _: usize) -> Result<Vec<Spent>, Error> {
        Err(Error::Misuse("a sharded run cannot be profiled"))
    }
}
