//! Ordering launches, and packing their buffers into one arena.
