//! Fields that vLLM, SGLang and llama.cpp add to the APIs, besides those for sampling and for the answer's shape.

use serde_json::Value;

use super::{Fields, FromJson, TopLogprobs, expected, not_one_of};
use crate::request::{KeptEnd, PromptTruncation};
use crate::{ApiError, Request, Result};

/// Reads those that every API takes.
pub(super) fn read_common(body: &mut Fields, request: &mut Request) -> Result<()> {
    request.priority = body.with("priority", read_priority)?.unwrap_or(0);
    let salt: String = body.take("cache_salt")?.unwrap_or_default();
    let key: String = body.take("extra_key")?.unwrap_or_default();
    let is_salted = !(salt.is_empty() && key.is_empty());
    request.cache_salt = is_salted.then(|| format!("{}:{salt}{key}", salt.len()));
    request.shown.hides_reasoning = body.take("include_reasoning")? == Some(false);
    request.shown.special_tokens = body.take("skip_special_tokens")? == Some(false);
    Ok(())
}

/// Reads those that Chat Completions and Completions take, after their own `max_tokens` and `logprobs`.
pub(crate) fn read_for_completions(body: &mut Fields, request: &mut Request) -> Result<()> {
    request.max_tokens = request.max_tokens.or(body.limit("n_predict")?);
    request.truncation = read_truncation(body)?;
    let shown = &mut request.shown;
    shown.token_ids = body.flag("return_token_ids")?;
    shown.names_tokens_by_id = body.flag("return_tokens_as_token_ids")?;
    shown.all_logprobs = body.flag("all_logprobs")? || shown.names_tokens_by_id;
    shown.prompt_logprobs = body.with("prompt_logprobs", |top: TopLogprobs| {
        if request.stream {
            return Err(ApiError::invalid("a stream has no place for them"));
        }
        Ok(top.0 as usize)
    })?;
    request.overrides.prompt_logprobs = shown.prompt_logprobs.map(|top| top as u32);
    Ok(())
}

fn read_priority(value: Value) -> Result<i32> {
    let priority = value.as_i64().and_then(|number| number.try_into().ok());
    priority.ok_or_else(|| expected("a 32-bit integer", &value))
}

fn read_truncation(body: &mut Fields) -> Result<Option<PromptTruncation>> {
    let kept = body.with("truncation_side", |side: String| match side.as_str() {
        "left" => Ok(KeptEnd::Last),
        "right" => Ok(KeptEnd::First),
        other => Err(not_one_of(other, "left or right")),
    })?;
    body.with("truncate_prompt_tokens", |limit: Value| {
        let wanted = || expected("-1, or 1 or more", &limit);
        let tokens = match u32::from_json(limit.clone()) {
            Ok(tokens @ 1..) => Some(tokens),
            _ if limit == -1 => None,
            _ => return Err(wanted()),
        };
        let kept = kept.unwrap_or(KeptEnd::Last);
        Ok(PromptTruncation { tokens, kept })
    })
}
