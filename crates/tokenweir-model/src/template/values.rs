//! The values that a template sees. Every string of the request becomes one here, and so passes the guard.

use minijinja::{Value, context};
use serde_json::Value as Json;

use super::habits::{Arguments, Habits, NoText, Reasoning};
use super::turns::{Call, Turn};
use crate::Role;
use crate::control::Guard;

pub(super) struct Values<'a> {
    habits: &'a Habits,
    pub(super) guard: &'a Guard,
}

impl<'a> Values<'a> {
    pub(super) fn new(habits: &'a Habits, guard: &'a Guard) -> Self {
        Self { habits, guard }
    }

    pub(super) fn message(&self, turn: &Turn) -> Value {
        let mut fields = vec![("role", turn.role.as_str().into())];
        fields.extend(
            turn.call_id
                .as_ref()
                .map(|id| ("tool_call_id", self.guard.name(id).into())),
        );
        fields.extend(turn.name.map(|name| ("name", self.guard.name(name).into())));
        fields.extend(self.content(turn).map(|content| ("content", content)));
        if let (Some(reasoning), Reasoning::Field(field)) = (&turn.reasoning, self.habits.reasoning)
        {
            fields.push((field, self.guard.text(reasoning).into()));
        }
        if !turn.calls.is_empty() {
            fields.push((
                "tool_calls",
                turn.calls.iter().map(|call| self.call(call)).collect(),
            ));
        }
        Value::from_pairs(fields)
    }

    fn content(&self, turn: &Turn) -> Option<Value> {
        let text = |text: &str| match turn.role {
            Role::Assistant => Value::from(self.guard.answer(text)),
            _ => Value::from(self.guard.text(text)),
        };
        let thought = turn
            .reasoning
            .as_ref()
            .filter(|_| self.habits.reasoning == Reasoning::Part);
        if !turn.calls.is_empty() && !turn.has_text() && thought.is_none() {
            match self.habits.no_text {
                NoText::Empty => {}
                NoText::Null => return Some(().into()),
                NoText::Absent => return None,
            }
        }
        let keeps_parts = turn.parts.len() > 1 && self.habits.takes_parts.contains(&turn.role);
        if !keeps_parts && thought.is_none() && !self.habits.needs_parts.contains(&turn.role) {
            return Some(text(&turn.text()));
        }
        let thought = thought
            .map(|thought| context! { type => "thinking", thinking => self.guard.text(thought) });
        let parts = turn
            .parts
            .iter()
            .map(|part| context! { type => "text", text => text(part) });
        Some(thought.into_iter().chain(parts).collect())
    }

    fn call(&self, call: &Call) -> Value {
        let function = context! { name => self.guard.name(call.name), arguments => self.arguments(call.arguments) };
        context! { id => self.guard.name(&call.id), type => "function", function }
    }

    fn arguments(&self, text: &str) -> Value {
        let text = if matches!(text.trim(), "" | "null") {
            "{}"
        } else {
            text
        };
        match serde_json::from_str(text) {
            Ok(object @ Json::Object(_)) if self.habits.arguments == Arguments::Object => {
                self.guard.json(&object)
            }
            Ok(Json::Object(_)) => self.guard.text(text).into(),
            _ if !self.habits.wraps_broken_arguments => self.guard.text(text).into(),
            _ => self.arguments(&serde_json::json!({ "INVALID_JSON": text }).to_string()),
        }
    }
}
