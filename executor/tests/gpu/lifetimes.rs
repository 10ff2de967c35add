//! Memory: copying it, running out of it, and giving it back, on any number of threads.

use std::sync::PoisonError;

use executor::{Error, Plan};

use crate::{DOUBLING, GPU, device, prepare, share_gpu, values};

/// Large enough to go to cuBLAS.
const PRODUCT: &str = r#"Plan(
    inputs: { "a": (shape: [1024, 1024], default: Value(1)) },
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

#[test]
#[ignore = "needs a GPU"]
fn runs_and_refusals_leave_memory_as_it_was() {
    let (_alone, device) = (GPU.write().unwrap_or_else(PoisonError::into_inner), device());
    let free_bytes = || device.gpu().unwrap().free_bytes().unwrap();
    let n = free_bytes() / 6000;
    let cycle = || {
        for text in [DOUBLING, PRODUCT] {
            prepare(text).replay().unwrap();
        }
        // Either array would fit, and both do not.
        let error = Plan::parse(COPY).unwrap().size("rows", 1000).size("n", n).prepare(&device).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { memory: "GPU", needed, .. } if needed >= 8000 * n), "{error}");
    };
    cycle();
    let before = free_bytes();
    (0..50).for_each(|_| cycle());
    assert_eq!(free_bytes(), before);
}

#[test]
#[ignore = "needs a GPU"]
fn threads_prepare_replay_and_drop_at_once() {
    let (_shared, _context) = (share_gpu(), device());
    std::thread::scope(|scope| {
        for (text, name, expected) in [(DOUBLING, "x", 128.0), (PRODUCT, "square", 1024.0)].repeat(4) {
            let mut moved = prepare(text);
            scope.spawn(move || {
                for _ in 0..10 {
                    moved.replay().unwrap();
                    assert_eq!(values(&mut moved, name)[0], expected);
                    moved = prepare(text);
                }
            });
        }
    });
}
