//! Where a raw value ends (R5). It has no escapes and may hold its own closer, so that is told by what follows.

use serde_json::Value;

use super::{TagReader, TagSlip};
use crate::Mend;
use crate::arguments::ArgumentDraft;
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;

/// How a value ends.
pub(super) enum ValueEnd {
    /// With the padding and closer that reach to here, which may have needed a mend.
    At(usize, Option<Mend>),
    /// With a slip that has no one reading.
    Unclear,
}

impl TagReader {
    /// How the value ends here, if it does.
    pub(super) fn value_end(
        &self,
        starts_line: bool,
        input: Cursor,
        schema: &Value,
        out: &ArgumentDraft,
    ) -> Result<Option<ValueEnd>, Wait> {
        // Most line breaks lead to more text, which settles it at once.
        let breaks = input
            .rest()
            .bytes()
            .take(2)
            .take_while(|&byte| byte == b'\n')
            .count();
        if breaks > 0
            && self.tags.padding.1.len() <= 1
            && input
                .moved_to(input.at + breaks)
                .peek()?
                .is_some_and(|next| !input.spellings().stops_value(next))
            && !input.has_special_before(input.at + breaks + 1)
        {
            return Ok(None);
        }
        let mut padded = input;
        padded.eat(&self.tags.padding.1)?;
        if let Some(after) = self.closer(padded, 0)? {
            let counts = padded.has_special_before(after.at)
                || self.can_follow_closer(after)?
                || out.mends_slips && self.slip_follows_closer(after.past_gap()?, schema)?;
            if counts {
                return Ok(Some(ValueEnd::At(after.at, None)));
            }
        } else if out.mends_slips {
            // Another key's closer may be right, and the mend of this value's opener wrong.
            if !out.may_repair() && padded.matches(&self.tags.closer)?.is_some() {
                return Ok(Some(ValueEnd::Unclear));
            }
            match self.slipped_closer(padded, padded.at > input.at, schema)? {
                TagSlip::Mended(end, mend) => return Ok(Some(ValueEnd::At(end, Some(mend)))),
                TagSlip::Unclear => return Ok(Some(ValueEnd::Unclear)),
                TagSlip::None => {}
            }
        }
        // Without its marker, a closer leaves its padding and the line break after it.
        let mut line = if padded.peek()? == Some(b'\n') {
            padded
        } else {
            input
        };
        let starts_line = line.eat("\n")? || starts_line;
        let next = if starts_line {
            line.begins_any(&self.tags.openers)?
        } else {
            None
        };
        let call_ends = self.call_ends(line)?;
        if call_ends && out.mends_slips && self.closer_is_yet_to_come(line)? {
            // The call's closers are part of the value then, which a special token cannot be.
            let is_token = line.marker()?.is_some_and(|hit| hit.by_id);
            return Ok(is_token.then_some(ValueEnd::Unclear));
        }
        let lacks_closer = call_ends
            || next.is_some_and(|next| !next.is_cut && self.writer.lacks(next.name, schema))
            || out.mends_slips && self.next_tag_is_here(line, schema)?;
        // Where any tag may be a key, one that is not due and never closed was some other tag with a slip.
        if lacks_closer
            && out.mends_slips
            && self
                .tags
                .item
                .as_ref()
                .is_some_and(|item| !self.writer.is_at_due_entry(item, schema))
        {
            return Ok(Some(ValueEnd::Unclear));
        }
        Ok(lacks_closer.then_some(ValueEnd::At(line.at, Some(Mend::MissingSyntax))))
    }

    /// The place after the closer here, if it is that of the entry `levels` above the innermost.
    pub(super) fn closer<'a>(
        &self,
        input: Cursor<'a>,
        levels: usize,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        self.closer_of(self.writer.key(levels), input)
    }

    pub(super) fn closer_of<'a>(
        &self,
        key: Option<&str>,
        input: Cursor<'a>,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        let closer = input.matches(&self.tags.closer)?;
        let own = closer.filter(|closer| closer.name.is_empty() || Some(closer.name) == key);
        Ok(own.map(|closer| closer.after))
    }

    pub(super) fn can_follow_closer(&self, input: Cursor) -> Result<bool, Wait> {
        let next = input.past_gap()?;
        // At the end of the output, the opener matches as one that was cut off.
        Ok(next.begins_any(&self.tags.openers)?.is_some()
            || next.is_at(Roles::CLOSER | Roles::MESSAGE_END)?
            || next.ends_in_marker()
            || self.writer.depth() > 1 && next.begins(&self.tags.closer)?.is_some())
    }

    pub(super) fn call_ends(&self, mut input: Cursor) -> Result<bool, Wait> {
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
