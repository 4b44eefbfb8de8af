//! From a body's bytes to its fields.

use super::{Fields, FromJson};
use crate::{ApiError, Result, limits};

pub(crate) fn parse_body(body: &[u8]) -> Result<Fields> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    check_size(body)?;
    let value = serde_json::from_slice(body)
        .map_err(|error| ApiError::invalid(format!("the body is not JSON: {error}")))?;
    Fields::from_json(value)
}

/// Refuses a body that is too deep or has too many values, before any memory is spent on it.
fn check_size(mut json: &[u8]) -> Result<()> {
    let (mut depth, mut values) = (0_usize, 0);
    while let [byte, rest @ ..] = json {
        json = rest;
        match byte {
            b'"' => json = after_string(rest),
            b'[' | b'{' => {
                depth += 1;
                values += 1;
                limits::JSON_DEPTH.check(depth)?;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' => {
                values += 1;
                limits::JSON_VALUES.check(values)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// What follows the closing quote of the string that `json` starts inside.
fn after_string(json: &[u8]) -> &[u8] {
    let is_escaped = |quote: usize| {
        json[..quote]
            .iter()
            .rev()
            .take_while(|&&byte| byte == b'\\')
            .count()
            % 2
            == 1
    };
    memchr::memchr_iter(b'"', json)
        .find(|&quote| !is_escaped(quote))
        .map_or(&[], |quote| &json[quote + 1..])
}
