//! Loops give what the plan says, whether the plan asks for them or a budget for memory does.

use executor::planner::Home;
use executor::{Array, Device, Plan, Run};

use crate::reals;

fn replayed(plan: &Plan) -> Run {
    let mut run = plan.prepare(&Device::Cpu).unwrap();
    run.replay().unwrap();
    run
}

#[test]
fn outputs_are_those_of_the_last_pass() {
    let text = r#"Plan(
        inputs: { "a": (shape: [2], default: Value("[1, 10]")), "b": (shape: [2], default: Value("[2, 20]")) },
        steps: { "old": Expr("a"), "first": Expr("b[0]"), "next": Expr("a + b"), "pass": Expr("100 * r + sum(a)") },
        outputs: ["old", "first", "next", "pass"],
        carry: { "a": "b", "b": "next" },
        repeat: (LIMIT, index: "r", local: ["b"]),
    )"#;
    for limit in ["times: 4", r#"while: "a[0] < 5", at_most: 9"#] {
        let mut run = replayed(&Plan::parse(&text.replace("LIMIT", limit)).unwrap());
        let found = ["old", "first", "next", "pass", "a", "b"].map(|name| reals(&run.read_array(name).unwrap()));
        assert_eq!(found, [&[5.0, 50.0][..], &[8.0], &[13.0, 130.0], &[355.0], &[8.0, 80.0], &[2.0, 20.0]]);
        assert_eq!(run.take_failure().unwrap(), None);
    }
}

#[test]
fn loops_of_entries_nest() {
    let text = r#"Plan(
        inputs: { "x": (shape: [], default: Value(0)), "y": (shape: [], default: Value(1)) },
        entries: {
            "add": (carry: { "x": "x + y * r" }, repeat: (times: 3, index: "r")),
            "double": (carry: { "y": "2 * y" }),
            "main": (run: ["add", "double", "add"], repeat: (times: 2, local: ["y"])),
        },
    )"#;
    let mut run = replayed(&Plan::parse(text).unwrap());
    assert_eq!(["x", "y"].map(|name| reals(&run.read_array(name).unwrap())), [[27.0], [1.0]]);
}

/// Every input and output after a replay.
fn arrays(run: &mut Run) -> Vec<(String, Array)> {
    let buffers = run.schedule().buffers.clone();
    let named = buffers.into_iter().filter(|buffer| matches!(buffer.home, Home::Input | Home::Output));
    named.map(|buffer| (buffer.name.clone(), run.read_array(&buffer.name).unwrap())).collect()
}

/// With no fusion, so that intermediates take room, a fraction of the room gives the same results.
#[track_caller]
fn chunks_change_nothing(text: &str, sizes: &[(&str, usize)], fractions: &[usize]) {
    let mut plan = Plan::parse(text).unwrap();
    plan.options().fuse = false;
    sizes.iter().for_each(|&(name, length)| _ = plan.size(name, length));
    let mut whole = replayed(&plan);
    let expected = arrays(&mut whole);
    for budget in fractions.iter().map(|fraction| whole.schedule().memory.workspace / fraction) {
        let mut chunked = replayed(plan.memory(budget));
        let memory = &chunked.schedule().memory;
        assert!(memory.workspace <= budget && memory.concessions.iter().any(|text| text.contains("chunks")));
        for ((name, expected), (_, found)) in expected.iter().zip(arrays(&mut chunked)) {
            let scale = expected.values().map(|value| value.norm()).fold(0.0, f64::max);
            let close = expected.values().zip(found.values()).all(|(a, b)| (a - b).norm() <= 1e-11 * scale);
            assert!(close, "`{name}` differs within {budget} bytes");
        }
    }
}

#[test]
fn chunks_add_up_to_a_sum_over_the_batch() {
    // A prime number of items leaves a shorter last chunk, and the least budget splits frequencies as well.
    let sizes = [("k", 13), ("frequencies", 32), ("bands", 12), ("orbitals", 2)];
    chunks_change_nothing(include_str!("../../../plans/dyson.ron"), &sizes, &[3, 8, 40]);
}

#[test]
fn chunks_work_inside_a_loop() {
    chunks_change_nothing(include_str!("../../../plans/dyson_mu.ron"), &[("k", 11), ("n", 6)], &[4]);
    chunks_change_nothing(include_str!("../../../plans/gp.ron"), &[("batch", 23), ("n", 16)], &[4]);
    chunks_change_nothing(include_str!("../../../plans/kalman_track.ron"), &[("batch", 301), ("times", 4)], &[3]);
}

const PRODUCTS: &str = r#"Plan(
    inputs: { "a": (shape: [17, 12, 12], default: Normal(seed: 1)) },
    steps: { "cube": Expr("a @ a @ a"), "y": Expr("EXPRESSION") },
    outputs: ["y"],
    MORE
)"#;

#[test]
fn chunks_fold_and_wait_for_each_other() {
    for expression in ["max(cube, 0)", "min(cube)", "any(cube > 60, 0)", "all(cube < 60, 0)", "cube / sum(cube * cube)"]
    {
        chunks_change_nothing(&PRODUCTS.replace("EXPRESSION", expression).replace("MORE", ""), &[], &[3]);
    }
}

#[test]
fn chunks_replace_only_what_has_been_read() {
    let cases = [
        ("trace(cube)", r#"carry: { "a": "cube @ a" }"#),
        ("cube @ a", r#"layouts: { "y": (overwrites: "a") }"#),
        ("a[::-1, 0] + sum(cube, (0, 1))", r#"carry: { "a": "a + 1" }"#),
    ];
    for (expression, more) in cases {
        chunks_change_nothing(&PRODUCTS.replace("EXPRESSION", expression).replace("MORE", more), &[], &[3]);
    }
}

#[test]
fn branches_that_share_only_a_carried_input_are_walked_together() {
    chunks_change_nothing(include_str!("../../../plans/afqmc.ron"), &[("walkers", 37), ("fields", 5)], &[3, 12]);
}

#[test]
fn a_failure_in_a_chunk_names_its_place_in_the_whole_batch() {
    let text = r#"Plan(
        inputs: { "a": (shape: [23, 2, 16, 16], default: Value("eye(16)")) },
        steps: { "lu": Getrf(a: "a @ a * (arange(23) != 19)[:, None, None, None]"), "x": Getrs(lu: "lu", b: "a") },
        outputs: ["x"],
    )"#;
    let mut plan = Plan::parse(text).unwrap();
    plan.memory(40 << 10).options().fuse = false;
    let mut run = replayed(&plan);
    assert!(!run.schedule().memory.concessions.is_empty());
    let failure = run.take_failure().unwrap().unwrap();
    assert_eq!((&failure.step[..], &failure.item[..], failure.info), ("lu", &[19, 0][..], 1));
    let x = reals(&run.read_array("x").unwrap());
    assert!(x.chunks(512).enumerate().all(|(at, item)| item[0].is_nan() == (at == 19)));
}
