//! Tests of the CUDA back end that need a GPU or NVIDIA's libraries. Run them with
//! `cargo test -p executor --test gpu -- --ignored`.

mod compiling;
mod embedding;
mod lifetimes;
mod loops;
mod tuning;
mod vendor;

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use executor::{Device, Plan, Run};

/// Tests that measure free memory take this exclusively.
static GPU: RwLock<()> = RwLock::new(());

fn share_gpu() -> RwLockReadGuard<'static, ()> {
    GPU.read().unwrap_or_else(PoisonError::into_inner)
}

fn device() -> Device {
    Device::cuda(0).unwrap()
}

fn prepare(text: &str) -> Run {
    Plan::parse(text).unwrap().prepare(&device()).unwrap_or_else(|error| panic!("{error}"))
}

/// The real parts of an input or output.
fn values(run: &mut Run, name: &str) -> Vec<f64> {
    run.read_array(name).unwrap().values().map(|value| value.re).collect()
}

/// Doubles `x` until it reaches `goal`, with a reduction that decides when to stop.
const DOUBLING: &str = r#"Plan(
    inputs: { "x": (shape: [3], default: Value("[1, 2, 3]")), "goal": (shape: [], default: Value(100)) },
    carry: { "x": "2 * x" },
    repeat: (while: "min(2 * x) < goal", at_most: 20),
)"#;

/// Item `i` is singular in the replay when `clock` is `due[i]`.
const FAILING: &str = r#"Plan(
    inputs: {
        "clock": (shape: [], default: Value(0)),
        "due": (shape: [4], default: Value("[9, 5, 2, 2]")),
        "sum": (shape: [4, 2, 2], default: Value(0)),
    },
    steps: { "lu": Getrf(a: "(due - clock)[:, None, None] * eye(2)"), "inverse": Getri(lu: "lu") },
    carry: { "clock": "clock + 1", "sum": "sum + inverse" },
)"#;
