//! Mends a conversation as far as a template needs, so that nothing is refused, lost or confused.
//!
//! Each pass does one thing, if the template's [`Habits`] call for it. None changes a message because of what came after
//! the assistant's next turn, so a longer conversation begins as the shorter one did.

mod calls;
mod images;
mod instructions;
mod message;
mod results;
mod schemas;
mod tools;
mod turns;

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;
use tokenweir_core::Format;

pub(super) use self::message::{ContentPart, TemplateCall, TemplateMessage};
pub(super) use self::schemas::complete_schemas;
use super::habits::Habits;
use crate::control::Guard;
use crate::{Conversation, HistoryMend, Image};

const PASSES: [fn(&mut History); 20] = [
    tools::describe_added,
    results::quote_strays,
    results::put_after_calls,
    calls::rewrite_ids,
    results::name,
    instructions::join_leading,
    schemas::mend,
    tools::describe_offered,
    instructions::place_later,
    calls::move_text,
    calls::separate,
    calls::write_out,
    results::give_to_user,
    turns::join_neighbours,
    instructions::place_leading,
    images::give_to_user,
    turns::add_first_turn,
    images::keep_out_of_first_turn,
    turns::add_turns_after_answers,
    turns::fill_empty,
];

/// How a prompt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PromptEnd {
    /// With the opening of the assistant's next turn.
    NewTurn,
    /// With the last message, or inside it.
    LastMessage,
}

/// What the passes go by.
#[derive(Clone, Copy)]
pub(super) struct MendContext<'a> {
    pub(super) habits: &'a Habits,
    /// How the model writes calls, once that is known.
    pub(super) format: Option<&'a Format>,
    pub(super) guard: &'a Guard,
    pub(super) end: PromptEnd,
}

/// A conversation on its way to the template.
pub(super) struct History<'a> {
    pub(super) messages: Vec<TemplateMessage<'a>>,
    pub(super) tools: Vec<Cow<'a, Value>>,
    pub(super) mends: BTreeSet<HistoryMend>,
    context: MendContext<'a>,
}

impl<'a> History<'a> {
    pub(super) fn mended(conversation: &'a Conversation, context: MendContext<'a>) -> Self {
        let mut history = Self {
            messages: message::borrow(&conversation.messages, context),
            tools: conversation.tools.iter().map(Cow::Borrowed).collect(),
            mends: BTreeSet::new(),
            context,
        };
        if !context.habits.shows_images() && conversation.has_images() {
            history.mends.insert(HistoryMend::ImagesOmitted);
        }
        for pass in PASSES {
            pass(&mut history);
        }
        history
    }

    /// The images that the template is given, in order.
    pub(super) fn images(&self) -> Vec<Image> {
        let images = self.messages.iter().flat_map(TemplateMessage::images);
        images.cloned().collect()
    }

    /// Every call, so that its number is its index.
    fn calls(&self) -> Vec<TemplateCall<'a>> {
        let calls = self.messages.iter().flat_map(|message| &message.calls);
        calls.cloned().collect()
    }
}
