//! Householder QR with LAPACK's reflectors, H = I − τ v vᴴ, which leave a real diagonal in R.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColMut, Conj, MatMut, MatRef};
use num_complex::Complex64;

use crate::blocked::{Triangle, gemm, solve};
use crate::matrix::{Target, take, take_matrix};
use crate::scalar::{Scalar, exponent, largest_part, power_of_two, quotient};
use crate::simd::vectorized;
use crate::{NOT_FINITE, Writes};

/// How many reflectors are applied at once.
const BLOCK: usize = 32;
/// The longest column for which plain loops finish before faer's routines have got going.
const SHORT: usize = 48;

/// Room for every τ, and for a block's reflectors, its triangle, and its product with A or Q.
pub fn scratch_bytes<T>(rows: usize, columns: usize) -> usize {
    let width = BLOCK.min(rows).min(columns);
    (rows + width + rows.max(columns)).saturating_mul(width).saturating_add(columns).saturating_mul(size_of::<T>())
}

pub fn qr<T: Scalar>(writes: Writes, pivoting: bool, form_q: bool, mut scratch: &mut [u8], threads: usize) {
    let [a, q, r, columns, info] = writes;
    let (mut a, mut q, mut r) = (a.cast::<T, 1>(), q.cast::<T, 1>(), r.cast::<T, 1>());
    let (columns, steps) = (columns.cast::<i32, 1>().values, r.shape[0]);
    let taus = take::<T, 1>(&mut scratch, steps).as_flattened_mut();
    columns.iter_mut().zip(0..).for_each(|(column, index)| *column = [index]);

    let finite = |a: &mut Target<T, 1>| a.lines().flatten().all(|[entry]| entry.finite());
    let succeeded = finite(&mut a) && {
        factor(a.faer(), taus, pivoting.then_some(columns), scratch, threads);
        finite(&mut a) && taus.iter().all(|tau| tau.finite())
    };
    for j in 0..r.shape[1] {
        (0..steps).for_each(|i| r[(i, j)] = if i <= j { a[(i, j)] } else { [T::ZERO] });
    }
    if succeeded && form_q {
        q.values.fill([T::ZERO]);
        (0..q.shape[1]).for_each(|k| q[(k, k)] = [T::ONE]);
        let width = if steps > BLOCK { BLOCK } else { 1 };
        for (block, taus) in taus.chunks(width).enumerate().rev() {
            let (start, reflectors) = (block * width, a.faer());
            let reflectors = reflectors.rb().get(start.., start..start + taus.len());
            reflect(reflectors, taus, false, q.faer().get_mut(start.., start..), scratch, threads);
        }
    }
    q.fill_where(|_| !succeeded, T::NAN);
    r.fill_where(|_| !succeeded, T::NAN);
    info.cast().values[0] = [if succeeded { 0 } else { NOT_FINITE }];
}

/// Leaves R on and above the diagonal, and the reflectors below it. With `columns`, the largest goes first.
fn factor<T: Scalar>(
    mut a: MatMut<T>,
    taus: &mut [T],
    mut columns: Option<&mut [[i32; 1]]>,
    scratch: &mut [u8],
    threads: usize,
) {
    let width = if taus.len() > BLOCK && columns.is_none() { BLOCK } else { 1 };
    for (block, taus) in taus.chunks_mut(width).enumerate() {
        let start = block * width;
        if let Some(columns) = &mut columns {
            // Downdating the norms would save a pass, but loses them just when the rank is in question.
            let norms = (start..a.ncols()).map(|j| (j, a.rb().get(start.., j).norm_l2()));
            let largest =
                norms.reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(start, |best| best.0);
            faer::perm::swap_cols_idx(a.rb_mut(), start, largest);
            columns.swap(start, largest);
        }
        let (mut panel, right) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(taus.len());
        match taus {
            [tau] => *tau = reflector(panel.rb_mut().col_mut(0)),
            _ => factor(panel.rb_mut(), taus, None, scratch, threads),
        }
        reflect(panel.rb(), taus, true, right, scratch, threads);
    }
}

