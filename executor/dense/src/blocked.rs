//! Recursive algorithms on one large matrix, which leave nearly all the arithmetic to gemm.
//!
//! Work is split among threads by the shapes alone, so results do not depend on timing.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use crate::base::{self, BASE};
use crate::matrix::Target;
use crate::scalar::Scalar;
use crate::simd::vectorized;

/// The fewest multiply-adds that are worth sharing with another thread.
const SHARED_WORK: usize = 1 << 20;

/// Makes faer allocate this thread's packing buffer, which it otherwise does in its first product.
pub fn warm_up() {
    const ORDER: usize = 32;
    let (zeros, mut product) = ([0.0_f32; ORDER * ORDER], [0.0; ORDER * ORDER]);
    let a = MatRef::from_column_major_slice(&zeros, ORDER, ORDER);
    gemm(
        MatMut::from_column_major_slice_mut(&mut product, ORDER, ORDER),
        Accum::Replace,
        (a, Conj::No),
        (a, Conj::No),
        1,
    );
}

/// Where to halve a length that is more than [`BASE`].
fn middle(length: usize) -> usize {
    (length / 2).next_multiple_of(BASE)
}

/// Runs two tasks, each told how many threads it has, at the same time if there are threads for both.
fn join(threads: usize, first: impl FnOnce(usize) + Send, second: impl FnOnce(usize) + Send) {
    if threads > 1 {
        rayon::join(|| first(threads.div_ceil(2)), || second(threads.div_ceil(2)));
    } else {
        first(1);
        second(1);
    }
}

/// A matrix, and whether to conjugate it.
pub type Factor<'a, T> = (MatRef<'a, T>, Conj);

/// `c = a b` with `Accum::Replace`, and `c -= a b` with `Accum::Add`.
pub fn gemm<T: Scalar>(c: MatMut<T>, accum: Accum, a: Factor<T>, b: Factor<T>, threads: usize) {
    let (m, n) = c.shape();
    if threads == 1 || (m * n).saturating_mul(a.0.ncols()) < SHARED_WORK || m.max(n) < 4 * BASE {
        let sign = if accum == Accum::Add { -T::ONE } else { T::ONE };
        faer::linalg::matmul::matmul_with_conj(c, accum, a.0, a.1, b.0, b.1, sign, Par::Seq);
    } else if m >= n {
        let ((c0, c1), (a0, a1)) = (c.split_at_row_mut(middle(m)), a.0.split_at_row(middle(m)));
        join(threads, |share| gemm(c0, accum, (a0, a.1), b, share), |share| gemm(c1, accum, (a1, a.1), b, share));
    } else {
        let ((c0, c1), (b0, b1)) = (c.split_at_col_mut(middle(n)), b.0.split_at_col(middle(n)));
        join(threads, |share| gemm(c0, accum, a, (b0, b.1), share), |share| gemm(c1, accum, a, (b1, b.1), share));
    }
}

/// Which part of a matrix is the triangle to solve with.
#[derive(Clone, Copy)]
pub struct Triangle {
    pub lower: bool,
    pub unit: bool,
}

impl Triangle {
    pub const UNIT_LOWER: Self = Self { lower: true, unit: true };
    pub const LOWER: Self = Self { lower: true, unit: false };
    pub const UPPER: Self = Self { lower: false, unit: false };
}

/// `x = a⁻¹ x`.
pub fn solve<T: Scalar>((a, conj): Factor<T>, triangle: Triangle, x: MatMut<T>, threads: usize) {
    let (n, k) = x.shape();
    if threads > 1 && k >= 4 * BASE && (n * n).saturating_mul(k) >= SHARED_WORK {
        let (left, right) = x.split_at_col_mut(middle(k));
        join(
            threads,
            |share| solve((a, conj), triangle, left, share),
            |share| solve((a, conj), triangle, right, share),
        );
    } else if n > BASE {
        let ((a00, a01, a10, a11), (x0, x1)) = (a.split_at(middle(n), middle(n)), x.split_at_row_mut(middle(n)));
        let ((first, mut known), coupling, (second, mut rest)) =
            if triangle.lower { ((a00, x0), a10, (a11, x1)) } else { ((a11, x1), a01, (a00, x0)) };
        solve((first, conj), triangle, known.rb_mut(), threads);
        gemm(rest.rb_mut(), Accum::Add, (coupling, conj), (known.rb(), Conj::No), threads);
        solve((second, conj), triangle, rest, threads);
    } else {
        vectorized!(|simd| base::solve(simd, (a, conj), triangle, x),);
    }
}

