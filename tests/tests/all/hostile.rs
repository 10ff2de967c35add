//! Every operation at hostile sizes, and replayed many times.

use std::fs::File;

use executor::backend::Backend;
use executor::cuda;
use executor::cuda::source::generate;
use planner::{BufferId, Dtype, Home, Options};
use tests::{Machine, on_machines, plan};

use crate::trial::*;

on_machines! {
    lengths_of_0_and_1: cpu = Cpu, planned = CpuForGpu;
    batch_above_65535: cpu = Cpu;
    half_a_million_right_hand_sides: cpu = Cpu;
    very_tall_and_very_wide: cpu = Cpu;
    same_bits_in_every_replay: cpu = Cpu;
    large_steps_in_a_conditional_loop: planned = CpuForGpu;
    // Each of these needs up to 60 GB.
    huge_batch_on_chip: ;
    huge_batch_beyond_the_chip: ;
    huge_matrix: ;
    huge_right_hand_sides: ;
    huge_columns: ;
}

/// Waits until no other trial is running, in any process. Two huge ones would not fit.
fn take_turn() -> File {
    let file = File::open(std::env::current_exe().unwrap()).unwrap();
    file.lock().unwrap();
    file
}

fn check(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes) {
    // With no bound, so that nothing is walked in chunks.
    let options = Options { memory: Some(usize::MAX), ..Options::default() };
    for trial in side_by_side(operations, |&one| Trial::new(machine, &[one], dtype, sizes, &options)) {
        let _turn = take_turn();
        trial.run();
    }
}

fn lengths_of_0_and_1(machine: Machine) {
    side_by_side([[0, 3, 3, 1], [1, 0, 0, 1], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [1, 0, 1, 1]], |sizes| {
        Trial::new(machine, &everything(sizes), Dtype::F32, sizes, &Options::default()).run();
    });
}

fn batch_above_65535(machine: Machine) {
    let sizes = [65_537, 3, 3, 2];
    check(machine, &everything(sizes), Dtype::Cf64, sizes);
}

fn half_a_million_right_hand_sides(machine: Machine) {
    check(machine, &SOLVES, Dtype::F64, [2, 3, 3, 530_001]);
    if machine == Machine::Gpu {
        check(machine, &SOLVES, Dtype::F32, [1, 270, 270, 530_001]);
    }
}

fn very_tall_and_very_wide(machine: Machine) {
    let long = if machine == Machine::Gpu { 5_000_011 } else { 70_001 };
    for sizes in [[2, long, 3, 1], [1, 3, long, 1]] {
        check(machine, &everything(sizes), Dtype::F64, sizes);
    }
}

fn huge_batch_on_chip(machine: Machine) {
    let sizes = [(1 << 25) + 67, 8, 8, 1];
    check(machine, &everything(sizes), Dtype::F32, sizes);
}

fn huge_batch_beyond_the_chip(machine: Machine) {
    let operations = [&SOLVES[..], &INVERSES[..1], &[POTRF, GETRF], &REARRANGEMENTS].concat();
    check(machine, &operations, Dtype::F32, [65_601, 182, 182, 1]);
    check(machine, &[&operations[..], &[QR]].concat(), Dtype::F32, [23_901, 300, 300, 1]);
}

fn huge_matrix(machine: Machine) {
    // No LU takes a matrix this large.
    check(machine, &[&REARRANGEMENTS, &[SOLVES[2], SOLVES[1]][..]].concat(), Dtype::F32, [1, 46_400, 46_400, 1]);
}

fn huge_right_hand_sides(machine: Machine) {
    check(machine, &[&SOLVES[..], &REARRANGEMENTS[1..]].concat(), Dtype::F32, [1, 4, 4, (1 << 29) + 3]);
}

fn huge_columns(machine: Machine) {
    check(machine, &[QR, SVD], Dtype::F32, [1, (1 << 29) + 3, 4, 1]);
}

