//! Bad requests are refused by field, and those over a limit by its name.

use serde_json::{Value, json};
use tokenweir_api::{Api, Chat, Completions, Messages, Responses, Settings};

use crate::harness::{chat, messages, read, responses};

/// Each line is the field at fault, and the members that make a good request bad.
fn assert_refused<A: Api>(good: fn(Value) -> Value, table: &str) {
    for (field, members) in table
        .trim()
        .lines()
        .map(|line| line.trim().split_once(' ').unwrap())
    {
        let Err(error) = read::<A>(&good(serde_json::from_str(members).unwrap())) else {
            panic!("accepted {members}")
        };
        assert_eq!(
            (error.status(), error.field()),
            (400, Some(field)),
            "{error}"
        );
        let body = error.body(A::DIALECT);
        assert_eq!(body["error"]["type"], "invalid_request_error");
        assert!(
            body["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with(field)
        );
    }
}

#[test]
fn chat_refusals_name_the_field() {
    let table = r#"
        messages {"messages": []}
        messages[0].role {"messages": [{"role": "robot", "content": "x"}]}
        messages[0].content {"messages": [{"role": "user"}]}
        messages[0].content[0].text {"messages": [{"role": "user", "content": [{"type": "text"}]}]}
        messages[0].tool_calls[0].function.name {"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]}
        max_completion_tokens {"max_completion_tokens": "many"}
        max_tokens {"max_tokens": -1}
        temperature {"temperature": -0.5}
        logit_bias {"logit_bias": {"word": 1}}
        n {"n": 0}
        stop[1] {"stop": ["a", 1]}
        stream {"stream": "yes"}
        top_logprobs {"top_logprobs": 2}
        reasoning_effort {"reasoning_effort": "huge"}
        tools[0].type {"tools": [{"type": "web_search"}]}
        tools[0].function.parameters {"tools": [{"type": "function", "function": {"name": "f", "parameters": "x"}}]}
        tool_choice {"tools": [], "tool_choice": "required"}
        tool_choice.function.name {"tool_choice": {"type": "function", "function": {"name": "g"}}}
        tool_choice.allowed_tools.mode {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": []}}}
        response_format.json_schema {"response_format": {"type": "json_schema"}}
        web_search_options {"web_search_options": {}}
        functions {"functions": [{"name": "f"}]}
        allowed_token_ids {"allowed_token_ids": []}
        bad_words[0] {"bad_words": [" "]}
        guided_json {"guided_json": "{"}
        regex {"guided_choice": ["a"], "regex": "b"}
        guided_regex {"guided_regex": "a", "response_format": {"type": "json_object"}}
        truncate_prompt_tokens {"truncate_prompt_tokens": 0}
        prompt_logprobs {"prompt_logprobs": 1, "stream": true}
    "#;
    assert_refused::<Chat>(chat, table);
}

#[test]
fn responses_refusals_name_the_field() {
    let table = r#"
        input {"input": 7}
        input {"input": []}
        input[0] {"input": ["x"]}
        input[0].content[0] {"input": [{"role": "user", "content": ["x"]}]}
        input[0].content[0].type {"input": [{"role": "user", "content": [{"text": "x"}]}]}
        input[0].type {"input": [{"type": "compaction_trigger"}]}
        input[0].call_id {"input": [{"type": "function_call", "name": "f"}]}
        input {"input": [{"id": "msg_1"}, {"type": "item_reference", "id": "msg_1"}]}
        conversation {"conversation": "conv_1"}
        prompt {"prompt": {"id": "p"}}
        tools {"tools": [{"type": "web_search"}]}
        truncation {"truncation": "middle"}
        metadata {"metadata": {"a": 1}}
        store {"background": true, "store": false}
        previous_response_id {"previous_response_id": "resp_1"}
        tool_choice.name {"tool_choice": {"type": "custom", "name": "g"}}
        tool_choice.type {"tool_choice": {"type": "web_search"}}
        text.format.schema {"text": {"format": {"type": "json_schema"}}}
    "#;
    assert_refused::<Responses>(responses, table);
}

#[test]
fn messages_refusals_name_the_field() {
    let table = r#"
        max_tokens {"max_tokens": null}
        messages {"messages": [], "system": "x"}
        messages[0].role {"messages": [{"role": "tool", "content": "x"}]}
        messages[0].content[0].type {"messages": [{"role": "user", "content": [{"text": "x"}]}]}
        messages[0].content[0].id {"messages": [{"role": "assistant", "content": [{"type": "tool_use"}]}]}
        thinking.type {"thinking": {"type": "deep"}}
        tool_choice.name {"tool_choice": {"type": "tool", "name": "g"}}
        mcp_servers {"mcp_servers": [{}]}
        container {"container": "c"}
        thread {"thread": {"type": "create"}}
        compaction {"compaction": {"type": "summarize"}}
        tools {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    "#;
    assert_refused::<Messages>(messages, table);
    let uncapped = messages(json!({"max_tokens": null})).to_string();
    assert!(Messages::read_for_counting(uncapped.as_bytes(), &Settings::new("tiny")).is_ok());
}

#[test]
fn completions_refusals_name_the_field() {
    let table = r#"
        prompt {}
        prompt {"prompt": ""}
        prompt {"prompt": ["a", "b"]}
        prompt[1] {"prompt": [1, -2]}
        suffix {"prompt": "a", "suffix": "b"}
        best_of {"prompt": "a", "best_of": 2}
        echo {"prompt": "a", "echo": true, "logprobs": 1}
    "#;
    assert_refused::<Completions>(|body| body, table);
}

#[test]
fn each_limit_is_met_and_one_more_is_refused_by_name() {
    fn nested(depth: usize) -> Value {
        (1..depth).fold(json!({}), |inner, _| json!({"items": inner}))
    }
    fn tool(name: String, parameters: Value) -> Value {
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    }
    type Members = fn(usize) -> Value;
    let cases: [(_, _, Members); 10] = [
        (
            120,
            "levels of JSON nesting",
            |size| json!({"unknown": nested(size - 1), "quoted": "\\\"[{".repeat(200)}),
        ),
        (
            100,
            "levels of schema nesting",
            |size| json!({"tools": [tool("f".into(), nested(size))]}),
        ),
        (
            5_000,
            "tools",
            |size| json!({"tools": vec![tool("f".into(), Value::Null); size]}),
        ),
        (
            256,
            "bytes in a tool's name",
            |size| json!({"tools": [tool("f".repeat(size), Value::Null)]}),
        ),
        (
            256,
            "stop sequences",
            |size| json!({"stop": vec!["a"; size]}),
        ),
        (
            1_024,
            "bytes in a stop sequence",
            |size| json!({"stop": "a".repeat(size)}),
        ),
        (
            256,
            "stop token ids",
            |size| json!({"stop_token_ids": vec![1; size]}),
        ),
        (
            16_384,
            "logit biases",
            |size| json!({"logit_bias": Value::from_iter((0..size).map(|id| (id.to_string(), 1)))}),
        ),
        (128, "choices", |size| json!({"n": size})),
        (
            20,
            "top logprobs",
            |size| json!({"logprobs": true, "top_logprobs": size}),
        ),
    ];
    for (max, unit, members) in cases {
        assert!(read::<Chat>(&chat(members(max))).is_ok(), "{unit}");
        let error = read::<Chat>(&chat(members(max + 1)))
            .unwrap_err()
            .to_string();
        assert!(
            error.ends_with(&format!("over the limit of {max} {unit}")),
            "{error}"
        );
    }
    let many_values = format!("{{\"unknown\":[{}0]}}", "0,".repeat(2_000_000));
    let error = Chat::read(many_values.as_bytes(), &Settings::new("tiny")).unwrap_err();
    assert!(error.to_string().ends_with("JSON keys and values"));
}

#[test]
fn choices_do_not_multiply_the_cost_of_a_large_request() {
    let stop = vec!["a".repeat(1024); 128];
    assert!(read::<Chat>(&chat(json!({"n": 2, "stop": stop}))).is_ok());
    let error = read::<Chat>(&chat(json!({"n": 3, "stop": stop}))).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("bytes of stop sequences for all choices"),
        "{error}"
    );

    let output_limit = |n: u32| {
        read::<Chat>(&chat(json!({"n": n})))
            .unwrap()
            .0
            .output_limit(1 << 20, 1 << 21)
    };
    assert!(output_limit(16).is_ok());
    assert!(
        output_limit(17)
            .unwrap_err()
            .to_string()
            .ends_with("prompt tokens for all choices")
    );
}

#[test]
fn a_body_must_be_a_json_object_and_may_have_a_byte_order_mark() {
    let read =
        |body: &[u8]| Chat::read(body, &Settings::new("tiny")).map(|(request, _)| request.model);
    assert_eq!(
        read(format!("\u{feff}{}\r\n", chat(json!({}))).as_bytes()),
        Ok("tiny".into())
    );
    for body in [&b""[..], b"[]", b"{\"messages\": \"", b"{\"a\": \"\xff\"}"] {
        assert_eq!(read(body).unwrap_err().status(), 400);
    }
}
