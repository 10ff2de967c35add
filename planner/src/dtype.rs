//! Element types, and constants of any of them.

use serde::{Deserialize, Serialize};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dtype {
    /// One byte, 0 or 1.
    Bool,
    /// A 32-bit integer. Arithmetic wraps.
    I32,
    /// A 64-bit integer, for index arithmetic. Plans cannot name it.
    I64,
    /// Half precision. Each operation is computed in `F32` and rounded.
    F16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Two `F32`.
    Cf32,
    /// Two `F64`.
    Cf64,
}

impl Dtype {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::Cf32 => 8,
            Self::Cf64 => 16,
        }
    }

    /// The name that plans use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Cf32 => "cf32",
            Self::Cf64 => "cf64",
        }
    }

    /// Whether elements have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::Cf32 | Self::Cf64)
    }

    /// Whether elements are floating point, real or complex.
    pub const fn is_float(self) -> bool {
        !matches!(self, Self::Bool | Self::I32 | Self::I64)
    }

    /// The type of an element's real part.
    pub const fn real(self) -> Self {
        match self {
            Self::Cf32 => Self::F32,
            Self::Cf64 => Self::F64,
            other => other,
        }
    }

    /// The smallest complex type that holds every element.
    pub const fn complex(self) -> Self {
        match self {
            Self::F16 | Self::F32 | Self::Cf32 => Self::Cf32,
            _ => Self::Cf64,
        }
    }

    /// The same kind of float in double precision. Other types stay as they are.
    pub const fn double(self) -> Self {
        match self {
            Self::F16 | Self::F32 => Self::F64,
            Self::Cf32 => Self::Cf64,
            other => other,
        }
    }
}

impl std::str::FromStr for Dtype {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        use Dtype::*;
        [F16, F32, F64, Cf32, Cf64, I32, Bool].into_iter().find(|dtype| dtype.name() == text).ok_or(match text {
            "c64" | "complex64" => {
                "Rust and NumPy disagree on what that means: write cf32 for two f32, or cf64 for two f64"
            }
            _ => "expected f16, f32, f64, cf32, cf64, i32 or bool",
        })
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// A constant, to be rounded to the dtype that accompanies it. Equality is by bits, so NaN equals itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar([u64; 2]);

impl Scalar {
    /// A complex constant.
    pub const fn new(re: f64, im: f64) -> Self {
        Self([re.to_bits(), im.to_bits()])
    }

    /// The real part.
    pub const fn re(self) -> f64 {
        f64::from_bits(self.0[0])
    }

    /// The imaginary part.
    pub const fn im(self) -> f64 {
        f64::from_bits(self.0[1])
    }
}

impl From<f64> for Scalar {
    fn from(re: f64) -> Self {
        Self::new(re, 0.0)
    }
}

impl std::fmt::Debug for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.im() == 0.0 { write!(f, "{}", self.re()) } else { write!(f, "{}{:+}j", self.re(), self.im()) }
    }
}

/// The dtype and shape of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    /// The element type.
    pub dtype: Dtype,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl Type {
    /// An array of `dtype` with this shape.
    pub fn new(dtype: Dtype, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of elements, saturating.
    pub fn elements(&self) -> usize {
        count(&self.shape)
    }

    /// The size when dense, saturating.
    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.bytes())
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The number of elements in a shape, saturating.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &length| product.saturating_mul(length))
}
