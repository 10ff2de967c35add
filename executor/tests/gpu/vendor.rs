//! Every form of cuBLAS and cuSOLVER call beside the CPU's result. The schedules are written out here, because which
//! forms the planner picks depends on its tuning.

use executor::backend::Backend;
use executor::planner::schedule::*;
use executor::planner::{
    Action, Affine, Buffer, BufferId, Dtype, Home, Layout, Signature, Target, Type, Uplo, Verified, verify,
};
use executor::{cpu, cuda, f16};
use rand::{RngExt, SeedableRng};

const FACTORABLE: [Dtype; 4] = [Dtype::F32, Dtype::F64, Dtype::Cf32, Dtype::Cf64];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stored {
    Rows,
    Columns,
    /// By rows, with one matrix for all the items.
    Shared,
}
use Stored::{Columns, Rows, Shared};

#[derive(Clone, Copy)]
enum Values {
    Random,
    /// Well-conditioned in either triangle, and positive definite.
    Dominant,
    /// The same with its rows rotated, so that every way of measuring size picks the same pivots.
    Rotated,
    Identity,
}

/// A program of independent branches, each of which ends in the call under test.
struct Branches {
    dtype: Dtype,
    items: usize,
    batched: bool,
    buffers: Vec<Buffer>,
    launches: Vec<Launch>,
    inputs: Vec<(BufferId, Values)>,
    arena_bytes: usize,
    /// Results whose strict upper triangle is unspecified.
    lower: Vec<BufferId>,
}

impl Branches {
    fn new(dtype: Dtype, items: usize, batched: bool) -> Self {
        let (buffers, launches, inputs, lower) = Default::default();
        Self { dtype, items, batched, buffers, launches, inputs, arena_bytes: 0, lower }
    }

    fn buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    fn in_arena(&mut self, ty: Type) -> BufferId {
        let offset = self.arena_bytes;
        self.arena_bytes += ty.bytes().next_multiple_of(ALIGNMENT);
        self.buffer(Buffer::dense("scratch", ty, Home::Arena(offset)))
    }

    fn matrices(&mut self, name: String, [rows, columns]: [usize; 2], stored: Stored, home: Home) -> BufferId {
        let shape = [if stored == Shared { 1 } else { self.items }, rows, columns];
        let layout = if stored == Columns { Layout::column_major(&shape) } else { Layout::row_major(&shape) };
        self.buffer(Buffer { name, ty: Type::new(self.dtype, shape), layout, home })
    }

    fn input(&mut self, shape: [usize; 2], stored: Stored, values: Values) -> BufferId {
        let id = self.matrices("input".into(), shape, stored, Home::Input);
        self.inputs.push((id, values));
        id
    }

    fn integers(&mut self, name: &str, item: &[usize]) -> Option<BufferId> {
        let ty = Type::new(Dtype::I32, [&[self.items], item].concat());
        Some(self.buffer(Buffer::dense(name, ty, Home::Output)))
    }

    fn call(&mut self, action: Action, operands: &[BufferId], results: &[Option<BufferId>], after: Vec<usize>) {
        const SOLVER_BYTES: usize = 4 << 20;
        let operands = operands.iter().map(|&id| {
            let shape = &self.buffers[id.0].ty.shape;
            let load = Term::Load(Place::Buffer(id), Affine::identity(shape));
            Formula { shape: shape[1..].to_vec(), terms: vec![(self.dtype, load)] }
        });
        let results = results.iter().map(|result| result.map(Place::Buffer)).collect();
        let stages = vec![Stage { action, operands: operands.collect(), results, window: None }];
        let (kernel, vendor) =
            (Kernel { batch: vec![self.items], tiles: vec![], stages }, Vendor { batched: self.batched });
        let bytes = Vendor::BLAS_BYTES + vendor.table_bytes(self.items) + SOLVER_BYTES;
        let scratch = Some(self.in_arena(Type::new(Dtype::Bool, [bytes])));
        self.launches.push(Launch {
            steps: vec![],
            after,
            kernel,
            engine: Engine::Vendor(vendor),
            scratch,
            skip: None,
        });
    }

    fn product(&mut self, [m, n, k]: [usize; 3], stored @ [a, b, c]: [Stored; 3]) {
        let operands = [self.input([m, k], a, Values::Random), self.input([k, n], b, Values::Random)];
        let c = self.matrices(format!("gemm {m} {n} {k} {stored:?}"), [m, n], c, Home::Output);
        self.call(Action::Product, &operands, &[Some(c)], vec![]);
    }

