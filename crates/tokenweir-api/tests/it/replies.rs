//! What goes on the wire in the cases that clients depend on.

use serde_json::{Value, json};
use tokenweir_api::{
    Api, ApiError, Chat, Completions, Dialect, ErrorKind, Messages, ReasoningField, Responses,
    Settings,
};
use tokenweir_core::Finish::{Length, Stop};
use tokenweir_core::{FinishReason, Mend, Status};

use crate::client::{fold_chat, fold_messages, fold_responses, list, text};
use crate::harness::{END, Exchange, call, chat, messages, read, responses, run, tokenize};

const THOUGHT: &str = "<think>\nHello\n</think>\n\n world";

fn types(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| text(&event["type"]).trim_start_matches("response."))
        .collect()
}

#[test]
fn the_tally_has_each_call_with_its_own_mends() {
    let output = [call("f", r#"{"a": True, "b": False}"#), call("f", "{}")].concat();
    let output = output + r#"<tool_call>{"name": "f", "arguments": {"a": "b"#;
    let exchange = run::<Chat>(&chat(json!({})), false, &output, Length);
    let tally = exchange.reply.tallies().next().unwrap();
    let each_call = [
        (Status::Complete, vec![Mend::PythonLiteral]),
        (Status::Complete, vec![]),
        (Status::Truncated, vec![]),
    ];
    assert_eq!(tally.each_call, each_call);
    assert_eq!(tally.finish, Some(FinishReason::Length));
}

#[test]
fn a_batch_is_one_frame() {
    let events = Exchange::<Chat>::start(&chat(json!({})), true)
        .push(&tokenize("Hello, world!"), &[99])
        .events();
    let deltas: Vec<_> = events
        .iter()
        .map(|event| &event["choices"][0]["delta"])
        .collect();
    assert_eq!(
        deltas,
        [
            &json!({"role": "assistant"}),
            &json!({"content": "Hello, world!"})
        ]
    );
}

#[test]
fn a_stop_sequence_ends_the_choice_and_its_count() {
    let mut exchange =
        Exchange::<Chat>::start(&chat(json!({"stop": "wor", "logprobs": true})), false);
    assert!(exchange.reply.push(
        0,
        tokenize("Hello world, and more"),
        None,
        &mut exchange.out
    ));
    let body = exchange.finish(Length).body();
    let choice = &body["choices"][0];
    assert_eq!(choice["message"]["content"], "Hello ");
    assert_eq!(
        (&choice["finish_reason"], &choice["matched_stop"]),
        (&json!("stop"), &json!("wor"))
    );
    assert_eq!(
        choice["logprobs"]["content"][1],
        json!({"token": " ", "logprob": -0.5, "bytes": [32], "top_logprobs": []})
    );
    assert_eq!(body["usage"]["completion_tokens"], 2);

    let body = run::<Messages>(
        &messages(json!({"stop_sequences": ["wor"]})),
        false,
        "Hello world",
        Length,
    )
    .body();
    assert_eq!(
        (&body["stop_reason"], &body["stop_sequence"]),
        (&json!("stop_sequence"), &json!("wor"))
    );
}

#[test]
fn an_end_token_or_a_stop_token_is_counted_and_not_shown() {
    for (more, output) in [
        (json!({}), format!("Hello{END}")),
        (json!({"stop_token_ids": [b'!']}), "Hello!?".into()),
    ] {
        let body = run::<Chat>(&chat(more), false, &output, Length).body();
        assert_eq!(body["choices"][0]["message"]["content"], "Hello");
        assert_eq!(
            (
                &body["choices"][0]["finish_reason"],
                &body["usage"]["completion_tokens"]
            ),
            (&json!("stop"), &json!(2))
        );
    }
}

#[test]
fn top_logprobs_are_as_many_as_asked_and_finite() {
    let body = run::<Chat>(
        &chat(json!({"logprobs": true, "top_logprobs": 2})),
        false,
        THOUGHT,
        Stop,
    )
    .body();
    let [entry] = list(&body["choices"][0]["logprobs"]["content"]) else {
        panic!("{body}")
    };
    assert_eq!(
        list(&entry["top_logprobs"])[1..],
        [json!({"token": "x", "logprob": -9999.0, "bytes": [120]})]
    );
    assert_eq!(
        body["usage"]["completion_tokens_details"]["reasoning_tokens"],
        1
    );
}

#[test]
fn choices_open_in_order_and_their_tokens_add_up() {
    let mut exchange = Exchange::<Chat>::start(
        &chat(json!({"n": 2, "stream_options": {"include_usage": true}})),
        true,
    );
    assert!(
        exchange
            .reply
            .push(1, tokenize("abc"), Some(Length), &mut exchange.out)
    );
    assert!(!exchange.reply.is_complete());
    let body = fold_chat(
        &exchange.push(&tokenize("de"), &[1]).finish(Stop).events(),
        false,
    );
    let choices = list(&body["choices"]).iter().map(|choice| {
        (
            text(&choice["message"]["content"]),
            text(&choice["finish_reason"]),
        )
    });
    assert_eq!(
        choices.collect::<Vec<_>>(),
        [("de", "stop"), ("abc", "length")]
    );
    assert_eq!(
        (
            &body["usage"]["prompt_tokens"],
            &body["usage"]["total_tokens"]
        ),
        (&json!(10), &json!(15))
    );
}

#[test]
fn a_setting_renames_chats_reasoning() {
    let mut settings = Settings::new("tiny");
    settings.reasoning_field = ReasoningField::Reasoning;
    let exchange =
        Exchange::new(Chat::read(chat(json!({})).to_string().as_bytes(), &settings).unwrap());
    let body = exchange.push(&tokenize(THOUGHT), &[1]).finish(Stop).body();
    assert_eq!(
        body["choices"][0]["message"],
        json!({"role": "assistant", "content": " world", "reasoning": "Hello"})
    );
}

#[test]
fn a_messages_input_is_the_text_as_written_or_shows_what_went_wrong() {
    let input = |output: &str, finish| {
        let exchange = run::<Messages>(&messages(json!({})), false, output, finish);
        let body = String::from_utf8(exchange.reply.body()).unwrap();
        body.split_once(r#""input":"#)
            .unwrap()
            .1
            .split_once(r#"}],"stop_reason""#)
            .unwrap()
            .0
            .to_owned()
    };
    let whole = r#"{"z": 123456789012345678901234567890, "a": 1.0}"#;
    assert_eq!(input(&call("f", whole), Stop), whole);
    let head = "<tool_call>\n{\"name\": \"f\", \"arguments\": ";
    for (cut, members) in [
        (r#"{"p":"x","c":"ab"#, r#"{"p":"x"}"#),
        (r#"{"p":[1],"a":12"#, r#"{"p":[1]}"#),
        (r#"{"p":12,"a":{"b":"c""#, r#"{"p":12}"#),
        (r#"{"p":"x""#, r#"{"p":"x"}"#),
    ] {
        assert_eq!(input(&format!("{head}{cut}"), Length), members);
    }
    assert_eq!(
        input(&format!("{head}{{\"a\":</tool_call>"), Stop),
        r#"{"INVALID_JSON":"{\"a\":"}"#
    );
}

#[test]
fn opaque_fields_bring_the_reasoning_back() {
    let reasoning = |request: tokenweir_api::Request| {
        crate::readers::conversation(request).messages[1]
            .reasoning
            .clone()
    };
    let hi = json!({"role": "user", "content": "Hi"});

    let request = messages(json!({"thinking": {"type": "adaptive", "display": "omitted"}}));
    let content =
        fold_messages(&run::<Messages>(&request, true, THOUGHT, Stop).events())["content"].take();
    assert_eq!(content[0]["thinking"], "");
    let next = messages(json!({"messages": [hi, {"role": "assistant", "content": content}, hi]}));
    assert_eq!(
        reasoning(read::<Messages>(&next).unwrap().0).as_deref(),
        Some("Hello")
    );

    let request = responses(json!({"include": ["reasoning.encrypted_content"]}));
    let mut item = run::<Responses>(&request, false, THOUGHT, Stop).body()["output"][0].take();
    item["content"] = Value::Null;
    let next = responses(json!({"input": [hi, item, hi]}));
    assert_eq!(
        reasoning(read::<Responses>(&next).unwrap().0).as_deref(),
        Some("Hello")
    );
}

fn codex_tools() -> Value {
    let sky = json!({"type": "namespace", "name": "mcp__sky", "tools": [{"type": "function", "name": "f"}]});
    responses(json!({"tools": [sky, {"type": "custom", "name": "patch"}]}))
}

#[test]
fn namespaced_and_custom_calls_come_back_as_the_client_knows_them() {
    let output = call("mcp__sky__f", "{}") + &call("patch", r#"{"input": "a\n\"b\""}"#);
    let events = run::<Responses>(&codex_tools(), true, &output, Stop).events();
    let items = fold_responses(&events);
    assert_eq!(
        [&items[0]["type"], &items[0]["namespace"], &items[0]["name"]],
        ["function_call", "mcp__sky", "f"]
    );
    assert_eq!(
        [&items[1]["type"], &items[1]["name"], &items[1]["input"]],
        ["custom_tool_call", "patch", "a\n\"b\""]
    );
    assert_ne!(items[0]["call_id"], items[1]["call_id"]);
    assert!(
        types(&events)
            .iter()
            .filter(|&&kind| kind == "custom_tool_call_input.delta")
            .count()
            > 1
    );
}

#[test]
fn a_cut_off_custom_call_is_never_done() {
    let output = "<tool_call>\n{\"name\": \"patch\", \"arguments\": {\"input\": \"rm -r /tm";
    let events = run::<Responses>(&codex_tools(), true, output, Length).events();
    assert!(!types(&events).iter().any(|kind| kind.ends_with(".done")));
    let response = &events.last().unwrap()["response"];
    assert_eq!(
        response["incomplete_details"]["reason"],
        "max_output_tokens"
    );
    assert_eq!(
        [
            &response["output"][0]["status"],
            &response["output"][0]["input"]
        ],
        ["incomplete", "rm -r /tm"]
    );
}

/// The last two events of a stream that is kept alive and then fails, with the start of a marker held back.
fn failing<A: Api>(request: Value) -> (String, Value) {
    let mut exchange = Exchange::<A>::start(&request, true).push(&tokenize("Hello<tool_"), &[1]);
    let silence = exchange.out.len();
    exchange.reply.keep_alive(&mut exchange.out);
    let keep_alive = String::from_utf8_lossy(&exchange.out[silence..])
        .lines()
        .next()
        .unwrap()
        .to_owned();
    exchange.reply.fail(
        &ApiError::new(ErrorKind::Engine, "it broke"),
        &mut exchange.out,
    );
    assert!(!String::from_utf8_lossy(&exchange.out).contains("<tool"));
    (keep_alive, exchange.events().pop().unwrap())
}

#[test]
fn silence_and_failure_take_each_apis_form() {
    let error = json!({"error": {"message": "it broke", "type": "server_error", "param": null, "code": "server_error"}});
    assert_eq!(
        failing::<Chat>(chat(json!({}))),
        (": keep-alive".into(), error)
    );
    let error = json!({"type": "error", "error": {"type": "api_error", "message": "it broke"}});
    assert_eq!(
        failing::<Messages>(messages(json!({}))),
        ("event: ping".into(), error)
    );
    let (keep_alive, failed) = failing::<Responses>(responses(json!({})));
    assert_eq!(
        (keep_alive.as_str(), text(&failed["type"])),
        ("event: response.in_progress", "response.failed")
    );
    assert_eq!(
        failed["response"]["error"],
        json!({"code": "server_error", "message": "it broke"})
    );
    assert_eq!(failed["response"]["output"][0]["status"], "incomplete");
}

#[test]
fn only_a_responses_stream_carries_an_overflow() {
    fn refuse<A: Api>(request: Value) -> Result<Vec<Value>, ApiError> {
        let (request, api) = read::<A>(&request).unwrap();
        let error = request.output_limit(101, 100).unwrap_err();
        let mut exchange = Exchange::new((request, api));
        exchange
            .reply
            .refuse(error, &mut exchange.out)
            .map(|()| exchange.events())
    }
    let events = refuse::<Responses>(responses(json!({"stream": true}))).unwrap();
    assert_eq!(types(&events), ["created", "in_progress", "failed"]);
    assert_eq!(
        events[2]["response"]["error"]["code"],
        "context_length_exceeded"
    );

    let error = refuse::<Responses>(responses(json!({}))).unwrap_err();
    assert_eq!(
        (
            error.status(),
            &error.body(Dialect::OpenAi)["error"]["code"]
        ),
        (400, &json!("context_length_exceeded"))
    );
    let error = refuse::<Messages>(messages(json!({"stream": true}))).unwrap_err();
    assert_eq!(
        error.body(Dialect::Anthropic)["error"]["message"],
        "prompt is too long: 101 tokens > 100 maximum"
    );
}

#[test]
fn a_failure_takes_the_place_of_a_terminal_event_that_was_held_back() {
    let mut exchange = Exchange::<Responses>::start(&responses(json!({})), true)
        .push(&tokenize(&format!("Hi{END}")), &[9]);
    let mut held = Vec::new();
    exchange.reply.finish(&mut held);
    exchange.reply.fail(
        &ApiError::new(ErrorKind::Internal, "it could not be stored"),
        &mut exchange.out,
    );
    let held: Value = serde_json::from_str(
        str::from_utf8(&held)
            .unwrap()
            .split_once("data: ")
            .unwrap()
            .1,
    )
    .unwrap();
    assert_eq!(held["sequence_number"], 8);
    let numbers = exchange
        .events()
        .into_iter()
        .map(|event| event["sequence_number"].clone());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..=8));
    assert_eq!(exchange.reply.api().next_sequence_number(), 9);
    assert_eq!(exchange.reply.api().status(), "failed");
}

#[test]
fn completions_keep_markers_and_have_their_own_logprobs() {
    let request = json!({"prompt": [1, 2], "logprobs": 1});
    let body = run::<Completions>(&request, false, "<think>Hello", Length).body();
    let logprobs = json!({
        "tokens": ["<think>", "Hello"],
        "token_logprobs": [-0.25, -0.5],
        "top_logprobs": [{"<think>": -0.25}, {"Hello": -0.5}],
        "text_offset": [0, 7],
    });
    assert_eq!(
        body["choices"],
        json!([{"index": 0, "text": "<think>Hello", "logprobs": logprobs, "finish_reason": "length"}])
    );

    let events = run::<Completions>(&request, true, "<think>Hello", Length).events();
    assert_eq!(
        events[1]["choices"][0]["logprobs"]["text_offset"],
        json!([7])
    );
    assert_eq!(
        (&events[2]["choices"][0]["finish_reason"], &events[3]),
        (&json!("length"), &json!("[DONE]"))
    );

    let echoed = run::<Completions>(
        &json!({"prompt": ["Say "], "echo": true}),
        false,
        "Hello",
        Stop,
    )
    .body();
    assert_eq!(echoed["choices"][0]["text"], "Say Hello");
}
