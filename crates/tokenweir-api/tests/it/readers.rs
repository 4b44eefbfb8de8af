//! Good requests are read alike in every API.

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
            (Role::Tool, "[The tool failed.]".into()),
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

#[test]
fn a_failure_without_text_does_not_read_as_success() {
    for (content, is_error, expected) in [
        (Value::Null, true, "[The tool failed.]"),
        (json!("No such file"), true, "No such file"),
        (Value::Null, false, ""),
    ] {
        let result = json!({"type": "tool_result", "tool_use_id": "1", "content": content, "is_error": is_error});
        let body = messages(json!({"messages": [{"role": "user", "content": [result]}]}));
        let read = conversation(request::<Messages>(body));
        assert_eq!(turns(&read), [(Role::Tool, expected.to_owned())]);
    }
}
