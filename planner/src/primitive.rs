//! The few things that back ends compute. Every operation of a plan is a composition of these.

use serde::{Deserialize, Serialize};

use crate::{Dtype, StepId, Type};

/// A function of scalars, with NumPy's meaning. Operands share one dtype, apart from `Where`'s condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the rest are NumPy's functions of the same name")]
pub enum Function {
    /// To the dtype of the result. Complex to real drops the imaginary part, anything to `Bool` tests for nonzero,
    /// and float to integer truncates and saturates, with NaN giving 0.
    Cast,
    Negative,
    Abs,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Real,
    Imag,
    Conj,
    Angle,
    IsFinite,
    /// Logical on `Bool` and bitwise on integers, as are `And` and `Or`.
    Not,
    And,
    Or,
    Add,
    Subtract,
    Multiply,
    /// Of floats. Complex division is scaled, so it overflows only when the quotient does.
    Divide,
    /// An integer to a negative power gives the truncated quotient.
    Power,
    /// An integer divided by 0 gives 0, as does its `Remainder`.
    FloorDivide,
    Remainder,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    /// Passes NaN on, as does `Maximum`.
    Minimum,
    Maximum,
    /// From a real and an imaginary part.
    Complex,
    Where,
}

impl Function {
    /// The dtype of the result, from that of the last operand.
    pub fn result(self, operand: Dtype) -> Dtype {
        match self {
            Self::Abs | Self::Real | Self::Imag | Self::Angle => operand.real(),
            Self::IsFinite | Self::Less | Self::LessEqual | Self::Equal | Self::NotEqual => Dtype::Bool,
            Self::Complex => operand.complex(),
            _ => operand,
        }
    }
}

/// How a reduction combines elements. On `Bool`, `Max` is "any" and `Min` is "all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fold {
    /// The sum, from 0. Never of `F16` or `Bool`.
    Sum,
    /// The greatest, from the least value of the dtype, passing NaN on.
    Max,
    /// The least, from the greatest value of the dtype, passing NaN on.
    Min,
}

impl Fold {
    /// The result of folding nothing.
    pub fn identity(self, dtype: Dtype) -> f64 {
        let (least, greatest) = match dtype {
            Dtype::Bool => (0.0, 1.0),
            Dtype::I32 => (i32::MIN.into(), i32::MAX.into()),
            Dtype::I64 => (i64::MIN as f64, i64::MAX as f64),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        };
        match self {
            Self::Sum => 0.0,
            Self::Max => least,
            Self::Min => greatest,
        }
    }
}

/// A triangle of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Uplo {
    /// On and below the diagonal.
    Lower,
    /// On and above the diagonal.
    Upper,
}

impl Uplo {
    /// The triangle that this one becomes when transposed.
    #[must_use]
    pub fn flipped(self) -> Self {
        if self == Self::Lower { Self::Upper } else { Self::Lower }
    }
}

/// The negative values of `.info`. A positive one is LAPACK's 1-based index of the offending pivot.
pub mod info {
    /// A NaN or an infinity in the matrix, or a pivot that overflowed or is too small to invert.
    pub const NOT_FINITE: i32 = -1;
    /// An iteration did not converge.
    pub const NO_CONVERGENCE: i32 = -2;
    /// A supplied pivot is out of range.
    pub const BAD_PIVOT: i32 = -3;
    /// An index known only at run time is out of range.
    pub const BAD_INDEX: i32 = -4;
    /// A loop reached `at_most` with its condition still true.
    pub const LOOP_LIMIT: i32 = -5;
    /// A loop's condition compared a NaN.
    pub const LOOP_NAN: i32 = -6;
    /// Checking numerics found a NaN or an infinity among what a step reads or writes.
    pub const NUMERICS: i32 = -7;
    /// A kept step was read before the entry that keeps it was replayed.
    pub const NOT_KEPT: i32 = -8;
}

