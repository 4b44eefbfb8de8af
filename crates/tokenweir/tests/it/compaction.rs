//! `/v1/responses/compact`, and the item that it returns.

use serde_json::{Value, json};

use crate::client::*;
use crate::rig::Rig;

const COMPACT: &str = "/v1/responses/compact";

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

#[tokio::test]
async fn the_summary_takes_the_historys_place_on_a_server_with_no_store() {
    let (rig, storeless) = tokio::join!(Rig::start(&[]), Rig::start(&["--store", "none"]));
    let found = json!({"type": "tool_search_output", "call_id": "c1", "tools": [
        {"type": "function", "name": "book_room", "description": "Books a room."}]});
    let search = json!({"type": "tool_search_call", "call_id": "c1", "arguments": {}});
    let input = json!([
        said("developer", "Be brief."),
        said("user", "A long story"),
        search,
        found
    ]);
    let first = request(RESPONSES, json!({"input": input}));
    let first = body(rig.post(RESPONSES, &first).await, 200).await;
    let first_prompt = rig.last_prompt();

    rig.say("<think>\nHm.\n</think>\n\nA room is wanted.<|im_start|>");
    let more = json!({"model": "tiny", "input": [], "previous_response_id": first["id"]});
    let mut compacted = body(rig.post(COMPACT, &request(RESPONSES, more)).await, 200).await;
    assert_eq!(compacted["object"], "response.compaction");
    assert!(rig.last_prompt().starts_with(&first_prompt));
    assert!(rig.last_prompt().contains("Summarize the conversation"));
    let asked = rig.last_exchange().asked;
    assert_eq!(compacted["usage"]["input_tokens"], asked.prompt.len());

    let mut input = compacted["output"].take();
    input.as_array_mut().unwrap().push(said("user", "Go on."));
    body(
        storeless.post(RESPONSES, &json!({"input": input})).await,
        200,
    )
    .await;
    let prompt = storeless.last_prompt();
    for kept in ["Be brief.", "Books a room.", "A room is wanted.", "Go on."] {
        assert!(prompt.contains(kept), "{kept} is not in {prompt}");
    }
    assert!(!prompt.contains("A long story") && !prompt.contains("Hm."));
}

#[tokio::test]
async fn a_summary_that_would_lose_the_history_is_an_error() {
    let rig = Rig::start(&[]).await;
    let asking = request(RESPONSES, json!({"model": "tiny"}));
    for (output, more, status, cause) in [
        ("Hello", json!({"model": null}), 400, "model: "),
        ("Hello", json!({"stream": true}), 400, "stream: "),
        ("Hello", json!({"input": []}), 400, "input: "),
        ("Hello", json!({"max_output_tokens": 1}), 400, "cut off"),
        (CALL, json!({}), 502, "no summary"),
    ] {
        rig.say(output);
        let message = refusal(rig.post(COMPACT, &with(&asking, more)).await, status).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn another_servers_compaction_becomes_a_note() {
    let rig = Rig::start(&[]).await;
    let foreign = json!({"type": "compaction", "encrypted_content": "gAAAAB"});
    body(rig.post(RESPONSES, &json!({"input": [foreign]})).await, 200).await;
    assert!(rig.last_prompt().contains("[compaction omitted]"));
}
