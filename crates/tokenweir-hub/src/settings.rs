//! The environment variables of Python's clients that the library does not read.

use std::env;

/// The variable that asks for the cache alone, if one does.
pub(crate) fn offline_variable() -> Option<&'static str> {
    let variables = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    variables.into_iter().find(|variable| is_on(variable))
}

/// The token under its older name, unless `HF_TOKEN` outranks it.
pub(crate) fn older_token() -> Option<String> {
    let is_outranked = value("HF_TOKEN").is_some() || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    value("HUGGING_FACE_HUB_TOKEN").filter(|_| !is_outranked)
}

fn is_on(variable: &str) -> bool {
    value(variable)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn value(variable: &str) -> Option<String> {
    let value = env::var(variable).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}
