//! The blocked kernels, on both sides of each size at which they change, and the rule that chooses them.

use executor::Plan;
use executor::cuda::{resources, source::generate};
use planner::schedule::Blocked::{Strips, Tiles};
use planner::schedule::{Blocked, Engine, Grid, Schedule};
use planner::{Dtype, Gpu, Options, Target};
use tests::{FLOATS, Machine, Outcome, example, on_machines, plan};

use crate::routines::{GENERAL, every_solve, failing, three_pipelines, with_steps};

on_machines! {
    hurried_strips: emulated = Emulator;
    hurried_cholesky: emulated = Emulator;
    crowded_strips: busy = BusyEmulator;
    staggered_items: small = SmallEmulator;
    edges_of_tiles: busy = BusyEmulator;
    strips_in_chunks: emulated = Emulator;
    panels_in_parts: busy = BusyEmulator;
    whole_strips_in_stages: busy = BusyEmulator;
    chunks_in_stages: small = SmallEmulator;
    tied_pivots: busy = BusyEmulator;
    failures: busy = BusyEmulator;
    solves: busy = BusyEmulator;
}

pub fn schedule_for(plan: &Plan, architecture: u32, blocked: Option<bool>) -> planner::Verified {
    let (target, options) =
        (Target::Cuda(Gpu::typical(architecture).unwrap()), Options { blocked, ..Options::default() });
    planner::schedule(&plan.model().unwrap(), &target, &options).unwrap()
}

fn blocked_grids(schedule: &Schedule) -> Vec<&Grid> {
    let engines = schedule.programs[0].launches.iter().map(|launch| &launch.engine);
    engines
        .filter_map(|engine| if let Engine::Grid(grid) = engine { grid.blocked.and(Some(grid)) } else { None })
        .collect()
}

fn options(kind: Blocked) -> Options {
    Options { blocked: Some(true), strips: kind == Blocked::Strips, ..Options::default() }
}

/// Compares with the CPU a plan that must have these blocked launches, in any order.
fn check(
    machine: Machine,
    text: &str,
    dtype: Dtype,
    sizes: &[(&str, usize)],
    kinds: &[Blocked],
    epsilons: f64,
) -> Outcome {
    let (plan, options, context) = (plan(text, dtype, sizes), options(kinds[0]), format!("{dtype}, {sizes:?}"));
    let mut found: Vec<_> =
        blocked_grids(&machine.schedule(&plan, &options)).iter().flat_map(|grid| grid.blocked).collect();
    found.sort_by_key(|&kind| kind == Tiles);
    assert_eq!(found, kinds, "{context}");
    machine.check(&plan, &options, epsilons, &context)
}

