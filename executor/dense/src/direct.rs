//! Products, LU, Cholesky, solves and determinants, with their failures: of `L` interleaved items, or of one.

use faer::{Accum, Conj};
use num_complex::Complex64;

use crate::base::BASE;
use crate::blocked::{self, Triangle};
use crate::matrix::{Matrix, Source, Target, take};
use crate::scalar::{Scalar, exponent, largest_part, power_of_two};
use crate::simd::{lanes, vectorized};
use crate::{BAD_PIVOT, Job, LANES, NOT_FINITE, Reads, Routine, Writes, small};

/// Room for a panel or for a vector of each item, and for pivots and an order.
pub fn scratch_bytes<T>(rows: usize) -> usize {
    rows.saturating_mul(LANES.max(BASE) * (size_of::<T>() + 2 * size_of::<i32>()))
}

/// Runs a job that can be interleaved.
pub fn run<T: Scalar, const L: usize>(
    routine: Routine,
    reads: Reads,
    writes: Writes,
    mut scratch: &mut [u8],
    threads: usize,
) {
    let ([a, b], [first, second, third, fourth, fifth]) = (reads, writes);
    let (job, conj) = (routine.job, routine.conjugated.map(|yes| if yes { Conj::Yes } else { Conj::No }));
    match job {
        Job::Product => product::<T, L>(&a.cast(), &b.cast(), conj, &mut first.cast(), threads),
        Job::Getrf => {
            let (mut a, pivots) = (first.cast::<T, L>(), second.cast().values);
            fifth.cast().values[0] = getrf(&mut a, pivots, &mut fourth.cast(), scratch, threads);
            order(pivots, third.cast().values);
        }
        Job::Invert => {
            let mut a = first.cast::<T, L>();
            let (pivots, rows) = take(&mut scratch, 2 * a.shape[0]).split_at_mut(a.shape[0]);
            let (mut inverse, info) = (second.cast(), getrf(&mut a, pivots, &mut third.cast(), scratch, threads));
            order(pivots, rows);
            getri(&a.source(), rows, &mut inverse, scratch, threads);
            inverse.fill_where(|lane| info[lane] != 0, T::NAN);
            fourth.cast().values[0] = info;
        }
        Job::Order => second.cast::<i32, L>().values[0] = checked_order(&a.cast(), first.cast().values),
        Job::Potrf => second.cast().values[0] = potrf::<T, L>(&mut first.cast(), threads),
        Job::Solve { lower, unit } => {
            let triangle = Triangle { lower, unit };
            second.cast().values[0] = solve::<T, L>(&a.cast(), conj[0], triangle, &mut first.cast(), scratch, threads);
        }
        Job::LogProduct => (first.cast().values[0], second.cast().values[0]) = log_product::<T, L>(&a.cast()),
        Job::Svd { .. } | Job::Eigh { .. } | Job::Qr { .. } => unreachable!("{job:?} has a routine of its own"),
    }
}

fn product<T: Scalar, const L: usize>(
    a: &Source<T, L>,
    b: &Source<T, L>,
    conj: [Conj; 2],
    c: &mut Target<T, L>,
    threads: usize,
) {
    if L == 1 {
        blocked::gemm(c.faer(), Accum::Replace, (a.faer(), conj[0]), (b.faer(), conj[1]), threads);
    } else {
        vectorized!(|simd| small::product(simd, a, b, c));
    }
}

/// The only item of interleaved values, when `L` is 1.
fn single<T, const L: usize>(values: &mut [[T; L]]) -> &mut [[T; 1]] {
    values.as_flattened_mut().as_chunks_mut().0
}

/// Marks the items that have a NaN or an infinity among `entries`.
#[inline(always)]
fn check_finite<T: Scalar, const L: usize>(entries: &[[T; L]], info: &mut [i32; L]) {
    // Failures are rare, and this first loop is the one that vectorizes.
    if !entries.as_flattened().iter().fold(true, |finite, element| finite & element.finite()) {
        for entry in entries {
            *info = lanes(|lane| if entry[lane].finite() { info[lane] } else { NOT_FINITE });
        }
    }
}

