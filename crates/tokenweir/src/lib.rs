//! The `tokenweir` command as a library, so that other packages can install the same program.

#![forbid(unsafe_code)]

mod case;
mod cli;
mod explain;
mod server;

pub use cli::run;

/// Reading and rendering a long conversation is mostly small allocations, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
