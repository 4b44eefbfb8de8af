//! The machine's states, and what they share.

use super::bare::{Bare, BareCalls};
use super::block::CallBlock;
use super::call::OpenCall;
use super::header::Header;
use super::markdown::Markdown;
use super::position::TextOpener;
use super::unopened::UnopenedCalls;
use super::{closing, text};
use crate::arguments::ArgumentDraft;
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::stages::{Io, Stages, TextField};
use crate::{DropReason, Tool};

/// Each state reads until it knows the next one, or has to wait. One that is still unsure what it is reading gives no
/// verdicts, so that it can go back and have the same text read another way.
#[derive(Debug)]
pub(super) enum MachineState {
    /// Reasoning or content.
    Text,
    /// The header of a message.
    Header(Header),
    /// After an opener, until a name shows that this is a call.
    Block(CallBlock),
    /// A value without markers that may turn out to be calls.
    Bare(Bare),
    /// What may turn out to be calls that have lost their opener.
    Unopened(UnopenedCalls),
    /// A call's arguments.
    Call(OpenCall),
    /// After a call's arguments, until its closer.
    Closing,
}

pub(super) type Transition = Result<MachineState, Wait>;

impl MachineState {
    /// At the end of the output every state hands over to [`MachineState::Text`], which then waits for good.
    #[inline]
    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        match self {
            Self::Text => text::run(machine),
            Self::Header(header) => header.run(machine),
            Self::Block(block) => block.run(machine),
            Self::Bare(bare) => bare.run(machine),
            Self::Unopened(calls) => calls.run(machine),
            Self::Call(call) => call.run(machine),
            Self::Closing => closing::run(machine),
        }
    }
}

/// What outlasts a state.
#[derive(Debug, Default)]
pub(super) struct TurnState {
    pub(super) field: TextField,
    /// A phrase opened the reasoning, and not a tag.
    pub(super) reasons_in_prose: bool,
    pub(super) has_closed_reasoning: bool,
    pub(super) text_opener: Option<TextOpener>,
    pub(super) markdown: Markdown,
    pub(super) bare_calls: BareCalls,
    pub(super) has_calls: bool,
    /// The closers of what has been opened.
    pub(super) expected: Roles,
    /// The position of an opener that was tried, and opened nothing.
    pub(super) refuted: Option<usize>,
    /// How often what looked like calls without their opener was none.
    pub(super) unopened_failures: usize,
}

impl TurnState {
    pub(super) fn new(has_bare_calls: bool) -> Self {
        Self {
            bare_calls: if has_bare_calls {
                BareCalls::Possible
            } else {
                BareCalls::Impossible
            },
            ..Self::default()
        }
    }

    pub(super) fn watches_for_bare_calls(&self) -> bool {
        self.field == TextField::Content && self.bare_calls != BareCalls::Impossible
    }
}

pub(super) struct Machine<'a> {
    pub(super) input: Cursor<'a>,
    pub(super) tools: &'a [Tool],
    pub(super) turn: &'a mut TurnState,
    pub(super) draft: &'a mut ArgumentDraft,
    pub(super) stages: &'a mut Stages,
    pub(super) io: Io<'a>,
}

impl Machine<'_> {
    /// Drops all from the last verdict up to `end`, and reads on from there.
    pub(super) fn drop_to(&mut self, end: usize, reason: DropReason) {
        self.input.at = end;
        self.stages.drop(reason, end, &mut self.io);
    }

    /// Drops markers that have done their job, up to `end`.
    pub(super) fn boundary_to(&mut self, end: usize) {
        self.stages.boundary(&mut self.io);
        self.turn.markdown = Markdown::default();
        self.turn.text_opener = None;
        self.drop_to(end, DropReason::Marker);
    }

    pub(super) fn take_closer(&mut self, closer: Hit) {
        let inner = if closer.roles.has(Roles::SECTION_CLOSE) {
            Roles::CLOSER
        } else {
            closer.roles | Roles::CALL_CLOSE
        };
        self.turn.expected = self.turn.expected.without(inner);
        self.boundary_to(closer.end);
    }

    /// Goes back to `start`, to read as text what seemed to open something.
    pub(super) fn refute(&mut self, start: usize) -> MachineState {
        self.input.at = start;
        self.turn.refuted = Some(start);
        MachineState::Text
    }
}
