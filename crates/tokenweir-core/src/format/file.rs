//! A format file as written: its keys, and the holes that each may have.

use std::fmt;
use std::ops::{Deref, Range};

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, value::SeqAccessDeserializer};
use toml::Spanned;

use super::pattern::{Hole, Part, parts};

/// A mistake in a format file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct FormatError {
    line: usize,
    message: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) aliases: Vec<String>,
    #[serde(default)]
    pub(crate) end_tokens: Patterns,
    #[serde(default)]
    pub(crate) turn_tokens: Patterns,
    #[serde(default)]
    pub(crate) reasoning: Patterns,
    #[serde(default)]
    pub(crate) content: Patterns,
    #[serde(default)]
    pub(crate) call_id: Patterns,
    pub(crate) messages: Option<Messages>,
    #[serde(default)]
    pub(crate) calls: Vec<Calls>,
}

/// How a turn is cut into messages with headers.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Messages {
    pub(crate) start: Patterns,
    #[serde(default)]
    pub(crate) body: Patterns,
    #[serde(default)]
    pub(crate) end: Patterns,
    #[serde(default)]
    pub(crate) next: Patterns,
    pub(crate) recipient: Patterns,
}

/// One way to write calls, from the outermost pattern to the innermost.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Calls {
    #[serde(default)]
    pub(crate) message: Patterns,
    #[serde(default)]
    pub(crate) section: Patterns,
    #[serde(default)]
    pub(crate) wrapper: Patterns,
    pub(crate) call: Patterns,
    #[serde(default)]
    pub(crate) between: String,
    #[serde(default)]
    pub(crate) syntax: ValueSyntax,
    #[serde(default)]
    pub(crate) argument: Patterns,
    #[serde(default)]
    pub(crate) quote: Patterns,
    pub(crate) item: Option<String>,
    #[serde(default)]
    pub(crate) markers: Patterns,
}

/// How `{arguments}` is written when there is no `argument` pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ValueSyntax {
    #[default]
    Json,
    Python,
    BareKeys,
}

/// One pattern or a list of them. All are read, and the first is the one written.
#[derive(Debug, Default)]
pub(crate) struct Patterns {
    list: Vec<String>,
    span: Range<usize>,
}

impl Patterns {
    /// The pattern to write by, or `fallback` if the key is absent.
    pub(crate) fn or<'a>(&'a self, fallback: &'a str) -> &'a str {
        self.list.first().map_or(fallback, String::as_str)
    }

    pub(super) fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake {
            at: self.span.start,
            message: message.into(),
        }
    }

    /// Checks that each pattern has every `needed` hole, and no others but the `optional` ones.
    fn check(&self, key: &str, needed: &[Hole], optional: &[Hole]) -> Result<(), Mistake> {
        for pattern in &self.list {
            if pattern.trim().is_empty() {
                return Err(self.mistake(format!("`{key}` has an empty pattern")));
            }
            let stranger = parts(pattern).find_map(|part| match part {
                Part::Hole(hole)
                    if hole == Hole::Suffix
                        || needed.contains(&hole)
                        || optional.contains(&hole) =>
                {
                    None
                }
                Part::Hole(hole) => Some(hole.spelling()),
                Part::Literal(literal) => misspelled_hole(literal),
            });
            if let Some(stranger) = stranger {
                let known: Vec<_> = needed
                    .iter()
                    .chain(optional)
                    .map(|hole| hole.spelling())
                    .collect();
                let known = if known.is_empty() {
                    "no holes".to_owned()
                } else {
                    known.join(", ")
                };
                return Err(
                    self.mistake(format!("`{key}` cannot have {stranger}; it takes {known}"))
                );
            }
            if let Some(missing) = needed.iter().find(|hole| !hole.is_in(pattern)) {
                return Err(self.mistake(format!("`{key}` needs {}", missing.spelling())));
            }
        }
        Ok(())
    }
}

fn misspelled_hole(literal: &str) -> Option<&str> {
    literal.match_indices('{').find_map(|(start, _)| {
        let hole = literal[start..].split_inclusive('}').next()?;
        let word = hole[1..].strip_suffix('}')?;
        (!word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || c == '_'))
            .then_some(hole)
    })
}

impl Deref for Patterns {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.list
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<OneOrMany>::deserialize(deserializer)?;
        Ok(Self {
            span: spanned.span(),
            list: spanned.into_inner().0,
        })
    }
}

/// Written out, since an untagged enum would hide what was expected from the error.
struct OneOrMany(Vec<String>);

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for OneOrMany {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a list of strings")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }
}

