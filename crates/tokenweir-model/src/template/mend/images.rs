//! The passes that take images out of the messages in which the template would lose them.

use std::mem;

use super::{ContentPart, History, TemplateMessage};
use crate::{HistoryMend, Role};

/// What the assistant says where the template lets no user speak after a result.
const READY: &str = "I will look at the images.";
const PROMPT_FOLLOWS: &str = "The prompt is in the next message.";

/// Gives the images of results and instructions to the user, after the last result of their turn.
pub(super) fn give_to_user(history: &mut History) {
    let habits = history.context.habits;
    let loses_images = |message: &TemplateMessage| {
        message.has_images() && !habits.image_roles.contains(&message.role)
    };
    if !history.messages.iter().any(loses_images) {
        return;
    }
    history.mends.insert(HistoryMend::ImagesMoved);
    let mut messages = mem::take(&mut history.messages).into_iter().peekable();
    let (mut carrier, mut moved) = (TemplateMessage::empty(Role::User), 0);
    while let Some(mut message) = messages.next() {
        if loses_images(&message) {
            move_images(&mut message, &mut carrier, &mut moved);
        }
        let is_result = message.role == Role::Tool;
        history.messages.push(message);
        let result_follows = messages.peek().is_some_and(|next| next.role == Role::Tool);
        if moved == 0 || (is_result && result_follows) {
            continue;
        }
        if is_result && habits.user_joins_result {
            let answer = TemplateMessage::saying(Role::Assistant, READY);
            history.messages.push(answer);
            history.mends.insert(HistoryMend::TurnAdded);
        }
        let mut user = mem::replace(&mut carrier, TemplateMessage::empty(Role::User));
        moved = 0;
        if let Some(next) = messages.next_if(|next| habits.alternates && next.role == Role::User) {
            user.absorb(next);
        }
        history.messages.push(user);
    }
}

/// Keeps images out of the user's first message, where the template makes one text of that and the tools.
pub(super) fn keep_out_of_first_turn(history: &mut History) {
    if !history.context.habits.first_turn_loses_images {
        return;
    }
    let messages = &mut history.messages;
    let first = messages.iter().position(|turn| turn.role == Role::User);
    if let Some(first) = first.filter(|&first| messages[first].has_images()) {
        messages.insert(first, TemplateMessage::saying(Role::User, PROMPT_FOLLOWS));
        history.mends.insert(HistoryMend::TurnAdded);
    }
}

/// Leaves a number in each image's place, and puts the image in `carrier` after the same number.
fn move_images<'a>(
    message: &mut TemplateMessage<'a>,
    carrier: &mut TemplateMessage<'a>,
    moved: &mut usize,
) {
    for part in message.parts.iter_mut().filter(|part| part.is_image()) {
        *moved += 1;
        let pointer = ContentPart::Text(format!("[image {moved} follows]").into());
        let label = ContentPart::Text(format!("[image {moved}]").into());
        carrier.parts.extend([label, mem::replace(part, pointer)]);
    }
}
