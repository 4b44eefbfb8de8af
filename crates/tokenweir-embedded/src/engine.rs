//! Starts the scheduler's thread, and hands it the requests that make sense.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use async_trait::async_trait;
use tokenweir_core::{Lexicon, Vocabulary};
use tokenweir_engine::{Capabilities, Capability, Engine, EngineError, Generation, Request};
use tokenweir_model::Checkpoint;

use crate::LoadError;
use crate::cache::PageLease;
use crate::config::TransformerConfig;
use crate::guide::Guides;
use crate::sampler::{BadWords, Sampler};
use crate::scheduler::Scheduler;
use crate::sequence::Sequence;
use crate::transformer::Transformer;

const DEFAULT_CONTEXT_LENGTH: u32 = 8192;

/// A model that runs in this process, on the CPU.
///
/// Its memory is freed once it is dropped and its generations are over.
#[derive(Debug)]
pub struct Embedded {
    inbox: mpsc::Sender<Sequence>,
    scheduler: JoinHandle<()>,
    context_length: u32,
    vocabulary: Arc<Vocabulary>,
    vocabulary_size: usize,
    end_ids: Vec<u32>,
    guides: Arc<Guides>,
}

impl Embedded {
    /// Loads a model, which blocks. Its weights are downloaded only if it is supported.
    ///
    /// `context_length` bounds each request, and the KV cache of all together. By default it is 8,192, or the model's
    /// own if that is less.
    pub fn load(
        checkpoint: &Checkpoint,
        lexicon: &Lexicon,
        context_length: Option<u32>,
    ) -> Result<Self, LoadError> {
        let config = TransformerConfig::read(checkpoint)?;
        let (vocabulary_size, most) = (config.vocab_size, config.max_position_embeddings);
        let context_length = context_length.unwrap_or(DEFAULT_CONTEXT_LENGTH.min(most));
        if !(1..=most).contains(&context_length) {
            return Err(LoadError::ContextLength {
                asked: context_length,
                most,
            });
        }
        let scheduler = Scheduler::new(
            Transformer::load(config, checkpoint)?,
            context_length as usize,
        );
        // In a pool of one, candle's small operations stay on this thread and never wait for rayon's global pool.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .thread_name(|_| "embedded-0".into());
        let pool = pool.build().map_err(LoadError::threads)?;
        let (inbox, arrivals) = mpsc::channel();
        let scheduler =
            thread::Builder::new().spawn(move || pool.install(|| scheduler.run(arrivals)));
        let end_ids: Vec<_> = lexicon
            .end_ids()
            .iter()
            .copied()
            .filter(|&id| (id as usize) < vocabulary_size)
            .collect();
        Ok(Self {
            inbox,
            scheduler: scheduler.map_err(LoadError::threads)?,
            context_length,
            vocabulary: lexicon.vocabulary().clone(),
            vocabulary_size,
            guides: Arc::new(Guides::new(
                lexicon.vocabulary().clone(),
                vocabulary_size,
                end_ids.clone(),
            )),
            end_ids,
        })
    }

    /// The request's token limit, cut to the room that its prompt leaves.
    fn token_limit(&self, request: &Request) -> Result<u32, EngineError> {
        let (prompt, context) = (request.prompt.len(), self.context_length);
        if prompt == 0 {
            return Err(EngineError::Refused("the prompt is empty".into()));
        }
        if prompt + usize::from(request.max_tokens > 0) > context as usize {
            return Err(EngineError::PromptTooLong(format!(
                "{prompt} tokens leave no room in a context of {context}"
            )));
        }
        Ok(request.max_tokens.min(context - prompt as u32))
    }

    fn check_ids<'a>(
        &self,
        place: &str,
        ids: impl IntoIterator<Item = &'a u32>,
    ) -> Result<(), EngineError> {
        let size = self.vocabulary_size;
        ids.into_iter()
            .find(|&&id| id as usize >= size)
            .map_or(Ok(()), |id| {
                Err(EngineError::Refused(format!(
                    "{place} has the id {id}, outside the model's vocabulary of {size}"
                )))
            })
    }
}

#[async_trait]
impl Engine for Embedded {
    async fn generate(&self, request: Request) -> Result<Generation, EngineError> {
        let max_tokens = self.token_limit(&request)?;
        self.check_ids("the prompt", request.prompt.iter())?;
        self.check_ids("stop_token_ids", &request.sampling.stop_token_ids)?;
        self.check_ids(
            "logit_bias",
            request.sampling.logit_bias.iter().map(|(id, _)| id),
        )?;
        self.check_ids("allowed_token_ids", &request.sampling.allowed_token_ids)?;
        let (salt, words) = (request.salt(), &request.sampling.bad_words);
        let bad_words = (!words.is_empty()).then(|| BadWords::new(words, self.vocabulary.clone()));
        let mut sampler = Sampler::new(request.sampling, &request.prompt, &self.end_ids)?;
        if let Some(bad_words) = bad_words {
            sampler.avoid(bad_words);
        }
        if let Some(grammar) = request.grammar {
            sampler.follow(self.guides.clone().start(grammar, salt).await?);
        }
        let (mut sequence, generation) = Sequence::new(&request.prompt, max_tokens, sampler);
        sequence.lease = PageLease::new(salt);
        (sequence.key, sequence.priority) = (request.cache_salt, request.priority);
        self.inbox
            .send(sequence)
            .map_err(|_| EngineError::Unavailable("the embedded engine has stopped".into()))?;
        Ok(generation)
    }

    fn context_length(&self) -> Option<u32> {
        Some(self.context_length)
    }

    fn is_ready(&self) -> bool {
        !self.scheduler.is_finished()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::from([
            Capability::Priority,
            Capability::CacheSalt,
            Capability::AllowedTokenIds,
            Capability::BadWords,
            Capability::PromptLogprobs,
        ])
    }
}
