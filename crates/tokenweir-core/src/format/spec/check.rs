//! The holes and markers that each key must have, and the line of a key that lacks them.

use toml::de::{DeTable, DeValue};

use super::{CallSpec, FormatSpec, MessageSpec, Patterns, ValueSyntax};
use crate::FormatError;
use crate::format::pattern::{Hole, PatternPart, leading_literal, parts};

/// A table of a format file.
#[derive(Clone, Copy)]
pub(in crate::format) enum SpecTable {
    Top,
    Messages,
    /// The `[[calls]]` table with this index.
    Calls(usize),
}

/// A [`FormatError`] that still has its key in place of its line.
pub(in crate::format) struct Mistake {
    table: SpecTable,
    key: &'static str,
    message: String,
}

impl Mistake {
    pub(in crate::format) fn in_source(self, source: &str) -> FormatError {
        FormatError::at(source, self.offset(source).unwrap_or(0), self.message)
    }

    fn offset(&self, source: &str) -> Option<usize> {
        let file = DeValue::Table(DeTable::parse(source).ok()?.into_inner());
        let table = match self.table {
            SpecTable::Top => &file,
            SpecTable::Messages => file.get("messages")?.get_ref(),
            SpecTable::Calls(index) => file.get("calls")?.get_ref().get(index)?.get_ref(),
        };
        Some(table.get(self.key)?.span().start)
    }
}

impl SpecTable {
    pub(in crate::format) fn mistake(
        self,
        key: &'static str,
        message: impl Into<String>,
    ) -> Mistake {
        Mistake {
            table: self,
            key,
            message: message.into(),
        }
    }

    /// Checks that each pattern has every `needed` hole, and no others but the `optional` ones.
    fn check_holes(
        self,
        key: &'static str,
        patterns: &Patterns,
        needed: &[Hole],
        optional: &[Hole],
    ) -> Result<(), Mistake> {
        let others = optional.iter().filter(|hole| !needed.contains(hole));
        let allowed = Vec::from_iter(needed.iter().chain(others).copied());
        for pattern in patterns {
            let problem = if pattern.trim().is_empty() {
                "has an empty pattern".to_owned()
            } else if let Some(stranger) = unknown_hole(pattern, &allowed) {
                format!("cannot have {stranger}; it takes {}", listed(&allowed))
            } else if let Some(missing) = needed.iter().find(|hole| !hole.is_in(pattern)) {
                format!("needs {}", missing.spelling())
            } else {
                continue;
            };
            return Err(self.mistake(key, format!("`{key}` {problem}")));
        }
        Ok(())
    }

    /// Checks that each pattern begins with text, and goes on with text after `hole`.
    fn check_enclosed(
        self,
        key: &'static str,
        patterns: &Patterns,
        hole: Hole,
    ) -> Result<(), Mistake> {
        let mut sides = patterns
            .iter()
            .flat_map(|pattern| <[_; 2]>::from(hole.split(pattern)));
        if sides.any(|side| leading_literal(side).is_empty()) {
            let hole = hole.spelling();
            let message = format!("`{key}` needs a marker at its start and one after {hole}");
            return Err(self.mistake(key, message));
        }
        Ok(())
    }
}

/// The first hole that is not allowed here, or that is misspelled. Any pattern may have a suffix.
fn unknown_hole<'a>(pattern: &'a str, allowed: &[Hole]) -> Option<&'a str> {
    parts(pattern).find_map(|part| match part {
        PatternPart::Hole(hole) if hole == Hole::Suffix || allowed.contains(&hole) => None,
        PatternPart::Hole(hole) => Some(hole.spelling()),
        PatternPart::Literal(literal) => misspelled_hole(literal),
    })
}

fn misspelled_hole(literal: &str) -> Option<&str> {
    literal.match_indices('{').find_map(|(start, _)| {
        let hole = literal[start..].split_inclusive('}').next()?;
        let word = hole[1..].strip_suffix('}')?;
        (!word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || c == '_'))
            .then_some(hole)
    })
}

