//! The arithmetic of each dtype, with NumPy's meaning.

use bytemuck::{Pod, Zeroable};
use half::f16;
use num_complex::{Complex, Complex32, Complex64};

/// An element. What a dtype has no rule of its own for is computed in complex double precision and rounded.
pub trait Number: Pod + PartialEq {
    type Real: Number;
    type Complex: Number;
    const IS_INTEGER: bool = false;

    fn widen(self) -> Complex64;
    /// The conversion that `Function::Cast` describes.
    fn narrow(value: Complex64) -> Self;
    fn integer(self) -> i64 {
        self.widen().re as i64
    }
    fn from_integer(value: i64) -> Self {
        Self::narrow((value as f64).into())
    }

    fn is_nan(self) -> bool {
        self.widen().is_nan()
    }
    /// By the real parts, then the imaginary ones, and false with a NaN in any.
    fn less(self, other: Self) -> bool {
        let (a, b) = (self.widen(), other.widen());
        (a.re, a.im) < (b.re, b.im) && !a.is_nan() && !b.is_nan()
    }
    fn not(self) -> Self {
        Self::from_integer(!self.integer())
    }
    fn negative(self) -> Self {
        Self::narrow(-self.widen())
    }
    fn conj(self) -> Self {
        self
    }
    fn abs(self) -> Self::Real {
        Self::Real::narrow(self.widen().norm().into())
    }
    fn add(self, other: Self) -> Self {
        Self::narrow(self.widen() + other.widen())
    }
    fn subtract(self, other: Self) -> Self {
        Self::narrow(self.widen() - other.widen())
    }
    fn multiply(self, other: Self) -> Self {
        Self::narrow(self.widen() * other.widen())
    }
    fn divide(self, other: Self) -> Self {
        Self::narrow(dense::quotient(self.widen(), other.widen()))
    }
    fn power(self, other: Self) -> Self {
        Self::narrow(complex_power(self.widen(), other.widen()))
    }
    /// The quotient rounded down, and the remainder with the divisor's sign.
    fn floor_divide(self, other: Self) -> (Self, Self) {
        let (quotient, remainder) = floor_divide(self.widen().re, other.widen().re);
        (Self::narrow(quotient.into()), Self::narrow(remainder.into()))
    }
    fn sqrt(self) -> Self {
        Self::narrow(complex_sqrt(self.widen()))
    }
    fn exp(self) -> Self {
        let z = self.widen();
        Self::narrow(if z.im == 0.0 { Complex::new(z.re.exp(), z.im) } else { z.exp() })
    }
    fn log(self) -> Self {
        Self::narrow(self.widen().ln())
    }
    fn sin(self) -> Self {
        Self::narrow(self.widen().sin())
    }
    fn cos(self) -> Self {
        Self::narrow(self.widen().cos())
    }
}

/// `Function::Cast`.
pub fn cast<A: Number, R: Number>(value: A) -> R {
    if A::IS_INTEGER { R::from_integer(value.integer()) } else { R::narrow(value.widen()) }
}

/// 0 or 1.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Number for Bool {
    type Real = Self;
    type Complex = Complex64;
    const IS_INTEGER: bool = true;

    fn widen(self) -> Complex64 {
        f64::from(self.0).into()
    }
    fn narrow(value: Complex64) -> Self {
        Self((value != Complex64::ZERO).into())
    }
    fn integer(self) -> i64 {
        self.0.into()
    }
    fn from_integer(value: i64) -> Self {
        Self((value != 0).into())
    }
    fn less(self, other: Self) -> bool {
        self.0 < other.0
    }
    fn not(self) -> Self {
        Self((self.0 == 0).into())
    }
}

