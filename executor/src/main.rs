//! The `laplan` command.

fn main() {}
