//! Measures the host's time for one step on bound device memory. `bench/step.c` and `bench/from_python.py` do the same
//! from C and Python.
//!
//! ```sh
//! cargo run --release -p executor --example bound_step
//! ```

use std::time::Instant;

use cudarc::driver::{CudaContext, DevicePtr};
use executor::cuda::Stream;
use executor::{Device, Plan};

/// Few enough that the driver's queue never fills, which would measure the GPU.
const BURST: u32 = 200;
const SAMPLES: usize = 201;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (n, batch) = (8, 64);
    let stream = CudaContext::new(0)?.new_stream()?;
    let identities = Vec::from_iter((0..batch * n * n).map(|at| f64::from(at / n % n == at % n)));
    let arrays = [stream.clone_htod(&identities)?, stream.clone_htod(&identities)?];
    let [from, to] = arrays.each_ref().map(|array| array.device_ptr(&stream).0);

    let mut plan = Plan::parse(include_str!("../../plans/invdet.ron"))?;
    let mut run = plan.size("n", n).size("batch", batch).prepare(&Device::cuda(0)?)?;
    let (main, theirs) = (run.entry("main")?, Stream::from_raw(stream.cu_stream().cast()));
    // SAFETY: the arrays and the stream outlive the run.
    unsafe { run.bind([run.array("a")?.at(from), run.array("inverse")?.at(to)]) }?;
    let mut times_us = Vec::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        // SAFETY: as above.
        (0..BURST).try_for_each(|_| unsafe { run.replay_on(main, theirs) })?;
        times_us.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST));
        run.check()?;
    }
    times_us.sort_by(f64::total_cmp);
    println!("Rust: {:.2} µs a step", times_us[SAMPLES / 2]);
    Ok(())
}
