//! Strings with backslash escapes, read from the output and written as JSON.

use std::borrow::Cow;
use std::fmt::Write;

use crate::cursor::{Cursor, Wait};
use crate::limits;

/// Appends `text` as it must stand between JSON's quotes.
pub(crate) fn push_escaped(json: &mut String, mut text: &str) {
    while let Some(at) = text
        .bytes()
        .position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))
    {
        json.push_str(&text[..at]);
        match text.as_bytes()[at] {
            b'"' => json.push_str("\\\""),
            b'\\' => json.push_str("\\\\"),
            b'\n' => json.push_str("\\n"),
            b'\r' => json.push_str("\\r"),
            b'\t' => json.push_str("\\t"),
            0x08 => json.push_str("\\b"),
            0x0c => json.push_str("\\f"),
            byte => write!(json, "\\u{byte:04x}").expect("a string takes any text"),
        }
        text = &text[at + 1..];
    }
    json.push_str(text);
}

/// Which escapes a string has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escapes {
    Json,
    Python,
    /// Python's `r"…"`, where a backslash only keeps a quote from ending the string.
    Raw,
}

/// The next piece of a quoted string's value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StringPiece<'a> {
    Text(&'a str),
    Char(char),
    /// The closing quote.
    Close,
    /// The output ended first.
    Cut,
}

#[inline]
pub(crate) fn next_piece<'a>(
    input: &mut Cursor<'a>,
    quote: &str,
    escapes: Escapes,
) -> Result<StringPiece<'a>, Wait> {
    match input.peek()? {
        None => Ok(StringPiece::Cut),
        Some(b'\\') => {
            let mut ahead = input.moved_to(input.at + 1);
            let piece = unescape(&mut ahead, escapes)?;
            // An escape that means nothing keeps its backslash.
            Ok(piece
                .inspect(|_| *input = ahead)
                .unwrap_or_else(|| StringPiece::Text(input.take(1))))
        }
        Some(byte) if quote.as_bytes()[0] == byte && input.eat(quote)? => Ok(StringPiece::Close),
        Some(_) => Ok(StringPiece::Text(
            input.take_run(|byte| matches!(byte, b'\\' | b'"' | b'\'')),
        )),
    }
}

/// The value of the escape whose backslash is just before the cursor.
fn unescape<'a>(input: &mut Cursor<'a>, escapes: Escapes) -> Result<Option<StringPiece<'a>>, Wait> {
    let Some(byte) = input.peek()? else {
        return Ok(None);
    };
    input.take_char();
    let code = match (escapes, byte) {
        (Escapes::Raw, b'"' | b'\'' | b'\\') => {
            return Ok(Some(StringPiece::Text(
                input.tape.slice(input.at - 2..input.at),
            )));
        }
        (Escapes::Raw, _) => None,
        (_, b'"' | b'\'' | b'\\') | (Escapes::Json, b'/') => Some(byte.into()),
        (_, b'n') => Some(0x0a),
        (_, b'r') => Some(0x0d),
        (_, b't') => Some(0x09),
        (_, b'b') => Some(0x08),
        (_, b'f') => Some(0x0c),
        (_, b'u') => utf16(input)?,
        (Escapes::Python, b'a') => Some(0x07),
        (Escapes::Python, b'v') => Some(0x0b),
        (Escapes::Python, b'x') => digits(input, 16, 2..=2)?,
        (Escapes::Python, b'U') => digits(input, 16, 8..=8)?,
        (Escapes::Python, b'0'..=b'7') => {
            input.at -= 1;
            digits(input, 8, 1..=3)?
        }
        (Escapes::Python, b'\n') => return Ok(Some(StringPiece::Text(""))),
        _ => None,
    };
    Ok(code.and_then(char::from_u32).map(StringPiece::Char))
}

fn utf16(input: &mut Cursor) -> Result<Option<u32>, Wait> {
    let Some(first) = digits(input, 16, 4..=4)? else {
        return Ok(None);
    };
    if !(0xd800..0xdc00).contains(&first) || !input.eat("\\u")? {
        return Ok(Some(first));
    }
    let pair = digits(input, 16, 4..=4)?.map(|second| [first as u16, second as u16]);
    Ok(pair
        .and_then(|pair| char::decode_utf16(pair).next()?.ok())
        .map(u32::from))
}

fn digits(
    input: &mut Cursor,
    radix: u32,
    count: std::ops::RangeInclusive<usize>,
) -> Result<Option<u32>, Wait> {
    let start = input.at;
    while input.at - start < *count.end()
        && input
            .peek()?
            .is_some_and(|byte| char::from(byte).is_digit(radix))
    {
        input.at += 1;
    }
    let digits = input.tape.slice(start..input.at);
    Ok(u32::from_str_radix(digits, radix)
        .ok()
        .filter(|_| count.contains(&digits.len())))
}

/// Reads a name or key in either kind of quotes. If there is none, the cursor stops where that became clear.
#[inline]
pub(crate) fn short_string<'a>(input: &mut Cursor<'a>) -> Result<Option<Cow<'a, str>>, Wait> {
    let rest = input.rest();
    let [quote @ (b'"' | b'\''), body @ ..] = rest.as_bytes() else {
        return input.peek().map(|_| None);
    };
    // A string is read again as each of its tokens comes, so one without escapes gets a short way.
    match body[..body.len().min(limits::NAME)]
        .iter()
        .position(|byte| byte == quote || *byte == b'\\')
    {
        Some(len) if body[len] == *quote => {
            input.at += len + 2;
            Ok(Some(rest[1..=len].into()))
        }
        None if body.len() < limits::NAME => input.finish().and_then(|_| any_short_string(input)),
        _ => any_short_string(input),
    }
}

#[cold]
fn any_short_string<'a>(input: &mut Cursor<'a>) -> Result<Option<Cow<'a, str>>, Wait> {
    let (start, quote, mut value) = (input.at, input.take(1), Cow::from(""));
    loop {
        match next_piece(input, quote, Escapes::Json)? {
            _ if input.at - start > limits::NAME + 2 * quote.len() => {
                input.at = start;
                return Ok(None);
            }
            StringPiece::Text(text) => value += text,
            StringPiece::Char(c) => value.to_mut().push(c),
            StringPiece::Close => return Ok(Some(value)),
            StringPiece::Cut => return Ok(None),
        }
    }
}
