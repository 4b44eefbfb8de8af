//! Text stays text: keeping the control tokens that a request spells from becoming their ids.
//!
//! Before a string reaches the template, a [`BREAK`] is put into each spelling of a control token in it. Whatever
//! the template does with the string, the tokenizer does not find the token there. It removes the breaks once it
//! has found the template's own tokens, and encodes the rest as ordinary text.

use std::array;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashSet;
use aho_corasick::AhoCorasick;
use minijinja::Value;
use minijinja::value::Serde;
use serde_json::{Number, Value as Json};

use crate::cache::{GuardedTool, OwnerCache};
use crate::jinja::{ExactJson, dict};

/// Two noncharacters. A request that has this pair gets a break inside it too, so it comes out unchanged.
pub(crate) const BREAK: &str = "\u{fdd0}\u{fdd1}";

/// The keys that templates look up by name, which have to stay as they are.
const KEYWORDS: [&str; 11] = [
    "type",
    "function",
    "name",
    "description",
    "parameters",
    "properties",
    "required",
    "items",
    "enum",
    "title",
    "text",
];

/// A tokenizer's control tokens, prepared for finding them in strings, whole or in part.
#[derive(Debug)]
pub(crate) struct ControlSpellings {
    /// Finds the places where a token starts.
    starts: AhoCorasick,
    tokens: BTreeSet<String>,
    longest: usize,
    /// The bytes that tokens start with, other than letters and digits.
    first_marks: [bool; 256],
    /// The tokens without their brackets, such as `tool_call`.
    names: AHashSet<String>,
    /// Reasoning markers, which clients replay in the assistant's content.
    replayed: Vec<String>,
}

impl ControlSpellings {
    /// `rewrites` says that the template may cut text out of a string, and so join what was apart. Then every
    /// character that starts a token counts as one.
    pub(crate) fn new<'a>(
        tokens: impl Iterator<Item = &'a str>,
        replayed: Vec<String>,
        rewrites: bool,
    ) -> Self {
        let tokens: BTreeSet<_> = tokens.chain([BREAK]).map(str::to_owned).collect();
        let patterns: BTreeSet<_> = tokens
            .iter()
            .map(|token| {
                if rewrites {
                    &token[..token.ceil_char_boundary(1)]
                } else {
                    token
                }
            })
            .collect();
        let is_first_mark = |byte: u8| {
            !byte.is_ascii_alphanumeric() && tokens.iter().any(|t| t.as_bytes()[0] == byte)
        };
        Self {
            // Templates change the case of some strings.
            starts: AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(patterns)
                .expect("tokens are short"),
            longest: tokens.iter().map(String::len).max().unwrap_or(0),
            first_marks: array::from_fn(|byte| is_first_mark(byte as u8)),
            names: tokens
                .iter()
                .map(|token| bare(token).to_owned())
                .filter(|name| !name.is_empty())
                .collect(),
            tokens,
            replayed,
        }
    }

    /// Where tokens start in a text, counting one that the next string could complete.
    fn starts(&self, text: &str) -> Vec<usize> {
        let mut starts: Vec<_> = self
            .starts
            .find_overlapping_iter(text)
            .map(|found| found.start())
            .collect();
        let trimmed = text.trim_end_matches(|c: char| c.is_whitespace() || c.is_control());
        let tail = trimmed.len().saturating_sub(self.longest)..trimmed.len();
        let may_start = |&at: &usize| self.first_marks[usize::from(trimmed.as_bytes()[at])];
        starts.extend(
            tail.filter(may_start)
                .filter(|&at| self.is_prefix(&trimmed[at..])),
        );
        starts
    }

    fn is_prefix(&self, text: &str) -> bool {
        let mut from_here = self
            .tokens
            .range::<str, _>((Bound::Included(text), Bound::Unbounded));
        from_here
            .next()
            .is_some_and(|token| token.starts_with(text))
    }

    /// Whether a bracket put before this name could make a token of it, or of its start.
    fn completes_token(&self, name: &str) -> bool {
        let name = name.trim_start_matches(|c: char| !c.is_alphanumeric());
        let ends = name
            .char_indices()
            .take(self.longest)
            .filter(|&(_, c)| !c.is_alphanumeric() && c != '_');
        ends.map(|(at, _)| at)
            .chain([name.len()])
            .any(|end| self.names.contains(&name[..end]))
    }

    fn replayed_markers(&self, text: &str) -> Vec<Range<usize>> {
        let found = self
            .replayed
            .iter()
            .flat_map(|marker| text.match_indices(marker.as_str()));
        let mut found: Vec<_> = found.map(|(at, marker)| at..at + marker.len()).collect();
        found.sort_by_key(|marker| marker.start);
        found
    }
}

fn bare(token: &str) -> &str {
    token.trim_matches(|c: char| !c.is_alphanumeric())
}

/// Puts breaks in the strings of one request. Its clones count as one.
#[derive(Clone)]
pub(crate) struct Guard {
    spellings: Option<Arc<ControlSpellings>>,
    has_broken: Arc<AtomicBool>,
    known_tools: Option<OwnerCache>,
}

