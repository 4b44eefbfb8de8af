//! Encodes a Completions reply.

use std::collections::HashSet;

use tokenweir_core::Outcome;

use crate::chunks::{ChunkEnvelope, EnvelopeNames, write_ending};
use crate::json::WriteJson;
use crate::read::Fields;
use crate::reply::{Encoder, PromptReport, ReplyPiece, TokenLogprob, TokenReport};
use crate::{ApiError, Input, Request, Result, Usage};

const NAMES: EnvelopeNames = EnvelopeNames {
    id_prefix: "cmpl-",
    chunk: "text_completion",
    body: "text_completion",
};

/// `POST /v1/completions`.
#[derive(Debug)]
pub struct Completions {
    envelope: ChunkEnvelope,
    lists: TokenLists,
    /// If the choices begin with their prompts: the text of each prompt that is not to be spelled from its ids.
    echoes: Option<Vec<Option<String>>>,
    choices: Vec<CompletionChoice>,
}

/// Which lists each choice has.
#[derive(Clone, Copy, Debug)]
struct TokenLists {
    has_logprobs: bool,
    has_ids: bool,
}

/// The wire event, and the fold of a choice's wire events, which has the same shape.
#[derive(Clone, Copy, Default)]
struct CompletionChunk<'a> {
    text: &'a str,
    logprobs: &'a [TokenLogprob],
    token_ids: &'a [Option<u32>],
    /// As JSON.
    prompt_members: &'a [u8],
    outcome: Option<&'a Outcome>,
}

#[derive(Clone, Debug, Default)]
struct CompletionChoice {
    /// The characters in the tokens whose logprobs were streamed.
    text_offset: usize,
    text: String,
    logprobs: Vec<TokenLogprob>,
    token_ids: Vec<Option<u32>>,
    prompt_members: Vec<u8>,
    outcome: Option<Outcome>,
}

impl Completions {
    pub(super) fn new(body: &mut Fields, request: &Request) -> Result<Self> {
        let own_text = |input: &Input| match input {
            Input::Text(text) if request.truncation.is_none() => Some(text.clone()),
            _ => None,
        };
        Ok(Self {
            envelope: ChunkEnvelope::read(body, request, &NAMES)?,
            lists: TokenLists {
                has_logprobs: request.overrides.logprobs.is_some(),
                has_ids: request.shown.token_ids,
            },
            echoes: request
                .shown
                .echo
                .then(|| request.inputs().map(own_text).collect()),
            choices: vec![CompletionChoice::default(); request.choices],
        })
    }

    fn send(&mut self, index: usize, chunk: CompletionChunk<'_>, out: &mut Vec<u8>) {
        let choice = &mut self.choices[index];
        if self.envelope.stream {
            self.envelope.chunk(index, out, |out| {
                chunk.write(self.lists, &mut choice.text_offset, out)
            });
        } else {
            choice.apply(chunk);
        }
    }

    fn echoed_text(&self, choice: usize, prompt: PromptReport<'_>) -> Option<String> {
        let texts = self.echoes.as_ref()?;
        let own = &texts[choice * texts.len() / self.choices.len()];
        Some(own.clone().unwrap_or_else(|| prompt.text()))
    }
}

impl CompletionChoice {
    fn apply(&mut self, chunk: CompletionChunk<'_>) {
        self.text.push_str(chunk.text);
        self.logprobs.extend_from_slice(chunk.logprobs);
        self.token_ids.extend_from_slice(chunk.token_ids);
        self.prompt_members.extend_from_slice(chunk.prompt_members);
        self.outcome = chunk.outcome.cloned();
    }

    fn as_chunk(&self) -> CompletionChunk<'_> {
        CompletionChunk {
            text: &self.text,
            logprobs: &self.logprobs,
            token_ids: &self.token_ids,
            prompt_members: &self.prompt_members,
            outcome: self.outcome.as_ref(),
        }
    }
}

impl CompletionChunk<'_> {
    fn write(self, lists: TokenLists, text_offset: &mut usize, out: &mut Vec<u8>) {
        out.raw(r#","text":"#)
            .json(self.text)
            .raw(r#","logprobs":"#);
        if lists.has_logprobs {
            write_logprobs(self.logprobs, text_offset, out);
        } else {
            out.raw("null");
        }
        if lists.has_ids {
            out.raw(r#","token_ids":"#).json(self.token_ids);
        }
        write_ending(self.outcome, out.raw(self.prompt_members));
    }
}

/// This API has a list for each property of a token.
fn write_logprobs(logprobs: &[TokenLogprob], text_offset: &mut usize, out: &mut Vec<u8>) {
    out.raw(r#"{"tokens":"#)
        .list(logprobs, |entry, out| _ = out.json(&entry.drawn.token));
    out.raw(r#","token_logprobs":"#)
        .list(logprobs, |entry, out| _ = out.json(entry.drawn.logprob));
    out.raw(r#","top_logprobs":"#).list(logprobs, write_top);
    out.raw(r#","text_offset":"#).list(logprobs, |entry, out| {
        out.json(*text_offset);
        let starts_character = |byte: &&u8| !(0x80..0xC0).contains(*byte);
        *text_offset += entry.drawn.bytes.iter().filter(starts_character).count();
    });
    out.raw("}");
}

/// An object keyed by text. Parts of characters all read as U+FFFD, and only the likeliest of them is kept.
fn write_top(entry: &TokenLogprob, out: &mut Vec<u8>) {
    if !entry.is_scored() {
        out.raw("null");
        return;
    }
    let mut seen = HashSet::new();
    let candidates = entry.top_logprobs.iter();
    let distinct = candidates.filter(|candidate| seen.insert(&candidate.token));
    out.object(distinct.map(|candidate| (&candidate.token, candidate.logprob)));
}

impl Encoder for Completions {
    fn prompt(&mut self, choice: usize, prompt: PromptReport<'_>, out: &mut Vec<u8>) {
        let text = self.echoed_text(choice, prompt);
        let logprobs = text.as_ref().map(|text| prompt.entries(text));
        let chunk = CompletionChunk {
            text: text.as_deref().unwrap_or_default(),
            logprobs: logprobs.as_deref().unwrap_or_default(),
            prompt_members: &prompt.members(),
            ..CompletionChunk::default()
        };
        self.send(choice, chunk, out);
    }

    fn start(&mut self, _usage: &Usage, _out: &mut Vec<u8>) {}

    fn piece(&mut self, choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        if let ReplyPiece::Delta(delta) = piece {
            let chunk = CompletionChunk {
                text: delta.text,
                logprobs: delta.logprobs,
                ..CompletionChunk::default()
            };
            self.send(choice, chunk, out);
        }
    }

    fn tokens(&mut self, choice: usize, tokens: &TokenReport, out: &mut Vec<u8>) {
        let chunk = CompletionChunk {
            logprobs: &tokens.logprobs,
            token_ids: &tokens.ids,
            ..CompletionChunk::default()
        };
        self.send(choice, chunk, out);
    }

    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>) {
        let chunk = CompletionChunk {
            outcome: Some(outcome),
            ..CompletionChunk::default()
        };
        self.send(choice, chunk, out);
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
        self.envelope.body(&self.choices, out, |choice, out| {
            choice.as_chunk().write(self.lists, &mut 0, out);
        });
    }
}
