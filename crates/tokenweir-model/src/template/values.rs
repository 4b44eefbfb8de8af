//! The values that a template sees. The strings of the request that have not passed the guard yet do so here.

use std::borrow::Cow;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::habits::{ArgumentsType, Habits, NoText, ReasoningPlace};
use super::mend::{ContentPart, TemplateCall, TemplateMessage};
use crate::control::Guard;
use crate::jinja::dict;

pub(super) struct Values<'a> {
    habits: &'a Habits,
    guard: &'a Guard,
}

impl<'a> Values<'a> {
    pub(super) fn new(habits: &'a Habits, guard: &'a Guard) -> Self {
        Self { habits, guard }
    }

    pub(super) fn tools(&self, tools: &[Cow<Json>]) -> Value {
        if tools.is_empty() {
            return ().into();
        }
        tools.iter().map(|tool| self.guard.tool(tool)).collect()
    }

    pub(super) fn message(&self, message: &TemplateMessage) -> Value {
        let mut fields = Vec::with_capacity(4);
        fields.push(("role", message.role.as_str().into()));
        if let Some(id) = &message.call_id {
            fields.push(("tool_call_id", self.guard.name(id).into()));
        }
        if let Some(name) = message.name {
            fields.push(("name", self.guard.name(name).into()));
        }
        fields.extend(self.content(message).map(|content| ("content", content)));
        if let (Some(reasoning), ReasoningPlace::Field(field)) =
            (message.reasoning.as_deref(), self.habits.reasoning)
        {
            fields.push((field, reasoning.into()));
        }
        if !message.calls.is_empty() {
            let calls = message.calls.iter().map(|call| self.call(call));
            fields.push(("tool_calls", calls.collect()));
        }
        if !message.tools.is_empty() {
            let tools = message.tools.iter().map(|tool| self.guard.tool(tool));
            fields.push(("tools", tools.collect()));
        }
        dict(fields)
    }

    fn content(&self, message: &TemplateMessage) -> Option<Value> {
        let thought = message
            .reasoning
            .as_deref()
            .filter(|_| self.habits.reasoning == ReasoningPlace::Part);
        if !message.calls.is_empty() && !message.has_content() && thought.is_none() {
            match self.habits.no_text {
                NoText::Empty => {}
                NoText::Null => return Some(().into()),
                NoText::Absent => return None,
            }
        }
        let role = &message.role;
        let keeps_texts_apart = message.parts.len() > 1 && self.habits.takes_parts.contains(role);
        let keeps_parts = keeps_texts_apart || message.has_images();
        if !keeps_parts && thought.is_none() && !self.habits.needs_parts.contains(role) {
            return Some(message.text().into());
        }
        let thought = thought.map(|thought| part("thinking", thought));
        let parts = message.parts.iter().map(|given| match given {
            ContentPart::Text(text) => part("text", text),
            ContentPart::Image(_) => dict([("type", "image".into())]),
        });
        Some(thought.into_iter().chain(parts).collect())
    }

    fn call(&self, call: &TemplateCall) -> Value {
        let function = dict([
            ("name", self.guard.name(call.name).into()),
            ("arguments", self.arguments(call.arguments)),
        ]);
        dict([
            ("id", self.guard.name(&call.id).into()),
            ("type", "function".into()),
            ("function", function),
        ])
    }

    fn arguments(&self, text: &str) -> Value {
        match (parse_arguments(text), self.habits.arguments) {
            (Some(object), ArgumentsType::Object) => self.guard.parsed_json(&object, text),
            (None, _) if self.habits.wraps_broken_arguments => {
                self.arguments(&broken_arguments(text).to_string())
            }
            _ => self.guard.text(or_empty_object(text)).into(),
        }
    }
}

/// A part of a message's content, whose text is under the name of its type.
fn part(kind: &str, text: &str) -> Value {
    dict([("type", kind.into()), (kind, text.into())])
}

/// A call's arguments, if they are a JSON object.
pub(super) fn parse_arguments(text: &str) -> Option<Json> {
    let parsed = serde_json::from_str(or_empty_object(text)).ok();
    parsed.filter(Json::is_object)
}

/// The object that stands for arguments that are none.
pub(super) fn broken_arguments(text: &str) -> Json {
    json!({ "INVALID_JSON": text })
}

fn or_empty_object(text: &str) -> &str {
    if matches!(text.trim(), "" | "null") {
        "{}"
    } else {
        text
    }
}
