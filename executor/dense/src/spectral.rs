//! The SVD and the Hermitian eigenproblem, by faer.
//!
//! faer neither scales its input nor looks for NaN in it, and does not always sort what it finds, so that is done here.
//! Its rotations lose about an ulp for each row, so single precision is computed in double and rounded, as in NumPy.
//! For the same reason, values with no vectors are found by bisection, after faer's reduction.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors, tridiag};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams, bidiag};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Auto, ColMut, MatMut, Par, Spec};
use num_traits::Float;

use crate::matrix::{Target, take, take_matrix};
use crate::scalar::{Scalar, exponent, largest_part, power_of_two};
use crate::{LANES, NO_CONVERGENCE, NOT_FINITE, Writes, bisection};

/// Bidiagonalization and QR iteration, at every size. faer's divide and conquer is faster on large matrices, but loses
/// half the digits when many values are equal, as a projector's are. And tall matrices would otherwise go through its
/// QR, which drops what is left of a nearly dependent column.
fn svd_params<T: Scalar>() -> Spec<SvdParams, T> {
    SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
}

/// Room in double precision for the matrix, the values, their order, and vectors of `vector_rows` in all.
fn scratch_bytes<D>(rows: usize, columns: usize, vector_rows: usize) -> usize {
    (rows + 2 + vector_rows).saturating_mul(columns).saturating_mul(size_of::<D>())
}

/// Too few values to fill the lanes are found sooner by rotations, which have then not had time to err.
fn bisects(n: usize, vectors: bool) -> bool {
    !vectors && n >= LANES
}

/// Room for the reflectors' factors, and for the two diagonals.
fn bisection_scratch<D>(n: usize) -> StackReq {
    StackReq::new::<D>(2 * n).and(StackReq::new::<[f64; 2]>(n))
}

pub fn svd_workspace_bytes<D: Scalar>(rows: usize, columns: usize, vectors: bool) -> (usize, usize) {
    let (which, vector_rows) =
        if vectors { (ComputeSvdVectors::Thin, rows + columns) } else { (ComputeSvdVectors::No, 0) };
    let stack = if bisects(columns, vectors) {
        bisection_scratch::<D>(columns).and(bidiag::bidiag_in_place_scratch::<D>(
            rows,
            columns,
            Par::Seq,
            Spec::default(),
        ))
    } else {
        svd::svd_scratch::<D>(rows, columns, which, which, Par::Seq, svd_params())
    };
    (scratch_bytes::<D>(rows, columns, vector_rows), stack.unaligned_bytes_required())
}

pub fn eigh_workspace_bytes<D: Scalar>(n: usize, vectors: bool) -> (usize, usize) {
    let (which, vector_rows) = if vectors { (ComputeEigenvectors::Yes, n) } else { (ComputeEigenvectors::No, 0) };
    let stack = if bisects(n, vectors) {
        bisection_scratch::<D>(n).and(tridiag::tridiag_in_place_scratch::<D>(n, Par::Seq, Spec::default()))
    } else {
        evd::self_adjoint_evd_scratch::<D>(n, which, Par::Seq, Spec::default())
    };
    (scratch_bytes::<D>(n, n, vector_rows), stack.unaligned_bytes_required())
}

pub fn svd<T: Scalar>([a, u, s, v, info]: Writes, vectors: bool, scratch: &mut [u8], stack: &mut MemStack) {
    let vectors = [u, v].map(|matrix| vectors.then(|| matrix.cast()));
    let outcome = decompose::<T, 2>(a.cast(), s.cast(), -1.0, vectors, scratch, |a, mut s, [mut u, mut v]| {
        if bisects(a.ncols(), u.is_some()) {
            singular_values(a, s, stack);
            return true;
        }
        let converged = svd::svd(a.rb(), s.rb_mut(), u.rb_mut(), v.rb_mut(), Par::Seq, stack, svd_params()).is_ok();
        u.into_iter().chain(v).for_each(|vectors| normalize(vectors, s.rb_mut()));
        converged
    });
    info.cast().values[0] = [outcome];
}

/// faer's rotations are not quite of length 1, and each stretches a value as it does that value's vector. Undoing this
/// takes the error at order 1,000 from 900 ulps to about 100.
fn normalize<D: Scalar>(vectors: MatMut<D>, values: DiagMut<D>) {
    for (vector, value) in vectors.col_iter_mut().zip(values.column_vector_mut().iter_mut()) {
        let length = vector.rb().iter().map(|x| x.widen().norm_sqr()).sum::<f64>().sqrt();
        vector.iter_mut().chain([value]).for_each(|x| *x = D::narrow(x.widen() / length));
    }
}

