//! What agents send has to render on every template, with no message lost or moved.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use tokenweir_model::ChatTemplate;

use crate::fixtures::data;
use crate::requests::conversation;

#[test]
fn the_test_templates_take_an_agents_history() {
    check_folder(&data("templates"));
}

#[test]
#[ignore = "set TOKENWEIR_TEMPLATES to a folder of .jinja files"]
fn a_folder_of_templates_takes_an_agents_history() {
    check_folder(Path::new(
        &env::var_os("TOKENWEIR_TEMPLATES").expect("TOKENWEIR_TEMPLATES names a folder"),
    ));
}

pub(crate) fn check_folder(folder: &Path) {
    let files = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = files
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "jinja")
        })
        .collect();
    assert!(!files.is_empty(), "{} has no templates", folder.display());
    let tokens = BTreeMap::from(
        [("bos_token", "<s>"), ("eos_token", "</s>")].map(|(k, v)| (k.into(), v.into())),
    );
    let mut faults = Vec::new();
    for path in files {
        let template = ChatTemplate::from_file(&path, &tokens).unwrap();
        faults.extend(first_fault(&template).map(|fault| format!("{}: {fault}", path.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Renders the history as it stands whenever the model is to speak.
fn first_fault(template: &ChatTemplate) -> Option<String> {
    let history = history();
    let mut turns = (3..=history.len()).filter(|&end| {
        history
            .get(end)
            .is_none_or(|next| next["role"] == "assistant")
    });
    turns.find_map(|end| {
        let request = conversation(&json!({"messages": history[..end], "tools": tools()}));
        let prompt = match template.render(&request) {
            Ok(prompt) => prompt,
            Err(error) => return Some(format!("after {end} messages, {error}")),
        };
        let texts = request
            .messages
            .iter()
            .filter(|message| message.calls.is_empty())
            .flat_map(|m| &m.content);
        // Some templates put the system prompt beside the last user message.
        let (leading, later): (Vec<_>, Vec<_>) = texts.partition(|text| text.starts_with("Lead"));
        let mut rest = prompt.as_str();
        let is_astray = |text: &&String| {
            rest.split_once(*text)
                .map(|(_, after)| rest = after)
                .is_none()
        };
        let lost = leading.into_iter().find(|text| !prompt.contains(*text));
        let lost = lost.or_else(|| later.into_iter().find(is_astray));
        lost.map(|text| format!("after {end} messages, {text:?} is lost or moved"))
    })
}

fn history() -> Vec<Value> {
    let say = |role, content: Value| json!({"role": role, "content": content});
    let call =
        |id, name, arguments| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let calls = |text: Value, calls: Value| json!({"role": "assistant", "content": text, "reasoning_content": "I should look.", "tool_calls": calls});
    let result =
        |id, content: Value| json!({"role": "tool", "tool_call_id": id, "content": content});
    vec![
        say("system", json!(["Lead rule one.", "Lead rule two."])),
        say("developer", json!("Lead advice.")),
        say("user", json!(["First part.", "Second part."])),
        calls(
            json!(null),
            json!([
                call("toolu_01A-b", "read", r#"{"path": "a"}"#),
                call("call_2", "clock", "")
            ]),
        ),
        result("toolu_01A-b", json!(["File head.", "File tail."])),
        result("call_2", json!("It is noon.")),
        say("system", json!("Reminder after a result.")),
        calls(
            json!("Let me write."),
            json!([call("fc_3", "read", r#"{"path": "cut of"#)]),
        ),
        result("fc_3", json!("Bad arguments.")),
        say("user", json!("Interruption.")),
        calls(json!(null), json!([call("4", "read", "[1, 2]")])),
        result("4", json!("Not an object.")),
        say("assistant", json!("All done.")),
        say("developer", json!("Advice between turns.")),
        say("user", json!("One more thing.")),
        say("user", json!("And another.")),
        say("system", json!("Reminder after the user.")),
    ]
}

fn tools() -> Value {
    let properties = json!({"path": {"type": "string"}, "limit": {"type": ["integer", "null"]}, "tags": {"type": "array"}});
    let read = json!({"name": "read", "description": "Reads.", "parameters": {"type": "object", "properties": properties}});
    json!([{"type": "function", "function": read}, {"type": "function", "function": {"name": "clock"}}])
}
