//! How a call's arguments are written: in brackets, in a syntax that the decoder knows, or as a run of tags.

use tokenweir_core::spec::{CallSpec, ValueSyntax};

use super::tags;
use crate::detect::markup::Markup;
use crate::detect::probes::{KEYS, Probe, VALUES};

/// The calls of each sample, with nothing around them.
pub(super) type Texts<'a> = &'a dyn Fn(Probe) -> Option<&'a str>;

/// One reading of the arguments.
pub(super) struct ArgumentsReading {
    /// The keys that describe them.
    pub(super) keys: CallSpec,
    /// The text that they make in a call with one argument.
    pub(super) written: String,
}

/// The readings of the arguments in `texts`, the likeliest first.
pub(super) fn readings(markup: &Markup, texts: Texts) -> Vec<ArgumentsReading> {
    let in_brackets = texts(Probe::OneCall).and_then(in_brackets);
    let in_tags = tags::readings(markup, texts).unwrap_or_default();
    in_brackets.into_iter().chain(in_tags).collect()
}

/// Tells the syntax of a call with one string argument by three things around its key:
///
/// | SampleTurn | Bracket | Quote of the key | Sign after it | Syntax |
/// | --- | --- | --- | --- | --- |
/// | `{"key": "value"}` | `{` | `"` | `:` | JSON |
/// | `"{\"key\": \"value\"}"` | `{` | `\"` | `:` | JSON in a string, which the decoder unwraps |
/// | `{'key': 'value'}` | `{` | `'` | `:` | Python |
/// | `(key="value")` | `(` | none | `=` | Python |
/// | `{key:<q>value<q>}` | `{` | none | `:` and a marker | bare keys |
fn in_brackets(call: &str) -> Option<ArgumentsReading> {
    let (before_key, rest) = call.split_once(KEYS[0])?;
    let (key_to_value, after_value) = rest.split_once(VALUES[0])?;

    let to_bracket = before_key.trim_end_matches(['"', '\'', '\\']).trim_end();
    let bracket = to_bracket.chars().next_back()?;
    let key_quote = before_key[to_bracket.len()..].trim_start();
    let sign = key_to_value.trim_matches(|c: char| c.is_whitespace() || "\"'\\".contains(c));

    let closing_bracket = if bracket == '(' { ')' } else { '}' };
    let (value_to_bracket, after_bracket) = after_value.split_once(closing_bracket)?;
    let mut span = to_bracket.len() - bracket.len_utf8()..call.len() - after_bracket.len();

    let mut keys = CallSpec::default();
    match (bracket, key_quote, sign) {
        ('{', "\"", ":") => {}
        ('{', "\\\"", ":") if call[..span.start].ends_with('"') => {
            span = span.start - 1..span.end + 1
        }
        ('{', "'", ":") | ('(', "", "=") => keys.syntax = ValueSyntax::Python,
        ('{', "", _) => {
            let open = key_to_value.strip_prefix(':')?.trim();
            let close = value_to_bracket.trim();
            keys.syntax = ValueSyntax::BareKeys;
            keys.quote = format!("{open}{{text}}{close}").into();
        }
        _ => return None,
    }
    Some(ArgumentsReading {
        keys,
        written: call.get(span)?.to_owned(),
    })
}
