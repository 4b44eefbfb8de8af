//! The header of a message, which says whether its body is reasoning, content or a call (R2).

use super::block::CallBlock;
use super::finder::{Found, is_offered};
use super::machine::{Machine, MachineState, Transition};
use super::position::TextOpener;
use super::slips;
use crate::cursor::{Cursor, PatternMatch, Wait};
use crate::format::matcher::Matcher;
use crate::format::roles::Roles;
use crate::format::syntax::Headers;
use crate::stages::TextField;
use crate::{DropReason, Mend, limits};

#[derive(Debug)]
pub(super) struct Header {
    start: usize,
    /// The output itself began this message, and not the prompt.
    is_announced: bool,
    has_marker: bool,
    /// Something like the start of arguments has come, and was none.
    has_false_start: bool,
}

/// What a header says that its body is.
enum MessageBody<'a> {
    /// With the index of the pattern whose label says so.
    Text(TextField, Option<usize>),
    Call(PatternMatch<'a>),
}

impl MessageBody<'_> {
    const UNLABELLED: Self = Self::Text(TextField::Content, None);
}

impl Header {
    pub(super) fn at(start: usize) -> Self {
        Self {
            start,
            is_announced: false,
            has_marker: false,
            has_false_start: false,
        }
    }

    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        let Some(headers) = &machine.input.syntax.headers else {
            return Ok(MachineState::Text);
        };
        self.read_starts(machine)?;
        if headers.is_line {
            self.line(headers, machine)
        } else {
            self.marked(headers, machine)
        }
    }

    /// Drops the markers that start the message.
    fn read_starts(&mut self, machine: &mut Machine) -> Result<(), Wait> {
        while machine.input.at == self.start
            && let Some(hit) = machine.input.marker()?
            && hit.roles.has(Roles::MESSAGE_START)
        {
            self.is_announced = hit.end > machine.input.tape.prompt_end;
            self.start = hit.end;
            // Whitespace that opens an answer without markers is the model's own.
            if self.is_announced {
                machine.boundary_to(hit.end)
            } else {
                machine.drop_to(hit.end, DropReason::Marker)
            }
            machine.turn.field = TextField::Content;
        }
        Ok(())
    }

    /// A header that a marker ends. Whatever else it holds is dropped.
    fn marked(&mut self, headers: &Headers, machine: &mut Machine) -> Transition {
        while machine.input.at - self.start < limits::HEADER {
            match machine.input.marker()? {
                Some(hit) if hit.roles.has(Roles::BODY) => {
                    let body = body_of(headers, machine.input.moved_to(self.start), hit.end)?;
                    if offered_recipient(&body, machine).is_none()
                        && let Some(call) = self.mend_recipient(hit.end, machine)?
                    {
                        return Ok(call);
                    }
                    return Ok(begin_body(
                        body.unwrap_or(MessageBody::UNLABELLED),
                        hit.end,
                        machine,
                    ));
                }
                Some(hit) if hit.roles.has(Roles::MESSAGE_START | Roles::MESSAGE_END) => {
                    if let Some(call) = self.mend_recipient(machine.input.at, machine)? {
                        return Ok(call);
                    }
                    if !self.goes_on_after(hit.end, headers, machine)? {
                        return self.without_body(headers, machine);
                    }
                }
                Some(hit) => self.has_marker |= !hit.is_prose && !hit.roles.has(Roles::END_OF_TURN),
                None if machine.input.peek()?.is_none() => {
                    return self.without_body(headers, machine);
                }
                None => {}
            }
            if let Some(call) = self.at_arguments(headers, machine)? {
                return Ok(call);
            }
            machine.input.take_char();
        }
        Ok(machine.refute(self.start))
    }

    /// Starts the call whose arguments are here, if the marker that should end the header was left out (R9).
    fn at_arguments(
        &mut self,
        headers: &Headers,
        machine: &mut Machine,
    ) -> Result<Option<MachineState>, Wait> {
        let input = machine.input;
        let may_begin = input
            .peek()?
            .is_some_and(|byte| byte == b'{' || input.syntax.lead_bytes.has(byte));
        if !input.context.mends_slips
            || self.has_false_start
            || !may_begin
            || !slips::body_is_call(input)?
        {
            return Ok(None);
        }
        let body = body_of(headers, input.moved_to(self.start), input.at)?;
        if let Some(recipient) = offered_recipient(&body, machine) {
            let found = Found {
                mend: Some(Mend::MissingSyntax),
                ..named(recipient)
            };
            return Ok(Some(begin_call(Some(found), input.at, machine)));
        }
        let call = self.mend_recipient(input.at, machine)?;
        self.has_false_start = true;
        Ok(call)
    }

    /// Starts the call whose recipient, before `end`, has a slip (R9).
    fn mend_recipient(
        &self,
        end: usize,
        machine: &mut Machine,
    ) -> Result<Option<MachineState>, Wait> {
        let recipient = slips::recipient(machine.input.moved_to(self.start), end, machine.tools)?;
        Ok(recipient.map(|(found, body)| begin_call(Some(found), body, machine)))
    }

    /// Whether the marker that ends at `at` is stray, since the rest of a call's header follows it (R9).
    fn goes_on_after(&self, at: usize, headers: &Headers, machine: &Machine) -> Result<bool, Wait> {
        let body = body_of(
            headers,
            machine.input.moved_to(self.start),
            machine.input.at,
        )?;
        let mut input = machine.input.moved_to(at);
        let is_call = offered_recipient(&body, machine).is_some();
        while is_call && input.at - self.start < limits::HEADER && input.peek()?.is_some() {
            match input.marker()? {
                Some(hit) if hit.roles.has(Roles::BODY) => {
                    return Ok(search(&headers.recipients, input.moved_to(at), hit.end)?.is_none());
                }
                Some(hit) if hit.roles.has(Roles::MESSAGE_EDGE) => break,
                _ => input.take_char(),
            };
        }
        Ok(false)
    }

    /// The message or the output ended at the cursor, and no marker has begun a body. What came before is one of:
    ///
    /// - a call with no arguments: `to=functions.ping<|call|>`
    /// - an answer with no header at all: `Just text.`
    /// - a header gone wrong or cut off, which is dropped: `<|channel|>fin`
    fn without_body(&self, headers: &Headers, machine: &mut Machine) -> Transition {
        let (start, end) = (machine.input.moved_to(self.start), machine.input.at);
        match body_of(headers, start, end)? {
            // A name that runs to the end of the output may have been cut short.
            Some(MessageBody::Call(recipient)) if recipient.name_span.end < start.tape.end() => {
                return Ok(begin_body(MessageBody::Call(recipient), end, machine));
            }
            None if end == self.start => return Ok(MachineState::Text),
            None if self.is_answer(headers, machine.input)? => {
                return Ok(machine.refute(self.start));
            }
            _ => {}
        }
        machine.boundary_to(end);
        Ok(MachineState::Text)
    }

    /// Whether the text up to `end`, which has no label and no recipient, is an answer and not the remains of a header.
    fn is_answer(&self, headers: &Headers, end: Cursor) -> Result<bool, Wait> {
        let is_amid_messages =
            self.is_announced && !end.is_at(Roles::END_OF_TURN)? && end.peek()?.is_some();
        if is_amid_messages || self.has_marker {
            return Ok(false);
        }
        let mut text = end.moved_to(self.start);
        text.skip_space();
        let is_cut_word = end.is_cut_off()? && !text.rest().contains(char::is_whitespace);
        let is_cut_header =
            is_cut_word && (self.is_announced || text.begins_any(&headers.recipients)?.is_some());
        Ok(!is_cut_header)
    }

    /// A header that is one word on a line. Prose can look like that, so a call needs a tool's name or arguments.
    fn line(&self, headers: &Headers, machine: &mut Machine) -> Transition {
        let start = machine
            .input
            .begins_any(&headers.starts)?
            .filter(|start| !start.is_cut)
            .map_or(machine.input, |start| start.after);
        let Some(word) = start.begins_any(&headers.recipients)? else {
            return Ok(machine.refute(self.start));
        };
        let mut next_line = word.after;
        if !next_line.eat("\n")? {
            if !next_line.is_cut_off()? {
                return Ok(machine.refute(self.start));
            }
            machine.boundary_to(next_line.at);
            return Ok(MachineState::Text);
        }
        let body = body_of(headers, start, word.after.at)?.unwrap_or(MessageBody::UNLABELLED);
        if let MessageBody::Call(recipient) = &body
            && !is_offered(recipient.name, machine.tools)
            && next_line.past_gap()?.peek()? != Some(b'{')
        {
            return Ok(machine.refute(self.start));
        }
        Ok(begin_body(body, next_line.at, machine))
    }
}

