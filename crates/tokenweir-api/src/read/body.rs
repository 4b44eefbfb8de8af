//! From a body's bytes to its fields.

use std::ops::Range;

use tokenweir_types::Message;

use super::{Fields, FromJson, replace_lone_surrogates};
use crate::{ApiError, Result, limits};

/// Where a body has what an agent sends again in each turn. It is only right if the body is JSON.
#[derive(Default)]
pub(super) struct BodyLayout {
    pub(super) tools: Option<Range<usize>>,
    /// Each entry of the list.
    pub(super) messages: Vec<Range<usize>>,
}

pub(crate) fn parse_body(body: &[u8]) -> Result<Fields> {
    let body = without_bom(body);
    scan(body)?;
    parse_scanned(body)
}

pub(super) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub(super) fn parse_scanned(body: &[u8]) -> Result<Fields> {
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
    fits(texts.clone().map(<[u8]>::len).sum()).or_else(|_| fits(texts.map(count_values).sum()))
}

/// About how many keys and values JSON has.
pub(crate) fn count_values(json: &[u8]) -> usize {
    let starts_value = |(_, mark): &(usize, u8)| b"[{,:".contains(mark);
    marks(json).filter(starts_value).count()
}

/// Refuses a body that is too deep or has too many values, before any memory is spent on it.
pub(super) fn scan(json: &[u8]) -> Result<BodyLayout> {
    let (mut depth, mut values) = (0_usize, 0);
    let mut finder = LayoutFinder::default();
    for (at, mark) in marks(json) {
        match mark {
            b'[' | b'{' => {
                depth += 1;
                values += 1;
                limits::JSON_DEPTH.check(depth)?;
            }
            b',' | b':' => {
                values += 1;
                limits::JSON_VALUES.check(values)?;
            }
            _ => {}
        }
        if depth <= 2 {
            finder.note(json, at, depth);
        }
        if matches!(mark, b']' | b'}') {
            depth = depth.saturating_sub(1);
        }
    }
    Ok(finder.layout)
}

#[derive(Default)]
struct LayoutFinder<'a> {
    layout: BodyLayout,
    /// The start of the body's latest key, or of a string after it.
    string_start: Option<usize>,
    key: &'a [u8],
    /// Of `tools`, or of the open entry of `messages`.
    value_start: Option<usize>,
}

impl<'a> LayoutFinder<'a> {
    /// Takes a mark of the body, at depth 1, or of one of its members. A bracket has the depth of what is inside it.
    fn note(&mut self, json: &'a [u8], at: usize, depth: usize) {
        const TOOLS: &[u8] = br#""tools""#;
        const MESSAGES: &[u8] = br#""messages""#;
        match (depth, json[at], self.key) {
            (1, b'"', _) => self.string_start = Some(at),
            (1, b':', _) => {
                let start = self.string_start.take().unwrap_or(at);
                self.key = json[start..at].trim_ascii_end();
                self.value_start = None;
                // Of two members with one name the later counts, and an escape may hide a name.
                let is_escaped = self.key.contains(&b'\\');
                if self.key == TOOLS || is_escaped {
                    self.layout.tools = None;
                }
                if self.key == MESSAGES || is_escaped {
                    self.layout.messages.clear();
                }
            }
            (2, b'[', TOOLS) => self.value_start = Some(at),
            (2, b']', TOOLS) => {
                self.layout.tools = self.value_start.take().map(|start| start..at + 1)
            }
            (2, b'[', MESSAGES) => self.value_start = Some(at + 1),
            (2, mark @ (b',' | b']'), MESSAGES) => {
                if let Some(start) = self.value_start {
                    let entry = json[start..at].trim_ascii_start();
                    let start = at - entry.len();
                    let end = start + entry.trim_ascii_end().len();
                    self.layout.messages.push(start..end);
                    self.value_start = (mark == b',').then_some(at + 1);
                }
            }
            _ => {}
        }
    }
}

/// The bytes outside strings, with a quote for each string, and their places.
fn marks(json: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut rest = json;
    std::iter::from_fn(move || {
        let at = json.len() - rest.len();
        let (&byte, after) = rest.split_first()?;
        rest = if byte == b'"' {
            after_string(after)
        } else {
            after
        };
        Some((at, byte))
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
