//! Good requests are read alike in every API, and bad ones are refused by field.

use serde_json::{Value, json};
use tokenweir_api::responses::Draft;
use tokenweir_api::{
    Api, Chat, Completions, Input, Messages, Request, ResponseFormat, Responses, Settings,
    ToolChoice,
};
use tokenweir_types::{Conversation, Effort, Role, Sampling};

use crate::harness::{VOCABULARY, chat, messages, read, responses};

pub(crate) fn conversation(request: Request) -> Conversation {
    let Input::Conversation(conversation) = request.input else {
        panic!("not a conversation")
    };
    conversation
}

fn request<A: Api>(body: Value) -> Request {
    read::<A>(&body).unwrap().0
}

fn turns(conversation: &Conversation) -> Vec<(Role, String)> {
    conversation
        .messages
        .iter()
        .map(|message| (message.role, message.content.join("|")))
        .collect()
}

#[test]
fn one_conversation_reads_alike_in_every_api() {
    let schema = json!({"type": "array"});
    let chat = request::<Chat>(chat(json!({
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": null},
            {"role": "assistant", "content": "One.\nTwo.", "reasoning": "Hm.", "parsed": null, "tool_calls": [
                {"id": "c1", "index": 0, "type": "function", "function": {"name": "f", "arguments": "{\"a\":\"x\"}"}},
            ]},
            {"role": "tool", "tool_call_id": "c1", "content": [{"type": "image_url", "image_url": {}}]},
            {"role": "system", "content": "Go on."},
        ],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": schema, "strict": true}},
        "reasoning_effort": "xhigh",
        "max_tokens": 1,
        "max_completion_tokens": 9999,
    })));
    let responses = request::<Responses>(responses(json!({
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": "Hi"},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "foreign"},
            {"role": "assistant", "content": "One."},
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{\"a\":\"x\"}"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "\nTwo."}]},
            {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_image"}]},
            {"role": "system", "content": "Go on."},
        ],
        "tool_choice": {"type": "function", "name": "f"},
        "parallel_tool_calls": false,
        "text": {"format": {"type": "json_schema", "name": "r", "schema": schema, "strict": true}},
        "reasoning": {"effort": "xhigh", "summary": "auto"},
        "max_output_tokens": 9999,
    })));
    let messages = request::<Messages>(messages(json!({
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "foreign"},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "text", "text": "One."},
                {"type": "tool_use", "id": "c1", "name": "f", "input": {"a": "x"}},
                {"type": "text", "text": "\nTwo."},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "image"}]}]},
            {"role": "system", "content": "Go on."},
        ],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true},
        "output_config": {"effort": "xhigh", "format": {"type": "json_schema", "schema": schema}},
    })));

    for other in [&responses, &messages] {
        assert_eq!(
            (&other.input, &other.constraint, other.max_tokens),
            (&chat.input, &chat.constraint, chat.max_tokens)
        );
        assert_eq!(
            (
                &other.options.tools,
                other.options.max_calls,
                other.options.json_answer
            ),
            (&chat.options.tools, Some(1), true)
        );
        // Equal maps may still differ in their order, which a template would show.
        assert_eq!(
            conversation(other.clone()).tools[0].to_string(),
            conversation(chat.clone()).tools[0].to_string()
        );
    }
    assert_eq!(chat.constraint.tool_choice, ToolChoice::Named("f".into()));
    assert_eq!(
        chat.constraint.response_format,
        ResponseFormat::JsonSchema {
            schema,
            strict: true
        }
    );
    let conversation = conversation(chat);
    assert_eq!(
        turns(&conversation)[3..],
        [
            (Role::Tool, "[image omitted]".into()),
            (Role::System, "Go on.".into())
        ]
    );
    assert_eq!(
        (
            conversation.messages[2].reasoning.as_deref(),
            conversation.effort
        ),
        (Some("Hm."), Some(Effort::XHigh))
    );
}

