//! `parse`, `render`, `inspect`, `formats`, and what the command line says when it cannot go on.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::client::{CALL, CHAT, request};
use crate::model::{TEMPLATE, TestModel};
use crate::rig::tokenweir;

/// Standard output if the command succeeds, and standard error if not.
pub(crate) async fn finish(
    command: &mut Command,
    input: impl AsRef<[u8]>,
) -> Result<String, String> {
    let mut process = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _may_have_ended = process
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_ref())
        .await;
    let output = process.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

pub(crate) async fn run(args: &[&str], input: impl AsRef<[u8]>) -> Result<String, String> {
    finish(tokenweir().args(args), input).await
}

pub(crate) async fn results(args: &[&str], input: impl AsRef<[u8]>) -> Vec<Value> {
    run(args, input)
        .await
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn save(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

#[tokio::test]
async fn parse_shows_an_output_however_it_was_saved() {
    let output = format!("<think>\nHm.\n</think>\n\nOne\nTwo\n{CALL}\n");
    let expected = "reasoning:\n  Hm.\ncontent:\n  One\n  Two\ncall to weather (complete):\n  {\"city\": \"Oslo\"}\n\
                    finish_reason: tool_calls\n";
    for saved in [format!("\u{feff}{}", output.replace('\n', "\r\n")), output] {
        assert_eq!(
            run(&["parse", "--format", "qwen3"], saved).await.unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn parse_takes_tools_a_prompt_and_an_ending() {
    let folder = TempDir::new().unwrap();
    let tools = save(
        &folder,
        "tools.json",
        &request(CHAT, json!({}))["tools"].to_string(),
    );
    let mut command = tokenweir();
    command.args([
        "parse", "--tools", &tools, "--prompt", "<think>", "--finish", "length",
    ]);
    let output = r#"Hm.</think>{"name": "weather", "arguments": {}}"#;
    let shown = finish(command.env("TOKENWEIR_FORMAT", "qwen3"), output)
        .await
        .unwrap();
    assert_eq!(
        shown,
        "reasoning:\n  Hm.\ncall to weather (complete):\n  {}\nfinish_reason: length\n"
    );
}

#[tokio::test]
async fn parse_finds_the_format_from_a_model() {
    let model = TestModel::tiny();
    let shown = run(&["parse", model.folder.path().to_str().unwrap()], CALL)
        .await
        .unwrap();
    assert!(shown.starts_with("call to weather"), "{shown}");
}

#[tokio::test]
async fn what_inspect_prints_loads_again_and_reads_the_same() {
    let (folder, tools) = (TempDir::new().unwrap(), &request(CHAT, json!({}))["tools"]);
    for (marker, name) in [("tool_call", "hermes"), ("use", "inferred")] {
        let template = save(
            &folder,
            "chat.jinja",
            &TEMPLATE
                .replace("tool_call>", &format!("{marker}>"))
                .replace("<think>", ""),
        );
        let printed = run(&["inspect", &template], "").await.unwrap();
        assert!(
            printed.starts_with(&format!("# Format:    {name} (")),
            "{printed}"
        );
        let format = save(&folder, "format.toml", &printed);
        let case =
            json!({"text": format!("Wait.{}", CALL.replace("tool_call", marker)), "tools": tools})
                .to_string();
        for source in [&[template.as_str()][..], &["--format", &format]] {
            let result = &results(&[&["parse", "--jsonl"], source].concat(), &case).await[0];
            assert_eq!(result["content"], "Wait.");
            assert_eq!(
                result["tool_calls"][0]["function"]["arguments"],
                r#"{"city": "Oslo"}"#
            );
        }
    }
}

#[tokio::test]
async fn formats_lists_names_with_their_aliases() {
    let listed = run(&["formats"], "").await.unwrap();
    assert_eq!(
        listed.lines().count(),
        1 + tokenweir_core::Format::all().len()
    );
    assert!(
        listed
            .lines()
            .any(|line| line.starts_with("harmony ") && line.contains("gpt-oss")),
        "{listed}"
    );
}

#[tokio::test]
async fn the_parser_flags_make_up_a_format() {
    let flags = [
        "parse",
        "--tool-call-parser",
        "qwen25",
        "--reasoning-parser",
        "deepseek_r1",
    ];
    let shown = run(&flags, format!("<think>Hm.</think>{CALL}"))
        .await
        .unwrap();
    assert!(
        shown.starts_with("reasoning:\n  Hm.\ncall to weather"),
        "{shown}"
    );
    assert!(
        run(&["parse", "--reasoning-parser", "r2"], "")
            .await
            .unwrap_err()
            .contains("--reasoning-parser: `r2`")
    );
}

#[tokio::test]
async fn a_bad_line_gets_its_error_and_the_rest_go_on() {
    let tools = &request(CHAT, json!({}))["tools"];
    let lines = [
        json!({"id": 1, "chunks": [&CALL[..5], &CALL[5..]], "tools": tools, "unknown": 1})
            .to_string()
            .into_bytes(),
        b" ".into(),
        b"{\"id\": \xff".into(),
        br#"{"id": "a", "format": "nonsense", "text": ""}"#.into(),
        br#"{"id": "b", "text": "", "finish": "maybe"}"#.into(),
        br#"{"id": "c"}"#.into(),
        br#"{"id": "d", "format": "jamba", "text": " One. Two.", "stop": ".", "finish": null}"#
            .into(),
    ];
    let input = ["\u{feff}".into(), lines.join(&b"\r\n"[..])].concat();
    let results = results(&["parse", "--jsonl", "--format", "hermes"], input).await;
    assert_eq!(
        json!(Vec::from_iter(results.iter().map(|result| &result["id"]))),
        json!([1, null, "a", "b", "c", "d"])
    );
    assert_eq!(
        results[0]["tool_calls"][0]["function"],
        json!({"name": "weather", "arguments": r#"{"city": "Oslo"}"#})
    );
    for (result, cause) in results[1..5]
        .iter()
        .zip(["line 3", "nonsense", "finish", "chunks"])
    {
        assert!(
            result["error"].as_str().unwrap().contains(cause),
            "{result}"
        );
    }
    assert_eq!(
        [&results[5]["content"], &results[5]["finish_reason"]],
        ["One", "stop"]
    );
}

#[tokio::test]
async fn render_takes_a_model_a_template_or_cases() {
    let (model, folder) = (TestModel::tiny(), TempDir::new().unwrap());
    let template = save(
        &folder,
        "t.jinja",
        "{{ bos_token }}{{ strftime_now('%Y') }} {{ messages[0].content }}",
    );
    let request = json!({"messages": [{"role": "user", "content": "Hi"}]});
    let rendered = run(
        &["render", model.folder.path().to_str().unwrap()],
        request.to_string(),
    )
    .await
    .unwrap();
    assert_eq!(
        rendered,
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    );
    assert!(
        run(&["render", &template], request.to_string())
            .await
            .unwrap()
            .ends_with(" Hi")
    );

    let case = |bos, now| json!({"id": bos, "template": template, "special_tokens": {"bos_token": bos}, "request": request, "now": now});
    let cases = [
        case("<a>", "2001-02-03T04:05:06"),
        case("<b>", "2002-02-03T04:05:06Z"),
        case("<c>", "soon"),
    ];
    let results = results(
        &["render", "--jsonl"],
        cases.map(|case| case.to_string()).join("\n"),
    )
    .await;
    assert_eq!(
        results[..2],
        [
            json!({"id": "<a>", "prompt": "<a>2001 Hi"}),
            json!({"id": "<b>", "prompt": "<b>2002 Hi"})
        ]
    );
    assert!(results[2]["error"].as_str().unwrap().starts_with("now"));
}

#[tokio::test]
async fn errors_name_their_cause() {
    let (model, taken) = (TestModel::tiny(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (folder, port) = (
        model.folder.path().to_str().unwrap(),
        taken.local_addr().unwrap().port().to_string(),
    );
    let bad_format = save(&model.folder, "bad.toml", "name = \"x\"\nreasoning = 3\n");
    for (args, cause) in [
        (&["parse"][..], "name a model"),
        (&["parse", "--format", "qwen33"], "qwen33"),
        (&["parse", "qwen3"], "use --format qwen3"),
        (&["inspect", &bad_format], "use --format"),
        (&["parse", "--format", "\x1b[2J"], "␛[2J"),
        (&["parse", "--format", &bad_format], "line 2"),
        (
            &["render", "--chat-template", "missing.jinja"],
            "missing.jinja",
        ),
        (&["render", folder], "not a JSON request"),
        (&["serve", folder, "--port", &port], "cannot listen"),
        (&["serve", folder, "--engine", "ollama=x"], "--engine"),
        (&["serve", folder, "--api-key", ""], "--api-key"),
        (&["serve", folder, "--api-key", " "], "--api-key"),
        (
            &["serve", folder, "--client-timeout", "0"],
            "--client-timeout",
        ),
        (
            &["serve", folder, "--default-chat-template-kwargs", "[]"],
            "--default-chat-template-kwargs",
        ),
    ] {
        let error = run(args, "").await.unwrap_err();
        assert!(error.contains(cause), "{args:?}: {error}");
    }
}

#[tokio::test]
async fn help_hides_keys_and_completions_know_the_flags() {
    let help = finish(
        tokenweir()
            .args(["serve", "--help"])
            .env("TOKENWEIR_API_KEY", "hunter2"),
        "",
    )
    .await
    .unwrap();
    assert!(help.contains("TOKENWEIR_API_KEY") && !help.contains("hunter2"));
    assert!(
        run(&["completions", "bash"], "")
            .await
            .unwrap()
            .contains("--served-model-name")
    );
}
