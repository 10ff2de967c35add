//! Indices as C++ expressions of the counters that a kernel has at hand.

use planner::{Affine, Variable};

/// How a kernel knows the element that it is at.
#[derive(Clone)]
pub struct Position {
    /// The length of every axis, the batch's first.
    pub lengths: Vec<usize>,
    /// Unsigned or non-negative variables, each counting through some axes in row-major order.
    counters: Vec<(String, Vec<usize>)>,
}

impl Position {
    pub fn new(lengths: Vec<usize>) -> Self {
        Self { lengths, counters: Vec::new() }
    }

    #[must_use]
    pub fn counting(mut self, name: impl Into<String>, axes: impl IntoIterator<Item = usize>) -> Self {
        let axes = axes.into_iter().filter(|&axis| self.lengths[axis] > 1).collect();
        self.counters.push((name.into(), axes));
        self
    }

    /// An index as a sum: in `int` if it is known to fit, given the `length` of each dynamic variable.
    pub fn sum(&self, index: &Affine, length: impl Fn(usize) -> Option<usize>) -> String {
        let size = |variable| match variable {
            Variable::Axis(axis) => Some(self.lengths[axis]),
            Variable::Dynamic(term) => length(term),
        };
        let span =
            index.range(size).and_then(|(low, high)| high.checked_sub(low)?.checked_add(index.constant.checked_abs()?));
        let integer = if span.is_some_and(|span| span <= i32::MAX.into()) { "int" } else { "i64" };
        let times = |value: String, factor: i64| match factor {
            1 => format!("{integer}({value})"),
            _ => format!("{integer}({value}) * {factor}"),
        };

        let mut parts = Vec::new();
        for (name, axes) in &self.counters {
            // Neighbouring axes that the index crosses evenly are one digit of the counter.
            let coefficient = |axis: usize| index.coefficient(Variable::Axis(axis));
            let continues = |&outer: &usize, &inner: &usize| {
                coefficient(inner).checked_mul(self.lengths[inner] as i64) == Some(coefficient(outer))
            };
            let mut inside: usize = axes.iter().map(|&axis| self.lengths[axis]).product();
            for (at, run) in axes.chunk_by(continues).enumerate() {
                let length: usize = run.iter().map(|&axis| self.lengths[axis]).product();
                inside /= length;
                let divided = if inside > 1 { format!("{name} / {inside}u") } else { name.clone() };
                match coefficient(run[run.len() - 1]) {
                    0 => {}
                    factor => {
                        parts.push(times(if at > 0 { format!("{divided} % {length}u") } else { divided }, factor))
                    }
                }
            }
        }
        for &(variable, factor) in &index.parts {
            if let Variable::Dynamic(term) = variable {
                parts.push(times(format!("v{term}"), factor));
            }
        }
        if index.constant != 0 || parts.is_empty() {
            parts.push(index.constant.to_string());
        }
        parts.join(" + ")
    }
}
