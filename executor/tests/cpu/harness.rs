//! Builds and runs schedules, and holds arrays of any dtype as complex numbers.

use bytemuck::{bytes_of, pod_read_unaligned as read};
use executor::backend::Backend;
use executor::{Complex32, Complex64, f16};
use planner::schedule::{Engine, Formula, Kernel, Launch, Memory, Part, Place, Program, Schedule, Stage, Term};
use planner::{Action, Affine, Buffer, BufferId, Dtype, Home, Signature, Step, Target, Type, Verified, count};
use rand::{RngExt, SeedableRng};

pub const FLOATS: [Dtype; 4] = [Dtype::F32, Dtype::F64, Dtype::Cf32, Dtype::Cf64];
/// Items go one at a time in the first, and interleaved, with a group to spare, in the second.
pub const BATCHES: [usize; 2] = [3, 19];

/// A row-major array.
#[derive(Clone, Debug)]
pub struct Array {
    pub ty: Type,
    pub values: Vec<Complex64>,
}

impl Array {
    /// The values are rounded to the dtype.
    pub fn new<V: Into<Complex64>>(dtype: Dtype, shape: &[usize], values: impl IntoIterator<Item = V>) -> Self {
        let values: Vec<_> = values.into_iter().map(Into::into).collect();
        assert_eq!(values.len(), count(shape));
        let ty = Type::new(dtype, shape);
        Self::from_bytes(ty.clone(), &Self { ty, values }.bytes())
    }

    pub fn random(dtype: Dtype, shape: &[usize]) -> Self {
        let mut rng = rand_pcg::Pcg64::seed_from_u64(count(shape) as u64);
        let mut part = || rng.random_range(-1.0..1.0);
        Self::new(dtype, shape, (0..count(shape)).map(|_| Complex64::new(part(), part())))
    }

    /// `shape[0]` matrices.
    pub fn from_fn(dtype: Dtype, shape: [usize; 3], entry: impl Fn(usize, usize, usize) -> Complex64) -> Self {
        let [_, m, n] = shape;
        Self::new(dtype, &shape, (0..count(&shape)).map(|at| entry(at / (m * n), at / n % m, at % n)))
    }

    pub fn identity(items: usize, n: usize) -> Self {
        Self::from_fn(Dtype::F64, [items, n, n], |_, i, j| f64::from(i == j).into())
    }

    pub fn shape(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.ty.shape.get(axis).copied().unwrap_or(1))
    }

    pub fn at(&self, item: usize, i: usize, j: usize) -> Complex64 {
        let [_, m, n] = self.shape();
        self.values[(item * m + i) * n + j]
    }

    pub fn item(&self, item: usize) -> &[Complex64] {
        let [_, m, n] = self.shape();
        &self.values[item * m * n..][..m * n]
    }

    pub fn reals(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.re).collect()
    }

    pub fn map(&self, entry: impl Fn(usize, usize, usize, Complex64) -> Complex64) -> Self {
        Self::from_fn(self.ty.dtype, self.shape(), |item, i, j| entry(item, i, j, self.at(item, i, j)))
    }

    pub fn adjoint(&self) -> Self {
        let [items, m, n] = self.shape();
        Self::from_fn(self.ty.dtype, [items, n, m], |item, i, j| self.at(item, j, i).conj())
    }

    /// In double precision.
    pub fn times(&self, other: &Self) -> Self {
        let ([items, m, inner], n) = (self.shape(), other.shape()[2]);
        let dot = |item, i, j| (0..inner).map(|k| self.at(item, i, k) * other.at(item, k, j)).sum();
        Self::from_fn(Dtype::Cf64, [items, m, n], dot)
    }

    pub fn largest(&self, item: usize) -> f64 {
        self.item(item).iter().fold(0.0, |size, value| value.norm().max(size))
    }

    /// Each item is within `tolerance` of the largest entry that it should have.
    #[track_caller]
    pub fn assert_close(&self, want: &Self, tolerance: f64) {
        assert_eq!(self.shape(), want.shape());
        for item in 0..self.shape()[0] {
            let allowed = tolerance * want.largest(item);
            for (got, wanted) in self.item(item).iter().zip(want.item(item)) {
                assert!(
                    (got - wanted).norm() <= allowed,
                    "item {item} of {}: {got} is not {wanted} ± {allowed:e}",
                    want.ty
                );
            }
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &z in &self.values {
            match self.ty.dtype {
                Dtype::Bool => bytes.push(z.re as u8),
                Dtype::I32 => bytes.extend((z.re as i32).to_ne_bytes()),
                Dtype::I64 => bytes.extend((z.re as i64).to_ne_bytes()),
                Dtype::F16 => bytes.extend(f16::from_f64(z.re).to_ne_bytes()),
                Dtype::F32 => bytes.extend((z.re as f32).to_ne_bytes()),
                Dtype::F64 => bytes.extend(z.re.to_ne_bytes()),
                Dtype::Cf32 => bytes.extend(bytes_of(&Complex32::new(z.re as f32, z.im as f32))),
                Dtype::Cf64 => bytes.extend(bytes_of(&z)),
            }
        }
        bytes
    }

    fn from_bytes(ty: Type, bytes: &[u8]) -> Self {
        let values = bytes.chunks(ty.dtype.bytes()).map(|bytes| match ty.dtype {
            Dtype::Bool => f64::from(bytes[0]).into(),
            Dtype::I32 => f64::from(read::<i32>(bytes)).into(),
            Dtype::I64 => (read::<i64>(bytes) as f64).into(),
            Dtype::F16 => f64::from(read::<f16>(bytes)).into(),
            Dtype::F32 => f64::from(read::<f32>(bytes)).into(),
            Dtype::F64 => read::<f64>(bytes).into(),
            Dtype::Cf32 => Complex64::new(read::<f32>(&bytes[..4]).into(), read::<f32>(&bytes[4..]).into()),
            Dtype::Cf64 => read(bytes),
        });
        Self { values: values.collect(), ty }
    }
}

