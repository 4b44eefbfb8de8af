//! The passes over the assistant's calls.

use std::borrow::Cow;
use std::collections::HashSet;
use std::mem;

use serde_json::Value;
use tokenweir_core::{Call, Format, Output};

use super::{History, MendContext, TemplateCall, TemplateMessage};
use crate::control::Guard;
use crate::pairing::Pairing;
use crate::template::habits::{CallLayout, TextWithCalls};
use crate::template::values::{broken_arguments, parse_arguments};
use crate::{HistoryMend, Role, jinja};

/// Gives each call an id that the template and the model take, and each result the id of its call.
pub(super) fn rewrite_ids(history: &mut History) {
    let context = history.context;
    let mut ids: Vec<Cow<str>> = Vec::new();
    let mut given_ids = HashSet::new();
    for message in &mut history.messages {
        for call in &mut message.calls {
            let is_reused = context.habits.unique_ids && !given_ids.insert(call.id.clone());
            let fresh = is_reused.then(|| short_id(call.number));
            let id = fresh.as_deref().unwrap_or(&call.id);
            if let Some(id) = reshaped_id(id, call.name, call.number, context).or(fresh) {
                call.id = id.into();
                history.mends.insert(HistoryMend::CallIdsRewritten);
            }
            ids.push(call.id.clone());
        }
        match message.pairing {
            Some(Pairing::Answers(number) | Pairing::Late(number)) => {
                message.call_id = Some(ids[number].clone());
            }
            Some(Pairing::Orphan) => {
                let name = message.name.unwrap_or_default();
                let given = message.call_id.as_deref();
                if let Some(id) = given.and_then(|id| reshaped_id(id, name, ids.len(), context)) {
                    message.call_id = Some(id.into());
                }
            }
            None => {}
        }
    }
}

/// The id to show in place of `given`, unless that will do.
fn reshaped_id(given: &str, name: &str, number: usize, context: MendContext) -> Option<String> {
    let shaped = context
        .format
        .map(|format| format.history_call_id(given, name, number));
    let id = shaped.as_deref().unwrap_or(given);
    let is_short = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if context.habits.short_ids && !is_short {
        return Some(short_id(number));
    }
    shaped.filter(|id| id != given)
}

fn short_id(number: usize) -> String {
    format!("{number:09}")
}

/// Moves the text of a turn with calls to where the template takes it.
pub(super) fn move_text(history: &mut History) {
    let way = history.context.habits.text_with_calls;
    if way == TextWithCalls::Content {
        return;
    }
    for mut message in mem::take(&mut history.messages) {
        if !message.calls.is_empty() && message.has_content() {
            if way == TextWithCalls::TurnBefore {
                let calls = TemplateMessage {
                    calls: mem::take(&mut message.calls),
                    ..TemplateMessage::empty(Role::Assistant)
                };
                history.messages.push(mem::replace(&mut message, calls));
                history.mends.insert(HistoryMend::CallTextMoved);
            } else if let Some(reasoning) = message.reasoning.take() {
                message.put_after(TemplateMessage::saying(Role::Assistant, reasoning));
                history.mends.insert(HistoryMend::CallTextMoved);
            }
        }
        history.messages.push(message);
    }
}

/// Gives each call a turn of its own, followed by its result. The results are in order by now, or there are none.
pub(super) fn separate(history: &mut History) {
    if history.context.habits.calls != CallLayout::OnePerTurn {
        return;
    }
    let mut messages = mem::take(&mut history.messages).into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if message.calls.len() < 2 {
            history.messages.push(message);
            continue;
        }
        history.mends.insert(HistoryMend::CallsSeparated);
        for call in mem::take(&mut message.calls) {
            let result = messages.next_if(|next| next.answered_call() == Some(call.number));
            let mut turn = mem::replace(&mut message, TemplateMessage::empty(Role::Assistant));
            turn.calls = vec![call];
            history.messages.push(turn);
            history.messages.extend(result);
        }
    }
}

/// Writes calls into the assistant's text, for a template that would drop them.
pub(super) fn write_out(history: &mut History) {
    let context = history.context;
    if context.habits.calls != CallLayout::WrittenOut {
        return;
    }
    for message in &mut history.messages {
        if !message.calls.is_empty() {
            let calls = mem::take(&mut message.calls);
            let guarded = calls.iter().map(|call| guarded(call, context.guard));
            message.add_paragraph(&write_calls(guarded.collect(), context.format));
            history.mends.insert(HistoryMend::CallsWrittenOut);
        }
    }
}

/// The call with its strings guarded one by one, so that the format's markers around them keep their ids.
fn guarded(call: &TemplateCall, guard: &Guard) -> Call {
    let arguments =
        parse_arguments(call.arguments).unwrap_or_else(|| broken_arguments(call.arguments));
    let arguments = guard.parsed_json(&arguments, call.arguments);
    Call::new(guard.name(call.name), jinja::dumps(&arguments))
}

/// The calls as the model would write them or, if it has no known way to, as a line of JSON each.
pub(super) fn write_calls(calls: Vec<Call>, format: Option<&Format>) -> String {
    let Some(format) = format.filter(|format| format.has_calls()) else {
        let lines = calls.into_iter().map(|call| {
            let name = Value::from(call.name);
            format!(r#"{{"name": {name}, "arguments": {}}}"#, call.arguments)
        });
        return Vec::from_iter(lines).join("\n");
    };
    let mut output = Output::default();
    output.calls = calls;
    format.write(&output)
}
