//! The kernels compile for real GPUs, and those of the benchmarks keep their matrices in registers.

use executor::cuda::{resources, source::generate};
use planner::{Dtype, Gpu, Options, Target};
use tests::{example, plan};

/// Compiles each of a plan's kernels, and returns the most local memory that one uses.
fn local_bytes(name: &str, dtype: Dtype, sizes: &[(&str, usize)], architecture: u32) -> usize {
    let (model, target) =
        (plan(&example(name), dtype, sizes).model().unwrap(), Target::Cuda(Gpu::typical(architecture).unwrap()));
    let schedule = planner::schedule(&model, &target, &Options::default()).unwrap();
    let launches = schedule
        .programs
        .iter()
        .flat_map(|program| &program.launches)
        .filter(|launch| launch.engine.geometry().is_some());
    let used = launches.map(|launch| {
        resources(&generate(&schedule, launch, true), architecture).unwrap_or_else(|error| panic!("{error}"))
    });
    used.map(|used| used.spill_bytes.max(used.stack_bytes)).max().unwrap()
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_spills_nothing_in_the_benchmarks() {
    use Dtype::*;
    type Sizes = &'static [(usize, usize)];
    let cases: [(&str, Dtype, Sizes); 13] = [
        (
            "invdet",
            F64,
            &[(4, 1 << 20), (8, 1 << 18), (16, 1 << 16), (32, 1 << 14), (64, 4096), (128, 1024), (32, 1), (64, 128)],
        ),
        ("invdet", Cf64, &[(8, 1 << 17), (24, 1 << 14), (64, 2048)]),
        ("invdet", F32, &[(16, 1 << 17), (48, 1 << 14)]),
        ("cholsolve", F64, &[(8, 1 << 18), (16, 1 << 16), (32, 1 << 14), (64, 4096), (128, 1024), (32, 1), (64, 128)]),
        ("cholsolve", F32, &[(32, 1 << 15), (100, 4096)]),
        ("cholsolve", Cf32, &[(16, 1 << 16)]),
        ("lusolve", F64, &[(10, 1 << 17), (53, 8192)]),
        ("trsv", F64, &[(32, 1 << 15), (256, 1024), (4096, 1)]),
        ("permute", F32, &[(31, 2048), (256, 4)]),
        ("kalman", F64, &[(6, 1 << 18), (16, 1 << 15), (12, 64)]),
        ("svd", F64, &[(8, 1 << 14), (32, 2048), (64, 256)]),
        ("svd", F32, &[(3, 1 << 18)]),
        ("svd", Cf64, &[(16, 4096)]),
    ];
    let mut spilling = Vec::new();
    for (name, dtype, sizes) in cases {
        for &(n, batch) in sizes {
            let sizes = [("n", n), ("batch", batch), ("m", n / 2)];
            let bytes = local_bytes(name, dtype, &sizes[..if name == "kalman" { 3 } else { 2 }], 90);
            spilling.extend((bytes > 0).then(|| format!("{name}-{dtype}-n{n}-b{batch}: {bytes} bytes")));
        }
    }
    assert!(spilling.is_empty(), "{spilling:#?}");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_for_other_architectures() {
    for (architecture, name) in
        Gpu::KNOWN.into_iter().zip(["invdet", "cholsolve", "lusolve", "kalman"].into_iter().cycle())
    {
        assert!(local_bytes(name, Dtype::Cf32, &[("n", 20)], architecture) < 256, "{name} on sm_{architecture}");
    }
}

/// What is not used is compiled out, and NVRTC has rejected branches that the emulator's compiler discards.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_each_result_alone() {
    let cases: [(&str, &[&str]); 5] = [
        (r#"Getrf(a: "a"), "x": Getri(lu: "f")"#, &["x", "f.pivots"]),
        (r#"Qr(a: "a")"#, &["f.q", "f.r"]),
        (r#"Qr(a: "a", pivoting: true)"#, &["f.q", "f.columns"]),
        (r#"Gesvd(a: "a")"#, &["f.u", "f.vh"]),
        (r#"Eigh(a: "a")"#, &["f.vectors"]),
    ];
    for (steps, results) in cases {
        for (result, n) in results.iter().flat_map(|result| [(result, 5), (result, 260)]) {
            let text = format!(
                r#"Plan(inputs: {{ "a": (shape: [200, {n}, {n}]) }}, steps: {{ "f": {steps} }}, outputs: ["{result}"])"#
            );
            let compiled = executor::cuda::compile(&plan(&text, Dtype::F32, &[]).schedule_for("sm_90").unwrap());
            compiled.unwrap_or_else(|error| panic!("{result} of {steps} at order {n}: {error}"));
        }
    }
}
