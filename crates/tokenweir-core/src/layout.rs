//! A read-only view of a format's patterns, from which `tokenweir-grammar` derives its grammars.
//!
//! It is not part of this crate's promised interface, and may change in any release.

use serde_json::Value;

use crate::Format;
use crate::decode::prompt::{Opening, opening};
use crate::format::file::{Calls, ValueSyntax};

/// The keys of a format file. In each list, the first pattern is the one written.
#[derive(Clone, Debug)]
pub struct Layout {
    pub reasoning: Vec<String>,
    pub content: Vec<String>,
    pub end_tokens: Vec<String>,
    pub turn_tokens: Vec<String>,
    /// Empty unless a turn is cut into messages.
    pub message_starts: Vec<String>,
    pub message_bodies: Vec<String>,
    pub calls: Vec<CallLayout>,
}

/// One way to write calls.
#[derive(Clone, Debug)]
pub struct CallLayout {
    pub messages: Vec<String>,
    pub sections: Vec<String>,
    pub wrappers: Vec<String>,
    pub calls: Vec<String>,
    pub between: String,
    pub arguments: Arguments,
}

/// How a call's arguments are written.
#[derive(Clone, Debug)]
pub enum Arguments {
    Json,
    /// Python's literals, as `(k=v)` with `keywords` and else as a dict.
    Python {
        keywords: bool,
    },
    BareKeys {
        quote: String,
    },
    Tags {
        argument: String,
        quote: Option<String>,
        item: Option<String>,
    },
}

impl Layout {
    /// The format's patterns, with `suffix` in place of each `{suffix}`.
    pub fn new(format: &Format, suffix: &str) -> Self {
        let file = format.file();
        let list = |patterns: &[String]| {
            patterns
                .iter()
                .map(|pattern| pattern.replace("{suffix}", suffix))
                .collect()
        };
        let first = |patterns: &[String]| {
            patterns
                .first()
                .map(|pattern| pattern.replace("{suffix}", suffix))
        };
        let call_layout = |calls: &Calls| CallLayout {
            messages: list(&calls.message),
            sections: list(&calls.section),
            wrappers: list(&calls.wrapper),
            calls: list(&calls.call),
            between: calls.between.clone(),
            arguments: match (first(&calls.argument), first(&calls.quote), calls.syntax) {
                (Some(argument), quote, _) => Arguments::Tags {
                    argument,
                    quote,
                    item: calls.item.clone(),
                },
                (_, Some(quote), ValueSyntax::BareKeys) => Arguments::BareKeys { quote },
                (.., ValueSyntax::Python) => Arguments::Python {
                    keywords: calls.call.or("").ends_with("{name}{arguments}"),
                },
                _ => Arguments::Json,
            },
        };
        Self {
            reasoning: list(&file.reasoning),
            content: list(&file.content),
            end_tokens: list(&file.end_tokens),
            turn_tokens: list(&file.turn_tokens),
            message_starts: file
                .messages
                .as_ref()
                .map_or_else(Vec::new, |messages| list(&messages.start)),
            message_bodies: file
                .messages
                .as_ref()
                .map_or_else(Vec::new, |messages| list(&messages.body)),
            calls: file.calls.iter().map(call_layout).collect(),
        }
    }
}

/// The end of the prompt, from the marker that it leaves open: `""` if there is none, and `None` if the prompt ends by
/// closing the reasoning.
pub fn left_open<'a>(prompt: &'a str, format: &Format, continues_answer: bool) -> Option<&'a str> {
    match opening(prompt, format, continues_answer) {
        Opening::Fresh => Some(""),
        Opening::AfterMarker => None,
        Opening::Replay(tail) => Some(tail),
    }
}

/// What `{type}` says of a value.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
