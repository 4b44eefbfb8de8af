//! From a body's bytes to its fields.

use tokenweir_types::Message;

use super::{Fields, FromJson, replace_lone_surrogates};
use crate::{ApiError, Result, limits};

pub(crate) fn parse_body(body: &[u8]) -> Result<Fields> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    check_size(body)?;
    let value = serde_json::from_slice(body)
        .or_else(|_| serde_json::from_slice(&replace_lone_surrogates(body)))
        .map_err(|error| ApiError::invalid(format!("the body is not JSON: {error}")))?;
    Fields::from_json(value)
}

/// Arguments are strings in the body, and are parsed for the template, so their values have a limit of their own.
pub(super) fn check_arguments(messages: &[Message]) -> Result<()> {
    let calls = messages.iter().flat_map(|message| &message.calls);
    let texts = calls.map(|call| call.arguments.as_bytes());
    // Each value takes a byte at least.
    let fits = |count| limits::ARGUMENT_VALUES.check(count);
    fits(texts.clone().map(<[u8]>::len).sum()).or_else(|_| {
        let starts_value = |mark: &u8| b"[{,:".contains(mark);
        fits(texts.flat_map(marks).filter(starts_value).count())
    })
}

/// Refuses a body that is too deep or has too many values, before any memory is spent on it.
fn check_size(json: &[u8]) -> Result<()> {
    let (mut depth, mut values) = (0_usize, 0);
    for mark in marks(json) {
        match mark {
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

/// The bytes outside strings, with a quote for each string.
fn marks(mut json: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (&byte, rest) = json.split_first()?;
        json = if byte == b'"' {
            after_string(rest)
        } else {
            rest
        };
        Some(byte)
    })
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
