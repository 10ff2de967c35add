//! The values that the plan language gives, on examples small enough to work by hand.

use std::f64::consts::PI;

use executor::{Device, Error, Plan};

use crate::reals;

/// The output `e` of a plan with these steps, followed by `rest`, or its failure.
fn value(steps: &str, rest: &str) -> Result<Vec<f64>, Error> {
    let text = format!(
        r#"Plan(
            inputs: {{
                "x": (shape: [5], default: Value("10 * arange(5)")),
                "r": (shape: [], dtype: i32, default: Value(-2)),
                "a": (shape: [3, 3], default: Value("[[0, 2, 0], [0, 1, 4], [1, 0, 1]]")),
                "u": (shape: [3, 3], default: Value("[[1, 2, 3], [nan, 2, 4], [nan, nan, 4]]")),
            }},
            steps: {{ "lu": Getrf(a: "a"), {steps} }}, {rest})"#
    );
    let mut run = Plan::parse(&text)?.prepare(&Device::Cpu)?;
    run.replay()?;
    run.take_failure()?.map_or(Ok(()), Err)?;
    Ok(reals(&run.read_array("e")?))
}

fn assert_gives(steps: &str, rest: &str, expected: &[f64]) {
    let found = value(steps, rest).unwrap_or_else(|error| panic!("{steps}: {error}"));
    let near = |(x, y): (&f64, &f64)| (x - y).abs() < 1e-12 || x.is_nan() && y.is_nan();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(near), "{steps}: {found:?}");
}

const OUTPUT: &str = r#"outputs: ["e"]"#;

