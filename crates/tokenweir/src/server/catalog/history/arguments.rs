//! Digests of a call's arguments that survive what clients do to them on their own.
//!
//! All parse them and write them again. Claude Code also fills in the schema's defaults, makes `"5"` a number, trims the ends
//! of lines, and drops a `cd` to the folder that it is in.

use std::collections::HashMap;

use blake3::Hasher;
use serde_json::{Map, Value};
use tokenweir_core::Tool;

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

    pub(super) fn digest(&self, tool: &str, arguments: &str) -> u64 {
        match serde_json::from_str(arguments) {
            Ok(members) => self.digest_members(tool, members),
            Err(_) => short_digest(arguments),
        }
    }

    /// The digest of a model's arguments as a client may have shortened them, if it may. It works one way only: a call that
    /// comes back with another `cd` was edited.
    pub(super) fn digest_shortened(&self, tool: &str, arguments: &str) -> Option<u64> {
        let members: Map<_, _> = serde_json::from_str(arguments).ok()?;
        let shortened = if self.takes_raw_input(tool) {
            only_input(&members)
        } else {
            without_cd(members)
        };
        Some(self.digest_members(tool, shortened?))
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
    Some(Map::from_iter([(RAW_INPUT.to_owned(), input.clone())]))
}

fn without_cd(mut members: Map<String, Value>) -> Option<Map<String, Value>> {
    let command = members.get_mut("command")?;
    let (_folder, rest) = command.as_str()?.strip_prefix("cd ")?.split_once(" && ")?;
    *command = rest.into();
    Some(members)
}

/// The value with sorted keys, the numbers that JavaScript would have, and no space at the end of a line.
fn canonical(value: Value) -> Value {
    match value {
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
