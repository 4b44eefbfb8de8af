//! Arguments written as JSON: the model's own text, up to the end of the object or the marker that ends the call.

use serde_json::Value;

use super::brackets::{Gap, GapSite, Meant, QUOTED_KEY, Signs, go_on_after_marker};
use super::json::{Json, WORDS};
use super::strings::{Escapes, StringPiece, next_piece, push_escaped, short_string};
use super::writer::CompactWriter;
use super::{ArgumentDraft, ArgumentsEnd, MaybeEnd, Next, next_outside_string};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;
use crate::lexicon::inert;
use crate::{Finish, Mend, limits, work};

const NO_ARGUMENTS: [&str; 4] = ["null", "None", "\"\"", "''"];

const OBJECT: Signs = Signs {
    opener: '{',
    closer: '}',
    key: QUOTED_KEY,
    string_marker: None,
};

const ARRAY: Signs = Signs {
    opener: '[',
    closer: ']',
    ..OBJECT
};

#[derive(Debug)]
pub(crate) struct JsonReader {
    json: Json,
    form: Form,
    /// Where in the arguments a search for a slip is waiting.
    site: Option<Box<CompactWriter>>,
    fruitless_searches: usize,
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
            site: None,
            fruitless_searches: 0,
        }
    }

    pub(super) fn any_value() -> Self {
        Self {
            form: Form::Plain,
            ..Self::arguments()
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        (self.form == Form::Plain && self.json.in_plain_string()).then_some(inert::IN_JSON_STRING)
    }

    pub(super) fn read(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<ArgumentsEnd, Wait> {
        let ending = loop {
            let ending = match self.form {
                Form::Unknown => self.begin(input, schema, out)?,
                Form::Plain => self.plain(input, schema, out)?,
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

    fn begin(&mut self, input: &mut Cursor, schema: &Value, out: &mut ArgumentDraft) -> MaybeEnd {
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
                if self.repair(Gap::Start, input, schema, out)? {
                    self.form = Form::Plain;
                    return Ok(self.end_if_whole());
                }
                let site = GapSite {
                    signs: OBJECT,
                    writer: &CompactWriter::default(),
                    schema,
                };
                let may_be_stray =
                    input.is_at(Roles::CLOSER | Roles::OPENER)? || input.peek()? == Some(b',');
                if out.mends_slips && may_be_stray && site.start_is_yet_to_come(*input)? {
                    return Ok(Some(self.broken()));
                }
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

    fn plain(&mut self, input: &mut Cursor, schema: &Value, out: &mut ArgumentDraft) -> MaybeEnd {
        if self.json.expects_key()
            && let Some(len) = plain_key_len(*input)?
        {
            self.json.push_key(input.take(len), out);
            return Ok(None);
        }
        if !self.json.in_string() {
            match next_outside_string(input, out)? {
                Next::Byte(byte) => {
                    if out.mends_slips
                        && self.is_suspect(byte, *input)?
                        && self.repair_gap(input, schema, out)?
                    {
                        return Ok(self.end_if_whole());
                    }
                }
                Next::Stray => return Ok(None),
                Next::End(finish) => return self.meet_end(finish, input, schema, out),
            }
        } else if input.peek()?.is_none() {
            return Ok(Some(ArgumentsEnd::Cut));
        } else if input.token_ends_call()? {
            return Ok(Some(self.broken()));
        }
        match self.json.step(input.run(), out) {
            Some(len) => input.at += len,
            None if self.repair_gap(input, schema, out)? => {}
            None => return Ok(Some(self.broken())),
        }
        Ok(self.end_if_whole())
    }

    /// Whether the scanner would take what begins with `byte`, and find out only later that it has a slip.
    #[inline]
    fn is_suspect(&self, byte: u8, input: Cursor) -> Result<bool, Wait> {
        Ok(match byte {
            b'"' | b'\'' => self.json.expects_key() && !is_sound_key(input)?,
            b'A'..=b'Z' | b'a'..=b'z' => {
                self.json.expects_value() && !input.is_at_any(WORDS.iter().map(|word| word.0))?
            }
            _ => false,
        })
    }

    /// The output or the call ends here with brackets open, unless the marker that says so is stray.
    fn meet_end(
        &mut self,
        finish: Finish,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if out.mends_slips && input.peek()?.is_some() && self.json.end_word(out) {
            if self.repair_gap(input, schema, out)? {
                return Ok(self.end_if_whole());
            }
            if go_on_after_marker(*input)? {
                return Ok(Some(self.broken()));
            }
        }
        Ok(Some(self.end(finish, out)))
    }

    fn repair_gap(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<bool, Wait> {
        match self.json.gap() {
            Some(gap) => self.repair(gap, input, schema, out),
            None => Ok(false),
        }
    }

    /// Writes what was meant at the gap here and moves past it, if it has a slip with one reading.
    #[cold]
    fn repair(
        &mut self,
        gap: Gap,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<bool, Wait> {
        if !out.may_repair() || self.fruitless_searches >= limits::FRUITLESS_SEARCHES {
            return Ok(false);
        }
        let writer = self
            .site
            .get_or_insert_with(|| Box::new(retrace(&self.json, gap, out)));
        let signs = if writer.in_array() { ARRAY } else { OBJECT };
        let is_retraced = writer.depth() == self.json.depth();
        let repair = if is_retraced {
            GapSite {
                signs,
                writer,
                schema,
            }
            .repair(gap, *input)?
        } else {
            None
        };
        self.site = None;
        let Some(repair) = repair else {
            // After a marker more may be waited for, and this search be made again.
            self.fruitless_searches +=
                usize::from(!input.is_at(Roles::ENDS_CALL)? && gap != Gap::Start);
            return Ok(false);
        };
        let mut meant = String::from(match (gap, &repair.meant) {
            (Gap::Start, _) => "{",
            (Gap::Separator, Meant::Member(_) | Meant::Item) => ", ",
            _ => "",
        });
        match repair.meant {
            Meant::Member(key) => {
                meant.push('"');
                push_escaped(&mut meant, &key);
                meant.push_str("\": ");
            }
            Meant::String(quote) => meant.extend(quote.map(char::from)),
            Meant::Close => meant.push(signs.closer),
            Meant::Item | Meant::Value => {}
        }
        out.mend_slip(repair.mend);
        input.at = repair.after.at;
        Ok(self.json.feed(&meant, out).is_ok())
    }

    fn end_if_whole(&self) -> Option<ArgumentsEnd> {
        self.json.is_whole().then_some(ArgumentsEnd::Whole)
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

/// Which keys the open brackets have had. Sound arguments never need that, so it is worked out from their text.
fn retrace(json: &Json, gap: Gap, out: &ArgumentDraft) -> CompactWriter {
    let mut text = out.text.clone();
    work::count(text.len());
    if matches!(gap, Gap::Value { .. }) {
        let follows_item = !text.ends_with([':', '[']);
        text.push_str(if follows_item { ",null" } else { "null" });
    }
    text.extend(json.closers());
    let value = serde_json::from_str(&text);
    value.map_or_else(
        |_| CompactWriter::default(),
        |value| CompactWriter::amid(&value, json.depth()),
    )
}

/// Whether arguments of this schema begin here but for a slip.
pub(super) fn begins_with_slip(input: Cursor, schema: &Value) -> Result<bool, Wait> {
    let site = GapSite {
        signs: OBJECT,
        writer: &CompactWriter::default(),
        schema,
    };
    Ok(site.repair(Gap::Start, input)?.is_some())
}

/// The length of the key here with its quotes and colon, if it is one word, as nearly all are.
#[inline]
fn plain_key_len(input: Cursor) -> Result<Option<usize>, Wait> {
    let [b'"', rest @ ..] = input.rest().as_bytes() else {
        return Ok(None);
    };
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let len = rest
        .iter()
        .take(limits::NAME)
        .take_while(is_in_word)
        .count();
    match rest[len..] {
        [b'"', b':', ..] => Ok(Some(len + r#""":"#.len())),
        [] | [b'"'] => input.finish().map(|_| None),
        _ => Ok(None),
    }
}

/// Whether the key that begins here is whole, has no sign at its edge, and has its colon.
#[inline]
fn is_sound_key(mut input: Cursor) -> Result<bool, Wait> {
    let Some(key) = short_string(&mut input)? else {
        return Ok(false);
    };
    let is_sign =
        |byte: Option<&u8>| matches!(byte, Some(b':' | b',' | b'{' | b'}' | b'\'' | b'"'));
    let has_sign = is_sign(key.as_bytes().first()) || is_sign(key.as_bytes().last());
    Ok(!has_sign && (input.eat(":")? || input.past_gap()?.eat(":")?))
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
