//! Reasoning or a summary inside an opaque field: `encrypted_content` in Responses and `signature` in Messages.
//!
//! It is encoded, not encrypted, so any replica can read it back. A client gains nothing by forging one, since it may
//! send either as plain text.

use base64::prelude::{BASE64_STANDARD, Engine};

/// `tokenweir` in Base64, so that the whole field is Base64 too.
const PREFIX: &str = "dG9rZW53ZWly";

pub(crate) fn seal(text: &str) -> String {
    let mut sealed = PREFIX.to_owned();
    BASE64_STANDARD.encode_string(text, &mut sealed);
    sealed
}

/// The text in a field of ours. Another server's has none.
pub(crate) fn unseal(sealed: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(sealed.strip_prefix(PREFIX)?).ok()?).ok()
}
