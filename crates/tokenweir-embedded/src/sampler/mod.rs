//! From one position's logits to a token.

mod bad_words;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokenweir_engine::EngineError;
use tokenweir_model::{Logprobs, Sampling, Token};

pub(crate) use self::bad_words::BadWords;
use crate::guide::Guide;

/// The most alternatives that can be reported for a token.
const MAX_TOP_LOGPROBS: u32 = 20;

/// An id with its logit, logprob or weight.
type ScoredId = (u32, f32);

/// Draws the tokens of one generation.
pub(crate) struct Sampler {
    settings: Sampling,
    /// The ids that end the output.
    stop_ids: Vec<u32>,
    /// The ids in the prompt and the output.
    seen: HashSet<u32>,
    /// How often each id is in the output.
    counts: HashMap<u32, u32>,
    drawn: u32,
    random: StdRng,
    guide: Option<Guide>,
    bad_words: Option<BadWords>,
}

impl Sampler {
    /// Every id in the arguments must be within the logits.
    pub(crate) fn new(
        settings: Sampling,
        prompt: &[u32],
        end_ids: &[u32],
    ) -> Result<Self, EngineError> {
        check(&settings).map_err(EngineError::Refused)?;
        let end_ids = if settings.ignore_eos { &[] } else { end_ids };
        Ok(Self {
            stop_ids: [end_ids, &settings.stop_token_ids].concat(),
            seen: prompt.iter().copied().collect(),
            counts: HashMap::new(),
            drawn: 0,
            random: settings
                .seed
                .map_or_else(rand::make_rng, StdRng::seed_from_u64),
            settings,
            guide: None,
            bad_words: None,
        })
    }

    /// Draws only what this guide allows.
    pub(crate) fn follow(&mut self, guide: Guide) {
        self.guide = Some(guide);
    }

    /// Draws no token that completes one of these.
    pub(crate) fn avoid(&mut self, bad_words: BadWords) {
        self.bad_words = Some(bad_words);
    }

    /// How many of the likeliest tokens to report for the prompt, if it is to be scored.
    pub(crate) fn prompt_logprobs(&self) -> Option<u32> {
        self.settings.prompt_logprobs
    }

    pub(crate) fn ends_output(&self, id: u32) -> bool {
        self.stop_ids.contains(&id)
    }

    pub(crate) fn sample(&mut self, logits: &[f32]) -> Result<Token, EngineError> {
        check_finite(logits)?;
        let mut scores = logits.to_vec();
        self.adjust(&mut scores);
        self.mask(&mut scores)?;
        let id = self
            .draw(&scores)
            .ok_or_else(|| EngineError::Failed("the request leaves no token to draw".into()))?;
        self.accept(id)?;
        Ok(Token::new(
            id,
            self.settings
                .logprobs
                .map(|top| logprobs(logits, id, top as usize)),
        ))
    }

    /// Applies the biases and the penalties.
    fn adjust(&self, scores: &mut [f32]) {
        let Sampling {
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            ..
        } = self.settings;
        for &(id, bias) in &self.settings.logit_bias {
            scores[id as usize] += bias;
        }
        for &id in &self.seen {
            let score = &mut scores[id as usize];
            *score = if *score > 0.0 {
                *score / repetition_penalty
            } else {
                *score * repetition_penalty
            };
        }
        for (&id, &count) in &self.counts {
            scores[id as usize] -= presence_penalty + frequency_penalty * count as f32;
        }
        // An extreme setting can overflow, and only the mask may rule a token out.
        scores
            .iter_mut()
            .for_each(|score| *score = score.clamp(f32::MIN, f32::MAX));
    }

    /// Rules out the tokens that may not come next.
    fn mask(&mut self, scores: &mut [f32]) -> Result<(), EngineError> {
        if !self.settings.allowed_token_ids.is_empty() {
            let allowed = self.settings.allowed_token_ids.iter();
            let kept = Vec::from_iter(allowed.map(|&id| (id, scores[id as usize])));
            scores.fill(f32::NEG_INFINITY);
            kept.into_iter()
                .for_each(|(id, score)| scores[id as usize] = score);
        }
        for id in self.bad_words.iter().flat_map(BadWords::ruled_out) {
            // A tokenizer may have more tokens than its model has logits.
            if let Some(score) = scores.get_mut(id as usize) {
                *score = f32::NEG_INFINITY;
            }
        }
        if self.drawn < self.settings.min_tokens {
            self.stop_ids
                .iter()
                .for_each(|&id| scores[id as usize] = f32::NEG_INFINITY);
        }
        self.guide
            .as_mut()
            .map_or(Ok(()), |guide| guide.mask(scores))
    }

