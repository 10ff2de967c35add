//! What an expression stands for, and the rules by which axes match.

use std::fmt;
use std::rc::Rc;

use super::number::Number;
use crate::Dtype;
use crate::graph::Value;
use crate::syntax::{Checked, refuse};

/// An axis, with the name of the size that it was declared as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub length: usize,
    pub size: Option<Rc<str>>,
}

impl From<usize> for Axis {
    fn from(length: usize) -> Self {
        Self { length, size: None }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.size {
            Some(size) => write!(f, "{size}={}", self.length),
            None => write!(f, "{}", self.length),
        }
    }
}

impl Axis {
    fn clashes(&self, other: &Self) -> bool {
        matches!((&self.size, &other.size), (Some(a), Some(b)) if a != b)
    }

    /// The axis that both are, if they match.
    pub fn same(&self, other: &Self) -> Option<Self> {
        (self.length == other.length && !self.clashes(other))
            .then(|| Self { length: self.length, size: self.size.clone().or_else(|| other.size.clone()) })
    }

    /// The axis that both broadcast to.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self.length, other.length) {
            (a, b) if a == b || self.clashes(other) => self.same(other),
            (1, _) => Some(other.clone()),
            (_, 1) => Some(self.clone()),
            _ => None,
        }
    }

    /// The shorter of two. When it could be either of two sizes, it is neither.
    pub fn shorter(&self, other: &Self) -> Self {
        match self.length.cmp(&other.length) {
            std::cmp::Ordering::Less => self.clone(),
            std::cmp::Ordering::Greater => other.clone(),
            std::cmp::Ordering::Equal => self.same(other).unwrap_or(self.length.into()),
        }
    }

    /// Says why two axes do not match.
    pub fn mismatch(&self, other: &Self) -> String {
        let why = if self.clashes(other) && (self.length == other.length || self.length.min(other.length) == 1) {
            " (differently named sizes never match, whatever their values)"
        } else {
            ""
        };
        format!("{self} is not {other}{why}")
    }

    /// As [`Self::same`], where `what` says what a mismatch means.
    pub fn require(&self, other: &Self, what: impl FnOnce() -> String) -> Checked<Self> {
        let Some(axis) = self.same(other) else { refuse!("{}: {}", what(), self.mismatch(other)) };
        Ok(axis)
    }
}

pub fn lengths(axes: &[Axis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.length).collect()
}

/// A shape as messages show it.
pub fn shown(axes: &[Axis]) -> String {
    format!("[{}]", axes.iter().map(Axis::to_string).collect::<Vec<_>>().join(", "))
}

/// `batch` followed by `item`.
pub fn batched(batch: &[Axis], item: &[&Axis]) -> Vec<Axis> {
    batch.iter().chain(item.iter().copied()).cloned().collect()
}

/// The shape that two shapes broadcast to.
pub fn broadcast(a: &[Axis], b: &[Axis]) -> Checked<Vec<Axis>> {
    let mut joint = if a.len() >= b.len() { a } else { b }.to_vec();
    for ((x, y), axis) in a.iter().rev().zip(b.iter().rev()).zip(joint.iter_mut().rev()) {
        let Some(both) = x.broadcast(y) else {
            refuse!("shapes {} and {} do not broadcast: {}", shown(a), shown(b), x.mismatch(y))
        };
        *axis = both;
    }
    Ok(joint)
}

/// Checks that `from` broadcasts to `to` and no further.
pub fn fit(from: &[Axis], to: &[Axis]) -> Checked<()> {
    if lengths(&broadcast(from, to)?) != lengths(to) {
        refuse!("expected a shape that broadcasts to {}, found {}", shown(to), shown(from));
    }
    Ok(())
}

/// An array in the graph being built.
#[derive(Clone, Debug)]
pub struct Array {
    pub value: Value,
    pub dtype: Dtype,
    pub axes: Vec<Axis>,
    /// Whether it is made of literals and sizes alone, so that it is held in full precision and adapts.
    pub weak: bool,
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, shown(&self.axes))
    }
}

impl Array {
    pub fn shape(&self) -> Vec<usize> {
        lengths(&self.axes)
    }

    /// The same kind of elements, rearranged.
    pub fn with(&self, value: Value, axes: Vec<Axis>) -> Self {
        Self { value, axes, dtype: self.dtype, weak: self.weak }
    }

    /// Its batch and its last axis.
    pub fn vectors(&self) -> Checked<(&[Axis], &Axis)> {
        let [batch @ .., n] = &self.axes[..] else { refuse!("expected vectors, `[..., n]`, found a scalar") };
        Ok((batch, n))
    }

    /// Its batch, rows and columns.
    pub fn matrices(&self) -> Checked<(&[Axis], &Axis, &Axis)> {
        let [batch @ .., m, n] = &self.axes[..] else { refuse!("expected matrices, `[..., m, n]`, found {self}") };
        Ok((batch, m, n))
    }

    /// Its batch and the order of its matrices.
    pub fn square(&self) -> Checked<(&[Axis], Axis)> {
        let (batch, m, n) = self.matrices()?;
        Ok((batch, m.require(n, || format!("expected square matrices, found {self}"))?))
    }
}

/// The value of an expression.
#[derive(Clone, Debug)]
pub enum Term {
    /// Known now. It adapts to the array beside it.
    Number(Number),
    Array(Array),
}

impl From<Array> for Term {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl Term {
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Number(number) => number.dtype(),
            Self::Array(array) => array.dtype,
        }
    }

    pub fn is_weak(&self) -> bool {
        !matches!(self, Self::Array(Array { weak: false, .. }))
    }

    pub fn axes(&self) -> &[Axis] {
        if let Self::Array(array) = self { &array.axes } else { &[] }
    }
}

/// The families of dtypes, each of which can stand for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Integer,
    Real,
    Complex,
}

impl Kind {
    pub fn of(dtype: Dtype) -> Self {
        match dtype {
            Dtype::Bool => Self::Bool,
            Dtype::I32 | Dtype::I64 => Self::Integer,
            Dtype::F16 | Dtype::F32 | Dtype::F64 => Self::Real,
            Dtype::Cf32 | Dtype::Cf64 => Self::Complex,
        }
    }

    /// The member of the family at the precision of the dtype `real`.
    pub fn at(self, real: Dtype) -> Dtype {
        match self {
            Self::Bool => Dtype::Bool,
            Self::Integer => Dtype::I32,
            Self::Real => real,
            Self::Complex => real.complex(),
        }
    }
}
