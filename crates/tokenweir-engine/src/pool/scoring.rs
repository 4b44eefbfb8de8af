//! The logprobs of a prompt, which come from a generation of one token.
//!
//! vLLM sends them only in a reply that is not streamed, and SGLang repeats them with every token. So a request for more
//! tokens than one is two generations, of which the second finds the prompt cached.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokenweir_types::Sampling;

use super::Roster;
use super::failover::Failover;
use crate::{EngineError, Generation, Request, Step};

pub(super) async fn start(
    roster: Arc<Roster>,
    mut request: Request,
) -> Result<Generation, EngineError> {
    if request.max_tokens <= 1 {
        let step = score(roster, request).await?;
        return Ok(stream::iter([Ok(step)]).boxed());
    }
    let mut prompt_only = request.clone();
    (prompt_only.max_tokens, prompt_only.grammar) = (0, None);
    prompt_only.sampling = Sampling::default();
    prompt_only.sampling.prompt_logprobs = request.sampling.prompt_logprobs.take();
    let mut scored = score(roster.clone(), prompt_only).await?;
    let generation = Failover::start(roster, request).await?;
    let with_scores = move |step| Step {
        prompt_logprobs: scored.prompt_logprobs.take(),
        cached_tokens: scored.cached_tokens,
        ..step
    };
    Ok(generation.map_ok(with_scores).boxed())
}

/// The only step of a generation of one token or none.
async fn score(roster: Arc<Roster>, request: Request) -> Result<Step, EngineError> {
    let step = Failover::start(roster, request).await?.try_next().await?;
    step.filter(|step| step.prompt_logprobs.is_some())
        .ok_or_else(|| EngineError::Failed("it did not score each token of the prompt".into()))
}
