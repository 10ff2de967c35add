//! Evaluates a compiled formula over a run of elements, one instruction at a time.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use planner::{Dtype, Function};

use super::formula::{Access, Code, EVERYWHERE, Instruction, Value, Varies};
use super::functions::{self, Run};
use super::memory::{Elements, Memory, Offsets, Region, transfer};
use super::scope::LINE_BYTES;

/// The most elements in a run: enough to hide the cost of choosing what to do, and few enough to stay in the cache.
pub const RUN: usize = 1024;
/// The size of a register, which holds a run of any dtype.
pub const REGISTER_BYTES: usize = RUN * Dtype::Cf64.bytes();

/// What varies with the row alone, and with the lane alone.
const ALONG: [Varies; 2] = [[true, false], [false, true]];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES]);

/// A run of values, row after row.
#[derive(Default)]
pub struct Register(Box<[Line]>);

impl Register {
    pub fn get(&self, dtype: Dtype, count: usize) -> &[u8] {
        &cast_slice(&self.0)[..count * dtype.bytes()]
    }

    pub fn get_mut(&mut self, dtype: Dtype, count: usize) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.0)[..count * dtype.bytes()]
    }

    /// Its values, if they vary in this way, over rows of this many lanes.
    fn elements(&mut self, varies: Varies, lanes: usize) -> Elements<'_> {
        let steps = [i64::from(varies[0]) * if varies[1] { lanes as i64 } else { 1 }, varies[1].into()];
        Elements { region: Region::from(cast_slice_mut(&mut self.0)), first: 0, offsets: steps.map(Offsets::Step) }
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
    /// The offsets of rows and of lanes, where they are known only at run time.
    tables: [Box<[i64]>; 2],
    /// The values of an index.
    indices: Box<[i64]>,
}

impl Evaluator {
    pub fn new(rank: usize, registers: usize) -> Self {
        let registers = (0..registers).map(|_| Register(bytemuck::zeroed_slice_box(REGISTER_BYTES / LINE_BYTES)));
        let [rows, lanes, indices] = [(); 3].map(|()| vec![0; RUN].into());
        Self {
            position: vec![0; rank],
            shape: [0; 2],
            frame: 0,
            registers: registers.collect(),
            tables: [rows, lanes],
            indices,
        }
    }

    /// The rows and lanes that are computed of what varies in this way.
    fn shape_of(&self, varies: Varies) -> [usize; 2] {
        [0, 1].map(|side| if varies[side] { self.shape[side] } else { 1 })
    }

    /// Leaves a formula's value in its result register.
    pub fn evaluate(&mut self, memory: &Memory, code: &Code) {
        for &(Value { register: target, dtype, varies }, ref instruction) in &code.instructions {
            let (mut register, shape) = (std::mem::take(&mut self.registers[target]), self.shape_of(varies));
            let count = shape[0] * shape[1];
            let result = register.get_mut(dtype, count);
            let mut from_indices = |indices: &mut [i64]| {
                let run = Run { operands: [cast_slice(indices), &[], &[]], result };
                functions::apply(Function::Cast, Dtype::I64, dtype, run);
            };
            match *instruction {
                Instruction::Constant(value) => functions::fill(dtype, result, value),
                Instruction::Index(ref index) => from_indices(self.indices(index, shape)),
                Instruction::Clamp { ref index, length } => {
                    let indices = self.indices(index, shape);
                    indices.iter_mut().for_each(|index| *index = (*index).min(length - 1).max(0));
                    from_indices(indices);
                }
                Instruction::Digit { ref index, divisor, length } => {
                    let indices = self.indices(index, shape);
                    indices.iter_mut().for_each(|index| *index = *index / divisor % length);
                    from_indices(indices);
                }
                Instruction::Load(ref access) => {
                    let first = self.resolve(access, shape);
                    let (from, shape) = self.locate(memory, access, first, shape);
                    transfer(dtype.bytes(), register.elements(EVERYWHERE, shape[1]), from, shape);
                }
                Instruction::Apply(function, ref sources) => {
                    let get = |value: &Value| self.registers[value.register].get(value.dtype, count);
                    let operands = [0, 1, 2].map(|operand| sources.get(operand).map_or(&[][..], get));
                    functions::apply(function, sources[sources.len() - 1].dtype, dtype, Run { operands, result });
                }
                Instruction::Spread(source) => {
                    let from = self.registers[source.register].elements(source.varies, shape[1]);
                    transfer(dtype.bytes(), register.elements(EVERYWHERE, shape[1]), from, shape);
                }
            }
            self.registers[target] = register;
        }
    }

