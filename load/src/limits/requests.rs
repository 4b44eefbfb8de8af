//! Large requests within the limits.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    LimitsRun, MeasuredReply, answering, chain, chat, list, object, prose, saying, stops, tool,
};
use crate::api::with;

/// Its name, which has the larger size, and the request at a scale of 1 or 10.
type GrowthCase = (&'static str, fn(usize) -> Value);

const CASES: [GrowthCase; 13] = [
    ("A prompt of a million tokens", |scale| {
        saying(&prose(100_000 * scale))
    }),
    ("A word of a million letters", |scale| {
        saying(&"a".repeat(99_999 * scale))
    }),
    ("100,000 spelled control tokens", |scale| {
        saying(&"<|end_of_text|>".repeat(10_000 * scale))
    }),
    ("10,000 messages", |scale| {
        let message = |turn| json!({"role": (["assistant", "user"][turn % 2]), "content": format!("{turn} {}", prose(50))});
        json!({"messages": list(1000 * scale, message)})
    }),
    ("500 tools", |scale| json!({"tools": tools(50 * scale)})),
    ("500 tools, of which one must be called", |scale| {
        // The seed makes the worker say something, which the limit cuts off before a call is due.
        json!({"tools": tools(50 * scale), "tool_choice": "required", "seed": 0, "max_tokens": 1})
    }),
    (
        "250 stop sequences of 1 KiB",
        |scale| json!({"stop": stops(25 * scale)}),
    ),
    ("`n` of 120", |scale| json!({"n": 12 * scale})),
    ("`n` of 120, with 20,000 tokens", |scale| {
        with(saying(&prose(20_000)), json!({"n": 12 * scale}))
    }),
    ("400,000 JSON values in a tool", |scale| {
        let values = list(10_000 * scale, |_| json!([[[0]]]));
        json!({"tools": [tool("save", json!({"enum": values}))]})
    }),
    ("A schema of 90 levels", |scale| {
        let nest = |items, _| json!({"type": "array", "items": items});
        answering((0..9 * scale).fold(json!({"type": "string"}), nest))
    }),
    ("A schema of 4,000 properties", |scale| {
        answering(object(
            400 * scale,
            |most| json!({"type": "string", "maxLength": most + 1}),
        ))
    }),
    (
        "A schema of 1,000 definitions, each with two `$ref`s to the next",
        |scale| answering(chain(100 * scale, |next| object(2, |_| next.clone()))),
    ),
];

fn tools(count: usize) -> Value {
    let parameter = |key| json!({"type": "string", "description": format!("{key} {}", prose(20))});
    list(count, |number| {
        tool(format!("tool_{number}"), object(5, parameter))
    })
}

impl LimitsRun<'_> {
    pub(super) async fn requests(&self) {
        println!("\n| Request | At a tenth | In full |\n| --- | --- | --- |");
        for (name, request) in CASES {
            let job = async |scale| {
                let (MeasuredReply { status, body }, cost) =
                    self.ask(&[], |server| chat(server, request(scale))).await?;
                ensure!(status.is_success(), "{status}: {body}");
                Ok(cost)
            };
            self.compare(name, job).await;
        }
    }
}