/// Stores the reciprocals of the diagonal, and returns its first zero, from 1, unless something is not finite.
#[inline(always)]
fn invert_diagonal<T: Scalar, const L: usize>(a: &Source<T, L>, reciprocals: &mut [[T; L]]) -> [i32; L] {
    let mut info = [0; L];
    for (k, reciprocal) in reciprocals.iter_mut().enumerate() {
        let pivot = a[(k, k)];
        *reciprocal = small::reciprocals(pivot);
        info = lanes(|lane| match pivot[lane] == T::ZERO {
            true if info[lane] == 0 => k as i32 + 1,
            false if !(pivot[lane].finite() & reciprocal[lane].finite()) => NOT_FINITE,
            _ => info[lane],
        });
    }
    info
}

fn getrf<T: Scalar, const L: usize>(
    a: &mut Target<T, L>,
    pivots: &mut [[i32; L]],
    diagonal: &mut Target<T, L>,
    mut scratch: &mut [u8],
    threads: usize,
) -> [i32; L] {
    let rows = a.shape[0];
    if L == 1 {
        let mut a = Matrix { values: single(a.values), shape: a.shape, strides: a.strides };
        blocked::getrf(&mut a, single(pivots), take(&mut scratch, rows), threads);
    } else {
        vectorized!(|simd| small::getrf(simd, a, pivots));
    }
    vectorized!(|_| {
        let mut info = invert_diagonal(&a.source(), diagonal.values);
        // No step of elimination makes an entry finite again, so this covers the input as well as overflow.
        for line in a.lines() {
            check_finite(line, &mut info);
        }
        for (k, (signed, pivot)) in diagonal.values.iter_mut().zip(pivots).enumerate() {
            let entry = a[(k, k)];
            *signed = lanes(|lane| if pivot[lane] == k as i32 + 1 { entry[lane] } else { -entry[lane] });
        }
        a.fill_where(|lane| info[lane] < 0, T::NAN);
        diagonal.fill_where(|lane| info[lane] < 0, T::NAN);
        info
    })
}

/// The inverse from an LU, as the solution of A X = I.
fn getri<T: Scalar, const L: usize>(
    lu: &Source<T, L>,
    order: &[[i32; L]],
    inverse: &mut Target<T, L>,
    mut scratch: &mut [u8],
    threads: usize,
) {
    let vector = take(&mut scratch, order.len());
    if L == 1 {
        inverse.values.fill([T::ZERO; L]);
        (0..order.len()).for_each(|k| inverse[(k, k)] = [T::ONE; L]);
        blocked::invert_lower(lu.faer(), inverse.faer(), threads);
        blocked::solve((lu.faer(), Conj::No), Triangle::UPPER, inverse.faer(), threads);
        for row in inverse.lines() {
            vector.copy_from_slice(row);
            vector.iter().zip(order).for_each(|(entry, column)| row[column[0] as usize] = *entry);
        }
    } else {
        vectorized!(|simd| {
            invert_diagonal(lu, vector);
            for (j, column) in (0..).zip(inverse.lines()) {
                for (entry, row) in column.iter_mut().zip(order) {
                    *entry = lanes(|lane| if row[lane] == j { T::ONE } else { T::ZERO });
                }
                small::solve(
                    simd,
                    #[inline(always)]
                    |i, j| lu[(i, j)],
                    None::<fn(usize) -> _>,
                    true,
                    column,
                );
                small::solve(
                    simd,
                    #[inline(always)]
                    |i, j| lu[(i, j)],
                    Some(|j: usize| vector[j]),
                    false,
                    column,
                );
            }
        });
    }
}

/// Applies swaps, numbered from 1, to the identity.
fn order<const L: usize>(pivots: &[[i32; L]], rows: &mut [[i32; L]]) {
    rows.iter_mut().zip(0..).for_each(|(row, index)| *row = [index; L]);
    for (k, pivot) in pivots.iter().enumerate() {
        for (lane, other) in pivot.iter().map(|&pivot| pivot as usize - 1).enumerate() {
            (rows[k][lane], rows[other][lane]) = (rows[other][lane], rows[k][lane]);
        }
    }
}