fn singular_values<D: Scalar>(mut a: MatMut<D>, mut values: DiagMut<D>, stack: &mut MemStack) {
    let n = a.ncols();
    let (mut factors, stack) = stack.make_with(2 * n - 1, |_| D::ZERO);
    let (left, right) = MatMut::from_column_major_slice_mut(&mut factors, 1, 2 * n - 1).split_at_col_mut(n);
    bidiag::bidiag_in_place(a.rb_mut(), left, right, Par::Seq, stack, Spec::default());
    let square = |i: usize, j: usize| if j < n { a[(i, j)].widen().norm_sqr() } else { 0.0 };
    let (squares, _) = stack.make_with(n, |i| [square(i, i), square(i, i + 1)]);
    bisection::singular_values(&squares, |rank, value| values[rank] = D::narrow(value.into()));
}

pub fn eigh<T: Scalar>([a, values, u, info, _]: Writes, vectors: bool, scratch: &mut [u8], stack: &mut MemStack) {
    let mut a = a.cast::<T, 1>();
    for (j, column) in a.lines().enumerate() {
        column[..j].fill([T::ZERO]);
        column[j] = [T::from_part(column[j][0].real_part())];
    }
    let outcome = decompose(a, values.cast(), 1.0, [vectors.then(|| u.cast())], scratch, |a, s, [u]| {
        if bisects(a.ncols(), u.is_some()) {
            eigenvalues(a, s, stack);
            return true;
        }
        evd::self_adjoint_evd(a.rb(), s, u, Par::Seq, stack, Spec::default()).is_ok()
    });
    info.cast().values[0] = [outcome];
}

fn eigenvalues<D: Scalar>(mut a: MatMut<D>, mut values: DiagMut<D>, stack: &mut MemStack) {
    let n = a.ncols();
    let (mut factors, stack) = stack.make_with(n - 1, |_| D::ZERO);
    let factors = MatMut::from_column_major_slice_mut(&mut factors, 1, n - 1);
    tridiag::tridiag_in_place(a.rb_mut(), factors, Par::Seq, stack, Spec::default());
    let below = |i: usize| if i + 1 < n { a[(i + 1, i)].widen().norm_sqr() } else { 0.0 };
    let (rows, _) = stack.make_with(n, |i| [a[(i, i)].widen().re, below(i)]);
    bisection::eigenvalues(&rows, |rank, value| values[rank] = D::narrow(value.into()));
}

/// Has `converges` decompose a copy of `a` whose largest entry is near 1, and stores the values, in ascending order of
/// their products with `direction`, and their vectors. Returns `info`.
fn decompose<T: Scalar, const N: usize>(
    mut a: Target<T, 1>,
    values: Target<T::Part, 1>,
    direction: f64,
    mut vectors: [Option<Target<T, 1>>; N],
    mut scratch: &mut [u8],
    converges: impl FnOnce(MatMut<T::Double>, DiagMut<T::Double>, [Option<MatMut<T::Double>>; N]) -> bool,
) -> i32 {
    let [rows, n] = a.shape;
    let (copy, found) = take::<T::Double, 1>(&mut scratch, (rows + 1) * n).as_flattened_mut().split_at_mut(rows * n);
    let mut wide = vectors.each_ref().map(|matrix| Some(take_matrix(&mut scratch, matrix.as_ref()?.shape[0], n)));
    let order = take::<usize, 1>(&mut scratch, n).as_flattened_mut();

    let outcome = (|| {
        let larger = |size: f64, [entry]: &mut [T; 1]| entry.finite().then(|| size.max(largest_part(entry.widen())));
        let power = exponent(a.lines().flatten().try_fold(0.0, larger).ok_or(NOT_FINITE)?);
        for (to, [from]) in copy.iter_mut().zip(a.lines().flatten()) {
            *to = T::Double::narrow(from.widen() * power_of_two(-power));
        }
        let (copy, diagonal) =
            (MatMut::from_column_major_slice_mut(copy, rows, n), ColMut::from_slice_mut(found).as_diagonal_mut());
        let converged = converges(copy, diagonal, wide.each_mut().map(|matrix| matrix.as_mut().map(MatMut::rb_mut)));
        if !converged || found.iter().any(|value| !value.finite()) {
            return Err(NO_CONVERGENCE);
        }

        order.iter_mut().enumerate().for_each(|(k, slot)| *slot = k);
        let key = |k: usize| direction * found[k].widen().re;
        order.sort_unstable_by(|&i, &j| key(i).total_cmp(&key(j)).then(i.cmp(&j)));
        for ([value], &k) in values.values.iter_mut().zip(&*order) {
            *value = T::narrow(found[k].widen() * power_of_two(power)).real_part();
        }
        if values.values.iter().all(|[value]| value.is_finite()) { Ok(()) } else { Err(NOT_FINITE) }
    })();

    if let Err(info) = outcome {
        values.values.fill([T::Part::nan()]);
        vectors.iter_mut().flatten().for_each(|vectors| vectors.values.fill([T::NAN]));
        return info;
    }
    for (vectors, wide) in vectors.iter_mut().flatten().zip(wide.iter().flatten()) {
        for (column, &k) in vectors.lines().zip(&*order) {
            column.iter_mut().zip(wide.rb().col(k).iter()).for_each(|(to, from)| *to = [T::narrow(from.widen())]);
        }
    }
    0
}
