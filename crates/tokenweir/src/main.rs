//! The `tokenweir` command.

fn main() {}
