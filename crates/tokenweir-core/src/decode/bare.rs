//! Calls with no marker (R4). Nothing is sent until their whole value is there, since it may yet be an answer.

use super::call::{OpenCall, Siblings};
use super::finder::{Finder, Finding, Found};
use super::machine::{Machine, MachineState, Transition};
use super::text;
use crate::DropReason;

/// Where the content stands with regard to bare calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BareCalls {
    #[default]
    Impossible,
    /// The answer has not begun.
    Possible,
    /// There have been bare calls, and only separators since.
    MayFollow,
    /// Prose has followed them.
    Over,
}

impl BareCalls {
    /// Notes some content, and says whether it is to be dropped.
    #[inline]
    pub(super) fn drop_text(&mut self, text: &str) -> bool {
        *self = match *self {
            Self::Possible if !text.trim_ascii().is_empty() => Self::Impossible,
            Self::MayFollow if !text.bytes().all(is_separator) => Self::Over,
            unchanged => unchanged,
        };
        matches!(self, Self::MayFollow | Self::Over)
    }
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b';')
}

/// Meets content that is no marker, where a bare call may begin or has been.
pub(super) fn meet_text(machine: &mut Machine) -> Option<MachineState> {
    let start = machine.input.at;
    let may_begin =
        machine.turn.bare_calls != BareCalls::Over && machine.turn.refuted != Some(start);
    if may_begin && !is_separator(machine.input.rest().as_bytes()[0]) {
        return Some(MachineState::Bare(Bare {
            start,
            finder: Finder::bare(),
            calls: Vec::new(),
        }));
    }
    let text = machine.input.take_char();
    text::keep(machine, text);
    None
}

#[derive(Debug)]
pub(super) struct Bare {
    start: usize,
    finder: Finder,
    calls: Vec<Found>,
}

impl Bare {
    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        loop {
            match self.finder.next(&mut machine.input, machine.tools)? {
                Finding::Call(found) => self.calls.push(found),
                Finding::ListEnd => break,
                Finding::Nothing | Finding::Cut => return Ok(machine.refute(self.start)),
            }
            if !self.finder.in_list() {
                break;
            }
        }
        let end = machine.input.at;
        machine.boundary_to(self.start);
        for found in self.calls.drain(..) {
            let found = Found {
                envelope: None,
                ..found
            };
            let mut call = OpenCall::start(found, end, Siblings::None, machine);
            // A bare call is whole as it stands, or none. The finder has seen it end, so there is nothing to wait for.
            machine.draft.mends_slips = false;
            call.run(machine)?;
        }
        machine.drop_to(end, DropReason::Scaffold);
        machine.turn.bare_calls = BareCalls::MayFollow;
        Ok(MachineState::Text)
    }
}
