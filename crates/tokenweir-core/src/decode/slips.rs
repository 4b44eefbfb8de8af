//! Slips outside a call's arguments (R9): in a head, a recipient, an envelope, or a marker among text.

use super::envelope::CallEnvelope;
use super::finder::Found;
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::ArgumentSyntax;
use crate::slips::{Damage, Readings, SlipReading, SlipSearch, SpelledPattern, markup_at};
use crate::{Mend, Tool, arguments};

/// The head here that names an offered tool and leads to its arguments, though it or their start has a slip.
#[cold]
pub(super) fn head(input: Cursor, tools: &[Tool]) -> Result<Option<(Found, usize)>, Wait> {
    let names = Vec::from_iter(tools.iter().map(|tool| tool.name.as_str()));
    let mut readings = Readings::default();
    for head in &input.spellings().heads {
        let syntax = &input.syntax.arguments[head.arguments];
        for reading in SlipSearch::among(&names).readings(&head.spelling, input)? {
            let text = input.tape.slice(input.at..reading.after.at);
            let begins = if head.is_envelope {
                arguments::begin_at(&ArgumentSyntax::Json, reading.after)?
            } else {
                arguments::begin_at(syntax, reading.after)?
            };
            let closes_itself = !begins && text.ends_with("/>");
            let may_slip_again = reading.slip.is_none();
            if begins
                || closes_itself
                || may_slip_again && begin_with_slip(syntax, &reading, tools)?
            {
                readings.add(reading, (head, closes_itself));
            }
        }
    }
    Ok(readings
        .if_one_word()
        .map(|(reading, (head, closes_itself))| {
            let found = Found {
                name: reading.word.to_owned(),
                mend: reading.mend(),
                name_span: reading.word_span,
                arguments_at: (!closes_itself).then_some(reading.after.at),
                syntax: head.arguments,
                closer: if closes_itself {
                    Roles::NONE
                } else {
                    head.closer
                },
                envelope: head.is_envelope.then(CallEnvelope::past_name_and_arguments),
                is_partial: false,
            };
            (found, reading.after.at)
        }))
}

fn begin_with_slip(
    syntax: &ArgumentSyntax,
    head: &SlipReading,
    tools: &[Tool],
) -> Result<bool, Wait> {
    match tools.iter().find(|tool| tool.name == head.word) {
        Some(tool) => arguments::begin_with_slip(syntax, head.after, &tool.parameters),
        None => Ok(false),
    }
}

/// Whether there is any of the format's markup from `input` to the first thing after `end`. Prose has none.
pub(super) fn has_markup(mut input: Cursor, end: usize) -> Result<bool, Wait> {
    let last = input.moved_to(end).past_gap()?.at;
    while input.at <= last && input.peek()?.is_some() {
        if markup_at(input, "")?.is_some() && !is_for_text(input.marker()?) {
            return Ok(true);
        }
        input.take_char();
    }
    Ok(false)
}

/// Whether a marker is one of turns, reasoning or content, and so none of a call's.
fn is_for_text(hit: Option<Hit>) -> bool {
    hit.is_some_and(|hit| {
        hit.roles.has(Roles::TURN) || hit.marker.is_some() && hit.roles.has(Roles::CONTROL)
    })
}

/// The one of these spellings that is here but for a slip, and after which `goes_on` holds.
#[cold]
pub(super) fn signs<'a>(
    spellings: &[SpelledPattern],
    input: Cursor<'a>,
    goes_on: impl Fn(Cursor<'a>) -> Result<bool, Wait>,
) -> Result<Option<SlipReading<'a>>, Wait> {
    let mut readings = Readings::default();
    for spelling in spellings {
        for reading in SlipSearch::WORDLESS.readings(spelling, input.past_gap()?)? {
            if reading.slip.is_some() && goes_on(reading.after.past_gap()?)? {
                readings.add(reading, ());
            }
        }
    }
    Ok(readings.any().map(|(reading, ())| reading))
}

/// The recipient, in the header from `input` to `body`, that has a slip and names an offered tool. The place where its
/// arguments begin comes with it.
#[cold]
pub(super) fn recipient(
    mut input: Cursor,
    body: usize,
    tools: &[Tool],
) -> Result<Option<(Found, usize)>, Wait> {
    let header = input.tape.slice(input.at..body);
    let names = Vec::from_iter(
        tools
            .iter()
            .map(|tool| tool.name.as_str())
            .filter(|name| header.contains(name)),
    );
    let mut readings = Readings::default();
    while input.at < body && !names.is_empty() {
        for spelling in &input.spellings().recipients {
            for reading in SlipSearch::among(&names).readings(spelling, input)? {
                let has_lead = reading.word_span.start > input.at || spelling.begins_with_word();
                let is_whole_name = !input
                    .moved_to(reading.word_span.end)
                    .peek()?
                    .is_some_and(is_name_byte);
                let start = reading.after.at.max(body);
                if reading.slip.is_some()
                    && has_lead
                    && is_whole_name
                    && body_is_call(input.moved_to(start))?
                {
                    readings.add(reading, start);
                }
            }
        }
        input.skip_word();
    }
    Ok(readings.if_one_word().map(|(reading, start)| {
        let found = Found {
            name: reading.word.to_owned(),
            mend: reading.mend(),
            name_span: reading.word_span,
            ..Found::default()
        };
        (found, start)
    }))
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

/// Whether what is here is what the body of a call's message begins with.
pub(super) fn body_is_call(input: Cursor) -> Result<bool, Wait> {
    let next = input.past_gap()?;
    let has_arguments =
        !next.is_at(Roles::CLOSER)? && arguments::begin_at(&input.syntax.arguments[0], next)?;
    Ok(has_arguments || next.is_at(Roles::OPENER | Roles::HEAD)?)
}

/// Whether a marker ends a call's message, though the body is still to come.
pub(super) fn is_early_message_end(hit: Hit, input: Cursor) -> Result<bool, Wait> {
    let may_go_on = hit.roles.has(Roles::MESSAGE_END) && !hit.roles.has(Roles::END_OF_TURN);
    Ok(may_go_on && input.context.mends_slips && body_is_call(input.moved_to(hit.end))?)
}

/// The end of the sign or inner tag here, if it stands alone between a call and a marker, or between two markers.
pub(super) fn stray(input: Cursor, follows_call: bool) -> Result<Option<usize>, Wait> {
    let after = match markup_at(input, "")? {
        Some(after) => after,
        None if follows_call && input.rest().starts_with(['<', '>', '}', ']', ')']) => {
            input.moved_to(input.at + 1)
        }
        None => return Ok(None),
    };
    let next = after.past_gap()?;
    let is_alone = match next.marker()? {
        Some(hit) => hit.marker.is_some(),
        None => follows_call && next.peek()?.is_none(),
    };
    Ok(is_alone.then_some(after.at))
}

/// A marker that was found by its spelling.
#[derive(Clone, Copy, Debug)]
pub(super) struct GarbledMarker {
    pub(super) hit: Hit,
    pub(super) mend: Mend,
}

/// What comes before a garbled marker, which says how much evidence it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Surroundings {
    /// Only whitespace, since the last marker or the start.
    Blank,
    LineStart,
    Text,
}

