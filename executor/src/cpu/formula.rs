//! Compiles a formula into instructions on registers, each of which holds a term's values over a run of elements.
//!
//! A run has rows and lanes. A term that is the same along either is computed once for it, and spread when a term
//! that varies needs it.

use num_complex::Complex64;
use planner::schedule::{Formula, Term};
use planner::{Affine, Dtype, Function, Variable};

use super::scope::{Address, Scope};
use super::tiling::{Pattern, Tiling};

/// Whether something differs from row to row, and from lane to lane.
pub type Varies = [bool; 2];
/// What differs at every element.
pub const EVERYWHERE: Varies = [true; 2];

/// What a register holds.
#[derive(Clone, Copy)]
pub struct Value {
    pub register: usize,
    pub dtype: Dtype,
    pub varies: Varies,
}

/// An address, or another index, over the rows and lanes of a run.
pub struct Access {
    pub address: Address,
    pub patterns: [Pattern; 2],
    /// Each dynamic part and its coefficient.
    pub dynamic: Vec<(Value, i64)>,
}

impl Access {
    /// Whether some dynamic part varies in just this way.
    pub fn has(&self, varies: Varies) -> bool {
        self.dynamic.iter().any(|(value, _)| value.varies == varies)
    }

    fn varies(&self) -> Varies {
        let fixed = self.patterns.each_ref().map(|pattern| !matches!(pattern, Pattern::Step(0)));
        self.dynamic.iter().fold(fixed, |varies, (value, _)| either(varies, value.varies))
    }
}

/// A term, or `Spread`: the same values with more rows or lanes.
pub enum Instruction {
    Constant(Complex64),
    Index(Access),
    Clamp { index: Access, length: i64 },
    Digit { index: Access, divisor: i64, length: i64 },
    Load(Access),
    Apply(Function, Vec<Value>),
    Spread(Value),
}

/// A compiled formula.
pub struct Code {
    pub instructions: Vec<(Value, Instruction)>,
    /// How many registers it uses.
    pub registers: usize,
    /// Its value, at every element.
    pub result: Value,
    /// Where that goes.
    pub target: Access,
}

impl Code {
    /// Compiles a formula for runs of these rows and lanes.
    pub fn new(scope: &Scope, formula: &Formula, target: Address, [rows, lanes]: [&Tiling; 2]) -> Self {
        let (shape, last) = ([scope.batch, &formula.shape].concat(), formula.terms.len() - 1);
        let lanes = if scope.groups.size > 1 { &scope.groups } else { lanes };
        let access = |mut address: Address, values: &[Value]| {
            // An axis of length 1 is in no tiling, so its position is never set.
            address.offset.parts.retain(|part| !matches!(part.0, Variable::Axis(axis) if shape[axis] == 1));
            let across = address.offset.clone().plus(address.in_frame.into(), &scope.groups.lane());
            let dynamic = dynamic(&address.offset).map(|(term, factor)| (values[term], factor)).collect();
            Access { patterns: [rows.pattern(&address.offset), lanes.pattern(&across)], dynamic, address }
        };

        let mut last_use = vec![None; formula.terms.len()];
        for (user, (_, term)) in formula.terms.iter().enumerate() {
            uses(term).into_iter().for_each(|used| last_use[used] = Some(user));
        }
        dynamic(&target.offset).for_each(|(term, _)| last_use[term] = None);

        let (mut assembly, mut values) = (Assembly::default(), Vec::<Value>::new());
        for (at, &(dtype, ref term)) in formula.terms.iter().enumerate() {
            let index = |index: &Affine| access(Address { offset: index.clone(), ..Address::default() }, &values);
            let mut instruction = match *term {
                Term::Constant(value) => Instruction::Constant(Complex64::new(value.re(), value.im())),
                Term::Index(ref affine) => Instruction::Index(index(affine)),
                Term::Clamp { index: ref affine, length } => {
                    Instruction::Clamp { index: index(affine), length: length as i64 }
                }
                Term::Digit { index: ref affine, divisor, length } => {
                    Instruction::Digit { index: index(affine), divisor: divisor as i64, length: length as i64 }
                }
                Term::Load(place, ref affines) => Instruction::Load(access(scope.address(place, affines), &values)),
                Term::Apply(function, ref terms) => {
                    Instruction::Apply(function, terms.iter().map(|&term| values[term]).collect())
                }
            };
            let varies = if at == last { EVERYWHERE } else { instruction.varies() };
            let mut spent = Vec::new();
            if let Instruction::Apply(_, operands) = &mut instruction {
                for operand in operands.iter_mut().filter(|operand| operand.varies != varies) {
                    *operand = assembly.push(operand.dtype, varies, Instruction::Spread(*operand));
                    spent.push(operand.register);
                }
            }
            values.push(assembly.push(dtype, varies, instruction));
            let dead = uses(term).into_iter().filter(|&used| last_use[used].take_if(|user| *user == at).is_some());
            assembly.free.extend(dead.map(|used| values[used].register).chain(spent));
        }
        let Assembly { instructions, registers, .. } = assembly;
        Self { instructions, registers, result: values[last], target: access(target, &values) }
    }
}

impl Instruction {
    fn varies(&self) -> Varies {
        match self {
            Self::Constant(_) | Self::Spread(_) => [false; 2],
            Self::Index(index) | Self::Clamp { index, .. } | Self::Digit { index, .. } | Self::Load(index) => {
                index.varies()
            }
            Self::Apply(_, operands) => operands.iter().map(|operand| operand.varies).fold([false; 2], either),
        }
    }
}

#[derive(Default)]
struct Assembly {
    instructions: Vec<(Value, Instruction)>,
    registers: usize,
    free: Vec<usize>,
}

impl Assembly {
    fn push(&mut self, dtype: Dtype, varies: Varies, instruction: Instruction) -> Value {
        let value = Value { register: self.free.pop().unwrap_or(self.registers), dtype, varies };
        self.registers = self.registers.max(value.register + 1);
        self.instructions.push((value, instruction));
        value
    }
}

fn either(a: Varies, b: Varies) -> Varies {
    [a[0] || b[0], a[1] || b[1]]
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
