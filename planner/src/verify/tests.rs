//! Sound schedules, each spoiled in one way that must be refused.

use serde_json::Value;

use super::verify;
use crate::memory::Sharing;
use crate::memory::tests::{INPUT, Sketch};
use crate::schedule::*;
use crate::*;

type Spoil = fn(&mut Schedule);

#[track_caller]
fn refuses(sound: &Schedule, cases: &[(&str, Spoil)]) {
    verify(sound.clone()).unwrap();
    for (at, (reason, spoil)) in cases.iter().enumerate() {
        let mut schedule = sound.clone();
        spoil(&mut schedule);
        let fault = verify(schedule).map_or_else(|fault| fault.to_string(), |_| "accepted".to_owned());
        assert!(fault.contains(reason), "case {at}: expected `{reason}`, found `{fault}`");
    }
}

fn launch(schedule: &mut Schedule, at: usize) -> &mut Launch {
    &mut schedule.programs[0].launches[at]
}

fn stage(schedule: &mut Schedule, at: usize, stage: usize) -> &mut Stage {
    &mut launch(schedule, at).kernel.stages[stage]
}

fn term(schedule: &mut Schedule, at: usize, term: usize) -> &mut Term {
    &mut stage(schedule, at, 0).operands[0].terms[term].1
}

fn load(id: usize, index: Affine) -> Term {
    Term::Load(Place::Buffer(BufferId(id)), vec![index])
}

/// Launch `i` writes buffer `i + 1`: 0 → 1 and 2 in parallel → 3, which writes the output.
fn diamond() -> Schedule {
    let mut sketch = Sketch::new();
    let top = sketch.add(&[INPUT], Home::Arena(0));
    let sides = [0, 1].map(|_| sketch.add(&[top], Home::Arena(0)));
    let output = sketch.add(&sides, Home::Output);
    sketch.0.programs[0].signature.outputs.push(output);
    sketch.plan(Sharing::Parallel)
}

/// A chain of three launches, of which the last two are a loop that counts in buffer 4.
fn repeated() -> Schedule {
    let mut sketch = Sketch::new();
    (0..3).fold(INPUT, |last, _| sketch.spread(&[last], 1));
    let parts = vec![Part::Launches(0..1), sketch.repeat(vec![Part::Launches(1..3)])];
    sketch.plan_parts(parts, Sharing::Parallel)
}

/// Four 8 × 8 matrices in buffer 1. A warp copies them through a tile to buffer 2, where cuSOLVER factors them.
fn on_gpu() -> Schedule {
    let (mut sketch, matrices) = (Sketch::new(), Type::new(Dtype::F64, [4, 8, 8]));
    let [a, l] = [Home::Input, Home::Output].map(|home| sketch.buffer(matrices.clone(), home));
    let info = sketch.buffer(Type::new(Dtype::I32, [4]), Home::Output);
    let scratch = sketch.buffer(Type::new(Dtype::Bool, [Vendor::BLAS_BYTES + 256]), Home::Arena(0));
    let stage = |action, from: Place, results: &[Place]| {
        let index = (usize::from(from.buffer().is_none())..3).map(Affine::axis).collect();
        let operands = vec![Formula { shape: vec![8, 8], terms: vec![(Dtype::F64, Term::Load(from, index))] }];
        Stage { action, operands, results: results.iter().copied().map(Some).collect(), window: None }
    };
    let launch = |tiles, stages, engine, scratch| {
        let kernel = Kernel { batch: vec![4], tiles, stages };
        Launch { steps: vec![StepId(0)], after: Vec::new(), kernel, engine, scratch, skip: None }
    };
    let teams = Teams {
        geometry: Geometry { blocks: 1, threads: 32, shared_bytes: 2048, resident_blocks: 1, cooperative: false },
        threads: 8,
        crew_items: 4,
        crew_bytes: 2048,
        tiles: vec![TilePlacement {
            offset: 0,
            item_stride: 64,
            run_items: usize::MAX,
            layout: TileLayout::Strided(vec![1, 8]),
        }],
        staggered_blocks: 0,
        stages: vec![StagePlacement::default(); 2],
    };
    let ([a, factor, info], tile) = ([a, l, info].map(Place::Buffer), Place::Tile(0));
    let copies = vec![stage(Action::Copy, a, &[tile]), stage(Action::Copy, tile, &[factor])];
    let call = vec![stage(Action::Potrf, factor, &[factor, info])];
    sketch.0.programs[0].launches = vec![
        launch(vec![Type::new(Dtype::F64, [8, 8])], copies, Engine::Teams(teams), None),
        launch(Vec::new(), call, Engine::Vendor(Vendor { batched: true }), Some(scratch)),
    ];
    sketch.0.buffers[l.0].layout = Layout::column_major(&matrices.shape);
    sketch.0.target = Target::Cuda(Gpu::typical(90).unwrap());
    sketch.plan(Sharing::Parallel)
}

