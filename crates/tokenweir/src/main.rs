//! The `tokenweir` command.

use std::process::ExitCode;

/// Reading and rendering a long conversation is mostly small allocations, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tokenweir::run(std::env::args_os()).into()
}
