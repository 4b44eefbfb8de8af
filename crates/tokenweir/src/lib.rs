//! The `tokenweir` command as a library, so that other packages can install the same program.

#![forbid(unsafe_code)]

mod cli;
mod server;

pub use cli::run;
