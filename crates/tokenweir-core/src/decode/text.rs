//! Reasoning and content: text runs on until a marker has a role, and stray markers are taken out of it (R2, R6).

use super::bare;
use super::block::CallBlock;
use super::finder::Found;
use super::header::Header;
use super::machine::{Machine, MachineState, Transition};
use super::markdown::{Code, Markdown};
use super::position::TextOpener;
use super::slips::{self, GarbledMarker, Surroundings};
use super::unopened::UnopenedCalls;
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::stages::TextField;
use crate::{DropReason, arguments, limits};

/// What a marker would do where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cue {
    Switch(TextField),
    OpenContent,
    OpenCalls,
    Close,
    OpenMessage,
    EndMessage,
}

/// A slip that the text at the cursor turns out to be (R9).
enum TextSlip {
    Marker(GarbledMarker),
    /// A head that no opener comes before, and where it ends.
    Head(Found, usize),
    /// A stray sign or inner tag, and where it ends.
    Stray(usize),
    /// It is too soon to tell whether these are calls without their opener.
    Unopened,
}

#[inline]
pub(super) fn run(machine: &mut Machine) -> Transition {
    let spellings = machine.input.spellings();
    while let Some(&byte) = machine.input.rest().as_bytes().first() {
        let hit = machine.input.marker()?;
        let is_blank = machine.stages.is_blank();
        let may_be_slip = if is_blank {
            !byte.is_ascii_whitespace()
        } else {
            spellings.stops_text(byte)
        };
        let next = if let Some(hit) = hit
            && let Some(cue) = role(machine, hit)?
        {
            follow(machine, hit, cue)
        } else if may_be_slip && let Some(slip) = find_slip(machine)? {
            follow_slip(machine, slip)
        } else if let Some(hit) = hit {
            pass_idle_marker(machine, hit);
            None
        } else if machine.turn.expected.has(Roles::CLOSER)
            && is_blank
            && machine.input.ends_in_marker()
        {
            machine.boundary_to(machine.input.tape.end());
            None
        } else if machine.turn.watches_for_bare_calls() {
            bare::meet_text(machine)
        } else {
            // The first thing after a marker is looked at by itself.
            let is_leading_space = is_blank && !may_be_slip;
            let text = if is_leading_space {
                machine.input.take_run(|byte| !byte.is_ascii_whitespace())
            } else {
                machine.input.take_run(|byte| spellings.stops_text(byte))
            };
            keep(machine, text);
            None
        };
        if let Some(next) = next {
            return Ok(next);
        }
    }
    Err(Wait)
}

/// Gives `text`, which the cursor has just passed, to the open field.
#[inline]
pub(super) fn keep(machine: &mut Machine, text: &str) {
    machine.turn.markdown.read(text);
    if machine.turn.field == TextField::Content && machine.turn.bare_calls.drop_text(text) {
        return machine.drop_to(machine.input.at, DropReason::AfterBareCall);
    }
    machine
        .stages
        .text(machine.turn.field, machine.input.at, &mut machine.io);
}

/// What the marker here does, unless it is only being talked about.
fn role(machine: &Machine, hit: Hit) -> Result<Option<Cue>, Wait> {
    let Some(cue) = cue(machine, hit) else {
        return Ok(None);
    };
    let is_mention =
        !hit.by_id && loses_role(machine, hit, cue)? || is_mention_of_head(machine, hit)?;
    Ok((!is_mention).then_some(cue))
}

/// Drops a marker that has no role if it is stray, and else keeps it as text.
fn pass_idle_marker(machine: &mut Machine, hit: Hit) {
    if is_stray(machine, hit) && !is_quoted(machine) {
        machine.drop_to(hit.end, DropReason::ControlToken);
    } else {
        let text = machine.input.take(hit.end - machine.input.at);
        keep(machine, text);
    }
}

fn is_quoted(machine: &Machine) -> bool {
    in_json_string(machine).unwrap_or_else(|| machine.turn.markdown.code().is_some())
}

