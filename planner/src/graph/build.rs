//! Shorthands for adding nodes. Callers have checked shapes and dtypes; a mismatch here is a bug, and panics.

use super::{Graph, Node, Op, Value};
use crate::{Action, Affine, Buffer, BufferId, Dtype, Fold, Function, Scalar, StepId, Type, Uplo, info};

impl Graph {
    /// Adds a node with one result.
    pub fn value(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        Value { node: self.add(Node { op, operands: operands.into(), results: [ty].into() }), result: 0 }
    }

    /// What a buffer holds.
    pub fn read(&mut self, id: BufferId, buffer: &Buffer) -> Value {
        self.value(Op::Read(id), &[], buffer.ty.clone())
    }

    /// Stores a value in the whole of a buffer.
    pub fn write(&mut self, buffer: BufferId, value: Value) {
        self.add(Node::write(buffer, None, &[value]));
    }

    /// Records each nonzero element of `info` as a failure of `step`.
    pub fn report(&mut self, step: StepId, info: Value) {
        self.act::<0>(Action::Report(step), &[info]);
    }

    /// A scalar.
    pub fn constant(&mut self, dtype: Dtype, value: impl Into<Scalar>) -> Value {
        self.value(Op::Constant(value.into()), &[], Type::new(dtype, []))
    }

    /// Each element's position along `axis`, in i32.
    pub fn iota(&mut self, shape: &[usize], axis: usize) -> Value {
        self.value(Op::Iota(axis), &[], Type::new(Dtype::I32, shape))
    }

    /// An array of `shape` that reads `x` at `index`, whose `Variable::Dynamic(i + 1)` is `dynamic[i]`, broadcast.
    pub fn gather(&mut self, x: Value, shape: &[usize], index: Vec<Affine>, dynamic: &[Value]) -> Value {
        assert_eq!(index.len(), self.shape(x).len());
        let ty = Type::new(self.dtype(x), shape);
        if let Op::Constant(scalar) = self.node(x.node).op {
            return self.value(Op::Constant(scalar), &[], ty);
        }
        let plain = |(axis, index): (usize, &Affine)| shape[axis] == 1 || *index == Affine::axis(axis);
        if shape == self.shape(x) && index.iter().enumerate().all(plain) {
            return x;
        }
        let mut operands = vec![x];
        operands.extend(dynamic.iter().map(|&value| self.broadcast(value, shape)));
        self.value(Op::Index(index), &operands, ty)
    }

    /// An array of `shape` that reads `x` at a fixed `index`.
    pub fn view(&mut self, x: Value, shape: &[usize], index: Vec<Affine>) -> Value {
        self.gather(x, shape, index, &[])
    }

