//! Readers of a call's arguments, one for each syntax. All append JSON text to an [`ArgumentDraft`], and none takes any back.

mod brackets;
pub(crate) mod json;
mod json_reader;
mod literal;
pub(crate) mod malformed;
pub(crate) mod review;
pub(crate) mod schema;
pub(crate) mod strings;
mod tags;
mod value;
mod writer;

use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::cursor::{Cursor, Wait};
use crate::format::matcher::Matcher;
use crate::format::roles::Roles;
use crate::format::syntax::{ArgumentSyntax, Tags};
use crate::{DropReason, Finish, Mend};

use json_reader::JsonReader;
pub(crate) use json_reader::may_be_arguments;
use literal::{LiteralDialect, LiteralReader};
use tags::TagReader;

/// Room for the arguments of most calls, in bytes.
const USUAL_LEN: usize = 128;

/// Ends malformed arguments that would otherwise pass for a good call.
const SPOILER: &str = "[malformed]";

/// What a reader has written of one call's arguments.
#[derive(Debug, Default)]
pub(crate) struct ArgumentDraft {
    /// All of them so far, but for stretches of strings that took the fast lane.
    pub(crate) text: String,
    /// How much of the text has been handed over.
    pub(crate) sent: usize,
    pub(crate) omissions: Vec<Omission>,
    /// Each kind of mend that this call has needed.
    pub(crate) mends: Vec<Mend>,
    /// Slips of the syntax are looked for (R9), as they are in a marked call.
    pub(crate) mends_slips: bool,
    /// The index of the tool, if it is one of those offered.
    tool: Option<usize>,
    /// They were read with a guess, so they must have the schema's types to pass.
    is_doubtful: bool,
    /// A slip among their signs has been mended, and a second is one too many.
    has_slipped: bool,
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
    /// Starts afresh for a call, whose head needed this mend.
    pub(crate) fn begin_call(&mut self, tool: Option<usize>, mend: Option<Mend>) {
        self.text.clear();
        self.text.reserve(USUAL_LEN);
        self.sent = 0;
        self.mends.clear();
        self.mends.extend(mend);

        self.tool = tool;
        self.is_doubtful = false;
        self.has_slipped = false;
    }

    /// Notes the mend of a slip that could have had another reading, had the evidence been different.
    fn mend_slip(&mut self, mend: Mend) {
        self.mend(mend);
        self.is_doubtful = true;
        self.has_slipped = true;
    }

    fn may_repair(&self) -> bool {
        self.mends_slips && !self.has_slipped
    }

    /// Makes sure that no client takes malformed arguments for a JSON object, or for none.
    #[cold]
    pub(crate) fn spoil(&mut self) {
        let text = self.text.trim_ascii();
        let is_object = text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if is_object || text.is_empty() {
            self.text.push_str(SPOILER);
        }
    }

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
    fn choose(
        syntax: &ArgumentSyntax,
        input: Cursor,
        schema: &Value,
        out: &ArgumentDraft,
    ) -> Result<Self, Wait> {
        let first = input.past_gap()?.peek()?;
        let is_literal = || {
            Ok(matches!(first, Some(b'(' | b'{'))
                || out.mends_slips && begin_with_slip(syntax, input, schema)?)
        };
        let is_object = |tags: &Tags| {
            let mut next = input.past_gap()?;
            Ok(next.eat("{")? && next.begins_any(&tags.openers)?.is_none_or(|tag| tag.is_cut))
        };
        let literal = |dialect| Self::Literal(Box::new(LiteralReader::new(dialect)));
        Ok(match syntax {
            ArgumentSyntax::Python if is_literal()? => literal(LiteralDialect::Python),
            ArgumentSyntax::BareKeys(quote) if is_literal()? => {
                literal(LiteralDialect::BareKeys(quote.clone()))
            }
            ArgumentSyntax::Tags(tags) if !is_object(tags)? => {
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
                Self::Unchosen(syntax) => *self = Self::choose(syntax, *input, schema, out)?,
                Self::Json(reader) => return reader.read(input, schema, out),
                Self::Literal(reader) => return reader.read(input, schema, out),
                Self::Tags(reader) => return reader.read(input, schema, out),
            }
        }
    }

    /// Whether the arguments end with a bracket of their own, and not at a marker.
    pub(crate) fn is_bracketed(&self) -> bool {
        !matches!(self, Self::Tags(_))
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

/// Whether arguments of this syntax and schema begin here, or the call ends, but for a slip.
pub(crate) fn begin_with_slip(
    syntax: &ArgumentSyntax,
    input: Cursor,
    schema: &Value,
) -> Result<bool, Wait> {
    let input = input.past_gap()?;
    match syntax {
        ArgumentSyntax::Json => json_reader::begins_with_slip(input, schema),
        ArgumentSyntax::Python => {
            LiteralReader::new(LiteralDialect::Python).begins_with_slip(input, schema)
        }
        ArgumentSyntax::BareKeys(quote) => {
            LiteralReader::new(LiteralDialect::BareKeys(quote.clone()))
                .begins_with_slip(input, schema)
        }
        ArgumentSyntax::Tags(tags) => {
            TagReader::new(tags.clone()).slip_follows_closer(input, schema)
        }
    }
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
