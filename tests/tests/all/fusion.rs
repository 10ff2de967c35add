//! Whole steps of simulations: how many launches they take, and that they give what the unfused plan does.

use planner::{Dtype, Gpu, Options, Target};
use tests::{FLOATS, Machine, example, on_machines, plan};

on_machines! {
    carries_that_swap: emulated = Emulator, cpu = Cpu;
    simulations: emulated = Emulator, cpu = Cpu;
}

#[test]
fn pipelines_on_chip_are_one_launch_with_no_workspace() {
    let cases = ["invdet", "cholsolve", "lusolve"].into_iter().flat_map(|name| (1..=128).map(move |n| (name, n)));
    for (name, n) in cases.chain([("kalman", 6), ("kalman", 16), ("kalman", 40)]) {
        for batch in [1, 4096] {
            let schedule = Machine::Emulator
                .schedule(&plan(&example(name), Dtype::F64, &[("n", n), ("batch", batch)]), &Options::default());
            assert_eq!(
                (schedule.programs[0].launches.len(), schedule.memory.workspace),
                (1, 0),
                "{name}, n = {n}, batch = {batch}"
            );
        }
    }
}

#[test]
fn every_size_has_a_schedule() {
    let targets = [80, 86, 90].map(|architecture| Target::Cuda(Gpu::typical(architecture).unwrap()));
    let kinds = FLOATS.into_iter().flat_map(|dtype| targets.iter().map(move |target| (dtype, target)));
    for name in ["invdet", "cholsolve", "lusolve", "trsv", "kalman", "svd"] {
        let text = example(name);
        for ((dtype, target), turn) in kinds.clone().zip(0..) {
            for n in (1 + turn % 3..280).step_by(3) {
                let model = plan(&text, dtype, &[("n", n), ("batch", [1, 70, 3000, 100_000][n % 4])]).model().unwrap();
                let schedule = planner::schedule(&model, target, &Options::default());
                assert!(schedule.is_ok(), "{name}, {dtype}, n = {n}, {target:?}: {:?}", schedule.err());
            }
        }
    }
}

#[test]
fn a_matrix_that_fills_the_chip_can_be_made_of_many_vectors() {
    let inputs: String = (0..12).map(|at| format!(r#""v{at}": (shape: [500, "n"]), "#)).collect();
    let sum: String = (0..12).map(|at| format!(" + v{at}[:, None]")).collect();
    let text = format!(
        r#"Plan(sizes: {{ "n": 1 }}, inputs: {{ {inputs} }},
        steps: {{ "lu": Getrf(a: "eye(n){sum}"), "x": Getri(lu: "lu") }}, outputs: ["x"])"#
    );
    for n in 100..115 {
        let (model, target) = (plan(&text, Dtype::F64, &[("n", n)]).model().unwrap(), Gpu::typical(86).unwrap());
        assert_eq!(planner::schedule(&model, &Target::Cuda(target), &Options::default()).err(), None, "n = {n}");
    }
}

/// One of the two is fetched in the background, and must arrive before it is overwritten.
fn carries_that_swap(machine: Machine) {
    let text = r#"Plan(
        inputs: { "x": (shape: [3, 40], default: Value("arange(40)")), "y": (shape: [3, 40], default: Value(-1)) },
        carry: { "x": "y", "y": "x" },
    )"#;
    let outcome = machine.run(&plan(text, Dtype::F64, &[]), &Options::default());
    assert!(outcome.array("x").values().all(|x| x.re == -1.0));
    assert!(outcome.array("y").values().zip((0..40).cycle()).all(|(y, place)| y.re == f64::from(place)));
}

fn simulations(machine: Machine) {
    type Sizes = &'static [(&'static str, usize)];
    let cases: [(&str, Dtype, Sizes); 7] = [
        ("kalman", Dtype::F64, &[("batch", 37)]),
        ("kalman_track", Dtype::F64, &[("batch", 9), ("times", 4)]),
        ("gp", Dtype::F64, &[("batch", 3), ("n", 12)]),
        ("newton", Dtype::F64, &[("cells", 40)]),
        ("dyson", Dtype::Cf64, &[("k", 5), ("frequencies", 3)]),
        ("dyson", Dtype::Cf64, &[("k", 2), ("frequencies", 3), ("bands", 40)]),
        ("dyson_mu", Dtype::F64, &[("k", 2), ("frequencies", 4)]),
    ];
    for (name, dtype, sizes) in cases {
        machine.check(&plan(&example(name), dtype, sizes), &Options::default(), 1e4, name);
    }
}
