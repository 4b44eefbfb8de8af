//! The one trait that every engine is behind.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use tokenweir_core::Finish;
use tokenweir_grammar::Grammar;
use tokenweir_types::{ImageFormat, Logprobs, PlacedImage, Sampling, Token};

use crate::{Capabilities, Capability, EngineAddress, TraceContext};

/// Token ids in, token ids out. An engine never sees text, templates or stop sequences.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Starts one generation. A refusal comes from here, so that it can still become an HTTP status.
    async fn generate(&self, request: Request) -> Result<Generation, EngineError>;

    /// The most tokens that a prompt and its output may have together, once that is known.
    fn context_length(&self) -> Option<u32>;

    /// Whether a generation could start now.
    fn is_ready(&self) -> bool;

    /// What it can do of the things that a request may [need](Request::needs). Do not send it one that needs more: an
    /// engine ignores the fields that it does not know.
    #[doc(hidden)]
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }
}

/// A running generation. It ends after a step with `finish`, or after an error. Dropping it aborts the engine's work.
pub type Generation = BoxStream<'static, Result<Step, EngineError>>;

/// What to generate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The prompt's ids.
    pub prompt: Arc<[u32]>,
    /// The prompt's images, in order. The engine expands the placeholder of each to as many tokens as it needs.
    #[doc(hidden)]
    pub images: Vec<PlacedImage>,
    /// The most tokens to generate. With the prompt, they fit the context. 0 only warms the cache.
    pub max_tokens: u32,
    /// How to draw them.
    pub sampling: Sampling,
    /// What the output must follow. It alone decides where the output may end.
    pub grammar: Option<Grammar>,
    /// The trace that the engine's work belongs to.
    pub trace: Option<TraceContext>,
    /// Requests share cached prefixes only if their salts are equal, since a hit tells what another has sent.
    pub cache_salt: Option<u64>,
    /// A salt that the client asked for, mixed with `cache_salt`. It takes that one's place in the cache, and an engine
    /// that cannot keep it apart refuses the request.
    #[doc(hidden)]
    pub client_salt: Option<u64>,
    /// Lower goes first. The default is 0.
    pub priority: i32,
    /// The LoRA adapter to generate with, by the name that the engine has for it.
    pub adapter: Option<Arc<str>>,
    /// Lets pools that share no state choose the same worker for all the turns of a conversation.
    #[doc(hidden)]
    pub conversation: Option<ConversationPlace>,
}

/// Which conversation a request belongs to, and how far that has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConversationPlace {
    /// The same for all its turns, in every process. Conversations may share one.
    pub key: u64,
    /// How many answers it has had.
    pub answers: u32,
}

impl ConversationPlace {
    /// The place after so many answers.
    pub fn new(key: u64, answers: u32) -> Self {
        Self { key, answers }
    }
}

impl Request {
    /// A request with nothing but its essentials.
    pub fn new(prompt: Arc<[u32]>, max_tokens: u32, sampling: Sampling) -> Self {
        Self {
            prompt,
            images: Vec::new(),
            max_tokens,
            sampling,
            grammar: None,
            trace: None,
            cache_salt: None,
            client_salt: None,
            priority: 0,
            adapter: None,
            conversation: None,
        }
    }

    /// The salt of its prefixes in an engine's cache.
    #[doc(hidden)]
    pub fn salt(&self) -> Option<u64> {
        self.client_salt.or(self.cache_salt)
    }

    /// The capabilities that an engine must have to honour it.
    #[doc(hidden)]
    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        let sampling = &self.sampling;
        let is_webp = |placed: &PlacedImage| placed.image.format() == ImageFormat::WebP;
        [
            (Capability::Images, !self.images.is_empty()),
            (Capability::WebP, self.images.iter().any(is_webp)),
            (Capability::Adapters, self.adapter.is_some()),
            (Capability::Priority, self.priority != 0),
            (Capability::CacheSalt, self.client_salt.is_some()),
            (
                Capability::AllowedTokenIds,
                !sampling.allowed_token_ids.is_empty(),
            ),
            (Capability::BadWords, !sampling.bad_words.is_empty()),
            (
                Capability::PromptLogprobs,
                sampling.prompt_logprobs.is_some(),
            ),
        ]
        .into_iter()
        .filter_map(|(capability, is_needed)| is_needed.then_some(capability))
    }
}

/// All that an engine has to report at one moment. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The new tokens. The one that ends the output is among them.
    pub tokens: Vec<Token>,
    /// How many tokens the prompt has with its images expanded, when it has some and the engine says.
    #[doc(hidden)]
    pub prompt_tokens: Option<u32>,
    /// How many of the prompt's tokens the engine had cached, when it says.
    pub cached_tokens: Option<u32>,
    /// Why the generation ended, in its last step.
    pub finish: Option<Finish>,
    /// The worker of a [`Pool`](crate::Pool) that makes the tokens from here on, in its first step only.
    #[doc(hidden)]
    pub worker: Option<Arc<EngineAddress>>,
    /// The logprobs of the prompt's tokens from the second on, in the first step of a request that asked for them.
    pub prompt_logprobs: Option<Box<[Logprobs]>>,
}

/// Why an engine did not generate, or stopped doing so.
///
/// The text may be the engine's own, which can quote the prompt or the output. It is for the client, not for a log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// The prompt does not fit the engine's context.
    #[error("the prompt is too long for the engine: {0}")]
    PromptTooLong(String),
    /// The engine refused the request, and would do so again.
    #[error("the engine refused the request: {0}")]
    Refused(String),
    /// No engine can take the request now.
    #[error("no engine is available: {0}")]
    Unavailable(String),
    /// The engine broke down, or sent something that cannot be read.
    #[error("the engine failed: {0}")]
    Failed(String),
}

impl EngineError {
    /// The text without the words that lead it.
    pub(crate) fn into_cause(self) -> String {
        let (Self::PromptTooLong(cause)
        | Self::Refused(cause)
        | Self::Unavailable(cause)
        | Self::Failed(cause)) = self;
        cause
    }
}
