//! A call from its name to its closer (R3).

use serde_json::Value;

use super::block::CallBlock;
use super::envelope::{CallEnvelope, EnvelopeMember};
use super::finder::Found;
use super::machine::{Machine, MachineState, Transition};
use super::slips;
use crate::arguments::malformed::Malformed;
use crate::arguments::review::{Review, ReviewVerdict};
use crate::arguments::schema::Subschemas;
use crate::arguments::{self, ArgumentReader, ArgumentsEnd};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;
use crate::{DropReason, Finish, Status};

/// Where further calls may follow this one with no opener of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Siblings {
    None,
    InSection,
    InList,
}

#[derive(Debug)]
pub(super) struct OpenCall {
    phase: CallPhase,
    /// The index of the tool that it names.
    tool: Option<usize>,
    syntax: usize,
    envelope: Option<CallEnvelope>,
    /// Where the envelope's members that are being read began: after the name, or after the arguments.
    members_start: usize,
    siblings: Siblings,
    reported_mends: usize,
}

#[derive(Debug)]
enum CallPhase {
    /// The envelope's members before the arguments.
    Before,
    /// The envelope ended like this, and no arguments came.
    NoArguments(ArgumentsEnd),
    Arguments(ArgumentReader),
    /// The arguments ended like this. Their last text is held until it is clear that no slip ended them.
    Review {
        end: ArgumentsEnd,
        is_bracketed: bool,
    },
    Malformed(Malformed),
    /// The envelope's members after the arguments.
    After,
    /// Those did not lead to its closing brace.
    Unclosed,
}

impl OpenCall {
    /// Sends the name of a call that has been read up to `read_to`.
    pub(super) fn start(
        found: Found,
        read_to: usize,
        siblings: Siblings,
        machine: &mut Machine,
    ) -> Self {
        let resume_at = found.arguments_at.unwrap_or(read_to);
        // A name that came after the arguments has no span here, and is passed with the rest of its envelope.
        let name_span = if found.name_span.end <= resume_at {
            found.name_span
        } else {
            resume_at..resume_at
        };
        machine.drop_to(name_span.start.max(machine.input.at), DropReason::Marker);
        machine.stages.flush(&mut machine.io);
        let span = machine.stages.decide(name_span.end.max(machine.input.at));
        machine
            .stages
            .blocks()
            .start_call(&found.name, span, &mut machine.io);
        machine.drop_to(resume_at, DropReason::Marker);
        machine.turn.has_calls = true;
        machine.turn.expected |= found.closer;
        let tool = machine
            .tools
            .iter()
            .position(|tool| tool.name == found.name);
        machine.draft.begin_call(tool, found.mend);
        machine.draft.mends_slips = machine.input.context.mends_slips;
        let reader = found
            .arguments_at
            .map(|_| ArgumentReader::new(&machine.input.syntax.arguments[found.syntax]));
        Self {
            phase: reader.map_or(CallPhase::Before, CallPhase::Arguments),
            tool,
            syntax: found.syntax,
            envelope: found.envelope,
            members_start: resume_at,
            siblings,
            reported_mends: 0,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        if let CallPhase::Arguments(reader) = &self.phase {
            reader.inert_place()
        } else {
            None
        }
    }

    #[inline]
    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        if !matches!(self.phase, CallPhase::After | CallPhase::Unclosed) {
            let status = self.read(machine);
            if !matches!(self.phase, CallPhase::Review { .. }) || status.is_ok() {
                self.deliver(machine);
            }
            let status = status?;
            machine.drop_to(machine.input.at, DropReason::Scaffold);
            machine.stages.blocks().end_call(status, &mut machine.io);
            self.members_start = machine.input.at;
            self.phase = CallPhase::After;
        }
        self.close_envelope(machine)?;
        Ok(match self.siblings {
            Siblings::None if self.has_closer(machine) => MachineState::Closing,
            Siblings::None => MachineState::Text,
            siblings => MachineState::Block(CallBlock::after_call(siblings, machine.input.at)),
        })
    }

    /// Whether a marker ends this call. If not, its own last bracket does.
    fn has_closer(&self, machine: &Machine) -> bool {
        let closers = Roles::CALL_CLOSE | Roles::WRAPPER_CLOSE | Roles::MESSAGE_END;
        self.siblings == Siblings::None && machine.turn.expected.has(closers)
    }

