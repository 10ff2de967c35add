//! Products, LU, Cholesky, solves and determinants.

use executor::Complex64;
use planner::{Action, Dtype, Uplo, info};

use crate::harness::{Array, BATCHES, FLOATS, epsilon, perform};

const GETRF: Action = Action::Getrf { exact: true };
const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);

/// Each dtype, batch and shape. Matrices too large to interleave get the small batch only.
fn cases<const N: usize>(shapes: &[[usize; N]]) -> impl Iterator<Item = (Dtype, usize, [usize; N])> {
    let all = FLOATS.into_iter().flat_map(|dtype| BATCHES.map(|items| (dtype, items)));
    let all = all.flat_map(|(dtype, items)| shapes.iter().map(move |&shape| (dtype, items, shape)));
    all.filter(|&(_, items, shape)| items == BATCHES[0] || shape[0] <= 32)
}

fn definite(dtype: Dtype, items: usize, n: usize) -> Array {
    let g = Array::random(dtype, &[items, n, n]);
    let square = g.times(&g.adjoint());
    Array::from_fn(dtype, [items, n, n], |item, i, j| square.at(item, i, j) + f64::from(i == j) * n as f64)
}

/// `items` copies of a real matrix, of which item 1 is `odd`.
fn with_odd_item(items: usize, usual: [f64; 4], odd: [f64; 4]) -> Array {
    Array::new(Dtype::F64, &[items, 2, 2], (0..items).flat_map(|item| if item == 1 { odd } else { usual }))
}

#[track_caller]
fn assert_fails_alone(result: &Array, infos: &Array, code: i32) {
    for (item, &found) in infos.reals().iter().enumerate() {
        assert_eq!(found, if item == 1 { code.into() } else { 0.0 });
        assert!(result.item(item).iter().all(|value| value.is_nan() == (item == 1)), "{result:?}");
    }
}

#[test]
fn products() {
    for (dtype, items, [m, k, n]) in
        cases(&[[1, 1, 1], [3, 0, 2], [0, 2, 2], [1, 7, 5], [6, 5, 1], [4, 1, 3], [130, 90, 128]])
    {
        let (a, b) = (Array::random(dtype, &[items, m, k]), Array::random(dtype, &[items, k, n]));
        let [product] = perform(Action::Product, &[&a, &b]);
        product.assert_close(&a.times(&b), 10.0 * epsilon(dtype));
    }
}

#[test]
fn half_precision_products_accumulate_in_single() {
    let ones = |shape: &[usize]| Array::new(Dtype::F16, shape, [1.0; 3000]);
    let [product] = perform(Action::Product, &[&ones(&[1, 3000]), &ones(&[3000, 1])]);
    assert_eq!(product.reals(), [3000.0]);
}

#[test]
fn lu_factors_the_ordered_rows() {
    for (dtype, items, [m, n]) in cases(&[[1, 1], [1, 4], [5, 1], [8, 8], [7, 3], [17, 21], [40, 128], [131, 70]]) {
        let (a, k) = (Array::random(dtype, &[items, m, n]), m.min(n));
        let [factors, pivots, order, _, infos] = perform(GETRF, &[&a]);
        let l =
            Array::from_fn(
                dtype,
                [items, m, k],
                |item, i, j| if i > j { factors.at(item, i, j) } else { f64::from(i == j).into() },
            );
        let u = Array::from_fn(dtype, [items, k, n], |item, i, j| factors.at(item, i, j) * f64::from(i <= j));
        l.times(&u).assert_close(
            &a.map(|item, i, j, _| a.at(item, order.at(item, i, 0).re as usize, j)),
            (4 * k) as f64 * epsilon(dtype),
        );
        assert!(l.values.iter().all(|entry| entry.norm() < 1.42) && infos.reals() == vec![0.0; items]);
        if m <= n {
            assert_eq!(perform::<2>(Action::Order, &[&pivots])[0].values, order.values);
        }
    }
}

