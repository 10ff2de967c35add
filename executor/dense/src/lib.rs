//! The products, factorizations and solves of Laplan's CPU back end.
//!
//! This is a crate of its own, with no generic function in its interface and no dependency on the planner, so that
//! faer's generics are compiled once. faer supplies gemm, the SVD and the eigensolver, always on one thread, since its
//! own threading allocates. LU, Cholesky and QR are built here on its gemm, because faer's do not return LAPACK's
//! swaps, zero pivots and reflectors.

#![forbid(unsafe_code)]

mod base;
mod bisection;
mod blocked;
mod direct;
mod matrix;
mod qr;
mod scalar;
mod simd;
mod small;
mod spectral;

use std::mem::MaybeUninit;

pub use blocked::warm_up;
use faer::dyn_stack::MemStack;
pub use matrix::Matrix;
use num_complex::{Complex32, Complex64};
use scalar::Scalar;
pub use scalar::quotient;

/// How many items an interleaved routine works on at once.
pub const LANES: usize = 16;

/// The `info` of a NaN, an infinity or an overflow.
pub const NOT_FINITE: i32 = -1;
/// The `info` of an iteration that did not converge.
pub const NO_CONVERGENCE: i32 = -2;
/// The `info` of a supplied pivot that is out of range.
pub const BAD_PIVOT: i32 = -3;

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the planner's dtypes")]
pub enum Element {
    F32,
    F64,
    Cf32,
    Cf64,
}

/// What a routine computes: the planner's action of the same name.
///
/// Each lists the arrays that it reads, then those that it writes. A vector is a matrix of one column.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Job {
    /// `a`, `b` → `a b`.
    Product,
    /// → `a`, which becomes `factors`, `pivots`, `order`, `diagonal`, `info`.
    Getrf,
    /// → `a`, which is destroyed, `inverse`, `diagonal`, `info`.
    Invert,
    /// `pivots` → `order`, `info`.
    Order,
    /// → `a`, which becomes `l`, `info`.
    Potrf,
    /// `a` → `b`, which becomes `x`, `info`.
    Solve { lower: bool, unit: bool },
    /// `d` → `log |Π d|`, `Π d / |Π d|`.
    LogProduct,
    /// → `a`, which is destroyed, `u`, `s`, `v`, `info`. Without `vectors`, `u` and `v` are unspecified.
    Svd { vectors: bool },
    /// → `a`, which is destroyed, `values`, `vectors`, `info`. Without `vectors`, those are unspecified.
    Eigh { vectors: bool },
    /// → `a`, which is destroyed, `q`, `r`, `columns`, `info`. Without `form_q`, `q` is unspecified.
    Qr { pivoting: bool, form_q: bool },
}

impl Job {
    /// Whether it can work on [`LANES`] items at once.
    pub fn interleaves(self) -> bool {
        !matches!(self, Self::Svd { .. } | Self::Eigh { .. } | Self::Qr { .. })
    }
}

/// The arrays that a routine reads. With single items, one of the strides of each is 1.
pub type Reads<'a> = [Matrix<&'a [u8]>; 2];
/// The arrays that a routine writes, laid out as [`Routine::strides`] says.
pub type Writes<'a> = [Matrix<&'a mut [u8]>; 5];

/// A job on one type of element.
#[derive(Clone, Copy, Debug)]
pub struct Routine {
    /// What it computes.
    pub job: Job,
    /// The type of the matrices.
    pub element: Element,
    /// Whether each entry of each array is [`LANES`] elements, one for each of as many items.
    pub interleaved: bool,
    /// Whether to conjugate each array that is read. Only products and solves on single items can.
    pub conjugated: [bool; 2],
}

macro_rules! with_scalar {
    ($routine:expr, $function:ident($($argument:expr),*)) => {
        match $routine.element {
            Element::F32 => $function::<f32>($($argument),*),
            Element::F64 => $function::<f64>($($argument),*),
            Element::Cf32 => $function::<Complex32>($($argument),*),
            Element::Cf64 => $function::<Complex64>($($argument),*),
        }
    };
}

impl Routine {
    /// The strides, in entries, of an array of this shape that the routine writes.
    pub fn strides(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        // Lines a multiple of a large power of two apart would all fall in the same few sets of the cache.
        let padded = |length: usize| if length.is_multiple_of(128) { length + 16 } else { length };
        match self.job {
            _ if columns == 1 => [1, rows],
            _ if self.interleaved => [1, rows | 1],
            Job::Product => [columns, 1],
            job if job.interleaves() => [padded(columns), 1],
            _ => [1, padded(rows)],
        }
    }

    /// The bytes of scratch, and of stack, that [`Self::run`] needs when its first operand has this shape.
    pub fn workspace_bytes(self, shape: [usize; 2]) -> (usize, usize) {
        with_scalar!(self, workspace_bytes(self.job, shape))
    }

    /// Runs on up to `threads` of rayon's threads. Every array, and `scratch`, is aligned for its elements.
    pub fn run(self, reads: Reads, writes: Writes, scratch: &mut [u8], stack: &mut [MaybeUninit<u8>], threads: usize) {
        with_scalar!(self, run(self, reads, writes, scratch, MemStack::new(stack), threads));
    }
}

fn workspace_bytes<T: Scalar>(job: Job, [rows, columns]: [usize; 2]) -> (usize, usize) {
    match job {
        Job::Product | Job::Order | Job::Potrf | Job::LogProduct => (0, 0),
        Job::Getrf | Job::Invert | Job::Solve { .. } => (direct::scratch_bytes::<T>(rows), 0),
        Job::Svd { vectors } => spectral::svd_workspace_bytes::<T::Double>(rows, columns, vectors),
        Job::Eigh { vectors } => spectral::eigh_workspace_bytes::<T::Double>(rows, vectors),
        Job::Qr { .. } => (qr::scratch_bytes::<T>(rows, columns), 0),
    }
}

fn run<T: Scalar>(
    routine: Routine,
    reads: Reads,
    writes: Writes,
    scratch: &mut [u8],
    stack: &mut MemStack,
    threads: usize,
) {
    match routine.job {
        Job::Svd { vectors } => spectral::svd::<T>(writes, vectors, scratch, stack),
        Job::Eigh { vectors } => spectral::eigh::<T>(writes, vectors, scratch, stack),
        Job::Qr { pivoting, form_q } => qr::qr::<T>(writes, pivoting, form_q, scratch, threads),
        _ if routine.interleaved => direct::run::<T, LANES>(routine, reads, writes, scratch, threads),
        _ => direct::run::<T, 1>(routine, reads, writes, scratch, threads),
    }
}
