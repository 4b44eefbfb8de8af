//! `tokenweir explain`, and the routes behind the page.

use reqwest::Method;
use serde_json::{Value, json};
use tokenweir_core::{Call, Format, Output};
use tokenweir_standin::{Fault, Script, logprob};

use crate::cli::{finish, results, run};
use crate::client::{CALL, CHAT, body, events, refusal, request, with};
use crate::model::TestModel;
use crate::rig::{Rig, tokenweir};

const EXPLAIN_CHAT: &str = "/explain/chat";
const EXPLAIN_OUTPUT: &str = "/explain/output";

/// It would retitle a terminal, clear it, and write the rest of the line backwards.
const HOSTILE: &str = "a\x1b]0;title\x07\u{9b}2J\r\u{202e}b";

#[tokio::test]
async fn the_table_needs_no_colour() {
    let case = json!({"format": "qwen3", "tools": request(CHAT, json!({}))["tools"], "chunks": [
        "<think>", "Hm", ".", "</think>", "So", "\n", "<tool_call>{\"name\":", "\"weather\"", ", \"arguments\":",
        "{\"n\": None}", "}",
    ]});
    let expected = include_str!("explain_table.txt");
    assert_eq!(
        run(&["explain", "--case"], case.to_string()).await.unwrap(),
        expected
    );
}

#[tokio::test]
async fn a_call_that_is_content_for_want_of_its_tool_gets_a_hint() {
    let shown = run(
        &["explain", "--format", "pythonic"],
        "[get_tide(port='Oslo')]",
    );
    let shown = shown.await.unwrap();
    assert!(
        shown.contains("hint: the call to get_tide is content"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_case_carries_its_format_unless_the_command_names_one() {
    let toml = Format::named("qwen3").unwrap().source().to_owned();
    let case = json!({"format_toml": toml, "text": "<think>Hm.</think>So"}).to_string();
    let shown = run(&["explain", "--case"], case.clone()).await.unwrap();
    assert!(shown.contains("reasoning: Hm."), "{shown}");
    let parsed = results(&["parse", "--jsonl", "--format", "pythonic"], case).await;
    assert_eq!(parsed[0]["content"], "<think>Hm.</think>So");

    let broken = json!({"format_toml": "name =", "text": "a"}).to_string();
    let error = run(&["explain", "--case"], broken).await.unwrap_err();
    assert!(error.contains("format_toml"), "{error}");
}

#[tokio::test]
async fn colour_is_for_those_who_want_it() {
    let has_colour = async |variables: &[(&str, &str)]| {
        let mut command = tokenweir();
        command
            .args(["explain", "--format", "qwen3"])
            .env_remove("NO_COLOR")
            .env_remove("CLICOLOR_FORCE");
        finish(command.envs(variables.iter().copied()), "Hello")
            .await
            .unwrap()
            .contains('\x1b')
    };
    assert!(!has_colour(&[]).await);
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]).await);
    assert!(!has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]).await);
}

#[tokio::test]
async fn a_models_text_cannot_steer_the_terminal() {
    for command in ["explain", "parse"] {
        let shown = run(&[command, "--format", "qwen3"], HOSTILE).await.unwrap();
        assert!(shown.contains(r"a␛]0;title␇\u{9b}2J␍\u{202e}b"), "{shown}");
        assert!(
            !shown.contains(['\x1b', '\x07', '\u{9b}', '\r', '\u{202e}']),
            "{shown}"
        );
    }
    let line = run(&["explain", "--format", "qwen3", "--json"], HOSTILE)
        .await
        .unwrap();
    assert!(
        line.trim_end().chars().all(|c| c.is_ascii_graphic()),
        "{line}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(&line).unwrap()["content"],
        HOSTILE
    );
}