fn find_slip(machine: &Machine) -> Result<Option<TextSlip>, Wait> {
    let (input, turn) = (machine.input, &machine.turn);
    let (spellings, is_blank) = (input.spellings(), machine.stages.is_blank());
    let reads_calls = turn.field == TextField::Content && !machine.tools.is_empty();
    let awaits_marker =
        is_blank || turn.field == TextField::Reasoning || turn.expected != Roles::NONE;
    let is_settled = !input.context.mends_slips
        || turn.refuted == Some(input.at)
        || input.at < input.tape.prompt_end;
    if !(reads_calls || awaits_marker) || is_settled || is_quoted(machine) {
        return Ok(None);
    }
    let in_section = is_blank && turn.expected.has(Roles::SECTION_CLOSE);
    let names = machine
        .tools
        .iter()
        .filter(|_| reads_calls)
        .map(|tool| tool.name.as_str());
    let beginnings = spellings.beginnings.iter().map(String::as_str).chain(names);
    let may_be_markup = in_section
        || spellings.resembles_marker(input)?
        || is_blank && input.is_at_any(beginnings)?;
    if may_be_markup {
        let surroundings = match (is_blank, turn.markdown.is_at_line_start()) {
            (true, _) => Surroundings::Blank,
            (false, true) => Surroundings::LineStart,
            (false, false) => Surroundings::Text,
        };
        let has_role = |hit: Hit| match cue(machine, hit) {
            Some(Cue::OpenCalls) => reads_calls,
            Some(_) => true,
            None => hit.roles.has(Roles::TURN),
        };
        if let Some(marker) = slips::marker(input, surroundings, has_role)? {
            return Ok(Some(TextSlip::Marker(marker)));
        }
        if reads_calls
            && let Some((found, end)) = slips::head(input, machine.tools)?
            && (in_section || slips::has_markup(input, end)?)
        {
            return Ok(Some(TextSlip::Head(found, end)));
        }
    }
    if is_blank
        && reads_calls
        && (may_be_markup || turn.has_calls)
        && !input.ends_in_marker()
        && input.marker()?.is_none()
        && let Some(end) = slips::stray(input, turn.has_calls)?
    {
        return Ok(Some(TextSlip::Stray(end)));
    }
    let may_lack_opener = reads_calls
        && is_blank
        && spellings.has_closer
        && !turn.watches_for_bare_calls()
        && turn.unopened_failures < limits::FRUITLESS_SEARCHES;
    let may_be_call = may_be_markup || input.rest().starts_with(['{', '[']);
    Ok((may_lack_opener && may_be_call && input.marker()?.is_none()).then_some(TextSlip::Unopened))
}

#[cold]
fn follow_slip(machine: &mut Machine, slip: TextSlip) -> Option<MachineState> {
    let start = machine.input.at;
    let marker = match slip {
        TextSlip::Head(found, end) => return Some(CallBlock::start_at_head(found, end, machine)),
        TextSlip::Unopened => return Some(MachineState::Unopened(UnopenedCalls::at(start))),
        TextSlip::Stray(end) => {
            machine.drop_to(end, DropReason::GarbledMarker);
            return None;
        }
        TextSlip::Marker(marker) => marker,
    };
    let cue = cue(machine, marker.hit);
    if cue == Some(Cue::OpenCalls) {
        machine.input.at = marker.hit.end;
        return Some(MachineState::Block(CallBlock::after_garbled_opener(
            marker, start,
        )));
    }
    if cue.is_some() {
        machine.stages.boundary(&mut machine.io);
    }
    machine.drop_to(marker.hit.end, DropReason::GarbledMarker);
    follow(machine, marker.hit, cue?)
}

/// The role that a marker has here. Where it could have two, the earlier counts.
fn cue(machine: &Machine, hit: Hit) -> Option<Cue> {
    let (turn, stages, roles) = (&machine.turn, &machine.stages, hit.roles);
    if turn.refuted == Some(machine.input.at) {
        return None;
    }
    let in_content = turn.field == TextField::Content;
    let before_answer = stages.is_blank() && !stages.has_content() && !turn.has_calls;
    // A phrase that ends reasoning in prose is only a phrase in reasoning that a tag opened.
    let ends_reasoning = !in_content && (turn.reasons_in_prose || !hit.is_prose);
    let reads_calls = !machine.tools.is_empty() || turn.expected.has(Roles::SECTION_CLOSE);
    // The opener may have been left out.
    let after_call = turn.has_calls && stages.is_blank();
    let cues = [
        (Roles::MESSAGE_END, true, Cue::EndMessage),
        (
            Roles::MESSAGE_START | Roles::NEXT_HEADER,
            true,
            Cue::OpenMessage,
        ),
        (
            Roles::REASONING_CLOSE,
            ends_reasoning,
            Cue::Switch(TextField::Content),
        ),
        (
            Roles::REASONING_OPEN,
            before_answer,
            Cue::Switch(TextField::Reasoning),
        ),
        (Roles::OPENER | Roles::HEAD, reads_calls, Cue::OpenCalls),
        (
            Roles::CONTENT_OPEN,
            (in_content || !hit.is_prose) && !stages.has_content(),
            Cue::OpenContent,
        ),
        (turn.expected, in_content, Cue::Close),
        (
            Roles::CLOSER,
            in_content && after_call && !(hit.is_prose && roles.has(Roles::CALL_CLOSE)),
            Cue::Close,
        ),
    ];
    cues.into_iter()
        .find(|&(role, counts_here, _)| roles.has(role) && counts_here)
        .map(|(.., cue)| cue)
}

