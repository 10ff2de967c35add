//! Copies between dense row-major elements and a buffer's layout.

use planner::{Buffer, Layout, count};

/// Boxes of at most this many elements are copied at a time, so that both sides stay in cache.
const BOX: usize = 1024;

/// Whether a buffer's bytes are already dense and row-major.
pub fn is_dense(buffer: &Buffer) -> bool {
    let mut expected = 1;
    buffer.ty.elements() == 0
        || buffer.ty.shape.iter().zip(&buffer.layout.strides).rev().all(|(&length, &stride)| {
            let fits = length == 1 || stride == expected;
            expected = expected.saturating_mul(length as i64);
            fits
        })
}

/// Whether two elements might lie in one place: some axis steps no further than the faster ones reach.
pub fn may_alias(buffer: &Buffer) -> bool {
    let axes =
        || buffer.layout.strides.iter().map(|stride| stride.unsigned_abs() as usize).zip(&buffer.ty.shape).zip(0..);
    axes().filter(|&((_, &length), _)| length > 1).any(|((stride, _), axis)| {
        let faster = axes().filter(|&((other, _), other_axis)| (other, other_axis) < (stride, axis));
        stride <= faster.map(|((stride, length), _)| stride * length.saturating_sub(1)).sum()
    })
}

/// Copies a buffer's bytes to dense elements.
pub fn gather(buffer: &Buffer, strided: &[u8], dense: &mut [u8]) {
    copy(buffer, strided, dense, true);
}

/// Copies dense elements into a buffer's bytes, and leaves its padding alone.
pub fn scatter(buffer: &Buffer, dense: &[u8], strided: &mut [u8]) {
    copy(buffer, dense, strided, false);
}

fn copy(buffer: &Buffer, from: &[u8], to: &mut [u8], to_dense: bool) {
    let (size, shape) = (buffer.ty.dtype.bytes(), &buffer.ty.shape);
    let orient = |dense: i64, strided: i64| if to_dense { [strided, dense] } else { [dense, strided] };
    let strides = Layout::row_major(shape).strides.into_iter().zip(&buffer.layout.strides);
    let steps: Vec<_> = strides.map(|(dense, &strided)| orient(dense, strided)).collect();
    let walk = match size {
        1 => split::<1>,
        2 => split::<2>,
        4 => split::<4>,
        8 => split::<8>,
        _ => split::<16>,
    };
    if buffer.ty.elements() > 0 {
        walk(&mut shape.clone(), &steps, orient(0, (buffer.origin_bytes() / size) as i64), from, to);
    }
}

/// Halves the longest axis until a box is small. `at` and `steps` are in elements, of `from` and then of `to`.
fn split<const SIZE: usize>(lengths: &mut [usize], steps: &[[i64; 2]], at: [i64; 2], from: &[u8], to: &mut [u8]) {
    let longest = (0..lengths.len()).rev().max_by_key(|&axis| lengths[axis]);
    let Some(axis) = longest.filter(|_| count(lengths) > BOX) else {
        return copy_box::<SIZE>(lengths, steps, at, from.as_chunks().0, to.as_chunks_mut().0);
    };
    let length = lengths[axis];
    for (start, part) in [(0, length / 2), (length / 2, length - length / 2)] {
        lengths[axis] = part;
        split::<SIZE>(lengths, steps, advance(at, steps[axis], start), from, to);
    }
    lengths[axis] = length;
}

fn copy_box<const SIZE: usize>(
    lengths: &[usize],
    steps: &[[i64; 2]],
    at: [i64; 2],
    from: &[[u8; SIZE]],
    to: &mut [[u8; SIZE]],
) {
    let mut element = |[source, target]: [i64; 2]| to[target as usize] = from[source as usize];
    match *lengths {
        [] => element(at),
        [length] => (0..length).for_each(|i| element(advance(at, steps[0], i))),
        [length, ..] => {
            (0..length).for_each(|i| copy_box(&lengths[1..], &steps[1..], advance(at, steps[0], i), from, to));
        }
    }
}

fn advance(at: [i64; 2], step: [i64; 2], times: usize) -> [i64; 2] {
    [at[0] + step[0] * times as i64, at[1] + step[1] * times as i64]
}

#[cfg(test)]
mod tests {
    use bytemuck::{cast_slice, cast_slice_mut};
    use planner::{Dtype, Home, Type};

    use super::*;

    #[test]
    fn padded_and_reversed_axes_are_placed_by_their_strides() {
        let mut buffer = Buffer::dense("a", Type::new(Dtype::I32, [3, 41, 50]), Home::Input);
        assert!(is_dense(&buffer));
        buffer.layout.strides = vec![-2200, 1, 43];
        assert!(!is_dense(&buffer));
        let dense: Vec<i32> = (0..3 * 41 * 50).collect();
        let mut strided = vec![-1; buffer.bytes() / 4];
        scatter(&buffer, cast_slice(&dense), cast_slice_mut(&mut strided));
        for (position, &value) in dense.iter().enumerate() {
            let (item, row, column) = (position / 2050, position / 50 % 41, position % 50);
            assert_eq!(strided[(2 - item) * 2200 + row + 43 * column], value);
        }
        assert_eq!(strided.iter().filter(|&&value| value == -1).count(), strided.len() - dense.len());
        let mut back = vec![0; dense.len()];
        gather(&buffer, cast_slice(&strided), cast_slice_mut(&mut back));
        assert_eq!(back, dense);
    }
}