/// A [`FormatError`] that still has a byte offset in place of its line.
pub(super) struct Mistake {
    at: usize,
    message: String,
}

impl Mistake {
    pub(super) fn in_source(self, source: &str) -> FormatError {
        let line = 1 + source
            .bytes()
            .take(self.at)
            .filter(|&byte| byte == b'\n')
            .count();
        FormatError {
            line,
            message: self.message,
        }
    }
}

impl File {
    pub(super) fn parse(source: &str) -> Result<Self, Mistake> {
        let file: Self = toml::from_str(source).map_err(|error| Mistake {
            at: error.span().map_or(0, |span| span.start),
            message: error.message().to_owned(),
        })?;
        file.check()?;
        Ok(file)
    }

    /// Whether `token` is part of any pattern.
    pub(crate) fn spells(&self, token: &str) -> bool {
        let messages = self
            .messages
            .iter()
            .flat_map(|m| [&m.start, &m.body, &m.end, &m.next, &m.recipient]);
        let calls = self.calls.iter().flat_map(|c| {
            [
                &c.message,
                &c.section,
                &c.wrapper,
                &c.call,
                &c.argument,
                &c.quote,
            ]
        });
        let keys = [&self.reasoning, &self.content]
            .into_iter()
            .chain(messages)
            .chain(calls);
        keys.flat_map(|patterns| patterns.iter())
            .any(|pattern| pattern.contains(token))
    }

    fn check(&self) -> Result<(), Mistake> {
        self.end_tokens.check("end_tokens", &[], &[])?;
        self.turn_tokens.check("turn_tokens", &[], &[])?;
        self.reasoning.check("reasoning", &[Hole::Text], &[])?;
        self.content.check("content", &[Hole::Text], &[])?;
        self.call_id
            .check("call_id", &[], &[Hole::Name, Hole::Index, Hole::Id])?;
        if let Some(messages) = &self.messages {
            messages.start.check("start", &[], &[])?;
            messages.body.check("body", &[], &[])?;
            messages.end.check("end", &[], &[])?;
            messages.next.check("next", &[], &[Hole::Name])?;
            messages.recipient.check("recipient", &[], &[Hole::Name])?;
        } else if self
            .reasoning
            .iter()
            .any(|pattern| Hole::Text.split(pattern).1.trim().is_empty())
        {
            return Err(self
                .reasoning
                .mistake("`reasoning` needs a closing marker after {text}"));
        }
        self.calls
            .iter()
            .try_for_each(|calls| calls.check(self.messages.is_some()))
    }
}

impl Calls {
    fn check(&self, has_messages: bool) -> Result<(), Mistake> {
        use Hole::{Arguments, Call, Id, Index, IsString, Key, Name, Number, Text, Type, Value};
        self.message.check("message", &[Call], &[Name])?;
        self.section.check("section", &[Hole::Calls], &[])?;
        self.wrapper.check("wrapper", &[Call], &[])?;
        let needed: &[Hole] = if Name.is_in(self.message.or("")) {
            &[Arguments]
        } else {
            &[Name, Arguments]
        };
        self.call
            .check("call", needed, &[Name, Id, Index, Number])?;
        self.argument
            .check("argument", &[Key, Value], &[Type, IsString])?;
        self.quote.check("quote", &[Text], &[])?;
        self.markers.check("markers", &[], &[])?;
        if self.call.is_empty() {
            return Err(self.call.mistake("`call` needs a pattern"));
        }
        if has_messages == self.message.is_empty() {
            return Err(self
                .call
                .mistake("calls have a `message` exactly when the format has [messages]"));
        }
        for (key, patterns, hole) in [
            ("argument", &self.argument, Value),
            ("quote", &self.quote, Text),
        ] {
            let is_marked =
                |side: &str| matches!(parts(side.trim()).next(), Some(Part::Literal(_)));
            if patterns
                .iter()
                .map(|pattern| hole.split(pattern))
                .any(|(open, close)| !is_marked(open) || !is_marked(close))
            {
                return Err(patterns.mistake(format!(
                    "`{key}` needs a marker at its start and one after {}",
                    hole.spelling()
                )));
            }
        }
        if self
            .argument
            .iter()
            .any(|pattern| !Key.is_in(Value.split(pattern).0))
        {
            return Err(self
                .argument
                .mistake("`argument` needs {key} before {value}"));
        }
        if self.syntax == ValueSyntax::BareKeys && self.quote.is_empty() {
            return Err(self.call.mistake("the syntax `bare_keys` needs a `quote`"));
        }
        Ok(())
    }
}
