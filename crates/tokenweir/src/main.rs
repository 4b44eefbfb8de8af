//! The `tokenweir` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    tokenweir::run(std::env::args_os()).into()
}