/// What the header from `start` to `end` says. A recipient makes a call, unless it is itself a label, as in `to=user`.
fn body_of<'a>(
    headers: &Headers,
    start: Cursor<'a>,
    end: usize,
) -> Result<Option<MessageBody<'a>>, Wait> {
    let recipient = search(&headers.recipients, start, end)?;
    for (labels, field) in [
        (&headers.reasoning_labels, TextField::Reasoning),
        (&headers.content_labels, TextField::Content),
    ] {
        let Some(label) = search(labels, start, end)? else {
            continue;
        };
        if recipient
            .as_ref()
            .is_none_or(|recipient| label.covers(recipient))
        {
            return Ok(Some(MessageBody::Text(field, Some(label.pattern))));
        }
    }
    Ok(recipient.map(|recipient| MessageBody::Call(recipient.found)))
}

/// A label or recipient in a header.
struct HeaderPart<'a> {
    start: usize,
    pattern: usize,
    found: PatternMatch<'a>,
}

impl HeaderPart<'_> {
    fn covers(&self, other: &Self) -> bool {
        self.start <= other.start && self.found.after.at == other.found.after.at
    }
}

/// The first of these patterns to lie between the cursor and `end`.
fn search<'a>(
    matchers: &[Matcher],
    mut input: Cursor<'a>,
    end: usize,
) -> Result<Option<HeaderPart<'a>>, Wait> {
    while input.at < end {
        for (pattern, matcher) in matchers.iter().enumerate() {
            match input.matches(matcher)? {
                Some(found) if found.after.at <= end => {
                    let start = input.at;
                    return Ok(Some(HeaderPart {
                        start,
                        pattern,
                        found,
                    }));
                }
                Some(_) => break,
                None => {}
            }
        }
        input.skip_word();
    }
    Ok(None)
}

