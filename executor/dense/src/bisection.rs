//! The eigenvalues of a tridiagonal matrix T, and the singular values of a bidiagonal B, by bisection.
//!
//! By Sylvester's law of inertia, T − s I has as many negative pivots as T has eigenvalues below s. Those of BᵀB − s I
//! come from B's squared entries without forming BᵀB, as in LAPACK's `dlaneg`, which keeps small values accurate.

use crate::LANES;
use crate::simd::{lanes, vectorized};

/// Gives `found` each eigenvalue's rank from the least, and the value. Each row is its diagonal entry and the square
/// of the entry beside that. Both are far from overflow.
pub fn eigenvalues(rows: &[[f64; 2]], found: impl FnMut(usize, f64)) {
    const LEAST_PIVOT: f64 = 1e-270;
    let ratio = |_, pivot: f64| if pivot < 0.0 { 1.0 } else { -1.0 } / pivot.abs().max(LEAST_PIVOT);
    bisect(rows, ratio, found);
}

/// The same for singular values, with the diagonal entry squared too.
pub fn singular_values(rows: &[[f64; 2]], mut found: impl FnMut(usize, f64)) {
    // As if a pivot of zero were positive, and below the rounding of its terms.
    const OVER_ZERO: f64 = -1e18;
    let ratio = |remainder: f64, pivot: f64| if pivot == 0.0 { OVER_ZERO } else { remainder / pivot };
    // A zero is found only as nearly as the recurrence underflows.
    bisect(rows, ratio, |rank, square| found(rank, if square < 1e-300 { 0.0 } else { square.sqrt() }));
}

/// A pivot is the row's diagonal plus a remainder, which is `ratio` of the last remainder and pivot, times the last
/// row's second number, less s. Each bit of a value is decided in turn.
fn bisect(rows: &[[f64; 2]], ratio: impl Fn(f64, f64) -> f64, mut found: impl FnMut(usize, f64)) {
    for first in (0..rows.len()).step_by(LANES) {
        // Lanes beyond the last value repeat it.
        let (ranks, mut known) = (lanes::<_, LANES>(|lane| (first + lane).min(rows.len() - 1)), [0_u64; LANES]);
        vectorized!(|_| for bit in (0..u64::BITS).rev() {
            let shift: [f64; LANES] = lanes(|lane| in_order(known[lane] | 1 << bit));
            let (mut remainder, mut below) = (lanes::<_, LANES>(|lane| -shift[lane]), [0; LANES]);
            for &[diagonal, beside] in rows {
                for lane in 0..LANES {
                    let pivot = diagonal + remainder[lane];
                    below[lane] += usize::from(pivot < 0.0);
                    remainder[lane] = ratio(remainder[lane], pivot) * beside - shift[lane];
                }
            }
            known = lanes(|lane| known[lane] | u64::from(below[lane] <= ranks[lane]) << bit);
        });
        ranks.into_iter().zip(known).for_each(|(rank, place)| found(rank, in_order(place)));
    }
}

/// The number at this place among all of them in ascending order.
#[inline(always)]
fn in_order(place: u64) -> f64 {
    f64::from_bits(if place >> 63 == 1 { place ^ 1 << 63 } else { !place })
}
