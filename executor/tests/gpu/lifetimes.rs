//! Memory: copying it, running out of it, and giving it back, on any number of threads.

use std::sync::PoisonError;

use cudarc::driver::{CudaContext, result};
use executor::{Array, Device, Error, Plan};

use crate::{DOUBLING, GPU, device, prepare, share_gpu, values};

/// Large enough to go to cuBLAS.
const PRODUCT: &str = r#"Plan(
    inputs: { "a": (shape: [256, 256], default: Value(1)) },
    steps: { "square": Expr("a @ a") },
    outputs: ["square"],
)"#;

const COPY: &str = r#"Plan(
    sizes: { "rows": 1, "n": 1 },
    inputs: { "x": (shape: ["rows", "n"], dtype: i32) },
    steps: { "y": Expr("x + 1") },
    outputs: ["y"],
)"#;

#[test]
#[ignore = "needs a GPU"]
fn arrays_of_every_length_arrive_whole() {
    let (_shared, device) = (share_gpu(), device());
    for n in [0, 1, (2 << 20) - 1, 2 << 20, (2 << 20) + 1, 11_000_003] {
        let mut run = Plan::parse(COPY).unwrap().size("n", n as usize).prepare(&device).unwrap();
        let (x, y) = (run.input("x").unwrap(), run.output("y").unwrap());
        let mut elements = Vec::from_iter(0..n);
        run.write::<i32>(x, &elements).and_then(|()| run.replay()).and_then(|()| run.read(y, &mut elements)).unwrap();
        assert!(elements.into_iter().eq(1..=n), "{n}");
    }
}

/// Prepares, replays and drops. Every tenth turn fails: before anything is allocated, or after everything is.
fn cycle(device: &Device, turn: usize) {
    let copy = || Plan::parse(COPY).unwrap();
    match turn % 20 {
        9 => {
            let error = copy().size("rows", 1 << 20).size("n", 1 << 20).prepare(device).unwrap_err();
            assert!(matches!(error, Error::OutOfMemory { memory: "GPU", needed, .. } if needed >= 8 << 40), "{error}");
        }
        19 => {
            let fractions = Box::new(Array::new(&[1, 2], &[1.0, 1.5]).unwrap());
            assert!(copy().supply("x", fractions).unwrap().prepare(device).unwrap_err().to_string().contains("1.5"));
        }
        _ => {
            let (text, name, expected) =
                if turn.is_multiple_of(20) { (PRODUCT, "square", 256.0) } else { (DOUBLING, "x", 128.0) };
            let mut run = prepare(text);
            run.replay().unwrap();
            assert_eq!(values(&mut run, name)[0], expected);
        }
    }
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
#[ignore = "needs a GPU"]
fn a_thousand_runs_and_refusals_leave_memory_as_it_was() {
    let (_alone, device) = (GPU.write().unwrap_or_else(PoisonError::into_inner), device());
    let free_bytes = || device.gpu().unwrap().free_bytes().unwrap();
    (0..100).for_each(|turn| cycle(&device, turn));
    let (free, resident) = (free_bytes(), resident_bytes());
    (0..1000).for_each(|turn| cycle(&device, turn));
    assert_eq!(free_bytes(), free);
    assert!(resident_bytes() < resident + (32 << 20), "the host held {resident} bytes, and now {}", resident_bytes());
}

#[test]
#[ignore = "needs a GPU"]
fn threads_do_the_same_beside_one_that_allocates_and_frees() {
    let (_shared, device) = (share_gpu(), &device());
    std::thread::scope(|scope| {
        let turns = |first: usize| scope.spawn(move || (first..first + 125).for_each(|turn| cycle(device, turn)));
        let threads: Vec<_> = (0..8).map(turns).collect();
        let context = CudaContext::new(0).unwrap();
        context.bind_to_thread().unwrap();
        while !threads.iter().all(|thread| thread.is_finished()) {
            // SAFETY: the memory is never used.
            unsafe { result::malloc_sync(1 << 20).and_then(|address| result::free_sync(address)) }.unwrap();
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_moves_to_another_thread() {
    let (_shared, mut run) = (share_gpu(), prepare(PRODUCT));
    let replay = move || run.replay().map(|()| values(&mut run, "square")[0]).unwrap();
    assert_eq!(std::thread::spawn(replay).join().unwrap(), 256.0);
}
