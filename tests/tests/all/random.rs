//! Random plans give one result, fused or not, with reuse or without, on every machine.

use planner::{Dtype, Options};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tests::{Machine, on_machines, plan};

on_machines! {
    random_plans: cpu = Cpu, planned = CpuForGpu, emulated = BusyEmulator;
}

/// Each makes a batch of matrices `$` from two others, `X` and `Y`. Entries stay near 1, and systems well conditioned.
const STEPS: [&str; 16] = [
    r#""$": Expr("(X + Y.T) / 2")"#,
    r#""$": Expr("X @ Y / n")"#,
    r#""$": Expr("X[0] @ Y.H / n")"#,
    r#""$": Expr("X[::-1] - sin(real(Y))")"#,
    r#""$": Expr("X / (1 + max(abs(Y), (1, 2))[:, None, None])")"#,
    r#""$": Expr("X + sum(Y, 0) / batch")"#,
    r#""$": Expr("(X + diag(matvec(X, Y[:, 0])) / n) / 2")"#,
    r#""$": Expr("reshape(reshape(X.T, (batch * n, n))[::-1], (batch, n, n)) / (1 + sum(abs(Y)) / (batch * n * n))")"#,
    r#""$": Expr("tril(X).at[:, 0].set(Y[:, :, -1])")"#,
    r#""$_f": Getrf(a: "X / (1 + abs(X)) / n + 2 * eye(n)[::-1]"), "$": Getri(lu: "$_f")"#,
    r#""$_f": Getrf(a: "X / (1 + abs(X)) / n + 2 * eye(n)"), "$": Getrs(lu: "$_f", b: "Y", op: Adjoint)"#,
    r#""$_f": Getrf(a: "X[0] / (1 + abs(X[0])) / n + 2 * eye(n)"), "$": Getrs(lu: "$_f", b: "Y")"#,
    r#""$_f": Potrf(a: "X @ X.H / n + eye(n)"), "$": Potrs(factor: "$_f", b: "Y")"#,
    r#""$_f": Potrf(a: "X @ X.H / n + eye(n)", uplo: Upper), "$": Potri(factor: "$_f")"#,
    r#""$": Trsm(a: "X / (1 + abs(X)) / n", b: "Y", uplo: Upper, diag: Unit, side: Right)"#,
    r#""$": Einsum(spec: "bij,bkj->bki", of: ["X / n", "Y"])"#,
];

/// A step is a choice from `STEPS` and two of the values before it. The last two values are carried, crosswise.
fn text(steps: &[(usize, usize, usize)], passes: usize) -> String {
    let name = |at: usize| format!("v{at}");
    let step = |(at, &(kind, x, y)): (usize, &(usize, usize, usize))| {
        let earlier = |back: usize| name(at + 1 - back % (at + 2));
        STEPS[kind].replace('$', &name(at + 2)).replace('X', &earlier(x)).replace('Y', &earlier(y)) + ",\n"
    };
    let (body, last): (String, _) = (steps.iter().enumerate().map(step).collect(), steps.len() + 1);
    let state = match passes {
        0 => String::new(),
        _ => format!(r#"carry: {{ "v0": "{}", "v1": "v0.T" }}, repeat: (times: "{passes}"),"#, name(last - 1)),
    };
    format!(
        r#"Plan(sizes: {{ "batch": 1, "n": 1 }},
        inputs: {{ "v0": (shape: ["batch", "n", "n"], default: Normal(seed: 1)), "v1": (shape: ["batch", "n", "n"], default: Normal(seed: 2)) }},
        steps: {{ {body} }}, outputs: ["{}", "{}"], {state})"#,
        name(last),
        name(last / 2 + 1),
    )
}

fn random_plans(machine: Machine) {
    let (cases, large) = match machine {
        Machine::Cpu | Machine::CpuForGpu => (60, 150),
        Machine::Gpu => (16, 150),
        _ => (6, 11),
    };
    let steps = prop::collection::vec((0..STEPS.len(), 0..3_usize, 0..9_usize), 2..8);
    let n = prop_oneof![8 => 1..20_usize, 1 => Just(large)];
    let strategy = (steps, 0..3_usize, n, 1..6_usize, prop::sample::select(&[Dtype::F64, Dtype::Cf64]));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&strategy, |(steps, passes, n, batch, dtype)| {
        let text = text(&steps, passes);
        let plan = plan(&text, dtype, &[("n", n), ("batch", batch)]);
        for (fuse, reuse) in [(true, true), (false, true), (true, false)] {
            machine.check(
                &plan,
                &Options { fuse, reuse, ..Options::default() },
                1e5,
                &format!("fuse {fuse}, reuse {reuse}: {text}"),
            );
        }
        Ok(())
    });
    result.unwrap();
}
