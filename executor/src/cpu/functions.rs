//! Each function and fold of scalars, applied to a run of elements at a time.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;
use num_complex::{Complex32, Complex64};
use planner::{Dtype, Fold, Function};

use super::number::{self, Bool, Number};

/// Evaluates `$body` with `$T` as the type of `$dtype`.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T => $body; Bool: Bool, I32: i32, I64: i64, F16: f16, F32: f32, F64: f64, Cf32: Complex32, Cf64: Complex64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:ident: $type:ty),*) => {
        match $dtype {
            $(Dtype::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// Operands and a result, each with the same number of elements.
pub struct Run<'a> {
    pub operands: [&'a [u8]; 3],
    pub result: &'a mut [u8],
}

impl Run<'_> {
    fn unary<A: Pod, R: Pod>(self, function: impl Fn(A) -> R) {
        let a: &[A] = cast_slice(self.operands[0]);
        cast_slice_mut(self.result).iter_mut().zip(a).for_each(|(result, &a)| *result = function(a));
    }

    fn binary<A: Pod, R: Pod>(self, function: impl Fn(A, A) -> R) {
        let (a, b): (&[A], &[A]) = (cast_slice(self.operands[0]), cast_slice(self.operands[1]));
        cast_slice_mut(self.result).iter_mut().zip(a).zip(b).for_each(|((result, &a), &b)| *result = function(a, b));
    }

    fn select<A: Pod>(self) {
        let (yes, no): (&[A], &[A]) = (cast_slice(self.operands[1]), cast_slice(self.operands[2]));
        let choices =
            self.operands[0].iter().zip(yes).zip(no).map(|((&which, &yes), &no)| if which != 0 { yes } else { no });
        cast_slice_mut(self.result).iter_mut().zip(choices).for_each(|(result, choice)| *result = choice);
    }
}

/// Applies a function whose last operand is of `operand`, and whose result is of `result`.
pub fn apply(function: Function, operand: Dtype, result: Dtype, run: Run) {
    match function {
        Function::Cast => with_type!(operand, A => with_type!(result, R => run.unary(number::cast::<A, R>))),
        Function::Where => with_type!(operand, T => run.select::<T>()),
        _ => with_type!(operand, T => apply_to::<T>(function, run)),
    }
}

fn apply_to<T: Number>(function: Function, run: Run) {
    match function {
        Function::Negative => run.unary(T::negative),
        Function::Abs => run.unary(T::abs),
        Function::Sqrt => run.unary(T::sqrt),
        Function::Exp => run.unary(T::exp),
        Function::Log => run.unary(T::log),
        Function::Sin => run.unary(T::sin),
        Function::Cos => run.unary(T::cos),
        Function::Real => run.unary(number::cast::<T, T::Real>),
        Function::Imag => run.unary(|a: T| T::Real::narrow(a.widen().im.into())),
        Function::Conj => run.unary(T::conj),
        Function::Angle => run.unary(|a: T| T::Real::narrow(a.widen().arg().into())),
        Function::IsFinite => run.unary(|a: T| u8::from(a.widen().is_finite())),
        Function::Not => run.unary(T::not),
        Function::And => run.binary(|a: T, b| T::from_integer(a.integer() & b.integer())),
        Function::Or => run.binary(|a: T, b| T::from_integer(a.integer() | b.integer())),
        Function::Add => run.binary(T::add),
        Function::Subtract => run.binary(T::subtract),
        Function::Multiply => run.binary(T::multiply),
        Function::Divide => run.binary(T::divide),
        Function::Power => run.binary(T::power),
        Function::FloorDivide => run.binary(|a: T, b| a.floor_divide(b).0),
        Function::Remainder => run.binary(|a: T, b| a.floor_divide(b).1),
        Function::Less => run.binary(|a: T, b| u8::from(a.less(b))),
        Function::LessEqual => run.binary(|a: T, b| u8::from(a.less(b) | (a == b))),
        Function::Equal => run.binary(|a: T, b| u8::from(a == b)),
        Function::NotEqual => run.binary(|a: T, b| u8::from(a != b)),
        Function::Minimum => run.binary(minimum::<T>),
        Function::Maximum => run.binary(maximum::<T>),
        Function::Complex => run.binary(|re: T, im| T::Complex::narrow(Complex64::new(re.widen().re, im.widen().re))),
        Function::Cast | Function::Where => unreachable!("{function:?} takes more than one dtype"),
    }
}

fn minimum<T: Number>(a: T, b: T) -> T {
    if a.less(b) | a.is_nan() { a } else { b }
}

fn maximum<T: Number>(a: T, b: T) -> T {
    if b.less(a) | a.is_nan() { a } else { b }
}

/// Folds `other` into `total`, element by element.
pub fn combine(fold: Fold, dtype: Dtype, total: &mut [u8], other: &[u8]) {
    fn each<T: Pod>(total: &mut [u8], other: &[u8], function: impl Fn(T, T) -> T) {
        let other: &[T] = cast_slice(other);
        cast_slice_mut(total).iter_mut().zip(other).for_each(|(total, &other)| *total = function(*total, other));
    }
    with_type!(dtype, T => match fold {
        Fold::Sum => each(total, other, T::add),
        Fold::Max => each(total, other, maximum::<T>),
        Fold::Min => each(total, other, minimum::<T>),
    });
}

/// Sets every element to a constant, rounded to their dtype.
pub fn fill(dtype: Dtype, elements: &mut [u8], value: Complex64) {
    with_type!(dtype, T => cast_slice_mut(elements).fill(T::narrow(value)));
}

/// The value that a fold starts from, for [`fill`].
pub fn identity(fold: Fold, dtype: Dtype) -> Complex64 {
    match (fold, dtype) {
        (Fold::Sum, _) | (Fold::Max, Dtype::Bool) => Complex64::ZERO,
        (Fold::Max, _) => Complex64::new(f64::NEG_INFINITY, f64::NEG_INFINITY),
        (Fold::Min, _) => Complex64::new(f64::INFINITY, f64::INFINITY),
    }
}

/// `indices += factor × values`.
pub fn add_multiple(indices: &mut [i64], factor: i64, dtype: Dtype, values: &[u8]) {
    with_type!(dtype, T => for (index, value) in indices.iter_mut().zip(cast_slice::<u8, T>(values)) {
        *index = index.wrapping_add(factor.wrapping_mul(value.integer()));
    });
}
