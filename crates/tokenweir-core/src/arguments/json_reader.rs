//! Arguments written as JSON: the model's own text, up to the end of the object or the marker that ends the call.

use super::json::Json;
use super::strings::{Escapes, StringPiece, next_piece};
use super::{ArgumentDraft, ArgumentsEnd, MaybeEnd, Next, next_outside_string};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;
use crate::lexicon::inert;
use crate::{Finish, Mend};

const NO_ARGUMENTS: [&str; 4] = ["null", "None", "\"\"", "''"];

#[derive(Debug)]
pub(crate) struct JsonReader {
    json: Json,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Unknown,
    Plain,
    /// The object is the value of a string in these quotes.
    Wrapped(&'static str),
}

impl JsonReader {
    pub(super) fn arguments() -> Self {
        Self {
            json: Json::default(),
            form: Form::Unknown,
        }
    }

    pub(super) fn any_value() -> Self {
        Self {
            json: Json::default(),
            form: Form::Plain,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        (self.form == Form::Plain && self.json.in_plain_string()).then_some(inert::IN_JSON_STRING)
    }

    pub(super) fn read(
        &mut self,
        input: &mut Cursor,
        out: &mut ArgumentDraft,
    ) -> Result<ArgumentsEnd, Wait> {
        let ending = loop {
            let ending = match self.form {
                Form::Unknown => self.begin(input, out)?,
                Form::Plain => self.plain(input, out)?,
                Form::Wrapped(quote) => self.wrapped(quote, input, out)?,
            };
            if let Some(ending) = ending {
                break ending;
            }
        };
        if matches!(ending, ArgumentsEnd::Cut | ArgumentsEnd::Broken { .. }) {
            self.json.flush(out);
        }
        Ok(ending)
    }

    fn begin(&mut self, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        match next_outside_string(input, out)? {
            Next::Stray => {}
            Next::Byte(byte) if byte.is_ascii_whitespace() => input.skip_space(),
            Next::Byte(b'{') => self.form = Form::Plain,
            Next::Byte(quote @ (b'"' | b'\'')) if opens_object(input.moved_to(input.at + 1))? => {
                *input = input.moved_to(input.at + 1).past_gap()?;
                out.mend(Mend::WrappedInString);
                self.form = Form::Wrapped(if quote == b'"' { "\"" } else { "'" });
            }
            Next::End(Finish::Length) => return Ok(Some(ArgumentsEnd::Cut)),
            Next::Byte(_) | Next::End(Finish::Stop) => {
                let Some(after) = past_no_arguments(*input)? else {
                    return Ok(Some(self.broken()));
                };
                *input = after;
                out.text.push_str("{}");
                return Ok(Some(ArgumentsEnd::Whole));
            }
        }
        Ok(None)
    }

    fn plain(&mut self, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        if !self.json.in_string() {
            match next_outside_string(input, out)? {
                Next::Byte(_) => {}
                Next::Stray => return Ok(None),
                Next::End(finish) => return Ok(Some(self.end(finish, out))),
            }
        } else if input.peek()?.is_none() {
            return Ok(Some(ArgumentsEnd::Cut));
        } else if input.token_ends_call()? {
            return Ok(Some(self.broken()));
        }
        let Some(len) = self.json.step(input.run(), out) else {
            return Ok(Some(self.broken()));
        };
        input.at += len;
        Ok(self.json.is_whole().then_some(ArgumentsEnd::Whole))
    }

    fn wrapped(&mut self, quote: &str, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        if input.token_ends_call()? {
            return Ok(Some(if self.json.is_whole() {
                ArgumentsEnd::Whole
            } else {
                self.broken()
            }));
        }
        if self.json.is_whole() {
            let mut ahead = input.past_gap()?;
            if ahead.eat(quote)? {
                *input = ahead;
            }
            return Ok(Some(ArgumentsEnd::Whole));
        }
        let start = input.at;
        let fed = match next_piece(input, quote, Escapes::Json)? {
            StringPiece::Text(text) => self
                .json
                .feed(text, out)
                .inspect(|len| input.at = start + len),
            StringPiece::Char(c) => self.json.feed(c.encode_utf8(&mut [0; 4]), out),
            StringPiece::Close => return Ok(Some(self.end(Finish::Stop, out))),
            StringPiece::Cut => return Ok(Some(ArgumentsEnd::Cut)),
        };
        Ok(fed.err().map(|len| {
            input.at = start + len;
            self.broken()
        }))
    }

    fn end(&mut self, finish: Finish, out: &mut ArgumentDraft) -> ArgumentsEnd {
        match finish {
            Finish::Length => ArgumentsEnd::Cut,
            Finish::Stop if self.json.close(out) => ArgumentsEnd::Closed,
            Finish::Stop => self.broken(),
        }
    }

    fn broken(&self) -> ArgumentsEnd {
        ArgumentsEnd::Broken {
            depth: self.json.depth(),
        }
    }
}

fn opens_object(input: Cursor) -> Result<bool, Wait> {
    Ok(input.past_gap()?.peek()? == Some(b'{'))
}

/// If the text here says that there are no arguments, and is not the start of something longer: the place after it.
fn past_no_arguments(mut input: Cursor) -> Result<Option<Cursor>, Wait> {
    for word in NO_ARGUMENTS {
        if input.eat(word)? {
            break;
        }
    }
    let next = input.past_gap()?;
    let is_over =
        matches!(next.peek()?, None | Some(b'}' | b',')) || next.is_at(Roles::ENDS_CALL)?;
    Ok(is_over.then_some(input))
}

/// Whether the JSON value here has one of the forms that arguments can have.
pub(crate) fn may_be_arguments(input: Cursor) -> Result<bool, Wait> {
    let input = input.past_gap()?;
    let is_wrapped = input.peek()? == Some(b'"') && opens_object(input.moved_to(input.at + 1))?;
    Ok(is_wrapped || opens_object(input)? || past_no_arguments(input)?.is_some())
}
