//! One request on its way through the engine.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use futures_util::{StreamExt, stream};
use tokenweir_core::Finish;
use tokenweir_engine::{EngineError, Generation, Step};
use tokenweir_model::Logprobs;
use tokio::sync::mpsc;

use crate::cache::{Cache, PageLease};
use crate::kernels::PAGE_TOKENS;
use crate::sampler::{Sampler, check_finite, logprobs};

pub(crate) struct Sequence {
    /// The prompt, and the output so far.
    pub(crate) tokens: Vec<u32>,
    pub(crate) lease: PageLease,
    /// The salt of its API key, whose share of the engine it takes.
    pub(crate) key: Option<u64>,
    /// Among the sequences of one key, lower goes first.
    pub(crate) priority: i32,
    /// The choices of one request have the same.
    pub(crate) prompt_hash: u64,
    /// How many sequences came before it.
    pub(crate) arrival: u64,
    /// The last step in which it took the turn to read its prompt.
    pub(crate) last_turn: u64,
    tokens_left: u32,
    sampler: Sampler,
    /// Those so far, while a request that asked for them waits for its first step.
    prompt_logprobs: Option<Vec<Logprobs>>,
    /// How much of the prompt was cached when work on it began.
    cached_tokens: Option<u32>,
    /// `None` once all is said. It never blocks, and holds at most the request's own token limit.
    reader: Option<mpsc::UnboundedSender<Result<Step, EngineError>>>,
}

impl Sequence {
    /// A sequence, and the stream of its output.
    pub(crate) fn new(prompt: &[u32], max_tokens: u32, sampler: Sampler) -> (Self, Generation) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let generation = stream::unfold(Some(receiver), async |receiver| {
            let mut receiver = receiver?;
            let step = receiver
                .recv()
                .await
                .unwrap_or_else(|| Err(EngineError::Failed("it has stopped".into())));
            let goes_on = goes_on(&step);
            Some((step, goes_on.then_some(receiver)))
        });
        let sequence = Self {
            tokens: prompt.to_vec(),
            lease: PageLease::default(),
            key: None,
            priority: 0,
            prompt_logprobs: sampler.prompt_logprobs().map(|_| Vec::new()),
            prompt_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(prompt),
            arrival: 0,
            last_turn: 0,
            tokens_left: max_tokens,
            sampler,
            cached_tokens: None,
            reader: Some(sender),
        };
        (sequence, generation.fuse().boxed())
    }

    /// Whether it has ended, or its stream was dropped.
    pub(crate) fn is_over(&self) -> bool {
        self.reader.as_ref().is_none_or(|reader| reader.is_closed())
    }

    /// Whether more than its newest token has yet to go through the model.
    pub(crate) fn is_prefilling(&self) -> bool {
        self.tokens.len() - self.lease.tokens() > 1
    }

    /// The further pages that it needs before it can draw its next token.
    pub(crate) fn shortfall(&self) -> usize {
        self.lease.shortfall(self.tokens.len())
    }

    /// The first position whose logits it still needs. From there on it must be run, even if it is cached.
    pub(crate) fn first_logits(&self) -> usize {
        let last = self.tokens.len() - 1;
        self.prompt_logprobs.as_ref().map_or(last, Vec::len)
    }

    /// Takes the full pages that are cached for it.
    pub(crate) fn share_pages(&mut self, cache: &mut Cache) {
        let reusable = &self.tokens[..self.first_logits()];
        cache.share_pages(&mut self.lease, reusable);
    }

    /// Gets pages for the next chunk of its tokens, and returns where that ends.
    ///
    /// A chunk ends with a page, so that each can first skip what others have cached in the meantime.
    pub(crate) fn prepare_chunk(&mut self, cache: &mut Cache) -> usize {
        let reusable = &self.tokens[..self.first_logits()];
        cache.share_tokens(&mut self.lease, reusable);
        self.cached_tokens.get_or_insert(self.lease.tokens() as u32);
        let end = (self.lease.tokens() + PAGE_TOKENS)
            .next_multiple_of(PAGE_TOKENS)
            .min(self.tokens.len());
        cache.reserve(&mut self.lease, end);
        end
    }

    /// Takes the logits at [`first_logits`](Self::first_logits): scores the prompt's next token, or draws a new one.
    pub(crate) fn advance(&mut self, logits: &[f32]) {
        let next = self.tokens.get(self.first_logits() + 1);
        let (Some(&id), Some(scored)) = (next, &mut self.prompt_logprobs) else {
            let step = self.next_step(logits);
            return self.report(step);
        };
        let top = self.sampler.prompt_logprobs().unwrap_or(0);
        scored.push(logprobs(logits, id, top as usize));
        if let Err(error) = check_finite(logits) {
            self.report(Err(error));
        }
    }

    fn next_step(&mut self, logits: &[f32]) -> Result<Step, EngineError> {
        let mut step = Step::default();
        step.cached_tokens = self.cached_tokens;
        step.prompt_logprobs = self.prompt_logprobs.take().map(Vec::into_boxed_slice);
        if self.tokens_left > 0 {
            let token = self.sampler.sample(logits)?;
            self.tokens.push(token.id);
            self.tokens_left -= 1;
            step.finish = self.sampler.ends_output(token.id).then_some(Finish::Stop);
            step.tokens.push(token);
        }
        step.finish = step
            .finish
            .or((self.tokens_left == 0).then_some(Finish::Length));
        Ok(step)
    }

    pub(crate) fn report(&mut self, step: Result<Step, EngineError>) {
        let goes_on = goes_on(&step);
        self.reader = self
            .reader
            .take()
            .filter(|reader| reader.send(step).is_ok() && goes_on);
    }
}

fn goes_on(step: &Result<Step, EngineError>) -> bool {
    step.as_ref().is_ok_and(|step| step.finish.is_none())
}
