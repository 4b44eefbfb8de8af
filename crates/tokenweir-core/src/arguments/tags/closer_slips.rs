//! Slips in the tags after a raw value (R9). A value may hold any text, so a garbled tag counts only next to a sound one.

use serde_json::Value;

use super::{TagReader, TagSlip};
use crate::cursor::{Cursor, PatternMatch, Wait};
use crate::format::roles::Roles;
use crate::slips::{Damage, Readings, SlipReading, SlipSearch, SpelledPattern, markup_at};
use crate::{Mend, limits};

impl TagReader {
    /// Whether a sound closer counts because of a slipped opener or call's end at `next`.
    pub(in crate::arguments) fn slip_follows_closer(
        &self,
        next: Cursor,
        schema: &Value,
    ) -> Result<bool, Wait> {
        // A closer that names its key is not written by chance, if markup follows it.
        if self.tags.item.is_some() && ({ next }.eat("<")? || markup_is_near(next)?) {
            return Ok(true);
        }
        if next_message_is_near(next)? {
            return Ok(true);
        }
        let has_opener = !matches!(self.slipped_opener(next, schema)?, TagSlip::None);
        Ok(has_opener
            || self.slipped_call_end(next)?.is_some()
            || self.is_key_as_tag(next, schema)?)
    }

    /// The end of the value's closer here, if it has a slip. `is_padded` says that the closer's padding came before.
    pub(super) fn slipped_closer(
        &self,
        input: Cursor,
        is_padded: bool,
        schema: &Value,
    ) -> Result<TagSlip<usize>, Wait> {
        if self.is_other_marker_for_closer(input, schema)? {
            return Ok(TagSlip::Unclear);
        }
        let remains = input
            .spellings()
            .tags
            .closer_remains
            .iter()
            .map(String::as_str);
        let is_tag_on_own_line = is_padded && input.is_at_any(["</"].into_iter())?;
        if !is_tag_on_own_line
            && !input.spellings().resembles_marker(input)?
            && !input.is_at_any(remains)?
            && markup_at(input, "")?.is_none()
        {
            return Ok(if self.ends_unopened_quote(input)? {
                TagSlip::Unclear
            } else {
                TagSlip::None
            });
        }
        let own_key = self.writer.key(0).unwrap_or("");
        if let Some(misnamed) = input.matches(&self.tags.closer)?
            && !self.closes_container(input)?
            && self.is_sound_after_value(misnamed.after, schema)?
        {
            // Either this tag or the opener has the key wrong.
            let item = self.tags.item.as_deref().unwrap_or("");
            let is_opener_right = self.writer.is_at_due_entry(item, schema);
            return Ok(if is_opener_right {
                TagSlip::Mended(misnamed.after.at, Mend::MisspelledSyntax)
            } else {
                TagSlip::Unclear
            });
        }
        let search = SlipSearch {
            own_key,
            ..SlipSearch::WORDLESS
        };
        let mut readings = Readings::default();
        for spelling in &input.spellings().tags.closers {
            for reading in search.readings(spelling, input)? {
                if reading.after.at > input.at
                    && !self.takes_from_value(&reading, input, is_padded)?
                    && let Some(after) =
                        self.past_garbled_closer(&reading, spelling, input, schema)?
                {
                    readings.add(SlipReading { after, ..reading }, ());
                }
            }
        }
        Ok(match readings.any() {
            Some((
                SlipReading {
                    slip: Some(slip),
                    after,
                    ..
                },
                (),
            )) => {
                // Without its first character, there is no telling whether the one before stood for it.
                let is_start_unclear =
                    slip.damage == Damage::Edge && slip.at == input.at && !is_padded;
                if is_start_unclear {
                    TagSlip::Unclear
                } else {
                    TagSlip::Mended(after.at, slip.mend)
                }
            }
            _ if self.is_ruined_closer(input, schema)? => TagSlip::Unclear,
            _ => TagSlip::None,
        })
    }

    /// Whether a quote's opener stands for the closer or, where a closer is a token and a tag, a tag comes before its tag.
    fn is_other_marker_for_closer(&self, input: Cursor, schema: &Value) -> Result<bool, Wait> {
        if let Some(quote) = &self.tags.quote
            && let Some(open) = input.matches(&quote.open)?
        {
            return self.is_sound_after_value(open.after, schema);
        }
        let Some(own_key) = self.writer.key(0).filter(|_| self.tags.item.is_some()) else {
            return Ok(false);
        };
        let Some(mut next) = past_tag(markup_at(input, "")?.unwrap_or(input))? else {
            return Ok(false);
        };
        let has_own_tag = next.eat("</")? && next.eat(own_key)? && next.eat(">")?;
        Ok(has_own_tag && self.is_sound_after_value(next, schema)?)
    }