    /// A fresh copy for a call to overwrite, and the launch that makes it.
    fn copy(&mut self, name: String, shape: [usize; 2], stored: Stored, values: Values) -> (BufferId, Vec<usize>) {
        let operands = [self.input([shape[0]; 2], Shared, Values::Identity), self.input(shape, stored, values)];
        let copy = self.matrices(name, shape, stored, Home::Output);
        self.call(Action::Product, &operands, &[Some(copy)], vec![]);
        (copy, vec![self.launches.len() - 1])
    }

    fn getrf(&mut self, shape @ [m, n]: [usize; 2]) {
        // cuBLAS's complex pivots are not always LAPACK's.
        let values = if self.dtype.is_complex() && self.batched && m == n { Values::Rotated } else { Values::Random };
        let (a, after) = self.copy(format!("getrf {shape:?}"), shape, Columns, values);
        let results = [Some(a), self.integers("pivots", &[m.min(n)]), None, None, self.integers("getrf info", &[])];
        self.call(Action::Getrf { exact: true }, &[a], &results, after);
    }

    fn potrf(&mut self, n: usize) {
        let (a, after) = self.copy(format!("potrf {n}"), [n, n], Columns, Values::Dominant);
        let results = [Some(a), self.integers("potrf info", &[])];
        self.call(Action::Potrf, &[a], &results, after);
        self.lower.push(a);
    }

    fn solve(&mut self, shape: [usize; 2], stored @ [a, x]: [Stored; 2], uplo: Uplo, unit: bool) {
        let (x, after) = self.copy(format!("solve {shape:?} {stored:?} {uplo:?} {unit}"), shape, x, Values::Random);
        let a = self.input([shape[0]; 2], a, Values::Dominant);
        self.call(Action::Solve { uplo, unit, triangular: false }, &[a, x], &[Some(x), None], after);
    }

    /// The first program runs the branches once, and the second too often to be unrolled.
    fn schedule(&mut self, gpu: &cuda::Gpu) -> Verified {
        let (once, counter) = (vec![Part::Launches(0..self.launches.len())], self.in_arena(Type::new(Dtype::I32, [])));
        let looped = vec![Part::Loop { body: once.clone(), counter, passes: 20, condition: None }];
        let program = |parts| Program { signature: Signature::default(), launches: self.launches.clone(), parts };
        let schedule = Schedule {
            target: Target::Cuda(gpu.facts().clone()),
            buffers: self.buffers.clone(),
            overwrites: vec![],
            steps: vec![],
            programs: [once, looped].map(program).into(),
            memory: Memory { workspace: self.arena_bytes, ..Memory::default() },
        };
        verify(schedule).unwrap()
    }

    fn check(mut self, gpu: &cuda::Gpu) {
        let schedule = self.schedule(gpu);
        let mut reference = cpu::prepare(&schedule).unwrap();
        let mut run = gpu.prepare(&schedule, &cuda::compile(&schedule).unwrap()).unwrap();
        for &(id, values) in &self.inputs {
            let bytes = generate(&self.buffers[id.0], values, id.0 as u64);
            reference.write(id, &bytes).and_then(|()| run.write(id, &bytes)).unwrap();
        }
        reference.replay(0).unwrap();
        let outputs = || (0..).map(BufferId).zip(&self.buffers).filter(|(_, buffer)| buffer.home == Home::Output);
        for program in 0..2 {
            outputs().for_each(|(id, buffer)| run.write(id, &vec![0xff; buffer.bytes()]).unwrap());
            run.fill_arena(0xff).and_then(|()| run.replay(program)).unwrap();
            for (id, buffer) in outputs() {
                let (found, expected) = (self.numbers(&mut run, id), self.numbers(&mut *reference, id));
                let tolerance = match buffer.ty.dtype.real() {
                    Dtype::F16 => 1e-3,
                    Dtype::F32 => 2e-5,
                    Dtype::F64 => 1e-13,
                    _ => 0.0,
                } * expected.iter().fold(0.0, |most, x| x.abs().max(most));
                let wrong = found.iter().zip(&expected).find(|(x, y)| x.is_nan() || (*x - *y).abs() > tolerance);
                assert_eq!(
                    wrong, None,
                    "{} of {}, batched {}, program {program}",
                    buffer.name, buffer.ty, self.batched
                );
            }
        }
    }

