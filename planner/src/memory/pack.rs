//! Gives buffers offsets: largest first, each as low as it fits, with shuffled retries until the lower bound is met.

use std::ops::{Range, RangeInclusive};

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

/// Bytes that are taken: by one buffer, or by several that can share with none of the group being placed.
struct Taken<'a> {
    bytes: Range<usize>,
    by: Option<&'a Life>,
}

fn place(lives: &[Life], order: &Order, seed: u64) -> Vec<usize> {
    let mut offsets = vec![0; lives.len()];
    let mut placed: Vec<usize> = Vec::new();
    for first in (0..lives.len()).step_by(GROUP) {
        let mut group: Vec<usize> = (first..lives.len().min(first + GROUP)).collect();
        let births = lives[first].birth..=lives[first + group.len() - 1].birth;
        placed.retain(|&which| lives[which].free_from > *births.start());
        placed.sort_by_key(|&which| offsets[which]);
        let mut by_offset = obstacles(placed.iter().map(|&which| (offsets[which], &lives[which])), births, order);
        group.sort_by_key(|&which| std::cmp::Reverse(lives[which].bytes as u128 * jitter(seed, which)));
        for &which in &group {
            let (life, mut offset) = (&lives[which], 0_usize);
            for Taken { bytes, by } in &by_offset {
                if bytes.start >= offset.saturating_add(life.bytes) {
                    break;
                }
                if bytes.end > offset && by.is_none_or(|other| life.conflicts(other, order)) {
                    offset = bytes.end;
                }
            }
            offsets[which] = offset;
            let taken = Taken { bytes: offset..offset.saturating_add(life.bytes), by: Some(life) };
            by_offset.insert(by_offset.partition_point(|other| other.bytes.start <= offset), taken);
        }
        placed.append(&mut group);
    }
    offsets
}

/// What earlier buffers, in order of offset, take from those born in `births`. Neighbours that can share with none of
/// those are joined, since parallel branches leave thousands of them.
fn obstacles<'a>(
    earlier: impl Iterator<Item = (usize, &'a Life)>,
    births: RangeInclusive<usize>,
    order: &Order,
) -> Vec<Taken<'a>> {
    let (last, precedes_any) = (*births.end(), order.precedes_any(births));
    let taken = |(offset, life): (usize, &'a Life)| Taken {
        bytes: offset..offset.saturating_add(life.bytes),
        by: life.ends_before_if(last, &precedes_any).then_some(life),
    };
    let mut obstacles: Vec<Taken> = earlier.map(taken).collect();
    obstacles.dedup_by(|next, run| {
        let joins = run.by.is_none() && next.by.is_none() && next.bytes.start <= run.bytes.end;
        run.bytes.end = run.bytes.end.max(if joins { next.bytes.end } else { 0 });
        joins
    });
    obstacles
}

/// A factor from 64 to 319 that scales a buffer's size when sorting. Seed 0 scales all alike.
fn jitter(seed: u64, which: usize) -> u128 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = seed.wrapping_mul(GOLDEN).wrapping_mul(2 * which as u64 + 1);
    64 + u128::from((mixed ^ (mixed >> 32)).wrapping_mul(GOLDEN) >> 56)
}