    /// The place after a garbled closer, if what follows shows it to be one. That may be the closer itself, spelled right.
    fn past_garbled_closer<'a>(
        &self,
        reading: &SlipReading<'a>,
        spelling: &SpelledPattern,
        start: Cursor,
        schema: &Value,
    ) -> Result<Option<Cursor<'a>>, Wait> {
        // A longer tag, such as `</parameters>`, is more likely the end of a document.
        let written = start.tape.slice(start.at..reading.after.at).chars().count();
        let is_typo = is_misspelled(reading)
            && reading.damage() == Some(Damage::Slight)
            && written <= spelling.char_count();
        let mut after = reading.after;
        if is_typo && let Some(corrected) = self.closer(after.past_gap()?, 0)? {
            after = corrected;
        }
        Ok(self.is_sound_after_value(after, schema)?.then_some(after))
    }

    /// Whether a reading would take the end of a well-formed value for part of its closer, as in `a <</parameter>`.
    fn takes_from_value(
        &self,
        reading: &SlipReading,
        start: Cursor,
        is_padded: bool,
    ) -> Result<bool, Wait> {
        let Some(slip) = reading.slip else {
            return Ok(true);
        };
        let has_doubled_marker = slip.mend == Mend::StraySyntax && slip.unit > 0;
        let mut inside = start;
        let first = inside.take_char();
        if has_doubled_marker || is_padded && inside.rest().starts_with(first) {
            return Ok(false);
        }
        while inside.at < reading.after.at {
            if self.closer(inside, 0)?.is_some() {
                return Ok(true);
            }
            inside.take_char();
        }
        Ok(slip.mend == Mend::StraySyntax && slip.at == start.at)
    }

    /// Whether what is here is like the closer and stands in its place, but is too far from it to be read as one.
    fn is_ruined_closer(&self, start: Cursor, schema: &Value) -> Result<bool, Wait> {
        if let Some(after) = markup_at(start, "")?
            && self.closer(after, 0)?.is_none()
            && !start.is_at(Roles::ENDS_CALL)?
        {
            // Where a closer is a token and a tag, the tag may be what is ruined.
            if self.tags.item.is_some()
                && let Some(after_tag) = past_tag(after)?
                && self.is_sound_after_value(after_tag, schema)?
            {
                return Ok(true);
            }
            return self.is_sound_after_value(after, schema);
        }
        let syllables = &start.spellings().tags.closer_syllables;
        let mut input = start;
        input.take_char();
        while input.at - start.at < limits::NAME / 4
            && input
                .peek()?
                .is_some_and(|byte| !byte.is_ascii_whitespace() && byte != b'<')
        {
            if input.take_char() == ">" {
                let text = start.tape.slice(start.at..input.at).to_lowercase();
                let has_own_key = self
                    .writer
                    .key(0)
                    .is_some_and(|key| text == format!("</{key}>"));
                let is_alike = has_own_key
                    || syllables
                        .iter()
                        .any(|syllable| text.contains(syllable.as_str()));
                return Ok(is_alike && self.is_sound_after_value(input, schema)?);
            }
        }
        Ok(false)
    }

    /// Whether the value ends here as a quoted one does, though no quote was opened.
    fn ends_unopened_quote(&self, input: Cursor) -> Result<bool, Wait> {
        let Some(quote) = self.tags.quote.as_ref().filter(|_| !self.has_quote) else {
            return Ok(false);
        };
        match input.matches(&quote.close)? {
            Some(close) => Ok(self.closer(close.after, 0)?.is_some()),
            None => Ok(false),
        }
    }

    fn is_sound_after_value(&self, input: Cursor, schema: &Value) -> Result<bool, Wait> {
        let next = input.past_gap()?;
        if let Some(opener) = next
            .begins_any(&self.tags.openers)?
            .filter(|opener| !opener.is_cut)
        {
            return Ok(self.is_due(&opener, schema) || !self.writer.lists_keys(schema));
        }
        Ok(self.closes_container(next)? || self.call_ends(next)?)
    }

    /// Whether a value that has lost its closer ends here, in the middle of a line.
    pub(super) fn next_tag_is_here(&self, input: Cursor, schema: &Value) -> Result<bool, Wait> {
        let Some(opener) = input
            .begins_any(&self.tags.openers)?
            .filter(|opener| !opener.is_cut)
        else {
            return self.closes_container(input);
        };
        // Where the format puts each tag on a line, one in the middle of a line is only being talked about.
        let text = input.tape.slice(input.at..opener.after.at);
        Ok(
            (!input.spellings().tags.breaks_lines || text.contains('\n'))
                && self.is_due(&opener, schema),
        )
    }

    /// Whether the value's own closer comes soon after the call's closers here.
    pub(super) fn closer_is_yet_to_come(&self, mut input: Cursor) -> Result<bool, Wait> {
        let limit = input.at + limits::SLIP;
        input.at = input.marker()?.map_or(input.at, |hit| hit.end);

        while input.at < limit
            && let Some(byte) = input.peek()?
        {
            if input.spellings().stops_text(byte) {
                if let Some(after) = self.closer(input, 0)? {
                    return self.can_follow_closer(after);
                }
                if input.is_at(Roles::OPENER | Roles::HEAD | Roles::MESSAGE_START)? {
                    break;
                }
            }
            input.take_char();
        }
        Ok(false)
    }

    fn is_due(&self, opener: &PatternMatch, schema: &Value) -> bool {
        let is_item = self.writer.in_array() && self.tags.item.as_deref() == Some(opener.name);
        is_item || self.writer.lacks(opener.name, schema)
    }

    fn closes_container(&self, input: Cursor) -> Result<bool, Wait> {
        Ok(self.writer.depth() > 1 && self.closer(input, 1)?.is_some())
    }

    /// The slip in the call's closers here, if they have one.
    #[cold]
    pub(super) fn slipped_call_end(&self, input: Cursor) -> Result<Option<Mend>, Wait> {
        let search = SlipSearch {
            own_key: self.writer.key(0).unwrap_or(""),
            ..SlipSearch::WORDLESS
        };
        for spelling in &input.spellings().tags.call_ends {
            for reading in search.readings(spelling, input)? {
                let Some(slip) = reading.slip else { continue };
                let has_last_marker =
                    slip.unit + 1 < spelling.unit_count() || slip.mend == Mend::StraySyntax;
                let is_there = reading.after.at > input.at;
                if is_there && (has_last_marker || is_misspelled(&reading))
                    || follows_call(reading.after, is_there)?
                {
                    return Ok(Some(slip.mend));
                }
            }
        }
        Ok(None)
    }
}

