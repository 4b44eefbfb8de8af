//! Slips among the signs of arguments that are written with brackets: JSON, Python, and bare keys (R9).
//!
//! Their readers come here at a gap between two values that they cannot read. What could have been meant there is a
//! spelling such as `, " {key} " :`, and the evidence is the schema: the keys that the object still lacks, and the
//! types of their values.

use serde_json::Value;

use super::schema::Types;
use super::writer::CompactWriter;
use crate::cursor::{Cursor, Wait};
use crate::format::matcher::Matcher;
use crate::format::roles::Roles;
use crate::slips::{Readings, SlipReading, SlipSearch, SpelledPattern, garbled_quotes, markup_at};
use crate::{Mend, limits};

pub(super) const QUOTED_KEY: &str = "\" {key} \" :";

/// What a reader was waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    /// The bracket that opens the arguments.
    Start,
    /// A key, after a bracket or a comma.
    Key,
    /// A value. A string that has lost its opening quote can be read only if it is clear where it begins.
    Value { is_start_clear: bool },
    /// A comma or a closing bracket.
    Separator,
}

/// How the innermost bracket and its entries are written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Signs<'s> {
    pub(super) opener: char,
    pub(super) closer: char,
    /// The pattern of a key and the sign after it.
    pub(super) key: &'static str,
    /// The marker around strings, where that is no quote.
    pub(super) string_marker: Option<&'s Matcher>,
}

/// What was meant at a gap. The reader writes it, and goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Meant {
    /// An entry with this key, after the bracket or comma that was due.
    Member(String),
    /// The next entry of an array.
    Item,
    /// The value that was due.
    Value,
    /// A string that begins here, and that this quote ends, or else the string marker.
    String(Option<u8>),
    /// The closing bracket, which at the start makes the arguments empty.
    Close,
}

pub(super) struct Repair<'a> {
    pub(super) meant: Meant,
    pub(super) mend: Mend,
    pub(super) after: Cursor<'a>,
}

/// Where in the arguments a gap is.
pub(super) struct GapSite<'s> {
    pub(super) signs: Signs<'s>,
    pub(super) writer: &'s CompactWriter,
    pub(super) schema: &'s Value,
}

