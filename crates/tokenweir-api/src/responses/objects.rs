//! The JSON shapes of a response, its items and their parts.

use serde::Serialize;

use super::echo::Echo;
use super::fold::{FoldedResponse, ItemKind, OutputItem, ResponseStatus};
use crate::reply::TokenLogprob;
use crate::seal::seal;
use crate::{ApiError, Usage};

type EmptyList = [(); 0];

#[derive(Serialize)]
pub(super) struct ResponseObject<'a> {
    id: &'a str,
    object: &'static str,
    created_at: u64,
    model: &'a str,
    #[serde(flatten)]
    echo: &'a Echo,
    status: &'static str,
    output: Vec<ItemObject<'a>>,
    completed_at: Option<u64>,
    incomplete_details: Option<IncompleteDetails>,
    error: Option<ErrorObject>,
    usage: Option<UsageObject>,
}

#[derive(Serialize)]
struct IncompleteDetails {
    reason: &'static str,
}

#[derive(Serialize)]
pub(super) struct ErrorObject {
    code: &'static str,
    message: String,
}

#[derive(Serialize)]
pub(super) struct UsageObject {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

#[derive(Serialize)]
struct InputTokensDetails {
    cache_write_tokens: usize,
    cached_tokens: usize,
}

#[derive(Serialize)]
struct OutputTokensDetails {
    reasoning_tokens: usize,
}

#[derive(Serialize)]
pub(super) struct ItemObject<'a> {
    id: &'a str,
    r#type: &'static str,
    status: &'static str,
    #[serde(flatten)]
    members: ItemMembers<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ItemMembers<'a> {
    Message {
        role: &'static str,
        content: Vec<PartObject<'a>>,
    },
    Reasoning {
        summary: EmptyList,
        #[serde(skip_serializing_if = "Option::is_none")]
        encrypted_content: Option<String>,
        content: Vec<PartObject<'a>>,
    },
    Call {
        call_id: &'a str,
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<&'a str>,
        #[serde(flatten)]
        text: WholeText<'a>,
    },
}

/// An item's text, under the name that its kind has for it.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WholeText<'a> {
    Text(&'a str),
    Arguments(&'a str),
    Input(&'a str),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum PartObject<'a> {
    OutputText {
        annotations: EmptyList,
        logprobs: &'a [TokenLogprob],
        text: &'a str,
    },
    ReasoningText {
        text: &'a str,
    },
}

impl<'a> ResponseObject<'a> {
    pub(super) fn of(response: &'a FoldedResponse) -> Self {
        let mut object = Self {
            id: &response.id,
            object: "response",
            created_at: response.created_at,
            model: &response.model,
            echo: &response.echo,
            status: response.status.name(),
            output: response.output.iter().map(ItemObject::of).collect(),
            completed_at: None,
            incomplete_details: None,
            error: None,
            usage: response.usage.map(UsageObject::of),
        };
        match &response.status {
            ResponseStatus::Completed { at } => object.completed_at = Some(*at),
            ResponseStatus::Incomplete => {
                let reason = "max_output_tokens";
                object.incomplete_details = Some(IncompleteDetails { reason });
            }
            ResponseStatus::Failed(error) => object.error = Some(ErrorObject::of(error)),
            ResponseStatus::InProgress | ResponseStatus::Cancelled(_) => {}
        }
        object
    }
}

impl ErrorObject {
    pub(super) fn of(error: &ApiError) -> Self {
        Self {
            code: error.openai_code().unwrap_or("invalid_prompt"),
            message: error.to_string(),
        }
    }
}

impl UsageObject {
    pub(super) fn of(usage: Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens,
            input_tokens_details: InputTokensDetails {
                cache_write_tokens: 0,
                cached_tokens: usage.cached_tokens,
            },
            output_tokens: usage.output_tokens,
            output_tokens_details: OutputTokensDetails {
                reasoning_tokens: usage.reasoning_tokens,
            },
            total_tokens: usage.prompt_tokens + usage.output_tokens,
        }
    }
}

impl<'a> ItemObject<'a> {
    pub(super) fn of(item: &'a OutputItem) -> Self {
        let has_text = !item.text.is_empty();
        let content = || Vec::from_iter(has_text.then(|| PartObject::of(item)));
        let members = match &item.kind {
            ItemKind::Message => ItemMembers::Message {
                role: "assistant",
                content: content(),
            },
            ItemKind::Reasoning { is_sealed } => ItemMembers::Reasoning {
                summary: [],
                encrypted_content: (*is_sealed && has_text).then(|| seal(&item.text)),
                content: content(),
            },
            ItemKind::Call { call_id, target } => ItemMembers::Call {
                call_id,
                name: &target.name,
                namespace: target.namespace.as_deref(),
                text: WholeText::of(item),
            },
        };
        Self {
            id: &item.id,
            r#type: item.kind.names().item_type,
            status: item.status,
            members,
        }
    }
}

impl<'a> WholeText<'a> {
    pub(super) fn of(item: &'a OutputItem) -> Self {
        match &item.kind {
            ItemKind::Message | ItemKind::Reasoning { .. } => Self::Text(&item.text),
            ItemKind::Call { target, .. } if target.is_custom => Self::Input(&item.text),
            ItemKind::Call { .. } => Self::Arguments(&item.text),
        }
    }
}

impl<'a> PartObject<'a> {
    /// The one part of an item that has parts.
    pub(super) fn of(item: &'a OutputItem) -> Self {
        let text = &item.text;
        match item.kind {
            ItemKind::Message => Self::OutputText {
                annotations: [],
                logprobs: &item.logprobs,
                text,
            },
            _ => Self::ReasoningText { text },
        }
    }
}