#[test]
fn pivots_go_by_the_sum_of_parts_and_the_first_wins_a_tie() {
    let column = [Complex64::new(5.0, 0.0), Complex64::new(3.0, 3.0), Complex64::new(0.0, -6.0)];
    for items in BATCHES {
        let [_, pivots, _, diagonal, _] =
            perform(GETRF, &[&Array::new(Dtype::Cf64, &[items, 3, 1], column.repeat(items))]);
        assert_eq!((pivots.reals(), diagonal.values), (vec![2.0; items], vec![-column[1]; items]));
    }
}

#[test]
fn inverses() {
    for (dtype, items, [n]) in cases(&[[1], [2], [9], [20], [65], [128]]) {
        let a = Array::random(dtype, &[items, n, n]);
        let [inverse, diagonal, _] = perform(Action::Invert, &[&a]);
        let size = (0..items).map(|item| inverse.largest(item)).fold(1.0, f64::max);
        a.times(&inverse).assert_close(&Array::identity(items, n), (4 * n) as f64 * size * epsilon(dtype));
        assert_eq!(diagonal.values, perform::<5>(GETRF, &[&a])[3].values);
    }
}

#[test]
fn complex_pivots_keep_their_range() {
    for items in BATCHES {
        for (dtype, scale) in
            [(Dtype::Cf32, 2_f64.powi(100)), (Dtype::Cf64, 2_f64.powi(-900)), (Dtype::Cf64, 2_f64.powi(900))]
        {
            let [inverse, _, _] = perform(
                Action::Invert,
                &[&Array::new(dtype, &[items, 1, 1], vec![Complex64::new(scale, scale); items])],
            );
            assert_eq!(inverse.values, vec![Complex64::new(0.5 / scale, -0.5 / scale); items]);
        }
    }
}

#[test]
fn lu_failures() {
    for items in BATCHES {
        let singular = with_odd_item(items, [0.0, 1.0, 2.0, 3.0], [1.0, 2.0, 2.0, 4.0]);
        let [factors, _, _, diagonal, infos] = perform(GETRF, &[&singular]);
        assert_eq!(factors.reals()[4..8], [2.0, 4.0, 0.5, 0.0]);
        assert_eq!((&diagonal.reals()[..4], infos.reals()[1]), (&[-2.0, 1.0, -2.0, 0.0][..], 2.0));
        let [inverse, _, infos] = perform(Action::Invert, &[&singular]);
        assert_fails_alone(&inverse, &infos, 2);

        for odd in [
            [0.0, f64::NAN, 0.0, 1.0],
            [f64::INFINITY, 0.0, 0.0, 1.0],
            [1.0, 1e308, 1.0, -1e308],
            [1.0, 0.0, 0.0, 1e-320],
        ] {
            let [factors, pivots, _, diagonal, infos] =
                perform(GETRF, &[&with_odd_item(items, [0.0, 1.0, 2.0, 3.0], odd)]);
            assert_fails_alone(&factors, &infos, info::NOT_FINITE);
            assert_fails_alone(&diagonal, &infos, info::NOT_FINITE);
            assert!(pivots.reals().iter().all(|pivot| [1.0, 2.0].contains(pivot)));
        }
    }
}

#[test]
fn pivots_out_of_range_give_the_identity() {
    for (items, bad) in BATCHES.into_iter().zip([0.0, 3.0]) {
        let pivots =
            Array::new(Dtype::I32, &[items, 2], (0..items).flat_map(|item| [2.0, if item == 1 { bad } else { 2.0 }]));
        let [order, infos] = perform(Action::Order, &[&pivots]);
        assert_eq!(order.reals()[..6], [1.0, 0.0, 0.0, 1.0, 1.0, 0.0]);
        assert_eq!(infos.reals()[..3], [0.0, info::BAD_PIVOT.into(), 0.0]);
    }
}

