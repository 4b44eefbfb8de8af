//! One output made of several generations.

mod transcript;

use std::sync::Arc;

use tokenweir_core::{Finish, Vocabulary};
use tokenweir_grammar::Grammar;
use tokenweir_types::Token;

use self::transcript::Transcript;
use crate::{EngineError, Request, Step};

/// Keeps a request's output so far, so that a new generation on any [`Engine`](crate::Engine) can go on from it.
///
/// A [`Pool`](crate::Pool) moves a generation to another worker with it. This puts ids of its own after the first step:
///
/// ```no_run
/// # use futures_util::TryStreamExt;
/// # use tokenweir_engine::{Continuation, Engine, EngineError, Request, Step};
/// # async fn example(engine: &dyn Engine, request: Request, vocabulary: std::sync::Arc<tokenweir_core::Vocabulary>,
/// #     closer: &[u32], send: impl Fn(Step)) -> Result<(), EngineError> {
/// let mut continuation = Continuation::new(request.clone(), vocabulary);
/// let first = engine.generate(request).await?.try_next().await?;
/// if let Some(mut step) = first {
///     continuation.record(&mut step);
///     send(step);
/// }
/// send(continuation.append(closer));
/// if continuation.tokens_left() > 0 {
///     let mut rest = engine.generate(continuation.next_request()?).await?;
///     while let Some(mut step) = rest.try_next().await? {
///         continuation.record(&mut step);
///         send(step);
///     }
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
    /// The engine's count of the original prompt, if that has images.
    prompt_tokens: Option<u32>,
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
            prompt_tokens: None,
            cached_tokens: None,
            has_appended: false,
        }
    }

    /// How many more tokens the request's `max_tokens` allows. Appended ones count, and so do those whose ids were lost.
    pub fn tokens_left(&self) -> u32 {
        self.request.max_tokens.saturating_sub(self.generated)
    }

    /// Adds a step's tokens to the output, and sets its counts to those of the original prompt.
    pub fn record(&mut self, step: &mut Step) {
        self.note_prompt_tokens(step.prompt_tokens);
        self.note_cached_tokens(step.cached_tokens);
        step.prompt_tokens = self.prompt_tokens;
        step.cached_tokens = self.cached_tokens;
        step.tokens.iter().for_each(|token| self.push(token));
    }

    /// Adds ids that no engine generated, as far as `max_tokens` allows, and returns them as a step without logprobs.
    /// That step finishes the output if no tokens are left.
    pub fn append(&mut self, ids: &[u32]) -> Step {
        self.has_appended = true;
        let fitting = ids.iter().take(self.tokens_left() as usize);
        let tokens: Vec<_> = fitting.map(|&id| made_up(id)).collect();
        tokens.iter().for_each(|token| self.push(token));
        Step {
            tokens,
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.cached_tokens,
            finish: (self.tokens_left() == 0).then_some(Finish::Length),
            worker: None,
            prompt_logprobs: None,
        }
    }

    /// The request for the rest: the output so far is part of its prompt, and its grammar and limits start from there.
    ///
    /// It fails inside a constrained call or answer, where no grammar can take over.
    pub fn next_request(&self) -> Result<Request, EngineError> {
        let mut sampling = self.request.sampling.clone();
        sampling.min_tokens = sampling.min_tokens.saturating_sub(self.generated);
        // They came with the first token, and were those of the original prompt.
        sampling.prompt_logprobs.take_if(|_| self.generated > 0);
        let prompt = &self.request.prompt;
        Ok(Request {
            prompt: self.transcript.after(prompt, &self.vocabulary)?,
            images: self.request.images.clone(),
            max_tokens: self.tokens_left(),
            sampling,
            grammar: self.remaining_grammar()?,
            trace: self.request.trace.clone(),
            cache_salt: self.request.cache_salt,
            client_salt: self.request.client_salt,
            priority: self.request.priority,
            adapter: self.request.adapter.clone(),
            conversation: self.request.conversation,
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

    pub(crate) fn generated(&self) -> u32 {
        self.generated
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    pub(crate) fn last_id(&self) -> Option<u32> {
        self.transcript.last_id()
    }

    pub(crate) fn prompt_tokens(&self) -> Option<u32> {
        self.prompt_tokens
    }

    /// A count that comes after the first token may be a later generation's, whose prompt is longer.
    pub(crate) fn note_prompt_tokens(&mut self, count: Option<u32>) {
        if self.generated == 0 && !self.request.images.is_empty() {
            self.prompt_tokens = count.or(self.prompt_tokens);
        }
    }

    pub(crate) fn cached_tokens(&self) -> Option<u32> {
        self.cached_tokens
    }

    /// The first count stands. A later generation counts the output so far as prompt, so its count is clipped.
    pub(crate) fn note_cached_tokens(&mut self, count: Option<u32>) {
        if self.cached_tokens.is_none() && !self.has_appended {
            let sent = self.request.prompt.len() as u32;
            let prompt_length = self.prompt_tokens.unwrap_or(sent);
            self.cached_tokens = count.map(|count| count.min(prompt_length));
        }
    }

    #[inline]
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

/// A token that no engine reported.
pub(crate) fn made_up(id: u32) -> Token {
    let mut token = Token::from(id);
    token.is_made_up = true;
    token
}
