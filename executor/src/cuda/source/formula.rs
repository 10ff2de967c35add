//! Formulas, and the elements of buffers and tiles, as C++.

use std::fmt::Write;

use planner::schedule::{Engine, Formula, Place, Term, TileLayout, TilePlacement};
use planner::{Affine, Dtype, Function, Layout, Scalar, Uplo, Variable};

use super::position::Position;
use super::{Context, c_type};

/// Writes expressions for one position in one kernel. Term `k` of `formula` is the variable `v{k}`.
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub position: Position,
    pub formula: Option<&'a Formula>,
}

impl Scope<'_> {
    pub fn index(&self, index: &Affine) -> String {
        self.position.sum(index, |term| self.formula?.length_of(&[], Variable::Dynamic(term)))
    }

    /// An element that can be read or assigned.
    pub fn element(&self, place: Place, index: &[Affine]) -> String {
        let kernel = &self.context.launch.kernel;
        match (place, &self.context.launch.engine) {
            (Place::Buffer(id), _) => {
                let buffer = &self.context.schedule.buffers[id.0];
                let (mut pointer, table) = (self.context.pointer(id), buffer.layout.table_axes);
                if table > 0 {
                    pointer +=
                        &format!("[{}]", self.index(&Layout::row_major(&buffer.ty.shape[..table]).offset(index)));
                }
                let within = Layout { strides: buffer.layout.strides[table..].to_vec(), table_axes: 0 };
                // The item's part may need 64 bits. Apart from it, the rest is usually a constant of the instruction.
                let mut rest = within.offset(&index[table..]);
                let batch_parts = rest.parts.partition_point(|part| part.0 < Variable::Axis(kernel.batch.len()));
                let of_item = rest.parts.drain(..batch_parts).collect();
                let settled = if matches!(self.context.launch.engine, Engine::Teams(_)) { "settled" } else { "" };
                format!(
                    "{settled}({pointer} + ({}))[{}]",
                    self.index(&Affine { constant: 0, parts: of_item }),
                    self.index(&rest)
                )
            }
            (Place::Tile(tile), Engine::Teams(teams)) => {
                let TilePlacement { item_stride, run_items, layout, .. } = &teams.tiles[tile];
                let within = match layout {
                    TileLayout::Strided(strides) => {
                        let strides = strides.iter().map(|&stride| stride as i64).collect();
                        self.index(&Layout { strides, table_axes: 0 }.offset(index))
                    }
                    TileLayout::Packed(uplo) => {
                        let [i, j] =
                            if *uplo == Uplo::Lower { [0, 1] } else { [1, 0] }.map(|axis| self.index(&index[axis]));
                        format!("packed_lower<{}>({i}, {j})", kernel.tiles[tile].shape[0])
                    }
                };
                let skew = if *run_items < teams.crew_items { format!(" + slot / {run_items}") } else { String::new() };
                format!("(t{tile} + slot * {item_stride}{skew})[{within}]")
            }
            (Place::Tile(_), _) => unreachable!("only teams have tiles"),
        }
    }

    /// The element of a result that has the position's first `rank` axes.
    pub fn result(&self, place: Place, rank: usize) -> String {
        let skipped = if place.buffer().is_some() { 0 } else { self.context.launch.kernel.batch.len() };
        self.element(place, &Affine::identity(&self.position.lengths[..rank])[skipped..])
    }

    /// Statements that compute every term.
    pub fn terms(&self) -> String {
        let terms = self.formula.map_or(&[][..], |formula| &formula.terms);
        let guarded = guarded_loads(terms);
        let mut text = String::new();
        for (at, (dtype, _)) in terms.iter().enumerate().filter(|(at, _)| !guarded[*at]) {
            let name = |term: usize| {
                if guarded[term] { self.term(&terms[term], terms, &|_| String::new()) } else { format!("v{term}") }
            };
            let ty =
                if matches!(terms[at].1, Term::Clamp { .. } | Term::Digit { .. }) { "auto" } else { c_type(*dtype) };
            _ = write!(text, "const {ty} v{at} = {}; ", self.term(&terms[at], terms, &name));
        }
        text
    }

    /// Statements that return the formula's element.
    pub fn value(&self) -> String {
        format!("{}return v{};", self.terms(), self.formula.map_or(0, |formula| formula.terms.len() - 1))
    }

    fn term(&self, (dtype, term): &(Dtype, Term), terms: &[(Dtype, Term)], name: &dyn Fn(usize) -> String) -> String {
        match term {
            Term::Constant(scalar) => constant(*dtype, *scalar),
            Term::Index(index) => self.index(index),
            Term::Clamp { index, length } => format!("clamp_index({}, {})", self.index(index), length - 1),
            Term::Digit { index, divisor, length } => {
                format!("as_unsigned({}) / {divisor}u % {length}u", self.index(index))
            }
            Term::Load(place, index) => self.element(*place, index),
            Term::Apply(Function::Where, x) => format!("{} ? {} : {}", name(x[0]), name(x[1]), name(x[2])),
            Term::Apply(Function::Cast, x) => format!("cast<{}>({})", c_type(*dtype), name(x[0])),
            Term::Apply(function, operands) => {
                let is_half = terms[operands[0]].0 == Dtype::F16;
                let widened = |&term: &usize| if is_half { format!("cast<float>({})", name(term)) } else { name(term) };
                let call = format!(
                    "function::{}({})",
                    function_name(*function),
                    operands.iter().map(widened).collect::<Vec<_>>().join(", ")
                );
                if is_half { format!("cast<{}>({call})", c_type(*dtype)) } else { call }
            }
        }
    }
}

