//! Where the reader of literals looks for slips, and how it writes what was meant (R9).

use serde_json::Value;

use super::dialect::{Delimiter, python_scalar};
use super::{LiteralDialect, LiteralReader, LiteralState};
use crate::Mend;
use crate::arguments::brackets::{Gap, GapSite, Meant, QUOTED_KEY, Repair, Signs};
use crate::arguments::json::WORDS;
use crate::arguments::schema::Types;
use crate::arguments::strings::Escapes;
use crate::arguments::{ArgumentDraft, MaybeEnd};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;

/// No number or boolean that a comma is sought after is longer.
const LONGEST_SCALAR: usize = 32;

impl LiteralReader {
    pub(in crate::arguments) fn begins_with_slip(
        &self,
        input: Cursor,
        schema: &Value,
    ) -> Result<bool, Wait> {
        Ok(self.find_repair(Gap::Start, input, schema)?.is_some())
    }

    /// Writes what was meant here and moves past it, if the text has a slip with one reading.
    #[cold]
    pub(super) fn repair(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<bool, Wait> {
        let gap = match self.state {
            LiteralState::Start => Gap::Start,
            LiteralState::FirstEntry | LiteralState::NextEntry if !self.writer.in_array() => {
                Gap::Key
            }
            LiteralState::Value => Gap::Value {
                is_start_clear: input.at <= self.value_due_at,
            },
            LiteralState::Separator | LiteralState::Word => Gap::Separator,
            _ => return Ok(false),
        };
        if !out.may_repair() || self.innermost().is_group {
            return Ok(false);
        }
        let Some(repair) = self.find_repair(gap, *input, schema)? else {
            return Ok(false);
        };
        match self.state {
            LiteralState::Start => self.open(self.signs(*input).opener as u8, out),
            LiteralState::Word => drop(self.end_word(schema, out)),
            _ => {}
        }
        match repair.meant {
            Meant::Member(key) => self.begin_entry(key, out),
            Meant::Item => self.begin_entry(String::new(), out),
            Meant::Value => {}
            Meant::String(None) => self.begin_string(Delimiter::Marker, schema, out),
            Meant::String(Some(quote)) => {
                let quote = if quote == b'"' { "\"" } else { "'" };
                self.begin_string(Delimiter::Quote(quote, Escapes::Python), schema, out);
            }
            Meant::Close => self.close(out),
        }
        out.mend_slip(repair.mend);
        input.at = repair.after.at;
        Ok(true)
    }

    pub(super) fn repair_or_break(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        let is_repaired = self.repair(input, schema, out)?;
        Ok((!is_repaired).then(|| self.broken()))
    }

    /// A word runs on into whatever follows it, so a slip is sought as soon as it is a whole number or boolean.
    pub(super) fn repair_after_word(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<bool, Wait> {
        let is_usual = |byte: u8| {
            byte.is_ascii_digit()
                || byte.is_ascii_whitespace()
                || b".,".contains(&byte)
                || byte == self.innermost().closer
        };
        let may_be_gap = input.peek()?.is_some_and(|byte| !is_usual(byte))
            && self.word.len() <= LONGEST_SCALAR
            && python_scalar(self.word.trim_ascii_end()).is_some();
        Ok(may_be_gap && self.repair(input, schema, out)?)
    }

    /// Whether a key that was read may have a stray sign in it.
    pub(super) fn is_suspect_key(&self, key: &str, schema: &Value) -> bool {
        key.contains(|c| ">;:=/|\\".contains(c)) && !self.writer.knows(key, schema)
    }

    /// Whether the value here, which has no quotes, is not plainly a number, a boolean or null.
    pub(super) fn is_suspect_word(
        &self,
        input: Cursor,
        schema: &Value,
        out: &ArgumentDraft,
    ) -> Result<bool, Wait> {
        let is_number = matches!(input.peek()?, Some(b'-' | b'0'..=b'9'));
        let is_scalar = is_number || input.is_at_any(WORDS.iter().map(|word| word.0))?;
        Ok(out.may_repair() && (!is_scalar || self.writer.types(schema) == Types::STRING))
    }

    /// The start of the string that was opened before `input`: after a second quote, if text follows that.
    pub(super) fn past_doubled_quote<'a>(
        &self,
        delimiter: Delimiter,
        input: Cursor<'a>,
        out: &mut ArgumentDraft,
    ) -> Result<Cursor<'a>, Wait> {
        if !out.may_repair()
            || !matches!(
                delimiter,
                Delimiter::Marker | Delimiter::Quote("'" | "\"", Escapes::Python)
            )
        {
            return Ok(input);
        }
        let Some((_, after)) = self
            .dialect
            .string_opener(input)?
            .filter(|second| second.0 == delimiter)
        else {
            return Ok(input);
        };
        let ends_value = |byte: u8| byte.is_ascii_whitespace() || b",)]}".contains(&byte);
        if after.peek()?.is_none_or(ends_value) || after.is_at(Roles::ENDS_CALL)? {
            // If the quote was doubled after all, the rest of the string will stand after the arguments.
            out.is_doubtful |=
                self.brackets.len() == 1 && after.peek()? == Some(self.innermost().closer);
            return Ok(input);
        }
        out.mend_slip(Mend::StraySyntax);
        Ok(after)
    }

    /// The spaces that the dialect writes between this sign and a value.
    pub(super) fn usual_space_after(&self, sign: u8) -> usize {
        let is_keyword = sign == b':' && self.innermost().closer == b')';
        usize::from(matches!(self.dialect, LiteralDialect::Python) && !is_keyword)
    }

    fn find_repair<'a>(
        &self,
        gap: Gap,
        input: Cursor<'a>,
        schema: &Value,
    ) -> Result<Option<Repair<'a>>, Wait> {
        GapSite {
            signs: self.signs(input),
            writer: &self.writer,
            schema,
        }
        .repair(gap, input)
    }

    fn signs(&self, input: Cursor) -> Signs<'_> {
        let is_python = matches!(self.dialect, LiteralDialect::Python);
        let has_keywords = is_python && input.syntax.object.is_none();
        let first_closer = if has_keywords { b')' } else { b'}' };
        let (opener, closer, key) = match self
            .brackets
            .last()
            .map_or(first_closer, |bracket| bracket.closer)
        {
            b')' => ('(', ')', "{key} ="),
            b']' => ('[', ']', ""),
            _ if is_python => ('{', '}', QUOTED_KEY),
            _ => ('{', '}', "{key} :"),
        };
        Signs {
            opener,
            closer,
            key,
            string_marker: self.dialect.string_marker(),
        }
    }
}
