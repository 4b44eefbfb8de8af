//! Messages and tools in words that no template has.

use serde_json::{Value, json};

use crate::{Message, PastCall, Role};

pub(super) const THOUGHT: &str = "Qthought";
pub(super) const TOOL: &str = "look_up";
pub(super) const ABOUT_TOOL: &str = "Qabout";

pub(super) fn word(number: u8) -> String {
    format!("Qword{number}z")
}

/// The made-up words in these messages' content and arguments.
pub(super) fn words(messages: &[Message]) -> impl Iterator<Item = &str> {
    messages.iter().flat_map(|message| {
        let calls = message.calls.iter();
        let values = calls.filter_map(|call| call.arguments.split('"').nth(3));
        message.content.iter().map(String::as_str).chain(values)
    })
}

pub(super) fn say(role: Role, number: u8) -> Message {
    Message::new(role, vec![word(number)])
}

pub(super) fn system(number: u8) -> Message {
    say(Role::System, number)
}

pub(in crate::template) fn user(number: u8) -> Message {
    say(Role::User, number)
}

pub(super) fn answer(number: u8) -> Message {
    say(Role::Assistant, number)
}

pub(super) fn reasoned(mut message: Message) -> Message {
    message.reasoning = Some(THOUGHT.to_owned());
    message
}

pub(super) fn calls(numbers: &[u8]) -> Message {
    let call = |&number| {
        let arguments = format!(r#"{{"city": "{}"}}"#, word(number));
        PastCall::new(call_id(number), TOOL.to_owned(), arguments)
    };
    let mut message = Message::new(Role::Assistant, Vec::new());
    message.calls = numbers.iter().map(call).collect();
    message
}

pub(super) fn result(call: u8, number: u8) -> Message {
    let mut message = say(Role::Tool, number);
    message.call_id = Some(call_id(call));
    message
}

/// An id that every template takes.
pub(super) fn call_id(number: u8) -> String {
    format!("call{number:05}")
}

pub(super) fn tool(parameters: Value) -> Value {
    let function = json!({"name": TOOL, "description": ABOUT_TOOL, "parameters": parameters});
    json!({"type": "function", "function": function})
}

pub(super) fn plain_tool() -> Value {
    tool(object("city", typed("string")))
}

pub(super) fn typed(name: &str) -> Value {
    json!({"type": name, "description": "A value."})
}

/// The schema of an object with one field.
pub(super) fn object(name: &str, field: Value) -> Value {
    json!({"type": "object", "description": "A value.", "properties": {name: field}, "required": [name]})
}