fn checked_order<const L: usize>(pivots: &Source<i32, L>, rows: &mut [[i32; L]]) -> [i32; L] {
    let n = rows.len();
    rows.iter_mut().zip(0..).for_each(|(row, index)| *row = [index; L]);
    lanes(|lane| {
        let others = (0..n).map(|k| (pivots[(k, 0)][lane] as usize).wrapping_sub(1));
        if others.clone().any(|other| other >= n) {
            return BAD_PIVOT;
        }
        others
            .enumerate()
            .for_each(|(k, other)| (rows[k][lane], rows[other][lane]) = (rows[other][lane], rows[k][lane]));
        0
    })
}

fn potrf<T: Scalar, const L: usize>(a: &mut Target<T, L>, threads: usize) -> [i32; L] {
    let mut info = [0; L];
    vectorized!(|_| {
        for (k, line) in a.lines().enumerate() {
            line[k] = lanes(|lane| T::from_part(line[k][lane].real_part()));
            check_finite(if L == 1 { &line[..=k] } else { &line[k..] }, &mut info);
        }
    });
    let indefinite = if L == 1 {
        [blocked::potrf(a.faer(), threads).err().unwrap_or(0); L]
    } else {
        vectorized!(|simd| small::potrf(simd, a))
    };
    let info = lanes(|lane| if info[lane] == 0 { indefinite[lane] } else { info[lane] });
    a.fill_where(|lane| info[lane] != 0, T::NAN);
    info
}

fn solve<T: Scalar, const L: usize>(
    a: &Source<T, L>,
    conj: Conj,
    triangle: Triangle,
    x: &mut Target<T, L>,
    mut scratch: &mut [u8],
    threads: usize,
) -> [i32; L] {
    let reciprocals = take(&mut scratch, if triangle.unit { 0 } else { a.shape[0] });
    let info = vectorized!(|_| invert_diagonal(a, reciprocals),);
    if L == 1 {
        blocked::solve((a.faer(), conj), triangle, x.faer(), threads);
    } else {
        vectorized!(|simd| {
            for column in x.lines() {
                let reciprocals = (!triangle.unit).then_some(|j: usize| reciprocals[j]);
                small::solve(
                    simd,
                    #[inline(always)]
                    |i, j| a[(i, j)],
                    reciprocals,
                    triangle.lower,
                    column,
                );
            }
        });
    }
    x.fill_where(|lane| info[lane] != 0, T::NAN);
    info
}

/// Multiplies in double precision with the exponent kept apart, so that one logarithm serves the whole product.
fn log_product<T: Scalar, const L: usize>(d: &Source<T, L>) -> ([f64; L], [T::Double; L]) {
    #[inline(always)]
    fn normalized<T: Scalar>(value: T, total: &mut i64) -> T {
        let power = exponent(largest_part(value.widen()));
        *total += power;
        T::narrow(value.widen() * power_of_two(-power))
    }

    let (mut product, mut powers) = ([T::Double::ONE; L], [0; L]);
    vectorized!(|_| {
        for k in 0..d.shape[0] {
            for ((product, power), entry) in product.iter_mut().zip(&mut powers).zip(d[(k, 0)]) {
                let factor = normalized(T::Double::narrow(entry.widen()), power);
                *product = normalized(product.times(factor), power);
            }
        }
    });
    let mut logs = [f64::NAN; L];
    let signs = lanes(|lane| {
        let product: Complex64 = product[lane].widen();
        let size = if product.im == 0.0 { product.re.abs() } else { product.norm_sqr().sqrt() };
        if !size.is_finite() {
            return T::Double::NAN;
        }
        logs[lane] = size.ln() + powers[lane] as f64 * std::f64::consts::LN_2;
        if size == 0.0 { T::Double::ZERO } else { T::Double::narrow(product / size) }
    });
    (logs, signs)
}