#[test]
fn expressions_give_numpys_values() {
    for (expression, expected) in [
        ("[-2 ** 2, 2 ** -1, 7 // -2, 7 % -2, 2 ** 3 ** 2]", &[-4.0, 0.5, -4.0, -1.0, 512.0][..]),
        ("x[1:3] ** 3 + x[1:3] ** -2", &[1000.01, 8000.0025]),
        ("x[-2::-2]", &[30.0, 10.0]),
        ("x[r] + x[r + 3]", &[40.0]),
        ("x.at[::-3].set([1, 2])", &[0.0, 2.0, 20.0, 30.0, 1.0]),
        ("x.at[1:3].set(x[3:]).at[r].set(7)", &[0.0, 30.0, 40.0, 7.0, 40.0]),
        ("concatenate((x[3:], x[:0], [7], x[:2]))", &[30.0, 40.0, 7.0, 0.0, 10.0]),
        ("[[x[1:3], 1], [2, 3]]", &[10.0, 1.0, 2.0, 3.0, 20.0, 1.0, 2.0, 3.0]),
        ("stack((x[:2], x[3:]), -1)", &[0.0, 30.0, 10.0, 40.0]),
        ("take_along_axis(x, [r, 0, 4], 0)", &[30.0, 0.0, 40.0]),
        ("sum(triu(u, 1), 0)", &[0.0, 2.0, 7.0]),
        ("(a @ a.T)[1]", &[2.0, 17.0, 4.0]),
        ("imag(vecdot([1j, 2], [3, 1j]))", &[-1.0]),
        ("max(u, 1)", &[3.0, f64::NAN, f64::NAN]),
    ] {
        assert_gives(&format!(r#""e": Expr("{expression}")"#), OUTPUT, expected);
    }
}

#[test]
fn operations_give_lapacks_values() {
    for (steps, expected) in [
        (r#""e": Getrs(lu: "lu", b: "[4, 14, 4]", rhs: Vector)"#, &[1.0, 2.0, 3.0][..]),
        (r#""e": Getrs(lu: "lu", b: "[3, 4, 11]", rhs: Vector, op: Transpose)"#, &[1.0, 2.0, 3.0]),
        (r#""e": Trsm(a: "u", b: "[[1, 4, 11]]", uplo: Upper, side: Right)"#, &[1.0, 1.0, 1.0]),
        (r#""e": Trsv(a: "u", b: "[6, 5, 1]", uplo: Upper, diag: Unit)"#, &[1.0, 1.0, 1.0]),
        (r#""e": Trtri(a: "u", uplo: Upper, block: 2)"#, &[1.0, -1.0, 0.0, 0.5, 0.25, 0.0, 0.0, 1.0]),
        (r#""e": Potri(factor: "u[:2, :2]", uplo: Upper)"#, &[2.0, -0.5, -0.5, 0.25]),
        (r#""e": Potrf(a: "[[4, 2], [nan, 10]]", uplo: Upper)"#, &[2.0, 1.0, 0.0, 3.0]),
        (r#""e": Einsum(spec: "i,ij,jj", of: ["x[:3]", "a", "u"])"#, &[280.0]),
        (
            r#""f": Lu(factors: "[[2, 5], [7, 3]]", pivots: "[2, 2]"), "d": Logdet(factor: "f"),
            "e": Expr("[exp(d.log_abs), d.sign, d.imag]")"#,
            &[6.0, -1.0, PI],
        ),
        (r#""f": Getrf(a: "[[conj(-1 + 0j)]]"), "d": Logdet(factor: "f"), "e": Expr("d.imag")"#, &[PI]),
        (r#""d": Gesvd(a: "[[3, 0, 4]]", full: true), "e": Expr("abs(matvec(d.vh, [3, 0, 4]))")"#, &[5.0, 0.0, 0.0]),
    ] {
        assert_gives(steps, OUTPUT, expected);
    }
}

#[test]
fn an_index_out_of_range_fails_and_writes_nothing() {
    let read = r#""e": Expr("x[3 * r]")"#;
    assert!(value(read, OUTPUT).unwrap_err().to_string().contains("out of range"));
    assert_gives(read, r#"outputs: ["e"], tolerate: ["e"]"#, &[f64::NAN]);
    let rest = r#"outputs: ["e"], tolerate: ["next"], carry: { "x": "next" }, repeat: (times: 3, index: "t")"#;
    assert_gives(r#""next": Expr("x.at[3 + 2 * t].set(t)"), "e": Expr("x")"#, rest, &[0.0, 10.0, 20.0, 0.0, 40.0]);
}

#[test]
fn tolerating_a_step_excuses_only_the_nan_that_it_spreads() {
    let rest = r#"outputs: ["e"], tolerate: ["l"]"#;
    let steps =
        |a: &str| format!(r#""l": Potrf(a: "[[[4]], [[-1]]]"), "again": Getrf(a: "{a}"), "e": Getri(lu: "again")"#);
    assert_gives(&steps("l"), rest, &[0.5, f64::NAN]);
    assert!(value(&steps("where(isfinite(l), l, 0)"), rest).unwrap_err().to_string().contains("`again`"));
}

#[test]
fn a_loop_keeps_its_last_pass() {
    let entries = r#"entries: {
        "main": (run: ["count", "use"]),
        "count": (keep: ["k"], carry: { "r": "r + 1" }, repeat: (times: 4, index: "t")),
        "use": (outputs: ["e"]),
    }"#;
    assert_gives(r#""k": Expr("100 * r + 10 * t"), "e": Expr("k + r")"#, entries, &[132.0]);
}

const DIAGONAL: &str = "diag(concatenate([[2, 0, -3, 2, 2.0 ** -200], arange(4, 19)]))";
/// The sine transform of order 399, which is symmetric and orthogonal.
const SINES: &str = "(sin((arange(1, 400)[:, None] * arange(1, 400) % 800 - 400) * (pi / 400)) / sqrt(200))";

#[test]
fn singular_values_alone_are_right_to_a_few_ulps() {
    let alone = |a: &str| value(&format!(r#""svd": Gesvd(a: "{a}"), "e": Expr("svd.s")"#), OUTPUT).unwrap();
    assert_eq!(alone(DIAGONAL)[15..], [3.0, 2.0, 2.0, 2.0_f64.powi(-200), 0.0]);
    let shift = alone("2j * (arange(17)[:, None] + 1 == arange(17))");
    assert!(shift[..16].iter().all(|x| (x - 2.0).abs() < 1e-15) && shift[16] == 0.0, "{shift:?}");
    for (found, exact) in alone(&format!("arange(1, 400)[:, None] * {SINES}")).into_iter().zip((1..400).rev()) {
        assert!((found - f64::from(exact)).abs() < 10.0 * 399.0 * f64::EPSILON, "{found} is not {exact}");
    }
}

#[test]
fn eigenvalues_alone_are_right_to_a_few_ulps() {
    let alone = |a: &str| value(&format!(r#""eigh": Eigh(a: "{a}"), "e": Expr("eigh.values")"#), OUTPUT).unwrap();
    assert_eq!(alone(DIAGONAL)[..5], [-3.0, 0.0, 2.0_f64.powi(-200), 2.0, 2.0]);
    assert_eq!(
        alone("2j * (arange(18)[:, None] - 9 == arange(18))").iter().filter(|x| (x.abs() - 2.0).abs() < 1e-14).count(),
        18
    );
    for (found, exact) in alone(&format!("{SINES} @ (arange(-199, 200)[:, None] * {SINES})")).into_iter().zip(-199..) {
        assert!((found - f64::from(exact)).abs() < 15.0 * 199.0 * f64::EPSILON, "{found} is not {exact}");
    }
}
