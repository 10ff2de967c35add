//! Times replays, and each launch beside its floor.

use executor::backend::Spent;
use executor::{Entry, Error, Run};
use planner::explain;
use planner::schedule::Engine;
use serde::Serialize;

const BURSTS: usize = 5;
const BURST_US: f64 = 10_000.0;
/// About what an empty kernel takes in a graph.
const LAUNCH_US: f64 = 2.0;

/// Times in microseconds. A replay is one of each entry named.
#[derive(Debug, Serialize)]
pub struct Timing {
    /// The median over bursts of the time per replay.
    pub us: f64,
    pub min_us: f64,
    pub max_us: f64,
    pub replays_per_burst: u64,
    /// The median time of one replay and the wait for it.
    pub launch_to_sync_us: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<LaunchTiming>,
}

/// One launch, over all its passes.
#[derive(Debug, Serialize)]
pub struct LaunchTiming {
    pub entry: String,
    pub launch: usize,
    pub steps: Vec<String>,
    pub engine: &'static str,
    pub us: f64,
    pub passes: usize,
    /// The least traffic and arithmetic.
    pub bytes: f64,
    pub flops: f64,
    /// The time that those, or the launches themselves, take at the device's peak rates, where these are known.
    pub floor_us: Option<f64>,
}

/// Times a run that has been replayed before.
pub fn measure(run: &mut Run, entries: &[Entry], profile: bool) -> Result<Timing, Error> {
    let rounds_in_burst = |us: f64| (BURST_US / us.max(0.01)).clamp(1.0, 1e5) as u64;
    let once = run.time(entries, 1)?;
    // A burst's length is set by another burst, since a lone replay's time is mostly the wait.
    let replays_per_burst = match rounds_in_burst(once) {
        1 => 1,
        rounds => rounds_in_burst(run.time(entries, rounds)?),
    };
    let mut sorted = |samples: usize, rounds| {
        let mut times = (0..samples).map(|_| run.time(entries, rounds)).collect::<Result<Vec<_>, _>>()?;
        times.sort_by(f64::total_cmp);
        Ok::<_, Error>(times)
    };
    let bursts = sorted(BURSTS, replays_per_burst)?;
    let lone = match replays_per_burst {
        1 => bursts.clone(),
        rounds => sorted(rounds.clamp(5, 101) as usize, 1)?,
    };
    Ok(Timing {
        us: bursts[BURSTS / 2],
        min_us: bursts[0],
        max_us: bursts[BURSTS - 1],
        replays_per_burst,
        launch_to_sync_us: lone[lone.len() / 2],
        profile: if profile { launches(run, entries)? } else { Vec::new() },
    })
}

fn launches(run: &mut Run, entries: &[Entry]) -> Result<Vec<LaunchTiming>, Error> {
    let mut timings = Vec::new();
    let peak = run.gpu().and_then(|gpu| peak_rates(gpu.name()));
    for &entry in entries {
        let times = run.profile(entry)?;
        let (schedule, program) = (run.schedule(), run.program(entry)?);
        for (index, (launch, Spent { us, passes })) in program.launches.iter().zip(times).enumerate() {
            let explain::Floor { bytes, flops } = explain::floor(schedule, launch);
            let (bytes, flops, least_us) = (bytes * passes as f64, flops * passes as f64, LAUNCH_US * passes as f64);
            timings.push(LaunchTiming {
                entry: program.signature.name.clone(),
                launch: index,
                steps: launch.steps.iter().map(|step| schedule.steps[step.0].name.clone()).collect(),
                engine: match launch.engine {
                    Engine::Host => "cpu",
                    Engine::Teams(_) => "teams",
                    ref engine if engine.is_blocked() => "blocked",
                    Engine::Grid(_) => "grid",
                    Engine::Vendor(_) => "vendor",
                },
                us,
                passes,
                bytes,
                flops,
                floor_us: peak
                    .map(|(bytes_per_us, flops_per_us)| (bytes / bytes_per_us).max(flops / flops_per_us).max(least_us)),
            });
        }
    }
    Ok(timings)
}

/// Bytes, and operations in single or double precision, per microsecond, from NVIDIA's data sheets.
fn peak_rates(gpu: &str) -> Option<(f64, f64)> {
    let cards = [
        ("H100 80GB HBM3", 3.35e6, 67e6),
        ("H100 PCIe", 2.0e6, 51e6),
        ("H100 NVL", 3.9e6, 60e6),
        ("H200 NVL", 4.8e6, 60e6),
        (" H200", 4.8e6, 67e6),
        ("A100-SXM4-80GB", 2.039e6, 19.5e6),
        ("A100-SXM4-40GB", 1.555e6, 19.5e6),
    ];
    cards.into_iter().find(|(name, ..)| gpu.ends_with(name)).map(|(_, bytes, flops)| (bytes, flops))
}