fn offered_recipient<'b, 'a>(
    body: &'b Option<MessageBody<'a>>,
    machine: &Machine,
) -> Option<&'b PatternMatch<'a>> {
    match body {
        Some(MessageBody::Call(recipient)) if is_offered(recipient.name, machine.tools) => {
            Some(recipient)
        }
        _ => None,
    }
}

fn named(recipient: &PatternMatch) -> Found {
    Found {
        name: recipient.name.to_owned(),
        name_span: recipient.name_span.clone(),
        ..Found::default()
    }
}

fn begin_body(body: MessageBody, at: usize, machine: &mut Machine) -> MachineState {
    match body {
        MessageBody::Text(field, label) => {
            expect_end(machine);
            machine.boundary_to(at - 1);
            machine.stages.joint(field, at);
            machine.input.at = at;
            machine.turn.field = field;
            machine.turn.text_opener = label.map(TextOpener::Label);
            MachineState::Text
        }
        MessageBody::Call(recipient) => {
            let found = (!recipient.name.is_empty()).then(|| named(&recipient));
            begin_call(found, at, machine)
        }
    }
}

fn begin_call(recipient: Option<Found>, at: usize, machine: &mut Machine) -> MachineState {
    expect_end(machine);
    machine.input.at = at;
    MachineState::Block(CallBlock::after_header(recipient, at))
}

/// From here on only the message's end is expected, if the format has one.
fn expect_end(machine: &mut Machine) {
    let markers = &machine.input.syntax.markers;
    let has_end = markers
        .iter()
        .any(|marker| marker.roles.has(Roles::MESSAGE_END));
    machine.turn.expected = if has_end {
        Roles::MESSAGE_END
    } else {
        Roles::NONE
    };
}
