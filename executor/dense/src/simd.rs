//! Compiles a loop for each instruction set, and runs the best that the processor has.

/// Runs `work`, which is compiled for wider vectors as far as it is inlined.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// `std::array::from_fn`, but certain to be inlined, and so to be compiled for the caller's instruction set.
#[inline(always)]
pub fn lanes<T: bytemuck::Pod, const L: usize>(mut value: impl FnMut(usize) -> T) -> [T; L] {
    let mut values = [T::zeroed(); L];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}
