//! The members that every `Response` object repeats from its request, with the values in effect.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokenweir_types::Sampling;

use crate::read::Fields;

/// Each member, with the JSON that stands for it where the request leaves it out.
const DEFAULTS: [(&str, &str); 14] = [
    ("background", "false"),
    ("conversation", "null"),
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("previous_response_id", "null"),
    ("reasoning", "null"),
    ("store", "true"),
    ("text", r#"{"format":{"type":"text"}}"#),
    ("tool_choice", r#""auto""#),
    ("tools", "[]"),
    ("top_logprobs", "0"),
    ("truncation", r#""disabled""#),
];

/// No reader checks these, since they change nothing. So each is null unless it has the right type.
const UNREAD: [(&str, HasRightType); 3] = [
    ("max_tool_calls", Value::is_u64),
    ("prompt_cache_key", Value::is_string),
    ("safety_identifier", Value::is_string),
];

/// Where the request leaves one of these out, it has the model's default.
const SAMPLING: [(&str, SamplingValue); 4] = [
    ("frequency_penalty", |sampling| sampling.frequency_penalty),
    ("presence_penalty", |sampling| sampling.presence_penalty),
    ("temperature", |sampling| sampling.temperature),
    ("top_p", |sampling| sampling.top_p),
];

type HasRightType = fn(&Value) -> bool;
type SamplingValue = fn(&Sampling) -> f32;

#[derive(Debug)]
pub(super) struct Echo {
    /// The values are kept as text, since the tools can be large and are written several times.
    members: Vec<(&'static str, Box<RawValue>)>,
    unset_sampling: Vec<(&'static str, SamplingValue)>,
    model_defaults: Sampling,
}

impl Echo {
    pub(super) fn of(body: &Fields) -> Self {
        let mut members = Vec::from_iter(DEFAULTS.map(|(name, default)| match body.peek(name) {
            Some(given) => (name, raw(given)),
            None => (
                name,
                RawValue::from_string(default.into()).expect("it is JSON"),
            ),
        }));
        for (name, has_right_type) in UNREAD {
            let given = body.peek(name).filter(|given| has_right_type(given));
            members.push((name, raw(given)));
        }
        // There is one tier, whichever was asked for.
        members.push(("service_tier", raw("default")));
        let mut unset_sampling = Vec::new();
        for (name, value_in) in SAMPLING {
            match body.peek(name) {
                Some(given) => members.push((name, raw(given))),
                None => unset_sampling.push((name, value_in)),
            }
        }
        Self {
            members,
            unset_sampling,
            model_defaults: Sampling::default(),
        }
    }

    pub(super) fn use_model_defaults(&mut self, defaults: &Sampling) {
        self.model_defaults.clone_from(defaults);
    }

    /// Says `"store": false`, whatever was asked.
    pub(super) fn deny_store(&mut self) {
        if let Some((_, value)) = self.members.iter_mut().find(|(name, _)| *name == "store") {
            *value = RawValue::FALSE.to_owned();
        }
    }
}

fn raw(value: impl Serialize) -> Box<RawValue> {
    to_raw_value(&value).expect("it is JSON")
}

impl Serialize for Echo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for (name, value) in &self.members {
            object.serialize_entry(name, value)?;
        }
        for (name, value_in) in &self.unset_sampling {
            object.serialize_entry(name, &value_in(&self.model_defaults))?;
        }
        object.end()
    }
}
