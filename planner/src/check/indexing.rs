//! Subscripts, `.at[...].set(...)` and `take_along_axis`.

use super::builder::Builder;
use super::number::Number;
use super::term::{Array, Axis, Term, lengths};
use crate::graph::{Op, Value};
use crate::syntax::{At, Checked, Expr, Subscript, refuse};
use crate::{Affine, Dtype, Function, Scalar};

/// What a subscript takes from one axis.
#[derive(Clone, Copy)]
enum Pick {
    Fixed(i64),
    Dynamic(Value),
    /// `start + step × i`, where `i` runs along axis `axis` of the part.
    Range {
        axis: usize,
        start: i64,
        step: i64,
    },
}

/// Part of an array.
#[derive(Default)]
struct Part {
    axes: Vec<Axis>,
    /// One for each axis of the whole.
    picks: Vec<Pick>,
    /// A bool scalar: whether a run-time index is out of range.
    bad: Option<Value>,
}

impl Part {
    /// The index into the whole, and the run-time integers in it.
    fn index(&self) -> (Vec<Affine>, Vec<Value>) {
        let mut dynamic = Vec::new();
        let index = self.picks.iter().map(|pick| match *pick {
            Pick::Fixed(at) => Affine::constant(at),
            Pick::Range { axis, start, step } => Affine::constant(start).plus(step, &Affine::axis(axis)),
            Pick::Dynamic(at) => {
                dynamic.push(at);
                Affine::dynamic(dynamic.len())
            }
        });
        (index.collect(), dynamic)
    }
}

/// How to turn `whole` into the result of a `set` by writing only part of it.
#[derive(Clone)]
pub struct Patch {
    pub whole: Value,
    pub window: Vec<Affine>,
    /// The new elements, then the window's run-time integers.
    pub operands: Vec<Value>,
}

