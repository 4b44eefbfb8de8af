//! Compaction: the model sums up a history, and the summary takes its place in an item that needs no store.

use serde_json::{Value, json};
use tokenweir_types::{Message, Role};

use super::fold::{FoldedResponse, ItemKind, ResponseStatus};
use super::objects::UsageObject;
use crate::read::{Fields, note_unknown};
use crate::seal::{seal, unseal};
use crate::stamp::random_id;
use crate::{ApiError, ErrorKind, Result};

/// It comes after the whole history, so the engine's cache of that is used.
const SUMMARY_REQUEST: &str = "Summarize the conversation so far. Your summary will replace it, so whoever goes on will \
    know nothing else. Include what the user asked for and any rules they set, what has been done and found, the names, \
    paths and numbers that are still needed, and what is left to do. Do not call a tool. Reply with the summary only.";

const SUMMARY_HEADING: &str = "[The conversation so far was replaced by this summary.]";

pub(super) fn summary_request() -> Message {
    Message::new(Role::User, vec![SUMMARY_REQUEST.into()])
}

/// What the model sees of a `compaction` item. Another server's cannot be read, and becomes a note.
pub(super) fn read_summary(kind: &str, mut item: Fields) -> Result<Message> {
    let sealed = item.take::<String>("encrypted_content")?;
    let text = match sealed.and_then(|sealed| unseal(&sealed)) {
        Some(summary) => format!("{SUMMARY_HEADING}\n{summary}"),
        None => note_unknown(kind, item),
    };
    Ok(Message::new(Role::User, vec![text]))
}

/// What stays of an item beside the summary. Instructions, tools and settings must go on holding word for word.
pub(super) fn kept_item(item: &Fields) -> Option<Value> {
    let text = |name| item.peek(name).and_then(Value::as_str);
    match (text("type")?, text("role")) {
        ("message", Some("system" | "developer"))
        | ("additional_tools" | "configuration_update", _) => Some(item.0.clone().into()),
        ("tool_search_output", _) => Some(json!({
            "type": "additional_tools",
            "id": item.peek("id"),
            "role": "developer",
            "tools": item.peek("tools")?,
        })),
        _ => None,
    }
}

/// The `response.compaction` object. A summary that is cut off or empty would lose the history without a sign.
pub(super) fn compacted(response: &FoldedResponse, kept_items: &[Value]) -> Result<Vec<u8>> {
    if !matches!(response.status, ResponseStatus::Completed { .. }) {
        let problem = "the summary was cut off at the token limit; compact a shorter history, or send `truncation: \"auto\"`";
        return Err(ApiError::new(ErrorKind::PromptTooLong, problem));
    }
    let messages = response.output.iter();
    let messages = messages.filter(|item| matches!(item.kind, ItemKind::Message));
    let summary = String::from_iter(messages.map(|item| item.text.as_str()));
    if summary.trim().is_empty() {
        return Err(ApiError::new(
            ErrorKind::Engine,
            "the model wrote no summary",
        ));
    }
    let item = json!({
        "type": "compaction",
        "id": random_id("cmp_"),
        "encrypted_content": seal(&summary),
    });
    let object = json!({
        "id": response.id,
        "object": "response.compaction",
        "created_at": response.created_at,
        "output": Vec::from_iter(kept_items.iter().chain([&item])),
        "usage": response.usage.map(UsageObject::of),
    });
    Ok(serde_json::to_vec(&object).expect("it is JSON"))
}
