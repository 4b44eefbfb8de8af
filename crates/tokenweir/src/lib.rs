//! The `tokenweir` command as a library, so that other packages can install the same program.

#![forbid(unsafe_code)]

mod case;
mod cli;
mod explain;
mod server;
mod turn_log;

pub use cli::run;
