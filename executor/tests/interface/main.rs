//! The library, the array files and the command line, used from outside on the CPU.

#![cfg(feature = "cli")]

mod command_line;
mod files;
mod language;
mod library;
mod loops;
#[cfg(feature = "mpi")]
mod mpi;

use executor::Array;

/// The real parts of an array's elements.
fn reals(array: &Array) -> Vec<f64> {
    array.values().map(|value| value.re).collect()
}
