//! Evaluates a formula over a run of elements, one term at a time.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use num_complex::Complex64;
use planner::schedule::{Formula, Term};
use planner::{Affine, Dtype, Function, Variable};

use super::functions::{self, Run};
use super::memory::{Elements, Memory, Offsets, Region, transfer};
use super::scope::{Address, LINE_BYTES, Scope};
use super::tiling::{Pattern, Tiling};

/// The most elements in a run: enough to hide the cost of choosing what to do, and few enough to stay in the cache.
pub const RUN: usize = 1024;
/// The size of a register, which holds a run of any dtype.
pub const REGISTER_BYTES: usize = RUN * Dtype::Cf64.bytes();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES]);

/// A run of values, row after row.
#[derive(Default)]
pub struct Register(Box<[Line]>);

impl Register {
    pub fn new() -> Self {
        Self(bytemuck::zeroed_slice_box(REGISTER_BYTES / LINE_BYTES))
    }

    pub fn get(&self, dtype: Dtype, count: usize) -> &[u8] {
        &cast_slice(&self.0)[..count * dtype.bytes()]
    }

    pub fn get_mut(&mut self, dtype: Dtype, count: usize) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.0)[..count * dtype.bytes()]
    }

    fn elements(&mut self, lanes: usize) -> Elements<'_> {
        let region = Region::from(cast_slice_mut(&mut self.0));
        Elements { region, first: 0, offsets: [Offsets::Step(lanes as i64), Offsets::Step(1)] }
    }
}

/// One thread's place in the work, and the registers that it works in.
pub struct Evaluator {
    /// The corner of the run, along each axis.
    pub position: Vec<usize>,
    /// The run's rows and lanes.
    pub shape: [usize; 2],
    /// Where its team's frame begins in memory.
    pub frame: usize,
    pub registers: Vec<Register>,
    /// The values of an index.
    indices: Box<[i64]>,
}

/// An address, or another index, over the rows and lanes of a run.
pub struct Access {
    address: Address,
    patterns: [Pattern; 2],
    /// The register, dtype and coefficient of each dynamic part.
    dynamic: Vec<(usize, Dtype, i64)>,
}

enum Instruction {
    Constant(Complex64),
    Index(Access),
    Clamp { index: Access, length: i64 },
    Digit { index: Access, divisor: i64, length: i64 },
    Load(Access),
    Apply(Function, Vec<(usize, Dtype)>),
}

/// A compiled formula.
pub struct Code {
    instructions: Vec<(usize, Dtype, Instruction)>,
    /// How many registers it uses.
    pub registers: usize,
    /// The register that it leaves its value in.
    pub result: usize,
    pub dtype: Dtype,
}

impl Code {
    /// Compiles a formula for runs of these rows and lanes, with the place that its value goes to.
    pub fn new(scope: &Scope, formula: &Formula, target: Address, [rows, lanes]: [&Tiling; 2]) -> (Self, Access) {
        let shape = [scope.batch, &formula.shape].concat();
        let access = |mut address: Address, assigned: &[usize]| {
            // An axis of length 1 is in no tiling, so its position is never set.
            address.offset.parts.retain(|part| !matches!(part.0, Variable::Axis(axis) if shape[axis] == 1));
            let mut across = address.offset.clone();
            if address.in_frame {
                across = across.plus(1, &scope.groups.lane());
            }
            let lanes = if scope.groups.size > 1 { &scope.groups } else { lanes };
            let dynamic =
                dynamic(&address.offset).map(|(term, factor)| (assigned[term], formula.terms[term].0, factor));
            Access {
                patterns: [rows.pattern(&address.offset), lanes.pattern(&across)],
                dynamic: dynamic.collect(),
                address,
            }
        };

        let mut last_use: Vec<_> = (0..formula.terms.len()).collect();
        for (user, (_, term)) in formula.terms.iter().enumerate() {
            uses(term).into_iter().for_each(|used| last_use[used] = user);
        }
        dynamic(&target.offset).for_each(|(term, _)| last_use[term] = usize::MAX);

        let (mut instructions, mut assigned, mut free, mut registers) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for (user, (dtype, term)) in formula.terms.iter().enumerate() {
            let index = |index: &Affine| access(Address { offset: index.clone(), ..Address::default() }, &assigned);
            let instruction = match term {
                Term::Constant(value) => Instruction::Constant(Complex64::new(value.re(), value.im())),
                Term::Index(affine) => Instruction::Index(index(affine)),
                Term::Clamp { index: affine, length } => {
                    Instruction::Clamp { index: index(affine), length: *length as i64 }
                }
                Term::Digit { index: affine, divisor, length } => {
                    Instruction::Digit { index: index(affine), divisor: *divisor as i64, length: *length as i64 }
                }
                Term::Load(place, affines) => Instruction::Load(access(scope.address(*place, affines), &assigned)),
                Term::Apply(function, operands) => Instruction::Apply(
                    *function,
                    operands.iter().map(|&term| (assigned[term], formula.terms[term].0)).collect(),
                ),
            };
            assigned.push(free.pop().unwrap_or(registers));
            registers = registers.max(assigned[user] + 1);
            instructions.push((assigned[user], *dtype, instruction));
            for used in uses(term) {
                if last_use[used] == user {
                    last_use[used] = usize::MAX;
                    free.push(assigned[used]);
                }
            }
        }
        let result = assigned[assigned.len() - 1];
        (Self { instructions, registers, result, dtype: formula.dtype() }, access(target, &assigned))
    }
}

