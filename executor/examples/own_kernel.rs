//! A kernel of the caller's alternates with a plan on one stream, over the caller's memory, with no copy or wait.
//!
//! It is Newton's iteration for the square root of a matrix, X ← (X + X⁻¹A) / 2. The plan solves, and the kernel
//! takes the mean.
//!
//! ```sh
//! cargo run -p executor --example own_kernel
//! ```

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use executor::cuda::{Binding, Stream};
use executor::{Device, Plan};

const PLAN: &str = r#"Plan(
    sizes: { "batch": 1 },
    inputs: { "a": (shape: ["batch", 2, 2]), "x": (shape: ["batch", 2, 2]) },
    steps: { "lu": Getrf(a: "x"), "quotient": Getrs(lu: "lu", b: "a") },
    outputs: ["quotient"],
)"#;

const KERNEL: &str = r#"extern "C" __global__ void mean(double* x, const double* y, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] = (x[i] + y[i]) / 2;
}"#;

const BATCH: usize = 10_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let compiled = Plan::parse(PLAN)?.size("batch", BATCH).compile(&Device::cuda(0)?)?;

    // The simulation's own stream, kernel and arrays. Each matrix is the square of [[2 + t, 1], [1, 3]].
    let stream = CudaContext::new(0)?.new_stream()?;
    let mean = stream.context().load_module(cudarc::nvrtc::compile_ptx(KERNEL)?)?.load_function("mean")?;
    let corners = (0..BATCH).map(|item| 2.0 + item as f64 / BATCH as f64);
    let squares: Vec<f64> = corners.clone().flat_map(|c| [c * c + 1.0, c + 3.0, c + 3.0, 10.0]).collect();
    let (a, mut x) = (stream.clone_htod(&squares)?, stream.clone_htod(&[1.0, 0.0, 0.0, 1.0].repeat(BATCH))?);
    let quotient = stream.alloc_zeros::<f64>(squares.len())?;

    let arrays = [("a", &a), ("x", &x), ("quotient", &quotient)];
    let arrays = arrays.map(|(name, array)| (name, Binding::Array(array.device_ptr(&stream).0)));
    // SAFETY: the arrays are dense and of the plan's shapes. They outlive the run, which is declared after them.
    let mut run = unsafe { compiled.allocate_in(&arrays, None) }?;

    let (main, count) = (run.entry("main")?, squares.len() as u32);
    for _ in 0..8 {
        // SAFETY: the stream outlives the run, and the kernel's arguments are of its parameters' types.
        unsafe {
            run.replay_on(main, Stream::from_raw(stream.cu_stream().cast()))?;
            let mut launch = stream.launch_builder(&mean);
            launch.arg(&mut x).arg(&quotient).arg(&count).launch(LaunchConfig::for_num_elems(count))?;
        }
    }
    if let Some(failure) = run.take_failure()? {
        return Err(failure.to_string().into());
    }

    let roots = corners.flat_map(|c| [c, 1.0, 1.0, 3.0]);
    let error = stream.clone_dtoh(&x)?.iter().zip(roots).map(|(x, root)| (x - root).abs()).fold(0.0, f64::max);
    println!("{BATCH} square roots, with a largest error of {error:.1e}");
    Ok(())
}
