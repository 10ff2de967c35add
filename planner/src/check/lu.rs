//! LU factorizations, what is solved with them, and log-determinants.

use std::f64::consts::PI;

use super::builder::Builder;
use super::step::{Factor, INFO, Outcome, VALUE};
use super::term::{Array, Axis, batched, broadcast, lengths};
use super::triangular::{LOWER, Triangle};
use crate::graph::{self, Value};
use crate::syntax::{At, Checked, Op, Operand, Rhs, refuse};
use crate::{Action, Affine, Dtype, Fold, Function, Uplo, info};

const FACTORS: &str = "factors";
/// As `Action::Getrf` makes them.
const ORDER: &str = "#order";
const DIAGONAL: &str = "#diagonal";

impl Builder<'_> {
    pub fn getrf(&mut self, a: &Operand, exact: bool) -> Checked<Outcome> {
        let a = self.matrices_to_factor(a, None)?;
        let results = self.factorize(Action::Getrf { exact }, &[a.value]);
        Ok(self.factored(a.matrices()?, results, a.value))
    }

    fn factored(&self, (batch, m, n): (&[Axis], &Axis, &Axis), results: [Value; 5], tested: Value) -> Outcome {
        let ([factors, pivots, order, diagonal, info], k) = (results, &m.shorter(n));
        let of = |value, item: &[&Axis]| self.typed(value, batched(batch, item));
        let fields = [
            (FACTORS, of(factors, &[m, n])),
            ("pivots", of(pivots, &[k])),
            (ORDER, of(order, &[m])),
            (DIAGONAL, of(diagonal, &[k])),
        ];
        Outcome { factor: Some(Factor::Lu), ..Outcome::new(fields, of(info, &[]), Some(tested)) }
    }

    /// Takes in an LU from elsewhere, with the results that `Action::Getrf` would have given.
    pub fn lu(&mut self, factors: &Operand, pivots: &Operand) -> Checked<Outcome> {
        let (given, swaps) = (self.matrices_to_factor(factors, None)?, self.array(pivots.tree()?)?);
        let ((left, n), (right, length)) = (given.square().at(factors.span)?, swaps.vectors().at(pivots.span)?);
        if swaps.dtype != Dtype::I32 {
            refuse!(pivots.span => "expected i32 pivots, found {swaps}");
        }
        let n = n.require(length, || format!("{given} needs a pivot for each row, found {swaps}")).at(pivots.span)?;
        let batch = broadcast(left, right).at(pivots.span)?;
        let shape = lengths(&batched(&batch, &[&n]));
        let factors = self.graph.broadcast(given.value, &[&shape[..], &[n.length]].concat());
        let swaps = self.graph.broadcast(swaps.value, &shape);
        let [order, order_info] = self.factorize(Action::Order, &[swaps]);

        let g = &mut self.graph;
        let (bad_pivot, not_finite) = (g.map_with(Function::NotEqual, order_info, 0.0), g.any_not_finite(factors, 2));
        let diagonal = g.diagonal(factors);
        let code = g.diagonal_info(diagonal);
        let code = g.replace(not_finite, f64::from(info::NOT_FINITE), code);
        let code = g.map(Function::Where, &[bad_pivot, order_info, code]);
        let spoiled = g.map(Function::Or, &[bad_pivot, not_finite]);

        let row = g.iota(&shape, batch.len());
        let unswapped = g.map_with(Function::Add, row, 1.0);
        let (swapped, negated) =
            (g.map(Function::NotEqual, &[swaps, unswapped]), g.map(Function::Negative, &[diagonal]));
        let signed = g.map(Function::Where, &[swapped, negated, diagonal]);
        let bad_pivot = g.spread(bad_pivot, &shape, 0);
        let in_range = g.map(Function::Where, &[bad_pivot, unswapped, swaps]);
        let results = [g.poison(factors, spoiled), in_range, order, g.poison(signed, spoiled), code];
        Ok(self.factored((&batch, &n, &n), results, factors))
    }

    /// The LU step that an operand names, and its upper factor.
    fn upper_factor(&mut self, lu: &Operand) -> Checked<(usize, Triangle)> {
        let Some((step, Factor::Lu)) = self.factor(lu)? else {
            refuse!(lu.span => "expected the name of a `Getrf` or `Lu` step")
        };
        let (factors, info) = (self.part(step, FACTORS), self.part(step, INFO));
        Ok((step, Triangle::new(factors, Uplo::Upper, false, Some(info.value)).at(lu.span)?))
    }

    pub fn getri(&mut self, lu: &Operand) -> Checked<Outcome> {
        let (step, upper) = self.upper_factor(lu)?;
        let (factors, order, info) = (upper.stored, self.part(step, ORDER), self.part(step, INFO));
        let ty = self.graph.ty(factors.value).clone();
        let value = match upper.n.length {
            0 => factors.value,
            _ => self.graph.value(graph::Op::Getri, &[factors.value, order.value], ty),
        };
        Ok(Outcome::new([(VALUE, Array { value, ..factors })], info, None))
    }

    /// With P A = L U, A⁻¹ is U⁻¹ L⁻¹ P, and A⁻ᵀ is Pᵀ L⁻ᵀ U⁻ᵀ.
    pub fn getrs(&mut self, lu: &Operand, b: &Operand, op: Option<Op>, rhs: Option<Rhs>) -> Checked<Outcome> {
        let (step, upper) = self.upper_factor(lu)?;
        let lower = Triangle::new(upper.stored.clone(), Uplo::Lower, true, None)?;
        let (order, term) = (self.part(step, ORDER).value, self.evaluate(b.tree()?)?);
        let sides = self.sides(&upper, term, rhs).at(b.span)?;
        let (x, info) = if matches!(op, None | Some(Op::Plain)) {
            let permuted = self.rows(sides.value, order, &sides.batch);
            self.substitute(&[lower, upper.clone()], permuted, &sides.batch)
        } else {
            let (permuted, info) =
                self.substitute(&[upper.clone().under(op), lower.under(op)], sides.value, &sides.batch);
            let back = self.inverse_order(order);
            (self.rows(permuted, back, &sides.batch), info)
        };
        let x = self.solution(x, &sides);
        Ok(self.solved(&upper, x, info, &sides.batch))
    }

    /// Over a batch, the matrices whose row `i` is row `order[i]` of `x`.
    fn rows(&mut self, x: Value, order: Value, batch: &[Axis]) -> Value {
        let own = self.graph.shape(x);
        let shape = [&lengths(batch), &own[own.len() - 2..]].concat();
        let skipped = shape.len() - own.len();
        let along = |axis: usize| if own[axis] == 1 { Affine::default() } else { Affine::axis(skipped + axis) };
        let mut index: Vec<Affine> = (0..own.len()).map(along).collect();
        index[own.len() - 2] = Affine::dynamic(1);
        let order = self.graph.spread(order, &shape, shape.len() - 1 - self.graph.shape(order).len());
        self.graph.gather(x, &shape, index, &[order])
    }

    /// For each `i`, the `j` with `order[j] == i`.
    fn inverse_order(&mut self, order: Value) -> Value {
        let mut shape = self.graph.shape(order).to_vec();
        let g = &mut self.graph;
        let last = shape.len() - 1;
        shape.push(shape[last]);
        let order = g.view(order, &shape, (0..last).chain([last + 1]).map(Affine::axis).collect());
        let (i, j) = (g.iota(&shape, last), g.iota(&shape, last + 1));
        let elsewhere = g.map(Function::NotEqual, &[order, i]);
        let found = g.replace(elsewhere, 0.0, j);
        g.reduce(Fold::Max, found, 1)
    }

    pub fn logdet(&mut self, factor: &Operand) -> Checked<Outcome> {
        let (step, [value, log_abs, sign]) = match self.factor(factor)? {
            Some((step, Factor::Lu)) => {
                // The factors are only looked at, so that keeping the step need not store them.
                self.outcomes[&step].array(FACTORS).map(Array::square).transpose().at(factor.span)?;
                let diagonal = self.part(step, DIAGONAL).value;
                let [log_abs, sign] = self.log_product(diagonal);
                let phase = self.phase(sign);
                (step, [self.graph.map(Function::Complex, &[log_abs, phase]), log_abs, sign])
            }
            Some((step, Factor::Cholesky(_))) => {
                let lower = self.part(step, LOWER);
                let diagonal = self.graph.diagonal(lower.value);
                let diagonal = self.graph.map(Function::Real, &[diagonal]);
                let [half, sign] = self.log_product(diagonal);
                let log_abs = self.graph.map_with(Function::Multiply, half, 2.0);
                (step, [log_abs, log_abs, self.graph.cast(sign, lower.dtype.double())])
            }
            None => refuse!(factor.span => "expected the name of a `Getrf`, `Lu` or `Potrf` step"),
        };
        let info = self.part(step, INFO);
        let fields = [(VALUE, value), ("log_abs", log_abs), ("sign", sign)];
        Ok(Outcome::new(fields.map(|(name, x)| (name, self.typed(x, info.axes.clone()))), info, None))
    }

    fn log_product(&mut self, diagonal: Value) -> [Value; 2] {
        let ty = self.graph.ty(diagonal).clone();
        match ty.shape.split_last() {
            Some((0, batch)) => [self.filled(Dtype::F64, batch, 0.0), self.filled(ty.dtype.double(), batch, 1.0)],
            _ => self.graph.act(Action::LogProduct, &[diagonal]),
        }
    }

    /// The angle of a determinant's sign, in (−π, π].
    fn phase(&mut self, sign: Value) -> Value {
        let g = &mut self.graph;
        let (is_pi, otherwise) = if g.dtype(sign).is_complex() {
            let angle = g.map(Function::Angle, &[sign]);
            (g.map_with(Function::LessEqual, angle, -PI), angle)
        } else {
            // Multiplying by 0 keeps the NaN of a failed item.
            (g.map_with(Function::Less, sign, 0.0), g.map_with(Function::Multiply, sign, 0.0))
        };
        g.replace(is_pi, PI, otherwise)
    }
}
