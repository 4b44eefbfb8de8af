//! Half of a surrogate pair, which a client leaves when it cuts a string at a count of UTF-16 units.

use std::borrow::Cow;

/// JSON text with U+FFFD in place of each lone surrogate, whether it is escaped or encoded as if it were a character.
#[doc(hidden)]
pub fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'\\', 0xED, rest))
    {
        at += found;
        let rest = &json[at..];
        // Each replacement is as long as what it replaces.
        let (len, replacement) = match (rest, escaped_unit(rest)) {
            ([0xED, 0xA0..=0xBF, 0x80..=0xBF, ..], _) => (3, Some("\u{fffd}")),
            (_, Some(0xD800..0xDC00))
                if matches!(escaped_unit(&rest[6..]), Some(0xDC00..0xE000)) =>
            {
                (12, None)
            }
            (_, Some(0xD800..0xE000)) => (6, Some(r"\ufffd")),
            _ => (2, None),
        };
        if let Some(replacement) = replacement {
            mended.to_mut()[at..at + len].copy_from_slice(replacement.as_bytes());
        }
        at += len;
    }
    mended
}

/// The unit of the `\uXXXX` that the text starts with.
fn escaped_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
