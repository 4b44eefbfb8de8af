//! Leaves out the oldest turns of a conversation that is too long.
//!
//! The places where it may be cut are about a quarter of the limit apart, and are counted from its start. So the next
//! turns are cut at the same place, and find their prefix in the engine's cache, until they outgrow the limit again.

use crate::pairing::{Pairing, pair_results};
use crate::template::message_size;
use crate::{Conversation, HistoryMend, Message, Prompt, PromptError, Role};

const STEPS_PER_LIMIT: usize = 4;
const NOTE: &str = "[Earlier messages were left out.]";

/// The prompt with the earliest cut at which it fits or, if there is none, with the last cut.
pub(crate) fn fit(
    conversation: &Conversation,
    whole: Prompt,
    max_tokens: usize,
    prompt_of: impl Fn(&Conversation) -> Result<Prompt, PromptError>,
) -> Result<Prompt, PromptError> {
    // Rounded, so that it stays the same as the conversation grows.
    let bytes_per_token = 1 << (whole.text.len() / whole.ids.len()).max(1).ilog2();
    let step = (max_tokens * bytes_per_token / STEPS_PER_LIMIT).max(1);
    let cuts = cuts(&conversation.messages, step);
    let (mut shortest, mut fitting) = (whole, None);
    let mut untried = cuts.as_slice();
    while !untried.is_empty() {
        let middle = untried.len() / 2;
        let mut prompt = prompt_of(&cut_at(conversation, untried[middle], step))?;
        prompt.mends.push(HistoryMend::Truncated);
        if prompt.ids.len() <= max_tokens {
            fitting = Some(prompt);
            untried = &untried[..middle];
        } else {
            shortest = prompt;
            untried = &untried[middle + 1..];
        }
    }
    Ok(fitting.unwrap_or(shortest))
}

/// The messages that may become the first, in order: one after each `step` bytes, and the last that can be.
fn cuts(messages: &[Message], step: usize) -> Vec<usize> {
    let start = leading_instructions(messages);
    let is_clean = clean_cuts(messages);
    let (mut cuts, mut last_clean, mut bytes_since_cut) = (Vec::new(), None, 0);
    for index in start + 1..messages.len() {
        bytes_since_cut += message_size(&messages[index - 1]);
        if !is_clean[index] {
            continue;
        }
        last_clean = Some(index);
        if bytes_since_cut >= step {
            cuts.extend(last_clean.take());
            bytes_since_cut = 0;
        }
    }
    cuts.extend(last_clean);
    cuts
}

/// For each message, whether it starts a turn, and no result from there on answers a call before it.
fn clean_cuts(messages: &[Message]) -> Vec<bool> {
    let pairings = pair_results(messages);
    let mut calls_before: usize = messages.iter().map(|message| message.calls.len()).sum();
    let mut first_answered = usize::MAX;
    let mut is_clean = vec![false; messages.len()];
    for (index, message) in messages.iter().enumerate().rev() {
        calls_before -= message.calls.len();
        if let Some(call) = pairings[index].and_then(Pairing::call) {
            first_answered = first_answered.min(call);
        }
        let starts_turn = matches!(message.role, Role::User | Role::Assistant);
        is_clean[index] = starts_turn && first_answered >= calls_before;
    }
    is_clean
}

/// The conversation from message `cut` on, with what it still needs of the part before: the leading instructions, the
/// tools that were added and, unless it is longer than a `step`, the user's message that the assistant is working on.
fn cut_at(conversation: &Conversation, cut: usize, step: usize) -> Conversation {
    let (earlier, kept) = conversation.messages.split_at(cut);
    let (instructions, dropped) = earlier.split_at(leading_instructions(earlier));
    let mut note = Message::new(Role::User, vec![NOTE.to_owned()]);
    let added_tools = dropped.iter().flat_map(|message| &message.tools);
    note.tools = added_tools.cloned().collect();
    let task = dropped.iter().rfind(|message| message.role == Role::User);
    if let Some(task) = task
        && kept[0].role == Role::Assistant
        && message_size(task) <= step
    {
        note.content.splice(..0, task.content.iter().cloned());
        note.media = task.media.clone();
    }
    let mut shorter = conversation.clone();
    shorter.messages = [instructions, &[note], kept].concat();
    shorter
}

fn leading_instructions(messages: &[Message]) -> usize {
    let is_instruction =
        |message: &&Message| matches!(message.role, Role::System | Role::Developer);
    messages.iter().take_while(is_instruction).count()
}