impl GapSite<'_> {
    /// The one reading of the text at `input`, if it has just one.
    #[cold]
    pub(super) fn repair<'a>(
        &self,
        gap: Gap,
        input: Cursor<'a>,
    ) -> Result<Option<Repair<'a>>, Wait> {
        let Signs {
            opener,
            closer,
            key,
            ..
        } = self.signs;
        let mut readings = Readings::default();
        match gap {
            Gap::Start => {
                self.add_members(&format!("{opener} {key}"), input, &mut readings)?;
                self.add_close(&format!("{opener} {closer}"), input, &mut readings)?;
            }
            Gap::Key => {
                self.add_members(key, input, &mut readings)?;
                self.add_close(&closer.to_string(), input, &mut readings)?;
            }
            Gap::Separator if self.is_doubtful_quote(input)? => {}
            Gap::Separator => {
                if self.writer.in_array() {
                    self.add_item(input, &mut readings)?;
                } else {
                    self.add_members(&format!(", {key}"), input, &mut readings)?;
                }
                self.add_close(&closer.to_string(), input, &mut readings)?;
            }
            Gap::Value { is_start_clear } => return self.repair_value(is_start_clear, input),
        }
        Ok(readings.if_unique().and_then(|(reading, meant)| {
            Some(Repair {
                meant,
                mend: reading.mend()?,
                after: reading.after,
            })
        }))
    }

    /// Whether the arguments begin soon after the marker or sign here, and before any other call does.
    pub(super) fn start_is_yet_to_come(&self, mut input: Cursor) -> Result<bool, Wait> {
        let keys = self.writer.lacking_keys(self.schema);
        let start = SpelledPattern::new(&format!("{} {}", self.signs.opener, self.signs.key));
        let limit = input.at + limits::SLIP / 4;
        input.at = input.marker()?.map_or(input.at, |hit| hit.end);
        while !keys.is_empty()
            && input.at < limit
            && let Some(byte) = input.peek()?
        {
            if char::from(byte) == self.signs.opener {
                let readings = SlipSearch::among(&keys).readings(&start, input)?;
                return Ok(readings.iter().any(|reading| reading.slip.is_none()));
            }
            if input.is_at(Roles::OPENER | Roles::MESSAGE_START)? || input.is_at_offered_name()? {
                break;
            }
            input.take_char();
        }
        Ok(false)
    }

    /// In `['a, '']` the last quote looks stray, but the slip is earlier, and its text has been sent.
    fn is_doubtful_quote(&self, input: Cursor) -> Result<bool, Wait> {
        if self.signs.key == QUOTED_KEY && !self.writer.in_array() {
            return Ok(false);
        }
        let Some((_, after)) = self.past_quote(input)? else {
            return Ok(false);
        };
        Ok(matches!(
            after.past_gap()?.peek()?,
            None | Some(b',' | b')' | b']' | b'}')
        ))
    }

    fn add_members<'a>(
        &self,
        pattern: &str,
        input: Cursor<'a>,
        readings: &mut Readings<'a, Meant>,
    ) -> Result<(), Wait> {
        let keys = self.writer.lacking_keys(self.schema);
        for mut reading in
            SlipSearch::among(&keys).readings(&SpelledPattern::new(pattern), input)?
        {
            reading.after = past_space(reading.after)?;
            let types = self.writer.types_of_next(reading.word, self.schema);
            if reading.slip.is_some() && self.begins_value(types, reading.after)? {
                let key = reading.word.to_owned();
                readings.add(reading, Meant::Member(key));
            }
        }
        Ok(())
    }

    fn add_item<'a>(
        &self,
        input: Cursor<'a>,
        readings: &mut Readings<'a, Meant>,
    ) -> Result<(), Wait> {
        let types = self.writer.types_of_next("", self.schema);
        for mut reading in SlipSearch::WORDLESS.readings(&SpelledPattern::new(","), input)? {
            reading.after = past_space(reading.after)?;
            if reading.slip.is_some() && self.begins_value(types, reading.after)? {
                readings.add(reading, Meant::Item);
            }
        }
        Ok(())
    }

    fn add_close<'a>(
        &self,
        pattern: &str,
        input: Cursor<'a>,
        readings: &mut Readings<'a, Meant>,
    ) -> Result<(), Wait> {
        for reading in SlipSearch::WORDLESS.readings(&SpelledPattern::new(pattern), input)? {
            if self.closes(&reading, input)? {
                readings.add(reading, Meant::Close);
            }
        }
        Ok(())
    }

    /// A closing bracket is believed if it is there, or if it is the last and the list of calls ends in its place.
    fn closes(&self, reading: &SlipReading, start: Cursor) -> Result<bool, Wait> {
        let text = start.tape.slice(start.at..reading.after.at);
        if text.ends_with(self.signs.closer) {
            // In `}{"a": 1}` the arguments have yet to begin.
            let is_too_soon = self.writer.depth() == 0 && { reading.after }
                .eat(&self.signs.opener.to_string())?;
            return Ok(reading.slip.is_some() && !is_too_soon);
        }
        let mut next = reading.after;
        if self.writer.depth() > 1
            || reading.mend() != Some(Mend::MissingSyntax)
            || !next.eat("]")?
        {
            return Ok(false);
        }
        Ok(!matches!(
            next.past_gap()?.peek()?,
            Some(b',' | b')' | b']' | b'}')
        ))
    }

    /// Before a value there may be a stray marker or sign, and a string may have lost its opening quote.
    fn repair_value<'a>(
        &self,
        is_start_clear: bool,
        input: Cursor<'a>,
    ) -> Result<Option<Repair<'a>>, Wait> {
        let garbled = garbled_quotes(input)?;
        if self.signs.string_marker.is_some() && !garbled.is_empty() {
            let repair = |(reading, ()): (SlipReading<'a>, ())| Repair {
                meant: Meant::String(None),
                mend: Mend::MisspelledSyntax,
                after: reading.after,
            };
            return Ok(garbled.if_unique().map(repair));
        }
        let types = self.writer.types(self.schema);
        let past_stray = match (markup_at(input, "")?, input.peek()?) {
            (Some(after), _) => Some(past_space(after)?),
            (None, Some(byte)) if b",:;=<>)]}".contains(&byte) => {
                Some(past_space(input.moved_to(input.at + 1))?)
            }
            _ => None,
        };
        let mut repairs = Vec::new();
        if let Some(after) = past_stray
            && self.begins_value(types, after)?
        {
            repairs.push(Repair {
                meant: Meant::Value,
                mend: Mend::StraySyntax,
                after,
            });
        }
        if types.has(Types::STRING)
            && let Some(quote) = self.unopened_string(input)?
        {
            if !is_start_clear {
                return Ok(None);
            }
            let (mend, after) = match markup_at(input, "")? {
                Some(after) => (Mend::ReplacedSyntax, after),
                None => (Mend::MissingSyntax, input),
            };
            repairs.push(Repair {
                meant: Meant::String(quote),
                mend,
                after,
            });
        }
        Ok(repairs.pop().filter(|_| repairs.is_empty()))
    }

    /// If the text here is a string that only ends in a quote: that quote, or `None` for the string marker.
    fn unopened_string(&self, mut input: Cursor) -> Result<Option<Option<u8>>, Wait> {
        let limit = input.at + limits::SLIP;
        let mut last = "";
        while input.at < limit && input.peek()?.is_some() {
            if let Some((quote, after)) = self.past_quote(input)? {
                // After a key's sign, a quote more likely opens the next value.
                if !matches!(last, ":" | "=") && self.ends_value(after)? {
                    return Ok(Some(quote));
                }
                // An apostrophe may be part of the string.
                if quote != Some(b'\'') {
                    break;
                }
            }
            last = input.take_char();
            if last == "\\" && self.signs.string_marker.is_none() && input.peek()?.is_some() {
                input.take_char();
            }
        }
        Ok(None)
    }

    /// Whether the bracket closes here, or its next entry begins.
    fn ends_value(&self, input: Cursor) -> Result<bool, Wait> {
        let mut next = past_space(input)?;
        if next.eat(&self.signs.closer.to_string())? {
            return Ok(true);
        }
        if self.writer.in_array() {
            return next.eat(",");
        }
        let keys = self.writer.lacking_keys(self.schema);
        let member = SpelledPattern::new(&format!(", {}", self.signs.key));
        let readings = SlipSearch::among(&keys).readings(&member, next)?;
        Ok(readings.iter().any(|reading| reading.slip.is_none()))
    }

    fn past_quote<'a>(&self, input: Cursor<'a>) -> Result<Option<(Option<u8>, Cursor<'a>)>, Wait> {
        Ok(match (self.signs.string_marker, input.peek()?) {
            (Some(marker), _) => input.matches(marker)?.map(|found| (None, found.after)),
            (None, quote @ Some(b'"' | b'\'')) => Some((quote, input.moved_to(input.at + 1))),
            _ => None,
        })
    }

    /// Whether a value of one of these types begins here.
    fn begins_value(&self, types: Types, input: Cursor) -> Result<bool, Wait> {
        let begun = match input.peek()? {
            _ if self.past_quote(input)?.is_some() => Types::STRING,
            _ if input.is_at(Roles::ENDS_CALL)? => Types::UNKNOWN,
            Some(b'{') => Types::OBJECT,
            Some(b'[' | b'(') => Types::ARRAY,
            Some(b'-' | b'0'..=b'9') => Types::NUMBER,
            _ if input.is_at_any(["true", "false", "True", "False"].into_iter())? => Types::BOOLEAN,
            _ if input.is_at_any(["null", "None"].into_iter())? => Types::NULL,
            _ => Types::UNKNOWN,
        };
        Ok(types.or_else(Types::ANY).has(begun))
    }
}

fn past_space(input: Cursor) -> Result<Cursor, Wait> {
    input.past_bytes(limits::GAP, |byte| byte.is_ascii_whitespace())
}

/// Whether the arguments' signs go on after the marker here, which then is no end of the call.
pub(super) fn go_on_after_marker(input: Cursor) -> Result<bool, Wait> {
    let Some(hit) = input.marker()? else {
        return Ok(false);
    };
    let mut input = input.moved_to(hit.end);
    if matches!(input.peek()?, Some(b'"' | b'\''))
        || matches!(past_space(input)?.peek()?, Some(b',' | b':'))
    {
        return Ok(true);
    }
    // Whatever else follows a call closes only the brackets that it opens.
    let mut depth = 0;
    while input.at - hit.end < limits::SLIP / 4
        && let Some(byte) = input.peek()?
        && !input.is_at(Roles::ENDS_CALL)?
        && !input.is_at_offered_name()?
    {
        if let Some(inner) = input.marker()? {
            input.at = inner.end;
            continue;
        }
        match byte {
            b']' | b'}' if depth == 0 => return Ok(true),
            b']' | b'}' => depth -= 1,
            b'[' | b'{' => depth += 1,
            _ => {}
        }
        input.take_char();
    }
    Ok(false)
}
