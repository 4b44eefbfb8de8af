//! Encodes a Messages reply.

use std::mem;

use tokenweir_core::{Block, FinishReason, Outcome, Status};

use super::fold::{FoldedMessage, write_stop, write_usage};
use crate::json::WriteJson;
use crate::reply::{BlockDelta, DeltaField, Encoder, ReplyPiece};
use crate::seal::seal;
use crate::{ApiError, Dialect, Request, Usage, call_id};

/// The wire events.
#[derive(Clone, Copy)]
pub(super) enum MessageEvent<'a> {
    MessageStart(&'a Usage),
    BlockStart(BlockHead<'a>),
    Thinking(&'a str),
    Signature(&'a str),
    Text(&'a str),
    InputJson(&'a str),
    BlockStop(Status),
    MessageDelta(&'a StopDetails, &'a Usage),
    MessageStop,
    Ping,
    Error(&'a ApiError),
}

/// What a block starts with.
#[derive(Clone, Copy)]
pub(super) enum BlockHead<'a> {
    Thinking,
    Text,
    ToolUse { id: &'a str, name: &'a str },
}

/// Why the message ended. Both are null until it has.
#[derive(Clone, Debug, Default)]
pub(super) struct StopDetails {
    pub(super) reason: Option<&'static str>,
    pub(super) sequence: Option<String>,
}

/// `POST /v1/messages`.
#[derive(Debug)]
pub struct Messages {
    stream: bool,
    message: FoldedMessage,
    /// Thinking travels in the signature only.
    omits_thinking: bool,
    /// While a thinking block is open: what its signature is to carry.
    hidden_thinking: Option<String>,
    /// Whether the open block has had a delta.
    has_delta: bool,
    /// That of the open block, or of the next.
    index: usize,
    stop: StopDetails,
    last_call_id: String,
}

impl Messages {
    pub(super) fn new(request: &Request, omits_thinking: bool) -> Self {
        Self {
            stream: request.stream,
            message: FoldedMessage::new(&request.model),
            omits_thinking,
            hidden_thinking: None,
            has_delta: false,
            index: 0,
            stop: StopDetails::default(),
            last_call_id: String::new(),
        }
    }

    fn open(&mut self, block: Block<'_>, out: &mut Vec<u8>) {
        self.has_delta = false;
        let head = match block {
            Block::Reasoning => {
                self.hidden_thinking = Some(String::new());
                BlockHead::Thinking
            }
            Block::Call(name) => {
                let id = call_id();
                let head = BlockHead::ToolUse { id: &id, name };
                self.send(MessageEvent::BlockStart(head), out);
                self.last_call_id = id;
                return;
            }
            _ => BlockHead::Text,
        };
        self.send(MessageEvent::BlockStart(head), out);
    }

    #[inline]
    fn delta(&mut self, BlockDelta { field, text, .. }: BlockDelta<'_>, out: &mut Vec<u8>) {
        let event = match field {
            DeltaField::Content => MessageEvent::Text(text),
            DeltaField::Reasoning if self.omits_thinking => {
                return self.hidden_thinking.get_or_insert_default().push_str(text);
            }
            DeltaField::Reasoning => MessageEvent::Thinking(text),
            DeltaField::Arguments if self.has_delta => MessageEvent::InputJson(text),
            // The SDK parses the arguments at each delta, and raises on whitespace alone.
            DeltaField::Arguments if text.trim_start().is_empty() => return,
            DeltaField::Arguments => MessageEvent::InputJson(text.trim_start()),
        };
        self.has_delta = true;
        self.send(event, out);
    }

    fn close(&mut self, status: Status, out: &mut Vec<u8>) {
        if let Some(thinking) = self.hidden_thinking.take() {
            self.send(MessageEvent::Signature(&seal(&thinking)), out);
        }
        self.send(MessageEvent::BlockStop(status), out);
        self.index += 1;
    }

    #[inline]
    fn send(&mut self, event: MessageEvent<'_>, out: &mut Vec<u8>) {
        if self.stream {
            self.write(event, out)
        } else {
            self.message.apply(event)
        }
    }

    #[inline]
    fn write(&self, event: MessageEvent<'_>, out: &mut Vec<u8>) {
        match event {
            MessageEvent::MessageStart(usage) => self
                .message
                .write_with(usage, out.event("message_start").raw(r#","message":"#)),
            MessageEvent::BlockStart(head) => head.write(
                self.block_event("content_block_start", out)
                    .raw(r#","content_block":"#),
            ),
            MessageEvent::Thinking(text) => {
                self.write_delta(r#""thinking_delta","thinking":"#, text, out)
            }
            MessageEvent::Signature(text) => {
                self.write_delta(r#""signature_delta","signature":"#, text, out)
            }
            MessageEvent::Text(text) => self.write_delta(r#""text_delta","text":"#, text, out),
            MessageEvent::InputJson(text) => {
                self.write_delta(r#""input_json_delta","partial_json":"#, text, out)
            }
            MessageEvent::BlockStop(_) => _ = self.block_event("content_block_stop", out),
            MessageEvent::MessageDelta(stop, usage) => {
                write_stop(stop, out.event("message_delta").raw(r#","delta":{"#));
                write_usage(usage, out.raw("}"));
            }
            MessageEvent::MessageStop => _ = out.event("message_stop"),
            MessageEvent::Ping => _ = out.event("ping"),
            MessageEvent::Error(error) => {
                _ = out
                    .event("error")
                    .raw(r#","error":"#)
                    .json(&error.body(Dialect::Anthropic)["error"])
            }
        }
        out.raw("}\n\n");
    }

    #[inline]
    fn write_delta(&self, type_and_key: &str, text: &str, out: &mut Vec<u8>) {
        self.block_event("content_block_delta", out)
            .raw(r#","delta":{"type":"#)
            .raw(type_and_key)
            .json(text)
            .raw("}");
    }

    #[inline]
    fn block_event<'a>(&self, name: &str, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        out.event(name).raw(r#","index":"#).json(self.index)
    }
}

impl BlockHead<'_> {
    fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Thinking => out.raw(r#"{"type":"thinking","thinking":"","signature":""}"#),
            Self::Text => out.raw(r#"{"type":"text","text":""}"#),
            Self::ToolUse { id, name } => out
                .raw(r#"{"type":"tool_use","id":"#)
                .json(id)
                .raw(r#","name":"#)
                .json(name)
                .raw(r#","input":{}}"#),
        };
    }
}

impl Encoder for Messages {
    fn start(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        self.send(MessageEvent::MessageStart(usage), out);
    }

    fn piece(&mut self, _choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        match piece {
            ReplyPiece::Start(block) => self.open(block, out),
            ReplyPiece::Delta(delta) => self.delta(delta, out),
            ReplyPiece::End(status) => self.close(status, out),
        }
    }

    fn end_choice(&mut self, _choice: usize, outcome: &Outcome, _out: &mut Vec<u8>) {
        let (reason, sequence) = match (outcome.reason, &outcome.matched_stop) {
            (FinishReason::Length, _) => ("max_tokens", None),
            (FinishReason::ToolCalls, _) => ("tool_use", None),
            (FinishReason::Stop, Some(sequence)) => ("stop_sequence", Some(sequence.clone())),
            (FinishReason::Stop, None) => ("end_turn", None),
        };
        self.stop = StopDetails {
            reason: Some(reason),
            sequence,
        };
    }

    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        let stop = mem::take(&mut self.stop);
        self.send(MessageEvent::MessageDelta(&stop, usage), out);
        self.send(MessageEvent::MessageStop, out);
    }

    fn fail(&mut self, error: &ApiError, _usage: &Usage, out: &mut Vec<u8>) {
        self.send(MessageEvent::Error(error), out);
    }

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.send(MessageEvent::Ping, out);
    }

    fn last_call_id(&self) -> &str {
        &self.last_call_id
    }

    fn body(&self, out: &mut Vec<u8>) {
        self.message.write(out);
    }
}
