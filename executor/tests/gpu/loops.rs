//! Loops on the device, and the clock that dates a failure.

use executor::planner::info;
use executor::{Failure, Run};

use crate::{DOUBLING, FAILING, prepare, share_gpu, values};

fn step_item_replay(failure: Option<Failure>) -> Option<(String, Vec<usize>, u64)> {
    failure.map(|Failure { step, item, replay, .. }| (step, item, replay))
}

fn profile(run: &mut Run) {
    let main = run.entry("main").unwrap();
    let times = run.profile(main).unwrap();
    assert_eq!(times.len(), run.program(main).unwrap().launches.len());
    assert!(times.iter().all(|time| time.us > 0.0 && time.passes > 0), "{times:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn counted_loops_number_their_passes() {
    let _shared = share_gpu();
    // Unrolled wholly, and with and without passes left over. The sum keeps the loop from running inside one kernel.
    for passes in [1, 7, 1344, 2003] {
        let mut run = prepare(&format!(
            r#"Plan(
                inputs: {{ "x": (shape: [100000], default: Value(1)), "total": (shape: [], default: Value(0)) }},
                steps: {{ "last": Expr("r") }},
                outputs: ["last"],
                carry: {{ "total": "total + sum(x + r) / 100000" }},
                repeat: (times: {passes}, index: "r"),
            )"#
        ));
        let each = f64::from(passes * (passes + 1) / 2);
        run.replay().and_then(|()| run.replay()).unwrap();
        assert_eq!((values(&mut run, "total")[0], values(&mut run, "last")[0]), (2.0 * each, f64::from(passes - 1)));
        profile(&mut run);
        assert_eq!((values(&mut run, "total")[0], values(&mut run, "last")[0]), (3.0 * each, f64::from(passes - 1)));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_conditional_loop_stops_at_its_condition_or_its_limit() {
    let (_shared, mut run) = (share_gpu(), prepare(DOUBLING));
    let goal = run.input::<f64>("goal").unwrap();
    run.replay().unwrap();
    assert_eq!(values(&mut run, "x"), [128.0, 256.0, 384.0]);
    run.write(goal, &[1000.0]).unwrap();
    profile(&mut run);
    assert_eq!((values(&mut run, "x")[0], run.take_failure().unwrap()), (1024.0, None));
    run.write(goal, &[1e300]).and_then(|()| run.replay()).unwrap();
    let failure = run.take_failure().unwrap().unwrap();
    assert_eq!((values(&mut run, "x")[0], failure.info, failure.replay), (2_f64.powi(30), info::LOOP_LIMIT, 2));
}

#[test]
#[ignore = "needs a GPU"]
fn loops_nest() {
    let _shared = share_gpu();
    let mut run = prepare(
        r#"Plan(
            inputs: { "goal": (shape: [], default: Value(0)), "k": (shape: [], default: Value(0)),
                      "total": (shape: [], default: Value(0)) },
            entries: {
                "main": (run: ["middle"], repeat: (times: 3)),
                "middle": (run: ["raise", "count"], repeat: (times: 4)),
                "raise": (carry: { "goal": "goal + 1" }),
                "count": (
                    carry: { "k": "k + 1", "total": "total + 1" },
                    repeat: (while: "k + 1 < goal", at_most: 99, local: ["k"]),
                ),
            },
        )"#,
    );
    run.replay().unwrap();
    assert_eq!(values(&mut run, "total"), [12.0 * 13.0 / 2.0]);
    profile(&mut run);
    assert_eq!((values(&mut run, "total"), run.take_failure().unwrap()), (vec![24.0 * 25.0 / 2.0], None));
}

#[test]
#[ignore = "needs a GPU"]
fn the_first_failure_is_kept_with_its_replay() {
    let (_shared, mut run) = (share_gpu(), prepare(FAILING));
    for (replays, expected) in [(2, None), (6, Some((2, 2))), (0, None), (3, Some((0, 9)))] {
        (0..replays).for_each(|_| run.replay().unwrap());
        let expected = expected.map(|(item, replay)| ("lu".into(), vec![item], replay));
        assert_eq!(step_item_replay(run.take_failure().unwrap()), expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_earlier_pass_outranks_a_lower_item() {
    let _shared = share_gpu();
    for passes in [12, 2000] {
        let mut run = prepare(&FAILING.replace("carry:", &format!("repeat: (times: {passes}), carry:")));
        run.replay().unwrap();
        assert_eq!(step_item_replay(run.take_failure().unwrap()), Some(("lu".into(), vec![2], 0)), "{passes}");
    }
}
