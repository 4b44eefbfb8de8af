//! The passes over system and developer messages.

use std::mem;

use super::{History, TemplateMessage};
use crate::template::habits::{LateInstruction, SystemPrompt};
use crate::{HistoryMend, Role};

/// Makes one system message of the instructions that open the conversation.
pub(super) fn join_leading(history: &mut History) {
    let messages = history.messages.iter();
    let count = messages.take_while(|next| next.is_instruction()).count();
    if count == 0 {
        return;
    }
    let others = Vec::from_iter(history.messages.drain(1..count));
    let system = &mut history.messages[0];
    system.role = Role::System;
    for other in others {
        system.absorb(other);
        history.mends.insert(HistoryMend::InstructionsMoved);
    }
}

/// Leaves each later instruction where it stands, under a role or in a message that the template shows there.
pub(super) fn place_later(history: &mut History) {
    let habits = history.context.habits;
    let placed = Vec::with_capacity(history.messages.len());
    let mut messages = mem::replace(&mut history.messages, placed).into_iter();
    history.messages.extend(messages.next());
    // It is the same for all the instructions in a row.
    let mut is_user_next = None;
    while let Some(mut message) = messages.next() {
        if !message.is_instruction() {
            is_user_next = None;
            history.messages.push(message);
            continue;
        }
        let mut way = match message.role {
            Role::System => habits.late_system,
            _ => habits.late_developer,
        };
        if way.moves()
            && habits.keeps_system_before_user
            && *is_user_next.get_or_insert_with(|| user_speaks_first(messages.as_slice()))
        {
            way = LateInstruction::As(Role::System);
        }
        if way.moves() {
            history.mends.insert(HistoryMend::InstructionsMoved);
        }
        let previous = history.messages.last_mut();
        if let LateInstruction::As(role) = way {
            message.role = role;
            history.messages.push(message);
        } else if let Some(previous) = previous.filter(|previous| takes_text(previous)) {
            previous.absorb(message);
        } else if let Some(next) = messages
            .as_mut_slice()
            .first_mut()
            .filter(|next| takes_text(next) || next.is_instruction())
        {
            next.put_after(message);
        } else {
            message.role = Role::User;
            history.messages.push(message);
        }
    }
}

fn user_speaks_first(messages: &[TemplateMessage]) -> bool {
    let first = messages.iter().find(|message| !message.is_instruction());
    first.is_some_and(|first| first.role == Role::User)
}

fn takes_text(message: &TemplateMessage) -> bool {
    matches!(message.role, Role::User | Role::Tool)
}

/// Gives the system prompt to the user, where the template would refuse or drop it.
pub(super) fn place_leading(history: &mut History) {
    let messages = &mut history.messages;
    let stays = match history.context.habits.system {
        SystemPrompt::Message => true,
        SystemPrompt::MessageIfUserIsLast => {
            messages.last().is_some_and(|last| last.role == Role::User)
        }
        SystemPrompt::InFirstUserMessage => false,
    };
    if stays || !messages.first().is_some_and(|first| first.is_instruction()) {
        return;
    }
    history.mends.insert(HistoryMend::InstructionsMoved);
    if messages.get(1).is_some_and(|next| next.role == Role::User) {
        let system = messages.remove(0);
        messages[0].put_after(system);
    } else {
        messages[0].role = Role::User;
    }
}
