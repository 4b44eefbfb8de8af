//! Conversations written as Chat Completions requests, which is how tests and transformers both take them.

use serde_json::{Value, json};
use tokenweir_model::{Conversation, Message, PastCall, Role};

pub(crate) fn conversation(request: &Value) -> Conversation {
    let mut conversation = Conversation::default();
    conversation.messages = list(&request["messages"]).iter().map(message).collect();
    conversation.tools = list(&request["tools"]).to_vec();
    conversation.thinking = request["thinking"].as_bool();
    conversation.effort = serde_json::from_value(request["reasoning_effort"].clone()).unwrap();
    conversation.template_variables = request["chat_template_kwargs"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    conversation.continue_last = request["continue_final_message"] == true;
    conversation
}

pub(crate) fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// Calls, each as its id, name and arguments.
pub(crate) fn calls(calls: &[[&str; 3]]) -> Value {
    let call = |[id, name, arguments]: &[&str; 3]| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    json!({"role": "assistant", "reasoning_content": "Hm.", "tool_calls": calls.iter().map(call).collect::<Value>()})
}

pub(crate) fn result(id: &str, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content})
}

fn message(json: &Value) -> Message {
    let role = match json["role"].as_str().unwrap() {
        "system" => Role::System,
        "developer" => Role::Developer,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        _ => Role::Tool,
    };
    let parts = list(&json["content"])
        .iter()
        .map(|part| part.get("text").unwrap_or(part));
    let mut message = Message::new(
        role,
        parts.chain([&json["content"]]).filter_map(text).collect(),
    );
    message.name = text(&json["name"]);
    message.reasoning = text(&json["reasoning_content"]);
    message.call_id = text(&json["tool_call_id"]);
    message.tools = list(&json["tools"]).to_vec();
    let call = |call: &Value| {
        let fields = [
            &call["id"],
            &call["function"]["name"],
            &call["function"]["arguments"],
        ];
        let [id, name, arguments] = fields.map(|field| text(field).unwrap());
        PastCall::new(id, name, arguments)
    };
    message.calls = list(&json["tool_calls"]).iter().map(call).collect();
    message
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn text(json: &Value) -> Option<String> {
    json.as_str().map(str::to_owned)
}
