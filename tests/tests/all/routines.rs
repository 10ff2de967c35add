//! LU, Cholesky, solves and products, over dtypes, sizes and teams, with items that fail.

use planner::{Dtype, Options, StepId, TeamChoice, info};
use tests::{FLOATS, Machine, example, on_machines, plan};

on_machines! {
    pipelines: emulated = Emulator, busy = BusyEmulator, cpu = Cpu;
    every_team: busy = BusyEmulator;
    by_panels: busy = BusyEmulator;
    factors_and_pivots: emulated = Emulator, busy = BusyEmulator;
    tied_pivots_are_lapacks: emulated = Emulator, cpu = Cpu;
    failures: emulated = Emulator, busy = BusyEmulator, cpu = Cpu;
    solves: emulated = Emulator, busy = BusyEmulator;
    streamed_solves: emulated = Emulator, busy = BusyEmulator;
    products: emulated = Emulator, busy = BusyEmulator;
    beyond_the_chip: planned = CpuForGpu;
    pivots_at_the_ends_of_the_range: emulated = Emulator, cpu = Cpu;
    determinants_beyond_the_dtypes_range: emulated = Emulator, cpu = Cpu;
}

/// Well conditioned, and yet every step swaps rows.
pub const GENERAL: &str = "(a + 3 * sqrt(n) * eye(n))[:, ::-1]";

pub fn with_steps(steps: &str, outputs: &str) -> String {
    format!(
        r#"Plan(
            sizes: {{ "batch": 5, "n": 4, "m": "n", "k": 3 }},
            inputs: {{
                "a": (shape: ["batch", "n", "n"], default: Normal(seed: 1)),
                "p": (shape: ["batch", "n", "n"], default: PositiveDefinite(seed: 2)),
                "b": (shape: ["batch", "n", "k"], default: Normal(seed: 3)),
                "r": (shape: ["batch", "m", "n"], default: Normal(seed: 4)),
            }},
            steps: {{ "item": Expr("arange(batch)[:, None, None]"), {steps} }},
            outputs: [{outputs}],
        )"#
    )
}

/// The three pipelines side by side, on a general and a definite matrix.
pub fn three_pipelines(general: &str, definite: &str) -> String {
    let steps = format!(
        r#""lu": Getrf(a: "{general}"), "inverse": Getri(lu: "lu"), "log_det": Logdet(factor: "lu"),
           "other": Getrf(a: "2 * {general}"), "x": Getrs(lu: "other", b: "b[..., 0]", rhs: Vector),
           "l": Potrf(a: "{definite}"), "y": Trsv(a: "l", b: "b[..., 0]"), "z": Trsv(a: "l", b: "y", op: Adjoint)"#
    );
    with_steps(
        &steps,
        r#""inverse", "log_det.log_abs", "log_det.sign", "lu.info", "x", "other.info", "l", "z", "l.info""#,
    )
}

fn pipelines(machine: Machine) {
    let sizes = [(1, 70), (2, 131), (5, 67), (8, 33), (13, 21), (32, 5), (37, 3), (70, 2)];
    for ((n, batch), dtype) in sizes.into_iter().zip(FLOATS.into_iter().cycle().skip(machine as usize)) {
        let plan = plan(&three_pipelines(GENERAL, "p"), dtype, &[("n", n), ("batch", batch)]);
        machine.check(&plan, &Options::default(), 200.0, &format!("{dtype}, n = {n}"));
    }
}

fn every_team(machine: Machine) {
    for (rows, columns, n) in [(1, 1, 4), (1, 4, 7), (8, 1, 11), (4, 8, 19), (32, 1, 9), (2, 32, 13), (16, 8, 35)] {
        let options = Options { team: Some(TeamChoice { rows, columns, panels: false }), ..Options::default() };
        let plan = plan(&three_pipelines(GENERAL, "p"), Dtype::F64, &[("n", n)]);
        machine.check(&plan, &options, 200.0, &format!("{rows} × {columns}"));
    }
}

fn in_panels(warps: usize) -> Options {
    Options { team: Some(TeamChoice { rows: 32, columns: warps, panels: true }), ..Options::default() }
}