fn factors_of(a: &str) -> String {
    with_steps(&format!(r#""lu": Getrf(a: "{a}")"#), r#""lu.factors", "lu.pivots", "lu.info""#)
}

fn hurried_strips(machine: Machine) {
    check(machine, &example("invdet"), Dtype::F64, &[("n", 201), ("batch", 1)], &[Strips], 1e5);
    check(machine, &factors_of("a"), Dtype::Cf64, &[("n", 129), ("batch", 2)], &[Strips], 1e4);
}

/// Items 1 to 3 fail in different tiles, and in both their early and their late columns.
fn hurried_cholesky(machine: Machine) {
    let spoilt = "where((item > 0) & (arange(n) == 15 + 54 * item), -p, p)";
    let text = with_steps(&format!(r#""l": Potrf(a: "{spoilt}")"#), r#""l", "l.info""#);
    for (dtype, n) in [(Dtype::F64, 251), (Dtype::Cf64, 180)] {
        let outcome = check(machine, &text, dtype, &[("n", n), ("batch", 4)], &[Tiles], 100.0);
        assert_eq!(outcome.array("l.info").values().map(|x| x.re).collect::<Vec<_>>(), [0.0, 70.0, 124.0, 178.0]);
    }
}

fn crowded_strips(machine: Machine) {
    for (dtype, n) in [(Dtype::F64, 256), (Dtype::F32, 289), (Dtype::Cf32, 258), (Dtype::Cf64, 191)] {
        let sizes = [("n", n), ("batch", 2)];
        check(machine, &three_pipelines(GENERAL, "p"), dtype, &sizes, &[Strips, Strips, Tiles], 1e3);
    }
}

/// The last group of items is not full.
fn staggered_items(machine: Machine) {
    let sizes = [("n", 176), ("batch", 21)];
    check(machine, &three_pipelines(GENERAL, "p"), Dtype::Cf64, &sizes, &[Strips, Strips, Tiles], 1e3);
}

fn edges_of_tiles(machine: Machine) {
    for (dtype, n) in [(Dtype::F64, 256), (Dtype::F32, 351), (Dtype::Cf32, 258), (Dtype::Cf64, 191)] {
        check(machine, &three_pipelines(GENERAL, "p"), dtype, &[("n", n), ("batch", 2)], &[Tiles; 3], 1e3);
    }
}

fn strips_in_chunks(machine: Machine) {
    check(machine, &example("invdet"), Dtype::F64, &[("n", 200), ("batch", 1)], &[Tiles], 1e5);
    check(machine, &factors_of("a"), Dtype::Cf64, &[("n", 129), ("batch", 2)], &[Tiles], 1e4);
}

fn panels_in_parts(machine: Machine) {
    for n in [384, 385] {
        check(machine, &factors_of("a"), Dtype::F64, &[("n", n), ("batch", 1)], &[Tiles], 1e5);
    }
    check(machine, &example("invdet"), Dtype::F64, &[("n", 386), ("batch", 1)], &[Tiles], 1e5);
}

fn whole_strips_in_stages(machine: Machine) {
    for n in [512, 513] {
        check(machine, &example("invdet"), Dtype::F64, &[("n", n), ("batch", 1)], &[Tiles], 1e5);
    }
    check(machine, &factors_of("a"), Dtype::F64, &[("n", 513), ("batch", 2)], &[Tiles], 1e5);
}

fn chunks_in_stages(machine: Machine) {
    check(machine, &example("invdet"), Dtype::F64, &[("n", 726), ("batch", 1)], &[Tiles], 1e5);
    check(machine, &factors_of("a"), Dtype::F64, &[("n", 726), ("batch", 1)], &[Tiles], 1e5);
}

/// Every row has a twin of the opposite sign in the left half, and the arithmetic is exact.
fn tied_pivots(machine: Machine) {
    let row = "((7 * arange(n)[:, None] + 3) % n)";
    let a = format!("0 * a + (arange(n) == {row}) - (arange(n) == {row} - n // 2)");
    for kind in [Strips, Tiles] {
        check(machine, &factors_of(&a), Dtype::F64, &[("n", 400), ("batch", 1)], &[kind], 0.0);
    }
}

fn failures(machine: Machine) {
    for kind in [Strips, Tiles] {
        failing(machine, &options(kind), Dtype::F64, 250);
    }
}

fn solves(machine: Machine) {
    for (dtype, n, k) in [(Dtype::F64, 260, 5), (Dtype::Cf32, 257, 32), (Dtype::F32, 384, 70)] {
        check(machine, &every_solve(), dtype, &[("n", n), ("k", k), ("batch", 1)], &[Tiles; 4], 100.0);
    }
    let few = plan(&every_solve(), Dtype::F64, &[("n", 260), ("k", 4), ("batch", 1)]);
    assert!(blocked_grids(&machine.schedule(&few, &options(Tiles))).is_empty());
    machine.check(&few, &options(Tiles), 100.0, "streamed");

    let singular = "where(item == 1, eye(n) * (arange(n) != 200), p)";
    let text = with_steps(&format!(r#""x": Trsm(a: "{singular}", b: "b", uplo: Lower)"#), r#""x", "x.info""#);
    check(machine, &text, Dtype::F64, &[("n", 260), ("k", 9), ("batch", 3)], &[Tiles], 100.0);
}

#[test]
fn the_rule_follows_the_device_and_size_unless_overridden() {
    for (architecture, n, choice, launches) in [
        (90, 8192, None, 1),
        (90, 8193, None, 0),
        (90, 8193, Some(true), 1),
        (90, 500, Some(false), 0),
        (86, 500, None, 0),
        (86, 500, Some(true), 1),
    ] {
        let plan = plan(&example("cholsolve"), Dtype::F32, &[("n", n), ("batch", 1)]);
        let schedule = schedule_for(&plan, architecture, choice);
        assert_eq!(blocked_grids(&schedule).len(), launches, "sm_{architecture}, n = {n}, {choice:?}");
        let text = planner::explain::text(&schedule);
        assert!(text.contains(if launches > 0 { "engine blocked" } else { "engine vendor" }), "{text}");
    }
}

#[test]
fn strips_end_where_they_would_be_too_narrow() {
    for (name, dtype, batch, largest) in [
        ("invdet", Dtype::F64, 200, 1024),
        ("invdet", Dtype::F64, 1, 1152),
        ("lusolve", Dtype::F64, 200, 768),
        ("lusolve", Dtype::F32, 1, 1024),
        ("invdet", Dtype::Cf32, 200, 512),
        ("lusolve", Dtype::Cf64, 1, 1024),
    ] {
        for (n, kind) in [(largest, Strips), (largest + 1, Tiles)] {
            let schedule = schedule_for(&plan(&example(name), dtype, &[("n", n), ("batch", batch)]), 90, None);
            assert_eq!(blocked_grids(&schedule)[0].blocked, Some(kind), "{name}, {dtype}, n = {n}, batch = {batch}");
        }
    }
}

#[test]
fn workspace_stays_near_the_matrices_own_size() {
    for name in ["invdet", "cholsolve", "lusolve"] {
        for (n, batch) in [(193, 512), (256, 512), (384, 256), (768, 64), (1536, 16), (1024, 1), (8192, 1)] {
            let schedule = schedule_for(&plan(&example(name), Dtype::F64, &[("n", n), ("batch", batch)]), 90, None);
            assert!(schedule.memory.workspace <= 8 * n * n * batch * 5 / 4, "{name}, n = {n}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_them_for_every_architecture() {
    for (architecture, dtype) in Gpu::KNOWN.into_iter().zip(FLOATS.into_iter().cycle()) {
        let plans = [three_pipelines(GENERAL, "p"), example("trsm"), example("potri"), example("invdet")];
        for (text, n) in plans.into_iter().zip([500, 500, 500, 1300]) {
            let schedule = schedule_for(&plan(&text, dtype, &[("n", n)]), architecture, Some(true));
            assert!(!blocked_grids(&schedule).is_empty());
            for launch in schedule.programs[0].launches.iter().filter(|launch| matches!(launch.engine, Engine::Grid(_)))
            {
                let used = resources(&generate(&schedule, launch, true), architecture)
                    .unwrap_or_else(|error| panic!("{error}"));
                assert!(used.stack_bytes <= 512, "{dtype} on sm_{architecture}: {used:?}");
            }
        }
    }
}
