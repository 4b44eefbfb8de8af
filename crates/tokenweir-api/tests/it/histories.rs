//! Whatever an agent's history holds is read, and tools come and go with it.

use serde_json::{Value, json};
use tokenweir_api::responses::Draft;
use tokenweir_api::{Api, Chat, Messages, Request, ResponseFormat, Responses, Settings};
use tokenweir_core::Finish;
use tokenweir_types::Effort;

use crate::client::text;
use crate::harness::{call, chat, messages, read, responses, run};
use crate::readers::conversation;

fn request<A: Api>(body: Value) -> Request {
    read::<A>(&body).unwrap().0
}

fn names(tools: &[Value]) -> Vec<&str> {
    let names = tools.iter().map(|tool| text(&tool["function"]["name"]));
    names.collect()
}

/// A line for each message: its role, its text, its calls and the tools that it adds.
fn transcript(request: &Request) -> Vec<String> {
    let messages = conversation(request.clone()).messages.into_iter();
    let lines = messages.map(|message| {
        let mut line = format!("{}: {}", message.role.as_str(), message.content.join("|"));
        for call in &message.calls {
            line += &format!(" {}#{}{}", call.name, call.id, call.arguments);
        }
        line.extend(message.call_id.iter().map(|id| format!(" #{id}")));
        line.extend(names(&message.tools).iter().map(|name| format!(" +{name}")));
        line
    });
    lines.collect()
}

/// The tools at the top of the prompt, and those that the decoder knows.
fn tools(request: &Request) -> [String; 2] {
    let known = request.options.tools.iter().map(|tool| tool.name.as_str());
    let listed = conversation(request.clone()).tools;
    [names(&listed).join(" "), Vec::from_iter(known).join(" ")]
}

fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

#[test]
fn lone_surrogates_become_replacement_characters() {
    let cases: [(&[u8], &str); 5] = [
        (br"a\ud83c b", "a\u{fffd} b"),
        (
            br"\udf89\ud83c\ud83c\udf89\uD83C",
            "\u{fffd}\u{fffd}🎉\u{fffd}",
        ),
        (br"\\ud83c \ud83c\n", "\\ud83c \u{fffd}\n"),
        (b"\xed\xa0\xbc \xed\x95\x9c", "\u{fffd} 한"),
        (br"\ud83c\u0041", "\u{fffd}A"),
    ];
    for (given, expected) in cases {
        let body = [br#"{"input": ""#, given, br#""}"#].concat();
        let (request, _) = Responses::read(&body, &Settings::new("m")).unwrap();
        assert_eq!(transcript(&request), [format!("user: {expected}")]);
    }
}

#[test]
fn every_part_is_text_or_a_note_in_every_api_and_role() {
    let plain = json!({"type": "text", "text": "Nine."});
    let blob = "QUJD".repeat(100);
    let cases = json!([
        [{"type": "image", "source": {"type": "base64", "data": blob}}, "[image omitted]"],
        [{"type": "input_image", "file_id": "f"}, "[image omitted]"],
        [{"type": "input_audio", "input_audio": {"data": blob}}, "[audio omitted]"],
        [{"type": "video_url", "video_url": {}}, "[video omitted]"],
        [{"type": "document", "title": "Memo", "source": {"type": "text", "data": "Nine."}}, "title: Memo\nNine."],
        [{"type": "document", "source": {"type": "content", "content": [plain, plain]}}, "Nine.\nNine."],
        [{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": blob}}, "[file omitted]"],
        [{"type": "search_result", "title": "T", "source": "S", "content": [plain]}, "title: T\nsource: S\nNine."],
        [{"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,TmluZS4="}, "filename: a.txt\nNine."],
        [{"type": "file", "file": {"file_id": "f"}}, "[file omitted]"],
        [{"type": "hologram", "data": blob, "depth": 3}, "[hologram: {\"data\":\"[data omitted]\",\"depth\":3}]"],
        [{"type": "hologram", "data": "a ".repeat(600)}, "[hologram omitted]"],
        [{"type": "aside", "text": "Nine."}, "[aside]\nNine."],
    ]);
    for case in cases.as_array().unwrap() {
        for role in ["user", "assistant", "system"] {
            let history = json!([{"role": role, "content": [case[0]]}, user(json!("Go"))]);
            let expected = [format!("{role}: {}", text(&case[1])), "user: Go".to_owned()];
            for request in [
                request::<Chat>(chat(json!({"messages": history}))),
                request::<Responses>(responses(json!({"input": history}))),
                request::<Messages>(messages(json!({"messages": history}))),
            ] {
                assert_eq!(transcript(&request), expected);
            }
        }
    }
}

#[test]
fn a_providers_tools_become_calls_and_results_in_messages() {
    let found = json!([{"type": "web_search_result", "url": "u", "encrypted_content": "x"}]);
    let history = json!([user(json!("Go")), {"role": "assistant", "content": [
        {"type": "text", "text": "Looking."},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
        {"type": "mcp_tool_use", "id": "m", "name": "add", "server_name": "sums", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "m", "content": [{"type": "text", "text": "3"}]},
        {"type": "text", "text": "Found."},
    ]}, user(json!("Thanks"))]);
    assert_eq!(
        transcript(&request::<Messages>(messages(json!({"messages": history})))),
        [
            "user: Go",
            r#"assistant: Looking. web_search#s{"query":"q"}"#,
            r#"tool: [{"type":"web_search_result","url":"u"}] #s"#,
            "assistant:  add#m{}",
            "tool: 3 #m",
            "assistant: Found.",
            "user: Thanks",
        ]
    );
}

#[test]
fn hosted_and_unknown_items_reach_the_model_in_responses() {
    let input = json!([
        {"type": "agent_message", "author": "/lead", "recipient": "/w", "content": [
            {"type": "input_text", "text": "Task:"},
            {"type": "encrypted_content", "encrypted_content": "Count them."},
            {"type": "encrypted_content", "encrypted_content": "gAAA".repeat(50)},
        ]},
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "add", "arguments": "{}", "server_label": "s", "output": "3"},
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "a"}]},
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "current_time_reminder", "current_time": "noon"},
    ]);
    assert_eq!(
        transcript(&request::<Responses>(responses(json!({"input": input})))),
        [
            "user: [Message from /lead]|Task:|Count them.|[encrypted content omitted]",
            r#"assistant:  web_search#hosted_1{"action":{"query":"q"}}"#,
            "tool: completed #hosted_1",
            "assistant:  add#hosted_3{}",
            "tool: 3 #hosted_3",
            r#"assistant:  shell#s{"action":{"commands":["ls"]}}"#,
            r#"tool: [{"stdout":"a"}] #s"#,
            "user: [compaction omitted]",
            r#"user: [current_time_reminder: {"current_time":"noon"}]"#,
        ]
    );
}

