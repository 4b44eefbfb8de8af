//! A request whose parts are known from earlier ones is read just as it is without them.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokenweir_api::{Chat, Messages};

use crate::memory::Memory;

#[test]
fn known_parts_change_no_request_and_no_error() {
    let (memory, mut random) = (Memory::default(), StdRng::seed_from_u64(0));
    let mut accepted = 0;
    for case in 0..3000 {
        let body = random_body(case % 2 == 0, &mut random);
        accepted += usize::from(memory.accepts_alike::<Chat>(body.as_bytes()));
        accepted += usize::from(memory.accepts_alike::<Messages>(body.as_bytes()));
    }
    assert!(accepted > 1500 && memory.hits.get() > 10_000);
}

/// Long enough to be kept, and with what a scan could take for the end of a part.
fn text(word: &str) -> String {
    format!(r#"{word}: "messages":[{{}}],\"tools":[1], \"#).repeat(3)
}

fn random_body(is_chat: bool, random: &mut StdRng) -> String {
    let (tools, entries) = if is_chat {
        chat_parts()
    } else {
        messages_parts()
    };
    let mut list = |all: &[Value], most| {
        let count = random.random_range(0..=most);
        let chosen = (0..count).map(|_| all.choose(random).unwrap().to_string());
        let chosen = Vec::from_iter(chosen);
        let comma = [",", " ,\n "].choose(random).unwrap();
        format!("[{}]", chosen.join(comma))
    };
    let mut members = vec![
        format!(r#""messages": {}"#, list(&entries, 7)),
        format!(r#""tools" :{}"#, list(&tools, 2)),
        r#""max_tokens": 1, "user": "messages""#.to_owned(),
    ];
    let oddities = [
        format!(r#""messages":{}"#, list(&entries, 3)),
        format!(r#""mess\u0061ges":{}"#, list(&entries, 3)),
        format!(r#""t\u006fols":{}"#, list(&tools, 2)),
        format!(r#""other":{{"messages":{}}}"#, list(&entries, 3)),
        format!(r#""messages":{{"a":{}, "b":1}}"#, list(&entries, 3)),
        format!(r#""long":"{}""#, "a".repeat(10_000)),
        r#""tools":null"#.to_owned(),
        r#""messages":[null]"#.to_owned(),
        r#""broken":tru"#.to_owned(),
    ];
    let oddity = oddities.choose(random).filter(|_| random.random_bool(0.3));
    members.extend(oddity.cloned());
    members.shuffle(random);
    format!("{{{}}}", members.join(","))
}

fn schema() -> Value {
    json!({"type": "object", "description": text("schema")})
}

fn chat_parts() -> (Vec<Value>, Vec<Value>) {
    let function =
        |name| json!({"function": {"name": name, "parameters": schema(), "strict": name == "b"}});
    let custom =
        json!({"type": "custom", "custom": {"name": "c", "description": text("c")}, "odd": 1});
    let call = json!({"id": "1", "function": {"name": "a", "arguments": text("call")}});
    let image = json!({"type": "image_url", "image_url": {"url": text("url")}});
    let reference = json!({"type": "tool_reference", "tool_name": "a", "note": text("note")});
    let entries = vec![
        json!({"role": "user", "content": text("question")}),
        json!({"role": "user", "content": "Short"}),
        json!({"role": "user", "content": [image]}),
        json!({"role": "assistant", "reasoning": text("thought"), "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "1", "content": text("result")}),
        json!({"role": "tool", "tool_call_id": "1", "content": [reference]}),
        json!({"role": "system", "tools": [function("a"), custom]}),
    ];
    (vec![function("a"), function("b"), custom], entries)
}

fn messages_parts() -> (Vec<Value>, Vec<Value>) {
    let tools = vec![
        json!({"name": "a", "input_schema": schema(), "defer_loading": true}),
        json!({"name": "b", "input_schema": schema(), "cache_control": {}}),
        json!({"name": "search", "type": "tool_search_tool_regex"}),
    ];
    let call = json!({"type": "tool_use", "id": "1", "name": "a", "input": {"a": text("call")}});
    let result = |content| json!({"type": "tool_result", "tool_use_id": "1", "content": content});
    let reference = json!([{"type": "tool_reference", "tool_name": "a"}]);
    let removal = json!({"type": "tool_removal", "tool": {"type": "tool_reference", "name": "b"}});
    let entries = vec![
        json!({"role": "user", "content": text("question")}),
        json!({"role": "assistant", "content": [call]}),
        json!({"role": "assistant", "content": text("answer")}),
        json!({"role": "user", "content": [result(text("result").into())]}),
        json!({"role": "user", "content": [result(reference)]}),
        json!({"role": "system", "content": [removal]}),
        json!({"role": "system", "content": text("soon gone"), "clear_at": "next_user_message"}),
        json!({"role": "system", "content": text("effort"), "output_config": {"effort": "low"}}),
    ];
    (tools, entries)
}