    /// NumPy's `broadcast_to`.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Value {
        self.spread(x, shape, shape.len() - self.shape(x).len())
    }

    /// Broadcasts `x` to `shape`, with its axes lined up from axis `first`. With 0, a per-item value covers its item.
    pub fn spread(&mut self, x: Value, shape: &[usize], first: usize) -> Value {
        let along = |(axis, &length): (usize, &usize)| {
            assert!(length == 1 || length == shape[first + axis]);
            if length == 1 { Affine::default() } else { Affine::axis(first + axis) }
        };
        let index = self.shape(x).iter().enumerate().map(along).collect();
        self.view(x, shape, index)
    }

    /// NumPy's `transpose(x, axes)`.
    pub fn permute(&mut self, x: Value, axes: &[usize]) -> Value {
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape(x)[axis]).collect();
        let mut index = vec![Affine::default(); axes.len()];
        axes.iter().enumerate().for_each(|(to, &from)| index[from] = Affine::axis(to));
        self.view(x, &shape, index)
    }

    /// Swaps the last two axes.
    pub fn transpose(&mut self, x: Value) -> Value {
        let rank = self.shape(x).len();
        self.permute(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    /// The conjugate transpose.
    pub fn adjoint(&mut self, x: Value) -> Value {
        let conjugate = self.map(Function::Conj, &[x]);
        self.transpose(conjugate)
    }

    /// `length` elements along `axis`, from `start`.
    pub fn slice(&mut self, x: Value, axis: usize, start: usize, length: usize) -> Value {
        let mut shape = self.shape(x).to_vec();
        let mut index: Vec<Affine> = (0..shape.len()).map(Affine::axis).collect();
        (shape[axis], index[axis].constant) = (length, start as i64);
        self.view(x, &shape, index)
    }

    /// The diagonal of each matrix.
    pub fn diagonal(&mut self, x: Value) -> Value {
        let mut shape = self.shape(x).to_vec();
        let (columns, last) = (shape[shape.len() - 1], shape.len() - 2);
        shape.truncate(last + 1);
        shape[last] = shape[last].min(columns);
        self.view(x, &shape, (0..=last).chain([last]).map(Affine::axis).collect())
    }

    /// The same elements in another shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        let ty = Type::new(self.dtype(x), shape);
        assert_eq!(ty.elements(), self.ty(x).elements());
        if shape == self.shape(x) { x } else { self.value(Op::Reshape, &[x], ty) }
    }

    /// Converts each element.
    pub fn cast(&mut self, x: Value, dtype: Dtype) -> Value {
        let ty = Type::new(dtype, self.shape(x));
        if dtype == self.dtype(x) { x } else { self.value(Op::Map(Function::Cast), &[x], ty) }
    }

    /// Applies a function elementwise, broadcasting its operands.
    pub fn map(&mut self, function: Function, operands: &[Value]) -> Value {
        let dtype = self.dtype(operands[operands.len() - 1]);
        assert!(operands[usize::from(function == Function::Where)..].iter().all(|&x| self.dtype(x) == dtype));
        if matches!(function, Function::Conj | Function::Real) && !dtype.is_complex() {
            return operands[0];
        }
        let mut shape = vec![1; operands.iter().map(|&x| self.shape(x).len()).max().unwrap_or(0)];
        for &x in operands {
            let axes = shape.iter_mut().rev().zip(self.shape(x).iter().rev());
            axes.filter(|(_, length)| **length != 1).for_each(|(joint, length)| *joint = *length);
        }
        let operands: Vec<Value> = operands.iter().map(|&x| self.broadcast(x, &shape)).collect();
        self.value(Op::Map(function), &operands, Type::new(function.result(dtype), shape))
    }

    /// Applies a function to `x` and a constant of its dtype.
    pub fn map_with(&mut self, function: Function, x: Value, constant: impl Into<Scalar>) -> Value {
        let constant = self.constant(self.dtype(x), constant);
        self.map(function, &[x, constant])
    }

    /// `constant` where `condition` holds, and `otherwise` elsewhere.
    pub fn replace(&mut self, condition: Value, constant: impl Into<Scalar>, otherwise: Value) -> Value {
        let constant = self.constant(self.dtype(otherwise), constant);
        self.map(Function::Where, &[condition, constant, otherwise])
    }

    /// `x`, with NaN throughout each item for which `failed`, over its leading axes, holds.
    pub fn poison(&mut self, x: Value, failed: Value) -> Value {
        let shape = self.shape(x).to_vec();
        let failed = self.spread(failed, &shape, 0);
        self.replace(failed, Scalar::new(f64::NAN, f64::NAN), x)
    }

    /// `x`, with zeros outside one triangle of each matrix.
    pub fn triangle(&mut self, x: Value, uplo: Uplo) -> Value {
        let shape = self.shape(x)[self.shape(x).len() - 2..].to_vec();
        let (row, column) = (self.iota(&shape, 0), self.iota(&shape, 1));
        let outside = self.map(Function::Less, &if uplo == Uplo::Lower { [row, column] } else { [column, row] });
        self.replace(outside, 0.0, x)
    }

    /// Folds the last `axes` axes.
    pub fn reduce(&mut self, fold: Fold, x: Value, axes: usize) -> Value {
        if axes == 0 { x } else { self.act::<1>(Action::Reduce { fold, axes }, &[x])[0] }
    }

    /// Whether any element along the last `axes` axes is NaN or infinite.
    pub fn any_not_finite(&mut self, x: Value, axes: usize) -> Value {
        let finite = self.map(Function::IsFinite, &[x]);
        let not_finite = self.map(Function::Not, &[finite]);
        self.reduce(Fold::Max, not_finite, axes)
    }

    /// The `info` of a triangle with this diagonal: `NOT_FINITE`, else the 1-based place of the first zero, else 0.
    pub fn diagonal_info(&mut self, diagonal: Value) -> Value {
        let shape = self.shape(diagonal).to_vec();
        let place = self.iota(&shape, shape.len() - 1);
        let place = self.map_with(Function::Add, place, 1.0);
        let nonzero = self.map_with(Function::NotEqual, diagonal, 0.0);
        let code = self.replace(nonzero, f64::from(i32::MAX), place);
        let finite = self.map(Function::IsFinite, &[diagonal]);
        let not_finite = self.map(Function::Not, &[finite]);
        let code = self.replace(not_finite, f64::from(info::NOT_FINITE), code);
        let least = self.reduce(Fold::Min, code, 1);
        let sound = self.map_with(Function::Equal, least, f64::from(i32::MAX));
        self.replace(sound, 0.0, least)
    }

    /// Adds an action with `N` results.
    pub fn act<const N: usize>(&mut self, action: Action, operands: &[Value]) -> [Value; N] {
        let types: Vec<&Type> = operands.iter().map(|&x| self.ty(x)).collect();
        let results = action.results(&types).unwrap_or_else(|| panic!("{action:?} cannot take {types:?}"));
        assert_eq!(results.len(), N);
        let node = self.add(Node { op: Op::Act(action), operands: operands.into(), results: results.into() });
        std::array::from_fn(|result| Value { node, result })
    }
}
