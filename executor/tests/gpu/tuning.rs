//! Timing the candidates, and keeping the choice.

use executor::{Array, Plan};

use crate::{device, share_gpu, values};

/// `solve` comes first though it needs `factor`, `a` has no value, and `x` is carried.
const STEPPING: &str = r#"Plan(
    inputs: { "a": (shape: [500, 12, 12]), "x": (shape: [500, 12], default: Value(8)) },
    steps: { "lu": Getrf(a: "a"), "next": Getrs(lu: "lu", b: "x", rhs: Vector) },
    entries: { "solve": (carry: { "x": "next" }), "factor": (keep: ["lu"]) },
)"#;

#[test]
#[ignore = "needs a GPU"]
fn tuning_leaves_state_alone_and_its_choice_is_kept() {
    let (_shared, device) = (share_gpu(), device());
    let mut plan = Plan::parse(STEPPING).unwrap();
    let mut run = plan.tune().prepare(&device).unwrap();
    let trials = run.trials().to_vec();
    assert!(trials.len() > 3 && trials.iter().all(|trial| trials[0].us <= 1.02 * trial.us), "{trials:?}");

    let twice: Vec<_> = (0..500 * 144).map(|at| if at % 144 % 13 == 0 { 2.0 } else { 0.0 }).collect();
    run.write_array("a", &Array::new(&[500, 12, 12], &twice).unwrap()).unwrap();
    for entry in ["factor", "solve"] {
        run.replay_entry(run.entry(entry).unwrap()).unwrap();
    }
    assert_eq!(values(&mut run, "x"), [4.0; 6000]);
    run.check().unwrap();

    // Times that agree to the last bit were not measured again.
    assert_eq!(plan.prepare(&device).unwrap().trials(), trials);
    let target = format!("sm_{}", device.gpu().unwrap().facts().architecture);
    let prebuilt = Plan::from_bytes(&plan.build(&[&target]).unwrap()).unwrap().tune().prepare(&device).unwrap();
    let mut chosen = Plan::parse(STEPPING).unwrap();
    *chosen.options() = trials[0].options.clone();
    assert_eq!((prebuilt.replanned(), prebuilt.trials()), (None, &[][..]));
    assert_eq!(prebuilt.schedule().programs, chosen.schedule_for(&target).unwrap().programs);
    assert_eq!(run.schedule().programs, chosen.schedule(&device).unwrap().programs);
}