/// The loads whose only reader is a `Where` that tests the position. They are made only where they are chosen.
fn guarded_loads(terms: &[(Dtype, Term)]) -> Vec<bool> {
    let (mut readers, mut guarded, mut positional) = (vec![0; terms.len()], vec![false; terms.len()], Vec::new());
    for (_, term) in terms {
        let mut read = |index: &Affine| {
            let dynamic = index
                .parts
                .iter()
                .filter_map(|part| if let Variable::Dynamic(term) = part.0 { Some(term) } else { None });
            dynamic.for_each(|term| readers[term] += 1);
        };
        match term {
            Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => read(index),
            Term::Apply(_, operands) => operands.iter().for_each(|&operand| readers[operand] += 1),
            Term::Constant(_) | Term::Load(..) => {}
        }
        positional.push(match term {
            Term::Apply(_, operands) => operands.iter().all(|&operand| positional[operand]),
            _ => !matches!(term, Term::Load(..)),
        });
        if let Term::Apply(Function::Where, operands) = term
            && positional[operands[0]]
        {
            operands[1..].iter().for_each(|&side| guarded[side] = matches!(terms[side].1, Term::Load(..)));
        }
    }
    guarded.iter().zip(readers).map(|(&guarded, readers)| guarded && readers == 1).collect()
}

pub fn constant(dtype: Dtype, scalar: Scalar) -> String {
    let real = |x: f64| if x.is_finite() { format!("{x:?}") } else { format!("from_bits({:#x}ull)", x.to_bits()) };
    match dtype {
        Dtype::Cf32 | Dtype::Cf64 => {
            format!("cast<{}>(cf64{{{}, {}}})", c_type(dtype), real(scalar.re()), real(scalar.im()))
        }
        _ => format!("cast<{}>({})", c_type(dtype), real(scalar.re())),
    }
}

/// Its name in `kernels/elementwise.cuh`.
fn function_name(function: Function) -> String {
    match function {
        Function::Not => "invert".into(),
        Function::And => "both".into(),
        Function::Or => "either".into(),
        Function::IsFinite => "finite".into(),
        Function::FloorDivide => "floor_divide".into(),
        Function::LessEqual => "less_equal".into(),
        Function::NotEqual => "not_equal".into(),
        one_word => format!("{one_word:?}").to_lowercase(),
    }
}
