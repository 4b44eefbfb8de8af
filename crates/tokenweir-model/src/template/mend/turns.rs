//! The passes for templates that insist on an order of turns.

use std::mem;

use super::{ContentPart, History, PromptEnd, TemplateMessage};
use crate::template::habits::{FirstTurn, ReasoningPlace};
use crate::{HistoryMend, Role};

const BEGIN: &str = "Begin.";
const GO_ON: &str = "Continue.";
const EMPTY: &str = "[empty]";

/// Joins neighbours that the template does not take one after the other.
pub(super) fn join_neighbours(history: &mut History) {
    let habits = history.context.habits;
    if !habits.alternates && !habits.user_joins_result {
        return;
    }
    for message in mem::take(&mut history.messages) {
        let joins = |previous: &TemplateMessage| match (previous.role, message.role) {
            (Role::User, Role::User) => habits.alternates,
            (Role::Tool, Role::User) => habits.user_joins_result,
            _ => habits.alternates && previous.is_answer() && message.is_answer(),
        };
        let previous = history.messages.last_mut();
        match previous.filter(|previous| joins(previous)) {
            Some(previous) => {
                previous.absorb(message);
                history.mends.insert(HistoryMend::MessagesJoined);
            }
            None => history.messages.push(message),
        }
    }
}

/// Has the user speak before the assistant first does.
pub(super) fn add_first_turn(history: &mut History) {
    let messages = &mut history.messages;
    let is_system = |message: &&TemplateMessage| message.role == Role::System;
    let start = messages.iter().take_while(is_system).count();
    let mut turns = messages[start..].iter();
    let first = match history.context.habits.first_turn {
        FirstTurn::Any => return,
        FirstTurn::UserAfterGreeting => turns.find(|turn| !turn.is_answer()),
        FirstTurn::User => turns.next(),
    };
    if first.is_none_or(|first| first.role != Role::User) {
        messages.insert(start, TemplateMessage::saying(Role::User, BEGIN));
        history.mends.insert(HistoryMend::TurnAdded);
    }
}

/// Has the user speak between an answer and the assistant's next turn.
pub(super) fn add_turns_after_answers(history: &mut History) {
    if !history.context.habits.user_follows_answer {
        return;
    }
    for message in mem::take(&mut history.messages) {
        let follows_answer = history.messages.last().is_some_and(|last| last.is_answer());
        if follows_answer && message.role == Role::Assistant {
            let user = TemplateMessage::saying(Role::User, GO_ON);
            history.messages.push(user);
            history.mends.insert(HistoryMend::TurnAdded);
        }
        history.messages.push(message);
    }
}

/// Puts a note in each empty message that the template would refuse.
pub(super) fn fill_empty(history: &mut History) {
    let habits = history.context.habits;
    let is_continued = history.context.end == PromptEnd::LastMessage;
    let finished = history.messages.len().saturating_sub(is_continued.into());
    for message in &mut history.messages[..finished] {
        let has_thought = message.reasoning.is_some() && habits.reasoning == ReasoningPlace::Part;
        let is_empty = !message.has_content() && message.calls.is_empty() && !has_thought;
        if is_empty && message.tools.is_empty() && habits.needs_text.contains(&message.role) {
            message.parts = vec![ContentPart::Text(EMPTY.into())];
            history.mends.insert(HistoryMend::EmptyMessageFilled);
        }
    }
}
