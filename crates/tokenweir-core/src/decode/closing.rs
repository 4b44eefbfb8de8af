//! From the end of a call's arguments to its closer. Whatever else stands there is dropped.

use super::machine::{Machine, MachineState, Transition};
use super::slips::{self, Surroundings};
use crate::DropReason;
use crate::cursor::{Hit, Wait};
use crate::format::roles::Roles;

pub(super) fn run(machine: &mut Machine) -> Transition {
    while let Some(byte) = machine.input.peek()? {
        let closer = match machine.input.marker()? {
            Some(hit) if hit.roles.has(Roles::CLOSER) => Some(hit),
            Some(hit) if hit.roles.has(Roles::ENDS_CALL) => break,
            _ => drop_garbled_closer(machine)?,
        };
        let Some(closer) = closer else {
            machine.input.take_char();
            let reason = if byte == b'}' || byte.is_ascii_whitespace() {
                DropReason::Scaffold
            } else {
                DropReason::AfterArguments
            };
            machine.drop_to(machine.input.at, reason);
            continue;
        };
        machine.take_closer(closer);
        if !machine
            .turn
            .expected
            .has(Roles::WRAPPER_CLOSE | Roles::MESSAGE_END)
        {
            break;
        }
    }
    let inner_closers = Roles::CALL_CLOSE | Roles::WRAPPER_CLOSE;
    machine.turn.expected = machine.turn.expected.without(inner_closers);
    Ok(MachineState::Text)
}

#[inline]
fn drop_garbled_closer(machine: &mut Machine) -> Result<Option<Hit>, Wait> {
    let input = machine.input;
    if !input.spellings().resembles_marker(input)? {
        return Ok(None);
    }
    let expected = machine.turn.expected.only(Roles::CLOSER);
    let garbled = slips::marker(input, Surroundings::Blank, |hit| hit.roles.has(expected))?;
    Ok(garbled.map(|garbled| {
        machine.drop_to(garbled.hit.end, DropReason::GarbledMarker);
        garbled.hit
    }))
}
