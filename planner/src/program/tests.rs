//! The shape of programs: what runs before, in and after loops, and what a budget costs.

use super::schedule;
use crate::memory::span;
use crate::schedule::{Part, Program};
use crate::{Action, Gpu, Options, Plan, ScheduleError, Settings, Target, Verified};

const MIB: usize = 1 << 20;

fn plan(text: &str, sizes: &[(&str, usize)], options: &Options) -> Result<Verified, ScheduleError> {
    let sizes = sizes.iter().map(|&(name, length)| (name.to_owned(), length)).collect();
    let model = Plan::parse(text).unwrap().check(&Settings { sizes, ..Settings::default() }).unwrap();
    schedule(&model, &Target::Cuda(Gpu::typical(90).unwrap()), options)
}

fn within(bytes: usize) -> Options {
    Options { memory: Some(bytes), ..Options::default() }
}

/// For each part, whether any of its launches has such an action.
fn parts_with(program: &Program, wanted: impl Fn(Action) -> bool) -> Vec<bool> {
    let stages = |part| program.launches[span(part)].iter().flat_map(|launch| &launch.kernel.stages);
    program.parts.iter().map(|part| stages(part).any(|stage| wanted(stage.action))).collect()
}

#[test]
fn a_loop_holds_only_what_every_pass_needs() {
    let schedule = plan(include_str!("../../../plans/dqmc.ron"), &[], &Options::default()).unwrap();
    let program = &schedule.programs[0];
    assert!(matches!(program.parts[..], [Part::Launches(_), Part::Loop { passes: 80, .. }, Part::Launches(_)]));
    assert_eq!(parts_with(program, |action| action == Action::Eigh), [true, false, false]);
    assert_eq!(parts_with(program, |action| matches!(action, Action::Qr { .. })), [false, true, false]);
    assert_eq!(parts_with(program, |action| matches!(action, Action::Getrf { .. })), [false, false, true]);
}

#[test]
fn broadcasts_are_not_stored_ahead_of_a_loop() {
    let text = r#"Plan(
        inputs: { "x": (shape: [1000, 1000]), "v": (shape: [1000]) },
        carry: { "x": "x * (exp(v)[:, None] + v) + eye(1000)" },
        repeat: (times: 5),
    )"#;
    let schedule = plan(text, &[], &Options::default()).unwrap();
    assert_eq!(schedule.memory.workspace, 8192 + 256, "exp(v) and the counter");
}

#[test]
fn entries_that_run_in_turn_share_a_part_and_the_arena() {
    let text = r#"Plan(
        inputs: { "a": (shape: [300, 300]), "b": (shape: [300, 300]) },
        entries: {
            "a": (carry: { "a": "a @ a" }),
            "b": (carry: { "b": "b @ b" }),
            "main": (run: ["a", "b"]),
            "twice": (run: ["a", "a"]),
        },
    )"#;
    let schedule = plan(text, &[], &Options::default()).unwrap();
    let [a, _, both, twice] = &schedule.programs[..] else { panic!("four entries") };
    let count = a.launches.len();
    assert_eq!(both.parts, [Part::Launches(0..2 * count)]);
    assert_eq!((&both.launches[count].after[..], &twice.launches[count].after[..]), (&[][..], &[count - 1][..]));
}

#[test]
fn loops_of_entries_nest_only_so_deep() {
    let entries: String =
        (0..40).map(|at| format!(r#""e{}": (run: ["e{at}"], repeat: (times: 2)),"#, at + 1)).collect();
    let text =
        format!(r#"Plan(inputs: {{ "x": (shape: []) }}, entries: {{ "e0": (carry: {{ "x": "x + 1" }}), {entries} }})"#);
    let error = plan(&text, &[], &Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "entry `e33` nests more than 32 loops");
}

#[test]
fn a_budget_costs_branches_first() {
    let text = r#"Plan(
        inputs: { "a": (shape: [1024, 1024]), "b": (shape: [1024, 1024]) },
        steps: { "x": Expr("a @ a @ a"), "y": Expr("b @ b @ b") },
        outputs: ["x", "y"],
    )"#;
    let (free, tight) = (plan(text, &[], &within(24 * MIB)).unwrap(), plan(text, &[], &within(23 * MIB)).unwrap());
    assert_eq!((free.memory.workspace, free.memory.concessions.len()), (24 * MIB, 0));
    assert_eq!(tight.memory.workspace, 12 * MIB);
    assert_eq!(tight.memory.concessions, ["entry `main` gives up parallel branches"]);
}

#[test]
fn a_budget_then_costs_chunks() {
    let (text, sizes) = (include_str!("../../../plans/lusolve.ron"), [("n", 600), ("batch", 256)]);
    let schedule = plan(text, &sizes, &within(200 * MIB)).unwrap();
    assert!((50 * MIB..=200 * MIB).contains(&schedule.memory.workspace));
    assert!(schedule.memory.concessions.iter().any(|text| text.contains("walks the 256 items of")));

    let Err(ScheduleError::OverBudget { needed, budget: MIB, .. }) = plan(text, &sizes, &within(MIB)) else {
        panic!("one matrix alone is larger than the budget");
    };
    assert!(needed < 20 * MIB, "{needed} is more than one item needs");
    assert!(plan(text, &sizes, &within(needed)).is_ok());
}

#[test]
fn a_sum_over_many_times_the_memory_fits() {
    let sizes = [("k", 10_000), ("frequencies", 2048), ("bands", 40)];
    for (fuse, gib) in [(true, 70), (false, 70), (true, 1), (false, 1)] {
        let options = Options { fuse, ..within(gib << 30) };
        let schedule = plan(include_str!("../../../plans/dyson.ron"), &sizes, &options).unwrap();
        assert!(schedule.memory.workspace <= gib << 30 && schedule.programs[0].launches.len() < 60);
    }
}

#[test]
fn an_output_overwrites_its_input_directly_only_where_that_is_safe() {
    let workspace = |expression: &str| {
        let text = r#"Plan(
            inputs: { "a": (shape: [64, 512, 512]) },
            steps: { "y": Expr("EXPRESSION") },
            outputs: ["y"],
            layouts: { "y": (overwrites: "a") },
        )"#;
        plan(&text.replace("EXPRESSION", expression), &[], &Options::default()).unwrap().memory.workspace
    };
    assert_eq!(["2 * a", "a.T", "a[::-1]", "a @ a"].map(|y| workspace(y) / MIB), [0, 128, 128, 132]);
}

#[test]
fn a_longer_chain_needs_no_more_room() {
    let workspace = |length: usize| {
        let link = |at: usize| format!(r#""lu{at}": Getrf(a: "x{at}"), "x{}": Getri(lu: "lu{at}"),"#, at + 1);
        let steps: String = (0..length).map(link).collect();
        let inputs = r#"{ "x0": (shape: [8, 600, 600]) }"#;
        let text = format!(r#"Plan(inputs: {inputs}, steps: {{ {steps} }}, outputs: ["x{length}"])"#);
        plan(&text, &[], &Options::default()).unwrap().memory.workspace
    };
    assert!(workspace(30) <= workspace(3) + workspace(3) / 10);
}
