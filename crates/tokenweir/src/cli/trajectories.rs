//! `tokenweir trajectories`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::explain::{harmless, harmless_json};
use crate::turn_log::{TurnLog, trajectories};

#[derive(clap::Args)]
pub(super) struct TrajectoriesArgs {
    /// The folder that `serve --record` wrote, or one for each replica
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
}

pub(super) fn run(args: TrajectoriesArgs) -> Result<()> {
    let log = TurnLog::read(&args.folders)?;
    for warning in &log.warnings {
        eprintln!("warning: {}", harmless(warning));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for trajectory in trajectories(&log) {
        writeln!(out, "{}", harmless_json(&trajectory)?)?;
    }
    Ok(out.flush()?)
}
