//! Names that have been looked up once, for use in a loop.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use planner::BufferId;

/// Tells runs apart, so that a handle works only on the run that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunId(u64);

impl RunId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// An input or output of one [`Run`](crate::Run), whose elements are known to be `T`.
#[derive(Clone, Copy, Debug)]
pub struct Handle<T> {
    pub(super) run: RunId,
    pub(super) buffer: BufferId,
    pub(super) element: PhantomData<T>,
}

/// Stands for the element type of a [`Handle`] whose dtype is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

/// An entry of one [`Run`](crate::Run).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub(super) run: RunId,
    pub(super) program: usize,
}
