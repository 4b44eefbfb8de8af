//! One output made of several generations.

mod transcript;

use std::sync::Arc;

use tokenweir_core::{Finish, Vocabulary};
use tokenweir_grammar::Grammar;
use tokenweir_types::Token;

use self::transcript::Transcript;
use crate::{EngineError, Request, Step};

/// A character has at most four bytes, so this many more tokens complete any that is valid.
const MAX_TOKENS_TO_END_A_CHARACTER: u32 = 3;

/// Keeps a request's output so far, so that a new generation on any [`Engine`](crate::Engine) can go on from it.
///
/// A [`Pool`](crate::Pool) moves a generation to another worker with it. This ends the reasoning after 100 tokens:
///
/// ```no_run
/// # use futures_util::TryStreamExt;
/// # use tokenweir_engine::{Continuation, Engine, EngineError, Request, Step};
/// # async fn example(engine: &dyn Engine, request: Request, vocabulary: std::sync::Arc<tokenweir_core::Vocabulary>,
/// #     closer: &[u32], send: impl Fn(Step), is_reasoning: impl Fn() -> bool) -> Result<(), EngineError> {
/// let mut continuation = Continuation::new(request.clone(), vocabulary);
/// let mut generation = engine.generate(request).await?;
/// while let Some(mut step) = generation.try_next().await? {
///     let beyond = continuation.record_until(&mut step, 100);
///     send(step);
///     let Some(beyond) = beyond else { continue };
///     if !is_reasoning() {
///         send(beyond);
///         break;
///     }
///     drop(generation);
///     send(continuation.append(closer));
///     if continuation.tokens_left() == 0 {
///         return Ok(());
///     }
///     generation = engine.generate(continuation.next_request()?).await?;
///     break;
/// }
/// while let Some(mut step) = generation.try_next().await? {
///     continuation.record(&mut step);
///     send(step);
/// }
/// # Ok(()) }
/// ```
///
/// The next generation takes the output so far for prompt, so presence and frequency penalties start afresh there.
pub struct Continuation {
    request: Request,
    vocabulary: Arc<Vocabulary>,
    transcript: Transcript,
    /// Lost tokens count too.
    generated: u32,
    cached_tokens: Option<u32>,
    /// After [`append`](Self::append), an engine finds the prompt cached because of this very request.
    has_appended: bool,
}

impl Continuation {
    /// The empty output of a request. `vocabulary` is the model's.
    pub fn new(request: Request, vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            request,
            vocabulary,
            transcript: Transcript::default(),
            generated: 0,
            cached_tokens: None,
            has_appended: false,
        }
    }

    /// How many tokens the output has, with those that were appended and those whose ids an engine lost.
    pub fn generated(&self) -> u32 {
        self.generated
    }

    /// How many more the request's `max_tokens` allows.
    pub fn tokens_left(&self) -> u32 {
        self.request.max_tokens.saturating_sub(self.generated)
    }

    /// Adds a step's tokens to the output, and sets its `cached_tokens` to those of the original prompt.
    pub fn record(&mut self, step: &mut Step) {
        self.record_until(step, u32::MAX);
    }

    /// Like [`record`](Self::record), but stops when the output has `count` tokens and no unfinished character.
    ///
    /// If it stops before the output's end, it takes the rest out of the step and returns it unrecorded, even if that
    /// has no tokens.
    pub fn record_until(&mut self, step: &mut Step, count: u32) -> Option<Step> {
        self.note_cached_tokens(step.cached_tokens);
        step.cached_tokens = self.cached_tokens;
        let mut recorded = 0;
        while recorded < step.tokens.len() && !self.has_reached(count) {
            self.push(&step.tokens[recorded]);
            recorded += 1;
        }
        let has_ended = recorded == step.tokens.len() && step.finish.is_some();
        (self.has_reached(count) && !has_ended).then(|| Step {
            tokens: step.tokens.split_off(recorded),
            cached_tokens: self.cached_tokens,
            finish: step.finish.take(),
            worker: None,
        })
    }

    /// Adds ids that no engine generated, as far as `max_tokens` allows, and returns them as a step without logprobs.
    /// That step finishes the output if no tokens are left.
    pub fn append(&mut self, ids: &[u32]) -> Step {
        self.has_appended = true;
        let fitting = ids.iter().take(self.tokens_left() as usize);
        let tokens: Vec<_> = fitting.map(|&id| Token::from(id)).collect();
        tokens.iter().for_each(|token| self.push(token));
        Step {
            tokens,
            cached_tokens: self.cached_tokens,
            finish: (self.tokens_left() == 0).then_some(Finish::Length),
            worker: None,
        }
    }

    /// The request for the rest: the output so far is part of its prompt, and its grammar and limits start from there.
    ///
    /// It fails inside a constrained call or answer, where no grammar can take over.
    pub fn next_request(&self) -> Result<Request, EngineError> {
        let mut sampling = self.request.sampling.clone();
        sampling.min_tokens = sampling.min_tokens.saturating_sub(self.generated);
        let prompt = &self.request.prompt;
        Ok(Request {
            prompt: self.transcript.after(prompt, &self.vocabulary)?,
            max_tokens: self.tokens_left(),
            sampling,
            grammar: self.remaining_grammar()?,
            trace: self.request.trace.clone(),
            cache_salt: self.request.cache_salt,
        })
    }

    fn remaining_grammar(&self) -> Result<Option<Grammar>, EngineError> {
        let Some(grammar) = &self.request.grammar else {
            return Ok(None);
        };
        match grammar.after(&self.transcript.text(&self.vocabulary)) {
            None => Err(EngineError::Failed(
                "the generation broke off inside a constrained call or answer".into(),
            )),
            remaining => Ok(remaining),
        }
    }

    fn has_reached(&self, count: u32) -> bool {
        self.generated.checked_sub(count).is_some_and(|excess| {
            excess >= MAX_TOKENS_TO_END_A_CHARACTER
                || !self.transcript.ends_inside_character(&self.vocabulary)
        })
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    pub(crate) fn last_id(&self) -> Option<u32> {
        self.transcript.last_id()
    }

    pub(crate) fn cached_tokens(&self) -> Option<u32> {
        self.cached_tokens
    }

    /// The first count stands. A later generation counts the output so far as prompt, so its count is clipped.
    pub(crate) fn note_cached_tokens(&mut self, count: Option<u32>) {
        if self.cached_tokens.is_none() && !self.has_appended {
            let prompt_length = self.request.prompt.len() as u32;
            self.cached_tokens = count.map(|count| count.min(prompt_length));
        }
    }

    pub(crate) fn push(&mut self, token: &Token) {
        let lost = token.lost.as_ref().map_or(0, |lost| lost.count);
        self.generated = self.generated.saturating_add(lost).saturating_add(1);
        self.transcript.push(token);
    }

    /// An engine has generated the request's `min_tokens`, whether or not all of them reached us.
    pub(crate) fn pass_min_tokens(&mut self) {
        self.request.sampling.min_tokens = 0;
    }
}
