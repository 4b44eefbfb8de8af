//! Text and JSON files, as people and Python save them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;

use crate::LoadError;

/// Far more than a chat template or a SentencePiece model has, and far less than the weights that may be taken for one.
const SMALL_FILE_BYTES: u64 = 32 << 20;

/// A string, or else one of the numbers that Python writes though JSON has none such.
static STRING_OR_NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"("(?:[^"\\]|\\.)*")|-?Infinity|NaN"#).expect("the pattern is valid")
});

/// A text file's content, less a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let text = fs::read_to_string(path).map_err(|error| LoadError::file(path, error))?;
    Ok(without_bom(text))
}

/// The content of a file that should be a `kind`, of which none is large.
pub(crate) fn read_small(path: &Path, kind: &str) -> Result<Vec<u8>, LoadError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SMALL_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| LoadError::file(path, error))?;
    if bytes.len() as u64 > SMALL_FILE_BYTES {
        let problem = format!("it is no {kind}: it has more than {SMALL_FILE_BYTES} bytes");
        return Err(LoadError::file(path, problem));
    }
    Ok(bytes)
}

/// As [`read_small`], for text.
pub(crate) fn read_small_text(path: &Path, kind: &str) -> Result<String, LoadError> {
    let text = String::from_utf8(read_small(path, kind)?);
    let is_binary = |_| LoadError::file(path, format!("it is no {kind}: it is not UTF-8 text"));
    text.map(without_bom).map_err(is_binary)
}

fn without_bom(mut text: String) -> String {
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    text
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