impl Builder<'_> {
    pub fn index(&mut self, x: &Array, subscripts: &[Subscript]) -> Checked<Array> {
        let part = self.subscripts(x, subscripts)?;
        let (index, dynamic) = part.index();
        let value = self.graph.gather(x.value, &lengths(&part.axes), index, &dynamic);
        Ok(x.with(self.spoiled(value, part.bad), part.axes))
    }

    pub fn set(&mut self, x: &Array, subscripts: &[Subscript], new: &Expr) -> Checked<Array> {
        let (part, term) = (self.subscripts(x, subscripts)?, self.evaluate(new)?);
        let new = self.assignable(&term, x.dtype, &part.axes).at(new.span)?;
        let (whole, shape) = (x.shape(), lengths(&part.axes));
        if shape.contains(&0) {
            return Ok(x.clone());
        }
        // For each element of the whole: whether it lies in the part, and where.
        let (mut tests, mut index, mut dynamic) = (Vec::new(), vec![Affine::default(); shape.len()], Vec::new());
        for (along, &pick) in part.picks.iter().enumerate() {
            let position = self.graph.iota(&whole, along);
            match pick {
                Pick::Fixed(at) => tests.push(self.graph.map_with(Function::Equal, position, at as f64)),
                Pick::Dynamic(at) => tests.push(self.graph.map(Function::Equal, &[position, at])),
                Pick::Range { axis, start, step } => {
                    let last = start + step * (shape[axis] as i64 - 1);
                    if shape[axis] < whole[along] {
                        let low = self.graph.constant(Dtype::I32, start.min(last) as f64);
                        tests.push(self.graph.map(Function::LessEqual, &[low, position]));
                        tests.push(self.graph.map_with(Function::LessEqual, position, start.max(last) as f64));
                    }
                    if step.abs() == 1 {
                        index[axis] = Affine::constant(-start * step).plus(step, &Affine::axis(along));
                    } else {
                        let offset = self.graph.map_with(Function::Subtract, position, start as f64);
                        let between = self.graph.map_with(Function::Remainder, offset, step as f64);
                        tests.push(self.graph.map_with(Function::Equal, between, 0.0));
                        dynamic.push(self.graph.map_with(Function::FloorDivide, offset, step as f64));
                        index[axis] = Affine::dynamic(dynamic.len());
                    }
                }
            }
        }
        let placed = self.graph.gather(new, &whole, index, &dynamic);
        let Some(inside) = tests.into_iter().reduce(|a, b| self.graph.map(Function::And, &[a, b])) else {
            return Ok(x.with(placed, x.axes.clone()));
        };
        let value = self.graph.map(Function::Where, &[inside, placed, x.value]);

        // A window is clamped into range, so after a bad index it writes back what was there.
        let (window, dynamic) = part.index();
        let mut operands = vec![part.bad.map_or(new, |bad| {
            let old = self.graph.gather(x.value, &shape, window.clone(), &dynamic);
            self.graph.map(Function::Where, &[bad, old, new])
        })];
        operands.extend(dynamic.iter().map(|&at| self.graph.broadcast(at, &shape)));
        self.patches.insert(value, Patch { whole: x.value, window, operands });
        Ok(x.with(value, x.axes.clone()))
    }

    pub fn take_along_axis(&mut self, x: &Expr, indices: &Expr, axis: &Expr) -> Checked<Array> {
        let (x, at) = (self.array(x)?, self.array(indices)?);
        let along = self.axis(axis, x.axes.len())?;
        if at.dtype != Dtype::I32 || at.axes.len() != x.axes.len() {
            refuse!(indices.span => "expected i32 indices of the same rank as {x}, found {at}");
        }
        let mut axes = at.axes.clone();
        for (other, axis) in axes.iter_mut().enumerate().filter(|(other, _)| *other != along) {
            let Some(both) = x.axes[other].broadcast(axis) else {
                refuse!("{x} and its indices {at} differ along axis {other}: {}", x.axes[other].mismatch(axis))
            };
            *axis = both;
        }
        let shape = lengths(&axes);
        if shape.contains(&0) {
            return Ok(x.with(self.filled(x.dtype, &shape, 0.0), axes));
        }
        let (at, bad) = self.run_time_index(at.value, &x.axes[along])?;
        let mut index = Affine::identity(&x.shape());
        index[along] = Affine::dynamic(1);
        let value = self.graph.gather(x.value, &shape, index, &[at]);
        Ok(Array { weak: false, ..x.with(self.spoiled(value, bad), axes) })
    }

    /// `x`, with NaN for floats where `bad` holds.
    fn spoiled(&mut self, x: Value, bad: Option<Value>) -> Value {
        match bad {
            Some(bad) if self.graph.dtype(x).is_float() => self.graph.replace(bad, Scalar::new(f64::NAN, f64::NAN), x),
            _ => x,
        }
    }

    /// Indices counted from the start of `axis`, and where they are out of range, unless they cannot be.
    fn run_time_index(&mut self, at: Value, axis: &Axis) -> Checked<(Value, Option<Value>)> {
        if axis.length == 0 {
            refuse!("every index is out of range for an empty axis");
        }
        if self.counter.is_some_and(|it| self.graph.node(at.node).op == Op::Read(it.buffer) && it.passes <= axis.length)
        {
            return Ok((at, None));
        }
        let negative = self.graph.map_with(Function::Less, at, 0.0);
        let from_end = self.graph.map_with(Function::Add, at, axis.length as f64);
        let wrapped = self.graph.map(Function::Where, &[negative, from_end, at]);
        let length = self.graph.constant(Dtype::I32, axis.length as f64);
        let before = self.graph.map_with(Function::Less, wrapped, 0.0);
        let beyond = self.graph.map(Function::LessEqual, &[length, wrapped]);
        let bad = self.graph.map(Function::Or, &[before, beyond]);
        self.note_bad_index(bad);
        Ok((wrapped, Some(bad)))
    }

    fn subscripts(&mut self, x: &Array, subscripts: &[Subscript]) -> Checked<Part> {
        let given = subscripts.iter().filter(|it| matches!(it, Subscript::Point(_) | Subscript::Slice(_))).count();
        let Some(skipped) = x.axes.len().checked_sub(given) else { refuse!("{given} indices are too many for {x}") };
        let implied = match subscripts.iter().filter(|it| matches!(it, Subscript::Ellipsis)).count() {
            0 => Some(&Subscript::Ellipsis),
            1 => None,
            _ => refuse!("an index has at most one `...`"),
        };
        let mut part = Part::default();
        for subscript in subscripts.iter().chain(implied) {
            let rest = &x.axes[part.picks.len()..];
            match subscript {
                Subscript::NewAxis => part.axes.push(1.into()),
                Subscript::Point(point) => self.point(&mut part, point, &rest[0]).at(point.span)?,
                Subscript::Slice(bounds) => self.range(&mut part, bounds, &rest[0])?,
                Subscript::Ellipsis => {
                    rest[..skipped].iter().try_for_each(|axis| self.range(&mut part, &[None, None, None], axis))?;
                }
            }
        }
        let is_whole = |(pick, axis): (&Pick, &Axis)| matches!(*pick, Pick::Range { axis: taken, start: 0, step: 1 } if part.axes[taken] == *axis);
        if !part.picks.iter().zip(&x.axes).filter(|(_, axis)| self.scope.is_marked(axis.length)).all(is_whole) {
            refuse!("this picks among items that are computed apart");
        }
        Ok(part)
    }

    fn point(&mut self, part: &mut Part, point: &Expr, axis: &Axis) -> Checked<()> {
        let length = axis.length as i64;
        part.picks.push(match self.evaluate(point)? {
            Term::Number(Number::Integer(at)) if (-length..length).contains(&at) => Pick::Fixed(at.rem_euclid(length)),
            Term::Number(Number::Integer(at)) => refuse!("index {at} is out of range for an axis of length {axis}"),
            Term::Array(at) if at.dtype == Dtype::I32 && at.axes.is_empty() => {
                let (at, bad) = self.run_time_index(at.value, axis)?;
                part.bad = part.bad.into_iter().chain(bad).reduce(|a, b| self.graph.map(Function::Or, &[a, b]));
                Pick::Dynamic(at)
            }
            Term::Array(at) if at.dtype == Dtype::I32 => {
                refuse!("expected one index, found {at}; `take_along_axis` takes an array of them")
            }
            other => refuse!("expected an integer index, found {}", other.dtype()),
        });
        Ok(())
    }

    /// A slice, by Python's rules.
    fn range(&mut self, part: &mut Part, [start, stop, step]: &[Option<Expr>; 3], axis: &Axis) -> Checked<()> {
        let length = axis.length as i64;
        let step = match step {
            Some(step) if self.integer(step)? == 0 => refuse!(step.span => "a slice cannot step by 0"),
            Some(step) => self.integer(step)?.clamp(-length - 1, length + 1),
            None => 1,
        };
        let (first, end) = if step > 0 { (0, length) } else { (length - 1, -1) };
        let mut bound = |bound: &Option<Expr>, absent: i64| {
            let Some(bound) = bound else { return Ok(absent) };
            self.integer(bound).map(|at| if at < 0 { at + length } else { at }.clamp(first.min(end), first.max(end)))
        };
        let whole = start.is_none() && stop.is_none() && step.abs() == 1;
        let (start, stop) = (bound(start, first)?, bound(stop, end)?);
        let taken = (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        part.picks.push(Pick::Range {
            axis: part.axes.len(),
            start: start.max(0),
            step: if taken > 1 { step } else { 1 },
        });
        part.axes.push(if whole { axis.clone() } else { taken.into() });
        Ok(())
    }
}