fn by_panels(machine: Machine) {
    use Dtype::*;
    for (dtype, n, warps) in [(F64, 3, 1), (Cf32, 18, 1), (F64, 43, 1), (F32, 53, 2), (Cf64, 31, 4), (F64, 78, 8)] {
        let plan = plan(&three_pipelines(GENERAL, "p"), dtype, &[("n", n), ("batch", 3)]);
        machine.check(&plan, &in_panels(warps), 200.0, &format!("{dtype}, n = {n}, {warps} warps"));
    }
    for (dtype, n, warps) in [(F64, 21, 1), (Cf32, 35, 2)] {
        failing(machine, &in_panels(warps), dtype, n);
    }
    // The operand outlives the factorization, which therefore cannot work in its tile.
    let steps = r#""q": Expr("p @ p.H"), "l": Potrf(a: "q"), "rest": Expr("q @ l")"#;
    machine.check(&plan(&with_steps(steps, r#""rest""#), F64, &[("n", 19)]), &in_panels(1), 200.0, "apart");
}

fn factors_and_pivots(machine: Machine) {
    let text = with_steps(r#""lu": Getrf(a: "r")"#, r#""lu.factors", "lu.pivots", "lu.info""#);
    for (m, n, dtype) in [(5, 5, Dtype::F32), (7, 3, Dtype::Cf64), (3, 7, Dtype::F64), (45, 38, Dtype::F64)] {
        machine.check(
            &plan(&text, dtype, &[("m", m), ("n", n), ("batch", 40)]),
            &Options::default(),
            1e3,
            &format!("{m} × {n}"),
        );
    }
}

fn tied_pivots_are_lapacks(machine: Machine) {
    // The first swap sends row 0 to the bottom, so of the two candidates of size 1, row 1 comes first.
    let text = r#"Plan(
        inputs: { "a": (shape: [3, 3], default: Value("[[0, 1, 5], [0, -1, 1], [2, 0, 0]]")) },
        steps: { "lu": Getrf(a: "a"), "again": Lu(factors: "lu.factors", pivots: "lu.pivots"), "d": Logdet(factor: "again"), "x": Getri(lu: "again") },
        outputs: ["lu.pivots", "d.sign", "x"],
    )"#;
    let outcome = machine.check(&plan(text, Dtype::F64, &[]), &Options::default(), 10.0, "ties");
    assert_eq!(outcome.array("lu.pivots").values().map(|x| x.re).collect::<Vec<_>>(), [3.0, 2.0, 3.0]);
    assert_eq!(outcome.array("d.sign").get(0).re, 1.0);
}

/// Item 1 is singular at its second pivot, item 2 holds a NaN, and item 3 is singular and holds an infinity.
pub fn failing(machine: Machine, options: &Options, dtype: Dtype, n: usize) {
    let corner = "(arange(n)[:, None] == n - 1) & (arange(n) == 0)";
    let spoil = |a: &str| {
        let singular = format!("where((item % 2 == 1), eye(n) * (arange(n) != 1), {a})");
        format!(
            "where((item == 2) & {corner}, 0 * b[:, :1, :1] / 0, where((item == 3) & {corner}, 1 / (0 * real(b[:, :1, :1])), {singular}))"
        )
    };
    let plan = plan(&three_pipelines(&spoil(GENERAL), &spoil("p")), dtype, &[("n", n)]);
    let outcome = machine.run(&plan, options);
    let context = format!("{machine:?}, {dtype}, n = {n}");
    for name in ["lu.info", "other.info", "l.info"] {
        let infos: Vec<i32> = outcome.array(name).values().map(|x| x.re as i32).collect();
        assert!(
            infos[..3] == [0, 2, info::NOT_FINITE] && infos[3] != 0 && infos[4] == 0,
            "{name} is {infos:?}: {context}"
        );
    }
    for name in ["inverse", "x", "l", "z"] {
        let values: Vec<_> = outcome.array(name).values().collect();
        for (item, values) in values.chunks(values.len() / 5).enumerate() {
            assert!(
                values.iter().all(|x| if item % 4 == 0 { x.is_finite() } else { x.is_nan() }),
                "{name}[{item}]: {context}"
            );
        }
    }
    let logs = outcome.array("log_det.log_abs");
    assert!(logs.get(1).re == f64::NEG_INFINITY && logs.get(2).is_nan() && logs.get(3).is_nan(), "{context}");
    assert_eq!(outcome.array("log_det.sign").get(1).norm(), 0.0, "{context}");
    let status = outcome.status.unwrap();
    let name = |StepId(step)| plan.model().unwrap().steps[step].name.clone();
    assert_eq!((&name(status.step)[..], status.item, status.info), ("lu", 1, 2), "{context}");
}

fn failures(machine: Machine) {
    for (dtype, n) in [(Dtype::F64, 3), (Dtype::Cf32, 12), (Dtype::F32, 41)] {
        failing(machine, &Options::default(), dtype, n);
    }
}

pub fn every_solve() -> String {
    let forms = [
        ("Lower", "NonUnit", "Plain"),
        ("Upper", "NonUnit", "Adjoint"),
        ("Upper", "Unit", "Plain"),
        ("Lower", "Unit", "Transpose"),
    ];
    let step =
        |(at, (uplo, diag, op))| format!(r#""x{at}": Trsm(a: "p", b: "b", uplo: {uplo}, diag: {diag}, op: {op})"#);
    with_steps(
        &forms.into_iter().enumerate().map(step).collect::<Vec<_>>().join(", "),
        r#""x0", "x1", "x2", "x3", "x1.info""#,
    )
}

fn solves(machine: Machine) {
    for (dtype, n, k) in [(Dtype::Cf32, 5, 3), (Dtype::F64, 37, 1), (Dtype::F32, 3, 300), (Dtype::Cf64, 20, 45)] {
        machine.check(
            &plan(&every_solve(), dtype, &[("n", n), ("k", k)]),
            &Options::default(),
            50.0,
            &format!("{n}, {k}"),
        );
    }
}

fn streamed_solves(machine: Machine) {
    for (dtype, n, k) in [(Dtype::Cf32, 65, 2), (Dtype::F64, 530, 1)] {
        let plan = plan(&every_solve(), dtype, &[("n", n), ("k", k), ("batch", 2)]);
        machine.check(&plan, &Options::default(), 50.0, &format!("{n}, {k}"));
    }
    let singular = every_solve().replace(
        "PositiveDefinite(seed: 2)",
        r#"Value("eye(n) * (arange(n) != 100 * arange(batch)[:, None, None] - 60)")"#,
    );
    let outcome =
        machine.check(&plan(&singular, Dtype::F32, &[("n", 99), ("batch", 2)]), &Options::default(), 0.0, "singular");
    assert_eq!(outcome.array("x1.info").values().map(|x| x.re).collect::<Vec<_>>(), [0.0, 41.0]);
}

const PRODUCTS: &str =
    r#""c": Expr("r @ b"), "left": Expr("r[0] @ b"), "right": Expr("r @ b[0]"), "gram": Expr("b.H @ (a + 1) @ b")"#;

fn products(machine: Machine) {
    let text = with_steps(PRODUCTS, r#""c", "left", "right", "gram""#);
    for (dtype, m, n, k) in [
        (Dtype::F16, 4, 5, 6),
        (Dtype::Cf64, 17, 9, 2),
        (Dtype::F32, 70, 31, 41),
        (Dtype::F64, 32, 32, 32),
        (Dtype::Cf32, 9, 27, 35),
    ] {
        machine.check(
            &plan(&text, dtype, &[("m", m), ("n", n), ("k", k)]),
            &Options::default(),
            50.0,
            &format!("{m}, {n}, {k}"),
        );
    }
}

fn beyond_the_chip(machine: Machine) {
    let vendors = Options { blocked: Some(false), ..Options::default() };
    let rectangular = with_steps(r#""lu": Getrf(a: "r")"#, r#""lu.factors", "lu.pivots""#);
    for text in [
        three_pipelines(GENERAL, "p"),
        every_solve(),
        with_steps(PRODUCTS, r#""c", "left", "right", "gram""#),
        rectangular,
    ] {
        for batch in [1, 5] {
            let plan = plan(&text, Dtype::Cf64, &[("n", 170), ("m", 200), ("k", 50), ("batch", batch)]);
            machine.check(&plan, &vendors, 1e4, &text);
        }
    }
    failing(machine, &vendors, Dtype::F64, 260);
}

fn pivots_at_the_ends_of_the_range(machine: Machine) {
    let ends = [(Dtype::F32, [f32::MAX.into(), f32::MIN_POSITIVE.into()]), (Dtype::F64, [f64::MAX, f64::MIN_POSITIVE])];
    for (dtype, ends) in ends {
        let text = with_steps(
            &format!(
                r#""d": Expr("diag({ends:?}) + 0 * a"), "lu": Getrf(a: "d"), "inverse": Getri(lu: "lu"), "l": Potrf(a: "d")"#
            ),
            r#""inverse", "l""#,
        );
        for options in [Options::default(), in_panels(1)] {
            let outcome = machine.run(&plan(&text, dtype, &[("n", 2), ("batch", 1)]), &options);
            let corner = |name, end: usize| outcome.array(name).get(3 * end).re;
            let ones = [0, 1].map(|end| [corner("inverse", end) * ends[end], corner("l", end) / ends[end].sqrt()]);
            let is_right = ones.as_flattened().iter().all(|x| (x - 1.0).abs() < 1e-6);
            assert!(outcome.status.is_none() && is_right, "{dtype}: {ones:?}");
        }
    }
}

fn determinants_beyond_the_dtypes_range(machine: Machine) {
    for exponent in [100, -100] {
        let text =
            example("invdet").replace("Normal(seed: 1)", &format!(r#"Value("2.0 ** {exponent} * (1 + 1j) * eye(n)")"#));
        let outcome = machine.run(&plan(&text, Dtype::Cf32, &[("n", 17), ("batch", 1)]), &Options::default());
        let (log_det, corner) =
            (outcome.array("log_det").get(0), outcome.array("inverse").get(0) * 2.0_f64.powi(exponent));
        assert!((log_det.re - 17.0 * (f64::from(exponent) + 0.5) * 2.0_f64.ln()).abs() < 1e-9, "{log_det}");
        assert!(
            (log_det.im - std::f64::consts::FRAC_PI_4).abs() < 1e-12 && (corner.re, corner.im) == (0.5, -0.5),
            "{log_det}, {corner}"
        );
    }
}
