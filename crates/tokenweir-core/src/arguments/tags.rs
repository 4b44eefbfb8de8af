//! Arguments written as tags around raw values, such as `<parameter=city>Oslo</parameter>`.
//!
//! A raw value has no escapes and may hold its own closer, so where it ends is told by what follows.

use std::sync::Arc;

use serde_json::Value;

use super::schema::Types;
use super::value::RawValue;
use super::writer::CompactWriter;
use super::{ArgumentDraft, ArgumentsEnd, MaybeEnd, Next, next_outside_string};
use crate::cursor::{Cursor, PatternMatch, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::Tags;
use crate::lexicon::inert;
use crate::{DropReason, Finish, limits};

#[derive(Debug)]
pub(crate) struct TagReader {
    tags: Arc<Tags>,
    state: TagState,
    writer: CompactWriter,
    value: RawValue,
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

impl TagReader {
    pub(super) fn new(tags: Arc<Tags>) -> Self {
        Self {
            tags,
            state: TagState::BetweenTags,
            writer: CompactWriter::default(),
            value: RawValue::default(),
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
                TagState::BetweenTags => self.between_tags(input, out)?,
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

    fn between_tags(&mut self, input: &mut Cursor, out: &mut ArgumentDraft) -> MaybeEnd {
        input.skip_space();
        if let Some(opener) = input.begins_any(&self.tags.openers)? {
            if !opener.is_cut {
                self.begin_entry(&opener, out);
                *input = opener.after;
                return Ok(None);
            }
            out.omit(input, opener.after.at, DropReason::Marker);
        } else if let Some(after) = self.closer(*input, 1)?.filter(|_| self.writer.depth() > 1) {
            self.writer.close(out);
            out.omit(input, after.at, DropReason::Marker);
            return Ok(None);
        }
        Ok(match next_outside_string(input, out)? {
            Next::End(Finish::Length) => Some(ArgumentsEnd::Cut),
            Next::End(Finish::Stop) => {
                self.open_arguments(out);
                self.writer.close_all(out);
                Some(ArgumentsEnd::Whole)
            }
            Next::Stray => None,
            Next::Byte(_) => Some(ArgumentsEnd::Broken { depth: 0 }),
        })
    }

    fn open_arguments(&mut self, out: &mut ArgumentDraft) {
        if self.writer.depth() == 0 {
            self.writer.open(false, out);
        }
    }

    fn begin_entry(&mut self, opener: &PatternMatch, out: &mut ArgumentDraft) {
        self.open_arguments(out);
        let key = opener.name;
        let key = if key.contains('&') {
            key.replace("&quot;", "\"").replace("&amp;", "&")
        } else {
            key.to_owned()
        };
        self.writer.entry(key, out);
        self.state = TagState::AfterOpener(match opener.stated_type {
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
        let types = self.writer.types(schema).or_else(stated);
        if let Some(is_array) = self.nests(types, *input)? {
            self.writer.open(is_array, out);
            self.state = TagState::BetweenTags;
            return Ok(None);
        }
        let padding = &self.tags.padding.0;
        self.state = TagState::ValueEdge {
            starts_line: input.eat(padding)? && padding.ends_with('\n'),
        };
        self.value = RawValue::begin(types, out);
        Ok(None)
    }

    /// If the value here is made of tags: whether it is an array.
    fn nests(&self, types: Types, input: Cursor) -> Result<Option<bool>, Wait> {
        let Some(item) = &self.tags.item else {
            return Ok(None);
        };
        let containers = Types::ARRAY | Types::OBJECT;
        if !types.or_else(containers).has(containers) || self.writer.depth() >= limits::DEPTH {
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
                None if types.has(containers) && !types.has(Types::STRING) => {
                    self.closer(input, 0)?.map(|_| types.has(Types::ARRAY))
                }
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
            self.state = TagState::Value;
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
        let (syntax, padding) = (input.syntax, self.tags.padding.1.bytes().next());
        let may_end = |byte| byte == b'\n' || Some(byte) == padding || syntax.lead_bytes.has(byte);
        let may_end_here = may_end(byte) || input.has_special_before(input.at + 1);
        if may_end_here && let Some(end) = self.value_end(starts_line, *input, schema)? {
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

    /// If the value ends here: the end of its padding and closer.
    fn value_end(
        &self,
        starts_line: bool,
        input: Cursor,
        schema: &Value,
    ) -> Result<Option<usize>, Wait> {
        // Most line breaks lead to more text, which settles it at once.
        if let [b'\n', next, ..] = *input.rest().as_bytes()
            && self.tags.padding.1.len() <= 1
            && !input.syntax.lead_bytes.has(next)
            && !input.has_special_before(input.at + 2)
        {
            return Ok(None);
        }
        let mut padded = input;
        padded.eat(&self.tags.padding.1)?;
        if let Some(after) = self.closer(padded, 0)?
            && (padded.has_special_before(after.at) || self.can_follow_closer(after)?)
        {
            return Ok(Some(after.at));
        }
        let mut line = input;
        let starts_line = line.eat("\n")? || starts_line;
        let next = if starts_line {
            line.begins_any(&self.tags.openers)?
        } else {
            None
        };
        let lacks_closer = next
            .is_some_and(|next| !next.is_cut && self.writer.lacks(next.name, schema))
            || self.call_ends(line)?;
        Ok(lacks_closer.then_some(line.at))
    }

    /// The place after the closer here, if it is that of the entry `levels` above the innermost.
    fn closer<'a>(&self, input: Cursor<'a>, levels: usize) -> Result<Option<Cursor<'a>>, Wait> {
        let closer = input.matches(&self.tags.closer)?;
        Ok(closer
            .filter(|closer| closer.name.is_empty() || Some(closer.name) == self.writer.key(levels))
            .map(|closer| closer.after))
    }

    fn can_follow_closer(&self, input: Cursor) -> Result<bool, Wait> {
        let next = input.past_gap()?;
        // At the end of the output, the opener matches as one that was cut off.
        Ok(next.begins_any(&self.tags.openers)?.is_some()
            || next.is_at(Roles::CLOSER | Roles::MESSAGE_END)?
            || next.ends_in_marker()
            || self.writer.depth() > 1 && next.begins(&self.tags.closer)?.is_some())
    }

    fn call_ends(&self, mut input: Cursor) -> Result<bool, Wait> {
        if input
            .marker()?
            .is_some_and(|hit| hit.by_id && hit.roles.has(Roles::ENDS_CALL))
        {
            return Ok(true);
        }
        for (index, &roles) in self.tags.call_closers.iter().enumerate() {
            if index > 0 {
                input = input.past_gap()?;
            }
            match input.marker()? {
                Some(hit) if hit.roles.has(roles) => input.at = hit.end,
                _ => return Ok(false),
            }
        }
        Ok(!self.tags.call_closers.is_empty())
    }
}
