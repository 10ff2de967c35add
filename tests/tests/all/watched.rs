//! Each family of kernels once, at the smallest size that reaches it. `tests/sanitize` runs these under its tools.
//!
//! The planner is asked which sizes reach a new family, so that a new kernel is watched without being listed.

use std::collections::BTreeSet;

use executor::cuda;
use planner::schedule::{ALIGNMENT, Engine, Part, Schedule};
use planner::{BufferId, Gpu, Home, Options, Target, Verified, verify};
use tests::{FLOATS, Machine};

use crate::trial::*;

/// Declares two tests for each group of operations, and one that runs the same schedules on the CPU.
macro_rules! watch {
    ($($name:ident: $operations:expr, $sizes:expr;)*) => {$(
        mod $name {
            use super::*;

            /// No bytes of the arena are reused, so that what was never written is still uninitialized.
            #[test]
            #[ignore = "needs a GPU"]
            fn unshared() {
                watch(Machine::Gpu, $operations, $sizes, in_a_chain);
            }

            /// Each buffer is an allocation of its own, so that an overrun leaves it.
            #[test]
            #[ignore = "needs a GPU"]
            fn apart() {
                watch(Machine::Gpu, $operations, $sizes, set_apart);
            }

            #[test]
            fn planned() {
                watch(Machine::CpuForGpu, $operations, $sizes, |schedule| set_apart(in_a_chain(schedule)));
            }
        }
    )*};
}

watch! {
    solves: &SOLVES, &SQUARES;
    inverses: &INVERSES, &SQUARES;
    spectra: &[EIGH, EIGENVALUES, SVD, SINGULAR_VALUES], &[&SQUARES[..7], &OBLONGS].concat();
    others: &[&[GETRF, QR, PIVOTED_QR][..], &REARRANGEMENTS].concat(), &[&SQUARES[..7], &OBLONGS].concat();
}

/// In order of work. No length is a multiple of a tile's.
const SQUARES: [Sizes; 9] = [
    [67, 3, 3, 3],
    [3, 13, 13, 1],
    [3, 29, 29, 9],
    [2, 67, 67, 3],
    [2, 131, 131, 7],
    [1, 261, 261, 7],
    [5, 261, 261, 7],
    [1, 521, 521, 7],
    [1, 1100, 1100, 7],
];
const OBLONGS: [Sizes; 3] = [[3, 7, 19, 2], [2, 9001, 3, 1], [1, 301, 67, 1]];

fn watch(machine: Machine, operations: &[Operation], sizes: &[Sizes], arrange: fn(Verified) -> Verified) {
    let own =
        if machine == Machine::Gpu { cuda::Gpu::open(0).unwrap().facts().clone() } else { Gpu::typical(90).unwrap() };
    // With one multiprocessor, a small batch gets the kernels of a large one.
    let busy = Gpu { multiprocessors: 1, ..own.clone() };
    // With the least shared memory of any GPU, a small matrix gets those of a large one.
    let cramped = Gpu { shared_bytes: Gpu::typical(86).unwrap().shared_bytes, ..own.clone() };
    let (mut seen, mut cases) = (BTreeSet::new(), Vec::new());
    for sizes @ [_, m, n, _] in sizes.iter().copied() {
        for &operation in operations.iter().filter(|operation| m == n || !operation.steps.contains("Eigh")) {
            let choices = [(&own, None, true), (&busy, None, true), (&cramped, None, false), (&own, Some(false), true)];
            for (gpu, blocked, strips) in choices {
                let dtype = FLOATS[cases.len() % FLOATS.len()];
                let model = trial_plan(&[operation], dtype, sizes).model().unwrap();
                let options = Options { reuse: false, blocked, strips, ..Options::default() };
                let schedule = planner::schedule(&model, &Target::Cuda(gpu.clone()), &options).unwrap();
                let known = seen.len();
                seen.extend(families(&schedule, gpu == &busy));
                cases.extend((seen.len() > known).then_some((operation, dtype, sizes, arrange(schedule))));
            }
        }
    }
    let compile = |(operation, dtype, sizes, schedule)| Trial::of(machine, &[operation], dtype, sizes, schedule);
    side_by_side(cases, compile).iter().for_each(|trial| drop(trial.run()));
}

/// A name for each piece of device code that the entry `compute` runs.
fn families(schedule: &Schedule, is_busy: bool) -> impl Iterator<Item = String> {
    let programs = schedule.programs.iter().filter(|program| program.signature.name == "compute");
    programs.flat_map(|program| &program.launches).flat_map(move |launch| {
        let engine = match &launch.engine {
            Engine::Teams(teams) => {
                let panels = teams.stages.iter().find(|stage| stage.panels).map(|stage| stage.columns > 4);
                format!("teams {:?}", (teams.threads > 1, teams.threads.cmp(&32), panels))
            }
            Engine::Grid(grid) => {
                format!("grid {:?}", (grid.blocked, grid.geometry.cooperative, grid.blocking.len(), is_busy))
            }
            other => format!("{other:?}"),
        };
        launch.kernel.stages.iter().map(move |stage| {
            let results = stage.results.iter().flatten().count();
            format!("{:?} with {results} results by {engine}", stage.action)
        })
    })
}

/// initcheck loses track of memory in graphs with parallel branches, even those of a plain CUDA program.
fn in_a_chain(schedule: Verified) -> Verified {
    let mut chained = Schedule::clone(&schedule);
    for program in &mut chained.programs {
        let [Part::Launches(_)] = program.parts[..] else { panic!("trials have no loops") };
        program.launches.iter_mut().enumerate().skip(1).for_each(|(at, launch)| launch.after = vec![at - 1]);
    }
    verify(chained).unwrap()
}

fn set_apart(schedule: Verified) -> Verified {
    let mut apart = Schedule::clone(&schedule);
    let temporaries = apart.buffers.iter_mut().filter(|buffer| matches!(buffer.home, Home::Arena(_)));
    temporaries.for_each(|buffer| buffer.home = Home::State);
    // Scratch must stay in the arena, so each program's is packed against the end.
    for program in &schedule.programs {
        let mut end = apart.memory.workspace;
        for BufferId(id) in program.launches.iter().filter_map(|launch| launch.scratch) {
            end = (end - apart.buffers[id].bytes()) / ALIGNMENT * ALIGNMENT;
            apart.buffers[id].home = Home::Arena(end);
        }
    }
    verify(apart).unwrap()
}