/// The Cholesky factor, from and into the lower triangle. An error is the first pivot that is not positive, from 1.
pub fn potrf<T: Scalar>(a: MatMut<T>, threads: usize) -> Result<(), i32> {
    let n = a.nrows();
    if n <= BASE {
        return vectorized!(|simd| base::potrf(simd, a),);
    }
    let (mut a00, _, mut a10, mut a11) = a.split_at_mut(middle(n), middle(n));
    potrf(a00.rb_mut(), threads)?;
    solve((a00.rb(), Conj::Yes), Triangle::LOWER, a10.rb_mut().transpose_mut(), threads);
    herk(a11.rb_mut(), a10.rb(), threads);
    potrf(a11, threads).map_err(|info| info + middle(n) as i32)
}

/// `c -= a aᴴ` on the lower triangle, and on a little of the upper.
fn herk<T: Scalar>(c: MatMut<T>, a: MatRef<T>, threads: usize) {
    let n = c.nrows();
    if n <= 2 * BASE {
        return gemm(c, Accum::Add, (a, Conj::No), (a.transpose(), Conj::Yes), 1);
    }
    let ((c00, _, c10, c11), (a0, a1)) = (c.split_at_mut(middle(n), middle(n)), a.split_at_row(middle(n)));
    join(
        if (n * n).saturating_mul(a.ncols()) >= 2 * SHARED_WORK { threads } else { 1 },
        |share| gemm(c10, Accum::Add, (a1, Conj::No), (a0.transpose(), Conj::Yes), share),
        |share| join(share, |share| herk(c00, a0, share), |share| herk(c11, a1, share)),
    );
}

/// LU of a row-major matrix, with LAPACK's pivots. `panel` has as many rows.
pub fn getrf<T: Scalar>(a: &mut Target<T, 1>, pivots: &mut [[i32; 1]], panel: &mut [[T; BASE]], threads: usize) {
    factor_columns(a, 0, pivots, panel, threads);
    let (left, right) = a.faer().split_at_col_mut(pivots.len());
    if right.ncols() > 0 {
        solve((left.rb(), Conj::No), Triangle::UNIT_LOWER, right, threads);
    }
}

/// Factors a column for each pivot, from `start` on, and swaps whole rows.
fn factor_columns<T: Scalar>(
    a: &mut Target<T, 1>,
    start: usize,
    pivots: &mut [[i32; 1]],
    panel: &mut [[T; BASE]],
    threads: usize,
) {
    let (rows, width) = (a.shape[0] - start, pivots.len());
    if width <= BASE {
        return vectorized!(|simd| base::getrf(simd, a, start, pivots, panel),);
    }
    let (left, right) = pivots.split_at_mut(middle(width));
    factor_columns(a, start, left, panel, threads);
    let (a00, mut a01, a10, a11) =
        a.faer().submatrix_mut(start, start, rows, width).split_at_mut(left.len(), left.len());
    solve((a00.rb(), Conj::No), Triangle::UNIT_LOWER, a01.rb_mut(), threads);
    gemm(a11, Accum::Add, (a10.rb(), Conj::No), (a01.rb(), Conj::No), threads);
    factor_columns(a, start + left.len(), right, panel, threads);
}

/// Turns the identity into the inverse of the unit lower triangle of `l`, with little work spent on its zeros.
pub fn invert_lower<T: Scalar>(l: MatRef<T>, identity: MatMut<T>, threads: usize) {
    let (n, k) = identity.shape();
    if k <= BASE.max(n / 4) {
        return solve((l, Conj::No), Triangle::UNIT_LOWER, identity, threads);
    }
    let (half, threads) = (middle(k), if (n * n).saturating_mul(k) >= SHARED_WORK { threads } else { 1 });
    let (left, right) = identity.split_at_col_mut(half);
    join(
        threads,
        |_| invert_lower(l, left, threads),
        |_| invert_lower(l.get(half.., half..), right.get_mut(half.., ..), threads),
    );
}
