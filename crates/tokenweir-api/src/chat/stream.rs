//! Encodes a Chat Completions reply.

use tokenweir_core::{Block, Outcome};

use super::fold::FoldedChoice;
use crate::chunks::{Envelope, Names, write_ending};
use crate::json::WriteJson;
use crate::read::Fields;
use crate::reply::{Encoder, Field, Piece, TokenLogprob};
use crate::{ApiError, Request, Result, Settings, Usage, call_id};

const NAMES: Names = Names {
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
pub(super) enum Chunk<'a> {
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
    envelope: Envelope,
    reasoning_field: ReasoningField,
    has_logprobs: bool,
    progress: Vec<Progress>,
    folded: Vec<FoldedChoice>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    calls: usize,
    has_content: bool,
}

impl Chat {
    pub(super) fn new(body: &mut Fields, request: &Request, settings: &Settings) -> Result<Self> {
        Ok(Self {
            envelope: Envelope::read(body, request, &NAMES)?,
            reasoning_field: settings.reasoning_field,
            has_logprobs: request.overrides.logprobs.is_some(),
            progress: vec![Progress::default(); request.choices],
            folded: vec![FoldedChoice::default(); if request.stream { 0 } else { request.choices }],
        })
    }

    #[inline]
    fn send(&mut self, choice: usize, chunk: Chunk<'_>, out: &mut Vec<u8>) {
        if self.envelope.stream {
            self.envelope
                .chunk(choice, out, |out| self.write(chunk, out));
        } else {
            self.folded[choice].apply(chunk);
        }
    }

    #[inline]
    fn write(&self, chunk: Chunk<'_>, out: &mut Vec<u8>) {
        out.raw(r#","delta":{"#);
        match chunk {
            Chunk::Role => out.raw(r#""role":"assistant"}"#),
            Chunk::Reasoning(text) => out.raw(self.reasoning_field.key()).json(text).raw("}"),
            Chunk::Content(text, []) => out.raw(r#""content":"#).json(text).raw("}"),
            Chunk::Content(text, logprobs) => out
                .raw(r#""content":"#)
                .json(text)
                .raw(r#"},"logprobs":{"content":"#)
                .json(logprobs)
                .raw("}"),
            Chunk::Call { index, id, name } => {
                out.raw(r#""tool_calls":[{"index":"#)
                    .json(index)
                    .raw(r#","id":"#)
                    .json(id);
                out.raw(r#","type":"function","function":{"name":"#)
                    .json(name)
                    .raw(r#","arguments":""}}]}"#)
            }
            Chunk::Arguments { index, text } => {
                out.raw(r#""tool_calls":[{"index":"#).json(index);
                out.raw(r#","function":{"arguments":"#)
                    .json(text)
                    .raw("}}]}")
            }
            Chunk::Finish(outcome) => return write_ending(Some(outcome), out.raw("}")),
        };
        write_ending(None, out);
    }
}

impl Encoder for Chat {
    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        for choice in 0..self.progress.len() {
            self.send(choice, Chunk::Role, out);
        }
    }

    fn piece(&mut self, choice: usize, piece: Piece<'_>, out: &mut Vec<u8>) {
        let progress = &mut self.progress[choice];
        let calls = progress.calls;
        match piece {
            Piece::Delta(delta) => {
                let chunk = match delta.field {
                    Field::Reasoning => Chunk::Reasoning(delta.text),
                    Field::Content => Chunk::Content(delta.text, delta.logprobs),
                    Field::Arguments => Chunk::Arguments {
                        index: calls - 1,
                        text: delta.text,
                    },
                };
                self.send(choice, chunk, out);
            }
            Piece::Start(Block::Call(name)) => {
                progress.calls += 1;
                self.send(
                    choice,
                    Chunk::Call {
                        index: calls,
                        id: &call_id(),
                        name,
                    },
                    out,
                );
            }
            Piece::Start(Block::Content) => progress.has_content = true,
            Piece::Start(_) | Piece::End(_) => {}
        }
    }

    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>) {
        // Clients expect content to be null only beside calls.
        if let Progress {
            calls: 0,
            has_content: false,
        } = self.progress[choice]
        {
            self.send(choice, Chunk::Content("", &[]), out);
        }
        self.send(choice, Chunk::Finish(outcome), out);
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