#[test]
fn refuses_bad_kernels() {
    refuses(
        &diamond(),
        &[
            ("no buffer 9", |s| *term(s, 1, 1) = load(9, Affine::axis(0))),
            ("out of range", |s| *term(s, 1, 1) = load(1, Affine::constant(1).plus(1, &Affine::axis(0)))),
            ("out of range", |s| *term(s, 1, 1) = load(1, Affine::constant(-1))),
            ("no axis or earlier integer", |s| *term(s, 1, 1) = load(1, Affine::axis(1))),
            ("no axis or earlier integer", |s| *term(s, 1, 1) = load(1, Affine::dynamic(0))),
            ("later term", |s| *term(s, 1, 2) = Term::Apply(Function::Add, vec![0, 2])),
            ("does not give", |s| *term(s, 1, 2) = Term::Apply(Function::Add, vec![0])),
            ("does not give", |s| *term(s, 1, 2) = Term::Apply(Function::Less, vec![0, 1])),
            ("it loads f64", |s| s.buffers[0].ty.dtype = Dtype::F32),
            ("which holds", |s| s.buffers[4].ty.shape = vec![31]),
            ("cannot take", |s| stage(s, 1, 0).action = Action::Potrf),
            ("no term", |s| stage(s, 1, 0).operands[0].terms.clear()),
            ("elements overlap", |s| s.buffers[4].layout.strides = vec![0]),
            ("out of range", |s| stage(s, 3, 0).window = Some(vec![Affine::constant(32)])),
            ("twice", |s| stage(s, 3, 0).window = Some(vec![Affine::constant(0)])),
            ("under stage 0", |s| *term(s, 3, 1) = load(4, Affine::constant(0))),
        ],
    );
}

#[test]
fn refuses_races_and_stale_reads() {
    refuses(
        &diamond(),
        &[
            ("races with launch 0", |s| launch(s, 2).after.clear()),
            ("races with launch 1", |s| s.buffers[3].home = s.buffers[2].home),
            ("races with launch 1", |s| s.buffers[2].home = s.buffers[1].home),
            ("after its bytes were reused", |s| {
                launch(s, 2).after = vec![1];
                s.buffers[3].home = s.buffers[2].home;
            }),
            ("before it is written", |s| *term(s, 1, 1) = load(3, Affine::axis(0))),
            ("not an earlier launch", |s| launch(s, 1).after.push(2)),
            ("not aligned", |s| s.buffers[1].home = Home::Arena(8)),
            ("outside the arena", |s| s.memory.workspace -= 1),
            ("not carried", |s| stage(s, 3, 0).results = vec![Some(Place::Buffer(INPUT))]),
            ("never written", |s| stage(s, 3, 0).results = vec![None]),
            ("do not cover", |s| s.programs[0].parts = vec![Part::Launches(0..3)]),
            ("under stage 0", |s| {
                s.overwrites.push((BufferId(4), INPUT));
                *term(s, 3, 1) = load(0, Affine::constant(0));
            }),
        ],
    );
}

