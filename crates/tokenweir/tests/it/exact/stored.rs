//! A stored chain keeps its ids.

use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_standin::Script;

use super::agent::*;
use crate::client::*;
use crate::rig::{Rig, Server, eventually};

/// Another server of the rig's model and engine.
async fn replica(rig: &Rig, flags: &[&str]) -> Server {
    let (folder, engine) = (
        rig.model.folder.path().to_str().unwrap(),
        rig.engine.address(),
    );
    let server =
        Server::start(&[&[folder, "--format", "qwen3", "--engine", &engine], flags].concat()).await;
    eventually(async || server.get("/health").await.status() == 200).await;
    server
}

fn continuing(reply: &Value) -> Value {
    let (call_id, _) = &read_answer(RESPONSES, reply, 0).calls[0];
    let result = json!({"type": "function_call_output", "call_id": call_id, "output": "Snow."});
    request(
        RESPONSES,
        json!({"previous_response_id": reply["id"], "input": [result]}),
    )
}

#[tokio::test]
async fn a_chain_stays_exact_across_restarts_and_with_no_memory() {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    let store = folder.path().join("store.db");
    let flags = [
        "--history",
        "exact",
        "--store",
        store.to_str().unwrap(),
        "--history-bytes",
    ];
    let (mut next, mut sequence) = (None, Vec::new());
    for bytes in ["1000000", "0", "1000000"] {
        let mut server = replica(&rig, &[&flags[..], &[bytes]].concat()).await;
        if next.is_none() {
            // The chain begins with a turn that only this server's memory has.
            let (mut agent, output) = (Agent::new(RESPONSES), calling(&rig, "Not stored."));
            agent.more = json!({"store": false});
            rig.play(Script::new(output.clone()));
            agent.take(read_answer(RESPONSES, &agent.send(&server).await, 0));
            sequence = [rig.last_exchange().asked.prompt, output].concat();
            next = Some(with(&agent.request(), json!({"store": true})));
        }
        for turn in 0..2 {
            let output = calling(&rig, &format!("Turn {turn}."));
            rig.play(Script::new(output.clone()));
            let reply = body(server.post(RESPONSES, &next.unwrap()).await, 200).await;
            let prompt = rig.last_exchange().asked.prompt;
            assert_eq!(
                added(&rig, &sequence, &prompt).as_deref(),
                Some(AFTER_CALL),
                "{bytes} {turn}"
            );
            (next, sequence) = (Some(continuing(&reply)), [prompt, output].concat());
        }
        server.signal("TERM").await;
        assert!(server.exit_status().await.success());
    }
}

#[tokio::test]
async fn a_chain_goes_on_from_the_response_that_it_names_and_not_from_its_twin() {
    let rig = Rig::start(&["--history", "exact"]).await;
    let by_byte = [rig.model.ids("He"), rig.model.turn("llo")].concat();
    let mut twins = Vec::new();
    for output in [by_byte, rig.model.turn("Hello")] {
        rig.play(Script::new(output.clone()));
        let reply = body(
            rig.post(RESPONSES, &request(RESPONSES, json!({}))).await,
            200,
        )
        .await;
        twins.push((
            reply["id"].clone(),
            [rig.last_exchange().asked.prompt, output].concat(),
        ));
    }
    for (id, sequence) in twins {
        let next = request(RESPONSES, json!({"previous_response_id": id}));
        body(rig.post(RESPONSES, &next).await, 200).await;
        assert!(rig.last_exchange().asked.prompt.starts_with(&sequence));
    }
}

#[tokio::test]
async fn a_stored_conversation_keeps_its_ids_whether_or_not_its_responses_are_stored() {
    let rig = Rig::start(&["--history", "exact", "--history-bytes", "0"]).await;
    let conversation = body(rig.post("/v1/conversations", &json!({})).await, 200).await;
    let mut sequence = Vec::new();
    for is_stored in [true, false, true, false] {
        let output = rig.model.turn("<think>\nHm.\n</think>\n\nHello world");
        rig.play(Script::new(output.clone()));
        let more = json!({"conversation": conversation["id"], "store": is_stored});
        body(rig.post(RESPONSES, &request(RESPONSES, more)).await, 200).await;
        let prompt = rig.last_exchange().asked.prompt;
        assert!(prompt.starts_with(&sequence), "{}", rig.model.text(&prompt));
        sequence = [prompt, output].concat();
    }
}