#[test]
fn a_hosted_call_does_not_part_a_clients_call_from_its_result() {
    let input = json!([
        {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
        {"type": "web_search_call", "status": "completed"},
        {"type": "function_call", "call_id": "b", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "A"},
        {"type": "function_call_output", "call_id": "b", "output": "B"},
    ]);
    assert_eq!(
        transcript(&request::<Responses>(responses(json!({"input": input})))),
        [
            "assistant:  web_search#hosted_1{}",
            "tool: completed #hosted_1",
            "assistant:  read#a{} read#b{}",
            "tool: A #a",
            "tool: B #b",
        ]
    );

    let history = json!([
        {"role": "assistant", "content": [
            {"type": "tool_use", "id": "a", "name": "read", "input": {}},
            {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": "w", "content": "W"},
            {"type": "text", "text": "Found."},
        ]},
        user(json!([{"type": "tool_result", "tool_use_id": "a", "content": "A"}])),
    ]);
    assert_eq!(
        transcript(&request::<Messages>(messages(json!({"messages": history})))),
        [
            "assistant:  web_search#w{}",
            "tool: W #w",
            "assistant: Found. read#a{}",
            "tool: A #a"
        ]
    );
}

#[test]
fn odd_shapes_in_a_history_do_not_end_the_conversation() {
    let history = json!([
        {"role": "assistant", "content": "Hi", "function_call": "", "audio": [], "tools": ["search"]},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "file", "file": "report.pdf"}]},
    ]);
    assert_eq!(
        transcript(&request::<Chat>(chat(json!({"messages": history})))),
        ["assistant: Hi", "tool: [file omitted] #a"]
    );
}

#[test]
fn tool_choice_holds_for_functions() {
    let body =
        chat(json!({"tools": null, "functions": [{"name": "f"}], "tool_choice": "required"}));
    assert!(request::<Chat>(body).constraint.tool_choice.forces_call());
}

fn deferring(history: Value, more_tools: &[Value]) -> Value {
    let tool = |name, defers| json!({"name": name, "input_schema": {}, "defer_loading": defers});
    let own = [tool("search", false), tool("a", true), tool("b", true)];
    messages(json!({"messages": history, "tools": ([own.as_slice(), more_tools].concat())}))
}

