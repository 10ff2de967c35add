//! What plans are made of once they are checked.

use super::{check, check_with, plan};
use crate::graph::{Node, Op};
use crate::{Action, Home, Model, Pass, Settings, StepId};

/// The nodes that an entry computes.
fn live(model: &Model, entry: usize) -> Vec<&Node> {
    let Pass::Compute(graph) = &model.entries[entry].pass else { panic!("entry {entry} runs others") };
    let needed = graph.needed_by(graph.roots());
    graph.ids().filter(|id| needed[id.index()]).map(|id| graph.node(id)).collect()
}

fn actions(model: &Model, entry: usize) -> Vec<Action> {
    live(model, entry)
        .iter()
        .filter_map(|node| if let Op::Act(action) = node.op { Some(action) } else { None })
        .collect()
}

fn reports(model: &Model, entry: usize) -> Vec<&str> {
    let step = |action| if let Action::Report(StepId(step)) = action { Some(&*model.steps[step].name) } else { None };
    actions(model, entry).into_iter().filter_map(step).collect()
}

#[test]
fn every_example_checks() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../plans")).unwrap();
    let plans: Vec<_> =
        folder.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("ron".as_ref())).collect();
    assert!(!plans.is_empty());
    for (path, check_numerics) in plans.iter().flat_map(|path| [(path, false), (path, true)]) {
        let checked =
            check_with(&std::fs::read_to_string(path).unwrap(), &Settings { check_numerics, ..Settings::default() });
        checked.unwrap_or_else(|error| panic!("{}", error.render(&path.display().to_string())));
    }
}

#[test]
fn a_cholesky_solve_is_three_actions_and_views() {
    let steps = r#""x2": Trsv(a: "l", b: "x1", op: Adjoint), "x1": Trsv(a: "l", b: "x"), "l": Potrf(a: "a")"#;
    let model = check(&plan(&format!(r#"steps: {{{steps}}}, outputs: ["x2"]"#))).unwrap();
    let kind = |node: &&Node| match &node.op {
        Op::Act(action) => format!("{action:?}"),
        other => format!("{other:?}"),
    };
    let kinds: Vec<String> =
        live(&model, 0).iter().map(kind).map(|it| it.chars().take_while(char::is_ascii_alphabetic).collect()).collect();
    assert_eq!(kinds.join(" "), "Read Potrf Report Read Index Solve Index Solve Index Write");
}

#[test]
fn pivots_are_exact_only_when_they_are_looked_at() {
    for (output, exact) in [("inverse", false), ("lu.pivots", true)] {
        let steps = r#""lu": Getrf(a: "a"), "inverse": Getri(lu: "lu")"#;
        let model = check(&plan(&format!(r#"steps: {{{steps}}}, outputs: ["{output}"]"#))).unwrap();
        assert_eq!(actions(&model, 0)[0], Action::Getrf { exact });
    }
}

#[test]
fn matrix_products_keep_their_batch() {
    for (step, operands) in [
        (r#"Expr("tall @ s")"#, "f64[3, 7, 4] f64[3, 4, 4]"),
        (r#"Einsum(spec: "wb,bij->wij", of: ["x.T", "tall"])"#, "f64[4, 3] f64[3, 28]"),
        (r#"Einsum(spec: "aij,bkj->abki", of: ["a", "tall"])"#, "f64[3, 3, 7, 4] f64[3, 3, 4, 4]"),
        (r#"Expr("matvec(s, x)")"#, ""),
        (r#"Expr("matvec(eye(200), x[:, :1] * arange(200))")"#, "f64[3, 200] f64[200, 200]"),
    ] {
        let model = check(&plan(&format!(r#"steps: {{"e": {step}}}, outputs: ["e"]"#))).unwrap();
        let Pass::Compute(graph) = &model.entries[0].pass else { unreachable!() };
        let products = live(&model, 0).into_iter().filter(|node| node.op == Op::Act(Action::Product));
        let types: Vec<String> = products.flat_map(|node| &node.operands).map(|&x| graph.ty(x).to_string()).collect();
        assert_eq!(types.join(" "), operands, "{step}");
    }
}

#[test]
fn only_sources_that_are_needed_and_not_tolerated_report() {
    let steps = r#"steps: {"l": Potrf(a: "a"), "v": Trsv(a: "l", b: "x"), "unused": Getrf(a: "a"),
        "w": Trsv(a: "a", b: "v", uplo: Lower), "row": Expr("w[r]")}, outputs: ["row"]"#;
    assert_eq!(reports(&check(&plan(steps)).unwrap(), 0), ["l", "w", "row"]);
    assert_eq!(reports(&check(&plan(&format!(r#"{steps}, tolerate: ["l", "row"]"#))).unwrap(), 0), ["w"]);
}

#[test]
fn a_loop_index_that_stays_in_range_is_not_tested() {
    for (times, expected) in [(3, &[][..]), (4, &["carry x"])] {
        let text = plan(&format!(r#"carry: {{"x": "x.at[t].set(1)"}}, repeat: (times: {times}, index: "t")"#));
        let model = check(&text).unwrap();
        assert_eq!(reports(&model, 0), expected);
        assert!(live(&model, 0).iter().any(|node| matches!(node.op, Op::Write { window: Some(_), .. })));
        assert_eq!(model.entries[0].signature.reads, model.entries[0].signature.carries);
    }
}

#[test]
fn a_while_loop_looks_for_nan_only_where_it_compares_floats() {
    for (condition, expected) in
        [("~done", &["while of main", "repeat of main"][..]), ("any(lu.info != 0)", &["repeat of main"])]
    {
        let steps = r#"steps: {"done": Expr("all(x < 1)"), "lu": Lu(factors: "a", pivots: "i")}, tolerate: ["lu"]"#;
        let model = check(&plan(&format!(r#"{steps}, repeat: (while: "{condition}", at_most: 5)"#))).unwrap();
        assert_eq!(reports(&model, 0), expected);
    }
}

#[test]
fn a_kept_step_stores_what_is_read() {
    let model = check(&plan(
        r#"steps: {"lu": Getrf(a: "a"), "d": Logdet(factor: "lu")},
        entries: {"both": (run: ["setup", "use"]), "late": (run: ["use", "setup"]), "setup": (keep: ["lu"]), "use": (outputs: ["d"])}"#,
    ))
    .unwrap();
    let state: Vec<&str> = model.buffers.iter().filter(|it| it.home == Home::State).map(|it| &*it.name).collect();
    assert_eq!(state, ["lu.kept", "lu.diagonal", "lu.info"]);
    let counts =
        model.entries.iter().map(|it| &it.signature).map(|it| (it.reads.len(), it.keeps.len(), it.needs.len()));
    assert_eq!(counts.collect::<Vec<_>>(), [(1, 1, 0), (1, 1, 1), (1, 1, 0), (0, 0, 1)]);
    assert_eq!(live(&model, 2).iter().filter(|node| matches!(node.op, Op::Write { .. })).count(), 3);
    assert_eq!(actions(&model, 3), [Action::Report(StepId(0)), Action::LogProduct]);
}
