//! Roughly the length of a conversation's JSON, which the limits on rendering grow with.

use serde_json::Value;

use crate::{Conversation, Message};

pub(super) fn conversation_size(conversation: &Conversation) -> usize {
    let messages: usize = conversation.messages.iter().map(message_size).sum();
    let values = conversation
        .tools
        .iter()
        .chain(conversation.template_variables.values())
        .chain(conversation.template_defaults.values());
    messages + values.map(json_size).sum::<usize>()
}

pub(crate) fn message_size(message: &Message) -> usize {
    let arguments = message.calls.iter().map(|call| &call.arguments);
    let texts = message
        .content
        .iter()
        .chain(&message.reasoning)
        .chain(arguments);
    let tools: usize = message.tools.iter().map(json_size).sum();
    texts.fold(32 + tools, |size, text| size + 32 + text.len())
}

pub(super) fn json_size(value: &Value) -> usize {
    8 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(json_size).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| key.len() + json_size(value))
            .sum(),
        _ => 0,
    }
}