    /// The real numbers that a result is made of.
    fn numbers(&self, backend: &mut dyn Backend, id: BufferId) -> Vec<f64> {
        let Buffer { ty, .. } = &self.buffers[id.0];
        let mut bytes = vec![0; ty.bytes()];
        backend.read(id, &mut bytes).unwrap();
        let is_unspecified = |at: usize| self.lower.contains(&id) && at % ty.shape[1] < at / ty.shape[1] % ty.shape[1];
        let elements = bytes.chunks(ty.dtype.bytes()).enumerate().filter(|(at, _)| !is_unspecified(*at));
        let parts = elements.flat_map(|(_, element)| element.chunks(ty.dtype.real().bytes()));
        let number = |part| match ty.dtype.real() {
            Dtype::I32 => bytemuck::pod_read_unaligned::<i32>(part).into(),
            Dtype::F16 => bytemuck::pod_read_unaligned::<f16>(part).into(),
            Dtype::F32 => bytemuck::pod_read_unaligned::<f32>(part).into(),
            _ => bytemuck::pod_read_unaligned::<f64>(part),
        };
        parts.map(number).collect()
    }
}

fn generate(Buffer { ty, .. }: &Buffer, values: Values, seed: u64) -> Vec<u8> {
    let (mut random, n, mut bytes) = (rand_pcg::Pcg64::seed_from_u64(seed), ty.shape[1], Vec::new());
    let shift = if matches!(values, Values::Rotated) { 3 } else { 0 };
    for at in 0..ty.elements() {
        for is_real in [true, false].into_iter().take(1 + usize::from(ty.dtype.is_complex())) {
            let x: f64 = match (values, at % n == (at / n + shift) % n) {
                (Values::Random, _) => random.random_range(-1.0..1.0),
                (Values::Dominant | Values::Rotated, false) => random.random_range(-1.0..1.0) / n as f64,
                (Values::Dominant | Values::Rotated, true) if is_real => random.random_range(2.0..3.0),
                (Values::Identity, true) if is_real => 1.0,
                _ => 0.0,
            };
            match ty.dtype.real() {
                Dtype::F16 => bytes.extend(f16::from_f64(x).to_ne_bytes()),
                Dtype::F32 => bytes.extend((x as f32).to_ne_bytes()),
                _ => bytes.extend(x.to_ne_bytes()),
            }
        }
    }
    bytes
}

fn in_every_form(dtypes: &[Dtype], add: impl Fn(&mut Branches)) {
    let (_shared, gpu) = (crate::share_gpu(), cuda::Gpu::open(0).unwrap());
    for &dtype in dtypes {
        for (items, batched) in [(3, true), (2, false), (1, true)] {
            let mut branches = Branches::new(dtype, items, batched);
            add(&mut branches);
            branches.check(&gpu);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gemm() {
    in_every_form(&[&FACTORABLE[..], &[Dtype::F16]].concat(), |branches| {
        for sizes in [[33, 20, 300], [17, 1, 9]] {
            for a in [Rows, Columns, Shared] {
                for b in [Rows, Columns, Shared] {
                    [Rows, Columns].into_iter().for_each(|c| branches.product(sizes, [a, b, c]));
                }
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn getrf() {
    in_every_form(&FACTORABLE, |branches| {
        [[1, 1], [40, 40], [50, 20], [20, 50]].into_iter().for_each(|shape| branches.getrf(shape));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn potrf() {
    in_every_form(&FACTORABLE, |branches| [1, 40, 300].into_iter().for_each(|n| branches.potrf(n)));
}

#[test]
#[ignore = "needs a GPU"]
fn trsm_and_trsv() {
    in_every_form(&FACTORABLE, |branches| {
        for (shape, unit) in [([70, 5], false), ([70, 1], false), ([9, 12], true), ([9, 1], true)] {
            for stored in [Rows, Columns, Shared].into_iter().flat_map(|a| [[a, Rows], [a, Columns]]) {
                [Uplo::Lower, Uplo::Upper].into_iter().for_each(|uplo| branches.solve(shape, stored, uplo, unit));
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn batches_and_right_hand_sides_past_the_limits_of_a_grid() {
    let (_shared, gpu) = (crate::share_gpu(), cuda::Gpu::open(0).unwrap());
    let mut many = Branches::new(Dtype::F64, 140_000, true);
    many.product([2, 3, 4], [Rows, Columns, Rows]);
    many.getrf([3, 3]);
    many.potrf(3);
    many.solve([3, 2], [Rows, Columns], Uplo::Upper, false);
    many.check(&gpu);
    for batched in [true, false] {
        let mut wide = Branches::new(Dtype::F64, 2, batched);
        [Rows, Columns].into_iter().for_each(|x| wide.solve([2, 600_000], [Rows, x], Uplo::Lower, false));
        wide.check(&gpu);
    }
}
