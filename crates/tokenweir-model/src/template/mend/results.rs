//! The passes that make each result meet its call.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{iter, mem};

use super::{History, MendContext, PromptEnd, TemplateCall, TemplateMessage};
use crate::control::Guard;
use crate::pairing::{NO_RESULT, Pairing};
use crate::{HistoryMend, Role};

/// Turns a result that answers no waiting call into the user's text, where it would be refused, lost, or taken for the
/// answer to another call.
pub(super) fn quote_strays(history: &mut History) {
    let MendContext { habits, guard, .. } = history.context;
    let is_stray = |message: &TemplateMessage| {
        matches!(message.pairing, Some(Pairing::Late(_) | Pairing::Orphan))
    };
    if !history.messages.iter().any(is_stray) {
        return;
    }
    let calls = history.calls();
    let mut follows_call = false;
    for message in &mut history.messages {
        follows_call |= !message.calls.is_empty();
        let is_confusable = follows_call && !habits.pairs_by_id;
        if is_stray(message) && (habits.quotes_stray_results || is_confusable) {
            quote(message, &calls, guard);
            history.mends.insert(HistoryMend::ResultQuoted);
        }
    }
}

/// Turns every result into the user's text, for a template that has no role for results.
pub(super) fn give_to_user(history: &mut History) {
    if !history.context.habits.results_as_user {
        return;
    }
    for message in &mut history.messages {
        if message.role == Role::Tool {
            quote(message, &[], history.context.guard);
            history.mends.insert(HistoryMend::ResultsAsUser);
        }
    }
}

/// Makes a user message of a result, under a line that says whose result it is.
fn quote(result: &mut TemplateMessage, calls: &[TemplateCall], guard: &Guard) {
    let call = result.pairing.and_then(Pairing::call);
    let label = match (call.and_then(|number| calls.get(number)), result.name) {
        (Some(call), _) => format!(
            "[Result of the earlier call {:.256} {:.256}]",
            call.name, call.arguments
        ),
        (None, Some(name)) => format!("[Result of {name:.256}]"),
        (None, None) => "[Result of a tool call]".to_owned(),
    };
    let mut quoted = TemplateMessage::saying(Role::User, format!("{}\n", guard.text(&label)));
    quoted.append_parts(mem::take(&mut result.parts));
    *result = quoted;
}

/// Gives a result the name of its call's tool, where the template or a label needs it.
pub(super) fn name(history: &mut History) {
    let habits = history.context.habits;
    if !habits.names_results && !habits.results_as_user {
        return;
    }
    let calls = history.calls();
    for message in &mut history.messages {
        let call = message.pairing.and_then(Pairing::call);
        message.name = message.name.or(call.map(|number| calls[number].name));
    }
}

/// Puts results right after their calls and in their order, with a note for each that is missing.
pub(super) fn put_after_calls(history: &mut History) {
    let mut mended = Vec::with_capacity(history.messages.len());
    let mut messages = mem::take(&mut history.messages).into_iter().peekable();
    while messages.peek().is_some() {
        let start = mended.len();
        mended.extend(iter::from_fn(|| {
            messages.next_if(|next| next.role == Role::Assistant)
        }));
        let turn_count = mended.len() - start;
        mended.extend(iter::from_fn(|| {
            messages.next_if(|next| next.role != Role::Assistant)
        }));
        let (turns, replies) = mended[start..].split_at(turn_count);
        let exchange = CallsAndReplies { turns, replies };
        if exchange.needs_regrouping(history.context) {
            if !exchange.is_in_order() || !exchange.is_unbroken() {
                history.mends.insert(HistoryMend::ResultsOrdered);
            }
            let replies = mended.split_off(start + turn_count);
            let turns = mended.split_off(start);
            regroup(turns, replies, &mut mended, &mut history.mends);
        }
    }
    history.messages = mended;
}

