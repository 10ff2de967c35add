//! Support for the tests that span the planner and the executor: one plan on several machines, compared.

mod emulator;

use emulator::Emulator;
use executor::backend::{Backend, Status};
use executor::{Array, Device, Plan, cpu, cuda};
use planner::{Buffer, BufferId, Dtype, Gpu, Home, Options, Target, Verified};

/// The dtypes that factorizations take.
pub const FLOATS: [Dtype; 4] = [Dtype::F32, Dtype::F64, Dtype::Cf32, Dtype::Cf64];

/// Something that can run a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// The CPU back end.
    Cpu,
    /// The CPU back end, on the schedule for an H100. This covers what the planner makes of vendors' calls.
    CpuForGpu,
    /// The kernels' source for an H100, on the host.
    Emulator,
    /// The same, for a GPU of one multiprocessor, which gives a small batch the teams of a large one.
    BusyEmulator,
    /// The same, for a GPU of eight, which shares out a matrix of modest size as an H100 does a huge one.
    SmallEmulator,
    /// The first GPU.
    Gpu,
}

/// What one replay of the entry `main` left.
#[derive(Debug)]
pub struct Outcome {
    /// The outputs and carried inputs.
    pub arrays: Vec<(String, Array)>,
    /// The first failure.
    pub status: Option<Status>,
}

impl Outcome {
    /// An output or carried input.
    pub fn array(&self, name: &str) -> &Array {
        &self.arrays.iter().find(|(found, _)| found == name).unwrap_or_else(|| panic!("no array `{name}`")).1
    }

    /// Asserts the same failure, the same integers and NaNs, and floats within `epsilons` of each array's largest.
    pub fn assert_close(&self, expected: &Self, epsilons: f64, context: &str) {
        assert_eq!(self.status, expected.status, "{context}");
        for ((name, found), (_, expected)) in self.arrays.iter().zip(&expected.arrays) {
            // A double-precision result, such as a log-determinant, is no better than the least precise in the plan.
            let epsilon = self.arrays.iter().map(|(_, array)| epsilon(array.ty().dtype)).fold(0.0, f64::max);
            let largest = expected.values().map(|x| x.norm()).filter(|x| x.is_finite()).fold(0.0, f64::max);
            let allowed = if found.ty().dtype.is_float() { epsilons * epsilon * largest } else { 0.0 };
            for (at, (x, y)) in found.values().zip(expected.values()).enumerate() {
                let agrees = x == y || (x.is_nan() && y.is_nan()) || (x - y).norm() <= allowed;
                assert!(agrees, "element {at} of {name}, {}, is {x} and not {y}: {context}", found.ty());
            }
        }
    }
}