    /// Takes note of the token drawn.
    fn accept(&mut self, id: u32) -> Result<(), EngineError> {
        self.seen.insert(id);
        *self.counts.entry(id).or_default() += 1;
        self.drawn += 1;
        if let Some(bad_words) = &mut self.bad_words {
            bad_words.accept(id);
        }
        self.guide
            .as_mut()
            .filter(|_| !self.stop_ids.contains(&id))
            .map_or(Ok(()), |guide| guide.accept(id))
    }

    fn draw(&mut self, scores: &[f32]) -> Option<u32> {
        let Sampling {
            temperature,
            top_k,
            top_p,
            min_p,
            ..
        } = self.settings;
        let (best, peak) = candidates(scores)
            .min_by(best_first)
            .filter(|(_, peak)| peak.is_finite())?;
        if temperature == 0.0 {
            return Some(best);
        }
        let weights =
            candidates(scores).map(|(id, score)| (id, ((score - peak) / temperature).exp()));
        let mut weights: Vec<_> = weights
            .filter(|&(_, weight)| weight > 0.0 && weight >= min_p)
            .collect();
        if top_k > 0 {
            keep_best(&mut weights, top_k as usize);
        }
        if top_p < 1.0 {
            keep_nucleus(&mut weights, f64::from(top_p));
        }
        weights
            .choose_weighted(&mut self.random, |&(_, weight)| f64::from(weight))
            .ok()
            .map(|&(id, _)| id)
    }
}

/// Says which setting makes no sense, if one does not.
fn check(settings: &Sampling) -> Result<(), String> {
    let (any, positive) = (f32::MIN..=f32::MAX, f32::MIN_POSITIVE..=f32::MAX);
    let numbers = [
        ("temperature", settings.temperature, 0.0..=f32::MAX),
        ("top_p", settings.top_p, 0.0..=1.0),
        ("min_p", settings.min_p, 0.0..=1.0),
        ("repetition_penalty", settings.repetition_penalty, positive),
        ("presence_penalty", settings.presence_penalty, any.clone()),
        ("frequency_penalty", settings.frequency_penalty, any.clone()),
    ];
    let biases = settings
        .logit_bias
        .iter()
        .map(|&(_, bias)| ("logit_bias", bias, any.clone()));
    if let Some((name, value, _)) = numbers
        .into_iter()
        .chain(biases)
        .find(|(_, value, range)| !range.contains(value))
    {
        return Err(format!("{name} cannot be {value}"));
    }
    if settings.logprobs.max(settings.prompt_logprobs) > Some(MAX_TOP_LOGPROBS) {
        return Err(format!(
            "a token can have at most {MAX_TOP_LOGPROBS} top logprobs"
        ));
    }
    Ok(())
}

pub(crate) fn check_finite(logits: &[f32]) -> Result<(), EngineError> {
    if logits.iter().all(|logit| logit.is_finite()) {
        return Ok(());
    }
    Err(EngineError::Failed(
        "the model's logits are not finite".into(),
    ))
}

fn candidates(scores: &[f32]) -> impl Iterator<Item = ScoredId> {
    (0..).zip(scores.iter().copied())
}

fn best_first(a: &ScoredId, b: &ScoredId) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// Keeps so many candidates, best first.
fn keep_best(candidates: &mut Vec<ScoredId>, count: usize) {
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, best_first);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(best_first);
}

/// Keeps the fewest candidates that have `share` of the weight, and at least one.
fn keep_nucleus(weights: &mut Vec<ScoredId>, share: f64) {
    let total: f64 = weights.iter().map(|&(_, weight)| f64::from(weight)).sum();
    // All that weigh less than this are together outside the nucleus, which saves sorting most of the vocabulary.
    let floor = (1.0 - share) * total / weights.len() as f64;
    weights.retain(|&(_, weight)| f64::from(weight) >= floor);
    weights.sort_unstable_by(best_first);
    let mut sum = 0.0;
    let last = weights.iter().position(|&(_, weight)| {
        sum += f64::from(weight);
        sum >= share * total
    });
    weights.truncate(last.map_or(weights.len(), |last| last + 1));
}

pub(crate) fn logprobs(logits: &[f32], id: u32, top: usize) -> Logprobs {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_total = logits
        .iter()
        .map(|logit| f64::from((logit - peak).exp()))
        .sum::<f64>()
        .ln() as f32;
    let logprob = |logit: f32| logit - peak - log_total;
    let mut best = candidates(logits).collect();
    keep_best(&mut best, top);
    Logprobs {
        logprob: logprob(logits[id as usize]),
        top: best
            .iter()
            .map(|&(id, logit)| (id, logprob(logit)))
            .collect(),
    }
}

#[cfg(test)]
mod tests;
