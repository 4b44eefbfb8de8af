//! Encodes a Messages reply.

use std::mem;

use tokenweir_core::{Block, FinishReason, Outcome, Status};

use super::fold::{FoldedMessage, write_stop, write_usage};
use crate::json::WriteJson;
use crate::reply::{Delta, Encoder, Field, Piece};
use crate::seal::seal;
use crate::{ApiError, Dialect, Request, Usage, call_id};

/// The wire events.
#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    MessageStart(&'a Usage),
    BlockStart(Head<'a>),
    Thinking(&'a str),
    Signature(&'a str),
    Text(&'a str),
    InputJson(&'a str),
    BlockStop(Status),
    MessageDelta(&'a Stop, &'a Usage),
    MessageStop,
    Ping,
    Error(&'a ApiError),
}

/// What a block starts with.
#[derive(Clone, Copy)]
pub(super) enum Head<'a> {
    Thinking,
    Text,
    ToolUse { id: &'a str, name: &'a str },
}

/// Why the message ended. Both are null until it has.
#[derive(Clone, Debug, Default)]
pub(super) struct Stop {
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
    stop: Stop,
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
            stop: Stop::default(),
        }
    }

    fn open(&mut self, block: Block<'_>, out: &mut Vec<u8>) {
        self.has_delta = false;
        let head = match block {
            Block::Reasoning => {
                self.hidden_thinking = Some(String::new());
                Head::Thinking
            }
            Block::Call(name) => Head::ToolUse {
                id: &call_id(),
                name,
            },
            _ => Head::Text,
        };
        self.send(Event::BlockStart(head), out);
    }

    #[inline]
    fn delta(&mut self, Delta { field, text, .. }: Delta<'_>, out: &mut Vec<u8>) {
        let event = match field {
            Field::Content => Event::Text(text),
            Field::Reasoning if self.omits_thinking => {
                return self.hidden_thinking.get_or_insert_default().push_str(text);
            }
            Field::Reasoning => Event::Thinking(text),
            Field::Arguments if self.has_delta => Event::InputJson(text),
            // The SDK parses the arguments at each delta, and raises on whitespace alone.
            Field::Arguments if text.trim_start().is_empty() => return,
            Field::Arguments => Event::InputJson(text.trim_start()),
        };
        self.has_delta = true;
        self.send(event, out);
    }

    fn close(&mut self, status: Status, out: &mut Vec<u8>) {
        if let Some(thinking) = self.hidden_thinking.take() {
            self.send(Event::Signature(&seal(&thinking)), out);
        }
        self.send(Event::BlockStop(status), out);
        self.index += 1;
    }

    #[inline]
    fn send(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        if self.stream {
            self.write(event, out)
        } else {
            self.message.apply(event)
        }
    }

    #[inline]
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::MessageStart(usage) => self
                .message
                .write_with(usage, out.event("message_start").raw(r#","message":"#)),
            Event::BlockStart(head) => head.write(
                self.block_event("content_block_start", out)
                    .raw(r#","content_block":"#),
            ),
            Event::Thinking(text) => self.write_delta(r#""thinking_delta","thinking":"#, text, out),
            Event::Signature(text) => {
                self.write_delta(r#""signature_delta","signature":"#, text, out)
            }
            Event::Text(text) => self.write_delta(r#""text_delta","text":"#, text, out),
            Event::InputJson(text) => {
                self.write_delta(r#""input_json_delta","partial_json":"#, text, out)
            }
            Event::BlockStop(_) => _ = self.block_event("content_block_stop", out),
            Event::MessageDelta(stop, usage) => {
                write_stop(stop, out.event("message_delta").raw(r#","delta":{"#));
                write_usage(usage, out.raw("}"));
            }
            Event::MessageStop => _ = out.event("message_stop"),
            Event::Ping => _ = out.event("ping"),
            Event::Error(error) => {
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

impl Head<'_> {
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
        self.send(Event::MessageStart(usage), out);
    }

    fn piece(&mut self, _choice: usize, piece: Piece<'_>, out: &mut Vec<u8>) {
        match piece {
            Piece::Start(block) => self.open(block, out),
            Piece::Delta(delta) => self.delta(delta, out),
            Piece::End(status) => self.close(status, out),
        }
    }

    fn end_choice(&mut self, _choice: usize, outcome: &Outcome, _out: &mut Vec<u8>) {
        let (reason, sequence) = match (outcome.reason, &outcome.matched_stop) {
            (FinishReason::Length, _) => ("max_tokens", None),
            (FinishReason::ToolCalls, _) => ("tool_use", None),
            (FinishReason::Stop, Some(sequence)) => ("stop_sequence", Some(sequence.clone())),
            (FinishReason::Stop, None) => ("end_turn", None),
        };
        self.stop = Stop {
            reason: Some(reason),
            sequence,
        };
    }

    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        let stop = mem::take(&mut self.stop);
        self.send(Event::MessageDelta(&stop, usage), out);
        self.send(Event::MessageStop, out);
    }

    fn fail(&mut self, error: &ApiError, _usage: &Usage, out: &mut Vec<u8>) {
        self.send(Event::Error(error), out);
    }

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.send(Event::Ping, out);
    }

    fn body(&self, out: &mut Vec<u8>) {
        self.message.write(out);
    }
}
