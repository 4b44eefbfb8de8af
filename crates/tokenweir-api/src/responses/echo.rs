//! The members that every `Response` object repeats from its request.

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::read::Fields;

/// Each member, with the JSON that stands for it where the request leaves it out.
const DEFAULTS: [(&str, &str); 15] = [
    ("background", "false"),
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("previous_response_id", "null"),
    ("reasoning", "null"),
    ("store", "true"),
    ("temperature", "null"),
    ("text", r#"{"format":{"type":"text"}}"#),
    ("tool_choice", r#""auto""#),
    ("tools", "[]"),
    ("top_logprobs", "0"),
    ("top_p", "null"),
    ("truncation", r#""disabled""#),
];

/// The values are kept as text, since the tools can be large and are written several times.
#[derive(Debug)]
pub(super) struct Echo(Vec<(&'static str, Box<RawValue>)>);

impl Echo {
    pub(super) fn of(body: &Fields) -> Self {
        let member = |(name, default): (&'static str, &str)| {
            let value = match body.peek(name) {
                Some(given) => to_raw_value(given),
                None => RawValue::from_string(default.to_owned()),
            };
            (name, value.expect("it is JSON"))
        };
        Self(DEFAULTS.map(member).into())
    }

    /// Says `"store": false`, whatever was asked.
    pub(super) fn deny_store(&mut self) {
        if let Some((_, value)) = self.0.iter_mut().find(|(name, _)| *name == "store") {
            *value = RawValue::FALSE.to_owned();
        }
    }
}

impl Serialize for Echo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