#[test]
fn codex_tools_become_functions_with_names_of_their_own() {
    let request = request::<Responses>(json!({
        "tools": [
            {"type": "namespace", "name": "sky", "description": "Weather.", "tools": [
                {"type": "function", "name": "get", "strict": true}, {"type": "function", "name": "put"},
            ]},
            {"type": "function", "name": "sky__get"},
            {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}},
            {"type": "web_search", "external_web_access": false},
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [
            {"type": "custom", "name": "patch"}, {"type": "function", "name": "put"}, {"type": "web_search"},
        ]},
        "input": [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
            {"type": "reasoning", "summary": [], "content": null, "encrypted_content": null},
            {"role": "user", "content": "Hi"},
            {"type": "function_call", "call_id": "c1", "namespace": "sky", "name": "get", "arguments": "{\"cut"},
            {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "a\nb"},
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "Done."},
        ],
        "reasoning": null,
        "store": false,
        "client_metadata": {"origin": "test"},
    }));
    let names: Vec<_> = request
        .options
        .tools
        .iter()
        .map(|tool| tool.name.as_str())
        .collect();
    assert_eq!(names, ["sky__get_0", "sky__put", "sky__get", "patch"]);
    assert_eq!(request.constraint.strict_tools, ["sky__get_0"]);
    let allowed = ToolChoice::Allowed {
        tools: vec!["patch".into(), "sky__put".into()],
        required: true,
    };
    assert_eq!(request.constraint.tool_choice, allowed);

    let conversation = conversation(request);
    let roles: Vec<_> = conversation
        .messages
        .iter()
        .map(|message| message.role)
        .collect();
    assert_eq!(
        roles,
        [Role::Developer, Role::User, Role::Assistant, Role::Tool]
    );
    let calls: Vec<_> = conversation.messages[2]
        .calls
        .iter()
        .map(|call| [&call.name, &call.arguments])
        .collect();
    assert_eq!(
        calls,
        [["sky__get_0", "{\"cut"], ["patch", r#"{"input":"a\nb"}"#]]
    );
    assert_eq!(
        conversation.tools[0]["function"]["description"],
        "About the sky tools: Weather."
    );
    assert_eq!(
        conversation.tools[3]["function"]["description"],
        "`input` must follow this lark grammar:\nstart: X"
    );
}

#[test]
fn claude_codes_billing_header_and_server_tools_are_left_out() {
    let conversation = conversation(request::<Messages>(messages(json!({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"}, {"type": "text", "text": "Agent."}],
        "messages": [{"role": "user", "content": [
            {"type": "text", "text": "And?"},
            {"type": "tool_result", "tool_use_id": "c1", "is_error": true},
        ]}],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}],
        "tool_choice": {"type": "none"},
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": []},
        "mcp_servers": [],
    }))));
    assert_eq!(
        turns(&conversation),
        [
            (Role::System, "Agent.".into()),
            (Role::Tool, "".into()),
            (Role::User, "And?".into())
        ]
    );
    assert_eq!(
        (conversation.tools.len(), conversation.thinking),
        (0, Some(true))
    );
}

#[test]
fn a_final_assistant_message_is_continued_if_it_has_text() {
    for (prefill, length, continues) in [("{", 2, true), ("", 1, false)] {
        let history =
            json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": prefill}]);
        let request = request::<Messages>(messages(json!({"messages": history})));
        assert_eq!(request.options.continues_answer, continues);
        let conversation = conversation(request);
        assert_eq!(
            (conversation.messages.len(), conversation.continue_last),
            (length, continues)
        );
    }
}

#[test]
fn a_draft_is_completed_with_stored_items() {
    let draft =
        |body: Value| Draft::read(body.to_string().as_bytes(), &Settings::new("tiny")).unwrap();
    let first = draft(json!({"input": "One", "instructions": "Old."}));
    assert!(first.store && first.items()[0]["id"].is_string());
    assert_eq!(
        first.items()[0]["content"],
        json!([{"type": "input_text", "text": "One"}])
    );

    let body = json!({"input": [{"id": "msg_2"}], "previous_response_id": "resp_1", "instructions": "New."});
    assert_eq!(
        draft(body.clone())
            .complete(Vec::new())
            .unwrap_err()
            .status(),
        404
    );
    let mut second = draft(body);
    assert_eq!(
        (
            second.references().collect(),
            second.previous_response_id.as_deref()
        ),
        (vec!["msg_2"], Some("resp_1"))
    );
    second
        .resolve(|id| Some(json!({"type": "message", "id": id, "role": "user", "content": "Two"})));
    let (request, _) = second.complete(first.items().to_vec()).unwrap();
    assert_eq!(
        turns(&conversation(request)),
        [
            (Role::System, "New.".into()),
            (Role::User, "One".into()),
            (Role::User, "Two".into())
        ]
    );
}

