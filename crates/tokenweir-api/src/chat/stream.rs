//! Encodes a Chat Completions reply.

use tokenweir_core::{Block, Outcome};

use super::fold::FoldedChoice;
use crate::chunks::{ChunkEnvelope, EnvelopeNames, write_ending};
use crate::json::WriteJson;
use crate::read::Fields;
use crate::reply::{DeltaField, Encoder, ReplyPiece, TokenLogprob};
use crate::{ApiError, Request, Result, Settings, Usage, call_id};

const NAMES: EnvelopeNames = EnvelopeNames {
    id_prefix: "chatcmpl-",
    chunk: "chat.completion.chunk",
    body: "chat.completion",
};

/// The name that reasoning goes out under in Chat Completions. Clients differ in which they replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReasoningField {
    /// `reasoning_content`.
    #[default]
    ReasoningContent,
    /// `reasoning`.
    Reasoning,
}

impl ReasoningField {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::ReasoningContent => r#""reasoning_content":"#,
            Self::Reasoning => r#""reasoning":"#,
        }
    }
}

/// The wire event: what one chunk tells of a choice.
#[derive(Clone, Copy)]
pub(super) enum ChatChunk<'a> {
    Role,
    Reasoning(&'a str),
    Content(&'a str, &'a [TokenLogprob]),
    Call {
        index: usize,
        id: &'a str,
        name: &'a str,
    },
    Arguments {
        index: usize,
        text: &'a str,
    },
    Finish(&'a Outcome),
}

/// `POST /v1/chat/completions`.
#[derive(Debug)]
pub struct Chat {
    envelope: ChunkEnvelope,
    reasoning_field: ReasoningField,
    has_logprobs: bool,
    sent: Vec<SentSoFar>,
    folded: Vec<FoldedChoice>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SentSoFar {
    calls: usize,
    has_content: bool,
}

impl Chat {
    pub(super) fn new(body: &mut Fields, request: &Request, settings: &Settings) -> Result<Self> {
        Ok(Self {
            envelope: ChunkEnvelope::read(body, request, &NAMES)?,
            reasoning_field: settings.reasoning_field,
            has_logprobs: request.overrides.logprobs.is_some(),
            sent: vec![SentSoFar::default(); request.choices],
            folded: vec![FoldedChoice::default(); if request.stream { 0 } else { request.choices }],
        })
    }

    #[inline]
    fn send(&mut self, choice: usize, chunk: ChatChunk<'_>, out: &mut Vec<u8>) {
        if self.envelope.stream {
            self.envelope
                .chunk(choice, out, |out| self.write(chunk, out));
        } else {
            self.folded[choice].apply(chunk);
        }
    }

    #[inline]
    fn write(&self, chunk: ChatChunk<'_>, out: &mut Vec<u8>) {
        out.raw(r#","delta":{"#);
        match chunk {
            ChatChunk::Role => out.raw(r#""role":"assistant"}"#),
            ChatChunk::Reasoning(text) => out.raw(self.reasoning_field.key()).json(text).raw("}"),
            ChatChunk::Content(text, []) => out.raw(r#""content":"#).json(text).raw("}"),
            ChatChunk::Content(text, logprobs) => out
                .raw(r#""content":"#)
                .json(text)
                .raw(r#"},"logprobs":{"content":"#)
                .json(logprobs)
                .raw("}"),
            ChatChunk::Call { index, id, name } => {
                out.raw(r#""tool_calls":[{"index":"#)
                    .json(index)
                    .raw(r#","id":"#)
                    .json(id);
                out.raw(r#","type":"function","function":{"name":"#)
                    .json(name)
                    .raw(r#","arguments":""}}]}"#)
            }
            ChatChunk::Arguments { index, text } => {
                out.raw(r#""tool_calls":[{"index":"#).json(index);
                out.raw(r#","function":{"arguments":"#)
                    .json(text)
                    .raw("}}]}")
            }
            ChatChunk::Finish(outcome) => return write_ending(Some(outcome), out.raw("}")),
        };
        write_ending(None, out);
    }
}

impl Encoder for Chat {
    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        for choice in 0..self.sent.len() {
            self.send(choice, ChatChunk::Role, out);
        }
    }

    fn piece(&mut self, choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        let sent = &mut self.sent[choice];
        let calls = sent.calls;
        match piece {
            ReplyPiece::Delta(delta) => {
                let chunk = match delta.field {
                    DeltaField::Reasoning => ChatChunk::Reasoning(delta.text),
                    DeltaField::Content => ChatChunk::Content(delta.text, delta.logprobs),
                    DeltaField::Arguments => ChatChunk::Arguments {
                        index: calls - 1,
                        text: delta.text,
                    },
                };
                self.send(choice, chunk, out);
            }
            ReplyPiece::Start(Block::Call(name)) => {
                sent.calls += 1;
                self.send(
                    choice,
                    ChatChunk::Call {
                        index: calls,
                        id: &call_id(),
                        name,
                    },
                    out,
                );
            }
            ReplyPiece::Start(Block::Content) => sent.has_content = true,
            ReplyPiece::Start(_) | ReplyPiece::End(_) => {}
        }
    }

    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>) {
        // Clients expect content to be null only beside calls.
        if let SentSoFar {
            calls: 0,
            has_content: false,
        } = self.sent[choice]
        {
            self.send(choice, ChatChunk::Content("", &[]), out);
        }
        self.send(choice, ChatChunk::Finish(outcome), out);
    }

    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        self.envelope.finish(usage, out);
    }

    fn fail(&mut self, error: &ApiError, _usage: &Usage, out: &mut Vec<u8>) {
        self.envelope.fail(error, out);
    }

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.envelope.keep_alive(out);
    }

    fn body(&self, out: &mut Vec<u8>) {
        self.envelope.body(&self.folded, out, |choice, out| {
            choice.write(self.reasoning_field, self.has_logprobs, out)
        });
    }
}
