//! Digests of a call's arguments that survive what clients do to them on their own.
//!
//! All parse them and write them again. Claude Code also fills in the schema's defaults, makes `"5"` a number, trims the ends
//! of lines, and drops a `cd` to the folder that it is in.

use std::collections::HashMap;
use std::fmt;

use blake3::Hasher;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Map, Number, Value};
use tokenweir_core::{Call, Status, Tool};

use super::digest::{finish_short, short_digest};
use super::feed::Feed;

/// The one parameter of a custom tool.
const RAW_INPUT: &str = "input";

/// The schemas of a request's tools, by name.
pub(super) struct ToolSchemas<'a>(HashMap<&'a str, &'a Value>);

impl<'a> ToolSchemas<'a> {
    pub(super) fn new(tools: &'a [Tool]) -> Self {
        let schemas = tools
            .iter()
            .map(|tool| (tool.name.as_str(), &tool.parameters));
        Self(schemas.collect())
    }

    /// All that a [`digest`](Self::digest) takes from these tools.
    pub(super) fn feed_defaults(tools: &[Tool], hasher: &mut impl Feed) {
        for tool in tools {
            hasher.text(&tool.name);
            let properties = tool.parameters["properties"].as_object();
            for (key, property) in properties.into_iter().flatten() {
                if let Some(default) = property.get("default") {
                    hasher.raw(b"d");
                    hasher.text(key);
                    hasher.json(default);
                }
            }
        }
    }

    pub(super) fn digest(&self, tool: &str, arguments: &str) -> u64 {
        match serde_json::from_str(arguments) {
            Ok(members) => self.digest_members(tool, members),
            Err(_) => short_digest(arguments),
        }
    }

    /// The digests of what a client may have made of a model's arguments. These work one way only: a call that comes back with
    /// another `cd`, or with another long number, was edited.
    pub(super) fn digest_other_forms(&self, call: &Call) -> Vec<u64> {
        let takes_raw_input = self.takes_raw_input(&call.name);
        let forms = match serde_json::from_str::<Map<_, _>>(&call.arguments) {
            Ok(members) if takes_raw_input => [only_input(&members), None],
            Ok(members) => [without_cd(members.clone()), rounded_members(&members)],
            Err(_) => [
                takes_raw_input.then(|| raw_input(call.arguments.as_str().into())),
                (call.status == Status::Truncated).then(|| whole_members(&call.arguments)),
            ],
        };
        let forms = forms.into_iter().flatten();
        forms
            .map(|members| self.digest_members(&call.name, members))
            .collect()
    }

    fn digest_members(&self, tool: &str, members: Map<String, Value>) -> u64 {
        let default_of = |key: &str| self.0.get(tool)?["properties"][key].get("default").cloned();
        let mut members = canonical_members(members);
        members.retain(|key, value| default_of(key).map(canonical).as_ref() != Some(value));
        let mut hasher = Hasher::new();
        hasher.members(&members);
        finish_short(&hasher)
    }

    fn takes_raw_input(&self, tool: &str) -> bool {
        let properties = self
            .0
            .get(tool)
            .and_then(|schema| schema["properties"].as_object());
        properties.is_some_and(|properties| properties.keys().eq([RAW_INPUT]))
    }
}

/// What a custom tool's client gets of arguments that have more than its input, or another name for it.
fn only_input(members: &Map<String, Value>) -> Option<Map<String, Value>> {
    let only = || members.values().next().filter(|_| members.len() == 1);
    let input = members.get(RAW_INPUT).or_else(only)?;
    Some(raw_input(input.clone()))
}

fn raw_input(input: Value) -> Map<String, Value> {
    Map::from_iter([(RAW_INPUT.to_owned(), input)])
}

/// Whether arguments that came back are an object that says something. If the model's were broken, the client has repaired them.
pub(super) fn are_usable(arguments: &str) -> bool {
    let members = serde_json::from_str::<Map<_, _>>(arguments);
    members.is_ok_and(|members| members.keys().any(|key| key != "INVALID_JSON"))
}

/// What Messages delivers of arguments that were cut off.
fn whole_members(arguments: &str) -> Map<String, Value> {
    struct Collector<'a>(&'a mut Map<String, Value>);

    impl<'de> Visitor<'de> for Collector<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
            while let Some((key, value)) = object.next_entry()? {
                self.0.insert(key, value);
            }
            Ok(())
        }
    }

    let mut members = Map::new();
    let mut reader = serde_json::Deserializer::from_str(arguments);
    let _cut_off = reader.deserialize_map(Collector(&mut members));
    members
}

/// The members as JavaScript writes them back, if that changes an integer.
fn rounded_members(members: &Map<String, Value>) -> Option<Map<String, Value>> {
    let pairs = members
        .iter()
        .map(|(key, value)| (key.clone(), rounded(value)));
    Some(Map::from_iter(pairs)).filter(|rounded| rounded != members)
}

fn rounded(value: &Value) -> Value {
    match value {
        Value::Number(number) if is_long_integer(number) => {
            let shortest = number.as_f64().unwrap_or_default().to_string();
            shortest.parse().unwrap_or_default()
        }
        Value::Array(items) => items.iter().map(rounded).collect(),
        Value::Object(members) => {
            rounded_members(members).map_or_else(|| value.clone(), Value::from)
        }
        _ => value.clone(),
    }
}

/// Whether a float might not hold it exactly.
fn is_long_integer(number: &Number) -> bool {
    let text = number.to_string();
    text.len() > f64::DIGITS as usize && !text.contains(['.', 'e', 'E'])
}

fn without_cd(mut members: Map<String, Value>) -> Option<Map<String, Value>> {
    let command = members.get_mut("command")?;
    let (_folder, rest) = command.as_str()?.strip_prefix("cd ")?.split_once(" && ")?;
    *command = rest.into();
    Some(members)
}

/// The value with sorted keys, `1` and `1.0` alike, and no space at the end of a line.
fn canonical(value: Value) -> Value {
    match value {
        Value::Number(number) if is_long_integer(&number) => number.into(),
        Value::Number(number) => number.as_f64().into(),
        Value::String(text) => canonical_string(&text),
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        Value::Object(members) => canonical_members(members).into(),
        Value::Null | Value::Bool(_) => value,
    }
}

fn canonical_members(mut members: Map<String, Value>) -> Map<String, Value> {
    members.sort_keys();
    let members = members.into_iter();
    members
        .map(|(key, value)| (key, canonical(value)))
        .collect()
}

fn canonical_string(text: &str) -> Value {
    let integer = text
        .parse::<i32>()
        .ok()
        .filter(|integer| integer.to_string() == text);
    if let Some(integer) = integer {
        f64::from(integer).into()
    } else if let Ok(switch) = text.parse::<bool>() {
        switch.into()
    } else {
        Vec::from_iter(text.split('\n').map(str::trim_end))
            .join("\n")
            .into()
    }
}