/// Whether a message starts here or after one marker, so that the end of the last one was left out or replaced.
fn next_message_is_near(input: Cursor) -> Result<bool, Wait> {
    let Some(hit) = input.marker()? else {
        return Ok(false);
    };
    Ok(hit.roles.has(Roles::MESSAGE_START)
        || input.moved_to(hit.end).is_at(Roles::MESSAGE_START)?)
}

/// The place after the tag here, whatever its name.
fn past_tag(mut input: Cursor) -> Result<Option<Cursor>, Wait> {
    if !input.eat("<")? {
        return Ok(None);
    }
    let is_in_name = |byte: u8| byte != b'>' && byte.is_ascii_graphic();
    let mut end = input.past_bytes(limits::NAME, is_in_name)?;
    Ok(end.eat(">")?.then_some(end))
}

/// Whether some of the format's markup comes within a few bytes, with no whitespace before it.
fn markup_is_near(mut input: Cursor) -> Result<bool, Wait> {
    let limit = input.at + limits::NAME / 8;
    while input.at < limit
        && input
            .peek()?
            .is_some_and(|byte| !byte.is_ascii_whitespace())
    {
        if markup_at(input, "")?.is_some() {
            return Ok(true);
        }
        input.take_char();
    }
    Ok(false)
}

fn is_misspelled(reading: &SlipReading) -> bool {
    reading.mend() == Some(Mend::MisspelledSyntax) && reading.damage() < Some(Damage::Edge)
}

/// Whether the text here is what follows a call: the next one, or with `may_end_turn` the end of them all.
fn follows_call(input: Cursor, may_end_turn: bool) -> Result<bool, Wait> {
    let mut next = input.past_gap()?;
    let is_end =
        next.peek()?.is_none() || next.is_at(Roles::SECTION_CLOSE | Roles::MESSAGE_EDGE)?;
    if is_end {
        return Ok(may_end_turn && !next.is_cut_off()?);
    }
    let Some(hit) = next
        .marker()?
        .filter(|hit| hit.roles.has(Roles::OPENER | Roles::HEAD))
    else {
        return Ok(false);
    };
    if hit.roles.has(Roles::OPENER) {
        next = next.moved_to(hit.end).past_gap()?;
    }
    for head in &input.syntax.heads {
        if next
            .matches(&head.matcher)?
            .is_some_and(|found| input.is_offered(found.name))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
