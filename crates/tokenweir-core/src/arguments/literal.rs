//! Arguments written with brackets and bare keys: Python's `(k='v', n=[1])`, and `{k:«v»,n:[1]}` where «» is a marker.

use std::sync::Arc;

use serde_json::Value;

use super::json::word_as_json;
use super::schema::Types;
use super::strings::{Escapes, Piece, next_piece, short_string};
use super::value::RawValue;
use super::writer::Writer;
use super::{Draft, Ending, Next, next_outside_string};
use crate::cursor::{Cursor, Wait};
use crate::format::syntax::Quote;
use crate::lexicon::inert;
use crate::{Finish, Mend, limits};

#[derive(Debug, Default)]
pub(crate) struct LiteralReader {
    /// The marker around strings. Python has none, and its values need no schema to tell their types.
    quote: Option<Arc<Quote>>,
    state: State,
    brackets: Vec<Bracket>,
    writer: Writer,
    value: RawValue,
    word: String,
    /// Reads ahead from a `(`, and has got this far.
    scout: Option<Box<(LiteralReader, usize)>>,
    is_scout: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bracket {
    closer: u8,
    /// Parentheses around one value, which make no tuple.
    is_group: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Start,
    /// After an opening bracket or a comma.
    Entry {
        after_comma: bool,
    },
    Value,
    Separator,
    Word,
    Quoted(&'static str, Escapes),
    Delimited,
}

type Progress = Result<Option<Ending>, Wait>;

impl LiteralReader {
    pub(super) fn new(quote: Option<Arc<Quote>>) -> Self {
        Self {
            quote,
            ..Self::default()
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        (matches!(self.state, State::Delimited | State::Quoted("\"", _)) && self.value.streams())
            .then_some(inert::IN_RAW_STRING)
    }

    pub(super) fn read(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut Draft,
    ) -> Result<Ending, Wait> {
        let schema = if self.quote.is_some() {
            schema
        } else {
            &Value::Null
        };
        loop {
            let ending = match self.state {
                State::Separator if self.brackets.is_empty() => Some(Ending::Whole),
                State::Quoted(..) | State::Delimited => self.string(input, out)?,
                State::Word => self.word(input, schema, out)?,
                _ => self.punctuation(input, schema, out)?,
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn punctuation(&mut self, input: &mut Cursor, schema: &Value, out: &mut Draft) -> Progress {
        input.skip_space();
        // The string marker may be a special token, which must not be taken for a stray one.
        let opens_string = self.state != State::Separator && self.past_delimiter(*input)?.is_some();
        let byte = match if opens_string {
            Next::Byte(b'"')
        } else {
            next_outside_string(input, out)?
        } {
            Next::End(finish) => return Ok(Some(self.end(finish, out))),
            Next::Stray => return Ok(None),
            Next::Byte(byte) => byte,
        };
        let Bracket { closer, is_group } = self.brackets.last().copied().unwrap_or_default();
        match (self.state, byte) {
            (State::Entry { .. } | State::Separator, _) if byte == closer => {
                input.at += 1;
                self.brackets.pop();
                if !is_group {
                    self.writer.close(out);
                }
                self.state = State::Separator;
            }
            (State::Separator, b',') if !is_group => {
                input.at += 1;
                self.state = State::Entry { after_comma: true };
            }
            (State::Entry { after_comma }, _) => return self.entry(after_comma, input, out),
            (State::Start, b'(' | b'{') | (State::Value, b'(' | b'{' | b'[')
                if self.brackets.len() < limits::DEPTH =>
            {
                self.open(byte, input, out)?
            }
            (State::Value, _) => self.begin_scalar(input, schema, out)?,
            _ => return Ok(Some(self.broken())),
        }
        Ok(None)
    }

    fn open(&mut self, opener: u8, input: &mut Cursor, out: &mut Draft) -> Result<(), Wait> {
        let is_value = self.state == State::Value;
        let is_group =
            opener == b'(' && is_value && !self.is_scout && self.holds_one_value(*input)?;
        input.at += 1;
        let closer = match opener {
            b'(' => b')',
            b'[' => b']',
            _ => b'}',
        };
        self.brackets.push(Bracket { closer, is_group });
        if !is_group {
            self.writer.open(is_value && opener != b'{', out);
            self.state = State::Entry { after_comma: false };
        }
        Ok(())
    }

    /// Whether the `(` here closes right after its first value, as in `(1)`.
    fn holds_one_value(&mut self, input: Cursor) -> Result<bool, Wait> {
        let scout = || Self {
            state: State::Value,
            is_scout: true,
            ..Self::new(self.quote.clone())
        };
        let (scout, at) = &mut **self
            .scout
            .get_or_insert_with(|| Box::new((scout(), input.at + 1)));
        let mut ahead = input.moved_to(*at);
        let ending = scout.read(&mut ahead, &Value::Null, &mut Draft::default());
        *at = ahead.at;
        let is_closed = ending? == Ending::Whole && ahead.past_gap()?.peek()? == Some(b')');
        self.scout = None;
        Ok(is_closed)
    }

    fn entry(&mut self, after_comma: bool, input: &mut Cursor, out: &mut Draft) -> Progress {
        let mut ahead = *input;
        let key = if self.writer.in_array() {
            Some(String::new())
        } else {
            self.key(&mut ahead)?
        };
        let Some(key) = key else {
            if after_comma {
                out.text.push(',');
            }
            return Ok(Some(self.broken()));
        };
        *input = ahead;
        self.writer.entry(key, out);
        self.state = State::Value;
        Ok(None)
    }

    /// Reads a key, quoted or not, and the `:` or `=` after it.
    fn key(&self, input: &mut Cursor) -> Result<Option<String>, Wait> {
        let key = if matches!(input.peek()?, Some(b'"' | b'\'')) {
            short_string(input)?.map(String::from)
        } else {
            self.bare_key(input)?
        };
        *input = input.past_gap()?;
        let has_separator = input.eat(":")? || input.eat("=")?;
        Ok(key.filter(|_| has_separator))
    }

    fn bare_key(&self, input: &mut Cursor) -> Result<Option<String>, Wait> {
        let (start, mut key, mut is_delimited) = (input.at, String::new(), false);
        while input.at - start <= limits::NAME {
            if let Some(after) = self.past_delimiter(*input)? {
                (*input, is_delimited) = (after, !is_delimited);
                continue;
            }
            match input.peek()? {
                Some(b':' | b'=') if !is_delimited => {
                    return Ok(Some(key.trim().to_owned()).filter(|key| !key.is_empty()));
                }
                Some(byte) if is_delimited || !b",()[]{}<\"'\n".contains(&byte) => {
                    key.push_str(input.take_char())
                }
                _ => break,
            }
        }
        Ok(None)
    }

    fn past_delimiter<'a>(&self, input: Cursor<'a>) -> Result<Option<Cursor<'a>>, Wait> {
        let Some(quote) = &self.quote else {
            return Ok(None);
        };
        let marker = if self.state == State::Delimited {
            &quote.close
        } else {
            &quote.open
        };
        Ok(input.matches(marker)?.map(|found| found.after))
    }

    fn begin_scalar(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut Draft,
    ) -> Result<(), Wait> {
        let Some((after, state)) = self.string_opener(*input)? else {
            self.state = State::Word;
            return Ok(());
        };
        (*input, self.state) = (after, state);
        self.value = RawValue::begin(self.writer.types(schema).or_else(Types::STRING), out);
        Ok(())
    }

    fn string_opener<'a>(
        &self,
        mut input: Cursor<'a>,
    ) -> Result<Option<(Cursor<'a>, State)>, Wait> {
        if let Some(after) = self.past_delimiter(input)? {
            return Ok(Some((after, State::Delimited)));
        }
        let escapes = if self.quote.is_none() && input.eat("r")? {
            Escapes::Raw
        } else {
            Escapes::Python
        };
        for quote in ["\"\"\"", "'''", "\"", "'"] {
            if input.eat(quote)? {
                return Ok(Some((input, State::Quoted(quote, escapes))));
            }
        }
        Ok(None)
    }

    fn string(&mut self, input: &mut Cursor, out: &mut Draft) -> Progress {
        let syntax = input.syntax;
        let piece = match self.state {
            _ if input.token_ends_call()? => {
                self.value.cut(out);
                return Ok(Some(self.broken()));
            }
            State::Quoted(quote, escapes) => next_piece(input, quote, escapes)?,
            _ if input.peek()?.is_none() => Piece::Cut,
            _ => match self.past_delimiter(*input)? {
                Some(after) => {
                    *input = after;
                    Piece::Close
                }
                None => Piece::Text(input.take_run(|byte| syntax.lead_bytes.has(byte))),
            },
        };
        match piece {
            Piece::Text(text) => self.value.push(text, out),
            Piece::Char(c) => self.value.push(c.encode_utf8(&mut [0; 4]), out),
            Piece::Close => {
                self.value.end(out);
                self.state = State::Separator;
            }
            Piece::Cut => {
                self.value.cut(out);
                return Ok(Some(Ending::Cut));
            }
        }
        Ok(None)
    }

    fn word(&mut self, input: &mut Cursor, schema: &Value, out: &mut Draft) -> Progress {
        let is_python = self.quote.is_none();
        let ends_word: &[u8] = if is_python { b",]}()[{\"'" } else { b",]}" };
        match next_outside_string(input, out)? {
            Next::Byte(byte) if !ends_word.contains(&byte) => {
                self.word.push_str(input.take_char());
                return Ok(None);
            }
            Next::Stray => return Ok(None),
            Next::End(Finish::Length) => {
                out.text.push_str(&self.word);
                return Ok(Some(Ending::Cut));
            }
            _ => {}
        }
        let word = self.word.trim_ascii_end();
        if let Some(json) = is_python.then(|| python_scalar(word)).flatten() {
            out.text.push_str(&json);
        } else if is_python || word.is_empty() {
            out.text.push_str(&self.word);
            return Ok(Some(self.broken()));
        } else {
            let mut value = RawValue::begin(self.writer.types(schema).or_else(Types::ANY), out);
            value.push(word, out);
            value.end(out);
        }
        self.word.clear();
        self.state = State::Separator;
        Ok(None)
    }

    fn end(&mut self, finish: Finish, out: &mut Draft) -> Ending {
        match (finish, self.state) {
            (Finish::Length, _) => return Ending::Cut,
            (_, State::Separator | State::Entry { after_comma: true }) => {
                out.mend(Mend::OpenBrackets)
            }
            _ => return self.broken(),
        }
        self.writer.close_all(out);
        Ending::Closed
    }

    fn broken(&self) -> Ending {
        Ending::Broken {
            depth: self.brackets.len(),
        }
    }
}

/// The JSON for a Python number, boolean or `None`.
fn python_scalar(word: &str) -> Option<String> {
    if let Some(json) = word_as_json(word) {
        return Some(json.to_owned());
    }
    let (sign, digits) = word
        .strip_prefix('-')
        .map_or(("", word.trim_start_matches('+')), |digits| ("-", digits));
    let digits = digits.replace('_', "");
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let number = match (radix, digits.split_once('.')) {
        (Some((digits, radix)), _) => u128::from_str_radix(digits, radix).ok()?.to_string(),
        (_, Some(("", fraction))) => format!("0.{fraction}"),
        (_, Some((whole, rest))) if !rest.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("{whole}.0{rest}")
        }
        _ => digits,
    };
    Some(format!("{sign}{number}"))
        .filter(|json| json.contains(|c: char| c.is_ascii_digit()) && word_as_json(json).is_some())
}
