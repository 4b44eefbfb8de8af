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

#[tokio::test]
async fn the_fields_for_answers_neither_cut_nor_bend_a_summary() {
    let rig = Rig::start(&[]).await;
    rig.say("One.\n\nTwo.");
    let plain = request(RESPONSES, json!({"model": "tiny"}));
    let item = async |response| body(response, 200).await["output"][0]["encrypted_content"].take();
    let sent = || {
        serde_json::from_slice::<Value>(&rig.last_exchange().body).unwrap()["sampling_params"]
            .take()
    };
    let (summary, sampling) = (item(rig.post(COMPACT, &plain).await).await, sent());
    assert!(summary.is_string() && sampling.is_object());
    let fields = json!({"stop": "\n\n", "stop_token_ids": [46], "guided_choice": ["a"], "bad_words": ["Two"],
        "structured_outputs": {"regex": "a"}, "ignore_eos": true, "allowed_token_ids": [97]});
    for (name, value) in fields.as_object().unwrap() {
        let response = rig.post(COMPACT, &with(&plain, json!({name: value}))).await;
        assert_eq!(response.headers()["x-tokenweir-ignored-fields"], name);
        assert_eq!(
            (item(response).await, sent()),
            (summary.clone(), sampling.clone())
        );
    }
}

impl Rig {
    async fn compact(&self, summary: &str, input: &[Value]) -> Vec<Value> {
        self.say(summary);
        let asked = json!({"model": "tiny", "input": input});
        let output = body(self.post(COMPACT, &asked).await, 200).await["output"].take();
        serde_json::from_value(output).unwrap()
    }

    /// The words in capitals that the model gets to see, in their order.
    async fn shown_of(&self, input: &[&[Value]]) -> String {
        body(
            self.post(RESPONSES, &json!({"input": input.concat()}))
                .await,
            200,
        )
        .await;
        let prompt = self.last_prompt();
        let words = prompt.split(|c: char| !c.is_ascii_uppercase());
        Vec::from_iter(words.filter(|word| word.len() > 2)).join(" ")
    }
}

#[tokio::test]
async fn a_summary_replaces_what_it_was_made_from_and_nothing_else() {
    let rig = Rig::start(&[]).await;
    let old = [
        said("developer", "RULE"),
        said("user", "ASK"),
        said("assistant", "REPLY"),
    ];
    let newer = [said("user", "MORE"), said("assistant", "AGAIN")];
    let output = rig.compact("FIRST", &old).await;
    assert_eq!(rig.shown_of(&[&old, &output]).await, "RULE FIRST");
    assert_eq!(rig.shown_of(&[&old, &output[1..]]).await, "RULE FIRST");
    assert_eq!(
        rig.shown_of(&[&old, &newer, &output]).await,
        "RULE MORE AGAIN FIRST"
    );
    // As Codex has it.
    assert_eq!(
        rig.shown_of(&[&old[..2], &output[1..]]).await,
        "RULE ASK FIRST"
    );
    assert_eq!(
        rig.shown_of(&[&newer, &output[1..]]).await,
        "MORE AGAIN FIRST"
    );

    let longer = [&old[..], &output, &newer].concat();
    let output = rig.compact("SECOND", &longer).await;
    assert_eq!(output.len(), 2);
    assert_eq!(rig.shown_of(&[&longer, &output]).await, "RULE SECOND");
}

#[tokio::test]
async fn a_stored_conversation_shrinks_and_keeps_its_tools() {
    let rig = Rig::start(&[]).await;
    let items = json!([
        said("developer", "RULE"),
        said("user", "ASK"),
        {"type": "tool_search_call", "call_id": "c1", "arguments": {}},
        {"type": "tool_search_output", "call_id": "c1", "tools": [{"type": "function", "name": "book", "description": "TOOL"}]},
    ]);
    let id = body(
        rig.post("/v1/conversations", &json!({"items": items}))
            .await,
        200,
    )
    .await["id"]
        .take();
    let path = format!("/v1/conversations/{}/items", id.as_str().unwrap());
    let turn = json!({"model": "tiny", "conversation": id, "input": "NEXT"});
    let whole = json!({"model": "tiny", "conversation": id});
    for summary in ["FIRST", "SECOND"] {
        rig.say(summary);
        let output = body(rig.post(COMPACT, &whole).await, 200).await["output"].take();
        assert_eq!(output.as_array().unwrap().len(), 3);
        body(rig.post(&path, &json!({"items": output})).await, 200).await;
        rig.say("REPLY");
        body(rig.post(RESPONSES, &turn).await, 200).await;
        let prompt = rig.last_prompt();
        let counts = ["RULE", "TOOL", summary, "NEXT", "ASK", "REPLY"]
            .map(|word| prompt.matches(word).count());
        assert_eq!(counts, [1, 1, 1, 1, 0, 0], "{prompt}");
    }
}