#[test]
fn a_case_line_needs_no_model_and_no_messages() {
    let line = json!({"id": 7, "prompt": "x", "stop": ["a", ""], "no_stop_trim": true, "tool_choice": "none"});
    let options = tokenweir_api::chat::read_options(line).unwrap();
    assert_eq!(
        (options.stop, options.include_stop, options.max_calls),
        (vec!["a".to_owned()], true, Some(0))
    );
    let request = chat(json!({"chat_template_kwargs": {"x": 1}}));
    let conversation = tokenweir_api::chat::read_conversation(request.clone()).unwrap();
    assert_eq!(
        (
            json!(conversation.tools),
            json!(conversation.template_variables)
        ),
        (request["tools"].clone(), json!({"x": 1}))
    );
}

#[test]
fn sampling_is_laid_over_the_models_defaults() {
    let mut defaults = Sampling::default();
    (defaults.temperature, defaults.top_p, defaults.top_k) = (0.7, 0.8, 20);
    let body = json!({"temperature": 0, "top_p": null, "top_k": -1, "seed": -1, "logit_bias": {"5": -100}, "n": 2});
    let request = request::<Chat>(chat(body));
    let sampling = request.sampling(&defaults, 0);
    assert_eq!(
        (
            sampling.temperature,
            sampling.top_p,
            sampling.top_k,
            sampling.logit_bias
        ),
        (0.0, 0.8, 0, vec![(5, -100.0)])
    );
    assert_eq!(
        (sampling.seed, request.sampling(&defaults, 1).seed),
        (Some(u64::MAX), Some(0))
    );
}

#[test]
fn an_output_limit_is_lowered_to_the_room_left() {
    for (given, limit) in [
        (json!(null), 40),
        (json!(0), 0),
        (json!(5), 5),
        (json!(1e12), 40),
    ] {
        assert_eq!(
            request::<Chat>(chat(json!({"max_tokens": given}))).output_limit(60, 100),
            Ok(limit)
        );
    }
    let error = request::<Chat>(chat(json!({})))
        .output_limit(100, 100)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "prompt is too long: 100 tokens > 99 maximum"
    );
}

#[test]
fn ids_beyond_the_vocabulary_are_refused() {
    let beyond = VOCABULARY.len();
    assert_eq!(
        request::<Completions>(json!({"prompt": [beyond - 1]})).check_ids(&VOCABULARY),
        Ok(())
    );
    for (field, value) in [
        ("prompt", json!([beyond])),
        ("stop_token_ids", json!([beyond])),
        ("logit_bias", json!({beyond.to_string(): 1})),
    ] {
        let mut body = json!({"prompt": "Hi"});
        body[field] = value;
        assert_eq!(
            request::<Completions>(body)
                .check_ids(&VOCABULARY)
                .unwrap_err()
                .field(),
            Some(field)
        );
    }
}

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

    let output_limit =
        |n: u32| request::<Chat>(chat(json!({"n": n}))).output_limit(1 << 20, 1 << 21);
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

#[test]
fn chats_reasoning_object_means_what_the_other_fields_do() {
    for (reasoning, same) in [
        (
            json!({"effort": "none"}),
            json!({"reasoning_effort": "none"}),
        ),
        (
            json!({"reasoning_effort": "low"}),
            json!({"reasoning_effort": "low"}),
        ),
        (json!({"enabled": false}), json!({"thinking": false})),
        (json!({"enable": true}), json!({"thinking": true})),
        (json!(false), json!({"thinking": false})),
        (
            json!({"max_tokens": 9}),
            json!({"thinking_token_budget": 9}),
        ),
        (
            json!({"exclude": true}),
            json!({"include_reasoning": false}),
        ),
    ] {
        let read = |more| format!("{:?}", request::<Chat>(chat(more)));
        assert_eq!(read(json!({"reasoning": reasoning})), read(same));
    }
}
