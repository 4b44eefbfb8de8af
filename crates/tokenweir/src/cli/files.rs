//! Text as people save it, which may have a byte order mark and CRLF line ends.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

pub(super) const BOM: &str = "\u{feff}";

pub(super) fn read_file(path: &Path) -> Result<String> {
    fs::read_to_string(path)
        .map(clean)
        .with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn read_stdin() -> Result<String> {
    io::read_to_string(io::stdin())
        .map(clean)
        .context("cannot read standard input")
}

fn clean(text: String) -> String {
    text.strip_prefix(BOM)
        .unwrap_or(&text)
        .replace("\r\n", "\n")
}
