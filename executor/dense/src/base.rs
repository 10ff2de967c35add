//! The base cases of the blocked algorithms, whose vectors are whole rows or columns of a block.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, MatRef};
use num_traits::{Float, Zero};
use pulp::Simd;

use crate::blocked::{Factor, Triangle};
use crate::matrix::Target;
use crate::scalar::Scalar;
use crate::simd::lanes;
use crate::small::{self, minus_product};

/// The order of a block.
pub const BASE: usize = 16;

/// A block on the stack, placed so that no vector straddles two cache lines.
#[repr(align(64))]
struct Block<T>([[T; BASE]; BASE]);

/// Copies the rows of a matrix of at most [`BASE`] columns. What lies beyond them is left as it is.
#[inline(always)]
fn load<T: Scalar>(rows: &mut [[T; BASE]], matrix: MatRef<T>) {
    if let Some(matrix) = matrix.try_as_row_major().filter(|matrix| matrix.ncols() == BASE) {
        for (to, from) in rows.iter_mut().zip(matrix.row_iter()) {
            to.copy_from_slice(from.as_slice());
        }
    } else if let Some(matrix) = matrix.try_as_col_major().filter(|matrix| matrix.nrows() == BASE) {
        for (j, column) in matrix.col_iter().enumerate().take(BASE) {
            rows[..BASE].iter_mut().zip(column.as_slice()).for_each(|(to, from)| to[j] = *from);
        }
    } else {
        for (j, column) in matrix.col_iter().enumerate().take(BASE) {
            rows.iter_mut().zip(column.iter()).for_each(|(to, from)| to[j] = *from);
        }
    }
}

#[inline(always)]
fn store<T: Scalar>(rows: &[[T; BASE]], mut matrix: MatMut<T>) {
    if let Some(matrix) = matrix.rb_mut().try_as_row_major_mut().filter(|matrix| matrix.ncols() == BASE) {
        for (from, to) in rows.iter().zip(matrix.row_iter_mut()) {
            to.as_slice_mut().copy_from_slice(from);
        }
    } else if let Some(matrix) = matrix.rb_mut().try_as_col_major_mut().filter(|matrix| matrix.nrows() == BASE) {
        for (j, column) in matrix.col_iter_mut().enumerate().take(BASE) {
            rows[..BASE].iter().zip(column.as_slice_mut()).for_each(|(from, to)| *to = from[j]);
        }
    } else {
        for (j, column) in matrix.col_iter_mut().enumerate().take(BASE) {
            rows.iter().zip(column.iter_mut()).for_each(|(from, to)| *to = from[j]);
        }
    }
}

/// `x = a⁻¹ x`, for at most [`BASE`] rows.
#[inline(always)]
pub fn solve<T: Scalar>(simd: impl Simd, (a, conj): Factor<T>, Triangle { lower, unit }: Triangle, mut x: MatMut<T>) {
    let (n, k) = x.shape();
    let (mut entries, mut reciprocals) = ([[T::ZERO; BASE]; BASE], [T::ONE; BASE]);
    // Copying along memory is faster, whichever way the copy must then be read.
    let transposed = a.row_stride() == 1;
    load(&mut entries, if transposed { a.transpose() } else { a });
    let entries = entries.as_flattened_mut();
    if conj == Conj::Yes {
        entries.iter_mut().for_each(|entry| *entry = entry.conjugate());
    }
    let (down, right) = if transposed { (1, BASE) } else { (BASE, 1) };
    let entry = |i: usize, j: usize| entries[(i * down + j * right) % (BASE * BASE)];
    (0..if unit { 0 } else { n }).for_each(|j| reciprocals[j] = entry(j, j).reciprocal());
    let reciprocals = (!unit).then_some(&reciprocals);

    if k < 4 {
        for mut column in x.col_iter_mut() {
            let mut values = [[T::ZERO]; BASE];
            values.iter_mut().zip(column.rb().iter()).for_each(|(to, from)| *to = [*from]);
            small::solve(
                simd,
                #[inline(always)]
                |i, j| [entry(i, j)],
                reciprocals.map(|all| |j: usize| [all[j]]),
                lower,
                &mut values[..n],
            );
            column.rb_mut().iter_mut().zip(values).for_each(|(to, [from])| *to = from);
        }
        return;
    }
    let Block(rows) = &mut Block([[T::ZERO; BASE]; BASE]);
    for start in (0..k).step_by(BASE) {
        let block = x.rb_mut().subcols_mut(start, BASE.min(k - start));
        load(rows, block.rb());
        small::solve(
            simd,
            #[inline(always)]
            |i, j| [entry(i, j); BASE],
            reciprocals.map(|all| |j: usize| [all[j]; BASE]),
            lower,
            &mut rows[..n],
        );
        store(rows, block);
    }
}

