//! From an opener to the name that shows it to be a call, or to the text that shows it is none (R2, R3).

use super::bare::BareCalls;
use super::call::{OpenCall, Siblings};
use super::envelope::CallEnvelope;
use super::finder::{Finder, Finding, Found, is_offered};
use super::machine::{Machine, MachineState, Transition};
use crate::DropReason;
use crate::cursor::{Hit, Wait};
use crate::format::roles::Roles;
use crate::stages::TextField;

#[derive(Debug)]
pub(super) struct CallBlock {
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

/// Why a block gave no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NoCall {
    /// It holds something else, or a call that its origin does not allow.
    OtherText,
    /// The output ended after its openers, or inside a head.
    CutBeforeValue,
    /// The output ended inside its list or object.
    CutInValue,
}

impl CallBlock {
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
            TextField::Reasoning => Origin::Reasoning,
            TextField::Content if opener.roles.has(Roles::OPENER) && !opener.is_prose => {
                Origin::Opener
            }
            TextField::Content if is_marked => Origin::Word,
            TextField::Content => Origin::Head,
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
                    Origin::Sibling(Siblings::InList) => Finder::amid_list(),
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
                    MachineState::Closing
                } else {
                    MachineState::Text
                }
            }
            Finding::Cut if has_begun => self.give_up(NoCall::CutInValue, machine),
            Finding::Cut => self.give_up(NoCall::CutBeforeValue, machine),
            Finding::Call(_) | Finding::Nothing => self.give_up(NoCall::OtherText, machine),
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

    fn start_call(&mut self, found: Found, in_list: bool, machine: &mut Machine) -> MachineState {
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
        MachineState::Call(OpenCall::start(found, read_to, siblings, machine))
    }

    /// Starts the call that a header named, since its body does not name one.
    fn call_recipient(&mut self, mut found: Found, machine: &mut Machine) -> MachineState {
        machine.input.at = self.body;
        machine.input.skip_space();
        if machine.input.syntax.object.is_some() && machine.input.rest().starts_with('{') {
            machine.input.at += 1;
            found.envelope = Some(CallEnvelope::named());
        } else {
            found.arguments_at = Some(self.body);
        }
        self.start_call(found, false, machine)
    }

    /// Drops the openers, whose closers now have a role.
    fn open(&self, machine: &mut Machine) {
        machine.boundary_to(self.body);
        machine.turn.field = TextField::Content;
        machine.turn.expected |= self.closers;
        machine.turn.bare_calls = BareCalls::Impossible;
    }

    /// No call came of the block. What becomes of its text depends on how sure it was to be one.
    fn give_up(&mut self, why: NoCall, machine: &mut Machine) -> MachineState {
        if let Origin::Header(recipient) = &mut self.origin
            && let Some(found) = recipient.take()
        {
            return self.call_recipient(found, machine);
        }
        if self.was_text(why) {
            return machine.refute(self.start);
        }
        self.open(machine);
        if why != NoCall::OtherText {
            drop_unfinished_call(machine);
            return MachineState::Text;
        }
        let follows_call = matches!(self.origin, Origin::Sibling(_));
        if follows_call && machine.turn.expected.has(Roles::SECTION_CLOSE) {
            // Whatever stands between the last call and the section's closer is dropped.
            MachineState::Closing
        } else {
            // The openers are gone, and the body is read again as content.
            MachineState::Text
        }
    }

    /// Whether the openers were ordinary text after all, and so stay.
    fn was_text(&self, why: NoCall) -> bool {
        match (&self.origin, why) {
            (Origin::Head | Origin::Reasoning, _) | (Origin::Word, NoCall::OtherText) => true,
            // An answer may end in the word `functools`, but hardly in half a head.
            (Origin::Word, NoCall::CutBeforeValue) => self.opened != Roles::NONE,
            (Origin::Word, NoCall::CutInValue) => false,
            (Origin::Opener | Origin::Sibling(_) | Origin::Header(_), _) => false,
        }
    }
}

/// Drops the rest of an output that ended before a call's name did.
fn drop_unfinished_call(machine: &mut Machine) {
    let reason = if machine.input.rest().trim_ascii().is_empty() {
        DropReason::Scaffold
    } else {
        DropReason::UnfinishedCall
    };
    machine.drop_to(machine.input.tape.end(), reason);
}
