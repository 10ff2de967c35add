//! Real and complex scalars behind one trait.

use std::ops::Neg;

use bytemuck::Pod;
use faer::traits::ComplexField;
use num_complex::{Complex, Complex64};
use num_traits::Float;
use pulp::Simd;

use crate::simd::lanes;

/// An element of a matrix.
pub trait Scalar: ComplexField + Pod + Neg<Output = Self> + Send + Sync {
    /// The type of its real part.
    type Part: Float + Pod;
    /// The same kind of number in double precision.
    type Double: Scalar;
    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;

    /// Rounds, and drops the imaginary part if there is no room for it.
    fn narrow(value: Complex64) -> Self;
    fn widen(self) -> Complex64;
    fn real_part(self) -> Self::Part;
    fn from_part(re: Self::Part) -> Self;
    fn conjugate(self) -> Self;
    fn scaled(self, factor: Self::Part) -> Self;
    fn times(self, other: Self) -> Self;
    /// `sum + a b` in each lane.
    fn plus_products<S: Simd, const L: usize>(simd: S, sum: [Self; L], a: [Self; L], b: [Self; L]) -> [Self; L];
    /// `1 / self`, which overflows only when the result does.
    fn reciprocal(self) -> Self;
    /// |re| + |im|, the size by which LAPACK chooses pivots.
    fn pivot_size(self) -> Self::Part;
    fn finite(self) -> bool;
}

macro_rules! scalars {
    ($real:ty, $vectors:ident, $vectors_mut:ident, $mul_add:ident) => {
        impl Scalar for $real {
            type Part = $real;
            type Double = f64;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NAN: Self = <$real>::NAN;

            scalars! { @inline
                fn narrow(value: Complex64) -> Self { value.re as $real }
                fn widen(self) -> Complex64 { Complex::new(self.into(), 0.0) }
                fn real_part(self) -> $real { self }
                fn from_part(re: $real) -> Self { re }
                fn conjugate(self) -> Self { self }
                fn scaled(self, factor: $real) -> Self { self * factor }
                fn times(self, other: Self) -> Self { self * other }
                fn plus_products<S: Simd, const L: usize>(_: S, sum: [Self; L], a: [Self; L], b: [Self; L]) -> [Self; L] {
                    lanes(|lane| a[lane].mul_add(b[lane], sum[lane]))
                }
                fn reciprocal(self) -> Self { 1.0 / self }
                fn pivot_size(self) -> $real { self.abs() }
                fn finite(self) -> bool { self.is_finite() }
            }
        }

        impl Scalar for Complex<$real> {
            type Part = $real;
            type Double = Complex64;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const NAN: Self = Self::new(<$real>::NAN, <$real>::NAN);

            scalars! { @inline
                fn narrow(value: Complex64) -> Self { Self::new(value.re as $real, value.im as $real) }
                fn widen(self) -> Complex64 { Complex::new(self.re.into(), self.im.into()) }
                fn real_part(self) -> $real { self.re }
                fn from_part(re: $real) -> Self { Self::new(re, 0.0) }
                fn conjugate(self) -> Self { self.conj() }
                fn scaled(self, factor: $real) -> Self { self * factor }
                fn times(self, other: Self) -> Self { self * other }
                // Left to itself, the compiler splits the parts into vectors of their own and joins them again.
                fn plus_products<S: Simd, const L: usize>(simd: S, mut sum: [Self; L], a: [Self; L], b: [Self; L]) -> [Self; L] {
                    let ((sums, rest), (a, a_rest), (b, b_rest)) = (S::$vectors_mut(&mut sum), S::$vectors(&a), S::$vectors(&b));
                    for index in 0..sums.len() {
                        sums[index] = simd.$mul_add(b[index], a[index], sums[index]);
                    }
                    for index in 0..rest.len() {
                        rest[index] += a_rest[index] * b_rest[index];
                    }
                    sum
                }
                fn reciprocal(self) -> Self { Self::narrow(quotient(Complex64::ONE, self.widen())) }
                fn pivot_size(self) -> $real { self.re.abs() + self.im.abs() }
                fn finite(self) -> bool { self.re.is_finite() & self.im.is_finite() }
            }
        }
    };
    (@inline $($method:item)*) => { $(#[inline(always)] $method)* };
}

scalars!(f32, as_simd_c32s, as_mut_simd_c32s, mul_add_c32s);
scalars!(f64, as_simd_c64s, as_mut_simd_c64s, mul_add_c64s);

/// `a / b` by Smith's method, which overflows only when the quotient does. Dividing by zero divides each part by it.
#[inline(always)]
pub fn quotient(a: Complex64, b: Complex64) -> Complex64 {
    // Each sum below is at most twice the largest part.
    let halve = if largest_part(a).max(largest_part(b)) > f64::MAX / 2.0 { 0.5 } else { 1.0 };
    let turn = |z: Complex64| if b.re.abs() >= b.im.abs() { z } else { Complex::new(z.im, -z.re) };
    let (a, b) = (turn(a) * halve, turn(b) * halve);
    let ratio = if b.im == 0.0 { 0.0 } else { b.im / b.re };
    let cross = |part: f64| if ratio == 0.0 { 0.0 } else { part * ratio };
    Complex::new(a.re + cross(a.im), a.im - cross(a.re)) / (b.re + b.im * ratio)
}

/// The larger of |re| and |im|.
#[inline(always)]
pub fn largest_part(z: Complex64) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// The `e` with `size / 2^e` in [1, 2), or the nearest for which both 2^e and 2^-e are normal numbers.
#[inline(always)]
pub fn exponent(size: f64) -> i64 {
    ((size.to_bits() >> 52) as i64 - 1023).clamp(-1022, 1022)
}

/// 2 to a power that [`exponent`] returned, or to its negative.
#[inline(always)]
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
