//! NVRTC, the cache, and finding the libraries.

use executor::cuda::source::Source;
use executor::cuda::{self, CudaError};
use executor::{Device, Plan};

use crate::{DOUBLING, device, share_gpu, values};

fn kernel(body: &str) -> Source {
    let text = format!("extern \"C\" __global__ void probe(double* x, int i) {{ {body} }}");
    Source { name: "probe".into(), text, parameters: vec![] }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_reports_an_array_in_local_memory() {
    let plain = cuda::resources(&kernel("x[i] *= 2;"), 90).unwrap();
    assert!((4..32).contains(&plain.registers) && (plain.spill_bytes, plain.stack_bytes) == (0, 0), "{plain:?}");
    let indexed = kernel("double a[100]; for (int k = 0; k < 100; k++) a[k * i % 100] = x[k]; x[0] = a[i];");
    assert_eq!(cuda::resources(&indexed, 90).unwrap().stack_bytes, 800);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_explains_a_rejected_kernel_or_architecture() {
    let error = cuda::resources(&kernel("x[i] = nonsense;"), 90).unwrap_err();
    assert!(matches!(&error, CudaError::Compile { log, .. } if log.contains("nonsense")), "{error}");
    let error = cuda::resources(&kernel(""), 999).unwrap_err();
    assert!(error.to_string().contains("older than the GPU"), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_prebuilt_plan_runs_without_planning_again() {
    let (_shared, device) = (share_gpu(), device());
    let target = format!("sm_{}", device.gpu().unwrap().facts().architecture);
    let bytes = Plan::parse(DOUBLING).unwrap().build(&[&target]).unwrap();
    let mut run = Plan::from_bytes(&bytes).unwrap().prepare(&device).unwrap();
    run.replay().unwrap();
    assert_eq!((values(&mut run, "x"), run.replanned()), (vec![128.0, 256.0, 384.0], None));
}

#[test]
#[ignore = "needs a GPU"]
fn everything_is_found_but_a_gpu_that_is_not_there() {
    let _shared = share_gpu();
    let diagnosis = cuda::diagnose();
    assert!(diagnosis.findings.iter().all(|finding| finding.usable), "{diagnosis}");
    assert!(Device::cuda(4096).unwrap_err().to_string().starts_with("there is no GPU 4096"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_a_loop_the_same_from_the_cache() {
    for target in ["sm_80", "sm_120"] {
        let schedule = Plan::parse(DOUBLING).unwrap().schedule_for(target).unwrap();
        let cubins = cuda::compile(&schedule).unwrap();
        assert!(cubins != cuda::Cubins::default() && cubins == cuda::compile(&schedule).unwrap());
    }
}
