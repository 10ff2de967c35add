//! Large stretches of host memory: backing them with huge pages, and copying them on every core.

use rayon::prelude::*;

/// What a thread takes at a time when many fill an array: a few huge pages, so that they seldom fault on the same one.
pub const SHARE_BYTES: usize = 8 << 20;

/// As `copy_from_slice`. One core cannot use all of memory's bandwidth, nor fault pages in as fast.
pub fn copy(to: &mut [u8], from: &[u8]) {
    to.par_chunks_mut(SHARE_BYTES).zip_eq(from.par_chunks(SHARE_BYTES)).for_each(|(to, from)| to.copy_from_slice(from));
}

/// Advises huge pages for memory that has not been touched yet. Faulting it in 4 KiB at a time would take longer than
/// reading a file into it.
pub fn prefer_huge<T>(memory: &mut [T]) {
    const HUGE_BYTES: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().next_multiple_of(HUGE_BYTES) - start.addr();
    let bytes = size_of_val(memory).saturating_sub(skipped) / HUGE_BYTES * HUGE_BYTES;
    if bytes > 0 {
        // SAFETY: the pages lie within `memory`, and this advice changes none of their contents. It may be refused.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE)
        };
    }
}
