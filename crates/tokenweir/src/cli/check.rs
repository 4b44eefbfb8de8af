//! `tokenweir check`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::config::Config;
use super::files::read_file;
use crate::explain::harmless;

#[derive(clap::Args)]
pub(super) struct CheckArgs {
    /// The file for `serve --config`
    file: PathBuf,
}

pub(super) fn run(args: CheckArgs) -> Result<()> {
    let config = Config::for_checking(&args.file, &read_file(&args.file)?)?;
    for warning in &config.warnings {
        eprintln!("warning: {}", harmless(warning));
    }
    let mut out = io::stdout().lock();
    for model in &config.models {
        let names = Vec::from_iter(model.args.known_names()).join(", ");
        let line = format!("model {names}: {}", model.args.model);
        writeln!(out, "{}", harmless(&line))?;
    }
    for key in &config.keys {
        writeln!(out, "{}", harmless(&format!("key {key}")))?;
    }
    Ok(())
}
