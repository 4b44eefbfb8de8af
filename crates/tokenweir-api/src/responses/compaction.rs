//! Compaction: the model sums up a history, and the summary takes its place in an item that needs no store.

use std::collections::{BTreeMap, HashSet};

use blake3::Hash;
use serde_json::{Value, json};
use tokenweir_types::{Message, Role};

use super::fold::{FoldedResponse, ItemKind, ResponseStatus};
use super::objects::UsageObject;
use crate::read::{Fields, shape_fields};
use crate::seal::{seal, unseal};
use crate::stamp::random_id;
use crate::{ApiError, ErrorKind, Result};

/// It comes after the whole history, so the engine's cache of that is used.
const SUMMARY_REQUEST: &str = "Summarize the conversation so far. Your summary will replace it, so whoever goes on will \
    know nothing else. Include what the user asked for and any rules they set, what has been done and found, the names, \
    paths and numbers that are still needed, and what is left to do. Do not call a tool. Reply with the summary only.";

const SUMMARY_HEADING: &str = "[A summary of the earlier conversation]";

/// A client sends the fields of its turns. These would cut a summary short or bend it, as the shape fields would.
const ANSWER_FIELDS: [&str; 7] = [
    "stop",
    "stop_token_ids",
    "min_tokens",
    "ignore_eos",
    "logit_bias",
    "allowed_token_ids",
    "bad_words",
];

/// What a `compaction` item of ours holds.
pub(super) struct Summary {
    text: String,
    /// The digest of the messages that it stands for.
    pub(super) summarized: Option<Hash>,
}

impl Summary {
    /// Another server's item cannot be read.
    pub(super) fn take_from(item: &mut Fields) -> Result<Option<Self>> {
        let sealed = item.take::<String>("encrypted_content")?;
        Ok(sealed.and_then(|sealed| Self::unseal(&sealed)))
    }

    pub(super) fn message(&self) -> Message {
        Message::new(
            Role::User,
            vec![format!("{SUMMARY_HEADING}\n{}", self.text)],
        )
    }

    /// The first line has the digest, or nothing.
    fn seal(&self) -> String {
        let digest = self.summarized.map(|digest| digest.to_string());
        seal(&format!("{}\n{}", digest.unwrap_or_default(), self.text))
    }

    fn unseal(sealed: &str) -> Option<Self> {
        let lines = unseal(sealed)?;
        let (digest, text) = lines.split_once('\n')?;
        Some(Self {
            text: text.to_owned(),
            summarized: Hash::from_hex(digest).ok(),
        })
    }
}

/// Takes the fields that do not apply to a summary out of a body, and names those that were set.
pub(super) fn remove_answer_fields(body: &mut Fields) -> Vec<&'static str> {
    let names = ANSWER_FIELDS.into_iter().chain(shape_fields());
    let removed = names.filter(|name| {
        body.0
            .shift_remove(*name)
            .is_some_and(|value| !value.is_null())
    });
    removed.collect()
}

pub(super) fn summary_request() -> Message {
    Message::new(Role::User, vec![SUMMARY_REQUEST.into()])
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

/// Leaves the last of the items that say the same. A history that goes on with its own compaction has each twice.
pub(super) fn remove_repeats(kept_items: &mut Vec<Value>) {
    let mut seen = HashSet::new();
    kept_items.reverse();
    kept_items.retain(|item| {
        let members = item.as_object().into_iter().flatten();
        let members = members.filter(|(name, _)| !["id", "status"].contains(&name.as_str()));
        let members = BTreeMap::from_iter(members);
        seen.insert(json!(members).to_string())
    });
    kept_items.reverse();
}

/// The `response.compaction` object. A summary that is cut off or empty would lose the history without a sign.
pub(super) fn compacted(
    response: &FoldedResponse,
    kept_items: &[Value],
    summarized: Option<Hash>,
) -> Result<Vec<u8>> {
    if !matches!(response.status, ResponseStatus::Completed { .. }) {
        let problem = "the summary was cut off at the token limit; compact a shorter history, or send `truncation: \"auto\"`";
        return Err(ApiError::new(ErrorKind::PromptTooLong, problem));
    }
    let messages = response.output.iter();
    let messages = messages.filter(|item| matches!(item.kind, ItemKind::Message));
    let text = String::from_iter(messages.map(|item| item.text.as_str()));
    if text.trim().is_empty() {
        return Err(ApiError::new(
            ErrorKind::Engine,
            "the model wrote no summary",
        ));
    }
    let item = json!({
        "type": "compaction",
        "id": random_id("cmp_"),
        "encrypted_content": Summary { text, summarized }.seal(),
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
