//! Collects the workers' reports into steps. Here the rules of ending are applied, the same for every engine.

use std::sync::Arc;

use tokenweir_core::{Finish, Vocabulary};
use tokenweir_types::{Logprobs, Token};

use crate::continuation::made_up;
use crate::protocol::{ReportedEnd, WorkerReport};
use crate::{Continuation, EngineAddress, Request, Step};

pub(super) struct StepCollector {
    /// Its request's `stop_token_ids` are all the ids that end the output.
    pub(super) output: Continuation,
    /// Tokens that have yet to go out in a step.
    unsent: Vec<Token>,
    /// The worker of the next step, if it is its first.
    pub(super) new_worker: Option<Arc<EngineAddress>>,
    prompt_logprobs: Option<Box<[Logprobs]>>,
    finish: Option<Finish>,
    has_overrun: bool,
}

impl StepCollector {
    pub(super) fn new(mut request: Request, vocabulary: Arc<Vocabulary>, end_ids: &[u32]) -> Self {
        let sampling = &mut request.sampling;
        if !sampling.ignore_eos {
            sampling.stop_token_ids.retain(|id| !end_ids.contains(id));
            sampling.stop_token_ids.splice(..0, end_ids.iter().copied());
        }
        Self {
            output: Continuation::new(request, vocabulary),
            unsent: Vec::new(),
            new_worker: None,
            prompt_logprobs: None,
            finish: None,
            has_overrun: false,
        }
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

    /// Takes the tokens out of a report, as far as they belong to the output.
    pub(super) fn accept(&mut self, report: &mut WorkerReport) {
        self.output.note_prompt_tokens(report.prompt_tokens);
        self.output.note_cached_tokens(report.cached_tokens);
        if let Some(candidates) = report.prompt_candidates.take() {
            self.prompt_logprobs = prompt_logprobs(self.output.request(), candidates);
        }
        for token in report.tokens.drain(..) {
            if self.finish.is_some() {
                self.has_overrun = true;
            } else if self.output.tokens_left() == 0 {
                self.finish = Some(Finish::Length);
            } else {
                self.push(token);
            }
        }
    }

    /// The engine has ended the output, if nothing had before.
    pub(super) fn end(&mut self, end: ReportedEnd) {
        if self.finish.is_some() {
            return;
        }
        self.finish = Some(match end {
            ReportedEnd::Stop(id) if self.output.tokens_left() > 0 => {
                // Some engines keep the ending id to themselves.
                let stop_ids = &self.output.request().sampling.stop_token_ids;
                let id = id.or(stop_ids.first().copied());
                if let Some(id) = id.filter(|&id| self.output.last_id() != Some(id)) {
                    self.push(made_up(id));
                }
                Finish::Stop
            }
            _ => Finish::Length,
        });
    }

    /// All that is new, if anything is.
    pub(super) fn take_step(&mut self) -> Option<Step> {
        (!self.unsent.is_empty() || self.finish.is_some()).then(|| Step {
            tokens: std::mem::take(&mut self.unsent),
            prompt_tokens: self.output.prompt_tokens(),
            cached_tokens: self.output.cached_tokens(),
            finish: self.finish,
            worker: self.new_worker.take(),
            prompt_logprobs: self.prompt_logprobs.take(),
        })
    }

    fn push(&mut self, mut token: Token) {
        if let Some(lost) = &mut token.lost {
            // The count is the engine's word, and goes into the client's usage.
            lost.count = lost.count.min(self.output.tokens_left() - 1);
        }
        self.output.push(&token);
        let sampling = &self.output.request().sampling;
        if sampling.stop_token_ids.contains(&token.id) {
            self.finish = Some(Finish::Stop);
        } else if self.output.tokens_left() == 0 {
            self.finish = Some(Finish::Length);
        }
        match (&mut token.logprobs, sampling.logprobs) {
            (Some(logprobs), Some(count)) => keep_likeliest(&mut logprobs.top, count),
            (logprobs, _) => *logprobs = None,
        }
        self.unsent.push(token);
    }
}

/// There are none unless each token of the prompt, but the first, is among the candidates at its position.
fn prompt_logprobs(request: &Request, candidates: Vec<Vec<(u32, f32)>>) -> Option<Box<[Logprobs]>> {
    let count = request.sampling.prompt_logprobs?;
    if candidates.len() != request.prompt.len() {
        return None;
    }
    let positions = request.prompt.iter().zip(candidates).skip(1);
    positions
        .map(|(&own, mut top)| {
            let &(_, logprob) = top.iter().find(|&&(id, _)| id == own)?;
            keep_likeliest(&mut top, count);
            Some(Logprobs { logprob, top })
        })
        .collect()
}

/// Engines put the drawn token first, whatever its rank, and may name it again in its place.
fn keep_likeliest(top: &mut Vec<(u32, f32)>, count: u32) {
    top.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    top.dedup_by_key(|&mut (id, _)| id);
    top.truncate(count as usize);
}
