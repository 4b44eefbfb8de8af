//! The metrics by model and key. Their series go when the model or the key does.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokenweir_api::Usage;

use super::AnswerOutcome;
use super::metrics::{Labelled, TOKEN_KINDS, add, tokens_by_kind};

const OUTCOMES: [AnswerOutcome; 4] = [
    AnswerOutcome::Completed,
    AnswerOutcome::Failed,
    AnswerOutcome::Cancelled,
    AnswerOutcome::Disconnected,
];

type Label = (&'static str, String);

pub(crate) struct UsageMetrics {
    tokens: Labelled<3, Counter>,
    answers: Labelled<3, Counter>,
    time_to_first_token: Labelled<1, Histogram>,
    time_between_tokens: Labelled<1, Histogram>,
    /// By model and then by key, so that a request finds its series with no allocation.
    series: RwLock<HashMap<String, HashMap<String, Arc<UsageSeries>>>>,
}

/// One key's use of one model.
pub(crate) struct UsageSeries {
    pub(super) model: String,
    tokens: [Counter; TOKEN_KINDS.len()],
    answers: [(AnswerOutcome, Counter); OUTCOMES.len()],
    pub(super) time_to_first_token: Histogram,
    pub(super) time_between_tokens: Histogram,
}

impl UsageMetrics {
    pub(super) fn new(to: &mut Registry) -> Self {
        let to_first: fn() -> _ = || Histogram::new(exponential_buckets(0.001, 2.0, 21));
        let between: fn() -> _ = || Histogram::new(exponential_buckets(0.001, 1.5, 20));
        Self {
            tokens: add(
                to,
                "usage_tokens",
                "Tokens of the answers that have ended, by model, key and kind",
                Family::default(),
            ),
            answers: add(
                to,
                "usage_answers",
                "Answers that were begun, by model, key and how they ended",
                Family::default(),
            ),
            time_to_first_token: add(
                to,
                "model_time_to_first_token_seconds",
                "From request to first token, by model",
                Family::new_with_constructor(to_first),
            ),
            time_between_tokens: add(
                to,
                "time_between_tokens_seconds",
                "Each answer's mean time from one token to the next, by model",
                Family::new_with_constructor(between),
            ),
            series: RwLock::default(),
        }
    }

    pub(crate) fn series(&self, model: &str, key: &str) -> Arc<UsageSeries> {
        let all = self.series.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(series) = all.get(model).and_then(|by_key| by_key.get(key)) {
            return series.clone();
        }
        drop(all);
        let mut all = self.series.write().unwrap_or_else(PoisonError::into_inner);
        let counter = |family: &Labelled<3, Counter>, label| {
            family.get_or_create_owned(&labels(model, key, label))
        };
        let of_model = [("model", model.to_owned())];
        let series = Arc::new(UsageSeries {
            model: model.to_owned(),
            tokens: TOKEN_KINDS.map(|kind| counter(&self.tokens, ("kind", kind))),
            answers: OUTCOMES.map(|it| (it, counter(&self.answers, ("outcome", it.as_str())))),
            time_to_first_token: self.time_to_first_token.get_or_create_owned(&of_model),
            time_between_tokens: self.time_between_tokens.get_or_create_owned(&of_model),
        });
        let by_key = all.entry(model.to_owned()).or_default();
        by_key.insert(key.to_owned(), series.clone());
        series
    }

    pub(crate) fn retain(&self, has_model: impl Fn(&str) -> bool, has_key: impl Fn(&str) -> bool) {
        let mut all = self.series.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|model, by_key| {
            let model_stays = has_model(model);
            for (key, _) in by_key.extract_if(|key, _| !(model_stays && has_key(key))) {
                for kind in TOKEN_KINDS {
                    self.tokens.remove(&labels(model, &key, ("kind", kind)));
                }
                for outcome in OUTCOMES.map(AnswerOutcome::as_str) {
                    (self.answers).remove(&labels(model, &key, ("outcome", outcome)));
                }
            }
            if !model_stays {
                self.time_to_first_token.remove(&[("model", model.clone())]);
                self.time_between_tokens.remove(&[("model", model.clone())]);
            }
            model_stays
        });
    }
}

impl UsageSeries {
    pub(crate) fn count(&self, outcome: AnswerOutcome, usage: Usage) {
        for (counter, tokens) in self.tokens.iter().zip(tokens_by_kind(usage)) {
            counter.inc_by(tokens as u64);
        }
        for (_, counter) in self.answers.iter().filter(|(of, _)| *of == outcome) {
            counter.inc();
        }
    }
}

fn labels(model: &str, key: &str, (name, value): (&'static str, &str)) -> [Label; 3] {
    [
        ("model", model.to_owned()),
        ("key", key.to_owned()),
        (name, value.to_owned()),
    ]
}
