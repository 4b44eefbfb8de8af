//! Slips in the tag before a raw value (R9). The evidence is a key that the call still lacks.

use serde_json::Value;

use super::{TagReader, TagSlip};
use crate::arguments::schema::Types;
use crate::arguments::{ArgumentDraft, ArgumentsEnd, MaybeEnd};
use crate::cursor::{Cursor, Hit, PatternMatch, Wait};
use crate::format::roles::Roles;
use crate::slips::{Damage, Readings, SlipEvidence, SlipReading, SlipSearch, garbled_quotes};
use crate::{DropReason, Mend, limits};

impl TagReader {
    pub(super) fn meet_opener(
        &mut self,
        opener: &PatternMatch,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if out.mends_slips && self.is_no_key(opener, *input, schema)? {
            return Ok(Some(ArgumentsEnd::Broken { depth: 0 }));
        }
        let is_out_of_place =
            self.writer.in_array() && self.tags.item.as_deref() != Some(opener.name);
        // The array's closer may have been left out.
        out.is_doubtful |= is_out_of_place;
        let (mut key, mut stated_type) = (opener.name, opener.stated_type);
        if out.mends_slips && self.may_have_slip(opener, input.at, schema) {
            match self.slipped_opener(*input, schema)? {
                TagSlip::Mended(reading, mend) if reading.after.at == opener.after.at => {
                    out.mend_slip(mend);
                    (key, stated_type) = (reading.word, reading.stated_type);
                }
                TagSlip::Mended(..) | TagSlip::Unclear if self.writer.lists_keys(schema) => {
                    return Ok(Some(ArgumentsEnd::Broken { depth: 0 }));
                }
                _ => {}
            }
        }
        self.begin_entry(key, stated_type);
        input.at = opener.after.at;
        Ok(None)
    }

    /// Meets what is neither an opener nor plainly the call's end.
    #[cold]
    pub(super) fn meet_slip(
        &mut self,
        input: &mut Cursor,
        schema: &Value,
        out: &mut ArgumentDraft,
    ) -> MaybeEnd {
        if self.writer.depth() == 0
            && let Some(after) = past_head_of(out.tool, *input)?
        {
            out.mend(Mend::StraySyntax);
            out.omit(input, after, DropReason::Marker);
            return Ok(None);
        }
        match self.slipped_opener(*input, schema)? {
            TagSlip::Mended(reading, mend) => {
                out.mend_slip(mend);
                self.begin_entry(reading.word, reading.stated_type);
                input.at = reading.after.at;
                Ok(None)
            }
            TagSlip::Unclear => Ok(Some(ArgumentsEnd::Broken { depth: 0 })),
            TagSlip::None if self.is_early_end(*input, schema)? => {
                Ok(Some(ArgumentsEnd::Broken { depth: 0 }))
            }
            TagSlip::None if input.is_at(Roles::CLOSER)? => self.meet_other(input, out),
            TagSlip::None => match self.slipped_call_end(*input)? {
                Some(_) if self.has_closer_after_end(*input)? => {
                    Ok(Some(ArgumentsEnd::Broken { depth: 0 }))
                }
                Some(mend) => {
                    out.mend(mend);
                    Ok(Some(self.end(out)))
                }
                None => self.meet_other(input, out),
            },
        }
    }

    /// Where any tag may be a key: whether this one is in another's place, as it is not due and no value follows it.
    fn is_no_key(
        &self,
        opener: &PatternMatch,
        input: Cursor,
        schema: &Value,
    ) -> Result<bool, Wait> {
        let is_undue = match self.tags.item.as_deref() {
            None => false,
            Some(item) if self.writer.in_array() => opener.name != item,
            _ if self.writer.knows(opener.name, schema) => !self.writer.lacks(opener.name, schema),
            _ => input.is_at(Roles::OPENER)?,
        };
        if !is_undue {
            return Ok(false);
        }
        let mut next = opener.after.past_gap()?;
        Ok(next.is_at(Roles::ENDS_CALL)? || next.eat("</")?)
    }