fn listed(holes: &[Hole]) -> String {
    if holes.is_empty() {
        return "no holes".to_owned();
    }
    Vec::from_iter(holes.iter().map(|hole| hole.spelling())).join(", ")
}

impl FormatSpec {
    pub(super) fn check(&self) -> Result<(), Mistake> {
        use Hole::{Id, Index, Name, Text};
        let top = SpecTable::Top;
        top.check_holes("end_tokens", &self.end_tokens, &[], &[])?;
        top.check_holes("turn_tokens", &self.turn_tokens, &[], &[])?;
        top.check_holes("reasoning", &self.reasoning, &[Text], &[])?;
        top.check_holes("content", &self.content, &[Text], &[])?;
        top.check_holes("call_id", &self.call_id, &[], &[Name, Index, Id])?;
        let is_unclosed = |block: &String| Text.split(block).1.trim().is_empty();
        if let Some(messages) = &self.messages {
            messages.check()?;
        } else if self.reasoning.iter().any(is_unclosed) {
            return Err(top.mistake(
                "reasoning",
                "`reasoning` needs a closing marker after {text}",
            ));
        }
        for (index, calls) in self.calls.iter().enumerate() {
            let table = SpecTable::Calls(index);
            calls.check_layers(table)?;
            if self.messages.is_some() == calls.message.is_empty() {
                let message = "calls have a `message` exactly when the format has [messages]";
                return Err(table.mistake("call", message));
            }
            calls.check_arguments(table)?;
        }
        Ok(())
    }
}

impl MessageSpec {
    fn check(&self) -> Result<(), Mistake> {
        let table = SpecTable::Messages;
        table.check_holes("start", &self.start, &[], &[])?;
        table.check_holes("body", &self.body, &[], &[])?;
        table.check_holes("end", &self.end, &[], &[])?;
        table.check_holes("next", &self.next, &[], &[Hole::Name])?;
        table.check_holes("recipient", &self.recipient, &[], &[Hole::Name])?;
        if self.line_headers && !self.body.is_empty() {
            return Err(table.mistake("body", "with `line_headers`, no `body` ends a header"));
        }
        Ok(())
    }
}

impl CallSpec {
    fn check_layers(&self, table: SpecTable) -> Result<(), Mistake> {
        use Hole::{Arguments, Call, Calls, Id, Index, Name, Number};
        table.check_holes("message", &self.message, &[Call], &[Name])?;
        table.check_holes("section", &self.section, &[Calls], &[])?;
        table.check_holes("wrapper", &self.wrapper, &[Call], &[])?;
        let is_named_in_header = Name.is_in(self.message.or(""));
        let needed: &[Hole] = if is_named_in_header {
            &[Arguments]
        } else {
            &[Name, Arguments]
        };
        table.check_holes("call", &self.call, needed, &[Name, Id, Index, Number])?;
        table.check_holes("markers", &self.markers, &[], &[])?;
        if self.call.is_empty() {
            return Err(table.mistake("call", "`call` needs a pattern"));
        }
        Ok(())
    }

    fn check_arguments(&self, table: SpecTable) -> Result<(), Mistake> {
        use Hole::{IsString, Key, Text, Type, Value};
        table.check_holes("argument", &self.argument, &[Key, Value], &[Type, IsString])?;
        table.check_holes("quote", &self.quote, &[Text], &[])?;
        table.check_enclosed("argument", &self.argument, Value)?;
        table.check_enclosed("quote", &self.quote, Text)?;
        let has_key_first = |argument: &String| Key.is_in(Value.split(argument).0);
        if !self.argument.iter().all(has_key_first) {
            return Err(table.mistake("argument", "`argument` needs {key} before {value}"));
        }
        if self.syntax == ValueSyntax::BareKeys && self.quote.is_empty() {
            return Err(table.mistake("call", "the syntax `bare_keys` needs a `quote`"));
        }
        Ok(())
    }
}