pub fn epsilon(dtype: Dtype) -> f64 {
    if dtype.real() == Dtype::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}

pub fn stage(action: Action, operands: Vec<Formula>, results: impl IntoIterator<Item = Place>) -> Stage {
    Stage { action, operands, results: results.into_iter().map(Some).collect(), window: None }
}

/// A schedule of one program, under construction.
#[derive(Default)]
pub struct Builder {
    pub buffers: Vec<Buffer>,
    /// All the launches in one part, if it is left empty.
    pub parts: Vec<Part>,
    contents: Vec<(BufferId, Vec<u8>)>,
    launches: Vec<Launch>,
}

impl Builder {
    pub fn buffer(&mut self, ty: Type, home: Home) -> BufferId {
        self.buffers.push(Buffer::dense("buffer", ty, home));
        BufferId(self.buffers.len() - 1)
    }

    pub fn input(&mut self, array: &Array) -> Place {
        let id = self.buffer(array.ty.clone(), Home::Input);
        self.contents.push((id, array.bytes()));
        Place::Buffer(id)
    }

    pub fn output(&mut self, dtype: Dtype, shape: &[usize]) -> Place {
        Place::Buffer(self.buffer(Type::new(dtype, shape), Home::Output))
    }

    /// The whole of a buffer, as an operand of a kernel with this many batch axes.
    pub fn load(&self, place: Place, batch_rank: usize) -> Formula {
        let Type { dtype, shape } = &self.buffers[place.buffer().unwrap().0].ty;
        Formula {
            shape: shape[batch_rank..].to_vec(),
            terms: vec![(*dtype, Term::Load(place, Affine::identity(shape)))],
        }
    }

    pub fn launch(&mut self, batch: &[usize], tiles: Vec<Type>, stages: Vec<Stage>) {
        let kernel = Kernel { batch: batch.to_vec(), tiles, stages };
        self.launches.push(Launch {
            steps: vec![],
            after: vec![],
            kernel,
            engine: Engine::Host,
            scratch: None,
            skip: None,
        });
    }

    pub fn schedule(&self) -> Verified {
        let inputs: Vec<_> = self.contents.iter().map(|(id, _)| *id).collect();
        let signature = Signature { reads: inputs.clone(), carries: inputs, ..Signature::default() };
        let parts =
            if self.parts.is_empty() { vec![Part::Launches(0..self.launches.len())] } else { self.parts.clone() };
        let schedule = Schedule {
            target: Target::Cpu,
            buffers: self.buffers.clone(),
            overwrites: vec![],
            steps: vec![Step { name: "step".into(), batch: vec![], definite: false }; 2],
            programs: vec![Program { signature, launches: self.launches.clone(), parts }],
            memory: Memory { workspace: 512, ..Memory::default() },
        };
        planner::verify(schedule).unwrap()
    }

    /// Replays once.
    pub fn run(&self) -> Box<dyn Backend> {
        let mut backend = executor::cpu::prepare(&self.schedule()).unwrap();
        self.contents.iter().for_each(|(id, bytes)| backend.write(*id, bytes).unwrap());
        backend.fill_arena(0xff).unwrap();
        backend.replay(0).unwrap();
        backend
    }

    /// A dense buffer's elements, in the order of memory.
    pub fn read(&self, backend: &mut dyn Backend, place: Place) -> Array {
        let id = place.buffer().unwrap();
        let mut bytes = vec![0; self.buffers[id.0].bytes()];
        backend.read(id, &mut bytes).unwrap();
        Array::from_bytes(self.buffers[id.0].ty.clone(), &bytes)
    }

    pub fn result(&self, place: Place) -> Array {
        self.read(&mut *self.run(), place)
    }
}

/// Every result of one action on whole arrays.
pub fn perform<const N: usize>(action: Action, operands: &[&Array]) -> [Array; N] {
    let (mut builder, shape) = (Builder::default(), &operands[0].ty.shape);
    let batch = &shape[..shape.len() - action.item_rank()];
    let inputs: Vec<_> = operands.iter().map(|operand| builder.input(operand)).collect();
    let types = action.results(&operands.iter().map(|operand| &operand.ty).collect::<Vec<_>>()).unwrap();
    let outputs: Vec<_> = types.iter().map(|ty| builder.output(ty.dtype, &ty.shape)).collect();
    let loads = inputs.iter().map(|&input| builder.load(input, batch.len())).collect();
    builder.launch(batch, vec![], vec![stage(action, loads, outputs.clone())]);
    let mut backend = builder.run();
    outputs.iter().map(|&output| builder.read(&mut *backend, output)).collect::<Vec<_>>().try_into().unwrap()
}
