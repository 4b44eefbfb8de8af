//! Writing an output as its model would: the inverse of decoding, from the same patterns.

use serde_json::{Map, Value};

use crate::format::pattern::{Hole, fill};
use crate::spec::{ArgumentStyle, CallSpec, type_name};
use crate::{Call, Format, Output};

impl Format {
    /// The text in which a model of this format would say `output`, after a prompt that opened no reasoning.
    ///
    /// What the format has no way to say is left out. Arguments that are not a JSON object are written as they are.
    pub fn write(&self, output: &Output) -> String {
        let spec = self.spec();
        let text = |pattern: &str, text: &str| wrap(pattern, Hole::Text, text);
        let mut blocks = Vec::new();
        blocks.extend(
            spec.reasoning
                .first()
                .filter(|_| !output.reasoning.is_empty())
                .map(|block| text(block, &output.reasoning)),
        );
        if !output.content.is_empty() {
            blocks.push(text(spec.content.or("{text}"), &output.content));
        }
        if let Some(calls) = spec.calls.first().filter(|_| !output.calls.is_empty()) {
            let written = output
                .calls
                .iter()
                .enumerate()
                .map(|(index, call)| write_call(calls, call, index));
            let section = |inside: &str| wrap(calls.section.or("{calls}"), Hole::Calls, inside);
            match calls.message.first() {
                Some(message) => blocks.extend(written.zip(&output.calls).map(|(text, call)| {
                    fill(message, |hole| {
                        if hole == Hole::Name {
                            call.name.clone()
                        } else {
                            section(&text)
                        }
                    })
                })),
                None => blocks.push(section(&written.collect::<Vec<_>>().join(&calls.between))),
            }
        }
        blocks.join(spec.message_start().unwrap_or(""))
    }
}

fn wrap(pattern: &str, hole: Hole, inside: &str) -> String {
    fill(pattern, |found| {
        if found == hole {
            inside.to_owned()
        } else {
            String::new()
        }
    })
}

fn write_call(calls: &CallSpec, call: &Call, index: usize) -> String {
    let pattern = calls.call.or("");
    let text = fill(pattern, |hole| match hole {
        Hole::Name => calls.spell_name(pattern, &call.name),
        Hole::Arguments => write_arguments(calls, &call.arguments),
        Hole::Id => format!("call{index:05}"),
        Hole::Index => index.to_string(),
        Hole::Number => (index + 1).to_string(),
        _ => String::new(),
    });
    wrap(calls.wrapper.or("{call}"), Hole::Call, &text)
}

fn write_arguments(calls: &CallSpec, json: &str) -> String {
    let Ok(members) = serde_json::from_str::<Map<String, Value>>(json) else {
        return json.to_owned();
    };
    match calls.argument_style() {
        ArgumentStyle::Tags { .. } => members
            .iter()
            .map(|(key, value)| write_tag(calls, key, value))
            .collect(),
        ArgumentStyle::Json => json.to_owned(),
        ArgumentStyle::Python { keywords: true } => {
            format!(
                "({})",
                join(
                    members
                        .iter()
                        .map(|(key, value)| format!("{key}={}", python(value))),
                    ", "
                )
            )
        }
        ArgumentStyle::Python { keywords: false } => python(&Value::Object(members)),
        ArgumentStyle::BareKeys { quote } => with_bare_keys(&Value::Object(members), quote),
    }
}

fn write_tag(calls: &CallSpec, key: &str, value: &Value) -> String {
    let text = match (value, &calls.nested_item_key, calls.quote.first()) {
        (Value::String(text), _, Some(quote)) if text.contains(['<', '&', '\n']) => {
            wrap(quote, Hole::Text, text)
        }
        (Value::String(text), ..) => text.clone(),
        (Value::Array(entries), Some(item), _) => entries
            .iter()
            .map(|entry| write_tag(calls, item, entry))
            .collect(),
        (Value::Object(members), Some(_), _) => members
            .iter()
            .map(|(key, value)| write_tag(calls, key, value))
            .collect(),
        _ => value.to_string(),
    };
    fill(calls.argument.or(""), |hole| match hole {
        Hole::Key => key.to_owned(),
        Hole::Value => text.clone(),
        Hole::IsString => value.is_string().to_string(),
        Hole::Type => type_name(value).to_owned(),
        _ => String::new(),
    })
}

fn python(value: &Value) -> String {
    match value {
        Value::Null => "None".to_owned(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.to_owned(),
        Value::Array(entries) => format!("[{}]", join(entries.iter().map(python), ", ")),
        Value::Object(members) => {
            let member = |(key, value): (&String, &Value)| {
                format!("{}: {}", Value::from(key.as_str()), python(value))
            };
            format!("{{{}}}", join(members.iter().map(member), ", "))
        }
        Value::Number(_) | Value::String(_) => value.to_string(),
    }
}

fn with_bare_keys(value: &Value, quote: &str) -> String {
    match value {
        Value::String(text) => wrap(quote, Hole::Text, text),
        Value::Array(entries) => format!(
            "[{}]",
            join(
                entries.iter().map(|entry| with_bare_keys(entry, quote)),
                ","
            )
        ),
        Value::Object(members) => {
            format!(
                "{{{}}}",
                join(
                    members
                        .iter()
                        .map(|(key, value)| format!("{key}:{}", with_bare_keys(value, quote))),
                    ","
                )
            )
        }
        _ => value.to_string(),
    }
}

fn join(texts: impl Iterator<Item = String>, separator: &str) -> String {
    texts.collect::<Vec<_>>().join(separator)
}
