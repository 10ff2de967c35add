//! Packing of programs written by hand or at random, with the verifier as judge.

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;

use super::*;
use crate::schedule::{Engine, Formula, Kernel, Stage, Term};
use crate::{Action, Affine, Dtype, Function, Signature, Step, StepId, Target, verify};

/// Elements of `f64` in one unit of alignment.
const UNIT: usize = 32;
pub const INPUT: BufferId = BufferId(0);

/// A schedule of one program over vectors, with one input.
pub struct Sketch(pub Schedule);

impl Sketch {
    pub fn new() -> Self {
        let signature = Signature { name: "main".into(), ..Signature::default() };
        Self(Schedule {
            target: Target::Cpu,
            buffers: vec![Buffer::dense("a", Type::new(Dtype::F64, [UNIT]), Home::Input)],
            overwrites: Vec::new(),
            steps: vec![Step { name: "x".into(), batch: Vec::new(), definite: false }],
            programs: vec![Program { signature, ..Program::default() }],
            memory: Memory::default(),
        })
    }

    pub fn buffer(&mut self, ty: Type, home: Home) -> BufferId {
        self.0.buffers.push(Buffer::dense("t", ty, home));
        BufferId(self.0.buffers.len() - 1)
    }

    /// A launch that fills a new buffer of `units` from the first element of each operand, so never in place.
    pub fn spread(&mut self, operands: &[BufferId], units: usize) -> BufferId {
        let result = self.buffer(Type::new(Dtype::F64, [units * UNIT]), Home::Arena(0));
        self.launch(operands, result, &Affine::constant(0));
        result
    }

    /// A launch that adds vectors of one length into a new buffer.
    pub fn add(&mut self, operands: &[BufferId], home: Home) -> BufferId {
        let result = self.buffer(self.0.buffers[operands[0].0].ty.clone(), home);
        self.launch(operands, result, &Affine::axis(0));
        result
    }

    pub fn launch(&mut self, operands: &[BufferId], result: BufferId, index: &Affine) {
        let mut terms = vec![(Dtype::F64, Term::Constant(1.0.into()))];
        for &operand in operands {
            terms.push((Dtype::F64, Term::Load(Place::Buffer(operand), vec![index.clone()])));
            terms.push((Dtype::F64, Term::Apply(Function::Add, vec![terms.len() - 2, terms.len() - 1])));
        }
        let operands = vec![Formula { shape: Vec::new(), terms }];
        let stage = Stage { action: Action::Copy, operands, results: vec![Some(Place::Buffer(result))], window: None };
        let kernel =
            Kernel { batch: self.0.buffers[result.0].ty.shape.clone(), tiles: Vec::new(), stages: vec![stage] };
        let launch = Launch {
            steps: vec![StepId(0)],
            after: Vec::new(),
            kernel,
            engine: Engine::Host,
            scratch: None,
            skip: None,
        };
        self.0.programs[0].launches.push(launch);
    }

    pub fn repeat(&mut self, body: Vec<Part>) -> Part {
        let counter = self.buffer(Type::new(Dtype::I32, []), Home::Arena(0));
        Part::Loop { body, counter, passes: 3, condition: None }
    }

    pub fn plan(self, sharing: Sharing) -> Schedule {
        let launches = self.0.programs[0].launches.len();
        self.plan_parts(vec![Part::Launches(0..launches)], sharing)
    }

    pub fn plan_parts(self, parts: Vec<Part>, sharing: Sharing) -> Schedule {
        let Self(mut schedule) = self;
        schedule.programs[0].parts = parts;
        schedule.memory = plan(&mut schedule.programs[0], &mut schedule.buffers, &schedule.overwrites, sharing);
        verify(schedule.clone()).unwrap();
        schedule
    }
}

fn edges(schedule: &Schedule) -> Vec<Vec<usize>> {
    schedule.programs[0].launches.iter().map(|launch| launch.after.clone()).collect()
}

/// Workspace, lower bound and size without reuse, in units.
fn units(schedule: &Schedule) -> [usize; 3] {
    let Memory { workspace, lower_bound, without_reuse, .. } = schedule.memory;
    [workspace, lower_bound, without_reuse].map(|bytes| bytes / (8 * UNIT))
}

#[test]
fn a_chain_alternates_between_two_places() {
    let mut sketch = Sketch::new();
    (0..1500).fold(INPUT, |last, _| sketch.spread(&[last], 4));
    assert_eq!(units(&sketch.plan(Sharing::Parallel)), [8, 8, 6000]);
}

#[test]
fn an_elementwise_chain_works_in_place() {
    let chain = |sharing| {
        let mut sketch = Sketch::new();
        (0..10).fold(INPUT, |last, _| sketch.add(&[last], Home::Arena(0)));
        units(&sketch.plan(sharing))
    };
    assert_eq!(chain(Sharing::Parallel), [1, 1, 10]);
    assert_eq!(chain(Sharing::None), [10, 2, 10]);
}

