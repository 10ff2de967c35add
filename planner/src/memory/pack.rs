//! Gives buffers offsets: largest first, each as low as it fits, with shuffled retries until the lower bound is met.

use super::{Life, Order, bound};

/// Buffers are placed this many at a time, in order of birth, which keeps the work on a long program linear.
const GROUP: usize = 512;
/// The most retries for a program, and the most pairs of buffers that all its retries together may compare.
const RETRIES: usize = 64;
const RETRY_PAIRS: usize = 1 << 20;

/// The offset of each buffer, and a lower bound on their height. `lives` are in order of birth.
pub fn pack(lives: &[Life], order: &Order, share: bool) -> (Vec<usize>, usize) {
    let mut best = if share { place(lives, order, 0) } else { stack(lives) };
    let mut lower_bound = bound::serial_peak(lives);
    if height(lives, &best) > lower_bound {
        lower_bound = lower_bound.max(bound::heaviest_conflict(lives, order));
    }
    let retries = if share { RETRIES.min(RETRY_PAIRS / lives.len().pow(2).max(1)) } else { 0 };
    for seed in 1..=retries {
        if height(lives, &best) == lower_bound {
            break;
        }
        let offsets = place(lives, order, seed as u64);
        if height(lives, &offsets) < height(lives, &best) {
            best = offsets;
        }
    }
    (best, lower_bound)
}

/// The bytes that hold every buffer.
pub fn height(lives: &[Life], offsets: &[usize]) -> usize {
    lives.iter().zip(offsets).map(|(life, offset)| offset.saturating_add(life.bytes)).max().unwrap_or(0)
}

fn stack(lives: &[Life]) -> Vec<usize> {
    lives.iter().scan(0_usize, |top, life| Some(std::mem::replace(top, top.saturating_add(life.bytes)))).collect()
}

fn place(lives: &[Life], order: &Order, seed: u64) -> Vec<usize> {
    let mut offsets = vec![0; lives.len()];
    let mut by_offset: Vec<(usize, &Life)> = Vec::new();
    for first in (0..lives.len()).step_by(GROUP) {
        by_offset.retain(|(_, life)| life.free_from > lives[first].birth);
        let mut group: Vec<usize> = (first..lives.len().min(first + GROUP)).collect();
        group.sort_by_key(|&which| std::cmp::Reverse(lives[which].bytes as u128 * jitter(seed, which)));
        for which in group {
            let (life, mut offset) = (&lives[which], 0_usize);
            for &(start, other) in &by_offset {
                if start >= offset.saturating_add(life.bytes) {
                    break;
                }
                let end = start.saturating_add(other.bytes);
                if end > offset && life.conflicts(other, order) {
                    offset = end;
                }
            }
            offsets[which] = offset;
            by_offset.insert(by_offset.partition_point(|placed| placed.0 <= offset), (offset, life));
        }
    }
    offsets
}

/// A factor from 64 to 319 that scales a buffer's size when sorting. Seed 0 scales all alike.
fn jitter(seed: u64, which: usize) -> u128 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = seed.wrapping_mul(GOLDEN).wrapping_mul(2 * which as u64 + 1);
    64 + u128::from((mixed ^ (mixed >> 32)).wrapping_mul(GOLDEN) >> 56)
}