/// LAPACK's `larfg`: turns a column into β and the tail of v, and returns τ.
fn reflector<T: Scalar>(mut column: ColMut<T>) -> T {
    let largest_below = column.rb().iter().skip(1).fold(0.0, |size, entry| largest_part(entry.widen()).max(size));
    let head = column[0].widen();
    if largest_below == 0.0 && head.im == 0.0 {
        return T::ZERO;
    }
    // τ and v do not depend on the column's scale, so they are found from one whose squares are in range.
    let power = exponent(largest_below.max(largest_part(head)));
    let scaled = |entry: &T| entry.widen() * power_of_two(-power);
    column.rb_mut().iter_mut().for_each(|entry| *entry = T::narrow(scaled(entry)));
    let norm = match column.nrows() {
        ..=SHORT => column.rb().iter().map(|entry| entry.widen().norm_sqr()).sum::<f64>().sqrt(),
        _ => T::from_real_impl(&column.rb().norm_l2()).widen().re,
    };
    let alpha = column[0].widen();
    let beta = -norm.copysign(alpha.re);
    let factor = T::narrow(quotient(Complex64::ONE, alpha - beta));
    column.rb_mut().iter_mut().for_each(|entry| *entry = entry.times(factor));
    column[0] = T::narrow((beta * power_of_two(power)).into());
    T::narrow((beta - alpha) / beta)
}

/// Multiplies `c` by H₁ H₂ … = I − V T Vᴴ, or by its adjoint. T⁻¹ is the upper triangle of Vᴴ V, with 1 / τ on its diagonal.
fn reflect<T: Scalar>(
    reflectors: MatRef<T>,
    taus: &[T],
    adjoint: bool,
    mut c: MatMut<T>,
    mut scratch: &mut [u8],
    threads: usize,
) {
    let (rows, width) = reflectors.shape();
    let tau = if adjoint { taus[0].conjugate() } else { taus[0] };
    if let (..=SHORT, 1, Some(v), Some(c)) =
        (rows, width, reflectors.try_as_col_major(), c.rb_mut().try_as_col_major_mut())
    {
        return vectorized!(|_| for column in c.col_iter_mut() {
            reflect_column(&v.col(0).as_slice()[1..], tau, column.as_slice_mut());
        });
    }
    let (mut v, mut w) =
        (take_matrix::<T>(&mut scratch, rows, width), take_matrix::<T>(&mut scratch, width, c.ncols()));
    for (j, tau) in taus.iter().enumerate() {
        for (i, (entry, stored)) in v.rb_mut().col_mut(j).iter_mut().zip(reflectors.col(j).iter()).enumerate() {
            *entry = if i > j { *stored } else { T::ZERO };
        }
        // With τ = 0 the reflector is the identity, which v = 0 gives whatever the diagonal of T.
        v[(j, j)] = if *tau == T::ZERO { T::ZERO } else { T::ONE };
    }
    let (v, v_adjoint) = ((v.rb(), Conj::No), (v.rb().transpose(), Conj::Yes));
    gemm(w.rb_mut(), Accum::Replace, v_adjoint, (c.rb(), Conj::No), threads);
    if width == 1 {
        w.rb_mut().row_mut(0).iter_mut().for_each(|entry| *entry = entry.times(tau));
    } else {
        let mut t = take_matrix::<T>(&mut scratch, width, width);
        gemm(t.rb_mut(), Accum::Replace, v_adjoint, v, threads);
        for (j, tau) in taus.iter().enumerate() {
            t[(j, j)] = if *tau == T::ZERO { T::ONE } else { tau.reciprocal() };
        }
        let (t, triangle) = if adjoint {
            ((t.rb().transpose(), Conj::Yes), Triangle::LOWER)
        } else {
            ((t.rb(), Conj::No), Triangle::UPPER)
        };
        solve(t, triangle, w.rb_mut(), threads);
    }
    gemm(c, Accum::Add, v, (w.rb(), Conj::No), threads);
}

/// Multiplies a column by I − τ v vᴴ, where v is 1 and then `tail`.
#[inline(always)]
fn reflect_column<T: Scalar>(tail: &[T], tau: T, column: &mut [T]) {
    let [head, rest @ ..] = column else { return };
    let weight = tail.iter().zip(&*rest).fold(*head, |sum, (v, entry)| sum + v.conjugate().times(*entry)).times(tau);
    *head -= weight;
    rest.iter_mut().zip(tail).for_each(|(entry, v)| *entry -= v.times(weight));
}
