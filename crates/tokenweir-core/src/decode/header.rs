//! The header of a message, which says whether its body is reasoning, content or a call (R2).

use super::block::Block;
use super::finder::{Found, is_offered};
use super::machine::{Machine, State, Transition};
use crate::cursor::{Cursor, Match, Wait};
use crate::format::matcher::Matcher;
use crate::format::roles::Roles;
use crate::format::syntax::Headers;
use crate::stages::Field;
use crate::{DropReason, limits};

#[derive(Debug)]
pub(super) struct Header {
    start: usize,
    /// The output itself began this message, and not the prompt.
    is_announced: bool,
    has_marker: bool,
}

enum Kind<'a> {
    Text(Field),
    Call(Match<'a>),
}

impl Header {
    pub(super) fn at(start: usize) -> Self {
        Self {
            start,
            is_announced: false,
            has_marker: false,
        }
    }

    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        let Some(headers) = &machine.input.syntax.headers else {
            return Ok(State::Text);
        };
        while machine.input.at == self.start
            && let Some(hit) = machine
                .input
                .marker()?
                .filter(|hit| hit.roles.has(Roles::MESSAGE_START))
        {
            self.is_announced = hit.end > machine.input.tape.prompt_end;
            self.start = hit.end;
            // Whitespace that opens an answer without markers is the model's own.
            if self.is_announced {
                machine.boundary_to(hit.end)
            } else {
                machine.drop_to(hit.end, DropReason::Marker)
            }
            machine.turn.field = Field::Content;
        }
        if headers.is_line {
            self.line(headers, machine)
        } else {
            self.marked(headers, machine)
        }
    }

    /// A header that a marker ends. Whatever else it holds is dropped.
    fn marked(&mut self, headers: &Headers, machine: &mut Machine) -> Transition {
        while machine.input.at - self.start < limits::HEADER {
            match machine.input.marker()? {
                Some(hit) if hit.roles.has(Roles::BODY) => {
                    let kind = kind(headers, machine.input.moved_to(self.start), hit.end)?;
                    return Ok(begin_body(
                        kind.unwrap_or(Kind::Text(Field::Content)),
                        hit.end,
                        machine,
                    ));
                }
                Some(hit) if hit.roles.has(Roles::MESSAGE_START | Roles::MESSAGE_END) => {
                    return self.without_body(headers, machine);
                }
                Some(hit) => self.has_marker |= !hit.is_prose && !hit.roles.has(Roles::END_OF_TURN),
                None if machine.input.peek()?.is_none() => {
                    return self.without_body(headers, machine);
                }
                None => {}
            }
            machine.input.take_char();
        }
        Ok(machine.refute(self.start))
    }

    /// No body came. This is a call with no arguments, a header gone wrong, or an answer with no header at all.
    fn without_body(&self, headers: &Headers, machine: &mut Machine) -> Transition {
        let (mut start, end) = (machine.input.moved_to(self.start), machine.input.at);
        match kind(headers, start, end)? {
            Some(Kind::Call(recipient)) if recipient.name_span.end < start.tape.end() => {
                return Ok(begin_body(Kind::Call(recipient), end, machine));
            }
            None if end == self.start => return Ok(State::Text),
            None if self.is_announced
                && !machine.input.is_at(Roles::END_OF_TURN)?
                && machine.input.peek()?.is_some() => {}
            None if !self.has_marker => {
                start.skip_space();
                let is_cut_word =
                    machine.input.is_cut_off()? && !start.rest().contains(char::is_whitespace);
                if !(is_cut_word
                    && (self.is_announced || start.begins_any(&headers.recipients)?.is_some()))
                {
                    return Ok(machine.refute(self.start));
                }
            }
            _ => {}
        }
        machine.boundary_to(end);
        Ok(State::Text)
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
        let mut body = word.after;
        if !body.eat("\n")? {
            let is_cut = body.is_cut_off()?;
            if is_cut {
                machine.boundary_to(body.at);
            }
            return Ok(if is_cut {
                State::Text
            } else {
                machine.refute(self.start)
            });
        }
        Ok(match kind(headers, start, word.after.at)? {
            Some(Kind::Call(call))
                if !is_offered(call.name, machine.tools)
                    && body.past_gap()?.peek()? != Some(b'{') =>
            {
                machine.refute(self.start)
            }
            kind => begin_body(kind.unwrap_or(Kind::Text(Field::Content)), body.at, machine),
        })
    }
}

/// What the header from `start` to `end` says. A recipient makes a call, unless it is itself a label, as in `to=user`.
fn kind<'a>(headers: &Headers, start: Cursor<'a>, end: usize) -> Result<Option<Kind<'a>>, Wait> {
    let recipient = search(&headers.recipients, start, end)?;
    for (labels, field) in [
        (&headers.reasoning_labels, Field::Reasoning),
        (&headers.content_labels, Field::Content),
    ] {
        let is_recipient = |(at, label): &(usize, Match),
                            (recipient_at, recipient): &(usize, Match)| {
            at <= recipient_at && label.after.at == recipient.after.at
        };
        if search(labels, start, end)?.is_some_and(|label| {
            recipient
                .as_ref()
                .is_none_or(|recipient| is_recipient(&label, recipient))
        }) {
            return Ok(Some(Kind::Text(field)));
        }
    }
    Ok(recipient.map(|(_, recipient)| Kind::Call(recipient)))
}

/// The first of these patterns to begin before `end`, and where it does.
fn search<'a>(
    matchers: &[Matcher],
    mut input: Cursor<'a>,
    end: usize,
) -> Result<Option<(usize, Match<'a>)>, Wait> {
    while input.at < end {
        if let Some(found) = input
            .begins_any(matchers)?
            .filter(|found| !found.is_cut && found.after.at <= end)
        {
            return Ok(Some((input.at, found)));
        }
        // A pattern does not begin in the middle of a word.
        let word = input
            .rest()
            .bytes()
            .take_while(u8::is_ascii_alphanumeric)
            .count();
        input.take(input.rest().ceil_char_boundary(word.max(1)));
    }
    Ok(None)
}

fn begin_body(kind: Kind, body: usize, machine: &mut Machine) -> State {
    let syntax = machine.input.syntax;
    let ends = syntax
        .markers
        .iter()
        .any(|marker| marker.roles.has(Roles::MESSAGE_END));
    machine.turn.expected = if ends {
        Roles::MESSAGE_END
    } else {
        Roles::NONE
    };
    match kind {
        Kind::Text(field) => {
            machine.boundary_to(body - 1);
            machine.stages.joint(field, body);
            (machine.input.at, machine.turn.field) = (body, field);
            State::Text
        }
        Kind::Call(recipient) => {
            machine.input.at = body;
            let found = Found {
                name: recipient.name.to_owned(),
                name_span: recipient.name_span,
                ..Found::default()
            };
            State::Block(Block::after_header(
                Some(found).filter(|found| !found.name.is_empty()),
                body,
            ))
        }
    }
}