/// A run of the assistant's messages, and all that follows until it speaks again.
struct CallsAndReplies<'m, 'a> {
    turns: &'m [TemplateMessage<'a>],
    replies: &'m [TemplateMessage<'a>],
}

impl CallsAndReplies<'_, '_> {
    fn needs_regrouping(&self, MendContext { habits, end, .. }: MendContext) -> bool {
        let is_complete = self.answered().count() == self.calls().count();
        if is_complete && self.is_in_order() && self.is_unbroken() {
            return false;
        }
        let ends_with_calls = self.replies.is_empty() && self.calls_come_last();
        if ends_with_calls && end == PromptEnd::LastMessage {
            return false;
        }
        // Images meet their placeholders by order, and a template that knows ids may sort the results.
        let shows_image = |reply: &TemplateMessage| reply.role == Role::Tool && reply.has_images();
        let has_images = self.replies.iter().any(shows_image);
        let goes_by_order = !habits.pairs_by_id || !self.has_distinct_ids() || has_images;
        // Calls that the user has cut short leave no doubt, since no result follows them.
        let was_interrupted =
            self.answered().next().is_none() && self.calls_come_last() && !ends_with_calls;
        let needs_notes = habits.answers_every_call || (goes_by_order && !was_interrupted);
        let may_be_broken = !habits.results_follow_calls && self.calls_come_last();
        (!is_complete && needs_notes)
            || (!self.is_in_order() && goes_by_order)
            || (!self.is_unbroken() && !may_be_broken)
    }

    fn calls(&self) -> impl Iterator<Item = &TemplateCall<'_>> {
        self.turns.iter().flat_map(|turn| &turn.calls)
    }

    fn answered(&self) -> impl Iterator<Item = usize> {
        self.replies
            .iter()
            .filter_map(|reply| reply.answered_call())
    }

    fn is_in_order(&self) -> bool {
        self.answered().is_sorted()
    }

    /// Whether only the last of the turns has calls.
    fn calls_come_last(&self) -> bool {
        let mut earlier = self.turns.iter().rev().skip(1);
        earlier.all(|turn| turn.calls.is_empty())
    }

    /// Whether nothing stands between the calls and their results.
    fn is_unbroken(&self) -> bool {
        let count = self.answered().count();
        let is_result = |reply: &TemplateMessage| reply.answered_call().is_some();
        count == 0 || (self.calls_come_last() && self.replies[..count].iter().all(is_result))
    }

    fn has_distinct_ids(&self) -> bool {
        let mut ids = HashSet::from([""]);
        self.calls().all(|call| ids.insert(&call.id))
    }
}

fn regroup<'a>(
    mut turns: Vec<TemplateMessage<'a>>,
    replies: Vec<TemplateMessage<'a>>,
    mended: &mut Vec<TemplateMessage<'a>>,
    mends: &mut BTreeSet<HistoryMend>,
) {
    let (mut results, mut others) = (HashMap::new(), Vec::new());
    for reply in replies {
        match reply.answered_call() {
            Some(number) => drop(results.insert(number, reply)),
            None => others.push(reply),
        }
    }
    // What the assistant said after its last calls, it said before it had their results.
    let last_with_calls = turns.iter().rposition(|turn| !turn.calls.is_empty());
    if let Some(last) = last_with_calls.filter(|_| !results.is_empty()) {
        turns[last..].rotate_left(1);
    }
    for turn in turns {
        let numbers = Vec::from_iter(turn.calls.iter().map(|call| call.number));
        mended.push(turn);
        mended.extend(numbers.into_iter().map(|number| {
            results.remove(&number).unwrap_or_else(|| {
                mends.insert(HistoryMend::ResultAdded);
                TemplateMessage {
                    pairing: Some(Pairing::Answers(number)),
                    ..TemplateMessage::saying(Role::Tool, NO_RESULT)
                }
            })
        }));
    }
    mended.append(&mut others);
}
