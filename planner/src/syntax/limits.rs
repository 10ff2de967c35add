//! How large a plan may be. `docs/plans.md` states each of these.

/// The plan's text.
pub const PLAN_BYTES: usize = 4 << 20;
/// One expression.
pub const EXPRESSION_BYTES: usize = 256 << 10;
/// A name.
pub const NAME_BYTES: usize = 128;
/// Brackets, signs and powers within one another in an expression. It also bounds RON's recursion.
pub const NESTING: usize = 64;
/// Steps, and likewise sizes, inputs, and the items of one list in an expression.
pub const STEPS: usize = 16_384;
/// Entries.
pub const ENTRIES: usize = 256;
/// The entries that one `run` entry replays in a pass, at any depth.
pub const RUNS: usize = 4096;
/// The operands of one `Einsum`.
pub const EINSUM_OPERANDS: usize = 32;
/// The axes of an array.
pub const RANK: usize = 32;
/// The length of an axis, and the value of a size.
pub const LENGTH: usize = i32::MAX as usize;
/// One array, with an empty axis counted as 1. Sums over many thousands of arrays then still fit an `i64`.
pub const ARRAY_BYTES: usize = 1 << 46;
/// The elementary operations that all steps and entries expand to.
pub const NODES: usize = 1 << 19;
