//! OpenAI's Completions API: a prompt with no template, and an output with no markers.

use std::collections::HashSet;

use serde_json::Value;
use tokenweir_core::Outcome;

use crate::chunks::{ChunkEnvelope, EnvelopeNames, write_ending};
use crate::json::WriteJson;
use crate::read::{Demands, Fields, FromJson, expected, parse_body, read_choices, read_request};
use crate::reply::{Encoder, ReplyPiece, ScoredToken, TokenLogprob};
use crate::{Api, ApiError, Dialect, Input, Request, Result, Settings, Usage};

const NAMES: EnvelopeNames = EnvelopeNames {
    id_prefix: "cmpl-",
    chunk: "text_completion",
    body: "text_completion",
};
const DEFAULT_MAX_TOKENS: u32 = 16;

/// `POST /v1/completions`.
#[derive(Debug)]
pub struct Completions {
    envelope: ChunkEnvelope,
    has_logprobs: bool,
    /// The prompt, if the answer is to begin with it.
    echo: Option<String>,
    choices: Vec<CompletionChoice>,
}

/// The wire event, and the fold of a choice's wire events, which has the same shape.
#[derive(Clone, Copy, Default)]
struct CompletionChunk<'a> {
    text: &'a str,
    logprobs: &'a [TokenLogprob],
    outcome: Option<&'a Outcome>,
}

#[derive(Clone, Debug, Default)]
struct CompletionChoice {
    /// The characters in the tokens whose logprobs were streamed.
    text_offset: usize,
    text: String,
    logprobs: Vec<TokenLogprob>,
    outcome: Option<Outcome>,
}

impl Api for Completions {
    const DIALECT: Dialect = Dialect::OpenAi;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let mut body = parse_body(body)?;
        body.refuse(&["suffix"])?;
        let input = body.need_with("prompt", read_prompt)?;
        let mut demands = Demands::default();
        demands.read_stop(&mut body)?;
        let mut request = read_request(&mut body, settings, input, demands)?;
        request.max_tokens = Some(body.take("max_tokens")?.unwrap_or(DEFAULT_MAX_TOKENS));
        request.add_special_tokens = body.take("add_special_tokens")?.unwrap_or(true);
        request.choices = read_choices(&mut body, &request.options.stop)?;
        request.overrides.logprobs = body.take("logprobs")?;
        if body
            .take::<u32>("best_of")?
            .is_some_and(|best_of| best_of as usize > request.choices)
        {
            return Err(ApiError::invalid("more than `n` is not supported").in_field("best_of"));
        }
        let completions = Self {
            envelope: ChunkEnvelope::read(&mut body, &request, &NAMES)?,
            has_logprobs: request.overrides.logprobs.is_some(),
            echo: read_echo(&mut body, &request)?,
            choices: vec![CompletionChoice::default(); request.choices],
        };
        Ok((request, completions))
    }
}

fn read_prompt(prompt: Value) -> Result<Input> {
    match prompt {
        Value::String(text) if !text.is_empty() => Ok(Input::Text(text)),
        Value::Array(ref ids) if ids.first().is_some_and(Value::is_number) => {
            Vec::from_json(prompt).map(Input::Ids)
        }
        Value::Array(mut batch) if batch.len() == 1 => read_prompt(batch.remove(0)),
        Value::Array(batch) if batch.len() > 1 => {
            Err(ApiError::invalid("send one prompt in each request"))
        }
        Value::String(_) | Value::Array(_) => Err(ApiError::invalid("the prompt is empty")),
        _ => Err(expected("a string or a list of token ids", &prompt)),
    }
}

fn read_echo(body: &mut Fields, request: &Request) -> Result<Option<String>> {
    match (
        body.flag("echo")?,
        &request.input,
        request.overrides.logprobs,
    ) {
        (false, ..) => Ok(None),
        (true, Input::Text(prompt), None) if request.choices == 1 => Ok(Some(prompt.clone())),
        _ => Err(
            ApiError::invalid("it needs a text prompt, one choice and no `logprobs`")
                .in_field("echo"),
        ),
    }
}

impl Completions {
    fn send(&mut self, index: usize, chunk: CompletionChunk<'_>, out: &mut Vec<u8>) {
        let choice = &mut self.choices[index];
        if self.envelope.stream {
            self.envelope.chunk(index, out, |out| {
                chunk.write(self.has_logprobs, &mut choice.text_offset, out)
            });
        } else {
            choice.text.push_str(chunk.text);
            choice.logprobs.extend_from_slice(chunk.logprobs);
            choice.outcome = chunk.outcome.cloned();
        }
    }
}

impl CompletionChunk<'_> {
    fn write(self, has_logprobs: bool, text_offset: &mut usize, out: &mut Vec<u8>) {
        out.raw(r#","text":"#)
            .json(self.text)
            .raw(r#","logprobs":"#);
        if has_logprobs {
            write_logprobs(self.logprobs, text_offset, out);
        } else {
            out.raw("null");
        }
        write_ending(self.outcome, out);
    }
}

/// This API has a list for each property of a token.
fn write_logprobs(logprobs: &[TokenLogprob], text_offset: &mut usize, out: &mut Vec<u8>) {
    out.raw(r#"{"tokens":"#)
        .list(logprobs, |entry, out| _ = out.json(&entry.drawn.token));
    out.raw(r#","token_logprobs":"#)
        .list(logprobs, |entry, out| _ = out.json(entry.drawn.logprob));
    out.raw(r#","top_logprobs":"#)
        .list(logprobs, |entry, out| write_top(&entry.top_logprobs, out));
    out.raw(r#","text_offset":"#).list(logprobs, |entry, out| {
        out.json(*text_offset);
        let starts_character = |byte: &&u8| !(0x80..0xC0).contains(*byte);
        *text_offset += entry.drawn.bytes.iter().filter(starts_character).count();
    });
    out.raw("}");
}

/// An object keyed by text. Parts of characters all read as U+FFFD, and only the likeliest of them is kept.
fn write_top(candidates: &[ScoredToken], out: &mut Vec<u8>) {
    let mut seen = HashSet::new();
    let distinct = candidates
        .iter()
        .filter(|candidate| seen.insert(&candidate.token));
    out.object(distinct.map(|candidate| (&candidate.token, candidate.logprob)));
}

impl Encoder for Completions {
    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        if let Some(prompt) = self.echo.take() {
            self.send(
                0,
                CompletionChunk {
                    text: &prompt,
                    ..CompletionChunk::default()
                },
                out,
            );
        }
    }

    fn piece(&mut self, choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        if let ReplyPiece::Delta(delta) = piece {
            self.send(
                choice,
                CompletionChunk {
                    text: delta.text,
                    logprobs: delta.logprobs,
                    outcome: None,
                },
                out,
            );
        }
    }

    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>) {
        self.send(
            choice,
            CompletionChunk {
                outcome: Some(outcome),
                ..CompletionChunk::default()
            },
            out,
        );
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
        self.envelope.body(
            &self.choices,
            out,
            |CompletionChoice {
                 text,
                 logprobs,
                 outcome,
                 ..
             },
             out| {
                CompletionChunk {
                    text,
                    logprobs,
                    outcome: outcome.as_ref(),
                }
                .write(self.has_logprobs, &mut 0, out);
            },
        );
    }
}
