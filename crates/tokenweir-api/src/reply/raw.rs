//! The prompt's and the output's own tokens, for a request that asks to see them beside the decoded answer.

use serde::Serialize;
use tokenweir_core::{TokenKind, Vocabulary};
use tokenweir_types::{Logprobs, Token};

use super::{ScoredToken, TokenLogprob};
use crate::json::WriteJson;

/// What a reply shows, where that is not the default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shown {
    pub(crate) hides_reasoning: bool,
    /// Those that are none of the format's markers stay in the text.
    pub(crate) special_tokens: bool,
    pub(crate) token_ids: bool,
    /// Logprobs are those of every generated token, and not of the content.
    pub(crate) all_logprobs: bool,
    pub(crate) names_tokens_by_id: bool,
    /// How many of the likeliest tokens to list in `prompt_logprobs`.
    pub(crate) prompt_logprobs: Option<usize>,
    /// Each choice begins with its prompt.
    pub(crate) echo: bool,
}

impl Shown {
    /// Whether the reply has anything of the prompt in it.
    pub(crate) fn has_prompt(&self) -> bool {
        self.echo || self.token_ids || self.prompt_logprobs.is_some()
    }
}

/// Spells whole tokens for their logprobs.
#[derive(Clone, Copy, Debug)]
pub(super) struct TokenSpeller<'a> {
    pub(super) vocabulary: &'a Vocabulary,
    pub(super) shown: &'a Shown,
    /// How many of the likeliest tokens to report, if logprobs were asked for.
    pub(super) top: Option<usize>,
}

impl TokenSpeller<'_> {
    fn scored(self, id: u32, lost_bytes: &[u8], logprob: f32) -> ScoredToken {
        let mut scored =
            ScoredToken::new(&[lost_bytes, self.vocabulary.bytes(id)].concat(), logprob);
        if self.shown.names_tokens_by_id {
            scored.token = format!("token_id:{id}");
        }
        scored
    }

    fn entry(self, id: u32, lost_bytes: &[u8], logprobs: Option<&Logprobs>) -> TokenLogprob {
        let Some(Logprobs { logprob, top }) = logprobs else {
            return TokenLogprob::unscored(self.scored(id, lost_bytes, 0.0));
        };
        let top = top.iter().take(self.top.unwrap_or(0));
        TokenLogprob {
            drawn: self.scored(id, lost_bytes, *logprob),
            top_logprobs: top
                .map(|&(id, logprob)| self.scored(id, &[], logprob))
                .collect(),
        }
    }

    /// What the request wants to see of some generated tokens.
    pub(super) fn report(self, tokens: &[Token]) -> TokenReport {
        let mut report = TokenReport::default();
        for token in tokens {
            let lost = token.lost.as_deref();
            if self.shown.token_ids {
                let lost_ids = lost.map_or(0, |lost| lost.count as usize);
                report
                    .ids
                    .extend(std::iter::repeat_n(None, lost_ids).chain([Some(token.id)]));
            }
            if self.shown.all_logprobs && self.top.is_some() {
                let lost_bytes = lost.map_or(&[][..], |lost| &lost.bytes);
                report
                    .logprobs
                    .push(self.entry(token.id, lost_bytes, token.logprobs.as_deref()));
            }
        }
        report
    }
}

/// The next generated tokens of a choice. A list that was not asked for is empty.
#[derive(Debug, Default)]
pub struct TokenReport {
    /// An id that the engine lost is `None`.
    pub(crate) ids: Vec<Option<u32>>,
    pub(crate) logprobs: Vec<TokenLogprob>,
}

/// The prompt of a choice.
#[derive(Clone, Copy, Debug)]
pub struct PromptReport<'a> {
    /// Empty if the reply was not told them.
    pub(super) ids: &'a [u32],
    /// From the second token on, if they were asked for.
    pub(super) logprobs: &'a [Logprobs],
    pub(super) speller: TokenSpeller<'a>,
}

/// One id at one position of `prompt_logprobs`, as vLLM has it.
#[derive(Serialize)]
struct PromptCandidate {
    logprob: f32,
    /// Not known beyond the likeliest.
    rank: Option<usize>,
    decoded_token: String,
}

impl PromptReport<'_> {
    pub(crate) fn text(self) -> String {
        let bytes = self
            .ids
            .iter()
            .flat_map(|&id| self.speller.vocabulary.bytes(id));
        String::from_utf8_lossy(&Vec::from_iter(bytes.copied())).into_owned()
    }

    /// An entry for each token, if logprobs were asked for. `text` is what the reply shows of them.
    pub(crate) fn entries(self, text: &str) -> Vec<TokenLogprob> {
        let (Some((&first, rest)), Some(_)) = (self.ids.split_first(), self.speller.top) else {
            return Vec::new();
        };
        let mut opening = self.speller.entry(first, &[], None);
        // A BOS that the tokenizer added takes no room in the text.
        let is_special = self.speller.vocabulary.kind(first) != TokenKind::Ordinary;
        if is_special && !text.as_bytes().starts_with(&opening.drawn.bytes) {
            opening.drawn.bytes.clear();
        }
        let scored = rest.iter().zip(self.logprobs);
        let scored = scored.map(|(&id, logprobs)| self.speller.entry(id, &[], Some(logprobs)));
        [opening].into_iter().chain(scored).collect()
    }

    /// The members `prompt_token_ids` and `prompt_logprobs`, as far as they were asked for, each after a comma.
    pub(crate) fn members(self) -> Vec<u8> {
        let (shown, mut out) = (self.speller.shown, Vec::new());
        if shown.token_ids && !self.ids.is_empty() {
            out.raw(r#","prompt_token_ids":"#).json(self.ids);
        }
        if let Some(top) = shown.prompt_logprobs {
            out.raw(r#","prompt_logprobs":[null"#);
            for (&id, logprobs) in self.ids.iter().skip(1).zip(self.logprobs) {
                out.raw(",").object(self.candidates(id, logprobs, top));
            }
            out.raw("]");
        }
        out
    }

    /// The prompt's own token, and then the likeliest others.
    fn candidates(
        self,
        own: u32,
        logprobs: &Logprobs,
        top: usize,
    ) -> impl Iterator<Item = (String, PromptCandidate)> {
        let likeliest = logprobs.top.iter().copied();
        let others = likeliest
            .clone()
            .take(top)
            .filter(move |&(id, _)| id != own);
        [(own, logprobs.logprob)]
            .into_iter()
            .chain(others)
            .map(move |(id, logprob)| {
                let scored = ScoredToken::new(self.speller.vocabulary.bytes(id), logprob);
                let place = likeliest.clone().position(|(ranked, _)| ranked == id);
                let candidate = PromptCandidate {
                    logprob: scored.logprob,
                    rank: place.map(|place| place + 1),
                    decoded_token: scored.token,
                };
                (id.to_string(), candidate)
            })
    }
}