    /// Whether a marker here ends the call, though a key that it lacks comes next, or after one more marker.
    fn is_early_end(&self, input: Cursor, schema: &Value) -> Result<bool, Wait> {
        let ends_call = |hit: &Hit| hit.roles.has(Roles::CLOSER | Roles::OPENER);
        let Some(end) = input.marker()?.filter(ends_call) else {
            return Ok(false);
        };
        if self.has_closer_after_end(input)? {
            return Ok(true);
        }
        let mut next = input.moved_to(end.end).past_gap()?;
        if next.begins_any(&self.tags.openers)?.is_none()
            && let Some(hit) = next.marker()?
            && !hit.roles.has(Roles::ENDS_CALL)
        {
            next = next.moved_to(hit.end).past_gap()?;
        }
        let opener = next.begins_any(&self.tags.openers)?;
        Ok(opener.is_some_and(|opener| !opener.is_cut && self.writer.lacks(opener.name, schema)))
    }

    /// Where closers name their key: whether one follows the call's end here, before any other marker of calls does.
    fn has_closer_after_end(&self, mut input: Cursor) -> Result<bool, Wait> {
        if self.tags.item.is_none() {
            return Ok(false);
        }
        let limit = input.at + limits::SLIP;
        input.take_char();
        while input.at < limit && input.peek()?.is_some() && !input.is_at(Roles::ENDS_CALL)? {
            if input.matches(&self.tags.closer)?.is_some() {
                return Ok(true);
            }
            input.take_char();
        }
        Ok(false)
    }

    /// Whether an opener that matches could also be one with a slip, as `<parameter=cmdls >` could.
    fn may_have_slip(&self, opener: &PatternMatch, start: usize, schema: &Value) -> bool {
        let is_word = opener
            .name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-.".contains(&byte));
        let is_set_off = opener.after.tape.byte(opener.name_span.end) == Some(b' ');
        let text = opener.after.tape.slice(start..opener.after.at);
        let has_one_quote = text.bytes().filter(|&byte| byte == b'"').count() % 2 == 1;
        has_one_quote || (!is_word || is_set_off) && !self.writer.knows(opener.name, schema)
    }

