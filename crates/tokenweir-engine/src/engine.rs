//! The one trait that every engine is behind.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use tokenweir_core::Finish;
use tokenweir_grammar::Grammar;
use tokenweir_types::{Sampling, Token};

use crate::{EngineAddress, TraceContext};

/// Token ids in, token ids out. An engine never sees text, templates or stop sequences.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Starts one generation. A refusal comes from here, so that it can still become an HTTP status.
    async fn generate(&self, request: Request) -> Result<Generation, EngineError>;

    /// The most tokens that a prompt and its output may have together, once that is known.
    fn context_length(&self) -> Option<u32>;

    /// Whether a generation could start now.
    fn is_ready(&self) -> bool;
}

/// A running generation. It ends after a step with `finish`, or after an error. Dropping it aborts the engine's work.
pub type Generation = BoxStream<'static, Result<Step, EngineError>>;

/// What to generate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The prompt's ids.
    pub prompt: Arc<[u32]>,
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
}

impl Request {
    /// A request with nothing but its essentials.
    pub fn new(prompt: Arc<[u32]>, max_tokens: u32, sampling: Sampling) -> Self {
        Self {
            prompt,
            max_tokens,
            sampling,
            grammar: None,
            trace: None,
            cache_salt: None,
        }
    }
}

/// All that an engine has to report at one moment. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The new tokens. The one that ends the output is among them.
    pub tokens: Vec<Token>,
    /// How many of the prompt's tokens the engine had cached, when it says.
    pub cached_tokens: Option<u32>,
    /// Why the generation ended, in its last step.
    pub finish: Option<Finish>,
    /// The worker of a [`Pool`](crate::Pool) that makes the tokens from here on, in its first step only.
    pub worker: Option<Arc<EngineAddress>>,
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