#[test]
fn an_operand_outlives_a_parallel_reader() {
    let mut sketch = Sketch::new();
    let shared = sketch.add(&[INPUT], Home::Arena(0));
    (0..2).for_each(|_| _ = sketch.add(&[shared], Home::Arena(0)));
    let schedule = sketch.plan(Sharing::Parallel);
    assert_eq!((edges(&schedule), units(&schedule)), (vec![vec![], vec![0], vec![0]], [3, 3, 3]));
}

#[test]
fn branches_share_bytes_only_when_made_serial() {
    let branches = |sharing| {
        let mut sketch = Sketch::new();
        for _ in 0..2 {
            let large = sketch.spread(&[INPUT], 10);
            sketch.spread(&[large], 1);
        }
        let schedule = sketch.plan(sharing);
        (edges(&schedule), units(&schedule))
    };
    assert_eq!(branches(Sharing::Parallel), (vec![vec![], vec![0], vec![], vec![2]], [22, 22, 22]));
    assert_eq!(branches(Sharing::Serial), (vec![vec![], vec![0], vec![1], vec![2]], [11, 11, 22]));
}

#[test]
fn implied_edges_are_left_out() {
    let mut sketch = Sketch::new();
    let first = sketch.spread(&[INPUT], 1);
    let second = sketch.spread(&[first], 1);
    sketch.spread(&[first, second], 1);
    assert_eq!(edges(&sketch.plan(Sharing::Parallel)), [vec![], vec![0], vec![1]]);
}

#[test]
fn an_output_waits_for_readers_of_the_input_that_it_overwrites() {
    let mut sketch = Sketch::new();
    sketch.add(&[INPUT], Home::Output);
    let output = sketch.add(&[INPUT], Home::Output);
    sketch.0.overwrites.push((output, INPUT));
    assert_eq!(edges(&sketch.plan(Sharing::Parallel)), [vec![], vec![0]]);
}

#[test]
fn what_enters_a_loop_lives_through_it() {
    let mut sketch = Sketch::new();
    (0..3).fold(INPUT, |last, _| sketch.spread(&[last], 4));
    let parts = vec![Part::Launches(0..1), sketch.repeat(vec![Part::Launches(1..3)])];
    assert_eq!(units(&sketch.plan_parts(parts, Sharing::Parallel)), [13, 13, 13]);
}

/// For each launch, how far back each operand was made and the units of its result.
type Shape = Vec<(Vec<usize>, usize)>;

fn random_shape() -> impl Strategy<Value = Shape> {
    prop::collection::vec((prop::collection::vec(0..6_usize, 1..3), 1..6_usize), 6..24)
}

fn random_sketch(shape: &Shape) -> Sketch {
    let (mut sketch, mut made) = (Sketch::new(), vec![INPUT]);
    for (distances, units) in shape {
        let operands: Vec<BufferId> =
            distances.iter().map(|back| made[(made.len() - 1).saturating_sub(*back)]).collect();
        let alike = operands.iter().all(|id| sketch.0.buffers[id.0].ty.shape == [units * UNIT]);
        made.push(if alike { sketch.add(&operands, Home::Arena(0)) } else { sketch.spread(&operands, *units) });
    }
    sketch
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reuse_is_sound_and_adds_no_edge(shape in random_shape()) {
        let [apart, parallel, serial] =
            [Sharing::None, Sharing::Parallel, Sharing::Serial].map(|sharing| random_sketch(&shape).plan(sharing));
        prop_assert_eq!(edges(&parallel), edges(&apart));
        prop_assert!(serial.memory.lower_bound <= parallel.memory.lower_bound);
        let [workspace, lower_bound, without_reuse] = units(&parallel);
        prop_assert!(lower_bound <= workspace && workspace <= without_reuse && 4 * workspace <= 5 * lower_bound);
    }

    #[test]
    fn reuse_is_sound_in_nested_loops(shape in random_shape(), cuts in subsequence(vec![1, 2, 3, 4, 5], 4)) {
        let mut sketch = random_sketch(&shape);
        let at = |cut: usize| cuts[cut] * shape.len() / 6;
        let inner = sketch.repeat(vec![Part::Launches(at(1)..at(2))]);
        let outer = sketch.repeat(vec![Part::Launches(at(0)..at(1)), inner, Part::Launches(at(2)..at(3))]);
        let parts = vec![Part::Launches(0..at(0)), outer, Part::Launches(at(3)..shape.len())];
        let [workspace, lower_bound, _] = units(&sketch.plan_parts(parts, Sharing::Parallel));
        prop_assert!(lower_bound <= workspace);
    }

    #[test]
    fn every_edge_is_needed(shape in random_shape(), choice in any::<prop::sample::Index>()) {
        let mut schedule = random_sketch(&shape).plan(Sharing::Parallel);
        let launches = &mut schedule.programs[0].launches;
        let mut waiting: Vec<_> = launches.iter_mut().filter(|launch| !launch.after.is_empty()).collect();
        prop_assume!(!waiting.is_empty());
        choice.get_mut(&mut waiting).after.pop();
        prop_assert!(verify(schedule).is_err_and(|fault| fault.to_string().contains("races")));
    }
}