macro_rules! integer {
    ($T:ty) => {
        impl Number for $T {
            type Real = Self;
            type Complex = Complex64;
            const IS_INTEGER: bool = true;

            fn widen(self) -> Complex64 {
                (self as f64).into()
            }
            fn narrow(value: Complex64) -> Self {
                value.re as Self
            }
            fn integer(self) -> i64 {
                self.into()
            }
            fn from_integer(value: i64) -> Self {
                value as Self
            }
            fn less(self, other: Self) -> bool {
                self < other
            }
            fn negative(self) -> Self {
                self.wrapping_neg()
            }
            fn abs(self) -> Self {
                self.wrapping_abs()
            }
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn subtract(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
            fn multiply(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            fn power(self, other: Self) -> Self {
                match self {
                    _ if other >= 0 => by_squaring(self, other as u64, 1, Self::wrapping_mul),
                    1 | -1 => self.pow((other & 1) as u32),
                    _ => 0,
                }
            }
            fn floor_divide(self, other: Self) -> (Self, Self) {
                if other == 0 {
                    return (0, 0);
                }
                let (quotient, remainder) = (self.wrapping_div(other), self.wrapping_rem(other));
                let rounded_up = remainder != 0 && (remainder < 0) != (other < 0);
                if rounded_up { (quotient - 1, remainder + other) } else { (quotient, remainder) }
            }
        }
    };
}

integer!(i32);
integer!(i64);

/// A real type `$T`, computed in `$Work`.
macro_rules! real {
    ($T:ty, $Work:ty, $Complex:ty, $round:expr, $narrow:expr) => {
        impl Number for $T {
            type Real = Self;
            type Complex = $Complex;

            fn widen(self) -> Complex64 {
                f64::from(self).into()
            }
            fn narrow(value: Complex64) -> Self {
                $narrow(value.re)
            }
            fn less(self, other: Self) -> bool {
                self < other
            }
            fn power(self, other: Self) -> Self {
                let (base, exponent) = (<$Work>::from(self), <$Work>::from(other));
                $round(if exponent == 2.0 { base * base } else { base.powf(exponent) })
            }
            real!(@unary $Work, $round, abs: abs, sqrt: sqrt, exp: exp, log: ln, sin: sin, cos: cos);
            real!(@binary $Work, $round, add: +, subtract: -, multiply: *, divide: /);
        }
    };
    (@unary $Work:ty, $round:expr, $($name:ident: $method:ident),*) => {
        $(fn $name(self) -> Self { $round(<$Work>::$method(self.into())) })*
    };
    (@binary $Work:ty, $round:expr, $($name:ident: $operator:tt),*) => {
        $(fn $name(self, other: Self) -> Self { $round(<$Work>::from(self) $operator <$Work>::from(other)) })*
    };
}

real!(f16, f32, Complex32, f16::from_f32, f16::from_f64);
real!(f32, f32, Complex32, f32::from, |value| value as f32);
real!(f64, f64, Complex64, f64::from, f64::from);

macro_rules! complex {
    ($Part:ty) => {
        impl Number for Complex<$Part> {
            type Real = $Part;
            type Complex = Self;

            fn widen(self) -> Complex64 {
                Complex::new(self.re.into(), self.im.into())
            }
            fn narrow(value: Complex64) -> Self {
                Self::new(value.re as $Part, value.im as $Part)
            }
            fn conj(self) -> Self {
                Self::new(self.re, -self.im)
            }
            real!(@binary Self, Self::from, add: +, subtract: -, multiply: *);
        }
    };
}

complex!(f32);
complex!(f64);

fn by_squaring<T: Copy>(base: T, exponent: u64, one: T, times: impl Fn(T, T) -> T) -> T {
    let Some(top) = exponent.checked_ilog2() else { return one };
    (0..top).rev().fold(base, |power, bit| {
        let square = times(power, power);
        if exponent >> bit & 1 == 1 { times(square, base) } else { square }
    })
}

/// Small whole exponents are multiplied out, as in NumPy, so that `1j ** 2` is exactly −1.
fn complex_power(base: Complex64, exponent: Complex64) -> Complex64 {
    if exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() < 100.0 {
        let power = by_squaring(base, exponent.re.abs() as u64, Complex64::ONE, |a, b| a * b);
        if exponent.re < 0.0 { dense::quotient(Complex64::ONE, power) } else { power }
    } else if base == Complex64::ZERO {
        if exponent.re > 0.0 { base } else { Complex::new(f64::NAN, f64::NAN) }
    } else {
        (exponent * base.ln()).exp()
    }
}

/// Accurate in each part, which the polar form of `Complex::sqrt` is not near the negative axis.
fn complex_sqrt(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO || z.im.is_infinite() {
        return Complex::new(z.im.abs(), z.im);
    }
    let scale = if z.l1_norm() > 1.0 { 0.5 } else { 2.0_f64.powi(30) };
    let scaled = z * (scale * scale);
    let larger = ((scaled.re.abs() + scaled.norm()) / 2.0).sqrt() / scale;
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex::new(re, im.copysign(z.im))
}

/// NumPy's `divmod`, whose quotient agrees with its exact remainder.
fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    if b == 0.0 {
        return (a / b, remainder);
    }
    let rounded_up = remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
    let quotient = ((a - remainder) / b - f64::from(rounded_up)).round();
    let remainder = if rounded_up { remainder + b } else { remainder };
    (if quotient == 0.0 { quotient.copysign(a / b) } else { quotient }, remainder.copysign(b))
}
