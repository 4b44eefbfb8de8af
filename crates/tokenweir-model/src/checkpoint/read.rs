//! Text and JSON files, as people and Python save them.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;

use crate::LoadError;

/// A string, or else one of the numbers that Python writes though JSON has none such.
static STRING_OR_NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"("(?:[^"\\]|\\.)*")|-?Infinity|NaN"#).expect("the pattern is valid")
});

/// A text file's content, less a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let mut text = fs::read_to_string(path).map_err(|error| LoadError::file(path, error))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// A JSON file that Python wrote. `Infinity`, which Mamba models have in `config.json`, and `NaN` read as strings.
pub(crate) fn read_config<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    let quoted = |found: &Captures| match found.get(1) {
        Some(string) => string.as_str().to_owned(),
        None => format!("\"{}\"", &found[0]),
    };
    let value: serde_json::Value =
        serde_json::from_str(&STRING_OR_NON_FINITE.replace_all(&read_text(path)?, quoted))
            .map_err(|error| LoadError::file(path, error))?;
    serde_path_to_error::deserialize(value).map_err(|error| LoadError::file(path, error))
}
