//! Encodes a Chat Completions reply.

use tokenweir_core::{Block, Outcome};

use super::calls::{CallShape, ToolKinds};
use super::fold::FoldedChoice;
use crate::chunks::{ChunkEnvelope, EnvelopeNames, write_ending};
use crate::custom::InputReader;
use crate::json::WriteJson;
use crate::read::Fields;
use crate::reply::{DeltaField, Encoder, PromptReport, ReplyPiece, TokenLogprob, TokenReport};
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
        shape: CallShape,
    },
    Arguments {
        index: usize,
        text: &'a str,
        shape: CallShape,
    },
    Tokens(&'a TokenReport),
    Finish(&'a Outcome),
}

/// `POST /v1/chat/completions`.
#[derive(Debug)]
pub struct Chat {
    envelope: ChunkEnvelope,
    reasoning_field: ReasoningField,
    has_logprobs: bool,
    tool_kinds: ToolKinds,
    sent: Vec<SentSoFar>,
    folded: Vec<FoldedChoice>,
    last_call_id: String,
}

#[derive(Clone, Debug, Default)]
struct SentSoFar {
    calls: usize,
    has_content: bool,
    /// Of the latest call.
    shape: CallShape,
    /// Present during a call to a custom tool.
    custom_input: Option<InputReader>,
}

impl Chat {
    pub(super) fn new(
        body: &mut Fields,
        request: &Request,
        settings: &Settings,
        tool_kinds: ToolKinds,
    ) -> Result<Self> {
        Ok(Self {
            envelope: ChunkEnvelope::read(body, request, &NAMES)?,
            reasoning_field: settings.reasoning_field,
            has_logprobs: request.overrides.logprobs.is_some(),
            tool_kinds,
            last_call_id: String::new(),
            sent: vec![SentSoFar::default(); request.choices],
            folded: vec![
                FoldedChoice::new(request.shown.token_ids);
                if request.stream { 0 } else { request.choices }
            ],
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

    /// Sends more of the latest call's arguments, or of its raw text.
    #[inline]
    fn send_arguments(&mut self, choice: usize, text: &str, out: &mut Vec<u8>) {
        let sent = &self.sent[choice];
        let (index, shape) = (sent.calls - 1, sent.shape);
        self.send(choice, ChatChunk::Arguments { index, text, shape }, out);
    }

    fn send_custom_input(&mut self, choice: usize, text: &str, out: &mut Vec<u8>) {
        if !text.is_empty() {
            self.send_arguments(choice, text, out);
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
            ChatChunk::Call {
                name,
                shape: shape @ CallShape::FunctionCall,
                ..
            } => {
                shape.write_body(name, "", out.raw(r#""function_call":"#));
                out.raw("}")
            }
            ChatChunk::Call {
                index,
                id,
                name,
                shape,
            } => {
                out.raw(r#""tool_calls":[{"index":"#).json(index).raw(",");
                shape.write_members([id, name, ""], out);
                out.raw("}]}")
            }
            ChatChunk::Arguments {
                text,
                shape: CallShape::FunctionCall,
                ..
            } => out
                .raw(r#""function_call":{"arguments":"#)
                .json(text)
                .raw("}}"),
            ChatChunk::Arguments { index, text, shape } => {
                out.raw(r#""tool_calls":[{"index":"#).json(index);
                out.raw(match shape {
                    CallShape::Custom => r#","custom":{"input":"#,
                    _ => r#","function":{"arguments":"#,
                });
                out.json(text).raw("}}]}")
            }
            ChatChunk::Tokens(tokens) => write_tokens(tokens, out.raw("}")),
            ChatChunk::Finish(outcome) => {
                return self.tool_kinds.write_ending(Some(outcome), out.raw("}"));
            }
        };
        write_ending(None, out);
    }
}

fn write_tokens<'a>(tokens: &TokenReport, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    if !tokens.logprobs.is_empty() {
        out.raw(r#","logprobs":{"content":"#)
            .json(&tokens.logprobs)
            .raw("}");
    }
    if !tokens.ids.is_empty() {
        out.raw(r#","token_ids":"#).json(&tokens.ids);
    }
    out
}

impl Encoder for Chat {
    fn prompt(&mut self, choice: usize, prompt: PromptReport<'_>, _out: &mut Vec<u8>) {
        if choice == 0 {
            self.envelope.extra_members = prompt.members();
        }
    }

    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        if self.envelope.stream {
            self.envelope
                .first_chunk(out, |out| self.write(ChatChunk::Role, out));
        }
        for choice in 1..self.sent.len() {
            self.send(choice, ChatChunk::Role, out);
        }
    }

    fn tokens(&mut self, choice: usize, tokens: &TokenReport, out: &mut Vec<u8>) {
        self.send(choice, ChatChunk::Tokens(tokens), out);
    }

    fn piece(&mut self, choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        let sent = &mut self.sent[choice];
        let calls = sent.calls;
        match piece {
            ReplyPiece::Delta(delta) => {
                let chunk = match delta.field {
                    DeltaField::Reasoning => ChatChunk::Reasoning(delta.text),
                    DeltaField::Content => ChatChunk::Content(delta.text, delta.logprobs),
                    DeltaField::Arguments => {
                        let Some(input) = &mut sent.custom_input else {
                            return self.send_arguments(choice, delta.text, out);
                        };
                        let text = input.push(delta.text).to_owned();
                        return self.send_custom_input(choice, &text, out);
                    }
                };
                self.send(choice, chunk, out);
            }
            ReplyPiece::Start(Block::Call(name)) => {
                let shape = self.tool_kinds.shape_of(name);
                sent.calls += 1;
                sent.shape = shape;
                sent.custom_input = (shape == CallShape::Custom).then(InputReader::default);
                let id = call_id();
                self.send(
                    choice,
                    ChatChunk::Call {
                        index: calls,
                        id: &id,
                        name,
                        shape,
                    },
                    out,
                );
                self.last_call_id = id;
            }
            ReplyPiece::Start(Block::Content) => sent.has_content = true,
            ReplyPiece::Start(_) => {}
            ReplyPiece::End(status) => {
                if let Some(input) = sent.custom_input.take() {
                    self.send_custom_input(choice, &input.finish(status), out);
                }
            }
        }
    }

    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>) {
        // Clients expect content to be null only beside calls.
        if let SentSoFar {
            calls: 0,
            has_content: false,
            ..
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

    fn last_call_id(&self) -> &str {
        &self.last_call_id
    }

    fn body(&self, out: &mut Vec<u8>) {
        self.envelope.body(&self.folded, out, |choice, out| {
            choice.write(
                self.reasoning_field,
                self.has_logprobs,
                &self.tool_kinds,
                out,
            )
        });
    }
}
