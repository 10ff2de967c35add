//! Mistakes, what is said about them, and where.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{check, plan};
use crate::syntax::limits;

/// Checks that `marked`, less its `§`, is refused at that mark with a message that has `says` in it.
fn assert_refused(marked: &str, says: &str) {
    let (before, _) = marked.split_once('§').expect("a mark");
    let error = check(&plan(&marked.replace('§', ""))).map(drop).expect_err(marked);
    assert!(error.to_string().contains(says), "{marked}: {error}");
    assert_eq!(error.position(), Some((2, before.chars().count() + 1)), "{marked}: {error}");
}

#[test]
fn mistakes_in_expressions() {
    for (expression, says) in [
        ("a + §tal", "did you mean `tall`?"),
        ("§sqr(a)", "did you mean `sqrt`?"),
        ("a §^ 2", "`**`"),
        ("(a + 1§", "expected `)`, found the end"),
        ("1 < a §< 2", "do not chain"),
        ("§99999999999999999999", "too large"),
        ("§2 ** 64", "overflows"),
        ("§i + 2 ** 40", "does not fit an i32"),
        ("§n // 0", "by zero"),
        ("1 + §x * y", "differently named sizes never match"),
        ("§y * eye(n)", "differently named sizes never match"),
        ("§a + tall", "n=4 is not 7"),
        ("§a @ tall", "must match the rows"),
        ("§a @ i", "`matvec`"),
        ("§c < 1", "no order"),
        ("§a & 1", "bools or integers"),
        ("§-m", "`~`"),
        ("§i ** -1", "negative powers"),
        ("a[§3]", "out of range"),
        ("a§[0, 0, 0, 0]", "too many"),
        ("a[§i]", "`take_along_axis`"),
        ("a[:§r]", "integer over sizes"),
        ("a[§n / 2:]", "`//`"),
        ("a[::§0]", "step by 0"),
        ("none[:, §r]", "empty axis"),
        ("s.at[0].set(§c[0])", "`real(x)`"),
        ("x.at[0].set(§x)", "broadcasts to [n=4]"),
        ("a§.sum", "write `sum(x)`"),
        ("i§.T", "expected matrices"),
        ("sum(a, §3)", "out of range"),
        ("sum(a, (0, §-3))", "repeated"),
        ("sum(a, §keepdims=1)", "keyword"),
        ("§max(none, 1)", "empty axis"),
        ("§where(m, 1)", "`where(condition, x, y)`"),
        ("cast(a, §complex64)", "`cf32`"),
        ("§reshape(a, (5, -1))", "48 elements"),
        ("concatenate((a, §tall), 0)", "cannot be joined"),
        ("[[1, 2], §[3]]", "a list of 2"),
        ("§eye(2 ** 24)", "too large"),
        ("eye(§-1)", "expected a length"),
    ] {
        assert_refused(
            &format!(r#"outputs: ["a2"], steps: {{"a2": Expr("a"), "unused": Expr("{expression}")}}"#),
            says,
        );
    }
}

#[test]
fn mistakes_in_steps() {
    for (step, says) in [
        (r#""e": §Getir(lu: "lu")"#, "did you mean `Getri`?"),
        (r#""e": Getrf(a: "a", §pivot: false)"#, "unknown field `pivot`"),
        (r#""e": Getri(lu: "§lv")"#, "did you mean `lu`?"),
        (r#""e": Getri(lu: "§a")"#, "`Getrf` or `Lu` step"),
        (r#""e": Getri(lu: "§wide")"#, "square"),
        (r#""e": Logdet(factor: "§wide")"#, "square"),
        (r#""e": Potrf(a: "§x[..., None] * y")"#, "never match"),
        (r#""e": Getrf(a: "§h")"#, "f16"),
        (r#""e": Getrs(lu: "lu", b: "§x")"#, "`rhs: Vector`"),
        (r#""e": Lu(factors: "a", pivots: "§x")"#, "i32 pivots"),
        (r#""e": Trsv(a: "§a", b: "x")"#, "`uplo: Lower`"),
        (r#""l": Potrf(a: "a"), "e": Trsv(a: "§l", b: "x", uplo: Upper)"#, "is `Lower`"),
        (r#""e": Trsv(a: "a", b: "x", uplo: Lower, block_inverses: "§a")"#, "ceil(n / block)"),
        (r#""e": Trtri(a: "a", uplo: Lower, block: §0)"#, "at least 1"),
        (r#""e": Expr("§lu")"#, "`factors`, `pivots`, `info`"),
        (r#""e": Expr("lu§.pivot")"#, "did you mean `pivots`?"),
        (r#""d": Qr(a: "a"), "e": Expr("d§.columns")"#, "no field `columns`"),
        (r#""e": Permute(a: "a", axes: [0, 1, §1])"#, "repeated"),
        (r#""e": Einsum(spec: "§ij->k", of: ["s"])"#, "axis `k`"),
        (r#""e": Einsum(spec: "§ij", of: ["a"])"#, "names 2 axes"),
        (r#""e": Einsum(spec: "i,i", of: ["i", "§y"])"#, "never match"),
        (r#""e": Expr("f"), "f": Expr("1 + §e")"#, "e -> f -> e"),
        (r#""e": Expr("1"), "§e": Expr("2")"#, "already a step"),
        (r#""§n": Expr("1")"#, "already a size"),
    ] {
        let steps = format!(r#"steps: {{"lu": Getrf(a: "a"), "wide": Getrf(a: "tall.T"), {step}}}"#);
        assert_refused(&format!(r#"outputs: ["lu.info"], {steps}"#), says);
    }
}

#[test]
fn mistakes_in_entries_and_layouts() {
    for (rest, says) in [
        (r#"outputs: ["§log_abs"]"#, "no step is named"),
        (r#"outputs: ["§a"]"#, "`Expr(\"a\")`"),
        (r#"outputs: ["e", "§e"]"#, "duplicate"),
        (r#"outputs: ["e"], tolerate: ["§f"]"#, "no step is named"),
        (r#"outputs: ["e"], entries: {"§main": ()}"#, "already the entry `main`"),
        (r#"carry: {"§e": "a"}"#, "no input is named"),
        (r#"carry: {"x": "§a"}"#, "do not broadcast"),
        (r#"carry: {"r": "§r / 2"}"#, "`cast(x, i32)`"),
        (r#"outputs: ["e"], repeat: (times: §0)"#, "at least 1"),
        (r#"outputs: ["e"], repeat: (times: "§r")"#, "only sizes"),
        (r#"outputs: ["e"], repeat: (while: "§r < 1")"#, "`at_most`"),
        (r#"outputs: ["e"], repeat: (while: "§m", at_most: 2)"#, "scalar bool"),
        (r#"outputs: ["e"], repeat: (times: 2, local: ["§x"])"#, "not carried"),
        (r#"repeat: (times: 2, index: "t"), entries: {"f": (carry: {"r": "§t"})}"#, "no loop whose `index` is `t`"),
        (r#"entries: {"f": (keep: ["e"]), "g": (keep: ["§e"])}"#, "already kept by entry `f`"),
        (r#"entries: {"f": (run: ["g"]), "g": (run: ["§f"])}"#, "cycle"),
        (r#"entries: {"f": (), "§g": (run: ["f"], outputs: ["e"])}"#, "of its own"),
        (r#"outputs: ["e"], layouts: {"§tal": ()}"#, "did you mean `tall`?"),
        (r#"outputs: ["e"], layouts: {"tall": (order: ColumnMajor, ld: §6)}"#, "a column has 7"),
        (r#"outputs: ["e"], layouts: {"§e": (item_stride: 15)}"#, "overlap"),
        (r#"carry: {"x": "1"}, layouts: {"§x": (strides: [0, 1])}"#, "overlap"),
        (r#"outputs: ["e"], layouts: {"§a": (strides: [1])}"#, "each of 3 axes"),
        (r#"outputs: ["e"], layouts: {"e": (overwrites: "§tall")}"#, "cannot overwrite"),
    ] {
        assert_refused(&format!(r#"steps: {{"e": Expr("a")}}, {rest}"#), says);
    }
}

#[test]
fn a_rendered_error_shows_its_line() {
    let error = check("\u{feff}Plan(\r\n  steps: {\"é\": Expr(\"1 + pie()\")},\r\n)").unwrap_err().render("plan.ron");
    let expected = "error: unknown function `pie`; did you mean `eye`?\n --> plan.ron:2:26\n  |\n2 |   steps: {\"é\": Expr(\"1 + pie()\")},\n  |                          ^^^";
    assert_eq!(error, expected);
}

fn chain(steps: usize) -> String {
    let steps: String = (0..steps).rev().map(|step| format!(r#""s{}": Expr("s{step} + 1"),"#, step + 1)).collect();
    format!(r#"Plan(inputs: {{"s0": (shape: [2])}}, steps: {{{steps}}}, outputs: ["s{}"])"#, limits::STEPS)
}

#[test]
fn the_longest_chains_need_no_stack() {
    assert_eq!(check(&chain(limits::STEPS)).unwrap().steps[0].name, "s1");
    let step = |expression: String| check(&plan(&format!(r#"steps: {{"e": Expr("{expression}")}}, outputs: ["e"]"#)));
    step(format!("a{}{}", ".T".repeat(10_000), " + a".repeat(10_000))).unwrap();
    step(format!("{}r{}", "0 < 1 | 1 & 1 + 1 * abs(".repeat(limits::NESTING), ")".repeat(limits::NESTING))).unwrap();
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let step = |expression: String| plan(&format!(r#"steps: {{"e": Expr("{expression}")}}, outputs: ["e"]"#));
    let doubling: String =
        (0..20).map(|level| format!(r#""e{}": (run: ["e{level}", "e{level}"]),"#, level + 1)).collect();
    for (text, says) in [
        (chain(limits::STEPS + 1), "at most 16384 steps"),
        (" ".repeat(limits::PLAN_BYTES + 1), "4 MiB"),
        (format!("Plan(outputs: {}", "[".repeat(100_000)), "nested too deeply"),
        (step(format!("{}a{}", "(".repeat(100_000), ")".repeat(100_000))), "nested more than 64"),
        (step(format!("{}a", "-".repeat(100_000))), "nested more than 64"),
        (step(format!("a{}", "+a".repeat(200_000))), "256 KiB"),
        (step("z".repeat(100_000)), "unknown name"),
        (step(format!("a[{}]", "None, ".repeat(30))), "33 axes"),
        (step(format!("[{}]", "1, ".repeat(limits::STEPS + 1))), "at most 16384 items"),
        (format!(r#"Plan(inputs: {{"x": (shape: [{}])}})"#, "1,".repeat(2_000_000)), "at most 16384 entries"),
        (plan(&format!(r#"entries: {{"e0": (), {doubling}}}"#)), "more than 4096 entries"),
    ] {
        let error = check(&text).map(drop).unwrap_err().render("plan.ron");
        assert!(error.contains(says) && error.len() < 1500, "{error}");
    }
}

fn expressions() -> impl Strategy<Value = String> {
    let leaves = "a|tall|x|y|s|h|c|i|r|m|none|n|0|1|2|-1|0\\.5|1j|true|lu\\.factors|eye\\(n\\)";
    let forms = "A + B;A * B;A ** B;A // B;A @ B;(A < B);(A & B);-A;~A;A.H;A[B];A[..., B:];A[None, ::B];[A, B];sum(A, B);\
        max(A);A.at[B].set(A);A.at[..., ::2].set(B);where(A, B, A);concatenate((A, A), B);stack((A, B));reshape(A, (B, -1));\
        take_along_axis(A, B, 0);matvec(A, B);vecdot(A, B);trace(A);diag(A);tril(A, B);arange(A, B);cast(A, bool);imag(A)";
    leaves.prop_recursive(3, 8, 2, move |inner| {
        (prop::sample::select(forms.split(';').collect::<Vec<_>>()), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The graph's builders assert their shapes and dtypes, so an operand that slips past checking panics here.
    #[test]
    fn any_step_is_built_or_refused_at_its_line(a in expressions(), b in expressions(), form in prop::sample::select(&[
        r#"Expr("A")"#, r#"Expr("A")"#, r#"Getrs(lu: "lu", b: "A", op: Adjoint)"#, r#"Lu(factors: "A", pivots: "B")"#,
        r#"Trsm(a: "A", b: "B", uplo: Upper, side: Right)"#, r#"Trtri(a: "A", uplo: Lower, block: 3)"#,
        r#"Potri(factor: "A", uplo: Lower)"#, r#"Gesvd(a: "A", full: true)"#, r#"Einsum(spec: "...i,...ij", of: ["A", "B"])"#,
    ][..])) {
        let step = form.replace("\"A\"", &format!("{a:?}")).replace("\"B\"", &format!("{b:?}"));
        match check(&plan(&format!(r#"steps: {{"lu": Getrf(a: "a"), "e": {step}}}, entries: {{"main": (keep: ["e"])}}"#))) {
            Ok(model) => prop_assert_eq!(model.entries[0].signature.keeps.len(), 1),
            Err(error) => prop_assert!(error.render("plan.ron").contains("plan.ron:2:"), "{error}"),
        }
    }
}

#[test]
fn too_many_operations_are_refused_at_the_step_or_entry_that_passes_the_limit() {
    // Each step adds 1,000 operations.
    let refusal = |steps: usize, entries: usize| {
        let step = |at| format!(r#""x{}": Expr("x{at}{}"),"#, at + 1, "+x0".repeat(1000));
        let entry = |at| format!(r#""e{at}": (outputs: ["x{steps}"]),"#);
        let lines = (0..steps).map(step).chain(["}, entries: {".into()]).chain((0..entries).map(entry));
        let lines = lines.collect::<Vec<_>>().join("\n");
        let plan = crate::Plan::parse(&format!(r#"Plan(inputs: {{ "x0": (shape: [2]) }}, steps: {{ {lines} }})"#));
        let error = plan.unwrap().check(&Default::default()).unwrap_err();
        assert!(error.to_string().contains("more than 524288 operations"), "{error}");
        error.position().unwrap().0
    };
    assert_eq!((refusal(300, 1), refusal(10, 60)), (263, 11 + 52));
}
