//! Measures what embedding a plan costs: starting, replaying, looping, a changing batch, copying, and the caller's layouts.
//!
//! ```sh
//! cargo run --release -p executor --example replay_cost
//! ```

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, result, sys};
use executor::cuda::{Binding, Gpu, Stream};
use executor::{Complex64, Device, Element, Plan, Run};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const INVDET: &str = include_str!("../../plans/invdet.ron");

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it is the system's allocator, counted.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Outcome {
    let gpu = Gpu::open(0)?;
    println!("{}", gpu.name());
    starting(&gpu)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    replaying(&gpu, &stream)?;
    let device = Device::Cuda(gpu);
    looping(&device)?;
    changing(&device)?;
    copying(&device, &stream)?;
    layouts::<f64>(&device, &stream, 32, 16384)?;
    layouts::<f64>(&device, &stream, 64, 4096)?;
    layouts::<Complex64>(&device, &stream, 24, 16384)
}

fn microseconds(work: impl FnOnce() -> Outcome) -> Outcome<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

fn median(samples: usize, measure: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    let mut times = std::iter::repeat_with(measure).take(samples).collect::<Outcome<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[samples / 2])
}

fn per_replay(run: &mut Run, replays: u32) -> Outcome<f64> {
    let mut burst = || (0..replays).try_for_each(|_| run.replay()).and_then(|()| run.wait());
    Ok(median(9, || microseconds(|| Ok(burst()?)))? / f64::from(replays))
}

/// It comes first, so that the context is as new as a program would find it.
fn starting(gpu: &Gpu) -> Outcome {
    let (device, target) = (Device::Cuda(gpu.clone()), format!("sm_{}", gpu.facts().architecture));
    let prebuilt = Plan::parse(INVDET)?.build(&[&target])?;
    for (label, bytes) in [("prebuilt", &prebuilt[..]), ("from text, with a warm cache", INVDET.as_bytes())] {
        // The first round fills the cache, in case the real card is planned for differently.
        if bytes != prebuilt {
            Plan::from_bytes(bytes)?.compile(&device)?;
        }
        let start = Instant::now();
        let run = Plan::from_bytes(bytes)?.allocate(&device)?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        println!("context to ready, {label}: {milliseconds:.1} ms {}", run.replanned().unwrap_or_default());
    }
    Ok(())
}

fn replaying(gpu: &Gpu, stream: &Arc<CudaStream>) -> Outcome {
    const REPLAYS: usize = 100_000;
    // Few enough that the driver's queue never fills, which would measure the GPU.
    const BURST: u32 = 200;
    let mut run = Plan::parse(INVDET)?.size("batch", 8).size("n", 4).prepare(&Device::Cuda(gpu.clone()))?;
    per_replay(&mut run, BURST)?;

    let (free_bytes, allocations) = (gpu.free_bytes()?, ALLOCATIONS.load(Ordering::Relaxed));
    (0..REPLAYS).try_for_each(|_| run.replay()).and_then(|()| run.wait())?;
    let allocations = ALLOCATIONS.load(Ordering::Relaxed) - allocations;
    let growth = free_bytes as i64 - gpu.free_bytes()? as i64;
    println!("over {REPLAYS} replays: {allocations} allocations by Rust's allocator, device memory {growth:+} bytes");

    // The bare launch is of the same nodes.
    let (main, theirs) = (run.entry("main")?, Stream::from_raw(stream.cu_stream().cast()));
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: the stream outlives the run, which outlives the graph, and they take turns.
    unsafe { run.record(main, theirs) }?;
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0))?.ok_or("nothing was captured")?;
    let on_host = |launch: &mut dyn FnMut() -> Outcome| {
        let time = median(201, || {
            stream.synchronize()?;
            microseconds(|| (0..BURST).try_for_each(|_| launch()))
        });
        Outcome::Ok(time? / f64::from(BURST))
    };
    // SAFETY: as above.
    let bare = on_host(&mut || Ok(unsafe { result::graph::launch(graph.cu_graph_exec(), stream.cu_stream()) }?))?;
    // SAFETY: as above.
    let ours = on_host(&mut || Ok(unsafe { run.replay_on(main, theirs) }?))?;
    println!("host time: {ours:.3} µs a replay, {bare:.3} µs a bare cuGraphLaunch, {:.2}×", ours / bare);

    // A thread with no context of its own pays for entering and leaving ours.
    let measure = || {
        run.wait()?;
        microseconds(|| Ok((0..BURST).try_for_each(|_| run.replay())?))
    };
    let entering = std::thread::scope(|scope| scope.spawn(|| median(201, measure)).join());
    let entering = entering.map_err(|_| "the thread panicked")?? / f64::from(BURST);
    println!("host time on a thread with no context: {entering:.3} µs a replay, {:.2}×", entering / bare);
    Ok(())
}