    fn schema<'a>(&self, machine: &Machine<'a>) -> &'a Value {
        self.tool
            .map_or(&Value::Null, |tool| &machine.tools[tool].parameters)
    }

    fn next_member(&mut self, machine: &mut Machine) -> Result<EnvelopeMember, Wait> {
        let input = machine.input;
        let head = input
            .syntax
            .object
            .as_ref()
            .or_else(|| input.spellings().json_call.as_ref());
        let (Some(envelope), Some(head)) = (&mut self.envelope, head) else {
            return Ok(EnvelopeMember::Close);
        };
        let member = envelope.next(&mut machine.input, head)?;
        if matches!(member, EnvelopeMember::Cut) {
            machine.input.at = machine.input.tape.end();
        }
        Ok(member)
    }

    /// Reads until the arguments have ended, and gives the call's status.
    #[inline]
    fn read(&mut self, machine: &mut Machine) -> Result<Status, Wait> {
        loop {
            let schema = self.schema(machine);
            let status = match &mut self.phase {
                CallPhase::Arguments(reader) => {
                    let end = reader.read(&mut machine.input, schema, machine.draft)?;
                    let is_bracketed = reader.is_bracketed();
                    match end {
                        ArgumentsEnd::Whole | ArgumentsEnd::Closed if machine.draft.mends_slips => {
                            self.phase = CallPhase::Review { end, is_bracketed };
                            None
                        }
                        _ => self.conclude(end, machine),
                    }
                }
                &mut CallPhase::Review { end, is_bracketed } => {
                    self.review(end, is_bracketed, machine)?
                }
                CallPhase::Malformed(malformed) => {
                    Some(malformed.read(&mut machine.input, machine.draft)?)
                }
                &mut CallPhase::NoArguments(end) => self.without_arguments(end, machine)?,
                CallPhase::Before | CallPhase::After | CallPhase::Unclosed => {
                    self.seek_arguments(machine)?;
                    None
                }
            };
            if let Some(status) = status {
                if status == Status::Malformed {
                    machine.draft.spoil();
                }
                return Ok(status);
            }
        }
    }

    /// Reads a member of the envelope that comes before the arguments.
    fn seek_arguments(&mut self, machine: &mut Machine) -> Result<(), Wait> {
        let end = match self.next_member(machine)? {
            EnvelopeMember::Name(..) | EnvelopeMember::Other(_) => return Ok(()),
            EnvelopeMember::Arguments => {
                self.begin_arguments(machine);
                return Ok(());
            }
            EnvelopeMember::Close | EnvelopeMember::End(Finish::Stop) => ArgumentsEnd::Whole,
            EnvelopeMember::End(Finish::Length) | EnvelopeMember::Cut => ArgumentsEnd::Cut,
            EnvelopeMember::Broken => ArgumentsEnd::Broken { depth: 1 },
        };
        self.phase = CallPhase::NoArguments(end);
        Ok(())
    }

    fn begin_arguments(&mut self, machine: &mut Machine) {
        self.envelope = Some(CallEnvelope::past_name_and_arguments());
        machine.drop_to(machine.input.at, DropReason::Scaffold);
        let syntax = &machine.input.syntax.arguments[self.syntax];
        self.phase = CallPhase::Arguments(ArgumentReader::new(syntax));
    }

    /// No key of the envelope was that of the arguments. Unless a slip has hidden it, there are none.
    #[cold]
    fn without_arguments(
        &mut self,
        mut end: ArgumentsEnd,
        machine: &mut Machine,
    ) -> Result<Option<Status>, Wait> {
        if self.envelope.is_some() {
            let members = machine.input.moved_to(self.members_start);
            let syntax = &members.syntax.arguments[self.syntax];
            let leads_to_arguments =
                |next: Cursor| Ok(next.peek()? == Some(b'{') || arguments::begin_at(syntax, next)?);
            if let Some(reading) = slips::signs(
                &members.spellings().before_arguments,
                members,
                leads_to_arguments,
            )? {
                reading
                    .mend()
                    .into_iter()
                    .for_each(|mend| machine.draft.mend(mend));
                machine.input.at = reading.after.at;
                self.begin_arguments(machine);
                return Ok(None);
            }
            if end == ArgumentsEnd::Whole && self.has_passed_arguments(machine) {
                machine.input.at = self.members_start;
                end = ArgumentsEnd::Broken { depth: 1 };
            }
        }
        self.envelope = None;
        if end == ArgumentsEnd::Whole {
            machine.draft.text.push_str("{}");
        }
        Ok(self.conclude(end, machine))
    }

    /// Whether the members that were passed over have a key of the tool's, so that `{}` is not what was meant.
    fn has_passed_arguments(&self, machine: &Machine) -> bool {
        let members = machine
            .input
            .tape
            .slice(self.members_start..machine.input.at);
        let own_keys = &machine.input.spellings().envelope_keys;
        let schemas = Subschemas::root(self.schema(machine));
        let mut keys = schemas
            .keys()
            .filter(|key| !own_keys.iter().any(|own| own == key));
        keys.any(|key| {
            members.contains(&format!("\"{key}\"")) || members.contains(&format!("'{key}'"))
        })
    }

    #[inline]
    fn review(
        &mut self,
        end: ArgumentsEnd,
        is_bracketed: bool,
        machine: &mut Machine,
    ) -> Result<Option<Status>, Wait> {
        let review = Review {
            schema: self.schema(machine),
            in_envelope: self.envelope.is_some(),
            has_closer: self.has_closer(machine),
            is_bracketed,
        };
        Ok(match review.verdict(end, machine.input, machine.draft)? {
            ReviewVerdict::Sound => Some(Status::Complete),
            ReviewVerdict::Unsound => Some(Status::Malformed),
            ReviewVerdict::EndedEarly => self.conclude(ArgumentsEnd::Broken { depth: 1 }, machine),
        })
    }

    /// The status of arguments that ended like this. Broken ones have none until the rest has been passed on.
    fn conclude(&mut self, end: ArgumentsEnd, machine: &Machine) -> Option<Status> {
        match end {
            ArgumentsEnd::Whole | ArgumentsEnd::Closed => Some(Status::Complete),
            ArgumentsEnd::Cut => Some(Status::Truncated),
            ArgumentsEnd::Broken { depth } => {
                let ends_with_brackets =
                    !self.has_closer(machine) && (depth > 0 || self.envelope.is_some());
                self.phase =
                    CallPhase::Malformed(Malformed::new(ends_with_brackets.then_some(depth)));
                None
            }
        }
    }

    /// Drops what is left of the envelope after the arguments.
    fn close_envelope(&mut self, machine: &mut Machine) -> Result<(), Wait> {
        while matches!(self.phase, CallPhase::After) {
            match self.next_member(machine)? {
                EnvelopeMember::Name(..) | EnvelopeMember::Arguments | EnvelopeMember::Other(_) => {
                }
                EnvelopeMember::Close => {
                    machine.drop_to(machine.input.at, DropReason::Scaffold);
                    return Ok(());
                }
                _ => self.phase = CallPhase::Unclosed,
            }
        }
        let members = machine.input.moved_to(self.members_start);
        let ends_entry = |next: Cursor| {
            let is_member = { next }.eat(", \"")? || { next }.eat(",\"")?;
            Ok(matches!(next.peek()?, None | Some(b',' | b']')) && !is_member)
        };
        match slips::signs(&members.spellings().after_arguments, members, ends_entry)? {
            Some(reading)
                if reading.after.at > members.at
                    && !members.past_gap()?.is_at(Roles::ENDS_CALL)? =>
            {
                machine.drop_to(reading.after.at, DropReason::GarbledMarker)
            }
            _ => machine.drop_to(machine.input.at, DropReason::Scaffold),
        }
        Ok(())
    }

    /// Sends what the reader has written. Text that it has only held back joins the span of a later delta.
    #[inline]
    fn deliver(&mut self, machine: &mut Machine) {
        let Machine {
            draft,
            stages,
            io,
            input,
            ..
        } = machine;
        for &mend in &draft.mends[self.reported_mends..] {
            stages.blocks().mended(mend, io);
        }
        self.reported_mends = draft.mends.len();
        let mut sent = draft.sent;
        for omission in draft.omissions.drain(..) {
            if omission.after_text > sent {
                let span = stages.decide(omission.span.start);
                stages
                    .blocks()
                    .arguments(&draft.text[sent..omission.after_text], span, io);
            }
            sent = omission.after_text;
            stages.drop(DropReason::Scaffold, omission.span.start, io);
            stages.drop(omission.reason, omission.span.end, io);
        }
        if draft.text.len() > sent {
            let span = stages.decide(input.at);
            stages.blocks().arguments(&draft.text[sent..], span, io);
        }
        draft.sent = draft.text.len();
    }
}
