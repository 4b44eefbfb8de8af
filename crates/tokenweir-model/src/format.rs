//! A format as a user names it.

use std::path::Path;

use tokenweir_core::Format;

use crate::LoadError;
use crate::checkpoint::read_text;

/// The built-in format with this name or alias or, if there is none, the format in the file at this path.
pub fn load_format(name_or_file: impl AsRef<Path>) -> Result<Format, LoadError> {
    let path = name_or_file.as_ref();
    let name = path.to_string_lossy();
    if let Some(format) = Format::named(&name) {
        return Ok(format);
    }
    if !path.exists() {
        return Err(LoadError::UnknownFormat(name.into_owned()));
    }
    Format::parse(&read_text(path)?).map_err(|mistake| LoadError::Format {
        path: path.to_owned(),
        mistake,
    })
}
