//! A response reports the settings in effect, each with all the members that Open Responses requires.

use serde_json::{Value, json};
use tokenweir_api::{Responses, ToolChoice};
use tokenweir_types::Sampling;

use crate::harness::{Exchange, read, responses};
use crate::readers::conversation;

fn echoed(more: Value) -> Value {
    Exchange::<Responses>::start(&responses(more), false).body()
}

#[test]
fn settings_are_echoed_in_full() {
    let schema = json!({"type": "object"});
    for (member, given, expected) in [
        (
            "tools",
            json!([{"type": "function", "name": "g"}]),
            json!([{"type": "function", "name": "g", "description": null, "parameters": null, "strict": false}]),
        ),
        (
            "reasoning",
            json!({"effort": "low"}),
            json!({"effort": "low", "summary": null}),
        ),
        (
            "reasoning",
            json!({"summary": "none"}),
            json!({"effort": null, "summary": null}),
        ),
        (
            "text",
            json!({"verbosity": null}),
            json!({"format": {"type": "text"}}),
        ),
        (
            "text",
            json!({"format": {"type": "json_schema", "name": "n", "schema": schema}}),
            json!({"format": {"type": "json_schema", "name": "n", "schema": schema, "description": null, "strict": false}}),
        ),
        ("service_tier", json!("flex"), json!("default")),
        ("prompt_cache_key", json!("key"), json!("key")),
        ("safety_identifier", json!(7), Value::Null),
        ("conversation", json!(""), Value::Null),
    ] {
        assert_eq!(echoed(json!({member: given})).get(member), Some(&expected));
    }
}

#[test]
fn sampling_is_the_requests_or_else_the_models() {
    let body = responses(json!({"top_p": 0.25, "temperature": null}));
    let (request, mut api) = read::<Responses>(&body).unwrap();
    let mut defaults = Sampling::default();
    (defaults.temperature, defaults.top_p) = (0.7, 0.8);
    api.use_model_defaults(&defaults);
    let response = Exchange::new((request, api)).body();
    let members = [
        "temperature",
        "top_p",
        "presence_penalty",
        "frequency_penalty",
    ];
    assert_eq!(
        members.map(|member| response[member].as_f64()),
        [0.7, 0.25, 0.0, 0.0].map(Some)
    );
}

#[test]
fn a_tool_choice_may_have_the_shape_of_chat() {
    let (flat, nested) = (
        json!({"type": "function", "name": "f"}),
        json!({"type": "function", "function": {"name": "f"}}),
    );
    let allowed = |required| ToolChoice::Allowed {
        tools: vec!["f".into()],
        required,
    };
    let listing = |mode| json!({"type": "allowed_tools", "mode": mode, "tools": [flat]});
    for (given, choice, echo) in [
        (nested.clone(), ToolChoice::Named("f".into()), flat.clone()),
        (
            json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [nested]}}),
            allowed(true),
            listing("required"),
        ),
        (
            json!({"type": "allowed_tools", "tools": [flat]}),
            allowed(false),
            listing("auto"),
        ),
        (listing("none"), ToolChoice::None, listing("none")),
    ] {
        let more = json!({"tool_choice": given});
        let (request, _) = read::<Responses>(&responses(more.clone())).unwrap();
        assert_eq!(request.constraint.tool_choice, choice);
        assert_eq!(echoed(more)["tool_choice"], echo);
    }
}

#[test]
fn items_without_ids_give_the_same_conversation_each_time() {
    let kinds = [
        "shell_call",
        "shell_call_output",
        "local_shell_call_output",
        "unheard_of",
    ];
    let body = json!({"input": kinds.map(|kind| json!({"type": kind, "output": "Done."}))});
    let read_anew = || conversation(read::<Responses>(&body).unwrap().0);
    assert_eq!(read_anew(), read_anew());
}