fn follow(machine: &mut Machine, hit: Hit, cue: Cue) -> Option<MachineState> {
    match cue {
        Cue::Switch(field) => {
            machine.boundary_to(hit.end);
            (machine.turn.field, machine.turn.reasons_in_prose) = (field, hit.is_prose);
            match field {
                TextField::Reasoning => {
                    machine.turn.text_opener = hit.marker.map(TextOpener::Marker)
                }
                TextField::Content => machine.turn.has_closed_reasoning = true,
            }
        }
        Cue::OpenContent => {
            machine.boundary_to(hit.end);
            machine.turn.has_closed_reasoning |= machine.turn.field == TextField::Reasoning;
            machine.turn.field = TextField::Content;
            machine.turn.expected |= hit.closer;
            machine.turn.text_opener = hit.marker.map(TextOpener::Marker);
        }
        Cue::Close => machine.take_closer(hit),
        Cue::OpenCalls => return Some(MachineState::Block(CallBlock::at_opener(machine, hit))),
        Cue::OpenMessage => return Some(MachineState::Header(Header::at(machine.input.at))),
        Cue::EndMessage => {
            // Line breaks before the end of the turn are the model's own.
            if !hit.roles.has(Roles::END_OF_TURN) {
                machine.stages.boundary(&mut machine.io);
            }
            machine.drop_to(hit.end, DropReason::Marker);
            (machine.turn.field, machine.turn.markdown) = (TextField::Content, Markdown::default());
            machine.turn.text_opener = None;
            return Some(MachineState::Header(Header::at(hit.end)));
        }
    }
    None
}

/// Reasoning may well name a tool in its head alone, so there the head needs its arguments after it.
fn is_mention_of_head(machine: &Machine, hit: Hit) -> Result<bool, Wait> {
    if machine.turn.field == TextField::Content || !hit.roles.has(Roles::HEAD) {
        return Ok(false);
    }
    Ok(!arguments::begin_at(
        &machine.input.syntax.arguments[0],
        machine.input.moved_to(hit.end),
    )?)
}

fn is_stray(machine: &Machine, hit: Hit) -> bool {
    let reads_calls = machine.turn.field == TextField::Content && !machine.tools.is_empty();
    !hit.is_prose
        && (hit.roles.has(Roles::CONTROL) || hit.roles.has(Roles::CALL_MARKER) && reads_calls)
}

/// In a JSON answer only strings quote, and backticks do not.
fn in_json_string(machine: &Machine) -> Option<bool> {
    machine
        .stages
        .in_json_string()
        .filter(|_| machine.turn.field == TextField::Content)
}

/// Whether a marker with a role is only being talked about.
fn loses_role(machine: &Machine, hit: Hit, cue: Cue) -> Result<bool, Wait> {
    if let Some(in_string) = in_json_string(machine) {
        return Ok(in_string);
    }
    let markdown = machine.turn.markdown;
    let opens_call = cue == Cue::OpenCalls || cue == Cue::OpenMessage && hit.is_prose;
    Ok(match markdown.code() {
        Some(Code::Span {
            ticks,
            is_empty: true,
            ..
        }) if closes_span(machine.input.moved_to(hit.end), ticks)? => true,
        Some(Code::Span {
            fence_indent: Some(_),
            ..
        }) => opens_call && opens_fence(markdown, machine.input)?,
        Some(Code::Fence { .. }) => opens_call,
        _ => false,
    })
}

fn closes_span(mut input: Cursor, ticks: usize) -> Result<bool, Wait> {
    Ok(ticks <= limits::GAP && input.eat(&"`".repeat(ticks))? && input.peek()? != Some(b'`'))
}

/// Whether the backticks that began this line stay unmatched to its end.
fn opens_fence(mut markdown: Markdown, mut input: Cursor) -> Result<bool, Wait> {
    let limit = input.at + limits::HEADER;
    while input.at < limit {
        match input.peek()? {
            Some(b'`') => {}
            next if markdown.code().is_none() || matches!(next, None | Some(b'\n')) => break,
            _ => {}
        }
        markdown.read(input.take_char());
    }
    Ok(markdown.code().is_some())
}