fn epsilon(dtype: Dtype) -> f64 {
    match dtype.real() {
        Dtype::F16 => 0.5_f64.powi(10),
        Dtype::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

impl Machine {
    /// The plan's schedule for this machine.
    pub fn schedule(self, plan: &Plan, options: &Options) -> Verified {
        let (model, h100) = (plan.model().unwrap_or_else(|error| panic!("{error}")), Gpu::typical(90).unwrap());
        let target = match self {
            Self::Cpu => Target::Cpu,
            Self::CpuForGpu | Self::Emulator => Target::Cuda(h100),
            Self::BusyEmulator => Target::Cuda(Gpu { multiprocessors: 1, ..h100 }),
            Self::SmallEmulator => Target::Cuda(Gpu { multiprocessors: 8, ..h100 }),
            Self::Gpu => return cuda::Gpu::open(0).unwrap().schedule(&model, options).unwrap(),
        };
        planner::schedule(&model, &target, options).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Replays `main` once, from the plan's own inputs, over an arena of NaN.
    pub fn run(self, plan: &Plan, options: &Options) -> Outcome {
        self.run_after(plan, options, Vec::new())
    }

    /// The same, after writing these bytes to buffers.
    pub fn run_after(self, plan: &Plan, options: &Options, writes: Vec<(BufferId, Vec<u8>)>) -> Outcome {
        let (schedule, mut source) = (self.schedule(plan, options), plan.prepare(&Device::Cpu).unwrap());
        let main = schedule.programs.iter().position(|program| program.signature.name == "main").unwrap();
        let signature = &schedule.programs[main].signature;
        let inputs = schedule.buffers.iter().enumerate().filter(|(_, buffer)| buffer.home == Home::Input);
        let inputs =
            inputs.map(|(id, buffer)| (BufferId(id), laid_out(buffer, &source.read_array(&buffer.name).unwrap())));
        let inputs = inputs.chain(writes);
        let results = signature.outputs.iter().chain(&signature.carries);
        let mut results: Vec<_> = results.map(|&id| (id, vec![0; schedule.buffers[id.0].bytes()])).collect();

        let status = if let Self::Emulator | Self::BusyEmulator | Self::SmallEmulator = self {
            let mut emulator = Emulator::new(&schedule, main);
            inputs.for_each(|(id, bytes)| emulator.bytes(id).copy_from_slice(&bytes));
            let status = emulator.replay();
            results.iter_mut().for_each(|(id, bytes)| bytes.copy_from_slice(emulator.bytes(*id)));
            status
        } else {
            let mut backend: Box<dyn Backend> = match self {
                Self::Gpu => Box::new(
                    cuda::Gpu::open(0).unwrap().prepare(&schedule, &cuda::compile(&schedule).unwrap()).unwrap(),
                ),
                _ => cpu::prepare(&schedule).unwrap(),
            };
            inputs.for_each(|(id, bytes)| backend.write(id, &bytes).unwrap());
            backend.fill_arena(0xff).unwrap();
            backend.replay(main).unwrap();
            results.iter_mut().for_each(|(id, bytes)| backend.read(*id, bytes).unwrap());
            backend.take_status().unwrap()
        };
        let named = |(id, bytes): &(BufferId, Vec<u8>)| {
            (schedule.buffers[id.0].name.clone(), dense(&schedule.buffers[id.0], bytes))
        };
        Outcome { arrays: results.iter().map(named).collect(), status }
    }

    /// Asserts that this machine gives what the CPU does with no rewrite, fusion or reuse, and returns that.
    pub fn check(self, plan: &Plan, options: &Options, epsilons: f64, context: &str) -> Outcome {
        let plain = Options { rewrite: false, fuse: false, reuse: false, ..Options::default() };
        let found = self.run(plan, options);
        found.assert_close(&Self::Cpu.run(plan, &plain), epsilons, &format!("{self:?}, {context}"));
        found
    }
}

/// A plan's text at some sizes.
pub fn plan(text: &str, dtype: Dtype, sizes: &[(&str, usize)]) -> Plan {
    let mut plan = Plan::parse(text).unwrap_or_else(|error| panic!("{error}"));
    sizes.iter().for_each(|&(name, value)| _ = plan.size(name, value));
    plan.dtype(dtype);
    plan
}

/// The text of a plan in `plans/`.
pub fn example(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/../plans/{name}.ron",
        std::env::var("CARGO_MANIFEST_DIR").as_deref().unwrap_or("tests")
    ))
    .unwrap()
}

/// The distance of each element of a shape from the first, in row-major order.
fn offsets(shape: &[usize], strides: &[i64]) -> Vec<isize> {
    shape.iter().zip(strides).fold(vec![0], |outer, (&length, &stride)| {
        outer.iter().flat_map(|start| (0..length as isize).map(move |at| start + at * stride as isize)).collect()
    })
}

/// The bytes of each of a buffer's elements.
fn elements(buffer: &Buffer) -> impl Iterator<Item = std::ops::Range<usize>> {
    let (origin, size) = (buffer.origin_bytes(), buffer.ty.dtype.bytes());
    let starts = offsets(&buffer.ty.shape, &buffer.layout.strides).into_iter();
    starts.map(move |offset| origin.wrapping_add_signed(offset * size as isize)).map(move |start| start..start + size)
}

fn laid_out(buffer: &Buffer, array: &Array) -> Vec<u8> {
    let mut bytes = vec![0xff; buffer.bytes()];
    elements(buffer)
        .zip(array.bytes().chunks(buffer.ty.dtype.bytes()))
        .for_each(|(place, element)| bytes[place].copy_from_slice(element));
    bytes
}

fn dense(buffer: &Buffer, bytes: &[u8]) -> Array {
    Array::from_bytes(buffer.ty.clone(), &elements(buffer).flat_map(|place| &bytes[place]).copied().collect::<Vec<_>>())
        .unwrap()
}

/// Declares a module of tests for each `fn name(Machine)`: one on each machine listed, and an ignored one on the GPU.
#[macro_export]
macro_rules! on_machines {
    ($($name:ident: $($test:ident = $machine:ident),*;)*) => {$(
        mod $name {
            $(#[test]
            fn $test() {
                super::$name($crate::Machine::$machine);
            })*

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$name($crate::Machine::Gpu);
            }
        }
    )*};
}
