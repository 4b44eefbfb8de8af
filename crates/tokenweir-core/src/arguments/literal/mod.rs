//! Arguments written with brackets and bare keys: Python's `(k='v', n=[1])`, and `{k:«v»,n:[1]}` where «» is a marker.
//!
//! The reader has one function for each state:
//!
//! ```text
//!          ┌────────────────────── , ───────────────────────┐
//!          ▼                                                │
//! Start ─► Entry ── key ──► Value ─┬─► Word ─────┬─► Separator ── last bracket ──► the end
//!          ▲                       ├─► String ───┘       ▲  │
//!          └─────── bracket ───────┘                     └──┘ inner bracket
//! ```

mod dialect;
mod group;
mod slips;

use serde_json::Value;

use super::brackets::go_on_after_marker;
use super::schema::Types;
use super::strings::StringPiece;
use super::value::RawValue;
use super::writer::CompactWriter;
use super::{ArgumentDraft, ArgumentsEnd, MaybeEnd, Next, next_outside_string};
use crate::cursor::{Cursor, Wait};
use crate::lexicon::inert;
use crate::{Finish, Mend, limits};

pub(super) use dialect::LiteralDialect;
use dialect::{Delimiter, python_scalar};
use group::GroupScout;

#[derive(Debug)]
pub(crate) struct LiteralReader {
    dialect: LiteralDialect,
    state: LiteralState,
    brackets: Vec<Bracket>,
    writer: CompactWriter,
    /// The string being read.
    value: RawValue,
    /// The word being read.
    word: String,
    scout: GroupScout,
    /// Where the value that is due should begin, if no more space is written before it than is usual.
    value_due_at: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bracket {
    closer: u8,
    /// Parentheses around one value, which make no tuple.
    is_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LiteralState {
    /// Before the bracket that opens the arguments.
    Start,
    /// After an opening bracket.
    FirstEntry,
    /// After a comma.
    NextEntry,
    Value,
    /// Inside a value that has no quotes.
    Word,
    String(Delimiter),
    /// After a value.
    Separator,
}

impl LiteralReader {
    pub(super) fn new(dialect: LiteralDialect) -> Self {
        Self {
            dialect,
            state: LiteralState::Start,
            brackets: Vec::new(),
            writer: CompactWriter::default(),
            value: RawValue::default(),
            word: String::new(),
            scout: GroupScout::Idle,
            value_due_at: 0,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        // Inert text may hold a single quote, but no double one.
        let is_safe = matches!(
            self.state,
            LiteralState::String(Delimiter::Marker | Delimiter::Quote("\"", _))
        );
        (is_safe && self.value.streams()).then_some(inert::IN_RAW_STRING)
    }

    pub(super) fn read(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<ArgumentsEnd, Wait> {
        loop {
            let end = match self.state {
                LiteralState::Separator if self.brackets.is_empty() => Some(ArgumentsEnd::Whole),
                LiteralState::String(delimiter) => self.string(delimiter, input, out)?,
                LiteralState::Word => self.word(input, schema, out)?,
                _ => self.between_values(input, schema, out)?,
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    /// Gets past whitespace and stray markers, and hands the next byte to the state.
    fn between_values(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        input.skip_space();
        // The marker that opens a string must not be taken for a stray one.
        let may_open_string = self.state != LiteralState::Separator || out.mends_slips;
        let next = if may_open_string && self.dialect.past_opening_marker(*input)?.is_some() {
            Next::Byte(b'"')
        } else {
            next_outside_string(input, out)?
        };
        match (next, self.state) {
            (Next::Stray, _) => Ok(None),
            (Next::End(finish), _) => self.meet_end(finish, input, schema, out),
            (Next::Byte(byte), LiteralState::Start) => self.start(byte, input, schema, out),
            (Next::Byte(byte), LiteralState::Value) => self.value(byte, input, schema, out),
            (Next::Byte(byte), LiteralState::Separator) => self.separator(byte, input, schema, out),
            (Next::Byte(byte), _) => self.entry(byte, input, schema, out),
        }
    }

    fn start(
        &mut self,
        byte: u8,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if !matches!(byte, b'(' | b'{') {
            return self.repair_or_break(input, schema, out);
        }
        input.at += 1;
        self.open(byte, out);
        Ok(None)
    }

    fn entry(
        &mut self,
        byte: u8,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if byte == self.innermost().closer {
            input.at += 1;
            self.close(out);
            return Ok(None);
        }
        if self.writer.in_array() {
            self.begin_entry(String::new(), out);
            return Ok(None);
        }
        let key = self.dialect.key(*input)?;
        let is_sound = key
            .as_ref()
            .is_some_and(|(key, _)| !self.is_suspect_key(key, schema));
        if !is_sound && self.repair(input, schema, out)? {
            return Ok(None);
        }
        let Some((key, after)) = key else {
            if self.state == LiteralState::NextEntry {
                out.text.push(',');
            }
            return Ok(Some(self.broken()));
        };
        *input = after;
        self.value_due_at = input.at + self.usual_space_after(b':');
        self.begin_entry(key, out);
        Ok(None)
    }

    fn value(
        &mut self,
        byte: u8,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        let opens_bracket =
            matches!(byte, b'(' | b'{' | b'[') && self.brackets.len() < limits::DEPTH;
        if opens_bracket {
            if byte == b'(' && self.scout.finds_group(&self.dialect, *input)? {
                self.brackets.push(Bracket {
                    closer: b')',
                    is_group: true,
                });
            } else {
                self.open(byte, out);
            }
            input.at += 1;
            self.value_due_at = input.at;
        } else if let Some((delimiter, after)) = self.dialect.string_opener(*input)? {
            *input = self.past_doubled_quote(delimiter, after, out)?;
            self.begin_string(delimiter, schema, out);
        } else if !(self.is_suspect_word(*input, schema, out)?
            && self.repair(input, schema, out)?)
        {
            self.state = LiteralState::Word;
        }
        Ok(None)
    }

    fn separator(
        &mut self,
        byte: u8,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        let bracket = self.innermost();
        if byte == bracket.closer {
            self.close(out);
        } else if byte == b',' && !bracket.is_group {
            self.state = LiteralState::NextEntry;
            self.value_due_at = input.at + self.usual_space_after(b',') + 1;
        } else {
            return self.repair_or_break(input, schema, out);
        }
        input.at += 1;
        Ok(None)
    }

    fn string(
        &mut self,
        delimiter: Delimiter,
        input: &mut Cursor,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if input.token_ends_call()? {
            self.value.cut(out);
            return Ok(Some(self.broken()));
        }
        match self.dialect.next_piece(delimiter, input)? {
            StringPiece::Text(text) => self.value.push(text, out),
            StringPiece::Char(c) => self.value.push(c.encode_utf8(&mut [0; 4]), out),
            StringPiece::Close => {
                self.value.end(out);
                self.state = LiteralState::Separator;
            }
            StringPiece::Cut => {
                self.value.cut(out);
                return Ok(Some(ArgumentsEnd::Cut));
            }
        }
        Ok(None)
    }

    fn word(&mut self, input: &mut Cursor, schema: &Value, out: &mut ArgumentDraft) -> MaybeEnd {
        if out.mends_slips && self.repair_after_word(input, schema, out)? {
            return Ok(None);
        }
        if out.mends_slips && self.dialect.past_opening_marker(*input)?.is_some() {
            out.text.push_str(&self.word);
            return Ok(Some(self.broken()));
        }
        match next_outside_string(input, out)? {
            Next::Stray => {}
            Next::Byte(byte) if !self.dialect.ends_word(byte) => {
                self.word.push_str(input.take_char())
            }
            Next::End(Finish::Length) => {
                out.text.push_str(&self.word);
                return Ok(Some(ArgumentsEnd::Cut));
            }
            Next::Byte(_) | Next::End(Finish::Stop) => return Ok(self.end_word(schema, out)),
        }
        Ok(None)
    }

    fn end_word(&mut self, schema: &Value, out: &mut ArgumentDraft) -> Option<ArgumentsEnd> {
        let word = self.word.trim_ascii_end();
        if self.dialect.is_typed_by_schema() && !word.is_empty() {
            let types = self.types(schema);
            out.is_doubtful |=
                types == Types::STRING || word.contains(|c| "<>{[()\":;=".contains(c));
            let mut value = RawValue::begin(types.or_else(Types::ANY), out);
            value.push(word, out);
            value.end(out);
        } else if let Some(json) = python_scalar(word) {
            out.text.push_str(&json);
        } else {
            out.text.push_str(&self.word);
            return Some(self.broken());
        }
        self.word.clear();
        self.state = LiteralState::Separator;
        None
    }

    /// The output or the call ends here, unless the marker that says so is stray.
    fn meet_end(
        &mut self,
        finish: Finish,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if out.mends_slips && input.peek()?.is_some() {
            if self.repair(input, schema, out)? {
                return Ok(None);
            }
            if go_on_after_marker(*input)? {
                return Ok(Some(self.broken()));
            }
        }
        Ok(Some(self.end(finish, out)))
    }

    /// The call or the output has ended outside a value.
    fn end(&mut self, finish: Finish, out: &mut ArgumentDraft) -> ArgumentsEnd {
        let follows_value = matches!(
            self.state,
            LiteralState::Separator | LiteralState::NextEntry
        );
        match finish {
            Finish::Length => ArgumentsEnd::Cut,
            Finish::Stop if follows_value => {
                out.mend(Mend::OpenBrackets);
                self.writer.close_all(out);
                ArgumentsEnd::Closed
            }
            Finish::Stop => self.broken(),
        }
    }

    fn open(&mut self, opener: u8, out: &mut ArgumentDraft) {
        let closer = match opener {
            b'(' => b')',
            b'[' => b']',
            _ => b'}',
        };
        // The parentheses of the call itself hold keywords, and any others a tuple.
        let is_array = self.state == LiteralState::Value && opener != b'{';
        self.brackets.push(Bracket {
            closer,
            is_group: false,
        });
        self.writer.open(is_array, out);
        self.state = LiteralState::FirstEntry;
    }

    fn close(&mut self, out: &mut ArgumentDraft) {
        if self.brackets.pop().is_some_and(|bracket| !bracket.is_group) {
            self.writer.close(out);
        }
        self.state = LiteralState::Separator;
    }

    fn begin_entry(&mut self, key: String, out: &mut ArgumentDraft) {
        self.writer.entry(key, out);
        self.state = LiteralState::Value;
    }

    fn begin_string(&mut self, delimiter: Delimiter, schema: &Value, out: &mut ArgumentDraft) {
        self.value = RawValue::begin(self.types(schema).or_else(Types::STRING), out);
        self.state = LiteralState::String(delimiter);
    }

    /// The types that the value being read is to have.
    fn types(&self, schema: &Value) -> Types {
        if self.dialect.is_typed_by_schema() {
            self.writer.types(schema)
        } else {
            Types::UNKNOWN
        }
    }

    fn innermost(&self) -> Bracket {
        self.brackets.last().copied().unwrap_or_default()
    }

    fn broken(&self) -> ArgumentsEnd {
        ArgumentsEnd::Broken {
            depth: self.brackets.len(),
        }
    }
}
