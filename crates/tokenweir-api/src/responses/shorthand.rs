//! Spells out what a request's settings leave unsaid, so that the reader has one shape and the echo has every member
//! that Open Responses requires. A value of the wrong type stays as it is, for the reader to refuse.

use serde_json::{Map, Value, json};

use crate::read::Fields;

type Object = Map<String, Value>;

pub(super) fn spell_out_settings(Fields(body): &mut Fields) {
    if let Some(conversation) = body.get_mut("conversation") {
        match conversation.as_str() {
            Some("") => *conversation = Value::Null,
            Some(id) => *conversation = json!({"id": id}),
            None => {}
        }
    }
    entries(body, "tools").for_each(spell_out_tool);
    if let Some(choice) = member(body, "tool_choice") {
        spell_out_choice(choice);
    }
    if let Some(text) = member(body, "text") {
        spell_out_text(text);
    }
    if let Some(reasoning) = member(body, "reasoning") {
        fill(reasoning, "effort", Value::Null);
        if !is_one_of(reasoning, "summary", &["auto", "concise", "detailed"]) {
            reasoning.insert("summary".into(), Value::Null);
        }
    }
}

fn spell_out_tool(tool: &mut Object) {
    if is_one_of(tool, "type", &["function"]) {
        fill(tool, "description", Value::Null);
        fill(tool, "parameters", Value::Null);
        fill(tool, "strict", false.into());
    }
}

fn spell_out_choice(choice: &mut Object) {
    flatten(choice);
    if is_one_of(choice, "type", &["allowed_tools"]) {
        fill(choice, "mode", "auto".into());
        entries(choice, "tools").for_each(flatten);
    }
}

/// Chat Completions nests a choice under its type: `{"type": "function", "function": {"name": "f"}}`.
fn flatten(choice: &mut Object) {
    let kind = choice.get("type").and_then(Value::as_str);
    let kind = kind.unwrap_or_default().to_owned();
    if let Some(Value::Object(nested)) = choice.shift_remove(&kind) {
        for (name, value) in nested {
            fill(choice, &name, value);
        }
    }
}

fn spell_out_text(text: &mut Object) {
    fill(text, "format", json!({"type": "text"}));
    if !is_one_of(text, "verbosity", &["low", "medium", "high"]) {
        text.shift_remove("verbosity");
    }
    if let Some(format) = member(text, "format")
        && is_one_of(format, "type", &["json_schema"])
    {
        fill(format, "name", "".into());
        fill(format, "description", Value::Null);
        fill(format, "strict", false.into());
    }
}

/// Gives a member that is absent or null its default.
fn fill(object: &mut Object, name: &str, default: Value) {
    if object.get(name).is_none_or(Value::is_null) {
        object.insert(name.into(), default);
    }
}

fn is_one_of(object: &Object, name: &str, known: &[&str]) -> bool {
    let given = object.get(name).and_then(Value::as_str);
    given.is_some_and(|given| known.contains(&given))
}

fn member<'a>(object: &'a mut Object, name: &str) -> Option<&'a mut Object> {
    object.get_mut(name)?.as_object_mut()
}

fn entries<'a>(object: &'a mut Object, name: &str) -> impl Iterator<Item = &'a mut Object> {
    let list = object.get_mut(name).and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}
