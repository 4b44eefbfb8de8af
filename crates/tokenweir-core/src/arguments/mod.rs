//! Readers of a call's arguments, one for each syntax. All append JSON text to a [`ArgumentDraft`], and none takes any back.

pub(crate) mod json;
mod json_reader;
mod literal;
pub(crate) mod malformed;
pub(crate) mod schema;
pub(crate) mod strings;
mod tags;
mod value;
mod writer;

use std::ops::Range;

use serde_json::Value;

use crate::cursor::{Cursor, Wait};
use crate::format::matcher::Matcher;
use crate::format::roles::Roles;
use crate::format::syntax::ArgumentSyntax;
use crate::{DropReason, Finish, Mend};

use json_reader::JsonReader;
pub(crate) use json_reader::may_be_arguments;
use literal::{LiteralDialect, LiteralReader};
use tags::TagReader;

/// What a reader has written and not yet handed over.
#[derive(Debug, Default)]
pub(crate) struct ArgumentDraft {
    pub(crate) text: String,
    pub(crate) omissions: Vec<Omission>,
    /// Each kind of mend that this call has needed.
    pub(crate) mends: Vec<Mend>,
}

/// A span of the arguments that was left out of them.
#[derive(Debug)]
pub(crate) struct Omission {
    /// How much of the draft's text comes before it.
    pub(crate) after_text: usize,
    pub(crate) span: Range<usize>,
    pub(crate) reason: DropReason,
}

impl ArgumentDraft {
    pub(crate) fn mend(&mut self, mend: Mend) {
        if !self.mends.contains(&mend) {
            self.mends.push(mend);
        }
    }

    /// Moves the cursor to `end`, leaving out what it passes.
    pub(crate) fn omit(&mut self, input: &mut Cursor, end: usize, reason: DropReason) {
        self.omissions.push(Omission {
            after_text: self.text.len(),
            span: input.at..end,
            reason,
        });
        input.at = end;
    }
}

/// How the arguments ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArgumentsEnd {
    Whole,
    /// The model left brackets open, and the reader closed them.
    Closed,
    /// The output ended inside them.
    Cut,
    /// The text at the cursor cannot be mended. This many brackets are open.
    Broken {
        depth: usize,
    },
}

/// The result of one step of a reader, which has `None` while the arguments go on.
type MaybeEnd = Result<Option<ArgumentsEnd>, Wait>;

#[derive(Debug)]
pub(crate) enum ArgumentReader {
    /// It has not yet seen whether the model keeps to this syntax.
    Unchosen(ArgumentSyntax),
    Json(JsonReader),
    Literal(Box<LiteralReader>),
    Tags(Box<TagReader>),
}

impl ArgumentReader {
    pub(crate) fn new(syntax: &ArgumentSyntax) -> Self {
        match syntax {
            ArgumentSyntax::Json => Self::Json(JsonReader::arguments()),
            _ => Self::Unchosen(syntax.clone()),
        }
    }

    /// Models write a JSON object in place of tags, and null or a string in place of a dict.
    fn choose(syntax: &ArgumentSyntax, input: Cursor) -> Result<Self, Wait> {
        let literal = |dialect| Self::Literal(Box::new(LiteralReader::new(dialect)));
        Ok(match (syntax, input.past_gap()?.peek()?) {
            (ArgumentSyntax::Python, Some(b'(' | b'{')) => literal(LiteralDialect::Python),
            (ArgumentSyntax::BareKeys(quote), Some(b'(' | b'{')) => {
                literal(LiteralDialect::BareKeys(quote.clone()))
            }
            (ArgumentSyntax::Tags(tags), first) if first != Some(b'{') => {
                Self::Tags(Box::new(TagReader::new(tags.clone())))
            }
            _ => Self::Json(JsonReader::arguments()),
        })
    }

    /// A reader of any JSON value, to get past one.
    pub(crate) fn any_json() -> Self {
        Self::Json(JsonReader::any_value())
    }

    /// Reads on. It leaves the marker that ends the call, if any, at the cursor.
    #[inline]
    pub(crate) fn read(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<ArgumentsEnd, Wait> {
        loop {
            match self {
                Self::Unchosen(syntax) => *self = Self::choose(syntax, *input)?,
                Self::Json(reader) => return reader.read(input, out),
                Self::Literal(reader) => return reader.read(input, schema, out),
                Self::Tags(reader) => return reader.read(input, schema, out),
            }
        }
    }

    /// Reads on, only to see how the value ends.
    pub(crate) fn skip(&mut self, input: &mut Cursor) -> Result<ArgumentsEnd, Wait> {
        self.read(input, &Value::Null, &mut ArgumentDraft::default())
    }

    /// The [`inert`](crate::lexicon::inert) place that the reader is in, if text can pass through it unchanged.
    pub(crate) fn inert_place(&self) -> Option<u8> {
        match self {
            Self::Unchosen(_) => None,
            Self::Json(reader) => reader.inert_place(),
            Self::Literal(reader) => reader.inert_place(),
            Self::Tags(reader) => reader.inert_place(),
        }
    }
}

/// Whether arguments of this syntax begin here, which tells a name from the first word of some prose.
pub(crate) fn begin_at(syntax: &ArgumentSyntax, input: Cursor) -> Result<bool, Wait> {
    let input = input.past_gap()?;
    Ok(match syntax {
        ArgumentSyntax::Json | ArgumentSyntax::BareKeys(_) => input.peek()? == Some(b'{'),
        ArgumentSyntax::Python => input.peek()? == Some(b'('),
        ArgumentSyntax::Tags(tags) => {
            input.is_at(Roles::CLOSER)?
                || input.is_at_any(tags.openers.iter().map(Matcher::lead))?
        }
    })
}

/// What comes next outside a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Byte(u8),
    /// A marker with no role, which has been left out.
    Stray,
    /// The model ended the call or its turn, or else was cut off.
    End(Finish),
}

#[inline(always)]
pub(crate) fn next_outside_string(
    input: &mut Cursor,
    out: &mut ArgumentDraft,
) -> Result<Next, Wait> {
    let Some(byte) = input.peek()? else {
        return input.finish().map(Next::End);
    };
    match input.marker()? {
        Some(hit) if hit.roles.has(Roles::ENDS_CALL) => return Ok(Next::End(Finish::Stop)),
        Some(hit) if !hit.is_prose => out.omit(input, hit.end, DropReason::ControlToken),
        // A bracket is the arguments' sooner than a marker's.
        None if byte != b'[' && input.rest() != "]" && input.ends_in_marker() => {
            out.omit(input, input.tape.end(), DropReason::Marker)
        }
        _ => return Ok(Next::Byte(byte)),
    }
    Ok(Next::Stray)
}