/// Work on whole arrays. Shapes below are per item: operands and results all begin with the same batch axes.
///
/// An action with an `info` result (i32, always the last) fills its float results with NaN where `info` is not 0,
/// and keeps its index results in range. Factorizations and solves take `F32`, `F64`, `Cf32` or `Cf64`, and
/// never an empty matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    /// `x` → `x`.
    Copy,
    /// `x` → `x` without its last `axes` axes.
    Reduce {
        /// How elements combine.
        fold: Fold,
        /// How many trailing axes are folded.
        axes: usize,
    },
    /// `a[m, k]`, `b[k, n]` → `[m, n]`, of floats. `F16` is accumulated in `F32`.
    Product,
    /// The `Product` of `bᴴ` and `b`, where `b[n, n]` is a lower triangle with its rows reversed. A back end may skip
    /// the zeros, and mirror one half of the result.
    Lauum,
    /// `a[m, n]` → `factors[m, n]`, `pivots[min(m, n)]`, `order[m]`, `diagonal[min(m, n)]`, `info`.
    ///
    /// `factors` and the 1-based swaps `pivots` are LAPACK's. Row `i` of L U is row `order[i]` of `a`, from 0.
    /// `diagonal` is U's, up to signs, such that its product is the determinant. A zero pivot (`info > 0`)
    /// leaves every result standing. `NOT_FINITE` takes precedence over it.
    Getrf {
        /// Whether the pivot is exactly LAPACK's. If not, it is within 1 part in 2¹⁰ of the largest candidate.
        exact: bool,
    },
    /// `a[n, n]` → `inverse[n, n]`, `diagonal[n]`, `info`, with row pivoting. The last two are as for `Getrf`.
    Invert,
    /// `pivots[n]`, 1-based swaps → `order[n]` as for `Getrf`, `info` (0, or `BAD_PIVOT` with the identity order).
    Order,
    /// `a[n, n]`, of which the lower triangle is read → `l[n, n]`, whose strict upper triangle is unspecified, `info`.
    Potrf,
    /// `a[n, n]`, `b[n, k]` → `x[n, k]` with `a x = b`, `info` (the first zero on the diagonal, or `NOT_FINITE`).
    Solve {
        /// The triangle of `a` that is read.
        uplo: Uplo,
        /// Whether the diagonal is taken as 1, unread.
        unit: bool,
        /// Whether `b` is square, and zero outside that triangle. So then is `x`, and a back end may skip the zeros.
        triangular: bool,
    },
    /// `d[n]` → `log |Π d|` in `F64`, and `Π d / |Π d|` in double precision, whatever the range of the product.
    /// Both are NaN if an entry is not finite. Otherwise a zero entry gives −∞ and 0.
    LogProduct,
    /// `a[m, n]` with `m ≥ n` → `u[m, n]`, `s[n]` (real, descending), `v[n, n]` with `a = u diag(s) vᴴ`, `info`.
    /// The columns of `u` and `v` are orthonormal whatever the rank.
    Svd,
    /// `a[n, n]`, of which the lower triangle is read → `values[n]` (real, ascending), `vectors[n, n]`, `info`.
    Eigh,
    /// `a[m, n]` → `q[m, k]`, `r[min(m, n), n]` with zeros below the diagonal, `columns[n]` (i32, from 0), `info`.
    /// Householder's method, with LAPACK's signs.
    Qr {
        /// Whether the column of largest remaining norm goes first.
        pivoting: bool,
        /// Whether `k` is `m` and not `min(m, n)`.
        full: bool,
    },
    /// `info` → nothing. Records a failure of this step for each nonzero element.
    Report(StepId),
}

impl Action {
    /// Whether it takes exactly one matrix or vector of each operand at a time.
    pub fn is_routine(self) -> bool {
        !matches!(self, Self::Copy | Self::Reduce { .. } | Self::Report(_))
    }

    /// How many trailing axes of each operand belong to one item.
    pub fn item_rank(self) -> usize {
        match self {
            Self::Copy | Self::Report(_) => 0,
            Self::Reduce { axes, .. } => axes,
            Self::Order | Self::LogProduct => 1,
            _ => 2,
        }
    }

    /// The types of the results, or `None` if the operands do not suit the action.
    pub fn results(self, operands: &[&Type]) -> Option<Vec<Type>> {
        let Type { dtype, shape } = *operands.first()?;
        let (dtype, (batch, item)) = (*dtype, shape.split_at(shape.len().checked_sub(self.item_rank())?));
        let of = |dtype: Dtype, item: &[usize]| Type::new(dtype, [batch, item].concat());
        let second = match operands {
            [_] => None,
            [_, b] if b.dtype == dtype && b.shape.len() == shape.len() => Some(b.shape.strip_prefix(batch)?),
            _ => return None,
        };
        let (index, info) = (Dtype::I32, of(Dtype::I32, &[]));
        let factorable = dtype.is_float() && dtype != Dtype::F16 && !item.contains(&0);
        Some(match (self, item, second) {
            (Self::Copy | Self::Reduce { .. }, _, None) => vec![of(dtype, &[])],
            (Self::Report(_), _, None) if dtype == index => vec![],
            (Self::Product, &[m, k], Some(&[rows, n])) if k == rows && dtype.is_float() => vec![of(dtype, &[m, n])],
            (Self::Order, &[n], None) if dtype == index && n > 0 => vec![of(index, &[n]), info],
            _ if !factorable => return None,
            (Self::Getrf { .. }, &[m, n], None) => {
                vec![of(dtype, item), of(index, &[m.min(n)]), of(index, &[m]), of(dtype, &[m.min(n)]), info]
            }
            (Self::Lauum, &[m, n], Some(b)) if m == n && b == item => vec![of(dtype, item)],
            (Self::Invert, &[m, n], None) if m == n => vec![of(dtype, item), of(dtype, &[n]), info],
            (Self::Potrf, &[m, n], None) if m == n => vec![of(dtype, item), info],
            (Self::Solve { triangular, .. }, &[m, n], Some(b @ &[rows, k]))
                if m == n && n == rows && (k == n || !triangular) =>
            {
                vec![of(dtype, b), info]
            }
            (Self::LogProduct, _, None) => vec![of(Dtype::F64, &[]), of(dtype.double(), &[])],
            (Self::Svd, &[m, n], None) if m >= n => {
                vec![of(dtype, item), of(dtype.real(), &[n]), of(dtype, &[n, n]), info]
            }
            (Self::Eigh, &[m, n], None) if m == n => vec![of(dtype.real(), &[n]), of(dtype, item), info],
            (Self::Qr { full, .. }, &[m, n], None) => {
                vec![of(dtype, &[m, if full { m } else { m.min(n) }]), of(dtype, &[m.min(n), n]), of(index, &[n]), info]
            }
            _ => return None,
        })
    }
}