#[test]
fn a_deferred_tool_is_shown_where_it_is_loaded_and_known_from_then_on() {
    let ask = user(json!("Go"));
    let before = request::<Messages>(deferring(json!([ask]), &[]));
    assert_eq!(tools(&before), ["search", "search"]);

    let reference = |name| json!({"type": "tool_reference", "tool_name": name});
    let found = json!([reference("a"), reference("a"), reference("z")]);
    let result = user(json!([{"type": "tool_result", "tool_use_id": "t", "content": found}]));
    let after = request::<Messages>(deferring(json!([ask, result]), &[]));
    assert_eq!(tools(&after), ["search", "search a"]);
    assert_eq!(
        transcript(&after)[1],
        "tool: [The tool a is available.]|[The tool z is not available.] #t +a"
    );

    let change = |kind, tool| json!({"type": kind, "tool": tool});
    let named = |name| json!({"type": "tool_reference", "name": name});
    let defined =
        json!({"type": "tool_definition", "definition": {"name": "c", "input_schema": {}}});
    let changes = json!({"role": "system", "content": [
        change("tool_addition", named("b")), change("tool_addition", defined), change("tool_removal", named("search")),
    ]});
    let changed = request::<Messages>(deferring(json!([ask, changes]), &[]));
    assert_eq!(tools(&changed), ["search", "b c"]);
    assert_eq!(
        transcript(&changed)[1],
        "system: [The tool search is no longer available.] +b +c"
    );
}

#[test]
fn deferred_tools_are_listed_if_only_a_provider_could_find_them() {
    let search =
        json!({"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"});
    let request = request::<Messages>(deferring(json!([user(json!("Go"))]), &[search]));
    assert_eq!(tools(&request), ["search a b", "search a b"]);
}

#[test]
fn items_add_tools_and_update_settings() {
    let function = |name| json!({"type": "function", "name": name, "parameters": {}});
    let namespace =
        |name, tool| json!({"type": "namespace", "name": name, "tools": [function(tool)]});
    let earlier = vec![
        json!({"type": "additional_tools", "role": "developer", "tools": [namespace("functions", "read")]}),
        json!({"type": "message", "role": "user", "content": "Go"}),
        json!({"type": "tool_search_call", "call_id": "s", "arguments": {"query": "q"}}),
        json!({"type": "tool_search_output", "call_id": "s", "tools": [namespace("cal", "book")]}),
    ];
    let update = json!({
        "type": "configuration_update", "reasoning": {"effort": "high"}, "text": {"format": {"type": "json_object"}},
        "tools": {"add": [{"definition": function("late")}], "remove": [{"type": "function", "name": "f"}]},
    });
    let choice = json!({"type": "function", "namespace": "cal", "name": "book"});
    let body = responses(
        json!({"input": [update], "tool_choice": choice, "reasoning": {"effort": "low"}}),
    );
    let draft = Draft::read(body.to_string().as_bytes(), &Settings::new("m")).unwrap();
    let (request, _) = draft.complete(earlier).unwrap();
    assert_eq!(tools(&request), ["f read", "read cal__book late"]);
    assert_eq!(
        transcript(&request),
        [
            "user: Go",
            r#"assistant:  tool_search#s{"query":"q"}"#,
            "tool:  #s +cal__book",
            "developer: [The tool f is no longer available.] +late",
        ]
    );
    assert_eq!(
        request.constraint.response_format,
        ResponseFormat::JsonObject
    );
    assert_eq!(conversation(request).effort, Some(Effort::High));
}

#[test]
fn an_update_can_replace_all_tools() {
    let entry = json!({"definition": {"type": "custom", "name": "patch"}});
    let update = json!({"type": "configuration_update", "tools": {"replace": [entry]}});
    let body = responses(json!({"input": [user(json!("Go")), update]}));
    assert_eq!(tools(&request::<Responses>(body.clone())), ["f", "patch"]);
    let output = call("patch", r#"{"input": "x"}"#);
    let reply = run::<Responses>(&body, false, &output, Finish::Stop).body();
    assert_eq!(reply["output"][0]["type"], "custom_tool_call");
}

#[test]
fn a_system_message_adds_tools_in_chat() {
    let adding = |name| json!({"role": "system", "tools": [{"type": "function", "function": {"name": name}}]});
    let history = json!([adding("first"), user(json!("Go")), adding("later")]);
    let request = request::<Chat>(chat(json!({"messages": history})));
    assert_eq!(tools(&request), ["f first", "f first later"]);
    assert_eq!(transcript(&request), ["user: Go", "system:  +later"]);
}

#[test]
fn a_system_message_can_be_fleeting_or_set_the_effort() {
    let fleeting =
        |text| json!({"role": "system", "content": text, "clear_at": "next_user_message"});
    let effort = json!({"role": "system", "output_config": {"effort": "max"}});
    let history = json!([
        user(json!("A")),
        fleeting("Old"),
        user(json!("B")),
        fleeting("New"),
        effort
    ]);
    let request = request::<Messages>(messages(json!({"messages": history})));
    assert_eq!(transcript(&request), ["user: A", "user: B", "system: New"]);
    assert_eq!(conversation(request).effort, Some(Effort::Max));
}

#[test]
fn a_last_message_of_only_thinking_is_continued() {
    let thinking =
        json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "Six"}]});
    let body = messages(json!({"messages": [user(json!("Go")), thinking]}));
    let conversation = conversation(request::<Messages>(body));
    assert!(conversation.continue_last);
    assert_eq!(conversation.messages[1].reasoning.as_deref(), Some("Six"));
}