#[test]
fn cholesky_reads_only_the_lower_triangle() {
    for (dtype, items, [n]) in cases(&[[1], [6], [18], [128]]) {
        let a = definite(dtype, items, n);
        let [l, _] = perform(Action::Potrf, &[&a.map(|_, i, j, entry| if i >= j { entry } else { NAN })]);
        let l = l.map(|_, i, j, entry| if i >= j { entry } else { Complex64::ZERO });
        l.times(&l.adjoint()).assert_close(&a, 10.0 * epsilon(dtype));
    }
}

#[test]
fn cholesky_failures() {
    for (items, n) in [(3, 5), (19, 5), (3, 70)] {
        for (entry, code) in [(-1.0, n as i32 - 1), (f64::NAN, info::NOT_FINITE), (f64::INFINITY, info::NOT_FINITE)] {
            let a = definite(Dtype::F64, items, n)
                .map(|item, i, j, usual| if [item, i, j] == [1, n - 2, n - 2] { entry.into() } else { usual });
            let [l, infos] = perform(Action::Potrf, &[&a]);
            assert_fails_alone(&l, &infos, code);
        }
    }
}

#[test]
fn solves_read_only_their_triangle() {
    for (dtype, items, [n, k]) in cases(&[[1, 1], [1, 5], [4, 0], [7, 1], [17, 20], [70, 2], [100, 128]]) {
        for (uplo, unit) in [(Uplo::Lower, false), (Uplo::Lower, true), (Uplo::Upper, false), (Uplo::Upper, true)] {
            let read = |i, j| if i == j { !unit } else { (i > j) == (uplo == Uplo::Lower) };
            let a = Array::random(dtype, &[items, n, n]).map(|_, i, j, entry| match (read(i, j), i == j) {
                (true, true) => entry + 3.0,
                (true, false) => entry / n as f64,
                (false, diagonal) => f64::from(diagonal).into(),
            });
            let (stored, b) =
                (a.map(|_, i, j, entry| if read(i, j) { entry } else { NAN }), Array::random(dtype, &[items, n, k]));
            let [x, _] = perform(Action::Solve { uplo, unit, triangular: false }, &[&stored, &b]);
            a.times(&x).assert_close(&b, 20.0 * epsilon(dtype));
        }
    }
}

#[test]
fn solve_failures() {
    for items in BATCHES {
        for (odd, code) in
            [([0.0, 0.0, 1.0, 0.0], 1), ([1.0, 0.0, 1.0, 0.0], 2), ([0.0, 0.0, 1.0, f64::INFINITY], info::NOT_FINITE)]
        {
            let (a, b) = (with_odd_item(items, [1.0; 4], odd), Array::random(Dtype::F64, &[items, 2, 1]));
            let [x, infos] = perform(Action::Solve { uplo: Uplo::Upper, unit: false, triangular: false }, &[&a, &b]);
            assert_fails_alone(&x, &infos, code);
        }
    }
}

#[test]
fn log_products_have_any_range() {
    let (huge, tiny) = (Complex64::new(0.0, 2_f64.powi(1023)), Complex64::from(-f64::from_bits(1)));
    let (two, zero) = (Complex64::from(2.0), Complex64::ZERO);
    for copies in [1, 3] {
        let rows = [[huge; 3], [tiny; 3], [two, zero, huge], [zero, f64::INFINITY.into(), two]];
        let d = Array::new(Dtype::Cf64, &[4 * copies, 3], rows.as_flattened().repeat(copies));
        let [logs, signs] = perform(Action::LogProduct, &[&d]);
        let logs: Vec<_> = logs.reals().iter().map(|log| log / std::f64::consts::LN_2).collect();
        assert!((logs[0] - 3069.0).abs() < 1e-11 && (logs[1] + 3222.0).abs() < 1e-11, "{logs:?}");
        assert_eq!((&signs.values[..3], logs[2]), (&[-Complex64::I, -Complex64::ONE, zero][..], f64::NEG_INFINITY));
        assert!(logs[3].is_nan() && signs.values[3].is_nan());
    }
}