fn looping(device: &Device) -> Outcome {
    for (passes, repeat) in [(100, "times: 100"), (1000, "times: 1000"), (1000, r#"while: "r < 999", at_most: 1000"#)] {
        let plan = format!(
            r#"Plan(
                inputs: {{ "x": (shape: [4096], default: Value(0)) }},
                carry: {{ "x": "x + r" }},
                repeat: ({repeat}, index: "r"),
            )"#
        );
        let mut run = Plan::parse(&plan)?.prepare(device)?;
        let (launches, time) = (run.schedule().programs[0].launches.len(), per_replay(&mut run, 3)?);
        println!("a loop ({repeat}) in a plan of {launches} small launches: {:.2} µs a pass", time / f64::from(passes));
    }
    Ok(())
}

fn changing(device: &Device) -> Outcome {
    let dyson = include_str!("../../plans/dyson.ron");
    for (text, size, items, (other, value)) in
        [(INVDET, "batch", 16384, ("n", 32)), (dyson, "k", 1000, ("frequencies", 1024))]
    {
        let mut plan = Plan::parse(text)?;
        let fixed = per_replay(&mut plan.size(size, items).size(other, value).prepare(device)?, 20)?;
        print!("{size}={items} {other}={value}: {fixed:.0} µs fixed");
        let mut run = plan.varying(size).prepare(device)?;
        for count in [items, items / 2, items / 8, 0] {
            run.set_count(count)?;
            print!(", {:.0} for {count}", per_replay(&mut run, 20)?);
        }
        println!();
    }
    Ok(())
}

fn copying(device: &Device, stream: &Arc<CudaStream>) -> Outcome {
    const LENGTH: usize = 32 << 20;
    let plan = format!(r#"Plan(inputs: {{ "x": (shape: [{LENGTH}]) }}, carry: {{ "x": "-x" }})"#);
    let (mut run, mut host) = (Plan::parse(&plan)?.prepare(device)?, vec![1.0; LENGTH]);
    let x = run.input::<f64>("x")?;
    let rate = |copy: &mut dyn FnMut() -> Outcome| {
        Outcome::Ok((8 * LENGTH) as f64 / 1e3 / median(7, || microseconds(&mut *copy))?)
    };
    let (write, read) = (rate(&mut || Ok(run.write(x, &host)?))?, rate(&mut || Ok(run.read(x, &mut host)?))?);

    // SAFETY: it is only copied.
    let (pinned, mut array) = (unsafe { stream.context().alloc_pinned::<f64>(LENGTH) }?, stream.alloc_zeros(LENGTH)?);
    let from_pinned = rate(&mut || Ok(stream.memcpy_htod(&pinned, &mut array).and_then(|()| stream.synchronize())?))?;
    let pageable = rate(&mut || Ok(stream.memcpy_htod(&host, &mut array).and_then(|()| stream.synchronize())?))?;
    println!(
        "256 MiB, GB/s: write {write:.1}, read {read:.1}; the driver's write {pageable:.1}, pinned {from_pinned:.1}"
    );
    Ok(())
}

/// Column-major matrices with a padded leading dimension, in the caller's memory, behind a table of pointers.
fn layouts<T: Element>(device: &Device, stream: &Arc<CudaStream>, n: usize, batch: usize) -> Outcome {
    const LAYOUT: &str = r#"(order: ColumnMajor, ld: "n + 8", pointers: true)"#;
    let (dtype, layouts) = (T::DTYPE, format!(r#"layouts: {{ "a": {LAYOUT}, "inverse": {LAYOUT} }}, outputs:"#));
    let plan = |text: &str| Plan::parse(text)?.dtype(dtype).size("n", n).size("batch", batch).prepare(device);
    let mut dense_run = plan(INVDET)?;
    let dense = per_replay(&mut dense_run, 20)?;

    // The same random numbers, with each line of a matrix padded.
    let (line_bytes, padding) = (n * dtype.bytes(), vec![0; 8 * dtype.bytes()]);
    let matrices = dense_run.read_array("a")?;
    let padded = Vec::from_iter(matrices.bytes().chunks(line_bytes).flat_map(|line| [line, &padding])).concat();
    let arrays = [stream.clone_htod(&padded)?, stream.alloc_zeros(padded.len())?];
    stream.synchronize()?;
    let [a, inverse] = arrays.each_ref().map(|array| {
        let start = array.device_ptr(stream).0;
        Binding::Items((0..padded.len() as u64).step_by(padded.len() / batch).map(|offset| start + offset).collect())
    });
    let mut run = plan(&INVDET.replace("outputs:", &layouts))?;
    // SAFETY: the arrays hold every item, and outlive the run.
    unsafe { run.bind([run.input::<T>("a")?.with(a), run.output::<T>("inverse")?.with(inverse)]) }?;
    let bound = per_replay(&mut run, 20)?;
    if let Some(failure) = run.take_failure()? {
        return Err(failure.to_string().into());
    }
    println!("invdet {dtype} n={n} batch={batch}: {dense:.1} µs dense, {bound:.1} µs bound, {:.2}×", bound / dense);
    Ok(())
}
