//! A format file in the making, whose parts can come from different places.

use std::fmt::{self, Write};

use serde::{Deserialize, Deserializer};
use tokenweir_core::{Format, FormatError};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Draft {
    pub(super) name: String,
    pub(super) end_tokens: Patterns,
    pub(super) turn_tokens: Patterns,
    pub(super) reasoning: Patterns,
    pub(super) content: Patterns,
    pub(super) call_id: Patterns,
    pub(super) messages: Option<Messages>,
    pub(super) calls: Vec<Calls>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Messages {
    pub(super) start: Patterns,
    pub(super) body: Patterns,
    pub(super) end: Patterns,
    pub(super) next: Patterns,
    pub(super) recipient: Patterns,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Calls {
    pub(super) message: Patterns,
    pub(super) section: Patterns,
    pub(super) wrapper: Patterns,
    pub(super) call: Patterns,
    pub(super) between: Patterns,
    pub(super) syntax: Patterns,
    pub(super) argument: Patterns,
    pub(super) quote: Patterns,
    pub(super) item: Patterns,
    pub(super) markers: Patterns,
}

/// A key's value: no string, one, or several.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Patterns(Vec<String>);

impl Draft {
    /// Takes apart the source of a [`Format`].
    pub(super) fn parse(source: &str) -> Self {
        toml::from_str(source).expect("a format's source is a format file")
    }

    pub(super) fn compile(&self) -> Result<Format, FormatError> {
        Format::parse(&self.to_string())
    }

    /// The patterns that a model's output is read by, which leaves out the tokens around a turn.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &String> {
        let messages = self.messages.iter().flat_map(|m| [&m.start, &m.body]);
        let calls = self.calls.iter().flat_map(Calls::layers);
        [&self.reasoning, &self.content]
            .into_iter()
            .chain(messages)
            .chain(calls)
            .flat_map(|patterns| patterns.iter())
    }
}

impl Calls {
    /// The keys that hold markup, from the outermost in.
    pub(super) fn layers(&self) -> [&Patterns; 6] {
        [
            &self.message,
            &self.section,
            &self.wrapper,
            &self.call,
            &self.argument,
            &self.quote,
        ]
    }
}

impl Patterns {
    /// This pattern, unless it is empty or only a hole with whitespace around it.
    pub(super) fn unless_bare(pattern: String, hole: &str) -> Self {
        if pattern.trim() == hole {
            Self::default()
        } else {
            pattern.into()
        }
    }

    pub(super) fn add(&mut self, pattern: impl Into<String>) {
        let pattern = pattern.into();
        if !pattern.is_empty() && !self.0.contains(&pattern) {
            self.0.push(pattern);
        }
    }

    pub(super) fn has(&self, pattern: &str) -> bool {
        self.0.iter().any(|own| own == pattern)
    }
}

impl From<String> for Patterns {
    fn from(pattern: String) -> Self {
        Self::from_iter([pattern])
    }
}

impl From<&str> for Patterns {
    fn from(pattern: &str) -> Self {
        Self::from_iter([pattern])
    }
}

impl<S: Into<String>> FromIterator<S> for Patterns {
    fn from_iter<I: IntoIterator<Item = S>>(patterns: I) -> Self {
        let mut all = Self::default();
        patterns.into_iter().for_each(|pattern| all.add(pattern));
        all
    }
}

impl std::ops::Deref for Patterns {
    type Target = Vec<String>;

    fn deref(&self) -> &Vec<String> {
        &self.0
    }
}

impl std::ops::DerefMut for Patterns {
    fn deref_mut(&mut self) -> &mut Vec<String> {
        &mut self.0
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum OneOrMany {
            One(String),
            Many(Vec<String>),
        }
        Ok(match OneOrMany::deserialize(deserializer)? {
            OneOrMany::One(pattern) => pattern.into(),
            OneOrMany::Many(patterns) => Self::from_iter(patterns),
        })
    }
}

/// The file's text. The `toml` crate would spread a pattern over several lines, which hides its whitespace.
impl fmt::Display for Draft {
    fn fmt(&self, file: &mut fmt::Formatter) -> fmt::Result {
        writeln!(file, "name = {}", quoted(&self.name))?;
        let Self {
            end_tokens,
            turn_tokens,
            reasoning,
            content,
            call_id,
            ..
        } = self;
        let keys = [
            "end_tokens",
            "turn_tokens",
            "reasoning",
            "content",
            "call_id",
        ];
        write_keys(
            file,
            keys,
            [end_tokens, turn_tokens, reasoning, content, call_id],
        )?;
        if let Some(Messages {
            start,
            body,
            end,
            next,
            recipient,
        }) = &self.messages
        {
            file.write_str("\n[messages]\n")?;
            write_keys(
                file,
                ["start", "body", "end", "next", "recipient"],
                [start, body, end, next, recipient],
            )?;
        }
        for calls in &self.calls {
            file.write_str("\n[[calls]]\n")?;
            write_keys(
                file,
                ["message", "section", "wrapper", "call", "argument", "quote"],
                calls.layers(),
            )?;
            let Calls {
                between,
                syntax,
                item,
                markers,
                ..
            } = calls;
            write_keys(
                file,
                ["between", "syntax", "item", "markers"],
                [between, syntax, item, markers],
            )?;
        }
        Ok(())
    }
}

fn write_keys<const N: usize>(
    file: &mut impl Write,
    keys: [&str; N],
    values: [&Patterns; N],
) -> fmt::Result {
    keys.into_iter()
        .zip(values)
        .try_for_each(|(key, patterns)| match &patterns[..] {
            [] => Ok(()),
            [only] => writeln!(file, "{key} = {}", quoted(only)),
            several => writeln!(
                file,
                "{key} = [{}]",
                Vec::from_iter(several.iter().map(|text| quoted(text))).join(", ")
            ),
        })
}

fn quoted(text: &str) -> String {
    let is_literal = text.contains('"') && !text.contains(|c: char| c == '\'' || c.is_control());
    if is_literal {
        format!("'{text}'")
    } else {
        serde_json::Value::from(text).to_string()
    }
}
