//! The keys of a format file. Decoding, writing, grammars and detection all start from this one type.
//!
//! It is shared with the other crates of tokenweir, but is no part of the promised interface.

mod check;
mod patterns;
mod text;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::pattern::{Hole, is_marker, split_at_hole};
pub(super) use check::{Mistake, SpecTable};
pub use patterns::Patterns;

use super::pattern::OLD_HOLES;
use crate::{Format, FormatError};

/// A format file. Its [`Display`](std::fmt::Display) is the file's text.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FormatSpec {
    pub name: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub end_tokens: Patterns,
    #[serde(default)]
    pub turn_tokens: Patterns,
    #[serde(default)]
    pub reasoning: Patterns,
    #[serde(default)]
    pub content: Patterns,
    #[serde(default)]
    pub call_id: Patterns,
    pub messages: Option<MessageSpec>,
    #[serde(default)]
    pub calls: Vec<CallSpec>,
}

/// How a turn is cut into messages with headers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MessageSpec {
    pub start: Patterns,
    #[serde(default)]
    pub body: Patterns,
    /// A header is one word on a line of its own, and no `body` ends it.
    #[serde(default)]
    pub line_headers: bool,
    #[serde(default)]
    pub end: Patterns,
    #[serde(default)]
    pub next: Patterns,
    pub recipient: Patterns,
}

/// One way to write calls, from the outermost pattern to the innermost.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CallSpec {
    #[serde(default)]
    pub message: Patterns,
    #[serde(default)]
    pub section: Patterns,
    #[serde(default)]
    pub wrapper: Patterns,
    pub call: Patterns,
    #[serde(default)]
    pub argument: Patterns,
    #[serde(default)]
    pub quote: Patterns,
    #[serde(default)]
    pub between: String,
    #[serde(default, skip_serializing_if = "ValueSyntax::is_json")]
    pub syntax: ValueSyntax,
    /// Objects and arrays nest as tags, and each entry of an array has this key.
    #[serde(alias = "item")]
    pub nested_item_key: Option<String>,
    #[serde(default)]
    pub markers: Patterns,
}

/// How `{arguments}` is written when there is no `argument` pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueSyntax {
    #[default]
    Json,
    Python,
    BareKeys,
}

impl ValueSyntax {
    fn is_json(&self) -> bool {
        *self == Self::Json
    }
}

/// How a call's arguments are written, which several keys decide together.
#[derive(Clone, Copy, Debug)]
pub enum ArgumentStyle<'a> {
    Json,
    /// Python's literals, as `(k=v)` with `keywords` and else as a dict.
    Python {
        keywords: bool,
    },
    BareKeys {
        quote: &'a str,
    },
    Tags {
        argument: &'a str,
        quote: Option<&'a str>,
        nested_item_key: Option<&'a str>,
    },
}

