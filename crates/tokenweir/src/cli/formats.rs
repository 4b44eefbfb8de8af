//! `tokenweir formats`.

use std::io::{self, Write};

use anyhow::Result;
use tokenweir_core::Format;

pub(super) fn run() -> Result<()> {
    let width = Format::all()
        .iter()
        .map(|format| format.name().len())
        .max()
        .unwrap_or(0);
    let mut out = io::stdout().lock();
    let mut row = |name: &str, reasoning: &str, aliases: &str| {
        writeln!(
            out,
            "{}",
            format!("{name:width$}  {reasoning:9}  {aliases}").trim_end()
        )
    };
    row("NAME", "REASONING", "ALIASES")?;
    for format in Format::all() {
        row(
            format.name(),
            if format.has_reasoning() { "yes" } else { "no" },
            &format.aliases().join(", "),
        )?;
    }
    Ok(())
}
