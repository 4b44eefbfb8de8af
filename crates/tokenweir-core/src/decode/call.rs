//! A call from its name to its closer (R3).

use serde_json::Value;

use super::block::CallBlock;
use super::envelope::{CallEnvelope, EnvelopeMember};
use super::finder::Found;
use super::machine::{Machine, MachineState, Transition};
use crate::arguments::malformed::Malformed;
use crate::arguments::{ArgumentReader, ArgumentsEnd};
use crate::cursor::Wait;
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
    siblings: Siblings,
    reported_mends: usize,
}

#[derive(Debug)]
enum CallPhase {
    /// The envelope's members before the arguments.
    Before,
    Arguments(ArgumentReader),
    Malformed(Malformed),
    /// The envelope's members after them.
    After,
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
        machine.draft.mends.clear();
        let reader = found
            .arguments_at
            .map(|_| ArgumentReader::new(&machine.input.syntax.arguments[found.syntax]));
        Self {
            phase: reader.map_or(CallPhase::Before, CallPhase::Arguments),
            tool: machine
                .tools
                .iter()
                .position(|tool| tool.name == found.name),
            syntax: found.syntax,
            envelope: found.envelope,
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
        while !matches!(self.phase, CallPhase::After) {
            let status = self.read(machine);
            self.deliver(machine);
            if let Some(status) = status? {
                machine.drop_to(machine.input.at, DropReason::Scaffold);
                machine.stages.blocks().end_call(status, &mut machine.io);
                self.phase = CallPhase::After;
            }
        }

        while matches!(
            self.next_member(machine)?,
            EnvelopeMember::Name(..) | EnvelopeMember::Arguments | EnvelopeMember::Other(_)
        ) {}
        machine.drop_to(machine.input.at, DropReason::Scaffold);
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

    fn next_member(&mut self, machine: &mut Machine) -> Result<EnvelopeMember, Wait> {
        let (Some(envelope), Some(head)) = (&mut self.envelope, &machine.input.syntax.object)
        else {
            return Ok(EnvelopeMember::Close);
        };
        let member = envelope.next(&mut machine.input, head)?;
        match member {
            EnvelopeMember::Close | EnvelopeMember::End(_) | EnvelopeMember::Broken => {
                self.envelope = None
            }
            EnvelopeMember::Cut => machine.input.at = machine.input.tape.end(),
            _ => {}
        }
        Ok(member)
    }

    /// Reads on, and gives the call's status once its arguments have ended.
    #[inline]
    fn read(&mut self, machine: &mut Machine) -> Result<Option<Status>, Wait> {
        let ending = match &mut self.phase {
            CallPhase::Arguments(reader) => {
                let schema = self
                    .tool
                    .map_or(&Value::Null, |tool| &machine.tools[tool].parameters);
                reader.read(&mut machine.input, schema, machine.draft)?
            }
            CallPhase::Malformed(malformed) => {
                return malformed.read(&mut machine.input, machine.draft).map(Some);
            }
            CallPhase::Before | CallPhase::After => match self.next_member(machine)? {
                EnvelopeMember::Name(..) | EnvelopeMember::Other(_) => return Ok(None),
                EnvelopeMember::Arguments => {
                    self.envelope.iter_mut().for_each(CallEnvelope::leave_value);
                    machine.drop_to(machine.input.at, DropReason::Scaffold);
                    self.phase = CallPhase::Arguments(ArgumentReader::new(
                        &machine.input.syntax.arguments[self.syntax],
                    ));
                    return Ok(None);
                }
                EnvelopeMember::Close | EnvelopeMember::End(Finish::Stop) => {
                    machine.draft.text.push_str("{}");
                    ArgumentsEnd::Whole
                }
                EnvelopeMember::End(Finish::Length) | EnvelopeMember::Cut => ArgumentsEnd::Cut,
                EnvelopeMember::Broken => ArgumentsEnd::Broken { depth: 1 },
            },
        };
        Ok(match ending {
            ArgumentsEnd::Whole | ArgumentsEnd::Closed => Some(Status::Complete),
            ArgumentsEnd::Cut => Some(Status::Truncated),
            ArgumentsEnd::Broken { depth } => {
                let ends_with_brackets =
                    !self.has_closer(machine) && (depth > 0 || self.envelope.is_some());
                self.phase =
                    CallPhase::Malformed(Malformed::new(ends_with_brackets.then_some(depth)));
                None
            }
        })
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
        let mut sent = 0;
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
        draft.text.clear();
    }
}

/// Drops whatever stands between a call's arguments and its closer.
pub(super) fn close(machine: &mut Machine) -> Transition {
    while let Some(byte) = machine.input.peek()? {
        match machine.input.marker()? {
            Some(hit) if hit.roles.has(Roles::CLOSER) => {
                machine.take_closer(hit);
                if !machine
                    .turn
                    .expected
                    .has(Roles::WRAPPER_CLOSE | Roles::MESSAGE_END)
                {
                    break;
                }
            }
            Some(hit) if hit.roles.has(Roles::ENDS_CALL) => break,
            _ => {
                machine.input.take_char();
                let is_scaffold = byte == b'}' || byte.is_ascii_whitespace();
                machine.drop_to(
                    machine.input.at,
                    if is_scaffold {
                        DropReason::Scaffold
                    } else {
                        DropReason::AfterArguments
                    },
                );
            }
        }
    }
    machine.turn.expected = machine
        .turn
        .expected
        .without(Roles::CALL_CLOSE | Roles::WRAPPER_CLOSE);
    Ok(MachineState::Text)
}
