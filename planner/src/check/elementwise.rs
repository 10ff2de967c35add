//! Dtype promotion, and functions that act on each element.

use super::builder::Builder;
use super::number::Number;
use super::term::{Array, Axis, Kind, Term, broadcast, fit, lengths};
use crate::graph::Value;
use crate::syntax::{Checked, refuse};
use crate::{Dtype, Function};

/// The shape that all of some terms broadcast to.
pub fn joint_axes<'t>(terms: impl IntoIterator<Item = &'t Term>) -> Checked<Vec<Axis>> {
    terms.into_iter().try_fold(Vec::new(), |axes, term| broadcast(&axes, term.axes()))
}

impl Builder<'_> {
    /// The dtype that terms promote to, of kind `least` or above. `unmet` is the precision if none of them has one.
    pub fn joint_dtype(&self, terms: &[Term], least: Kind, unmet: Dtype) -> Dtype {
        let kind = terms.iter().map(|term| Kind::of(term.dtype())).fold(least, Kind::max);
        let floats = terms.iter().filter(|term| !term.is_weak() && term.dtype().is_float());
        kind.at(floats.map(|term| term.dtype().real()).max().unwrap_or(unmet))
    }

    /// Terms as arrays of one dtype, which are weak if they all were.
    pub fn promote(&mut self, terms: &[Term], least: Kind) -> Checked<Vec<Array>> {
        let weak = terms.iter().all(Term::is_weak);
        let dtype = self.joint_dtype(terms, least, if weak { Dtype::F64 } else { self.real });
        terms.iter().map(|term| Ok(Array { weak, ..self.convert(term, dtype)? })).collect()
    }

    /// A term as an array of this dtype.
    pub fn convert(&mut self, term: &Term, dtype: Dtype) -> Checked<Array> {
        let value = match *term {
            Term::Array(ref array) => self.graph.cast(array.value, dtype),
            Term::Number(Number::Integer(integer)) if dtype == Dtype::I32 && i32::try_from(integer).is_err() => {
                refuse!("{integer} does not fit an i32")
            }
            Term::Number(number) if Kind::of(number.dtype()) <= Kind::of(dtype) => {
                self.graph.constant(dtype, number.scalar())
            }
            Term::Number(number) => {
                let exact =
                    self.graph.constant(Kind::of(number.dtype()).max(Kind::Real).at(Dtype::F64), number.scalar());
                self.graph.cast(exact, dtype)
            }
        };
        Ok(self.typed(value, term.axes().to_vec()))
    }

    /// A term as an array, still weak if it was.
    pub fn lift(&mut self, term: &Term) -> Checked<Array> {
        Ok(Array { weak: term.is_weak(), ..self.convert(term, term.dtype())? })
    }

    /// A term as an array, at the plan's precision if it has none of its own.
    pub fn settle(&mut self, term: &Term) -> Checked<Array> {
        self.convert(term, self.joint_dtype(std::slice::from_ref(term), Kind::Bool, self.real))
    }

    /// A term broadcast and rounded for storing in an array of this type. Nothing but precision may be lost.
    pub fn assignable(&mut self, term: &Term, dtype: Dtype, axes: &[Axis]) -> Checked<Value> {
        let exact = match (term, dtype) {
            (Term::Number(Number::Integer(integer)), Dtype::Bool) => matches!(integer, 0 | 1),
            (Term::Number(Number::Real(real)), Dtype::I32) => f64::from(*real as i32) == *real,
            _ => Kind::of(term.dtype()) <= Kind::of(dtype),
        };
        if !exact {
            let cure = if term.dtype().is_complex() { "real(x)".into() } else { format!("cast(x, {dtype})") };
            refuse!("expected {dtype}, found {}; write `{cure}` if that loss is meant", term.dtype());
        }
        fit(term.axes(), axes)?;
        let value = self.convert(term, dtype)?.value;
        Ok(self.graph.broadcast(value, &lengths(axes)))
    }

    /// `where(condition, x, y)`.
    pub fn choose(&mut self, condition: &Term, sides: &[Term]) -> Checked<Array> {
        let axes = joint_axes([condition].into_iter().chain(sides))?;
        let dtype = self.joint_dtype(sides, Kind::Bool, self.real);
        let operands =
            [self.convert(condition, Dtype::Bool)?, self.convert(&sides[0], dtype)?, self.convert(&sides[1], dtype)?];
        let value = self.graph.map(Function::Where, &operands.map(|x| x.value));
        Ok(self.typed(value, axes))
    }

    /// An operator or elementwise function, with NumPy's promotion and broadcasting.
    pub fn apply(&mut self, function: Function, terms: &[Term]) -> Checked<Term> {
        let number = |term: &Term| if let Term::Number(number) = term { Some(*number) } else { None };
        if let Some(numbers) = terms.iter().map(number).collect::<Option<Vec<_>>>()
            && let Some(folded) = Number::fold(function, &numbers)?
        {
            return Ok(Term::Number(folded));
        }
        let axes = joint_axes(terms)?;
        let kind = terms.iter().map(|term| Kind::of(term.dtype())).fold(Kind::Bool, Kind::max);
        let (function, least) = specialize(function, kind)?;
        let arrays = self.promote(terms, least)?;
        let operands: Vec<Value> = arrays.iter().map(|array| array.value).collect();
        let (x, dtype) = (operands[0], arrays[0].dtype);
        let value = match (function, terms.last().and_then(number)) {
            (Function::Abs, _) if dtype == Dtype::Bool => x,
            (Function::Imag, _) if !dtype.is_complex() => self.filled(dtype, &lengths(&axes), 0.0),
            (Function::IsFinite, _) if !dtype.is_float() => self.filled(Dtype::Bool, &lengths(&axes), 1.0),
            (Function::Power, Some(exponent)) if !exponent.dtype().is_complex() => {
                self.power(x, exponent.scalar().re())?
            }
            _ => self.graph.map(function, &operands),
        };
        Ok(Array { weak: arrays[0].weak, ..self.typed(value, axes) }.into())
    }

    /// `x` to a fixed power: by multiplying, as long as that is as accurate as the general function.
    fn power(&mut self, x: Value, exponent: f64) -> Checked<Value> {
        let (dtype, shape) = (self.graph.dtype(x), self.graph.shape(x).to_vec());
        if !dtype.is_float() && exponent < 0.0 {
            refuse!("an integer array has no negative powers; write the exponent as a float");
        }
        let most = if Kind::of(dtype) == Kind::Real { 4.0 } else { 64.0 };
        if exponent == 0.5 {
            return Ok(self.graph.map(Function::Sqrt, &[x]));
        } else if exponent.fract() != 0.0 || exponent.abs() > most {
            return Ok(self.graph.map_with(Function::Power, x, exponent));
        }
        let (one, count) = (self.filled(dtype, &shape, 1.0), exponent.abs() as u32);
        let Some(top) = count.checked_ilog2() else { return Ok(one) };
        // The reciprocal goes first, so that a result in range has no intermediate out of range.
        let base = if exponent < 0.0 { self.graph.map(Function::Divide, &[one, x]) } else { x };
        Ok((0..top).rev().fold(base, |power, bit| {
            let square = self.graph.map(Function::Multiply, &[power, power]);
            if count >> bit & 1 == 1 { self.graph.map(Function::Multiply, &[square, base]) } else { square }
        }))
    }
}

/// What a function is for operands of this kind, and the least kind that it works in.
fn specialize(function: Function, kind: Kind) -> Checked<(Function, Kind)> {
    use Function as F;
    Ok(match (function, kind) {
        (F::Add | F::Maximum, Kind::Bool) => (F::Or, kind),
        (F::Multiply | F::Minimum, Kind::Bool) => (F::And, kind),
        (F::Negative | F::Subtract, Kind::Bool) => refuse!("`-` does not take bools; use `~`, `!=` or `cast(x, i32)`"),
        (F::And | F::Or | F::Not, Kind::Real | Kind::Complex) => {
            refuse!("`&`, `|` and `~` take bools or integers, found floats; comparisons beside them need parentheses")
        }
        (F::Less | F::LessEqual | F::Minimum | F::Maximum | F::FloorDivide | F::Remainder, Kind::Complex) => {
            refuse!("complex numbers have no order; take `abs` or `real` first")
        }
        (F::Divide | F::Sqrt | F::Exp | F::Log | F::Sin | F::Cos | F::Angle, _) => (function, Kind::Real),
        (F::Less | F::LessEqual | F::Power | F::FloorDivide | F::Remainder, _) => (function, Kind::Integer),
        _ => (function, kind),
    })
}
