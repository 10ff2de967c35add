//! Functions that make, rearrange, join and reduce arrays.

use super::builder::{Builder, within_limits};
use super::elementwise::joint_axes;
use super::expression::items;
use super::number::Number;
use super::term::{Array, Axis, Kind, Term, batched, lengths, shown};
use crate::graph::Value;
use crate::syntax::{At, Checked, Expr, Form, Operand, limits, refuse};
use crate::{Affine, Dtype, Fold, Function, Type, Uplo, count};

impl Builder<'_> {
    pub fn arange(&mut self, start: Option<&Expr>, stop: &Expr) -> Checked<Array> {
        let Some(start) = start else {
            let axis = self.length(stop)?;
            let value = self.graph.iota(&[axis.length], 0);
            return Ok(self.typed(value, vec![axis]));
        };
        let (start, stop) = (self.integer(start)?, self.integer(stop)?);
        let (Ok(start), Ok(stop)) = (i32::try_from(start), i32::try_from(stop)) else {
            refuse!("the range from {start} to {stop} does not fit an i32")
        };
        let length = (start..stop).len();
        let steps = self.graph.iota(&[length], 0);
        let value = self.graph.map_with(Function::Add, steps, f64::from(start));
        Ok(self.typed(value, vec![length.into()]))
    }

    pub fn permutation(&mut self, a: &Operand, axes: &[Operand]) -> Checked<Array> {
        let x = self.array(a.tree()?)?;
        let order = self.axes(axes.iter().map(Operand::tree).collect::<Checked<Vec<_>>>()?, x.axes.len())?;
        if order.len() != x.axes.len() {
            refuse!(a.span => "`axes` must list all {} axes of {x}, and lists {}", x.axes.len(), order.len());
        }
        Ok(x.with(self.graph.permute(x.value, &order), order.iter().map(|&axis| x.axes[axis].clone()).collect()))
    }

    pub fn transposed(&mut self, a: &Array) -> Checked<Array> {
        let (batch, m, n) = a.matrices()?;
        Ok(a.with(self.graph.transpose(a.value), batched(batch, &[n, m])))
    }

    pub fn reshape(&mut self, x: &Expr, shape: &[Expr]) -> Checked<Array> {
        let x = self.array(x)?;
        let (mut axes, mut open) = (Vec::new(), None);
        for expr in shape {
            if open.is_none() && self.integer(expr)? == -1 {
                open = Some(axes.len());
            } else {
                axes.push(self.length(expr)?);
            }
        }
        let elements = count(&x.shape());
        if let Some(at) = open {
            let Some(length) = elements.checked_div(count(&lengths(&axes))) else {
                refuse!("-1 could be any length beside an empty axis")
            };
            axes.insert(at, length.into());
        }
        if count(&lengths(&axes)) != elements {
            refuse!("{x} has {elements} elements, which do not make the shape {}", shown(&axes));
        }
        Ok(x.with(self.graph.reshape(x.value, &lengths(&axes)), axes))
    }

    pub fn diagonal(&mut self, a: &Array) -> Checked<Array> {
        let (batch, m, n) = a.matrices()?;
        Ok(a.with(self.graph.diagonal(a.value), batched(batch, &[&m.shorter(n)])))
    }

    pub fn diag(&mut self, x: &Array) -> Checked<Array> {
        let (batch, n) = x.vectors()?;
        let axes = batched(batch, &[n, n]);
        let on_diagonal = self.identity(Dtype::Bool, &[n.length; 2]);
        let (rows, zero) = (self.graph.spread(x.value, &lengths(&axes), 0), self.graph.constant(x.dtype, 0.0));
        Ok(x.with(self.graph.map(Function::Where, &[on_diagonal, rows, zero]), axes))
    }

    /// NumPy's `tril` or `triu`, which is bounded by the diagonal `offset` places above the main one.
    pub fn triangular_part(&mut self, a: Value, uplo: Uplo, offset: i64) -> Value {
        if offset == 0 {
            return self.graph.triangle(a, uplo);
        }
        let item = self.graph.shape(a)[self.graph.shape(a).len() - 2..].to_vec();
        let (row, column) = (self.graph.iota(&item, 0), self.graph.iota(&item, 1));
        let above = self.graph.map(Function::Subtract, &[column, row]);
        let edge = self.graph.constant(Dtype::I32, offset.clamp(i32::MIN.into(), i32::MAX.into()) as f64);
        let outside = self.graph.map(Function::Less, &if uplo == Uplo::Lower { [edge, above] } else { [above, edge] });
        self.graph.replace(outside, 0.0, a)
    }

    /// A nested list. Its entries broadcast, and its own axes come last.
    pub fn list(&mut self, list: &Expr) -> Checked<Array> {
        let (mut level, mut own) = (vec![list], Vec::new());
        while let Form::List(first) = &level[0].form {
            let mut next = Vec::new();
            for row in level {
                match &row.form {
                    Form::List(items) if items.is_empty() => refuse!(row.span => "a list cannot be empty"),
                    Form::List(items) if items.len() == first.len() => next.extend(items),
                    _ => refuse!(row.span => "expected a list of {}, like the first at this depth", first.len()),
                }
            }
            own.push(Axis::from(first.len()));
            level = next;
        }
        if let Some(row) = level.iter().find(|entry| matches!(entry.form, Form::List(_))) {
            refuse!(row.span => "expected no list here, like the first entry at this depth");
        }
        if level.len() > limits::STEPS {
            refuse!("a list has at most {} items; supply more as an input", limits::STEPS);
        }
        let terms = self.evaluate_all(level)?;
        let (batch, entries) = (joint_axes(&terms)?, self.promote(&terms, Kind::Bool)?);
        let axes = [&batch[..], &own].concat();
        let shape = lengths(&axes);
        // Before there is a node of this shape for every entry.
        within_limits(&Type::new(entries[0].dtype, &*shape))?;
        let mut pieces: Vec<Value> =
            entries.iter().map(|x| self.graph.spread(x.value, &shape, batch.len() - x.axes.len())).collect();
        for axis in (batch.len()..shape.len()).rev() {
            let rows = pieces.chunks(shape[axis]);
            pieces = rows.map(|row| self.select(&row.iter().copied().zip(0..).collect::<Vec<_>>(), axis)).collect();
        }
        Ok(entries[0].with(pieces[0], axes))
    }

    /// `concatenate`, or `stack`.
    pub fn join(&mut self, arrays: &Expr, axis: Option<&Expr>, stack: bool) -> Checked<Array> {
        let items = match &arrays.form {
            Form::Tuple(items) | Form::List(items) if !items.is_empty() => items,
            _ => refuse!(arrays.span => "expected a tuple of arrays, as in `(a, b)`"),
        };
        let terms = self.evaluate_all(items)?;
        let pieces = self.promote(&terms, Kind::Bool)?;
        let (first, rank) = (&pieces[0], pieces[0].axes.len() + usize::from(stack));
        if rank == 0 {
            refuse!("scalars have no axis to concatenate along; use `stack` or a list");
        }
        let axis = axis.map_or(Ok(0), |axis| self.axis(axis, rank))?;
        let mut axes = first.axes.clone();
        for (piece, item) in pieces.iter().zip(items) {
            let differ = || format!("{first} and {piece} cannot be joined along axis {axis}");
            if piece.axes.len() != axes.len() {
                refuse!(item.span => "{}: their ranks differ", differ());
            }
            for other in (0..axes.len()).filter(|&other| stack || other != axis) {
                axes[other] = axes[other].require(&piece.axes[other], differ).at(item.span)?;
            }
        }
        let mut values: Vec<Value> = pieces.iter().map(|piece| piece.value).collect();
        if stack {
            axes.insert(axis, 1.into());
            let index: Vec<Affine> = (0..rank).filter(|&other| other != axis).map(Affine::axis).collect();
            values.iter_mut().for_each(|x| *x = self.graph.view(*x, &lengths(&axes), index.clone()));
        }
        let value = self.concatenated(&values, axis);
        axes[axis] = self.graph.shape(value)[axis].into();
        Ok(first.with(value, axes))
    }

    /// Arrays end to end along `axis`.
    pub fn concatenated(&mut self, pieces: &[Value], axis: usize) -> Value {
        let mut shape = self.graph.shape(pieces[0]).to_vec();
        shape[axis] = pieces.iter().map(|&x| self.graph.shape(x)[axis]).sum();
        let (mut placed, mut start) = (Vec::new(), 0);
        for &piece in pieces {
            let (mut index, length) = (Affine::identity(&shape), self.graph.shape(piece)[axis]);
            index[axis] = if length == 1 {
                Affine::default()
            } else {
                Affine { constant: -(start as i64), ..Affine::axis(axis) }
            };
            // An empty piece has no element for a clamped index to read.
            if length > 0 {
                placed.push((self.graph.view(piece, &shape, index), start));
            }
            start += length;
        }
        if placed.is_empty() { pieces[0] } else { self.select(&placed, axis) }
    }

    /// Of arrays of one shape, the last that starts at or before each position along `axis`, by bisection.
    fn select(&mut self, pieces: &[(Value, usize)], axis: usize) -> Value {
        if let [(only, _)] = pieces {
            return *only;
        }
        let (low, high) = pieces.split_at(pieces.len() / 2);
        let (before, after) = (self.select(low, axis), self.select(high, axis));
        if before == after {
            return before;
        }
        let shape = self.graph.shape(before).to_vec();
        let position = self.graph.iota(&shape, axis);
        let is_before = self.graph.map_with(Function::Less, position, high[0].1 as f64);
        self.graph.map(Function::Where, &[is_before, before, after])
    }

    /// A reduction over some axes or all, after converting to `dtype` if there is one.
    pub fn reduction(&mut self, fold: Fold, dtype: Option<Dtype>, x: &Expr, axes: Option<&Expr>) -> Checked<Array> {
        let term = self.evaluate(x)?;
        let x = if let Some(dtype) = dtype { self.convert(&term, dtype)? } else { self.lift(&term)? };
        let rank = x.axes.len();
        let mut folded = match axes {
            Some(_) if matches!(term, Term::Number(Number::Integer(_))) => {
                refuse!("the second argument is an axis; `minimum` and `maximum` compare two values")
            }
            Some(axes) => self.axes(items(axes), rank)?,
            None => (0..rank).collect(),
        };
        folded.sort_unstable();
        if fold != Fold::Sum && x.dtype.is_complex() {
            refuse!("complex numbers have no order; take `abs` or `real` first");
        }
        if fold != Fold::Sum && dtype.is_none() && folded.iter().any(|&axis| x.axes[axis].length == 0) {
            refuse!("an empty axis of {x} has no greatest or least element");
        }
        let kept: Vec<usize> = (0..rank).filter(|axis| !folded.contains(axis)).collect();
        let moved = self.graph.permute(x.value, &[&kept[..], &folded].concat());
        let value = match fold {
            Fold::Sum => self.sum(moved, folded.len()),
            _ => self.graph.reduce(fold, moved, folded.len()),
        };
        Ok(Array { weak: x.weak, ..self.typed(value, kept.iter().map(|&axis| x.axes[axis].clone()).collect()) })
    }

    /// The sum over the last `axes` axes. Bools are counted, and halves are added in single precision.
    pub fn sum(&mut self, x: Value, axes: usize) -> Value {
        let (wide, result) = match self.graph.dtype(x) {
            Dtype::Bool => (Dtype::I32, Dtype::I32),
            Dtype::F16 => (Dtype::F32, Dtype::F16),
            dtype => (dtype, dtype),
        };
        let x = self.graph.cast(x, wide);
        let sum = self.graph.reduce(Fold::Sum, x, axes);
        self.graph.cast(sum, result)
    }

    pub fn trace(&mut self, a: &Array) -> Checked<Array> {
        let diagonal = self.diagonal(a)?;
        let value = self.sum(diagonal.value, 1);
        Ok(Array { weak: a.weak, ..self.typed(value, a.matrices()?.0.to_vec()) })
    }
}
