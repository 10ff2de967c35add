//! Unblocked algorithms on `L` interleaved items.
//!
//! Vector instructions work across the items, however small each is. Matrices are column-major.

use num_traits::{Float, One, Zero};
use pulp::Simd;

use crate::matrix::{Source, Target};
use crate::scalar::Scalar;
use crate::simd::lanes;

/// `sum - a b` in each lane. It is fastest when `b` is the one that a loop does not change.
#[inline(always)]
pub fn minus_product<T: Scalar, const L: usize>(simd: impl Simd, sum: [T; L], a: [T; L], b: [T; L]) -> [T; L] {
    T::plus_products(simd, sum, a, lanes(|lane| -b[lane]))
}

#[inline(always)]
fn times<T: Scalar, const L: usize>(simd: impl Simd, a: [T; L], b: [T; L]) -> [T; L] {
    T::plus_products(simd, [-T::ZERO; L], a, b)
}

/// `target -= source × factor`.
#[inline(always)]
fn subtract_multiple<T: Scalar, const L: usize>(
    simd: impl Simd,
    target: &mut [[T; L]],
    source: &[[T; L]],
    factor: [T; L],
) {
    for (target, source) in target.iter_mut().zip(source) {
        *target = minus_product(simd, *target, *source, factor);
    }
}

/// `c = a b`.
#[inline(always)]
pub fn product<T: Scalar, const L: usize>(simd: impl Simd, a: &Source<T, L>, b: &Source<T, L>, c: &mut Target<T, L>) {
    for j in 0..c.shape[1] {
        for i in 0..c.shape[0] {
            let mut sum = [T::ZERO; L];
            for k in 0..a.shape[1] {
                sum = T::plus_products(simd, sum, a[(i, k)], b[(k, j)]);
            }
            c[(i, j)] = sum;
        }
    }
}

/// LU with LAPACK's choice of pivots, which it numbers from 1. A column with a zero pivot is left as it is.
#[inline(always)]
pub fn getrf<T: Scalar, const L: usize>(simd: impl Simd, a: &mut Target<T, L>, pivots: &mut [[i32; L]]) {
    let (rows, pitch, a) = (a.shape[0], a.strides[1], &mut *a.values);
    for (k, pivot) in pivots.iter_mut().enumerate() {
        let (mut best, mut largest) = ([k as i32; L], [T::Part::zero(); L]);
        for (i, entry) in (k as i32..).zip(&a[k * pitch..][k..rows]) {
            let size: [T::Part; L] = lanes(|lane| entry[lane].pivot_size());
            best = lanes(|lane| if size[lane] > largest[lane] { i } else { best[lane] });
            largest = lanes(|lane| if size[lane] > largest[lane] { size[lane] } else { largest[lane] });
        }
        *pivot = lanes(|lane| best[lane] + 1);
        for column in a.chunks_mut(pitch) {
            for (lane, &row) in best.iter().enumerate() {
                (column[k][lane], column[row as usize][lane]) = (column[row as usize][lane], column[k][lane]);
            }
        }

        let mut right = a[k * pitch..].chunks_mut(pitch);
        let Some(column) = right.next() else { break };
        let nonzero: [T; L] = lanes(|lane| if column[k][lane] == T::ZERO { T::ONE } else { column[k][lane] });
        let (reciprocal, below) = (reciprocals(nonzero), &mut column[k + 1..rows]);
        for entry in below.iter_mut() {
            *entry = times(simd, *entry, reciprocal);
        }
        for column in right {
            let factor = column[k];
            subtract_multiple(simd, &mut column[k + 1..], below, factor);
        }
    }
}

/// The Cholesky factor, from and into the lower triangle. Returns the first pivot that is not positive, from 1, or 0.
#[inline(always)]
pub fn potrf<T: Scalar, const L: usize>(simd: impl Simd, a: &mut Target<T, L>) -> [i32; L] {
    let (n, pitch, mut info) = (a.shape[0], a.strides[1], [0; L]);
    for k in 0..n {
        let mut right = a.values[k * pitch..].chunks_mut(pitch);
        let Some(column) = right.next().map(|column| &mut column[..n]) else { break };
        let pivot: [T::Part; L] = lanes(|lane| column[k][lane].real_part());
        info =
            lanes(|lane| if (pivot[lane] > T::Part::zero()) | (info[lane] != 0) { info[lane] } else { k as i32 + 1 });
        let root: [T::Part; L] = lanes(|lane| pivot[lane].sqrt());
        let reciprocal: [T::Part; L] = lanes(|lane| T::Part::one() / root[lane]);
        column[k] = lanes(|lane| T::from_part(root[lane]));
        for entry in &mut column[k + 1..] {
            *entry = lanes(|lane| entry[lane].scaled(reciprocal[lane]));
        }
        for (j, target) in (k + 1..).zip(right) {
            subtract_multiple(simd, &mut target[j..], &column[j..], lanes(|lane| column[j][lane].conjugate()));
        }
    }
    info
}

/// Substitution on one right-hand side. `reciprocals` are those of the diagonal, unless that is 1.
#[inline(always)]
pub fn solve<T: Scalar, const L: usize>(
    simd: impl Simd,
    a: impl Fn(usize, usize) -> [T; L],
    reciprocals: Option<impl Fn(usize) -> [T; L]>,
    lower: bool,
    x: &mut [[T; L]],
) {
    let n = x.len();
    for step in 0..n {
        let i = if lower { step } else { n - 1 - step };
        // The unknown that was found last comes last, so that the rest of the sum need not wait for it.
        let mut sum = x[i];
        if lower {
            for (j, known) in x[..i].iter().enumerate() {
                sum = minus_product(simd, sum, *known, a(i, j));
            }
        } else {
            for (j, known) in (i + 1..n).zip(&x[i + 1..]).rev() {
                sum = minus_product(simd, sum, *known, a(i, j));
            }
        }
        x[i] = match &reciprocals {
            Some(reciprocals) => times(simd, sum, reciprocals(i)),
            None => sum,
        };
    }
}

/// `1 / x` in each lane.
#[inline(always)]
pub fn reciprocals<T: Scalar, const L: usize>(x: [T; L]) -> [T; L] {
    lanes(
        #[inline(always)]
        |lane| x[lane].reciprocal(),
    )
}
