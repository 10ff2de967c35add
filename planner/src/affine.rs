//! Indices that are linear in the position being computed.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// Something that an index is a multiple of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Variable {
    /// The position along an axis of the array being computed.
    Axis(usize),
    /// An integer known at run time: an operand of a graph node, or an earlier term of a formula.
    Dynamic(usize),
}

/// `constant + Σ coefficient × variable`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Affine {
    /// The value where every variable is 0.
    pub constant: i64,
    /// Sorted by variable, each at most once, with no zero coefficient. Most have one, which then needs no allocation.
    pub parts: SmallVec<[(Variable, i64); 1]>,
}

impl Affine {
    /// A fixed index.
    pub fn constant(constant: i64) -> Self {
        Self { constant, parts: SmallVec::new() }
    }

    /// The position along an axis.
    pub fn axis(axis: usize) -> Self {
        Self { constant: 0, parts: smallvec![(Variable::Axis(axis), 1)] }
    }

    /// A run-time integer.
    pub fn dynamic(which: usize) -> Self {
        Self { constant: 0, parts: smallvec![(Variable::Dynamic(which), 1)] }
    }

    /// The index of each element of an array of this shape, in itself. An axis of length 1 has index 0.
    pub fn identity(shape: &[usize]) -> Vec<Self> {
        shape
            .iter()
            .enumerate()
            .map(|(axis, &length)| if length == 1 { Self::default() } else { Self::axis(axis) })
            .collect()
    }

    /// `self + factor × other`.
    #[must_use]
    pub fn plus(mut self, factor: i64, other: &Self) -> Self {
        self.constant = self.constant.wrapping_add(factor.wrapping_mul(other.constant));
        for &(variable, coefficient) in &other.parts {
            let added = factor.wrapping_mul(coefficient);
            match self.parts.binary_search_by_key(&variable, |part| part.0) {
                Ok(at) => self.parts[at].1 = self.parts[at].1.wrapping_add(added),
                Err(at) => self.parts.insert(at, (variable, added)),
            }
        }
        self.parts.retain(|part| part.1 != 0);
        self
    }

    /// The coefficient of a variable.
    pub fn coefficient(&self, variable: Variable) -> i64 {
        self.parts.iter().find(|part| part.0 == variable).map_or(0, |part| part.1)
    }

    /// The axes that it varies along, from the largest coefficient to the smallest.
    pub fn order(&self) -> Vec<usize> {
        let mut parts = self.parts.clone();
        parts.sort_by_key(|part| std::cmp::Reverse(part.1.unsigned_abs()));
        parts.iter().filter_map(|part| if let Variable::Axis(axis) = part.0 { Some(axis) } else { None }).collect()
    }

    /// Replaces each variable by an index.
    #[must_use]
    pub fn substitute(&self, mut by: impl FnMut(Variable) -> Self) -> Self {
        self.parts
            .iter()
            .fold(Self::constant(self.constant), |sum, &(variable, factor)| sum.plus(factor, &by(variable)))
    }

    /// The least and greatest value, when each variable runs over `0..length(variable)`.
    /// `None` if a length is unknown or the arithmetic overflows.
    pub fn range(&self, length: impl Fn(Variable) -> Option<usize>) -> Option<(i64, i64)> {
        self.parts.iter().try_fold((self.constant, self.constant), |(low, high), &(variable, coefficient)| {
            let reach = coefficient.checked_mul(i64::try_from(length(variable)?.saturating_sub(1)).ok()?)?;
            Some((low.checked_add(reach.min(0))?, high.checked_add(reach.max(0))?))
        })
    }
}
