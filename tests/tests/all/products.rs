//! Products on the tensor cores, and the inverses of triangles and from Cholesky factors, which skip their zeros.

use planner::schedule::Engine;
use planner::{Action, Dtype, Options, Verified};
use tests::{FLOATS, Machine, on_machines, plan};

use crate::routines::with_steps;

on_machines! {
    tiles: emulated = Emulator, busy = BusyEmulator;
    inverses: emulated = Emulator, busy = BusyEmulator;
    long_solves_are_as_accurate_as_cublas: emulated = Emulator;
    potri_is_as_accurate_as_lapacks: emulated = Emulator, cpu = Cpu;
}

fn tiled() -> Options {
    Options { blocked: Some(true), ..Options::default() }
}

fn in_grids(schedule: &Verified) -> impl Iterator<Item = Action> {
    let launches = schedule.programs[0].launches.iter().filter(|launch| matches!(launch.engine, Engine::Grid(_)));
    launches.map(|launch| launch.kernel.stages[0].action)
}

/// Each factor lies by rows and by columns, one is shared and reversed, and one is stored first.
fn tiles(machine: Machine) {
    let text = with_steps(
        r#""c": Expr("r @ b"), "d": Expr("b.H @ r[0, ::-1].T"), "e": Expr("(r[0] * r[1] + 1) @ b")"#,
        r#""c", "d", "e""#,
    );
    let sizes = [(128, 80, 64), (67, 133, 91), (33, 71, 130), (81, 44, 57)];
    for (dtype, (m, n, k)) in FLOATS.into_iter().zip(sizes) {
        let plan = plan(&text, dtype, &[("m", m), ("n", n), ("k", k), ("batch", 2)]);
        assert_eq!(in_grids(&machine.schedule(&plan, &tiled())).collect::<Vec<_>>(), [Action::Product; 3], "{dtype}");
        machine.check(&plan, &tiled(), 20.0, dtype.name());
    }
}

/// Item 1 is singular, which must leave NaN even where the others have zeros.
fn inverses(machine: Machine) {
    let steps = r#""t": Expr("p * ((item != 1) | (arange(n) != 70))"), "x": Potri(factor: "t", uplo: Lower),
        "y": Trtri(a: "t", uplo: Upper), "z": Trtri(a: "t", uplo: Lower, diag: Unit)"#;
    let text = with_steps(steps, r#""x", "y", "z", "x.info", "y.info""#);
    for (dtype, n) in FLOATS.into_iter().zip([200, 192, 131, 96]) {
        let plan = plan(&text, dtype, &[("n", n), ("batch", 2)]);
        let skips_zeros = |action: &Action| matches!(action, Action::Lauum | Action::Solve { triangular: true, .. });
        assert_eq!(in_grids(&machine.schedule(&plan, &tiled())).filter(skips_zeros).count(), 4, "{dtype}");
        let outcome = machine.check(&plan, &tiled(), 20.0, dtype.name());
        assert_eq!(outcome.array("y.info").get(1).re, 71.0);
        assert!(["x", "y"].iter().all(|name| outcome.array(name).values().skip(n * n).all(|x| x.is_nan())));
    }
}

/// On such factors, `spotri` errs by 0.9 epsilons at order 70 and 1.1 at order 600. Sums that begin at the diagonal
/// err by 1.4 and 4.5.
fn potri_is_as_accurate_as_lapacks(machine: Machine) {
    let steps = r#""x": Potri(factor: "p", uplo: Lower), "exact": Potri(factor: "cast(p, f64)", uplo: Lower),
        "error": Expr("sqrt(sum((x - exact) ** 2) / sum(exact ** 2))")"#;
    let text = with_steps(steps, r#""error""#);
    let mut cases = vec![(24, 16, None, 0.8), (70, 2, None, 1.1), (200, 1, None, 1.3)];
    if machine != Machine::Emulator {
        cases.extend([(600, 1, None, 1.7), (600, 2, Some(false), 1.7)]);
    }
    for (n, batch, blocked, allowed) in cases {
        let plan = plan(&text, Dtype::F32, &[("n", n), ("batch", batch)]);
        let error = machine.run(&plan, &Options { blocked, ..Options::default() }).array("error").get(0).re;
        let epsilons = error / f64::from(f32::EPSILON);
        assert!(epsilons <= allowed, "{epsilons} epsilons at order {n}, {blocked:?}");
    }
}

/// With a small triangle beside a unit diagonal, cuBLAS leaves a residual of under an epsilon up to order 4,096. Taking each
/// product from the right-hand side in turn leaves one that grows as the order's root.
fn long_solves_are_as_accurate_as_cublas(machine: Machine) {
    let steps = r#""t": Expr("a * (arange(n)[:, None] > arange(n)) / n"), "x": Trsm(a: "t + eye(n)", b: "b", uplo: Lower),
        "residual": Expr("sqrt(sum(abs(x - b + t @ x) ** 2) / sum(abs(b) ** 2))")"#;
    for (dtype, n) in [(Dtype::F64, 900), (Dtype::Cf64, 450)] {
        let plan = plan(&with_steps(steps, r#""residual""#), dtype, &[("n", n), ("k", 5), ("batch", 1)]);
        let epsilons = machine.run(&plan, &tiled()).array("residual").get(0).re / f64::EPSILON;
        assert!(epsilons <= 1.5, "{epsilons} epsilons in {dtype}");
    }
}

#[test]
fn the_rule_leaves_to_cublas_what_that_does_better() {
    for (architecture, dtype, step, [batch, m, n, k], is_tiled) in [
        (90, Dtype::F32, "r @ b", [20, 800, 800, 800], true),
        (86, Dtype::F32, "r @ b", [20, 800, 800, 800], false),
        (90, Dtype::F16, "r @ b", [20, 800, 800, 800], false),
        (90, Dtype::F32, "r @ b", [1, 64, 9000, 64], false),
        (90, Dtype::F64, "r @ b", [20, 150, 150, 150], true),
        (90, Dtype::F64, "r @ b", [20, 256, 256, 256], false),
        (90, Dtype::F64, "r @ b[0]", [20, 150, 150, 150], false),
        (90, Dtype::F32, "r @ b", [20, 40, 40, 40], true),
        (90, Dtype::F32, "r @ b + 1", [20, 40, 40, 40], false),
    ] {
        let text = with_steps(&format!(r#""c": Expr("{step}")"#), r#""c""#);
        let plan = plan(&text, dtype, &[("batch", batch), ("m", m), ("n", n), ("k", k)]);
        let found = in_grids(&crate::blocked::schedule_for(&plan, architecture, None)).any(|x| x == Action::Product);
        assert_eq!(found, is_tiled, "sm_{architecture}, {dtype}, {step}, {m} × {n} × {k}");
    }
}