/// The marker here that has a slip, among those that `has_role` here.
#[cold]
pub(super) fn marker(
    input: Cursor,
    surroundings: Surroundings,
    has_role: impl Fn(Hit) -> bool,
) -> Result<Option<GarbledMarker>, Wait> {
    let mut readings = Readings::default();
    for (spelling, index) in &input.spellings().markers {
        let marker = &input.syntax.markers[*index];
        let hit = |end| Hit {
            roles: marker.roles,
            closer: marker.closer,
            is_prose: false,
            by_id: false,
            end,
            marker: Some(*index),
        };
        if !has_role(hit(input.at)) {
            continue;
        }
        for reading in SlipSearch::WORDLESS.readings(spelling, input)? {
            let hit = hit(reading.after.at);
            if is_evident(&reading, spelling, hit, input, surroundings)? {
                readings.add(reading, hit);
            }
        }
    }
    Ok(readings.any().and_then(|(reading, hit)| {
        Some(GarbledMarker {
            hit,
            mend: reading.mend()?,
        })
    }))
}

/// Whether the text from `start` on is this marker with a slip, and no tag or word of the model's own.
fn is_evident(
    reading: &SlipReading,
    spelling: &SpelledPattern,
    hit: Hit,
    start: Cursor,
    surroundings: Surroundings,
) -> Result<bool, Wait> {
    let Some(slip) = reading.slip.filter(|_| reading.after.at > start.at) else {
        return Ok(false);
    };
    let is_blank = surroundings == Surroundings::Blank;
    let is_stray_markup = slip.mend == Mend::StraySyntax && markup_at(start, "")?.is_some();
    if ends_in_sound_marker(start, hit)? && !(is_stray_markup && (is_blank || slip.unit > 0)) {
        return Ok(false);
    }
    // A sound marker is what it is, unless a call after it shows that it stands for an opener.
    if start.marker()?.is_some_and(|sound| sound.marker.is_some()) && !hit.roles.has(Roles::OPENER)
    {
        return Ok(false);
    }
    let has_several_markers = spelling.marker_count() > 1;
    if slip.mend == Mend::ReplacedSyntax && !has_several_markers {
        // Nothing is left of the marker, so only a call after it can show that it was meant.
        return Ok(hit.roles.has(Roles::OPENER) && start.is_at(Roles::CALL_MARKER)?);
    }
    // An opener is proved by the name after it, and a call's closer by the call before it.
    if hit.roles.has(Roles::OPENER)
        || is_blank && hit.roles.has(Roles::CLOSER)
        || has_several_markers
    {
        return Ok(true);
    }
    let is_before_marker = reading
        .after
        .past_gap()?
        .marker()?
        .is_some_and(|next| !next.is_prose);
    let is_typo = slip.mend == Mend::MisspelledSyntax && slip.damage == Damage::Slight;
    // With one letter for another it may be another word, as `</thing>` is, unless it is set off as a marker would be.
    let written = start.tape.slice(start.at..hit.end).chars().count();
    let is_other_word = written == spelling.char_count();
    let is_set_off = surroundings != Surroundings::Text || { reading.after }.eat("\n\n")?;
    let has_own_line = surroundings != Surroundings::Text && { reading.after }.eat("\n")?;
    if slip.damage == Damage::Edge && written + 1 == spelling.char_count() {
        return Ok(has_own_line);
    }
    let lacks_marker = slip.damage == Damage::Absent && is_blank;
    Ok(is_before_marker && (is_typo || lacks_marker) || is_typo && (is_set_off || !is_other_word))
}

/// Whether a marker as it should be begins inside the garbled one, so that what comes before that is text.
fn ends_in_sound_marker(mut input: Cursor, garbled: Hit) -> Result<bool, Wait> {
    input.take_char();
    while input.at < garbled.end {
        if input
            .marker()?
            .is_some_and(|hit| hit.marker == garbled.marker)
        {
            return Ok(true);
        }
        input.take_char();
    }
    Ok(false)
}
