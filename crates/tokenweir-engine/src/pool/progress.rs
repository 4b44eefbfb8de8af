//! How far a generation has come, over all the workers that had a part in it. Here the rules of ending are applied,
//! the same for every engine.

use std::sync::Arc;

use tokenweir_core::{Finish, Vocabulary};
use tokenweir_grammar::Grammar;
use tokenweir_types::Token;

use super::transcript::Transcript;
use crate::protocol::{End, Report};
use crate::{EngineError, Request, Step};

pub(super) struct Progress {
    /// Its `stop_token_ids` are all the ids that end the output.
    request: Request,
    transcript: Transcript,
    /// Lost tokens count too.
    generated: u32,
    /// Tokens that have yet to go out in a step.
    unsent: Vec<Token>,
    cached_tokens: Option<u32>,
    finish: Option<Finish>,
    has_overrun: bool,
}

impl Progress {
    pub(super) fn new(mut request: Request, end_ids: &[u32]) -> Self {
        let sampling = &mut request.sampling;
        if !sampling.ignore_eos {
            sampling.stop_token_ids.retain(|id| !end_ids.contains(id));
            sampling.stop_token_ids.splice(..0, end_ids.iter().copied());
        }
        Self {
            request,
            transcript: Transcript::default(),
            generated: 0,
            unsent: Vec::new(),
            cached_tokens: None,
            finish: None,
            has_overrun: false,
        }
    }

    pub(super) fn generated(&self) -> u32 {
        self.generated
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    /// Whether the output is whole, though the engine may have more to say about it.
    pub(super) fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    /// Whether the engine has gone on past the end of the output, and so must be stopped.
    pub(super) fn has_overrun(&self) -> bool {
        self.has_overrun
    }

    /// The prompt from which an engine generates the rest.
    pub(super) fn prompt(&self, vocabulary: &Vocabulary) -> Result<Arc<[u32]>, EngineError> {
        self.transcript.after(&self.request.prompt, vocabulary)
    }

    /// The grammar for the rest. It is an error if the output is inside the constrained part, where none can take over.
    pub(super) fn grammar(&self, vocabulary: &Vocabulary) -> Result<Option<Grammar>, EngineError> {
        let rest = |grammar: &Grammar| grammar.after(&self.transcript.text(vocabulary));
        let stuck = || {
            EngineError::Failed("its worker broke off inside a constrained call or answer".into())
        };
        self.request
            .grammar
            .as_ref()
            .map(|grammar| rest(grammar).ok_or_else(stuck))
            .transpose()
    }

    /// The request for the rest, from that prompt, to an engine with this context.
    pub(super) fn remainder(&self, prompt: Arc<[u32]>, context_length: Option<u32>) -> Request {
        let room = context_length.map_or(u32::MAX, |length| {
            length.saturating_sub(prompt.len() as u32)
        });
        // Not every engine takes 0. The token that is then too many is dropped like any other.
        let max_tokens = (self.request.max_tokens - self.generated).min(room).max(1);
        let mut remainder = Request {
            prompt,
            max_tokens,
            ..self.request.clone()
        };
        remainder.sampling.min_tokens = remainder
            .sampling
            .min_tokens
            .saturating_sub(self.generated)
            .min(max_tokens);
        remainder
    }

    /// Takes the tokens out of a report, as far as they belong to the output.
    pub(super) fn accept(&mut self, report: &mut Report) {
        // A worker that takes over counts the output so far as prompt.
        let prompt_length = self.request.prompt.len() as u32;
        self.cached_tokens = self
            .cached_tokens
            .or(report.cached_tokens.map(|count| count.min(prompt_length)));
        for token in report.tokens.drain(..) {
            if self.finish.is_some() {
                self.has_overrun = true;
            } else if self.request.max_tokens == 0 {
                self.finish = Some(Finish::Length);
            } else {
                self.push(token);
            }
        }
    }

    /// The engine has ended the output, if nothing had before.
    pub(super) fn end(&mut self, end: End) {
        if self.finish.is_some() {
            return;
        }
        self.finish = Some(match end {
            End::Stop(id) if self.request.max_tokens > 0 => {
                // Some engines keep the ending id to themselves.
                let id = id.or(self.request.sampling.stop_token_ids.first().copied());
                if let Some(id) = id.filter(|&id| self.transcript.last_id() != Some(id)) {
                    self.push(id.into());
                }
                Finish::Stop
            }
            _ => Finish::Length,
        });
    }

    /// An engine has generated the request's `min_tokens`, whether or not all of them reached us.
    pub(super) fn pass_min_tokens(&mut self) {
        self.request.sampling.min_tokens = 0;
    }

    /// All that is new, if anything is.
    pub(super) fn take_step(&mut self) -> Option<Step> {
        (!self.unsent.is_empty() || self.finish.is_some()).then(|| Step {
            tokens: std::mem::take(&mut self.unsent),
            cached_tokens: self.cached_tokens,
            finish: self.finish,
        })
    }

    fn push(&mut self, mut token: Token) {
        let Request {
            max_tokens,
            sampling,
            ..
        } = &self.request;
        self.generated += 1;
        if let Some(lost) = &mut token.lost {
            // The count is the engine's word, and goes into the client's usage.
            lost.count = lost.count.min(max_tokens - self.generated);
            self.generated += lost.count;
        }
        if sampling.stop_token_ids.contains(&token.id) {
            self.finish = Some(Finish::Stop);
        } else if self.generated == *max_tokens {
            self.finish = Some(Finish::Length);
        }
        match (&mut token.logprobs, sampling.logprobs) {
            (Some(logprobs), Some(count)) => keep_likeliest(&mut logprobs.top, count),
            (logprobs, _) => *logprobs = None,
        }
        self.transcript.push(&token);
        self.unsent.push(token);
    }
}

/// Engines put the drawn token first, whatever its rank, and may name it again in its place.
fn keep_likeliest(top: &mut Vec<(u32, f32)>, count: u32) {
    top.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    top.dedup_by_key(|&mut (id, _)| id);
    top.truncate(count as usize);
}