fn dynamic(index: &Affine) -> impl Iterator<Item = (usize, i64)> {
    index.parts.iter().filter_map(|&(variable, factor)| match variable {
        Variable::Dynamic(term) => Some((term, factor)),
        Variable::Axis(_) => None,
    })
}

/// The earlier terms that a term reads.
fn uses(term: &Term) -> Vec<usize> {
    let indices = match term {
        Term::Constant(_) => &[],
        Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => std::slice::from_ref(index),
        Term::Load(_, indices) => &indices[..],
        Term::Apply(_, operands) => return operands.clone(),
    };
    indices.iter().flat_map(dynamic).map(|(term, _)| term).collect()
}

impl Evaluator {
    pub fn new(rank: usize, registers: usize) -> Self {
        let registers = std::iter::repeat_with(Register::new).take(registers).collect();
        Self { position: vec![0; rank], shape: [0; 2], frame: 0, registers, indices: vec![0; RUN].into() }
    }

    /// The number of elements in the run.
    pub fn count(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Leaves a formula's value in its result register.
    pub fn evaluate(&mut self, memory: &Memory, code: &Code) {
        let count = self.count();
        for &(target, dtype, ref instruction) in &code.instructions {
            let mut register = std::mem::take(&mut self.registers[target]);
            let result = register.get_mut(dtype, count);
            let mut from_indices = |indices: &mut [i64]| {
                let run = Run { operands: [cast_slice(indices), &[], &[]], result };
                functions::apply(Function::Cast, Dtype::I64, dtype, run);
            };
            match instruction {
                Instruction::Constant(value) => functions::fill(dtype, result, *value),
                Instruction::Index(index) => from_indices(self.indices(index)),
                Instruction::Clamp { index, length } => {
                    let indices = self.indices(index);
                    indices.iter_mut().for_each(|index| *index = (*index).min(length - 1).max(0));
                    from_indices(indices);
                }
                Instruction::Digit { index, divisor, length } => {
                    let indices = self.indices(index);
                    indices.iter_mut().for_each(|index| *index = *index / divisor % length);
                    from_indices(indices);
                }
                Instruction::Load(access) => {
                    let (from, shape) = self.locate(memory, access);
                    transfer(dtype.bytes(), register.elements(shape[1]), from, shape);
                }
                Instruction::Apply(function, sources) => {
                    let get = |&(register, dtype): &(usize, Dtype)| self.registers[register].get(dtype, count);
                    let operands = [0, 1, 2].map(|operand| sources.get(operand).map_or(&[][..], get));
                    functions::apply(*function, sources[sources.len() - 1].1, dtype, Run { operands, result });
                }
            }
            self.registers[target] = register;
        }
    }

    /// Evaluates a formula into memory. A plain load goes there directly.
    pub fn copy(&mut self, memory: &Memory, code: &Code, target: &Access) {
        match &code.instructions[..] {
            [(_, dtype, Instruction::Load(source))] if target.dynamic.is_empty() => {
                transfer(dtype.bytes(), self.strided(memory, target), self.strided(memory, source), self.shape);
            }
            _ => {
                self.evaluate(memory, code);
                self.store(memory, code.result, target);
            }
        }
    }

    /// Copies a register into memory.
    pub fn store(&mut self, memory: &Memory, source: usize, target: &Access) {
        // The register may be a part of the target's index, so that is found first.
        if !target.dynamic.is_empty() {
            self.indices(target);
        }
        let mut register = std::mem::take(&mut self.registers[source]);
        let (to, shape) = self.located(memory, target);
        transfer(target.address.width, to, register.elements(shape[1]), shape);
        self.registers[source] = register;
    }

    fn locate<'a>(&'a mut self, memory: &'a Memory, access: &'a Access) -> (Elements<'a>, [usize; 2]) {
        if !access.dynamic.is_empty() {
            self.indices(access);
        }
        self.located(memory, access)
    }

    /// Where the run's elements lie, and its shape for copying. The indices of a dynamic access must have been found.
    fn located<'a>(&'a self, memory: &'a Memory, access: &'a Access) -> (Elements<'a>, [usize; 2]) {
        if access.dynamic.is_empty() {
            return (self.strided(memory, access), self.shape);
        }
        let offsets = [Offsets::Step(0), Offsets::Table(&self.indices)];
        (Elements { region: memory.region(), first: 0, offsets }, [1, self.count()])
    }

    fn strided<'a>(&self, memory: &'a Memory, access: &'a Access) -> Elements<'a> {
        let first = access.address.at(&self.position, self.frame);
        Elements { region: memory.region(), first, offsets: access.patterns.each_ref().map(Pattern::offsets) }
    }

    /// The value of an index at each element of the run.
    pub fn indices(&mut self, access: &Access) -> &mut [i64] {
        let (first, count) = (access.address.at(&self.position, self.frame), self.count());
        let ([rows, lanes], indices) = (access.patterns.each_ref().map(Pattern::offsets), &mut self.indices[..count]);
        for (row, indices) in indices.chunks_exact_mut(self.shape[1]).enumerate() {
            let first = first.wrapping_add(rows.at(row));
            indices.iter_mut().enumerate().for_each(|(lane, index)| *index = first.wrapping_add(lanes.at(lane)));
        }
        for &(register, dtype, factor) in &access.dynamic {
            functions::add_multiple(indices, factor, dtype, self.registers[register].get(dtype, count));
        }
        indices
    }
}
