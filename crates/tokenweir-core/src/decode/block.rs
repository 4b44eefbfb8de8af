//! From an opener to the name that shows it to be a call, or to the text that shows it is none (R2, R3).

use super::bare::BareCalls;
use super::call::{OpenCall, Siblings};
use super::envelope::CallEnvelope;
use super::finder::{Finder, Finding, Found, is_offered};
use super::machine::{Machine, MachineState, Transition};
use super::slips::{self, GarbledMarker, Surroundings};
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::stages::TextField;
use crate::{DropReason, Mend};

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
    /// What was put right in its openers.
    mend: Option<Mend>,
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
    /// An opener that is garbled or missing, so that a sound head must name a tool that was offered.
    Slip,
    /// A call that others may follow with no opener of their own.
    Sibling(Siblings),
    /// A message header, with the recipient that it names. The box keeps the machine's states quick to move.
    Header(Option<Box<Found>>),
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
            mend: None,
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
        let mend = recipient.as_ref().and_then(|found| found.mend);
        Self {
            mend,
            ..Self::new(Origin::Header(recipient.map(Box::new)), at)
        }
    }

    /// The cursor is to be at the opener's end.
    pub(super) fn after_garbled_opener(opener: GarbledMarker, start: usize) -> Self {
        let mut block = Self::new(Origin::Slip, start);
        block.add_opener(opener.hit);
        block.mend = Some(opener.mend);
        block
    }

    /// For calls that a marker with the role `closer` has been seen to follow.
    pub(super) fn without_opener(closer: Roles, at: usize) -> Self {
        let is_section = closer.has(Roles::SECTION_CLOSE);
        Self {
            opened: if is_section {
                Roles::SECTION_OPEN
            } else {
                Roles::WRAPPER_OPEN
            },
            closers: closer,
            mend: Some(Mend::MissingSyntax),
            ..Self::new(Origin::Slip, at)
        }
    }

    /// Starts the call whose head, from the cursor to `end`, no opener comes before.
    pub(super) fn start_at_head(found: Found, end: usize, machine: &mut Machine) -> MachineState {
        let mut block = Self::new(Origin::Slip, machine.input.at);
        block.mend = Some(Mend::MissingSyntax);
        machine.input.at = end;
        block.start_call(found, false, machine)
    }

    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        let finder = match &mut self.finder {
            Some(finder) => finder,
            None => {
                self.read_openers(machine)?;
                self.finder.insert(match self.origin {
                    Origin::Sibling(Siblings::InList) => Finder::amid_list(),
                    Origin::Head | Origin::Reasoning | Origin::Slip => Finder::exact(),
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

    /// Moves past the openers, or past the separators after a call.
    fn read_openers(&mut self, machine: &mut Machine) -> Result<(), Wait> {
        let input = &mut machine.input;
        loop {
            input.skip_space();
            if let Origin::Sibling(siblings) = self.origin {
                // Outside a list, a `]` is all that is left of one.
                let separators = if siblings == Siblings::InList {
                    ",;})"
                } else {
                    ",;})]"
                };
                let is_separator = |byte: u8| separators.as_bytes().contains(&byte);
                if input.marker()?.is_some() || !input.peek()?.is_some_and(is_separator) {
                    return Ok(());
                }
                self.body = input.at + 1;
            } else if let Some(opener) = self.next_opener(*input)? {
                self.add_opener(opener);
            } else {
                return Ok(());
            }
            input.at = self.body;
        }
    }

    /// The opener here that belongs to this block. A second of one kind is a slip, and a third begins its own block.
    fn next_opener(&mut self, input: Cursor) -> Result<Option<Hit>, Wait> {
        let due = Roles::OPENER.without(self.opened);
        let may_slip =
            self.mend.is_none() && matches!(self.origin, Origin::Opener | Origin::Header(_));
        match input.marker()? {
            Some(hit) if hit.roles.has(due) => Ok(Some(hit)),
            Some(hit) if hit.roles.has(Roles::OPENER) && may_slip => {
                self.mend = Some(Mend::StraySyntax);
                Ok(Some(hit))
            }
            Some(hit) if hit.roles.has(Roles::HEAD) => Ok(None),
            Some(hit) if may_slip && slips::is_early_message_end(hit, input)? => {
                self.mend = Some(Mend::StraySyntax);
                Ok(Some(hit))
            }
            _ if may_slip && input.spellings().resembles_marker(input)? => {
                let garbled = slips::marker(input, Surroundings::Blank, |hit| hit.roles.has(due))?;
                self.mend = garbled.map(|garbled| garbled.mend);
                Ok(garbled.map(|garbled| garbled.hit))
            }
            _ => Ok(None),
        }
    }

    fn add_opener(&mut self, opener: Hit) {
        self.opened |= opener.roles.only(Roles::OPENER);
        self.closers |= opener.closer;
        self.body = opener.end;
    }

    fn accepts(&self, found: &Found, in_list: bool, machine: &Machine) -> bool {
        match self.origin {
            Origin::Head | Origin::Reasoning => is_offered(&found.name, machine.tools),
            Origin::Slip => is_offered(&found.name, machine.tools) && !found.is_partial,
            // A word opens a section only with the bracket after it.
            Origin::Word => in_list || !self.opened.has(Roles::SECTION_OPEN),
            Origin::Opener | Origin::Sibling(_) | Origin::Header(_) => true,
        }
    }

    fn start_call(
        &mut self,
        mut found: Found,
        in_list: bool,
        machine: &mut Machine,
    ) -> MachineState {
        let lacks_opener = matches!(self.origin, Origin::Head).then_some(Mend::MissingSyntax);
        found.mend = found.mend.or(self.mend).or(lacks_opener);
        // One marker may open both a section of objects and a lone call of another kind.
        let is_in_section = self.opened == Roles::SECTION_OPEN
            || self.opened.has(Roles::SECTION_OPEN)
                && found.envelope.is_some()
                && self.closers == Roles::NONE;
        let siblings = match self.origin {
            _ if in_list => Siblings::InList,
            Origin::Sibling(siblings) => siblings,
            _ if is_in_section && found.closer == Roles::NONE => Siblings::InSection,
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
            return self.call_recipient(*found, machine);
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
            (Origin::Head | Origin::Reasoning | Origin::Slip, _)
            | (Origin::Word, NoCall::OtherText) => true,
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
