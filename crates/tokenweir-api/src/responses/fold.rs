//! The `Response` object: the fold of the events sent.

use super::input::id_prefix;
use super::tools::Target;
use crate::json::WriteJson;
use crate::reply::TokenLogprob;
use crate::seal::seal;
use crate::stamp::{random_id, unix_seconds};
use crate::{ApiError, ErrorKind, Usage};

#[derive(Debug)]
pub(super) struct Response {
    pub(super) id: String,
    /// The object as far as the members that change.
    head: Vec<u8>,
    pub(super) output: Vec<Item>,
    pub(super) ending: Option<(Ending, Usage)>,
}

#[derive(Debug)]
pub(super) enum Ending {
    Completed { at: u64 },
    Incomplete,
    Failed(ApiError),
}

#[derive(Debug)]
pub(super) struct Item {
    pub(super) id: String,
    pub(super) kind: Kind,
    pub(super) status: &'static str,
    /// The text, the arguments or the input.
    pub(super) text: String,
    pub(super) logprobs: Vec<TokenLogprob>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Message,
    Reasoning { is_sealed: bool },
    Call { call_id: String, target: Target },
}

impl Response {
    pub(super) fn new(model: &str, echo: &[u8]) -> Self {
        let id = random_id("resp_");
        let mut head = Vec::new();
        head.raw(r#"{"id":"#)
            .json(&id)
            .raw(r#","object":"response","created_at":"#)
            .json(unix_seconds());
        head.raw(r#","model":"#).json(model).raw(echo);
        Self {
            id,
            head,
            output: Vec::new(),
            ending: None,
        }
    }

    pub(super) fn status(&self) -> &'static str {
        match &self.ending {
            None => "in_progress",
            Some((Ending::Completed { .. }, _)) => "completed",
            Some((Ending::Incomplete, _)) => "incomplete",
            Some((Ending::Failed(error), _)) if error.kind() == ErrorKind::Cancelled => "cancelled",
            Some((Ending::Failed(_), _)) => "failed",
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.raw(&self.head).raw(r#","status":"#).json(self.status());
        out.raw(r#","output":"#).list(&self.output, Item::write);
        let ending = self.ending.as_ref().map(|(ending, _)| ending);
        match ending {
            Some(Ending::Completed { at }) => out.raw(r#","completed_at":"#).json(at),
            _ => out.raw(r#","completed_at":null"#),
        };
        match ending {
            Some(Ending::Incomplete) => {
                out.raw(r#","incomplete_details":{"reason":"max_output_tokens"}"#)
            }
            _ => out.raw(r#","incomplete_details":null"#),
        };
        match ending {
            Some(Ending::Failed(error)) if error.kind() != ErrorKind::Cancelled => {
                out.raw(r#","error":{"code":"#)
                    .json(error.openai_code().unwrap_or("invalid_prompt"));
                out.raw(r#","message":"#).json(error.to_string()).raw("}")
            }
            _ => out.raw(r#","error":null"#),
        };
        match &self.ending {
            Some((_, usage)) => write_usage(usage, out.raw(r#","usage":"#)),
            None => _ = out.raw(r#","usage":null"#),
        }
        out.raw("}");
    }
}

fn write_usage(usage: &Usage, out: &mut Vec<u8>) {
    out.raw(r#"{"input_tokens":"#).json(usage.prompt_tokens);
    out.raw(r#","input_tokens_details":{"cache_write_tokens":0,"cached_tokens":"#)
        .json(usage.cached_tokens);
    out.raw(r#"},"output_tokens":"#).json(usage.output_tokens);
    out.raw(r#","output_tokens_details":{"reasoning_tokens":"#)
        .json(usage.reasoning_tokens);
    out.raw(r#"},"total_tokens":"#)
        .json(usage.prompt_tokens + usage.output_tokens)
        .raw("}");
}

/// How a kind of item is spelled.
pub(super) struct Spelling {
    item_type: &'static str,
    /// The member that holds the whole text.
    pub(super) text_key: &'static str,
    pub(super) delta_event: &'static str,
    pub(super) done_event: &'static str,
}

impl Kind {
    pub(super) fn spelling(&self) -> &'static Spelling {
        match self {
            Self::Message => &Spelling {
                item_type: "message",
                text_key: "text",
                delta_event: "response.output_text.delta",
                done_event: "response.output_text.done",
            },
            Self::Reasoning { .. } => &Spelling {
                item_type: "reasoning",
                text_key: "text",
                delta_event: "response.reasoning_text.delta",
                done_event: "response.reasoning_text.done",
            },
            Self::Call {
                target: Target {
                    is_custom: false, ..
                },
                ..
            } => &Spelling {
                item_type: "function_call",
                text_key: "arguments",
                delta_event: "response.function_call_arguments.delta",
                done_event: "response.function_call_arguments.done",
            },
            Self::Call { .. } => &Spelling {
                item_type: "custom_tool_call",
                text_key: "input",
                delta_event: "response.custom_tool_call_input.delta",
                done_event: "response.custom_tool_call_input.done",
            },
        }
    }

    /// Whether the text is inside a content part.
    pub(super) fn has_part(&self) -> bool {
        !matches!(self, Self::Call { .. })
    }
}

impl Item {
    pub(super) fn new(kind: Kind) -> Self {
        let id = random_id(id_prefix(kind.spelling().item_type));
        Self {
            id,
            kind,
            status: "in_progress",
            text: String::new(),
            logprobs: Vec::new(),
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let spelling = self.kind.spelling();
        out.raw(r#"{"id":"#)
            .json(&self.id)
            .raw(r#","type":"#)
            .json(spelling.item_type);
        out.raw(r#","status":"#).json(self.status);
        let has_text = !self.text.is_empty();
        match &self.kind {
            Kind::Message => _ = out.raw(r#","role":"assistant""#),
            Kind::Reasoning { is_sealed } => {
                out.raw(r#","summary":[]"#);
                if *is_sealed && has_text {
                    out.raw(r#","encrypted_content":"#).json(seal(&self.text));
                }
            }
            Kind::Call { call_id, target } => {
                out.raw(r#","call_id":"#)
                    .json(call_id)
                    .raw(r#","name":"#)
                    .json(&target.name);
                if let Some(namespace) = &target.namespace {
                    out.raw(r#","namespace":"#).json(namespace);
                }
                out.raw(",")
                    .json(spelling.text_key)
                    .raw(":")
                    .json(&self.text);
            }
        }
        if self.kind.has_part() {
            out.raw(r#","content":"#)
                .list(has_text.then_some(self), Self::write_part);
        }
        out.raw("}");
    }

    pub(super) fn write_part(&self, out: &mut Vec<u8>) {
        match self.kind {
            Kind::Message => out
                .raw(r#"{"type":"output_text","annotations":[],"logprobs":"#)
                .json(&self.logprobs),
            _ => out.raw(r#"{"type":"reasoning_text""#),
        };
        out.raw(r#","text":"#).json(&self.text).raw("}");
    }
}