/// The strings at this place in each chunk's delta, joined.
fn streamed(body: &Value, output: &str, place: &str) -> String {
    let events = run::<Chat>(body, true, output, Finish::Stop).events();
    let pointer = format!("/choices/0/{place}");
    let pieces = events
        .iter()
        .filter_map(|chunk| chunk.pointer(&pointer)?.as_str());
    pieces.collect()
}

#[test]
fn a_custom_tool_is_called_with_raw_text_in_chat() {
    let format = json!({"type": "grammar", "grammar": {"syntax": "regex", "definition": "a+"}});
    let past = json!({"id": "c", "type": "custom", "custom": {"name": "patch", "input": "aa"}});
    let body = chat(json!({
        "tools": [{"type": "custom", "custom": {"name": "patch", "format": format}}],
        "tool_choice": {"type": "custom", "custom": {"name": "patch"}},
        "messages": [{"role": "assistant", "tool_calls": [past]}],
    }));
    let request = request::<Chat>(body.clone());
    assert_eq!(
        transcript(&request),
        [r#"assistant:  patch#c{"input":"aa"}"#]
    );
    assert!(conversation(request).tools[0].to_string().contains("a+"));

    let output = call("patch", r#"{"input": "a\nb"}"#);
    let reply = run::<Chat>(&body, false, &output, Finish::Stop).body();
    let made = &reply["choices"][0]["message"]["tool_calls"][0];
    assert_eq!(made["type"], "custom");
    assert_eq!(made["custom"], json!({"name": "patch", "input": "a\nb"}));
    assert_eq!(
        streamed(&body, &output, "delta/tool_calls/0/custom/input"),
        "a\nb"
    );
}

#[test]
fn functions_get_a_function_call() {
    let body = json!({"functions": [{"name": "f"}], "function_call": "auto", "messages": [
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "3"},
    ]});
    assert_eq!(
        transcript(&request::<Chat>(body.clone())),
        ["assistant:  f#{}", "tool: 3"]
    );

    let output = call("f", r#"{"a": 1}"#).repeat(2);
    let reply = run::<Chat>(&body, false, &output, Finish::Stop).body();
    let expected = json!({"role": "assistant", "content": null, "function_call": {"name": "f", "arguments": r#"{"a": 1}"#}});
    assert_eq!(reply["choices"][0]["message"], expected);
    assert_eq!(reply["choices"][0]["finish_reason"], "function_call");
    assert_eq!(
        streamed(&body, &output, "delta/function_call/arguments"),
        r#"{"a": 1}"#
    );
    assert_eq!(streamed(&body, &output, "finish_reason"), "function_call");
}

#[test]
fn a_history_that_would_grow_without_bound_is_refused() {
    let arguments = format!(r#"{{"a": [{}0]}}"#, "0,".repeat(1_100_000));
    let past = json!({"function": {"name": "f", "arguments": arguments}});
    let body = chat(json!({"messages": [{"role": "assistant", "tool_calls": [past, past]}]}));
    let error = read::<Chat>(&body).unwrap_err().to_string();
    assert!(error.contains("in the arguments of calls"), "{error}");

    let members = (0..1000).map(|n| json!({"type": "function", "name": format!("t{n}")}));
    let all = json!({"type": "namespace", "name": "n", "tools": Value::from_iter(members)});
    let update = json!({"type": "configuration_update", "tools": {"add": [{"reference": {"type": "namespace", "name": "n"}}]}});
    let body = responses(json!({"tools": [all], "input": vec![update; 51]}));
    let error = read::<Responses>(&body).unwrap_err().to_string();
    assert!(error.contains("additions and removals"), "{error}");
}

#[test]
fn a_draft_is_not_completed_without_the_conversation_that_it_names() {
    let body = br#"{"input": "Hi", "conversation": "conv_1"}"#;
    let draft = Draft::read(body, &Settings::new("m")).unwrap();
    let error = draft.complete(Vec::new()).err().unwrap();
    assert_eq!((error.status(), error.field()), (400, Some("conversation")));
}
