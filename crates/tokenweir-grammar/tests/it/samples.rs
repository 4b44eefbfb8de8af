//! Tools with schemas as Pydantic and Zod write them, and random calls that fit.

use rand::prelude::*;
use serde_json::{Value, json};
use tokenweir_core::{Call, Options, Output, Tool};
use tokenweir_grammar::{Constraint, ResponseFormat, ToolChoice};

pub(crate) fn trip_schema() -> Value {
    json!({
        "$defs": {
            "Stop": {
                "type": "object",
                "properties": {
                    "city": {"type": "string"},
                    "nights": {"type": "integer", "minimum": 1, "maximum": 14},
                    "next": {"anyOf": [{"$ref": "#/$defs/Stop"}, {"type": "null"}], "default": null},
                },
                "required": ["city"],
                "additionalProperties": false,
            },
        },
        "type": "object",
        "properties": {
            "note": {"type": ["string", "null"]},
            "by": {"enum": ["rail", "rail pass", "air"], "title": "By"},
            "first": {"$ref": "#/$defs/Stop"},
            "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{1,3}$"},
            "budget": {"type": "number", "exclusiveMinimum": 0, "maximum": 99.5},
            "tags": {"type": "array", "items": {"type": "string", "maxLength": 8}, "maxItems": 2},
            "insured": {"type": "boolean"},
        },
        "required": ["by", "first"],
        "additionalProperties": false,
    })
}

pub(crate) fn options() -> Options {
    let file =
        json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    let nothing = json!({"type": "object", "properties": {}, "additionalProperties": false});
    let mut options = Options::default();
    options.tools = [
        Tool::new("plan_trip", trip_schema()),
        Tool::new("plan", nothing),
        Tool::new("write", file),
    ]
    .into();
    options
}

/// Every tool is strict.
pub(crate) fn constraint(tool_choice: ToolChoice) -> Constraint {
    let mut constraint = Constraint::default();
    constraint.tool_choice = tool_choice;
    constraint.strict_tools = options()
        .tools
        .iter()
        .map(|tool| tool.name.clone())
        .collect();
    constraint
}

pub(crate) fn json_answer(tool_choice: ToolChoice, schema: Value) -> Constraint {
    let mut constraint = constraint(tool_choice);
    constraint.response_format = ResponseFormat::JsonSchema {
        schema,
        strict: true,
    };
    constraint
}

pub(crate) fn call(name: &str, arguments: Value) -> Call {
    Call::new(name, arguments.to_string())
}

pub(crate) fn output(reasoning: &str, content: &str, calls: Vec<Call>) -> Output {
    let mut output = Output::default();
    (output.reasoning, output.content, output.calls) =
        (reasoning.to_owned(), content.to_owned(), calls);
    output
}

pub(crate) fn random_calls(random: &mut StdRng) -> Vec<Call> {
    let one = |random: &mut StdRng| match random.random_range(0..4) {
        0 => call("plan", json!({})),
        1 => call("write", json!({"text": text(random)})),
        _ => call("plan_trip", trip(random)),
    };
    (0..random.random_range(1..=2))
        .map(|_| one(random))
        .collect()
}

pub(crate) fn trip(random: &mut StdRng) -> Value {
    let mut trip = json!({
        "note": if random.random() { text(random).into() } else { Value::Null },
        "by": *["rail", "rail pass", "air"].choose(random).unwrap(),
        "first": stop(random),
        "code": format!("NO-{}", random.random_range(0..1000)),
        "budget": f64::from(random.random_range(1..=9950)) / 100.0,
        "tags": vec!["by \"sea\""; random.random_range(0..=2)],
        "insured": random.random::<bool>(),
    });
    trip.as_object_mut()
        .unwrap()
        .retain(|key, _| key == "by" || key == "first" || random.random());
    trip
}

fn stop(random: &mut StdRng) -> Value {
    let next = if random.random() {
        stop(random)
    } else {
        Value::Null
    };
    let mut stop =
        json!({"city": text(random), "nights": random.random_range(1..=14), "next": next});
    stop.as_object_mut()
        .unwrap()
        .retain(|key, _| key == "city" || random.random_bool(0.7));
    stop
}

fn text(random: &mut StdRng) -> &'static str {
    [
        "Oslo",
        "",
        "Tromsø 🦩",
        "if a < b {\n\t\"c\"\\\n}\n",
        "<p>it's</p>",
        "007",
    ]
    .choose(random)
    .unwrap()
}