    /// Evaluates a formula into its target. A plain load goes there directly.
    pub fn copy(&mut self, memory: &Memory, code: &Code) {
        if let ([(value, Instruction::Load(source))], []) = (&code.instructions[..], &code.target.dynamic[..]) {
            let [to, from] = [&code.target, source]
                .map(|access| self.locate(memory, access, access.address.at(&self.position, self.frame), self.shape).0);
            transfer(value.dtype.bytes(), to, from, self.shape);
        } else {
            self.evaluate(memory, code);
            self.store(memory, code.result.register, &code.target);
        }
    }

    /// Copies a register into memory.
    pub fn store(&mut self, memory: &Memory, source: usize, target: &Access) {
        let first = self.resolve(target, self.shape);
        let mut register = std::mem::take(&mut self.registers[source]);
        let (to, shape) = self.locate(memory, target, first, self.shape);
        transfer(target.address.width, to, register.elements(EVERYWHERE, shape[1]), shape);
        self.registers[source] = register;
    }

    /// The value of an index at each of these rows and lanes.
    pub fn indices(&mut self, index: &Access, shape: [usize; 2]) -> &mut [i64] {
        let first = self.resolve(index, shape);
        if !index.has(EVERYWHERE) {
            self.expand(index, first, shape);
        }
        &mut self.indices[..shape[0] * shape[1]]
    }

    /// Works out an index's dynamic parts, each no more often than it varies, and returns the sum of its fixed ones.
    fn resolve(&mut self, index: &Access, shape: [usize; 2]) -> i64 {
        let mut first = [index.address.at(&self.position, self.frame)];
        add_dynamic(&mut first, index, [false; 2], &self.registers);
        for side in (0..2).filter(|&side| index.has(ALONG[side])) {
            let (table, offsets) = (&mut self.tables[side][..shape[side]], index.patterns[side].offsets());
            table.iter_mut().enumerate().for_each(|(at, offset)| *offset = offsets.at(at));
            add_dynamic(table, index, ALONG[side], &self.registers);
        }
        if index.has(EVERYWHERE) {
            self.expand(index, first[0], shape);
        }
        first[0]
    }

    fn expand(&mut self, index: &Access, first: i64, shape: [usize; 2]) {
        let ([rows, lanes], indices) = (offsets(index, &self.tables), &mut self.indices[..shape[0] * shape[1]]);
        for (row, indices) in indices.chunks_exact_mut(shape[1]).enumerate() {
            let first = first.wrapping_add(rows.at(row));
            indices.iter_mut().enumerate().for_each(|(lane, index)| *index = first.wrapping_add(lanes.at(lane)));
        }
        add_dynamic(indices, index, EVERYWHERE, &self.registers);
    }

    /// Where the elements at a resolved address lie, and their shape for copying.
    fn locate<'a>(
        &'a self,
        memory: &'a Memory,
        access: &'a Access,
        first: i64,
        shape: [usize; 2],
    ) -> (Elements<'a>, [usize; 2]) {
        let region = memory.region();
        if access.has(EVERYWHERE) {
            (
                Elements { region, first: 0, offsets: [Offsets::Step(0), Offsets::Table(&self.indices)] },
                [1, shape[0] * shape[1]],
            )
        } else {
            (Elements { region, first, offsets: offsets(access, &self.tables) }, shape)
        }
    }
}

fn offsets<'a>(index: &'a Access, tables: &'a [Box<[i64]>; 2]) -> [Offsets<'a>; 2] {
    [0, 1]
        .map(|side| if index.has(ALONG[side]) { Offsets::Table(&tables[side]) } else { index.patterns[side].offsets() })
}

/// Adds the dynamic parts that vary in just this way.
fn add_dynamic(sums: &mut [i64], index: &Access, varies: Varies, registers: &[Register]) {
    for (value, factor) in index.dynamic.iter().filter(|(value, _)| value.varies == varies) {
        functions::add_multiple(sums, *factor, value.dtype, registers[value.register].get(value.dtype, sums.len()));
    }
}
