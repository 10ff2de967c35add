//! Measures the planner's rule for teams: times each case with the rule's choice and with every other team that fits.
//!
//! ```sh
//! cargo run --release -p executor --example teams -- invdet-f64-n32-b16384 cholsolve-f32-n100-b4096
//! ```

use std::error::Error;
use std::time::Instant;

use cudarc::driver::{CudaContext, DevicePtr};
use executor::backend::Backend;
use executor::cuda::{self, Binding, Gpu, Supplied};
use executor::{Device, Dtype, Plan};
use planner::schedule::{Engine, Schedule, Teams};
use planner::{BufferId, Home, Options, TeamChoice, Verified};
use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let gpu = Gpu::open(0)?;
    let cases: Vec<String> = std::env::args().skip(1).collect();
    let plans: Vec<Plan> = cases.iter().map(|case| plan(case)).collect::<Result<_>>()?;
    let variants: Vec<_> = plans.iter().map(|plan| variants(plan, &gpu)).collect::<Result<_>>()?;
    variants.concat().par_iter().with_max_len(1).try_for_each(|schedule| cuda::compile(schedule).map(drop))?;

    let stream = CudaContext::new(0)?.default_stream();
    for ((case, plan), schedules) in cases.iter().zip(&plans).zip(&variants) {
        let (mut host, mut memory, mut supplied) = (plan.allocate(&Device::Cpu)?, Vec::new(), Supplied::default());
        for (id, buffer) in schedules[0].buffers.iter().enumerate() {
            let array = match buffer.home {
                Home::Input => stream.clone_htod(host.read_array(&buffer.name)?.bytes())?,
                Home::Output => stream.alloc_zeros(buffer.bytes())?,
                _ => continue,
            };
            supplied.buffers.insert(BufferId(id), Binding::Array(array.device_ptr(&stream).0));
            memory.push(array);
        }
        stream.synchronize()?;
        let mut times = Vec::new();
        for schedule in schedules {
            // SAFETY: the arrays are dense, of the buffers' sizes, and outlive the run.
            let mut run = unsafe { gpu.prepare_in(schedule, &cuda::compile(schedule)?, supplied.clone()) }?;
            let estimate = burst_us(&mut run, 3)?;
            times.push((burst_us(&mut run, (2000.0 / estimate) as usize + 3)?, describe(schedule)));
        }
        print!("{case}: rule {} {:.1} |", times[0].1, times[0].0);
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        times.iter().for_each(|(us, team)| print!(" {team} {us:.1},"));
        println!();
    }
    Ok(())
}

/// The plan of a case named as in `invdet-f64-n32-b16384`.
fn plan(case: &str) -> Result<Plan> {
    let [name, dtype, n, batch] = case.split('-').collect::<Vec<_>>()[..] else {
        return Err("name a case as PLAN-DTYPE-nN-bBATCH".into());
    };
    let dtype = [Dtype::F32, Dtype::F64, Dtype::Cf32, Dtype::Cf64].into_iter().find(|known| known.name() == dtype);
    let (mut plan, n) = (Plan::load(format!("plans/{name}.ron"))?, n.trim_start_matches('n').parse()?);
    plan.dtype(dtype.ok_or("unknown dtype")?).size("n", n).size("batch", batch.trim_start_matches('b').parse()?);
    if name == "kalman" {
        plan.size("m", n / 2);
    }
    Ok(plan)
}

fn teams(schedule: &Schedule) -> Option<&Teams> {
    schedule.programs[0]
        .launches
        .iter()
        .find_map(|launch| if let Engine::Teams(teams) = &launch.engine { Some(teams) } else { None })
}

/// The rule's schedule, then those with teams from half to twice its size.
fn variants(plan: &Plan, gpu: &Gpu) -> Result<Vec<Verified>> {
    let model = plan.model()?;
    let mut schedules = vec![gpu.schedule(&model, &Options::default())?];
    let threads = teams(&schedules[0]).ok_or("the case has no team")?.threads;
    for threads in (0..=10).map(|power| 1 << power).filter(|other| (threads / 2..=threads * 2).contains(other)) {
        for rows in (0..=5).map(|power| 1 << power).filter(|&rows| rows <= threads && rows * rows * 2 >= threads) {
            let team = Some(TeamChoice { rows, columns: threads / rows });
            let schedule = gpu.schedule(&model, &Options { team, ..Options::default() })?;
            if schedules.iter().all(|other| describe(other) != describe(&schedule)) {
                schedules.push(schedule);
            }
        }
    }
    Ok(schedules)
}

/// Rows × columns of the stage with most scratch, which is the factorization's, and the warps on a multiprocessor.
fn describe(schedule: &Schedule) -> String {
    let describe = |teams: &Teams| {
        let stage = teams.stages.iter().max_by_key(|stage| (stage.scratch_bytes, stage.rows * stage.columns))?;
        let warps = teams.geometry.resident_blocks * teams.geometry.threads / 32;
        Some(format!("{}x{}w{warps}", stage.rows, stage.columns))
    };
    teams(schedule).and_then(describe).unwrap_or_default()
}

fn burst_us(run: &mut cuda::Run, replays: usize) -> Result<f64> {
    let start = Instant::now();
    (0..replays).try_for_each(|_| run.replay(0))?;
    run.wait()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / replays as f64)
}
