//! Arithmetic on literals and sizes, which is done while checking, as Python would do it.

use crate::syntax::{Checked, refuse};
use crate::{Dtype, Function, Scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Integer(i64),
    Real(f64),
    Complex(f64, f64),
}

impl Number {
    /// The constants that have names, unless a plan takes the name for something else.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pi" => Self::Real(std::f64::consts::PI),
            "inf" => Self::Real(f64::INFINITY),
            "nan" | "NaN" => Self::Real(f64::NAN),
            "True" | "true" => Self::Bool(true),
            "False" | "false" => Self::Bool(false),
            _ => return None,
        })
    }

    pub fn dtype(self) -> Dtype {
        match self {
            Self::Bool(_) => Dtype::Bool,
            Self::Integer(_) => Dtype::I32,
            Self::Real(_) => Dtype::F64,
            Self::Complex(..) => Dtype::Cf64,
        }
    }

    pub fn scalar(self) -> Scalar {
        match self {
            Self::Bool(x) => f64::from(x).into(),
            Self::Integer(x) => (x as f64).into(),
            Self::Real(x) => x.into(),
            Self::Complex(re, im) => Scalar::new(re, im),
        }
    }

    /// A function of numbers, or `None` if it is left to the graph.
    pub fn fold(function: Function, operands: &[Self]) -> Checked<Option<Self>> {
        Ok(match (function, operands) {
            (Function::Negative, &[Self::Integer(x)]) => integers(Function::Subtract, 0, x)?,
            (Function::Abs, &[Self::Integer(x)]) => integers(Function::Multiply, x.signum(), x)?,
            (Function::Negative, &[Self::Complex(re, im)]) => Some(Self::Complex(-re, -im)),
            (_, &[x @ (Self::Integer(_) | Self::Real(_))]) => real(function, x.scalar().re()).map(Self::Real),
            (_, &[Self::Integer(x), Self::Integer(y)]) => integers(function, x, y)?,
            (_, &[Self::Bool(_), Self::Bool(_)]) => None,
            (_, &[x @ Self::Complex(..), y] | &[x, y @ Self::Complex(..)]) => complex(function, x.scalar(), y.scalar()),
            (_, &[x, y]) => reals(function, x.scalar().re(), y.scalar().re()),
            _ => None,
        })
    }
}

fn integers(function: Function, x: i64, y: i64) -> Checked<Option<Number>> {
    // Python's quotient rounds down, where Rust's rounds towards zero.
    let rounded_up = x.checked_rem(y).is_some_and(|rest| rest != 0 && (rest < 0) != (y < 0));
    let result = match function {
        Function::FloorDivide | Function::Remainder if y == 0 => refuse!("this divides an integer by zero"),
        Function::FloorDivide => x.checked_div(y).map(|quotient| quotient - i64::from(rounded_up)),
        Function::Remainder => x.checked_rem(y).map(|rest| if rounded_up { rest + y } else { rest }),
        Function::Add => x.checked_add(y),
        Function::Subtract => x.checked_sub(y),
        Function::Multiply => x.checked_mul(y),
        Function::Power if y >= 0 => u32::try_from(y).ok().and_then(|y| x.checked_pow(y)),
        Function::Minimum => Some(x.min(y)),
        Function::Maximum => Some(x.max(y)),
        Function::And => Some(x & y),
        Function::Or => Some(x | y),
        _ => return Ok(reals(function, x as f64, y as f64)),
    };
    let Some(result) = result else { refuse!("this overflows a 64-bit integer; write a float, as in `2.0`") };
    Ok(Some(Number::Integer(result)))
}

fn real(function: Function, x: f64) -> Option<f64> {
    Some(match function {
        Function::Negative => -x,
        Function::Abs => x.abs(),
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        _ => return None,
    })
}

fn reals(function: Function, x: f64, y: f64) -> Option<Number> {
    Some(match function {
        Function::Add => Number::Real(x + y),
        Function::Subtract => Number::Real(x - y),
        Function::Multiply => Number::Real(x * y),
        Function::Divide => Number::Real(x / y),
        Function::Power => Number::Real(x.powf(y)),
        Function::Less => Number::Bool(x < y),
        Function::LessEqual => Number::Bool(x <= y),
        Function::Equal => Number::Bool(x == y),
        Function::NotEqual => Number::Bool(x != y),
        _ => return None,
    })
}

fn complex(function: Function, x: Scalar, y: Scalar) -> Option<Number> {
    let (a, b, c, d) = (x.re(), x.im(), y.re(), y.im());
    Some(match function {
        Function::Add => Number::Complex(a + c, b + d),
        Function::Subtract => Number::Complex(a - c, b - d),
        Function::Multiply => Number::Complex(a * c - b * d, a * d + b * c),
        Function::Divide if d == 0.0 => Number::Complex(a / c, b / c),
        _ => return None,
    })
}
