//! What the engine is to be asked for each choice.

use std::sync::Arc;

use tokenweir_api::{ApiError, Request};
use tokenweir_engine::{Capability, Engine};
use tokenweir_grammar::Steering;

use super::budget::ThinkingBudget;
use super::constraint;
use super::generations::Generations;
use crate::server::catalog::{ServedModel, ServedPrompt};
use crate::server::http::{Caller, Key, Owner};

/// An engine is sent the images for each choice.
const MAX_IMAGE_BYTES_IN_ALL: usize = 256 << 20;

/// It is an error if a prompt leaves no room, or if the engine would ignore a field.
pub(super) fn plan_generations(
    model: &Arc<ServedModel>,
    caller: &Caller,
    request: &Request,
    prompts: &[ServedPrompt<'_>],
    steering: &Steering,
    records_logprobs: bool,
) -> Result<Generations, ApiError> {
    let owner = caller.owner();
    let client_salt = request
        .cache_salt
        .as_ref()
        .map(|salt| mix_salt(owner, salt));
    let priority = priority(model.engine(), caller.key(), request.priority)?;
    let mut generations = Generations::default();
    for prompt in prompts {
        if let Some(error) = &prompt.too_long {
            return Err(error.clone());
        }
        let max_tokens = request.output_limit(prompt.ids.len(), model.context_length())?;
        check_image_bytes(prompt, request.choices)?;
        for choice in 0..request.choices / prompts.len() {
            let sampling = request.sampling(model.model().sampling_defaults(), choice);
            let mut asked =
                tokenweir_engine::Request::new(prompt.ids.clone(), max_tokens, sampling);
            asked.adapter = model.adapter().cloned();
            asked.conversation = prompt.place;
            asked.images = prompt.images.clone();
            asked.trace = caller.trace().cloned();
            (asked.cache_salt, asked.client_salt) = (owner.cache_salt(), client_salt);
            asked.priority = priority;
            if records_logprobs {
                asked.sampling.logprobs.get_or_insert(0);
            }
            constraint::apply(steering, &mut asked);
            check_capabilities(model.engine(), request, &asked)?;
            let budget = ThinkingBudget::of(model, request, prompt, &asked);
            generations.add(model, asked, budget);
        }
    }
    Ok(generations)
}

/// A request's priority counts from its key's, where the engine has priorities, and cannot come before that.
fn priority(engine: &dyn Engine, key: &Key, asked: i32) -> Result<i32, ApiError> {
    match key.priority() {
        Some(_) if asked < 0 => {
            let problem = "this key has a priority, which a request cannot raise; send 0 or more";
            Err(ApiError::invalid(problem).in_field("priority"))
        }
        Some(own) if engine.capabilities().contains(Capability::Priority) => {
            Ok(own.saturating_add(asked))
        }
        _ => Ok(asked),
    }
}

/// No salt that a client chooses leads into the cache of another key.
fn mix_salt(owner: &Owner, salt: &str) -> u64 {
    let digest = blake3::hash(format!("{}:{salt}", owner.id()).as_bytes());
    u64::from_le_bytes(
        *digest
            .as_bytes()
            .first_chunk()
            .expect("a digest has 32 bytes"),
    )
}

fn check_image_bytes(prompt: &ServedPrompt<'_>, choices: usize) -> Result<(), ApiError> {
    let sizes = prompt
        .images
        .iter()
        .map(|placed| placed.image.bytes().len());
    if sizes.sum::<usize>().saturating_mul(choices) <= MAX_IMAGE_BYTES_IN_ALL {
        return Ok(());
    }
    let problem =
        format!("over the limit of {MAX_IMAGE_BYTES_IN_ALL} bytes of images for all choices");
    Err(ApiError::invalid(problem).in_field("n"))
}

/// An engine that is not ready may yet turn out able, and says for itself that it is unavailable.
fn check_capabilities(
    engine: &dyn Engine,
    request: &Request,
    asked: &tokenweir_engine::Request,
) -> Result<(), ApiError> {
    let is_missing =
        |&needed: &Capability| engine.is_ready() && !engine.capabilities().contains(needed);
    let (field, problem) = match (
        asked.needs().find(is_missing),
        request.prompt_logprobs_field(),
    ) {
        (None, _) => return Ok(()),
        (Some(Capability::PromptLogprobs), Some(field)) => {
            (field, "this model's engine has no logprobs for a prompt")
        }
        (Some(missing), _) => (missing.name(), "this model's engine cannot do this"),
    };
    Err(ApiError::invalid(problem).in_field(field))
}
