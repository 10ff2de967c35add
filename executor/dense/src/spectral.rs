//! The SVD and the Hermitian eigenproblem, by faer.
//!
//! faer neither scales its input nor looks for NaN in it, and does not always sort what it finds, so that is done here.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, ColMut, MatRef, Par, Spec};
use num_traits::Float;

use crate::matrix::{Target, take};
use crate::scalar::{Scalar, exponent, largest_part, power_of_two};
use crate::{NO_CONVERGENCE, NOT_FINITE, Writes};

/// Bidiagonalization and QR iteration, at every size. faer's divide and conquer is faster on large matrices, but loses
/// half the digits when many values are equal, as a projector's are. And tall matrices would otherwise go through its
/// QR, which drops what is left of a nearly dependent column.
fn svd_params<T: Scalar>() -> Spec<SvdParams, T> {
    SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
}

pub fn svd_stack_bytes<T: Scalar>(rows: usize, columns: usize, vectors: bool) -> usize {
    let vectors = if vectors { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
    svd::svd_scratch::<T>(rows, columns, vectors, vectors, Par::Seq, svd_params()).unaligned_bytes_required()
}

pub fn eigh_stack_bytes<T: Scalar>(n: usize, vectors: bool) -> usize {
    let vectors = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    evd::self_adjoint_evd_scratch::<T>(n, vectors, Par::Seq, Spec::default()).unaligned_bytes_required()
}

pub fn svd<T: Scalar>([a, u, s, v, info]: Writes, vectors: bool, scratch: &mut [u8], stack: &mut MemStack) {
    let (mut u, mut s, mut v) = (u.cast::<T, 1>(), s.cast(), v.cast::<T, 1>());
    let outcome = scaled::<T>(a.cast(), &mut s, scratch, |a, s| {
        let (u, v) = (vectors.then(|| u.faer()), vectors.then(|| v.faer()));
        svd::svd(a, s, u, v, Par::Seq, stack, svd_params()).is_ok()
    });
    info.cast().values[0] = [finish(outcome, &mut s, |a, b| a > b, &mut [u, v])];
}

pub fn eigh<T: Scalar>([a, values, u, info, _]: Writes, vectors: bool, scratch: &mut [u8], stack: &mut MemStack) {
    let (mut a, mut values, mut u) = (a.cast::<T, 1>(), values.cast(), u.cast::<T, 1>());
    for (j, column) in a.lines().enumerate() {
        column[..j].fill([T::ZERO]);
        column[j] = [T::from_part(column[j][0].real_part())];
    }
    let outcome = scaled(a, &mut values, scratch, |a, s| {
        evd::self_adjoint_evd(a, s, vectors.then(|| u.faer()), Par::Seq, stack, Spec::default()).is_ok()
    });
    info.cast().values[0] = [finish(outcome, &mut values, |a, b| a < b, &mut [u])];
}

/// Brings the largest entry of `a` near 1, has `converges` find the values, and scales those back.
fn scaled<T: Scalar>(
    mut a: Target<T, 1>,
    values: &mut Target<T::Part, 1>,
    mut scratch: &mut [u8],
    converges: impl FnOnce(MatRef<T>, DiagMut<T>) -> bool,
) -> Result<(), i32> {
    let larger = |size: f64, [entry]: &mut [T; 1]| entry.finite().then(|| size.max(largest_part(entry.widen())));
    let power = exponent(a.lines().flatten().try_fold(0.0, larger).ok_or(NOT_FINITE)?);
    a.lines().flatten().for_each(|[entry]| *entry = T::narrow(entry.widen() * power_of_two(-power)));

    let found = take::<T, 1>(&mut scratch, values.shape[0]).as_flattened_mut();
    if !converges(a.source().faer(), ColMut::from_slice_mut(found).as_diagonal_mut())
        || found.iter().any(|value| !value.finite())
    {
        return Err(NO_CONVERGENCE);
    }
    for ([value], found) in values.values.iter_mut().zip(found) {
        *value = T::narrow(found.widen() * power_of_two(power)).real_part();
    }
    if values.values.iter().all(|[value]| value.is_finite()) { Ok(()) } else { Err(NOT_FINITE) }
}

/// Sorts the values with their vectors, or fills both with NaN. Returns `info`.
fn finish<T: Scalar>(
    outcome: Result<(), i32>,
    values: &mut Target<T::Part, 1>,
    precedes: impl Fn(T::Part, T::Part) -> bool,
    vectors: &mut [Target<T, 1>],
) -> i32 {
    if let Err(info) = outcome {
        values.values.fill([T::Part::nan()]);
        vectors.iter_mut().for_each(|vectors| vectors.values.fill([T::NAN]));
        return info;
    }
    let values = values.values.as_flattened_mut();
    for k in 0..values.len() {
        let first = (k..values.len()).fold(k, |first, j| if precedes(values[j], values[first]) { j } else { first });
        values.swap(k, first);
        vectors.iter_mut().for_each(|vectors| faer::perm::swap_cols_idx(vectors.faer(), k, first));
    }
    0
}
