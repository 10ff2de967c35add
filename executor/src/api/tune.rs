//! Times the planner's candidates on a GPU, and remembers what they took.

use planner::{Initial, Options, Type, Verified};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::inputs::Value;
use super::plan::Checked;
use crate::cuda::{self, Cache, Cubins, Gpu};
use crate::{Array, Compiled, Error, Run};

const BURSTS: usize = 3;
const BURST_US: f64 = 3000.0;
/// A candidate replaces the rule only if it is faster by more than timings vary.
const MARGIN: f64 = 1.02;

/// One candidate that [`Plan::tune`](crate::Plan::tune) timed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// How it differs from the planner's rule, in words.
    pub name: String,
    /// What it was planned with.
    pub options: Options,
    /// Microseconds for a replay of every entry.
    pub us: f64,
}

/// The trials of a plan, from the cache or else measured now. The chosen one is first, and the rest are in order.
pub(super) fn trials(gpu: &Gpu, checked: &Checked, given: &Options) -> Result<Vec<Trial>, Error> {
    if checked.settings.division.as_ref().is_some_and(|division| division.rank.is_some()) {
        return Err(Error::Misuse("a sharded plan cannot be tuned"));
    }
    let rule = gpu.schedule(&checked.model, given)?;
    let candidates = planner::candidates(&rule, given);
    let subject = super::prebuilt::encode(&(super::prebuilt::RELEASE, gpu.name(), &*rule, &candidates));
    let (key, cache) = (blake3::hash(&subject).into(), Cache::open().ok());
    if let Some(Ok(trials)) = cache.as_ref().and_then(|cache| cache.get(&key)).as_deref().map(postcard::from_bytes) {
        return Ok(trials);
    }

    let mut planned = vec![("the rule".to_owned(), given.clone(), rule)];
    for (name, options) in candidates {
        let schedule = gpu.schedule(&checked.model, &options).ok();
        let new = schedule.filter(|schedule| planned.iter().all(|(.., other)| **other != **schedule));
        planned.extend(new.map(|schedule| (name, options, schedule)));
    }
    let mut trials = measure(gpu, checked, planned)?;
    let rule = trials[0].name.clone();
    let rank = |trial: &Trial| if trial.name == rule { trial.us / MARGIN } else { trial.us };
    trials.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    if let Some(Err(error)) = cache.map(|cache| cache.put(&key, &super::prebuilt::encode(&trials))) {
        tracing::warn!(%error, "the choice cannot be cached");
    }
    Ok(trials)
}

/// Each runs in memory of its own, from the same inputs. The first must work. Another may lack memory or a library.
fn measure(gpu: &Gpu, checked: &Checked, planned: Vec<(String, Options, Verified)>) -> Result<Vec<Trial>, Error> {
    let compiled: Vec<_> = planned.par_iter().with_max_len(1).map(|(.., schedule)| cuda::compile(schedule)).collect();
    let (checked, mut inputs, mut trials) = (with_stand_ins(checked), None, Vec::new());
    for ((name, options, schedule), cubins) in planned.into_iter().zip(compiled) {
        let allocate =
            |cubins: Cubins| Compiled::new(checked.clone(), schedule, Some((gpu.clone(), cubins))).allocate();
        let mut run = match cubins.map_err(Error::from).and_then(allocate) {
            Ok(run) => run,
            Err(error) if trials.is_empty() => return Err(error),
            Err(error) => {
                tracing::debug!(%error, candidate = name, "left out");
                continue;
            }
        };
        let arrays = match &inputs {
            Some(arrays) => arrays,
            None => inputs.insert(read_inputs(&mut run)?),
        };
        arrays.iter().try_for_each(|(name, array)| run.write_array(name, array))?;
        trials.push(Trial { name, options, us: time(&mut run)? });
    }
    Ok(trials)
}

/// Gives inputs that have no value yet one on which routines do their usual work, and do not fail.
fn with_stand_ins(checked: &Checked) -> Checked {
    let mut checked = checked.clone();
    for input in checked.model.inputs.iter().filter(|input| input.default.is_none()) {
        let buffer = &checked.model.buffers[input.buffer.0];
        let Type { dtype, shape } = &buffer.ty;
        checked.values.entry(buffer.name.clone()).or_insert(match shape[..] {
            _ if !dtype.is_float() => Value::Number(0.0.into()),
            [.., rows, columns] if rows == columns => Value::Default(Initial::PositiveDefinite(1)),
            _ => Value::Default(Initial::Uniform(input.buffer.0 as u64)),
        });
    }
    checked
}

fn read_inputs(run: &mut Run) -> Result<Vec<(String, Array)>, Error> {
    let names: Vec<_> = run.inputs().map(|input| input.name.clone()).collect();
    names.into_iter().map(|name| run.read_array(&name).map(|array| (name, array))).collect()
}

/// The least of a few bursts, each of which replays every entry after those that keep what it needs.
fn time(run: &mut Run) -> Result<f64, Error> {
    let mut waiting = run.entries().map(|entry| run.entry(&entry.name)).collect::<Result<Vec<_>, _>>()?;
    let mut entries = Vec::new();
    while let Some(next) = waiting.iter().position(|&entry| run.ready(&[entry]).is_ok()) {
        run.replay_entry(*entries.push_mut(waiting.remove(next)))?;
    }
    run.wait()?;
    let once = run.time(&entries, 1)?;
    let rounds = (BURST_US / once.max(1.0)).ceil() as u64;
    (0..BURSTS).try_fold(once, |least, _| Ok(least.min(run.time(&entries, rounds)?)))
}
