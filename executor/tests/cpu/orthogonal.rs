//! QR, the SVD and the eigenproblem.

use executor::Complex64;
use planner::{Action, Dtype, info};

use crate::harness::{Array, FLOATS, epsilon, perform};

const ITEMS: usize = 8;

/// Random, graded, rank one twice, zero, with a dependent column, huge and tiny.
fn awkward(dtype: Dtype, m: usize, n: usize) -> Array {
    let (a, far) = (Array::random(dtype, &[ITEMS, m, n]), if dtype.real() == Dtype::F32 { 1e30 } else { 1e290 });
    a.map(|item, i, j, entry| match item {
        1 => entry * 1e-12_f64.powf(j as f64 / n as f64),
        2 => Complex64::ONE,
        3 => a.at(3, i, 0) * a.at(3, 0, j),
        4 => Complex64::ZERO,
        5 if j == 1 => a.at(5, i, 0) * 2.0,
        6 => entry * far,
        7 => entry / far,
        _ => entry,
    })
}

#[track_caller]
fn assert_orthonormal(q: &Array, tolerance: f64) {
    q.adjoint().times(q).assert_close(&Array::identity(ITEMS, q.shape()[2]), tolerance);
}

fn scale_columns(a: &Array, by: &Array) -> Array {
    Array::from_fn(Dtype::Cf64, a.shape(), |item, i, j| a.at(item, i, j) * by.at(item, j, 0).re)
}

#[test]
fn qr_at_any_rank_and_scale() {
    for dtype in FLOATS {
        for (m, n, pivoting, full) in [
            (1, 1, false, false),
            (1, 3, true, true),
            (9, 4, true, true),
            (5, 9, false, false),
            (128, 70, false, true),
            (40, 45, true, false),
        ] {
            let (a, tolerance) = (awkward(dtype, m, n), (30 + 4 * m) as f64 * epsilon(dtype));
            let [q, r, columns, infos] = perform(Action::Qr { pivoting, full }, &[&a]);
            assert_eq!(infos.reals(), [0.0; ITEMS]);
            assert_orthonormal(&q, tolerance);
            let thin = Array::from_fn(dtype, [ITEMS, m, m.min(n)], |item, i, j| q.at(item, i, j));
            thin.times(&r).assert_close(
                &a.map(|item, i, j, _| a.at(item, i, columns.at(item, j, 0).re as usize)),
                2.0 * tolerance,
            );
            r.assert_close(
                &r.map(|_, i, j, entry| if i == j { entry.re.into() } else { entry * f64::from(i < j) }),
                0.0,
            );
            assert!(!pivoting || (0..m.min(n)).map(|k| -r.at(0, k, k).norm()).is_sorted());
        }
    }
}

#[test]
fn qr_has_lapacks_signs() {
    let [q, r, _, _] = perform(
        Action::Qr { pivoting: false, full: false },
        &[&Array::new(Dtype::F64, &[1, 2, 2], [3.0, 0.0, 4.0, 5.0])],
    );
    q.assert_close(&Array::new(Dtype::F64, &[1, 2, 2], [-0.6, -0.8, -0.8, 0.6]), 1e-15);
    r.assert_close(&Array::new(Dtype::F64, &[1, 2, 2], [-5.0, -4.0, 0.0, 3.0]), 1e-15);
}

#[test]
fn svd_at_any_rank_and_scale() {
    for dtype in FLOATS {
        for (m, n) in [(1, 1), (4, 1), (2, 2), (3, 3), (60, 3), (33, 33), (150, 140)] {
            let (a, tolerance) = (awkward(dtype, m, n), (30 + 4 * m) as f64 * epsilon(dtype));
            let [u, s, v, infos] = perform(Action::Svd, &[&a]);
            assert_eq!(infos.reals(), [0.0; ITEMS], "{}", a.ty);
            assert_orthonormal(&u, tolerance);
            assert_orthonormal(&v, tolerance);
            scale_columns(&u, &s).times(&v.adjoint()).assert_close(&a, 4.0 * tolerance);
            assert!(s.reals().chunks(n).all(|s| s.is_sorted_by(|a, b| a >= b) && s[n - 1] >= 0.0));
        }
    }
}

#[test]
fn singular_vectors_do_not_drift_in_length() {
    let a = Array::random(Dtype::F64, &[ITEMS, 200, 200]);
    let [u, s, v, _] = perform(Action::Svd, &[&a]);
    assert_orthonormal(&u, 50.0 * f64::EPSILON);
    assert_orthonormal(&v, 50.0 * f64::EPSILON);
    scale_columns(&u, &s).times(&v.adjoint()).assert_close(&a, 200.0 * f64::EPSILON);
}

#[test]
fn a_large_projector_has_singular_values_of_one_and_zero() {
    let [q, _, _, _] =
        perform(Action::Qr { pivoting: false, full: false }, &[&Array::random(Dtype::F64, &[ITEMS, 200, 100])]);
    let [_, s, _, _] = perform(Action::Svd, &[&q.times(&q.adjoint())]);
    s.assert_close(&s.map(|_, k, _, _| f64::from(k < 100).into()), 1e-13);
}

#[test]
fn eigh_at_any_rank_and_scale() {
    for dtype in FLOATS {
        for n in [1, 2, 3, 20, 150] {
            let (g, tolerance) = (awkward(dtype, n, n), (30 + 4 * n) as f64 * epsilon(dtype));
            let a = g.map(|item, i, j, entry| entry + g.at(item, j, i).conj());
            let [values, vectors, infos] =
                perform(Action::Eigh, &[&a.map(|_, i, j, entry| if i >= j { entry } else { f64::NAN.into() })]);
            assert_eq!(infos.reals(), [0.0; ITEMS], "{}", a.ty);
            assert_orthonormal(&vectors, tolerance);
            scale_columns(&vectors, &values).times(&vectors.adjoint()).assert_close(&a, 4.0 * tolerance);
            assert!(values.reals().chunks(n).all(<[f64]>::is_sorted));
        }
    }
}

#[test]
fn an_infinity_fails_its_item_alone() {
    let a = Array::random(Dtype::Cf32, &[3, 5, 5]);
    let a = a.map(|item, i, j, entry| if [item, i, j] == [1, 4, 3] { f64::INFINITY.into() } else { entry });
    let [u, s, v, svd] = perform(Action::Svd, &[&a]);
    let [values, vectors, eigh] = perform(Action::Eigh, &[&a]);
    let [q, r, columns, qr] = perform(Action::Qr { pivoting: true, full: false }, &[&a]);
    for result in [u, s, v, values, vectors, q, r] {
        assert!((0..3).all(|item| result.item(item).iter().all(|value| value.is_nan() == (item == 1))));
    }
    assert_eq!([svd, eigh, qr].map(|infos| infos.reals()), [[0.0, info::NOT_FINITE.into(), 0.0]; 3]);
    assert_eq!(columns.reals()[5..10], [0.0, 1.0, 2.0, 3.0, 4.0]);
}
