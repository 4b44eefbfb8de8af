//! Calls whose opener was left out (R9). Only the closer after them tells them from an answer, so they are held till then.

use super::block::CallBlock;
use super::finder::{Finder, Finding};
use super::machine::{Machine, MachineState, Transition};
use crate::cursor::Wait;
use crate::format::roles::Roles;

#[derive(Debug)]
pub(super) struct UnopenedCalls {
    start: usize,
    finder: Finder,
    /// A whole call or list ends at the cursor.
    is_after_call: bool,
}

impl UnopenedCalls {
    pub(super) fn at(start: usize) -> Self {
        Self {
            start,
            finder: Finder::unopened(),
            is_after_call: false,
        }
    }

    pub(super) fn run(&mut self, machine: &mut Machine) -> Transition {
        let Some(closer) = self.find_closer(machine)? else {
            machine.turn.unopened_failures += 1;
            return Ok(machine.refute(self.start));
        };
        machine.input.at = self.start;
        Ok(MachineState::Block(CallBlock::without_opener(
            closer, self.start,
        )))
    }

    /// The roles of the closer that follows whole calls of offered tools.
    fn find_closer(&mut self, machine: &mut Machine) -> Result<Option<Roles>, Wait> {
        loop {
            if self.is_after_call {
                let next = machine.input.past_gap()?.marker()?;
                if let Some(closer) =
                    next.filter(|hit| hit.roles.has(Roles::CLOSER) && !hit.is_prose)
                {
                    return Ok(Some(closer.roles.only(Roles::CLOSER)));
                }
                self.is_after_call = false;
            }
            match self.finder.next(&mut machine.input, machine.tools)? {
                Finding::Call(_) | Finding::ListEnd => self.is_after_call = true,
                Finding::Nothing | Finding::Cut => return Ok(None),
            }
        }
    }
}
