//! Support for the tests that span the planner and the executor.
