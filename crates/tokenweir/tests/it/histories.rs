//! Histories that need a mend, a deferred tool or truncation, through the whole server.

use serde_json::{Value, json};

use crate::client::{CALL, CHAT, MESSAGES, RESPONSES, body, request};
use crate::rig::Rig;

#[tokio::test]
async fn mends_are_counted_and_shown_to_the_page() {
    let rig = Rig::start(&[]).await;
    let call = |id| json!({"id": id, "function": {"name": "weather", "arguments": "{}"}});
    let result =
        |id| json!({"role": "tool", "tool_call_id": id, "content": format!("Result {id}")});
    let calls = json!({"role": "assistant", "tool_calls": [call("a"), call("b")]});
    let history = json!({"messages": [calls, result("b"), result("a")], "stream": true});
    let response = rig.post("/explain/chat", &request(CHAT, history)).await;
    let events = response.text().await.unwrap();
    assert!(events.contains(r#""mends":["results_ordered"]"#));
    let prompt = rig.last_prompt();
    assert!(prompt.find("Result a").unwrap() < prompt.find("Result b").unwrap());
    let counted = r#"history_mends_total{kind="results_ordered"}"#;
    assert_eq!(rig.metric(counted).await, Some(1.0));
}

#[tokio::test]
async fn loading_a_deferred_tool_extends_the_prompt_and_lets_it_be_forced() {
    let rig = Rig::start(&[]).await;
    let mut asked = request(MESSAGES, json!({}));
    asked["tools"][0]["defer_loading"] = true.into();
    let tools = asked["tools"].as_array_mut().unwrap();
    tools.push(json!({"name": "search", "input_schema": {"type": "object"}}));
    rig.say("<tool_call>\n{\"name\": \"search\", \"arguments\": {}}\n</tool_call>");
    let first = body(rig.post(MESSAGES, &asked).await, 200).await;
    let first_prompt = rig.last_prompt();
    assert!(!first_prompt.contains("weather"));

    let found = json!([{"type": "tool_reference", "tool_name": "weather"}]);
    let result =
        json!({"type": "tool_result", "tool_use_id": first["content"][0]["id"], "content": found});
    asked["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": first["content"]}),
        json!({"role": "user", "content": [result]}),
    ]);
    asked["tool_choice"] = json!({"type": "tool", "name": "weather"});
    rig.say(CALL);
    let second = body(rig.post(MESSAGES, &asked).await, 200).await;
    let prompt = rig.last_prompt();
    let added = prompt.strip_prefix(&first_prompt).unwrap();
    assert!(added.contains("Tells the weather in a city."));
    assert_eq!(second["content"][0]["input"], json!({"city": "Oslo"}));
}

#[tokio::test]
async fn a_long_history_is_truncated_only_if_the_request_allows() {
    let rig = Rig::start(&["--context-length", "2000"]).await;
    let turn = |n: usize| {
        let role = ["user", "assistant"][n % 2];
        json!({"role": role, "content": format!("Turn {n}. {}", "-".repeat(100))})
    };
    let mut asked =
        json!({"instructions": "Be brief.", "input": Value::from_iter((0..41).map(turn))});
    body(rig.post(RESPONSES, &asked).await, 400).await;

    asked["truncation"] = "auto".into();
    let response = body(rig.post(RESPONSES, &asked).await, 200).await;
    assert_eq!(response["truncation"], "auto");
    assert!(response["usage"]["input_tokens"].as_u64().unwrap() <= 1750);
    let prompt = rig.last_prompt();
    assert!(prompt.contains("Be brief.") && prompt.contains("Turn 35."));
    assert!(!prompt.contains("Turn 2."));
}
