//! The sampling settings that a request gives.

use std::ops::RangeInclusive;

use serde_json::Value;
use tokenweir_types::Sampling;

use super::fields::within;
use super::{Fields, FromJson, expected, list};
use crate::{ApiError, Result, limits};

const PENALTY_RANGE: RangeInclusive<f32> = 0.01..=100.0;

/// Settings to lay over a model's defaults.
#[derive(Clone, Debug)]
pub(crate) struct SamplingOverrides {
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<u32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    seed: Option<u64>,
    min_tokens: Option<u32>,
    pub(crate) logit_bias: Vec<(u32, f32)>,
    pub(crate) ignore_eos: bool,
    pub(crate) stop_token_ids: Vec<u32>,
    pub(crate) allowed_token_ids: Vec<u32>,
    bad_words: Vec<String>,
    pub(crate) prompt_logprobs: Option<u32>,
    /// Each API asks for these in its own way.
    pub(crate) logprobs: Option<TopLogprobs>,
}

/// How many of the likeliest tokens to report.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TopLogprobs(pub(crate) u32);

impl SamplingOverrides {
    pub(super) fn read(body: &mut Fields) -> Result<Self> {
        Ok(Self {
            temperature: body.number("temperature", 0.0..=100.0)?,
            top_p: body.number("top_p", 0.0..=1.0)?,
            top_k: body.with("top_k", read_top_k)?,
            min_p: body.number("min_p", 0.0..=1.0)?,
            presence_penalty: body.number("presence_penalty", -2.0..=2.0)?,
            frequency_penalty: body.number("frequency_penalty", -2.0..=2.0)?,
            repetition_penalty: body
                .number("repetition_penalty", PENALTY_RANGE)?
                .or(body.number("repeat_penalty", PENALTY_RANGE)?),
            seed: body.with("seed", read_seed)?,
            min_tokens: body.take("min_tokens")?,
            logit_bias: body
                .with("logit_bias", read_logit_bias)?
                .unwrap_or_default(),
            ignore_eos: body.flag("ignore_eos")?,
            stop_token_ids: body
                .with("stop_token_ids", read_stop_token_ids)?
                .unwrap_or_default(),
            allowed_token_ids: body
                .with("allowed_token_ids", read_allowed_token_ids)?
                .unwrap_or_default(),
            bad_words: body.with("bad_words", read_bad_words)?.unwrap_or_default(),
            prompt_logprobs: None,
            logprobs: None,
        })
    }

    /// Whether the output is to go on past its end, which no grammar allows.
    pub(super) fn holds_end_back(&self) -> bool {
        self.ignore_eos || self.min_tokens.is_some_and(|tokens| tokens > 0)
    }

    pub(crate) fn over(&self, defaults: &Sampling) -> Sampling {
        let mut sampling = defaults.clone();
        sampling.temperature = self.temperature.unwrap_or(defaults.temperature);
        sampling.top_p = self.top_p.unwrap_or(defaults.top_p);
        sampling.top_k = self.top_k.unwrap_or(defaults.top_k);
        sampling.min_p = self.min_p.unwrap_or(defaults.min_p);
        sampling.presence_penalty = self.presence_penalty.unwrap_or(defaults.presence_penalty);
        sampling.frequency_penalty = self.frequency_penalty.unwrap_or(defaults.frequency_penalty);
        sampling.repetition_penalty = self
            .repetition_penalty
            .unwrap_or(defaults.repetition_penalty);
        sampling.seed = self.seed.or(defaults.seed);
        sampling.min_tokens = self.min_tokens.unwrap_or(defaults.min_tokens);
        sampling.logit_bias.extend(&self.logit_bias);
        sampling.ignore_eos |= self.ignore_eos;
        sampling.stop_token_ids.extend(&self.stop_token_ids);
        sampling.logprobs = self.logprobs.map(|top| top.0);
        sampling.prompt_logprobs = self.prompt_logprobs;
        sampling.allowed_token_ids.extend(&self.allowed_token_ids);
        sampling.bad_words.extend_from_slice(&self.bad_words);
        // OpenAI takes a `top_p` of 0 for the likeliest token alone. Engines refuse it.
        if sampling.top_p == 0.0 {
            (sampling.top_p, sampling.top_k) = (1.0, 1);
        }
        sampling
    }
}

impl FromJson for TopLogprobs {
    fn from_json(value: Value) -> Result<Self> {
        let count = u32::from_json(value)?;
        limits::TOP_LOGPROBS.check(count as usize)?;
        Ok(Self(count))
    }
}

/// Clients of vLLM and SGLang turn `top_k` off with -1.
fn read_top_k(value: Value) -> Result<u32> {
    if value == -1 {
        Ok(0)
    } else {
        u32::from_json(value)
    }
}

fn read_seed(value: Value) -> Result<u64> {
    value
        .as_u64()
        .or(value.as_i64().map(i64::cast_unsigned))
        .ok_or_else(|| expected("a 64-bit integer", &value))
}

fn read_logit_bias(Fields(biases): Fields) -> Result<Vec<(u32, f32)>> {
    limits::LOGIT_BIASES.check(biases.len())?;
    let read_bias = |(id, bias): (String, Value)| {
        let id = id
            .parse()
            .map_err(|_| ApiError::invalid(format!("the key `{id:.64}` is not a token id")))?;
        Ok((id, within(f32::from_json(bias)?, -100.0..=100.0)?))
    };
    biases.into_iter().map(read_bias).collect()
}

fn read_allowed_token_ids(ids: Vec<u32>) -> Result<Vec<u32>> {
    if ids.is_empty() {
        return Err(ApiError::invalid("at least one id must be allowed"));
    }
    limits::ALLOWED_TOKEN_IDS.check(ids.len())?;
    Ok(ids)
}

/// A word is banned with a space before it and without, so its own leading space says nothing.
fn read_bad_words(words: Value) -> Result<Vec<String>> {
    let words = list(words, |word: String| {
        limits::BAD_WORD_BYTES.check(word.len())?;
        match word.trim_start() {
            "" => Err(ApiError::invalid("a bad word cannot be blank")),
            word => Ok(word.to_owned()),
        }
    })?;
    limits::BAD_WORDS.check(words.len())?;
    Ok(words)
}

fn read_stop_token_ids(ids: Vec<u32>) -> Result<Vec<u32>> {
    limits::STOP_TOKEN_IDS.check(ids.len())?;
    Ok(ids)
}
