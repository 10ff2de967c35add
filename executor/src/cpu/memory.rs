//! The one allocation that holds every buffer and frame, and all the unsafe code that reaches into it.
//!
//! Every access is checked against the bounds of what it reaches into. Threads never touch the same bytes while one
//! writes them: they work on different items, or different elements of one stage, of a verified schedule, and each
//! team has a frame to itself. What is lent from here is let go before the step that asked for it ends.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use planner::schedule::ALIGNMENT;

/// Zeroed bytes that many threads share.
pub struct Memory {
    words: NonNull<[u128]>,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its bytes, and the module's opening says why threads do not race on them.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and nothing that borrows from `self` is left.
        drop(unsafe { Box::from_raw(self.words.as_ptr()) });
    }
}

impl Memory {
    /// `None` if the allocator refuses.
    pub fn new(bytes: usize) -> Option<Self> {
        // Asking the allocator for the alignment would make it write the zeros, which the system otherwise supplies.
        let words = bytemuck::try_zeroed_slice_box(bytes.checked_add(ALIGNMENT)?.div_ceil(size_of::<u128>())).ok()?;
        let words = Box::leak(words);
        crate::pages::prefer_huge(words);
        let words = NonNull::from(words);
        let start = words.as_ptr().cast::<u8>().map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Some(Self { words, start, bytes })
    }

    /// Some of the bytes, between launches.
    pub fn exclusive(&mut self, range: Range<usize>) -> &mut [u8] {
        let ([], [bytes]) = self.lend([], [range]);
        bytes
    }

    /// Ranges to read, and ranges to write that overlap no other.
    #[expect(clippy::mut_from_ref, reason = "threads share the memory, and each writes its own part")]
    pub fn lend<const R: usize, const W: usize>(
        &self,
        reads: [Range<usize>; R],
        writes: [Range<usize>; W],
    ) -> ([&[u8]; R], [&mut [u8]; W]) {
        assert!(reads.iter().chain(&writes).all(|range| range.start <= range.end && range.end <= self.bytes));
        for (index, write) in writes.iter().enumerate() {
            assert!(!reads.iter().chain(&writes[..index]).any(|other| overlap(write, other)));
        }
        let slice =
            |range: Range<usize>| std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(range.start), range.len());
        // SAFETY: the ranges are in bounds and initialized, and nothing else reaches one that is written.
        unsafe { (reads.map(|range| &*slice(range)), writes.map(|range| &mut *slice(range))) }
    }

    /// All of it, for copying elements in and out.
    pub fn region(&self) -> Region<'_> {
        Region { start: self.start, bytes: self.bytes, borrowed: PhantomData }
    }
}

/// Whether two ranges have a byte in common.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Bytes that elements are copied from or to.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    start: *mut u8,
    bytes: usize,
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Region<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), bytes: bytes.len(), borrowed: PhantomData }
    }
}

impl Region<'_> {
    /// The address of an element of `N` bytes.
    #[inline(always)]
    fn element<const N: usize>(self, index: i64) -> *mut [u8; N] {
        assert!((index as usize) < self.bytes / N, "an element lies outside its memory");
        self.start.cast::<[u8; N]>().wrapping_add(index as usize)
    }
}

/// The distance of each of several elements from the first.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    /// Multiples of this.
    Step(i64),
    /// Each in turn.
    Table(&'a [i64]),
}

impl Offsets<'_> {
    /// The distance of one element.
    #[inline(always)]
    pub fn at(self, index: usize) -> i64 {
        match self {
            Self::Step(step) => step.wrapping_mul(index as i64),
            Self::Table(table) => table[index],
        }
    }
}

/// Rows of lanes of elements. Distances are in elements.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    /// Where they lie.
    pub region: Region<'a>,
    /// From the start of the region to the first element.
    pub first: i64,
    /// From the first row to each row, and from a row's first lane to each lane.
    pub offsets: [Offsets<'a>; 2],
}

/// Copies `shape[0]` rows of `shape[1]` elements of `width` bytes.
pub fn transfer(width: usize, to: Elements, from: Elements, shape: [usize; 2]) {
    match width {
        1 => transfer_as::<1>(to, from, shape),
        2 => transfer_as::<2>(to, from, shape),
        4 => transfer_as::<4>(to, from, shape),
        8 => transfer_as::<8>(to, from, shape),
        _ => transfer_as::<16>(to, from, shape),
    }
}

fn transfer_as<const N: usize>(to: Elements, from: Elements, mut shape: [usize; 2]) {
    use Offsets::{Step, Table};
    let even =
        |side: Elements| matches!(side.offsets, [Step(row), Step(lane)] if row == lane.wrapping_mul(shape[1] as i64));
    if even(to) && even(from) {
        shape = [1, shape[0] * shape[1]];
    }
    // The inner loop takes the lanes if they move as a block, and otherwise the longer side.
    let block = matches!((to.offsets[1], from.offsets[1]), (Step(1), Step(0 | 1))) && shape[1] >= 8;
    let inner = usize::from(block || shape[1] > shape[0]);
    let Some(last) = shape[inner].checked_sub(1) else { return };

    for line in 0..shape[1 - inner] {
        let first = |side: Elements| side.first.wrapping_add(side.offsets[1 - inner].at(line));
        let (to_first, from_first) = (first(to), first(from));
        let checked = |to_offset: i64, from_offset: i64| {
            let target = to.region.element::<N>(to_first.wrapping_add(to_offset));
            (target, from.region.element::<N>(from_first.wrapping_add(from_offset)))
        };
        // SAFETY: both addresses are in bounds, and bytes need no alignment.
        let copy = |(target, source): (*mut [u8; N], *mut [u8; N])| unsafe { *target = *source };
        match (to.offsets[inner], from.offsets[inner]) {
            (Step(to_step), Step(from_step)) => {
                // What lies evenly between two elements that are in bounds is in bounds.
                checked(to_step.saturating_mul(last as i64), from_step.saturating_mul(last as i64));
                let (target, source) = checked(0, 0);
                let at = |start: *mut [u8; N], step: i64, i: usize| {
                    start.wrapping_offset((step as isize).wrapping_mul(i as isize))
                };
                match (to_step, from_step) {
                    // SAFETY: both ends of both lines are in bounds, and `copy` allows them to overlap.
                    (1, 1) => unsafe { std::ptr::copy(source, target, last + 1) },
                    (1, 0) => {
                        // SAFETY: as above, and the value is read before the line is borrowed.
                        let (value, line) = unsafe { (*source, std::slice::from_raw_parts_mut(target, last + 1)) };
                        line.fill(value);
                    }
                    _ => (0..last + 1).for_each(|i| copy((at(target, to_step, i), at(source, from_step, i)))),
                }
            }
            (to_offsets @ Step(_), Table(table)) => {
                table[..=last].iter().enumerate().for_each(|(i, &offset)| copy(checked(to_offsets.at(i), offset)));
            }
            (Table(table), from_offsets) => {
                table[..=last].iter().enumerate().for_each(|(i, &offset)| copy(checked(offset, from_offsets.at(i))));
            }
        }
    }
}