    /// The opener here, if it has a slip.
    #[cold]
    pub(super) fn slipped_opener<'a>(
        &self,
        input: Cursor<'a>,
        schema: &Value,
    ) -> Result<TagSlip<SlipReading<'a>>, Wait> {
        let item = self.tags.item.as_deref().filter(|_| self.writer.in_array());
        let keys = item.map_or_else(|| self.writer.lacking_keys(schema), |item| vec![item]);
        let has_evidence = item.is_some() || self.writer.lists_keys(schema);
        if !has_evidence && input.is_at(Roles::ENDS_CALL)? {
            return Ok(TagSlip::None);
        }
        let search = SlipSearch {
            evidence: if has_evidence {
                SlipEvidence::Among(&keys)
            } else {
                SlipEvidence::AnyWord
            },
            own_key: self.writer.key(0).unwrap_or(""),
        };
        let mut readings = Readings::default();
        for spelling in &input.spellings().tags.openers {
            for reading in search.readings(spelling, input)? {
                if reading.slip.is_some() && self.begins_value(&reading, schema)? {
                    readings.add(reading, spelling.unit_count());
                }
            }
        }
        if readings.is_empty() {
            return Ok(TagSlip::None);
        }
        let Some((
            reading @ SlipReading {
                slip: Some(slip), ..
            },
            units,
        )) = readings.if_unique()
        else {
            return Ok(TagSlip::Unclear);
        };
        // A tag where the opener's last marker should be may be that marker, garbled beyond recognition.
        let lacks_last_marker =
            slip.damage == Damage::Absent && slip.unit + 1 == units && units > 1;
        let is_unclear = !has_evidence
            || lacks_last_marker && input.spellings().resembles_marker(reading.after)?;
        Ok(if is_unclear {
            TagSlip::Unclear
        } else {
            TagSlip::Mended(reading, slip.mend)
        })
    }

    fn begins_value(&self, opener: &SlipReading, schema: &Value) -> Result<bool, Wait> {
        let next = opener.after.past_gap()?;
        let is_padded = { opener.after }.eat(&self.tags.padding.0)?;
        let last_marker = next
            .spellings()
            .tags
            .opener_end
            .as_ref()
            .map(|marker| next.matches(marker));
        if last_marker
            .transpose()?
            .flatten()
            .is_some_and(|found| found.name.is_empty())
        {
            // The opener has yet to end.
            return Ok(false);
        }
        let is_at_other_tag = match self.tags.item {
            Some(_) => { next }.eat("</")? || self.is_key_as_tag(next, schema)?,
            None => (next.begins_any(&self.tags.openers)?).is_some_and(|entry| !entry.is_cut),
        };
        if is_at_other_tag {
            return Ok(false);
        }
        let is_sound_at_end = opener.damage() < Some(Damage::Edge);
        Ok((is_padded || is_sound_at_end)
            && next.peek()?.is_some()
            && !next.is_at(Roles::ENDS_CALL)?)
    }

    /// Whether all that is left of an opener here is a key that the call lacks, as in `<city>Oslo</parameter>`.
    pub(super) fn is_key_as_tag(&self, mut input: Cursor, schema: &Value) -> Result<bool, Wait> {
        if input.eat("<")? {
            for key in self.writer.lacking_keys(schema) {
                let mut after = input;
                if after.eat(key)? && after.eat(">")? {
                    return self.is_unmatched(key, after);
                }
            }
        }
        Ok(false)
    }

    /// The place after a second opener at the start of the value of `key`, or after the end of one.
    pub(super) fn past_doubled_opener<'a>(
        &self,
        key: &str,
        input: Cursor<'a>,
        schema: &Value,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        // Where tags nest, an entry may have the key of its container.
        if self.tags.item.is_some()
            && self
                .writer
                .types_of_next(key, schema)
                .or_else(Types::ANY)
                .has(Types::ARRAY | Types::OBJECT)
        {
            return Ok(None);
        }
        let padding = &self.tags.padding.0;
        let mut next = input;
        if !next.eat(padding)? && next.eat(">")? && { next }.eat(padding)? {
            return Ok(Some(next));
        }
        if !next
            .peek()?
            .is_some_and(|byte| input.spellings().stops_text(byte))
        {
            return Ok(None);
        }
        for matcher in self
            .tags
            .openers
            .iter()
            .chain(&input.spellings().tags.opener_end)
        {
            if let Some(again) = next.matches(matcher)?
                && (again.name.is_empty()
                    || again.name == key
                        && (self.tags.item.is_none() || self.is_unmatched(key, again.after)?))
            {
                return Ok(Some(again.after));
            }
        }
        Ok(None)
    }

    /// Whether the value ends soon, with no closing tag of this name. In one such as `<body>…</body>` the tag is markup.
    fn is_unmatched(&self, key: &str, mut input: Cursor) -> Result<bool, Wait> {
        let (closing_tag, limit) = (format!("</{key}>"), input.at + limits::SLIP);
        while self.closer_of(Some(key), input)?.is_none() {
            if input.at >= limit || input.peek()?.is_none() || input.eat(&closing_tag)? {
                return Ok(false);
            }
            input.take_char();
        }
        Ok(true)
    }

    /// The place after the marker here that opens a quoted value, if it is misspelled.
    pub(super) fn past_garbled_quote<'a>(
        &self,
        input: Cursor<'a>,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        if !input
            .peek()?
            .is_some_and(|byte| input.spellings().stops_text(byte))
        {
            return Ok(None);
        }
        let reading = garbled_quotes(input)?
            .if_unique()
            .map(|(reading, ())| reading);
        Ok(reading.map(|reading| reading.after))
    }
}

/// The end of the head here, if it is a marker and names this tool.
fn past_head_of(tool: Option<usize>, input: Cursor) -> Result<Option<usize>, Wait> {
    if let Some(tool) = tool
        && input.is_at(Roles::HEAD)?
    {
        let name = input.context.tools[tool].name.as_str();
        for head in &input.syntax.heads {
            if let Some(found) = input
                .matches(&head.matcher)?
                .filter(|found| found.name == name)
            {
                return Ok(Some(found.after.at));
            }
        }
    }
    Ok(None)
}
