//! Python's `str` and `repr`.

use std::fmt::{self, Write};

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::control::BREAK;

pub(super) fn to_str(value: &Value) -> Value {
    if value.kind() == ValueKind::String {
        return value.clone();
    }
    let mut text = String::new();
    write_str(&mut text, value).expect("a string takes any text");
    text.into()
}

pub(super) fn write_str(out: &mut impl Write, value: &Value) -> fmt::Result {
    match value.as_str() {
        Some(text) => out.write_str(text),
        None if value.is_undefined() => Ok(()),
        None => write_repr(out, value),
    }
}

fn write_repr(out: &mut impl Write, value: &Value) -> fmt::Result {
    let (open, close) = match value.kind() {
        ValueKind::Seq if value.is_tuple() => {
            ("(", if value.len() == Some(1) { ",)" } else { ")" })
        }
        ValueKind::Seq | ValueKind::Iterable => ("[", "]"),
        ValueKind::Map => ("{", "}"),
        ValueKind::String => return write_quoted(out, value.as_str().unwrap_or_default()),
        _ => match as_float(value) {
            Some(float) => return write_float(out, float),
            None => return write!(out, "{value:?}"),
        },
    };
    out.write_str(open)?;
    for (index, item) in value.try_iter().into_iter().flatten().enumerate() {
        out.write_str(if index > 0 { ", " } else { "" })?;
        write_repr(out, &item)?;
        if value.kind() == ValueKind::Map {
            out.write_str(": ")?;
            write_repr(out, &value.get_item(&item).unwrap_or_default())?;
        }
    }
    out.write_str(close)
}

fn write_quoted(out: &mut impl Write, text: &str) -> fmt::Result {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    out.write_char(quote)?;
    for c in text.chars() {
        match u32::from(c) {
            _ if c == quote => write!(out, "\\{c}")?,
            _ if matches!(c, '\\' | '\n' | '\r' | '\t') => write!(out, "{}", c.escape_debug())?,
            _ if is_printable(c) || BREAK.contains(c) => out.write_char(c)?,
            code @ ..0x100 => write!(out, "\\x{code:02x}")?,
            code @ ..0x1_0000 => write!(out, "\\u{code:04x}")?,
            code => write!(out, "\\U{code:08x}")?,
        }
    }
    out.write_char(quote)
}

/// Rust agrees with Python on what is printable, but for a combining mark that starts a string.
fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        !c.is_ascii_control()
    } else {
        format!(" {c}").escape_debug().count() == 2
    }
}

fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| value.clone().try_into().ok())?
}

/// Rust's `Debug` picks the same digits, and turns to an exponent at the same sizes, but spells that otherwise.
fn write_float(out: &mut impl Write, float: f64) -> fmt::Result {
    let text = format!("{float:?}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => write!(out, "{digits}e{exponent:+03}"),
        None => out.write_str(&text),
    }
}
