//! Arguments written as tags around raw values, such as `<parameter=city>Oslo</parameter>`.

mod closer_slips;
mod opener_slips;
mod value_end;

use std::sync::Arc;

use serde_json::Value;

use crate::arguments::schema::Types;
use crate::arguments::value::RawValue;
use crate::arguments::writer::CompactWriter;
use crate::arguments::{ArgumentDraft, ArgumentsEnd, MaybeEnd, Next, next_outside_string};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::Tags;
use crate::lexicon::inert;
use crate::{DropReason, Finish, Mend, limits};

use value_end::ValueEnd;

#[derive(Debug)]
pub(crate) struct TagReader {
    tags: Arc<Tags>,
    state: TagState,
    writer: CompactWriter,
    /// The key of the opener that was just read.
    key: String,
    value: RawValue,
    /// Part of the value was quoted.
    has_quote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TagState {
    BetweenTags,
    /// After a tag that states this type for its value.
    AfterOpener(Types),
    /// Where a quoted stretch of the value may begin, and which is the start of a line if the value is padded.
    ValueEdge {
        starts_line: bool,
    },
    Value,
    Quoted,
}

/// What a slip comes to.
enum TagSlip<T> {
    None,
    Mended(T, Mend),
    /// There is one, but not just one reading of it.
    Unclear,
}

impl TagReader {
    pub(super) fn new(tags: Arc<Tags>) -> Self {
        Self {
            tags,
            state: TagState::BetweenTags,
            writer: CompactWriter::default(),
            key: String::new(),
            value: RawValue::default(),
            has_quote: false,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        // Inert text has no control characters, but may end in the spaces that pad a closer.
        let may_hold_padding = self
            .tags
            .padding
            .1
            .bytes()
            .next()
            .is_some_and(|byte| byte >= b' ');
        (matches!(self.state, TagState::Value | TagState::Quoted)
            && self.value.streams()
            && !may_hold_padding)
            .then_some(inert::IN_RAW_STRING)
    }

    pub(super) fn read(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> Result<ArgumentsEnd, Wait> {
        loop {
            let ending = match self.state {
                TagState::BetweenTags => self.between_tags(input, schema, out)?,
                TagState::AfterOpener(stated) => self.after_opener(stated, input, schema, out)?,
                TagState::ValueEdge { starts_line } => {
                    self.value_edge(starts_line, input, schema, out)?
                }
                TagState::Value => self.value(false, input, schema, out)?,
                TagState::Quoted => self.quoted(input, out)?,
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn between_tags(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        input.skip_space();
        if let Some(opener) = input.begins_any(&self.tags.openers)? {
            if !opener.is_cut {
                return self.meet_opener(&opener, input, schema, out);
            }
            out.omit(input, opener.after.at, DropReason::Marker);
        } else if let Some(after) = self.closer(*input, 1)?.filter(|_| self.writer.depth() > 1) {
            self.writer.close(out);
            out.omit(input, after.at, DropReason::Marker);
            return Ok(None);
        } else if out.mends_slips && !ends_soundly(*input)? {
            return self.meet_slip(input, schema, out);
        }
        self.meet_other(input, out)
    }

    fn meet_other(&mut self, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        Ok(match next_outside_string(input, out)? {
            Next::End(Finish::Length) => Some(ArgumentsEnd::Cut),
            Next::End(Finish::Stop) => Some(self.end(out)),
            Next::Stray => None,
            Next::Byte(_) => Some(ArgumentsEnd::Broken { depth: 0 }),
        })
    }

    fn end(&mut self, out: &mut ArgumentDraft) -> ArgumentsEnd {
        let has_open_tags = self.writer.depth() > 1;
        self.open_arguments(out);
        self.writer.close_all(out);
        if has_open_tags {
            ArgumentsEnd::Closed
        } else {
            ArgumentsEnd::Whole
        }
    }

    fn open_arguments(&mut self, out: &mut ArgumentDraft) {
        if self.writer.depth() == 0 {
            self.writer.open(false, out);
        }
    }

    fn begin_entry(&mut self, key: &str, stated_type: &str) {
        self.key = if key.contains('&') {
            key.replace("&quot;", "\"").replace("&amp;", "&")
        } else {
            key.to_owned()
        };
        self.state = TagState::AfterOpener(match stated_type {
            "true" => Types::STRING,
            "false" => Types::ANY,
            name => Types::named(name),
        });
    }

    fn after_opener(
        &mut self,
        stated: Types,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        let mut value = *input;
        let is_padded = value.eat(&self.tags.padding.0)?;
        // Most values begin with text, and so are neither empty nor the opener again.
        let is_text = value
            .peek()?
            .is_some_and(|byte| byte.is_ascii_alphanumeric());
        if !is_text
            && out.mends_slips
            && let Some(after) = self.past_doubled_opener(&self.key, *input, schema)?
        {
            out.mend(Mend::StraySyntax);
            input.at = after.at;
            return Ok(None);
        }
        let listed = self.writer.types_of_next(&self.key, schema);
        let types = listed.or_else(stated);
        let nests = self.nests(types, *input)?;
        if !is_text
            && nests.is_none()
            && let Some(after) = self.past_needless_value(listed, *input, schema)?
        {
            out.mend(Mend::EmptyValue);
            out.omit(input, after.at, DropReason::Marker);
            self.state = TagState::BetweenTags;
            return Ok(None);
        }
        self.open_arguments(out);
        self.writer.entry(std::mem::take(&mut self.key), out);
        if let Some(is_array) = nests {
            self.writer.open(is_array, out);
            self.state = TagState::BetweenTags;
            return Ok(None);
        }
        input.at = value.at;
        self.state = TagState::ValueEdge {
            starts_line: is_padded && self.tags.padding.0.ends_with('\n'),
        };
        self.value = RawValue::begin(types, out);
        self.has_quote = false;
        Ok(None)
    }

    /// The place after the value here and its closer, if it is empty, optional, and cannot be a string (R5).
    fn past_needless_value<'a>(
        &self,
        types: Types,
        input: Cursor<'a>,
        schema: &Value,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        if types.or_else(Types::STRING).has(Types::STRING) || self.writer.in_array() {
            return Ok(None);
        }
        let closer = self.closer_of(Some(&self.key), input.past_gap()?)?;
        Ok(closer.filter(|_| !self.writer.requires(&self.key, schema)))
    }

    /// If the value here is made of tags: whether it is an array.
    fn nests(&self, types: Types, input: Cursor) -> Result<Option<bool>, Wait> {
        let Some(item) = &self.tags.item else {
            return Ok(None);
        };
        let containers = Types::ARRAY | Types::OBJECT;
        if !types.or_else(containers).has(containers) || self.writer.depth().max(1) >= limits::DEPTH
        {
            return Ok(None);
        }
        let input = input.past_gap()?;
        Ok(
            match input
                .begins_any(&self.tags.openers)?
                .filter(|child| !child.is_cut)
            {
                Some(child) if types.has(Types::ARRAY) == types.has(Types::OBJECT) => {
                    Some(child.name == item)
                }
                Some(_) => Some(types.has(Types::ARRAY)),
                None if types.has(containers) && !types.has(Types::STRING) => self
                    .closer_of(Some(&self.key), input)?
                    .map(|_| types.has(Types::ARRAY)),
                None => None,
            },
        )
    }

    fn value_edge(
        &mut self,
        starts_line: bool,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if let Some(quote) = &self.tags.quote
            && let Some(open) = input.matches(&quote.open)?
        {
            out.omit(input, open.after.at, DropReason::Marker);
            self.state = TagState::Quoted;
            self.has_quote = true;
            return Ok(None);
        }
        if out.mends_slips
            && self.tags.quote.is_some()
            && let Some(after) = self.past_garbled_quote(*input)?
        {
            out.mend(Mend::MisspelledSyntax);
            out.omit(input, after.at, DropReason::Marker);
            self.state = TagState::Quoted;
            self.has_quote = true;
            return Ok(None);
        }
        self.value(starts_line, input, schema, out)
    }

    fn quoted(&mut self, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        let syntax = input.syntax;
        let close = self
            .tags
            .quote
            .as_ref()
            .map(|quote| input.matches(&quote.close))
            .transpose()?
            .flatten();
        if input.peek()?.is_none() {
            self.value.cut(out);
            return Ok(Some(ArgumentsEnd::Cut));
        } else if let Some(close) = close {
            out.omit(input, close.after.at, DropReason::Marker);
            self.state = TagState::ValueEdge { starts_line: false };
        } else if input.token_ends_call()? {
            self.value.cut(out);
            return Ok(Some(ArgumentsEnd::Broken { depth: 0 }));
        } else {
            self.value
                .push(input.take_run(|byte| syntax.lead_bytes.has(byte)), out);
        }
        Ok(None)
    }

    fn value(
        &mut self,
        starts_line: bool,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        let Some(byte) = input.peek()? else {
            if input.finish()? == Finish::Stop && self.value.end_unless_string(out) {
                self.state = TagState::BetweenTags;
                return Ok(None);
            }
            self.value.cut(out);
            return Ok(Some(ArgumentsEnd::Cut));
        };
        let (spellings, padding) = (input.spellings(), self.tags.padding.1.bytes().next());
        let may_end = |byte| byte == b'\n' || Some(byte) == padding || spellings.stops_value(byte);
        let may_end_here = may_end(byte) || input.has_special_before(input.at + 1);
        if may_end_here && let Some(end) = self.value_end(starts_line, *input, schema, out)? {
            let ValueEnd::At(end, mend) = end else {
                self.value.cut(out);
                return Ok(Some(ArgumentsEnd::Broken { depth: 0 }));
            };
            mend.into_iter().for_each(|mend| out.mend(mend));
            self.value.end(out);
            out.omit(input, end, DropReason::Marker);
            self.state = TagState::BetweenTags;
            return Ok(None);
        }
        let hit = if self.value.in_string() {
            None
        } else {
            input.marker()?
        };
        match hit.filter(|hit| hit.roles.has(Roles::CONTROL) && !hit.is_prose) {
            Some(stray) => self.value.push_stray(input, stray.end),
            None => self.value.push(input.take_run(may_end), out),
        }
        self.state = TagState::Value;
        Ok(None)
    }
}

/// Whether the output ends here, or a closer is here that the end or another marker of calls follows.
fn ends_soundly(input: Cursor) -> Result<bool, Wait> {
    let next = match input.marker()? {
        Some(hit) if hit.roles.has(Roles::CLOSER | Roles::MESSAGE_END) => {
            input.moved_to(hit.end).past_gap()?
        }
        _ => return Ok(input.peek()?.is_none()),
    };
    Ok(next.peek()?.is_none() || next.is_at(Roles::ENDS_CALL)? || next.ends_in_marker())
}