#[tokio::test]
async fn a_model_gives_tokens_for_text_and_text_for_ids() {
    let model = TestModel::tiny();
    let args = [
        "explain",
        model.folder.path().to_str().unwrap(),
        "--format",
        "qwen3",
        "--json",
    ];
    let ids = model.turn("Hi");
    let from_text = results(&args, "Hi<|im_end|>").await;
    assert_eq!(
        Vec::from_iter(
            from_text[0]["tokens"]
                .as_array()
                .unwrap()
                .iter()
                .map(|token| token["id"].clone())
        ),
        ids
    );

    let args = [&args[..], &["--ids"]].concat();
    assert_eq!(results(&args, json!(ids).to_string()).await, from_text);
    assert!(
        run(&args, "[99999]")
            .await
            .unwrap_err()
            .contains("99999 is beyond")
    );
    assert!(
        run(&["explain", "--format", "qwen3", "--ids"], "[1]")
            .await
            .unwrap_err()
            .contains("needs a model")
    );
}

fn streamed(more: Value) -> Value {
    with(&request(CHAT, more), json!({"stream": true}))
}

#[tokio::test]
async fn a_chat_is_explained_as_the_api_answered_it() {
    let rig = Rig::start(&[]).await;
    let output = format!("<think>\nHm</think>\n\nHello é\n{CALL} world STOP more");
    let cut = Script::new(rig.model.ids(&output)[..30].to_vec());
    for (script, more) in [
        (
            Script::new(rig.model.turn(&output)),
            json!({"logprobs": true}),
        ),
        (
            Script::new(rig.model.turn(&output)),
            json!({"stop": "STOP"}),
        ),
        (
            Script::new(rig.model.turn(&output)),
            json!({"stop_token_ids": [b'O'], "tool_choice": "none"}),
        ),
        (
            cut,
            json!({"chat_template_kwargs": {"enable_thinking": true}}),
        ),
    ] {
        rig.play(script);
        let answer = body(rig.post(CHAT, &request(CHAT, more.clone())).await, 200).await;
        let events = events(rig.post(EXPLAIN_CHAT, &streamed(more.clone())).await).await;
        let (prompt, explanation) = (&events[0], events.last().unwrap());

        let parts = prompt["parts"].as_array().unwrap();
        assert_eq!(
            String::from_iter(parts.iter().map(|part| part["text"].as_str().unwrap())),
            rig.last_prompt()
        );
        assert_eq!(
            parts[0],
            json!({"text": "<|im_start|>", "is_control": true})
        );

        let (choice, tokens) = (
            &answer["choices"][0],
            explanation["tokens"].as_array().unwrap(),
        );
        assert_eq!(
            explanation["reasoning"], choice["message"]["reasoning_content"],
            "{more}"
        );
        assert_eq!(
            explanation["content"], choice["message"]["content"],
            "{more}"
        );
        assert_eq!(
            explanation["calls"][0]["arguments"],
            choice["message"]["tool_calls"][0]["function"]["arguments"]
        );
        assert_eq!(
            explanation["finish_reason"], choice["finish_reason"],
            "{more}"
        );
        let first_logprob = more
            .get("logprobs")
            .map(|_| logprob(rig.model.ids(&output)[0]));
        assert_eq!(tokens[0]["logprob"], json!(first_logprob));

        let parsed = results(&["parse", "--jsonl"], explanation["case"].to_string()).await;
        assert_eq!(
            (&parsed[0]["content"], &explanation["case_passes"]),
            (&explanation["content"], &json!(true))
        );
    }
}

#[tokio::test]
async fn a_chat_that_breaks_off_is_explained_as_cut_off() {
    let rig = Rig::start(&[]).await;
    rig.play(Script::new(rig.model.turn("Hello world")).failing(1, Fault::Error(400, "no more")));
    let events = events(rig.post(EXPLAIN_CHAT, &streamed(json!({}))).await).await;
    assert!(
        events.iter().any(|event| event["error"].is_object()),
        "{events:?}"
    );
    let explanation = events.last().unwrap();
    assert_eq!(
        (&explanation["content"], &explanation["finish_reason"]),
        (&json!("Hello"), &json!("length"))
    );
}