impl FormatSpec {
    /// A format with this name and no markers.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub(super) fn parse(source: &str) -> Result<Self, FormatError> {
        let mut spec: Self = toml::from_str(source).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            FormatError::at(source, at, error.message().to_owned())
        })?;
        spec.renew_old_spellings();
        spec.check().map_err(|mistake| mistake.in_source(source))?;
        Ok(spec)
    }

    fn renew_old_spellings(&mut self) {
        for (old, hole) in OLD_HOLES {
            self.replace(old, hole.spelling());
        }
        if let Some(messages) = &mut self.messages {
            messages.line_headers |= messages.body.is_empty();
        }
    }

    /// The format that this file describes.
    pub fn compile(&self) -> Result<Format, FormatError> {
        Format::parse(&self.to_string())
    }

    /// The same file for a checkpoint whose markers have this suffix.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let mut spec = self.clone();
        spec.replace(Hole::Suffix.spelling(), suffix);
        spec
    }

    /// The text that leads up to each suffix, from the start of its tag: `<think`.
    pub fn suffix_stems(&self) -> impl Iterator<Item = &str> {
        let tokens = self.end_tokens.iter().chain(&self.turn_tokens);
        tokens.chain(self.markup()).flat_map(|pattern| {
            let suffixes = pattern.match_indices(Hole::Suffix.spelling());
            suffixes.filter_map(|(at, _)| {
                let since_hole = pattern[..at].rsplit('}').next()?.trim_start();
                let stem = &since_hole[since_hole.rfind('<').unwrap_or(0)..];
                (!stem.is_empty()).then_some(stem)
            })
        })
    }

    /// Replaces text in every pattern. No key is skipped with `..`, so that a new one cannot be forgotten here.
    fn replace(&mut self, old: &str, new: &str) {
        let Self {
            name: _,
            aliases: _,
            end_tokens,
            turn_tokens,
            reasoning,
            content,
            call_id,
            messages,
            calls,
        } = self;
        let mut keys = vec![end_tokens, turn_tokens, reasoning, content, call_id];
        if let Some(MessageSpec {
            start,
            body,
            line_headers: _,
            end,
            next,
            recipient,
        }) = messages
        {
            keys.extend([start, body, end, next, recipient]);
        }
        for CallSpec {
            message,
            section,
            wrapper,
            call,
            argument,
            quote,
            between: _,
            syntax: _,
            nested_item_key: _,
            markers,
        } in calls
        {
            keys.extend([message, section, wrapper, call, argument, quote, markers]);
        }
        for pattern in keys.into_iter().flat_map(|patterns| patterns.iter_mut()) {
            *pattern = pattern.replace(old, new);
        }
    }

    /// The patterns that the model writes within its turn.
    pub fn markup(&self) -> impl Iterator<Item = &String> {
        let headers = self.messages.iter().flat_map(|m| [&m.start, &m.body]);
        let calls = self.calls.iter().flat_map(CallSpec::layers);
        let blocks = [&self.reasoning, &self.content];
        blocks.into_iter().chain(headers).chain(calls).flatten()
    }

    /// Whether `token` is part of any pattern that the decoder looks for within a turn.
    pub(crate) fn spells(&self, token: &str) -> bool {
        let messages = self.messages.iter();
        let edges = messages.flat_map(|m| [&m.end, &m.next, &m.recipient]);
        let mut patterns = self.markup().chain(edges.flatten());
        patterns.any(|pattern| pattern.contains(token))
    }

    /// What is written to begin a message, if a turn is cut into messages.
    pub fn message_start(&self) -> Option<&str> {
        self.messages.as_ref()?.start.written()
    }
}

impl CallSpec {
    /// The keys that hold markup, from the outermost in.
    pub fn layers(&self) -> [&Patterns; 6] {
        [
            &self.message,
            &self.section,
            &self.wrapper,
            &self.call,
            &self.argument,
            &self.quote,
        ]
    }

    pub fn argument_style(&self) -> ArgumentStyle<'_> {
        let quote = self.quote.written();
        match (self.argument.written(), self.syntax) {
            (Some(argument), _) => ArgumentStyle::Tags {
                argument,
                quote,
                nested_item_key: self.nested_item_key.as_deref(),
            },
            (None, ValueSyntax::Json) => ArgumentStyle::Json,
            (None, ValueSyntax::Python) => ArgumentStyle::Python {
                keywords: self.call.or("").ends_with("{name}{arguments}"),
            },
            (None, ValueSyntax::BareKeys) => ArgumentStyle::BareKeys {
                quote: quote.unwrap_or_default(),
            },
        }
    }

    /// A tool's name as `call`, one of this table's patterns, has it: escaped in an object, and else as it is.
    pub fn spell_name(&self, call: &str, name: &str) -> String {
        if self.object_in(call).is_none() {
            return name.to_owned();
        }
        let json = Value::from(name).to_string();
        let escaped = &json[1..json.len() - 1];
        if Hole::Name.split(call).0.ends_with('\'') {
            escaped.replace("\\\"", "\"").replace('\'', "\\'")
        } else {
            escaped.to_owned()
        }
    }
}

/// What `{type}` says of a value.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