#[test]
fn refuses_loops_that_lose_what_the_next_pass_needs() {
    fn control(schedule: &mut Schedule) -> (&mut BufferId, &mut usize) {
        let Part::Loop { counter, passes, .. } = &mut schedule.programs[0].parts[1] else { unreachable!() };
        (counter, passes)
    }
    refuses(
        &repeated(),
        &[
            ("reused in a loop", |s| s.buffers[3].home = s.buffers[1].home),
            ("reused in a loop", |s| s.buffers[4].home = s.buffers[3].home),
            ("0 passes", |s| *control(s).1 = 0),
            ("not a scalar i32", |s| *control(s).0 = BufferId(1)),
            ("not an earlier launch of its part", |s| launch(s, 1).after.push(0)),
        ],
    );
}

#[test]
fn refuses_engines_that_do_not_suit() {
    fn teams(schedule: &mut Schedule) -> &mut Teams {
        let Engine::Teams(teams) = &mut launch(schedule, 0).engine else { unreachable!() };
        teams
    }
    refuses(
        &on_gpu(),
        &[
            ("another target", |s| s.target = Target::Cpu),
            ("tile 0 is read before", |s| launch(s, 0).kernel.stages.reverse()),
            ("tile 0 does not fit", |s| teams(s).tiles[0].offset = 8),
            ("tile 0 does not fit", |s| teams(s).tiles[0].item_stride = 63),
            ("scratch of stage 1", |s| teams(s).stages[1].scratch_bytes = 1024),
            ("overrun shared memory", |s| teams(s).geometry.threads = 64),
            ("bytes of shared memory", |s| teams(s).geometry.shared_bytes = 228 << 10),
            ("covers 1 of 4", |s| (teams(s).threads, teams(s).crew_items) = (32, 1)),
            ("a team has 6", |s| teams(s).threads = 6),
            ("BLAS cannot read", |s| s.buffers[2].layout.strides = vec![128, 2, 16]),
            ("not dense", |s| s.buffers[2].layout = Layout::row_major(&[4, 8, 8])),
            ("scratch is too small", |s| launch(s, 1).scratch = None),
            ("other results", |s| stage(s, 1, 0).results[1] = None),
            ("does not overwrite", |s| stage(s, 1, 0).operands = stage(s, 0, 0).operands.clone()),
            // Every item would read the first one's matrix while that is being replaced.
            ("under stage 0", |s| {
                let index = vec![Affine::constant(0), Affine::axis(1), Affine::axis(2)];
                *term(s, 0, 0) = Term::Load(Place::Buffer(BufferId(2)), index);
            }),
        ],
    );
}

/// Every copy of a document with one number replaced by an extreme one, or one list shortened or lengthened.
fn damaged(value: &Value) -> Vec<Value> {
    match value {
        Value::Number(_) => {
            [0, 1, 7, u64::MAX >> 1, u64::MAX].map(Value::from).into_iter().chain([i64::MIN.into()]).collect()
        }
        Value::Array(items) => {
            let with = |at: usize, item| [&items[..at], &[item], &items[at + 1..]].concat();
            let changed =
                (0..items.len()).flat_map(|at| damaged(&items[at]).into_iter().map(move |item| with(at, item)));
            let resized =
                items.split_first().into_iter().flat_map(|(_, rest)| [rest.to_vec(), [&items[..], items].concat()]);
            changed.chain(resized).map(Value::Array).collect()
        }
        Value::Object(fields) => {
            let with = |key: &String, field| Value::from_iter(fields.clone().into_iter().chain([(key.clone(), field)]));
            fields
                .iter()
                .flat_map(|(key, field)| damaged(field).into_iter().map(move |field| with(key, field)))
                .collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn no_damage_makes_it_panic() {
    for sound in [diamond(), repeated(), on_gpu()] {
        let copies = damaged(&serde_json::to_value(sound).unwrap());
        let schedules = copies.into_iter().filter_map(|copy| serde_json::from_value::<Schedule>(copy).ok());
        let verdicts: Vec<bool> = schedules.map(|schedule| verify(schedule).is_err()).collect();
        assert!(2 * verdicts.iter().filter(|&&refused| refused).count() > verdicts.len());
    }
}