/// The Cholesky factor of a block. What it leaves above the diagonal means nothing.
#[inline(always)]
pub fn potrf<T: Scalar>(simd: impl Simd, a: MatMut<T>) -> Result<(), i32> {
    let (n, Block(columns)) = (a.nrows(), &mut Block([[T::ZERO; BASE]; BASE]));
    load(columns, a.rb().transpose());
    for k in 0..n {
        let root = Some(columns[k][k].real_part()).filter(|&pivot| pivot > T::Part::zero()).ok_or(k as i32 + 1)?.sqrt();
        let reciprocal = root.recip();
        let (left, right) = columns[..n].split_at_mut(k + 1);
        let scaled: [T; BASE] = lanes(|i| left[k][i].scaled(reciprocal));
        for (column, entry) in right.iter_mut().zip(&left[k][k + 1..]) {
            *column = minus_product(simd, *column, scaled, [entry.scaled(reciprocal).conjugate(); BASE]);
        }
        columns[k] = scaled;
        columns[k][k] = T::from_part(root);
    }
    store(columns, a.transpose_mut());
    Ok(())
}

/// Factors a column of a row-major matrix for each pivot, from `start` on, and swaps whole rows.
#[inline(always)]
pub fn getrf<T: Scalar>(
    simd: impl Simd,
    a: &mut Target<T, 1>,
    start: usize,
    pivots: &mut [[i32; 1]],
    panel: &mut [[T; BASE]],
) {
    let ([rows, columns], pitch, width) = (a.shape, a.strides[0], pivots.len());
    let panel = &mut panel[..rows - start];
    let mut best = Candidate::new(0);
    if width < BASE {
        panel.fill([T::ZERO; BASE]);
    }
    load(panel, a.faer().rb().submatrix(start, start, rows - start, width));
    panel.iter().enumerate().for_each(|(i, row)| best.offer(i, row[0]));

    for (k, [pivot]) in pivots.iter_mut().enumerate().take(BASE) {
        *pivot = (start + best.row + 1) as i32;
        if best.row != k {
            panel.swap(k, best.row);
            let (upper, lower) = a.values.split_at_mut((start + best.row) * pitch);
            upper[(start + k) * pitch..][..columns].swap_with_slice(&mut lower[..columns]);
        }
        let reciprocal = if panel[k][k] == T::ZERO { T::ONE } else { panel[k][k].reciprocal() };
        let mut top = panel[k];
        top[..=k].fill(T::ZERO);
        best = Candidate::new(k + 1);
        for (i, row) in panel.iter_mut().enumerate().skip(k + 1) {
            let multiplier = row[k].times(reciprocal);
            *row = minus_product(simd, *row, top, [multiplier; BASE]);
            row[k] = multiplier;
            best.offer(i, row[(k + 1) % BASE]);
        }
    }

    store(panel, a.faer().submatrix_mut(start, start, rows - start, width));
}

/// The first row so far with the largest entry in a column.
struct Candidate<T: Scalar> {
    row: usize,
    size: T::Part,
}

impl<T: Scalar> Candidate<T> {
    #[inline(always)]
    fn new(row: usize) -> Self {
        Self { row, size: T::Part::zero() }
    }

    #[inline(always)]
    fn offer(&mut self, row: usize, entry: T) {
        let larger = entry.pivot_size() > self.size;
        self.row = std::hint::select_unpredictable(larger, row, self.row);
        self.size = if larger { entry.pivot_size() } else { self.size };
    }
}