#[tokio::test]
async fn every_format_tells_which_tool_a_call_lacks() {
    let rig = Rig::start(&[]).await;
    let lacking = async |format: &str, text: &str, offered: &[&str]| {
        let tool = |name| json!({"type": "function", "function": {"name": name}});
        let tools = Vec::from_iter(offered.iter().map(tool));
        let case = json!({"format": format, "text": text, "tools": tools});
        body(rig.post(EXPLAIN_OUTPUT, &case).await, 200).await["unoffered_tools"].take()
    };
    let mut output = Output::default();
    output
        .calls
        .push(Call::new("get_tide", r#"{"port": "Oslo"}"#));
    for format in Format::all().iter().filter(|format| format.has_calls()) {
        let (name, call) = (format.name(), format.write(&output));
        assert_eq!(
            lacking(name, &call, &[]).await,
            json!(["get_tide"]),
            "{name}"
        );
        assert_eq!(
            lacking(name, &call, &["f"]).await,
            json!(["get_tide"]),
            "{name}"
        );
        assert_eq!(
            lacking(name, &call, &["get_tide"]).await,
            Value::Null,
            "{name}"
        );
        let prose = r#"Use print(x), or {"name": "Ada"}."#;
        assert_eq!(lacking(name, prose, &["f"]).await, Value::Null, "{name}");
    }

    let prose = String::from_iter((0..500).map(|n| format!("Call word{n} now. ")));
    let unopened = format!("{prose}\n<function=get_tide>\n</function>");
    assert_eq!(
        lacking("qwen3_coder", &unopened, &["f"]).await,
        json!(["get_tide"])
    );
}

#[tokio::test]
async fn what_cannot_be_explained_is_refused() {
    let rig = Rig::start(&[]).await;
    let file = rig.model.folder.path().join("tokenizer.json");
    for (path, request, status, cause) in [
        (
            EXPLAIN_CHAT,
            request(CHAT, json!({})),
            400,
            "a stream of one choice",
        ),
        (
            EXPLAIN_CHAT,
            streamed(json!({"n": 2})),
            400,
            "a stream of one choice",
        ),
        (
            EXPLAIN_OUTPUT,
            json!({"format": file, "text": "a"}),
            400,
            "not a built-in format",
        ),
        (EXPLAIN_OUTPUT, json!({"format": "qwen3"}), 400, "no `text`"),
        (
            EXPLAIN_OUTPUT,
            json!({"text": "a", "finish": "never"}),
            400,
            "finish",
        ),
        (
            "/explain/output?model=other",
            json!({"text": "a"}),
            404,
            "`other` is not served",
        ),
        (
            "/explain/output?model=a&model=b",
            json!({"text": "a"}),
            400,
            "duplicate",
        ),
        (EXPLAIN_OUTPUT, json!([]), 400, "expected a map"),
        (
            EXPLAIN_OUTPUT,
            json!({"text": "a".repeat(256 << 10)}),
            413,
            "262144 bytes",
        ),
    ] {
        let message = refusal(rig.post(path, &request).await, status).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn the_page_needs_no_key_and_its_data_does() {
    let rig = Rig::start(&["--api-key", "secret"]).await;
    for path in ["/", "/page/main.js"] {
        let file = rig.get(path).await;
        assert_eq!(file.status(), 200);
        assert!(
            file.headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none';")
        );
    }
    assert_eq!(rig.get("/explain/formats").await.status(), 401);
    for path in [EXPLAIN_CHAT, EXPLAIN_OUTPUT] {
        assert_eq!(
            rig.post(path, &streamed(json!({"text": "a"})))
                .await
                .status(),
            401
        );
    }
}

#[tokio::test]
async fn the_pages_data_is_under_the_servers_guards() {
    let rig = Rig::start(&["--max-body-bytes", "1000"]).await;
    for path in [EXPLAIN_CHAT, EXPLAIN_OUTPUT] {
        let post = |text: &str| {
            rig.request(Method::POST, path)
                .json(&streamed(json!({"text": text})))
        };
        assert_eq!(post("a").send().await.unwrap().status(), 200);
        assert_eq!(
            post("a")
                .header("origin", "https://other.example")
                .send()
                .await
                .unwrap()
                .status(),
            403
        );
        assert_eq!(
            post("a")
                .header("host", "other.example")
                .send()
                .await
                .unwrap()
                .status(),
            403
        );
        assert_eq!(post(&"a".repeat(1000)).send().await.unwrap().status(), 413);
    }
}
