//! The SVD and the Hermitian eigenproblem, by faer, which neither scales its input nor looks for NaN in it.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Auto, Par, Spec};
use num_traits::Float;

use crate::matrix::{Target, take_matrix};
use crate::scalar::{Scalar, exponent, largest_part, power_of_two};
use crate::{NO_CONVERGENCE, NOT_FINITE, Writes};

/// Tall matrices would otherwise go through faer's QR, which drops what is left of a nearly dependent column.
fn svd_params<T: Scalar>() -> Spec<SvdParams, T> {
    SvdParams { qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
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
    let (mut u, mut v) = (u.cast::<T, 1>(), v.cast::<T, 1>());
    let outcome = decompose::<T>(a.cast(), s.cast(), scratch, |a, s| {
        let (u, v) = (vectors.then(|| u.faer()), vectors.then(|| v.faer()));
        svd::svd(a.faer().rb(), s, u, v, Par::Seq, stack, svd_params()).is_ok()
    });
    u.fill_where(|_| outcome != 0, T::NAN);
    v.fill_where(|_| outcome != 0, T::NAN);
    info.cast().values[0] = [outcome];
}

pub fn eigh<T: Scalar>([a, values, u, info, _]: Writes, vectors: bool, scratch: &mut [u8], stack: &mut MemStack) {
    let (mut a, mut u) = (a.cast::<T, 1>(), u.cast::<T, 1>());
    for (j, column) in a.lines().enumerate() {
        column[..j].fill([T::ZERO]);
        column[j] = [T::from_part(column[j][0].real_part())];
    }
    let outcome = decompose(a, values.cast(), scratch, |a, s| {
        evd::self_adjoint_evd(a.faer().rb(), s, vectors.then(|| u.faer()), Par::Seq, stack, Spec::default()).is_ok()
    });
    u.fill_where(|_| outcome != 0, T::NAN);
    info.cast().values[0] = [outcome];
}

/// Brings the largest entry of `a` near 1, has `converges` find the values, and scales those back. Returns `info`.
fn decompose<T: Scalar>(
    mut a: Target<T, 1>,
    mut values: Target<T::Part, 1>,
    mut scratch: &mut [u8],
    converges: impl FnOnce(&mut Target<T, 1>, DiagMut<T>) -> bool,
) -> i32 {
    let info = (|| {
        let larger = |size: f64, [entry]: &mut [T; 1]| entry.finite().then(|| size.max(largest_part(entry.widen())));
        let Some(power) = a.lines().flatten().try_fold(0.0, larger).map(exponent) else { return NOT_FINITE };
        a.lines().flatten().for_each(|[entry]| *entry = T::narrow(entry.widen() * power_of_two(-power)));

        let mut found = take_matrix::<T>(&mut scratch, values.shape[0], 1).col_mut(0);
        let converged = converges(&mut a, found.rb_mut().as_diagonal_mut());
        if !converged || found.rb().iter().any(|value| !value.finite()) {
            return NO_CONVERGENCE;
        }
        for ([value], found) in values.values.iter_mut().zip(found.rb().iter()) {
            *value = T::narrow((found.widen().re * power_of_two(power)).into()).real_part();
        }
        if values.values.iter().all(|[value]| value.is_finite()) { 0 } else { NOT_FINITE }
    })();
    values.fill_where(|_| info != 0, T::Part::nan());
    info
}
