//! The `Message` object: the fold of the events.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use tokenweir_core::Status;

use super::stream::{BlockHead, MessageEvent, StopDetails};
use crate::Usage;
use crate::json::WriteJson;
use crate::stamp::random_id;

#[derive(Debug)]
pub(super) struct FoldedMessage {
    id: String,
    model: String,
    content: Vec<ContentBlock>,
    stop: StopDetails,
    usage: Usage,
}

#[derive(Debug)]
enum ContentBlock {
    Thinking {
        thinking: String,
        signature: String,
    },
    Text(String),
    ToolUse {
        id: String,
        name: String,
        arguments: String,
        status: Status,
    },
}

impl FoldedMessage {
    pub(super) fn new(model: &str) -> Self {
        let (id, model) = (random_id("msg_"), model.to_owned());
        Self {
            id,
            model,
            content: Vec::new(),
            stop: StopDetails::default(),
            usage: Usage::default(),
        }
    }

    pub(super) fn apply(&mut self, event: MessageEvent<'_>) {
        match (event, self.content.last_mut()) {
            (MessageEvent::BlockStart(head), _) => self.content.push(ContentBlock::new(head)),
            (MessageEvent::Thinking(more), Some(ContentBlock::Thinking { thinking: text, .. }))
            | (
                MessageEvent::Signature(more),
                Some(ContentBlock::Thinking {
                    signature: text, ..
                }),
            )
            | (MessageEvent::Text(more), Some(ContentBlock::Text(text)))
            | (
                MessageEvent::InputJson(more),
                Some(ContentBlock::ToolUse {
                    arguments: text, ..
                }),
            ) => text.push_str(more),
            (MessageEvent::BlockStop(ending), Some(ContentBlock::ToolUse { status, .. })) => {
                *status = ending
            }
            (MessageEvent::MessageDelta(stop, usage), _) => {
                (self.stop, self.usage) = (stop.clone(), *usage)
            }
            _ => {}
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.write_with(&self.usage, out);
    }

    pub(super) fn write_with(&self, usage: &Usage, out: &mut Vec<u8>) {
        out.raw(r#"{"id":"#)
            .json(&self.id)
            .raw(r#","type":"message","role":"assistant","model":"#)
            .json(&self.model);
        out.raw(r#","content":"#)
            .list(&self.content, ContentBlock::write);
        write_stop(&self.stop, out.raw(","));
        write_usage(usage, out);
        out.raw("}");
    }
}

pub(super) fn write_stop(stop: &StopDetails, out: &mut Vec<u8>) {
    out.raw(r#""stop_reason":"#)
        .json(stop.reason)
        .raw(r#","stop_sequence":"#)
        .json(&stop.sequence);
}

/// In this API `input_tokens` leaves out the cached tokens.
pub(super) fn write_usage(usage: &Usage, out: &mut Vec<u8>) {
    out.raw(r#","usage":{"input_tokens":"#)
        .json(usage.prompt_tokens - usage.cached_tokens);
    out.raw(r#","cache_creation_input_tokens":0,"cache_read_input_tokens":"#)
        .json(usage.cached_tokens);
    out.raw(r#","output_tokens":"#).json(usage.output_tokens);
    out.raw(r#","output_tokens_details":{"thinking_tokens":"#)
        .json(usage.reasoning_tokens)
        .raw("}}");
}

impl ContentBlock {
    fn new(head: BlockHead<'_>) -> Self {
        match head {
            BlockHead::Thinking => Self::Thinking {
                thinking: String::new(),
                signature: String::new(),
            },
            BlockHead::Text => Self::Text(String::new()),
            BlockHead::ToolUse { id, name } => Self::ToolUse {
                id: id.into(),
                name: name.into(),
                arguments: String::new(),
                status: Status::Truncated,
            },
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Thinking {
                thinking,
                signature,
            } => out
                .raw(r#"{"type":"thinking","thinking":"#)
                .json(thinking)
                .raw(r#","signature":"#)
                .json(signature),
            Self::Text(text) => out.raw(r#"{"type":"text","text":"#).json(text),
            Self::ToolUse {
                id,
                name,
                arguments,
                status,
            } => {
                out.raw(r#"{"type":"tool_use","id":"#)
                    .json(id)
                    .raw(r#","name":"#)
                    .json(name)
                    .raw(r#","input":"#);
                match status {
                    // As written, so that key order and big integers survive.
                    Status::Complete => out.raw(arguments),
                    Status::Truncated => out.object(whole_members(arguments)),
                    Status::Malformed => out.object([("INVALID_JSON", arguments)]),
                }
            }
        };
        out.raw("}");
    }
}

/// The members of a cut-off object that were whole.
fn whole_members(arguments: &str) -> Vec<(String, &RawValue)> {
    struct Members<'a, 'de>(&'a mut Vec<(String, &'de RawValue)>);

    impl<'de> Visitor<'de> for Members<'_, 'de> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(member) = map.next_entry()? {
                self.0.push(member);
            }
            Ok(())
        }
    }

    // A number at the very end may have had more digits.
    let arguments = arguments.trim_end_matches(|last: char| last.is_ascii_digit());
    let mut members = Vec::new();
    let _ends_at_the_cut =
        serde_json::Deserializer::from_str(arguments).deserialize_map(Members(&mut members));
    members
}
