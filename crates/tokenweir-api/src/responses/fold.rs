//! A response as far as it has come: the fold of the events sent.

use super::echo::Echo;
use super::input::id_prefix;
use super::tools::ClientTool;
use crate::reply::TokenLogprob;
use crate::stamp::{random_id, unix_seconds};
use crate::{ApiError, ErrorKind, Usage};

#[derive(Debug)]
pub(super) struct FoldedResponse {
    pub(super) id: String,
    pub(super) created_at: u64,
    pub(super) model: String,
    pub(super) echo: Echo,
    pub(super) output: Vec<OutputItem>,
    pub(super) status: ResponseStatus,
    /// Known once it has ended.
    pub(super) usage: Option<Usage>,
}

#[derive(Debug)]
pub(super) enum ResponseStatus {
    InProgress,
    Completed { at: u64 },
    Incomplete,
    Cancelled(ApiError),
    Failed(ApiError),
}

#[derive(Debug)]
pub(super) struct OutputItem {
    pub(super) id: String,
    pub(super) kind: ItemKind,
    pub(super) status: &'static str,
    /// The text, the arguments or the input.
    pub(super) text: String,
    pub(super) logprobs: Vec<TokenLogprob>,
}

#[derive(Debug)]
pub(super) enum ItemKind {
    Message,
    Reasoning { is_sealed: bool },
    Call { call_id: String, target: ClientTool },
}

/// The API's names for a kind of item and its events.
pub(super) struct ItemNames {
    pub(super) item_type: &'static str,
    pub(super) delta_event: &'static str,
    pub(super) done_event: &'static str,
}

impl FoldedResponse {
    pub(super) fn new(model: &str, echo: Echo) -> Self {
        Self {
            id: random_id("resp_"),
            created_at: unix_seconds(),
            model: model.to_owned(),
            echo,
            output: Vec::new(),
            status: ResponseStatus::InProgress,
            usage: None,
        }
    }
}

impl ResponseStatus {
    pub(super) fn of_error(error: &ApiError) -> Self {
        if error.kind() == ErrorKind::Cancelled {
            Self::Cancelled(error.clone())
        } else {
            Self::Failed(error.clone())
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Completed { .. } => "completed",
            Self::Incomplete => "incomplete",
            Self::Cancelled(_) => "cancelled",
            Self::Failed(_) => "failed",
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        !matches!(self, Self::InProgress)
    }
}

impl ItemKind {
    pub(super) fn names(&self) -> &'static ItemNames {
        match self {
            Self::Message => &ItemNames {
                item_type: "message",
                delta_event: "response.output_text.delta",
                done_event: "response.output_text.done",
            },
            Self::Reasoning { .. } => &ItemNames {
                item_type: "reasoning",
                delta_event: "response.reasoning_text.delta",
                done_event: "response.reasoning_text.done",
            },
            Self::Call { target, .. } if target.is_custom => &ItemNames {
                item_type: "custom_tool_call",
                delta_event: "response.custom_tool_call_input.delta",
                done_event: "response.custom_tool_call_input.done",
            },
            Self::Call { .. } => &ItemNames {
                item_type: "function_call",
                delta_event: "response.function_call_arguments.delta",
                done_event: "response.function_call_arguments.done",
            },
        }
    }

    /// Whether the events about its text have a list of logprobs, if only an empty one.
    pub(super) fn has_logprobs(&self) -> bool {
        matches!(self, Self::Message)
    }

    /// Whether the text is inside a content part.
    pub(super) fn has_part(&self) -> bool {
        !matches!(self, Self::Call { .. })
    }
}

impl OutputItem {
    pub(super) fn new(kind: ItemKind) -> Self {
        Self {
            id: random_id(id_prefix(kind.names().item_type)),
            kind,
            status: "in_progress",
            text: String::new(),
            logprobs: Vec::new(),
        }
    }
}
