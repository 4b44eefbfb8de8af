//! How keys, strings and words are spelled, which is all that the two literal syntaxes differ in.

use std::sync::Arc;

use crate::arguments::json::word_as_json;
use crate::arguments::strings::{Escapes, StringPiece, next_piece, short_string};
use crate::cursor::{Cursor, Wait};
use crate::format::matcher::Matcher;
use crate::format::syntax::Quote;
use crate::limits;

#[derive(Clone, Debug)]
pub(crate) enum LiteralDialect {
    Python,
    /// Strings stand between these markers, or else in Python's quotes.
    BareKeys(Arc<Quote>),
}

/// What ends a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delimiter {
    Quote(&'static str, Escapes),
    Marker,
}

impl LiteralDialect {
    /// Python's values show their own types. With bare keys, `«2»` may be a number and `2` a string.
    pub(super) fn is_typed_by_schema(&self) -> bool {
        matches!(self, Self::BareKeys(_))
    }

    pub(super) fn string_marker(&self) -> Option<&Matcher> {
        match self {
            Self::Python => None,
            Self::BareKeys(quote) => Some(&quote.open),
        }
    }

    pub(super) fn ends_word(&self, byte: u8) -> bool {
        match self {
            Self::Python => b",]}()[{\"'".contains(&byte),
            Self::BareKeys(_) => b",]}".contains(&byte),
        }
    }

    pub(super) fn past_opening_marker<'a>(
        &self,
        input: Cursor<'a>,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        let Self::BareKeys(quote) = self else {
            return Ok(None);
        };
        Ok(input.matches(&quote.open)?.map(|marker| marker.after))
    }

    /// The key here, quoted or not, and the place after its `:` or `=`.
    pub(super) fn key<'a>(
        &self,
        mut input: Cursor<'a>,
    ) -> Result<Option<(String, Cursor<'a>)>, Wait> {
        let key = if matches!(input.peek()?, Some(b'"' | b'\'')) {
            short_string(&mut input)?.map(String::from)
        } else {
            self.bare_key(&mut input)?
        };
        let mut input = input.past_gap()?;
        let has_separator = input.eat(":")? || input.eat("=")?;
        Ok(key.filter(|_| has_separator).map(|key| (key, input)))
    }

    /// Reads up to a `:` or `=`. Between string markers, any character may be part of the key.
    fn bare_key(&self, input: &mut Cursor) -> Result<Option<String>, Wait> {
        let limit = input.at + limits::NAME;
        let mut key = String::new();
        let mut in_markers = false;
        while input.at <= limit {
            if let Some(after) = self.past_opening_marker(*input)? {
                *input = after;
                in_markers = !in_markers;
                continue;
            }
            match input.peek()? {
                Some(b':' | b'=') if !in_markers => {
                    let key = key.trim();
                    return Ok((!key.is_empty()).then(|| key.to_owned()));
                }
                Some(byte) if in_markers || !b",()[]{}<\"'\n".contains(&byte) => {
                    key.push_str(input.take_char())
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// If a string begins here: what will end it, and the place after its opener.
    pub(super) fn string_opener<'a>(
        &self,
        mut input: Cursor<'a>,
    ) -> Result<Option<(Delimiter, Cursor<'a>)>, Wait> {
        if let Some(after) = self.past_opening_marker(input)? {
            return Ok(Some((Delimiter::Marker, after)));
        }
        let is_raw = matches!(self, Self::Python) && input.eat("r")?;
        let escapes = if is_raw {
            Escapes::Raw
        } else {
            Escapes::Python
        };
        for quote in ["\"\"\"", "'''", "\"", "'"] {
            if input.eat(quote)? {
                return Ok(Some((Delimiter::Quote(quote, escapes), input)));
            }
        }
        Ok(None)
    }

    /// Reads on in a string that `delimiter` ends.
    pub(super) fn next_piece<'a>(
        &self,
        delimiter: Delimiter,
        input: &mut Cursor<'a>,
    ) -> Result<StringPiece<'a>, Wait> {
        if let Delimiter::Quote(quote, escapes) = delimiter {
            return next_piece(input, quote, escapes);
        }
        if input.peek()?.is_none() {
            return Ok(StringPiece::Cut);
        }
        if let Self::BareKeys(quote) = self
            && let Some(marker) = input.matches(&quote.close)?
        {
            *input = marker.after;
            return Ok(StringPiece::Close);
        }
        let lead_bytes = &input.syntax.lead_bytes;
        Ok(StringPiece::Text(
            input.take_run(|byte| lead_bytes.has(byte)),
        ))
    }
}

/// The JSON for a Python number, boolean or `None`.
pub(super) fn python_scalar(word: &str) -> Option<String> {
    if let Some(json) = word_as_json(word) {
        return Some(json.to_owned());
    }
    let (sign, magnitude) = match word.strip_prefix('-') {
        Some(magnitude) => ("-", magnitude),
        None => ("", word.trim_start_matches('+')),
    };
    let json = format!("{sign}{}", in_decimal(&magnitude.replace('_', ""))?);
    let is_number = json.contains(|c: char| c.is_ascii_digit()) && word_as_json(&json).is_some();
    is_number.then_some(json)
}

/// Spells `0x10`, `.5` and `5.` as JSON does, and leaves other text alone.
fn in_decimal(digits: &str) -> Option<String> {
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2)] {
        if let Some(digits) = digits.strip_prefix(prefix) {
            return Some(u128::from_str_radix(digits, radix).ok()?.to_string());
        }
    }
    Some(match digits.split_once('.') {
        Some(("", fraction)) => format!("0.{fraction}"),
        Some((whole, rest)) if !rest.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("{whole}.0{rest}")
        }
        _ => digits.to_owned(),
    })
}