impl Guard {
    pub(crate) fn new(spellings: Option<Arc<ControlSpellings>>) -> Self {
        Self {
            spellings,
            has_broken: Arc::default(),
            known_tools: None,
        }
    }

    /// Has it keep its tools in a cache, which only guards with the same spellings, or with none, may share.
    pub(crate) fn remembering_tools(mut self, cache: OwnerCache) -> Self {
        self.known_tools = Some(cache);
        self
    }

    /// A guard that changes nothing.
    pub(crate) fn off() -> Self {
        Self::new(None)
    }

    /// Whether any string has been changed.
    pub(crate) fn has_broken(&self) -> bool {
        self.has_broken.load(Relaxed)
    }

    pub(crate) fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.break_after(
            text,
            self.spellings
                .as_ref()
                .map(|spellings| spellings.starts(text))
                .unwrap_or_default(),
        )
    }

    /// The assistant's content, in which reasoning markers keep their role.
    pub(crate) fn answer<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let Some(spellings) = &self.spellings else {
            return text.into();
        };
        let mut starts = spellings.starts(text);
        if !starts.is_empty() {
            let markers = spellings.replayed_markers(text);
            starts.retain(|at| {
                !markers[..markers.partition_point(|m| m.start <= *at)]
                    .last()
                    .is_some_and(|m| m.contains(at))
            });
        }
        self.break_after(text, starts)
    }

    /// A name, which a template may put between brackets of its own.
    pub(crate) fn name<'t>(&self, name: &'t str) -> Cow<'t, str> {
        let text = self.text(name);
        if !self
            .spellings
            .as_ref()
            .is_some_and(|spellings| spellings.completes_token(name))
        {
            return text;
        }
        self.has_broken.store(true, Relaxed);
        let (space, rest) = text.split_at(text.len() - text.trim_start().len());
        [space, BREAK, rest].concat().into()
    }

    /// A JSON value as a template sees it.
    pub(crate) fn json(&self, json: &Json) -> Value {
        self.json_with_numbers(json, &|number| Serde(number).into())
    }

    /// The same for JSON whose text is at hand, from which integers past 64 bits get their digits.
    pub(crate) fn parsed_json(&self, parsed: &Json, text: &str) -> Value {
        match ExactJson::if_rounded(parsed, text) {
            Some(exact) => self.json_with_numbers(&exact.indexed, &|index| exact.number(index)),
            None => self.json(parsed),
        }
    }

    fn json_with_numbers(&self, json: &Json, value_of: &impl Fn(&Number) -> Value) -> Value {
        let inner = |json| self.json_with_numbers(json, value_of);
        match json {
            Json::String(text) => self.text(text).into(),
            Json::Array(items) => items.iter().map(inner).collect(),
            Json::Object(members) => dict(members.iter().map(|(key, value)| {
                let value = match value {
                    Json::String(name) if key == "name" => self.name(name).into(),
                    _ => inner(value),
                };
                (Value::from(self.key(key)), value)
            })),
            Json::Number(number) => value_of(number),
            scalar => Serde(scalar).into(),
        }
    }

    /// A tool as a template sees it.
    pub(crate) fn tool(&self, tool: &Json) -> Value {
        let Some(cache) = &self.known_tools else {
            return self.json(tool);
        };
        let GuardedTool { value, has_breaks } = cache.tool(tool, self.spellings.is_some(), || {
            let own_guard = Self::new(self.spellings.clone());
            GuardedTool {
                value: own_guard.json(tool),
                has_breaks: own_guard.has_broken(),
            }
        });
        self.has_broken.fetch_or(has_breaks, Relaxed);
        value
    }

    /// Decodes JSON text that has been guarded, and guards it afresh, since its escapes may have hidden a token.
    pub(crate) fn decode_json(&self, text: &str) -> serde_json::Result<Value> {
        let text = if self.has_broken() {
            text.replace(BREAK, "").into()
        } else {
            Cow::from(text)
        };
        serde_json::from_str(&text).map(|json| self.parsed_json(&json, &text))
    }

    /// The key of a JSON object.
    fn key<'t>(&self, key: &'t str) -> Cow<'t, str> {
        if KEYWORDS.contains(&key) {
            key.into()
        } else {
            self.name(key)
        }
    }

    /// Puts a break after each of the characters at `starts`.
    fn break_after<'t>(&self, text: &'t str, mut starts: Vec<usize>) -> Cow<'t, str> {
        if starts.is_empty() {
            return text.into();
        }
        self.has_broken.store(true, Relaxed);
        starts.sort_unstable();
        starts.dedup();
        let mut broken = String::with_capacity(text.len() + starts.len() * BREAK.len());
        let mut copied = 0;
        for cut in starts
            .into_iter()
            .map(|start| text.ceil_char_boundary(start + 1))
        {
            broken.extend([&text[copied..cut], BREAK]);
            copied = cut;
        }
        (broken + &text[copied..]).into()
    }
}
