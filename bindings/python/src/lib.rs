//! `tokenweir._native`, the compiled part of the Python package. The doc comments of what it exports are docstrings.

mod error;
mod model;
mod parser;
mod prompt;
mod results;
mod stream;

use std::ffi::OsString;
use std::io::{self, Write};

use pyo3::prelude::*;

/// The same allocator as the program's, since this module runs the program too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        error::{LoadError, RequestError},
        model::{Format, Model},
        parser::{Parser, parse_batch},
        prompt::Prompt,
        run,
        stream::Stream,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}

/// Runs the `tokenweir` command, and returns its exit status.
#[pyfunction]
fn run(py: Python<'_>, argv: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = tokenweir::run(argv);
        // Rust does this itself only when it owns `main`.
        let _nobody_to_tell = io::stdout().flush();
        status
    })
}
