//! A copy that reads memory in one order and writes it in another goes through shared memory, a box at a time.

use crate::schedule::{Geometry, Grid, Kernel, Place};
use crate::{Action, Buffer, count};

const THREADS: usize = 256;
/// A box holds about this much, and its runs in memory are as long as that allows.
const BOX_BYTES: usize = 16 << 10;

/// The grid of a kernel that is one such copy. Its `blocking` is the box's length along each axis of the batch,
/// then its stride along each in shared memory.
pub fn grid(kernel: &Kernel, buffers: &[Buffer]) -> Option<Grid> {
    let ([stage], shape) = (&kernel.stages[..], &kernel.batch) else { return None };
    let (Action::Copy, None, Some(Place::Buffer(result))) = (stage.action, &stage.window, *stage.results.first()?)
    else {
        return None;
    };
    let orders = [stage.operands[0].memory_order(shape, buffers)?, buffers[result.0].layout.order(shape)];
    let bytes = stage.operands[0].dtype().bytes();
    let common = orders[0].iter().rev().zip(orders[1].iter().rev()).take_while(|(read, written)| read == written);
    let common_run: Vec<usize> = common.map(|(&axis, _)| shape[axis]).collect();
    let is_broadcast = orders[0].len() < orders[1].len();
    if is_broadcast || common_run.len() == orders[1].len() || count(&common_run) * bytes >= 128 {
        return None;
    }

    // Lengthens whichever of the two runs is shorter, until the box is full.
    let mut lengths = vec![1; shape.len()];
    loop {
        let run = |order: &Vec<usize>| {
            let open = order.iter().rposition(|&axis| lengths[axis] < shape[axis])?;
            Some((order[open..].iter().map(|&axis| lengths[axis]).product::<usize>(), order[open]))
        };
        match orders.iter().filter_map(run).min() {
            Some((_, axis)) if 2 * count(&lengths) * bytes.max(4) <= BOX_BYTES => lengths[axis] *= 2,
            _ => break,
        }
    }
    let blocks = shape.iter().zip(&lengths).map(|(length, part)| length.div_ceil(*part)).product();
    i32::try_from(blocks).ok()?;

    // The box is stored as it is read, with an odd stride along the axis that tells the two orders apart.
    let crossing = orders[1][orders[1].len() - 1 - common_run.len()];
    let (mut strides, mut elements) = (vec![0; shape.len()], 1);
    for &axis in orders[0].iter().rev() {
        strides[axis] = elements | usize::from(axis == crossing);
        elements = strides[axis] * lengths[axis];
    }
    let shared_bytes = elements * bytes;
    Some(Grid::new(
        Geometry { blocks, threads: THREADS, shared_bytes, resident_blocks: 4, cooperative: false },
        [lengths, strides].concat(),
    ))
}
