//! `tokenweir inspect`.

use std::io::{self, Write};

use anyhow::Result;
use tokenweir_model::{ChatTemplate, HistoryMend};

use super::source::Source;

#[derive(clap::Args)]
pub(super) struct InspectArgs {
    #[command(flatten)]
    source: Source,
}

/// What was found goes into comments, so that all of the output is a format file.
pub(super) fn run(args: InspectArgs) -> Result<()> {
    let loaded = args.source.load()?;
    let format = loaded.lexicon.format();
    let mut out = io::stdout().lock();
    if let Some(detection) = &loaded.detection {
        writeln!(
            out,
            "# Format:    {} ({})",
            format.name(),
            detection.reason()
        )?;
        writeln!(
            out,
            "# Reasoning: {}",
            if format.has_reasoning() {
                "yes"
            } else {
                "none found"
            }
        )?;
        match detection.tools_problem() {
            Some(problem) => writeln!(out, "# Tools:     refused, since {problem}")?,
            None => writeln!(out, "# Tools:     yes")?,
        }
        let mends = loaded.template.iter().flat_map(ChatTemplate::needed_mends);
        let mends = Vec::from_iter(mends.map(HistoryMend::as_str));
        if !mends.is_empty() {
            writeln!(out, "# Mends:     {}", mends.join(", "))?;
        }
        for line in detection.notes().iter().flat_map(|note| note.lines()) {
            writeln!(out, "# Note:      {}", line.replace(char::is_control, " "))?;
        }
        writeln!(out)?;
    }
    Ok(out.write_all(format.source().as_bytes())?)
}
