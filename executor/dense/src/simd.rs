//! Compiles a loop for each instruction set, and runs the best that the processor has.

/// Evaluates `$work`, which is compiled for wider vectors as far as it is inlined, with `$simd` as pulp's token.
macro_rules! vectorized {
    (|$simd:pat_param| $work:expr $(,)?) => {
        match pulp::Arch::new() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(token) => token.vectorize(
                #[inline(always)]
                || {
                    let $simd = token;
                    $work
                },
            ),
            _ => {
                let $simd = pulp::Scalar::new();
                $work
            }
        }
    };
}
pub(crate) use vectorized;

/// `std::array::from_fn`, but certain to be inlined, and so to be compiled for the caller's instruction set.
#[inline(always)]
pub fn lanes<T: bytemuck::Pod, const L: usize>(mut value: impl FnMut(usize) -> T) -> [T; L] {
    let mut values = [T::zeroed(); L];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}
