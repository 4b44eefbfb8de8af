//! From an opener to the name that shows it to be a call, or to the text that shows it is none (R2, R3).

use super::bare::BareCalls;
use super::call::{Call, Siblings};
use super::envelope::Envelope;
use super::finder::{Finder, Finding, Found, is_offered};
use super::machine::{Machine, State, Transition};
use crate::DropReason;
use crate::cursor::{Hit, Wait};
use crate::format::roles::Roles;
use crate::stages::Field;

#[derive(Debug)]
pub(super) struct Block {
    origin: Origin,
    start: usize,
    /// Where its openers, or the separators after a call, end.
    body: usize,
    /// The kinds of opener that it has had.
    opened: Roles,
    closers: Roles,
    /// It begins once the openers are past.
    finder: Option<Finder>,
}

#[derive(Debug)]
enum Origin {
    /// An opener in the content: whatever follows, the markers go.
    Opener,
    /// An ordinary word, which is an opener only if a call follows.
    Word,
    /// A head with no opener before it, which must name a tool that was offered.
    Head,
    /// An opener or head in reasoning, which must do so too.
    Reasoning,
    /// A call that others may follow with no opener of their own.
    Sibling(Siblings),
    /// A message header, with the recipient that it names.
    Header(Option<Found>),
}

impl Block {
    fn new(origin: Origin, start: usize) -> Self {
        Self {
            origin,
            start,
            body: start,
            opened: Roles::NONE,
            closers: Roles::NONE,
            finder: None,
        }
    }

    pub(super) fn at_opener(machine: &Machine, opener: Hit) -> Self {
        let is_marked =
            opener.roles.has(Roles::CALL_MARKER) || machine.turn.expected.has(Roles::CLOSER);
        let origin = match machine.turn.field {
            Field::Reasoning => Origin::Reasoning,
            Field::Content if opener.roles.has(Roles::OPENER) && !opener.is_prose => Origin::Opener,
            Field::Content if is_marked => Origin::Word,
            Field::Content => Origin::Head,
        };
        Self::new(origin, machine.input.at)
    }

    pub(super) fn after_call(siblings: Siblings, at: usize) -> Self {
        Self::new(Origin::Sibling(siblings), at)
    }

    pub(super) fn after_header(recipient: Option<Found>, at: usize) -> Self {
        Self::new(Origin::Header(recipient), at)
    }

    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        let finder = match &mut self.finder {
            Some(finder) => finder,
            None => {
                self.read_openers(machine)?;
                self.finder.insert(match self.origin {
                    Origin::Sibling(siblings) => Finder::after_call(siblings == Siblings::InList),
                    _ => Finder::default(),
                })
            }
        };
        let finding = finder.next(&mut machine.input, machine.tools)?;
        let (in_list, has_begun) = (finder.in_list(), finder.has_begun());
        Ok(match finding {
            Finding::Call(found) if self.accepts(&found, in_list, machine) => {
                self.start_call(found, in_list, machine)
            }
            Finding::ListEnd => {
                machine.drop_to(machine.input.at, DropReason::Scaffold);
                if machine.turn.expected.has(Roles::CLOSER) {
                    State::Closing
                } else {
                    State::Text
                }
            }
            Finding::Cut => self.give_up(true, has_begun, machine),
            Finding::Call(_) | Finding::Nothing => self.give_up(false, has_begun, machine),
        })
    }

    fn read_openers(&mut self, machine: &mut Machine) -> Result<(), Wait> {
        let (input, follows_call) = (
            &mut machine.input,
            matches!(self.origin, Origin::Sibling(_)),
        );
        loop {
            input.skip_space();
            match (input.marker()?, input.peek()?) {
                // A second opener of one kind begins a block of its own.
                (Some(hit), _)
                    if hit.roles.has(Roles::OPENER.without(self.opened)) && !follows_call =>
                {
                    self.opened |= hit.roles.only(Roles::OPENER);
                    self.closers |= hit.closer;
                    input.at = hit.end;
                }
                (_, Some(b',' | b';' | b'}')) if follows_call => input.at += 1,
                _ => return Ok(()),
            }
            self.body = input.at;
        }
    }

    fn accepts(&self, found: &Found, in_list: bool, machine: &Machine) -> bool {
        match self.origin {
            Origin::Head | Origin::Reasoning => is_offered(&found.name, machine.tools),
            // A word opens a section only with the bracket after it.
            Origin::Word => in_list || !self.opened.has(Roles::SECTION_OPEN),
            Origin::Opener | Origin::Sibling(_) | Origin::Header(_) => true,
        }
    }

    fn start_call(&mut self, found: Found, in_list: bool, machine: &mut Machine) -> State {
        let siblings = match self.origin {
            _ if in_list => Siblings::InList,
            Origin::Sibling(siblings) => siblings,
            _ if self.opened == Roles::SECTION_OPEN && found.closer == Roles::NONE => {
                Siblings::InSection
            }
            _ => Siblings::None,
        };
        let read_to = machine.input.at;
        self.open(machine);
        State::Call(Call::start(found, read_to, siblings, machine))
    }

    /// Starts the call that a header named, since its body does not name one.
    fn call_recipient(&mut self, mut found: Found, machine: &mut Machine) -> State {
        machine.input.at = self.body;
        machine.input.skip_space();
        if machine.input.syntax.object.is_some() && machine.input.rest().starts_with('{') {
            machine.input.at += 1;
            found.envelope = Some(Envelope::named());
        } else {
            found.arguments_at = Some(self.body);
        }
        self.start_call(found, false, machine)
    }

    /// Drops the openers, whose closers now have a role.
    fn open(&self, machine: &mut Machine) {
        machine.boundary_to(self.body);
        machine.turn.field = Field::Content;
        machine.turn.expected |= self.closers;
        machine.turn.bare_calls = BareCalls::Impossible;
    }

    fn give_up(&mut self, is_cut: bool, has_begun: bool, machine: &mut Machine) -> State {
        let began_as_head = self.opened == Roles::NONE;
        match &mut self.origin {
            Origin::Header(recipient @ Some(_)) => {
                let found = recipient.take().unwrap_or_default();
                return self.call_recipient(found, machine);
            }
            Origin::Sibling(_) if !is_cut && machine.turn.expected.has(Roles::SECTION_CLOSE) => {
                self.open(machine);
                return State::Closing;
            }
            Origin::Word if is_cut && (has_begun || began_as_head) => {}
            Origin::Word | Origin::Head | Origin::Reasoning => return machine.refute(self.start),
            Origin::Opener | Origin::Sibling(_) | Origin::Header(None) => {}
        }
        self.open(machine);
        if is_cut {
            let is_blank = machine.input.rest().trim_ascii().is_empty();
            machine.drop_to(
                machine.input.tape.end(),
                if is_blank {
                    DropReason::Scaffold
                } else {
                    DropReason::UnfinishedCall
                },
            );
        }
        State::Text
    }
}