/// Every operation as a branch of one graph, over a workspace that is by turns NaN and zero.
fn same_bits_in_every_replay(machine: Machine) {
    let all = |dtype, sizes, replays| (everything(sizes), dtype, sizes, replays);
    let on_cpu = vec![all(Dtype::Cf64, [67, 5, 5, 3], 20), all(Dtype::Cf32, [2, 70, 70, 2], 3)];
    let on_gpu = vec![
        all(Dtype::Cf64, [67, 5, 5, 3], 1000),
        all(Dtype::Cf32, [3, 67, 67, 3], 1000),
        all(Dtype::F64, [1, 261, 261, 7], 200),
        // Several blocks share each panel.
        ([&SOLVES[..], &INVERSES[..1]].concat(), Dtype::F32, [1, 1100, 1100, 7], 1000),
    ];
    side_by_side(if machine == Machine::Gpu { on_gpu } else { on_cpu }, |(operations, dtype, sizes, replays)| {
        let trial = Trial::new(machine, &operations, dtype, sizes, &Options::default());
        let launches = &trial.schedule.programs[trial.entry("compute")].launches;
        assert!(launches.iter().filter(|launch| launch.after.is_empty()).count() > 2, "{}", trial.context);
        let mut backend = trial.run();
        let kept = || (0..).map(BufferId).zip(&trial.schedule.buffers).filter(|(_, buffer)| buffer.home == Home::State);
        let read = |backend: &mut dyn Backend| {
            let mut arrays: Vec<_> = kept().map(|(id, buffer)| (id, vec![0; buffer.bytes()])).collect();
            arrays.iter_mut().for_each(|(id, bytes)| backend.read(*id, bytes).unwrap());
            arrays
        };
        let first = read(&mut *backend);
        assert!(first.len() > operations.len());
        for replay in 0..replays {
            backend.fill_arena([0xff, 0][replay % 2]).and_then(|()| backend.replay(trial.entry("compute"))).unwrap();
            for ((id, found), (_, expected)) in read(&mut *backend).iter().zip(&first) {
                assert!(
                    found == expected,
                    "{} in replay {replay}: {}",
                    trial.schedule.buffers[id.0].name,
                    trial.context
                );
            }
        }
        println!("{replays} replays agree: {}", trial.context);
    });
}

/// The body of a conditional node takes only some kinds of node, and the vendors do not say which they make.
fn large_steps_in_a_conditional_loop(machine: Machine) {
    let text = r#"Plan(
        sizes: { "batch": 1, "n": 1 },
        inputs: { "p": (shape: ["batch", "n", "n"], default: PositiveDefinite(seed: 1)) },
        steps: {
            "lu": Getrf(a: "p"), "x": Getrs(lu: "lu", b: "p[..., :7] + 1"),
            "l": Potrf(a: "p"), "y": Potrs(factor: "l", b: "x[..., 0]", rhs: Vector),
            "e": Eigh(a: "p[:1, :150, :150]"),
        },
        carry: { "p": "p + x @ x.H + diag(abs(y)) + max(e.values) * eye(n)" },
        repeat: (while: "r < 2", at_most: 9, index: "r"),
    )"#;
    side_by_side([(1, 1100, None), (1, 1100, Some(false)), (5, 261, Some(false))], |(batch, n, blocked)| {
        let (plan, options) =
            (plan(text, Dtype::F64, &[("batch", batch), ("n", n)]), Options { blocked, ..Options::default() });
        machine.check(&plan, &options, 1e4, &format!("{batch} of {n}, {blocked:?}"));
    });
}

#[test]
fn a_matrix_that_the_vendors_cannot_index_is_refused() {
    for (step, result) in [("Potrf", "f"), ("Getrf", "f.factors")] {
        let text = format!(
            r#"Plan(inputs: {{ "a": (shape: [46341, 46341]) }}, steps: {{ "f": {step}(a: "a") }}, outputs: ["{result}"])"#
        );
        let schedule = plan(&text, Dtype::F32, &[]).schedule_for("sm_89").unwrap();
        assert!(cuda::compile(&schedule).unwrap_err().to_string().contains("cannot index the matrices of `f`"));
    }
}

#[test]
fn a_long_chain_takes_little_stack_and_makes_short_kernels() {
    for step in [r#"Expr("sin(X) * X + 1")"#, r#"Expr("X.T[::-1] + 1")"#, r#"Potrf(a: "X @ x0")"#] {
        let steps: String =
            (0..3000).map(|at| format!(r#""x{}": {},"#, at + 1, step.replace('X', &format!("x{at}")))).collect();
        let text = format!(r#"Plan(inputs: {{ "x0": (shape: [9, 8, 8]) }}, steps: {{ {steps} }}, outputs: ["x3000"])"#);
        let longest = move || {
            let schedule = plan(&text, Dtype::F64, &[]).schedule_for("sm_90").unwrap();
            let sources = schedule.programs[0].launches.iter().map(|launch| generate(&schedule, launch, false).text);
            sources.map(|text| text.len()).max().unwrap()
        };
        let bytes = std::thread::Builder::new().stack_size(256 << 10).spawn(longest).unwrap().join().unwrap();
        assert!(bytes < 256 << 10, "{step} makes a kernel of {bytes} bytes");
    }
}
