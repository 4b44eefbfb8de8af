//! Crashes, shutdowns, and a store that fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use tokenweir_standin::{Fault, Script};
use tokio::net::TcpSocket;

use super::*;
use crate::rig::eventually;

/// Streams responses until the server dies, and gives the last that was seen of each.
async fn stream_until_killed(rig: &Rig, completed: &AtomicUsize) -> Vec<Value> {
    let mut seen = Vec::new();
    while let Ok(response) = rig
        .request(Method::POST, RESPONSES)
        .json(&streamed(RESPONSES))
        .send()
        .await
    {
        let events = Reader::new(response).all().await;
        seen.extend(
            events
                .iter()
                .rev()
                .find_map(|event| event.get("response"))
                .cloned(),
        );
        completed.fetch_add(1, Relaxed);
    }
    seen
}

on_each_database!(after_kill_9_under_load_what_was_seen_to_end_is_whole_and_the_rest_has_failed);
async fn after_kill_9_under_load_what_was_seen_to_end_is_whole_and_the_rest_has_failed(
    database: Database,
) {
    let rig = database.serve(&[]).await;
    rig.say_and_hang("Hello");
    let (hanging, _stream) = rig.open(json!({"background": true})).await;
    rig.follow(&hanging, "").await.read(5).await;
    rig.say(&format!("Hello world\n{CALL}"));
    let completed = AtomicUsize::new(0);
    let kill = async {
        eventually(async || completed.load(Relaxed) >= 48).await;
        rig.signal("KILL").await;
    };
    let (seen, ()) = tokio::join!(
        join_all((0..16).map(|_| stream_until_killed(&rig, &completed))),
        kill
    );

    let restarted = database.serve(&[]).await;
    if database.url.starts_with("sqlite") {
        assert_eq!(
            restarted.stored(&hanging).await["status"],
            "failed",
            "at once"
        );
    }
    let events = restarted.follow(&hanging, "").await.all().await;
    assert_eq!(
        (&events[4]["delta"], &events.last().unwrap()["type"]),
        (&json!("Hello"), &json!("response.failed"))
    );

    let (ended, cut_off): (Vec<_>, Vec<_>) = seen
        .iter()
        .flatten()
        .partition(|seen| seen["status"] == "completed");
    assert!(ended.len() >= 48);
    for response in ended {
        assert_eq!(&restarted.stored(response).await, response);
    }
    for response in cut_off {
        eventually(async || restarted.stored(response).await["status"] != "in_progress").await;
    }
}

#[tokio::test]
async fn a_shutdown_stores_what_it_cuts_off() {
    let database = Database::sqlite();
    let (mut rig, other) = tokio::join!(
        database.serve(&["--shutdown-timeout", "0.2"]),
        database.serve(&[])
    );
    rig.say_and_hang("Hello");
    let (response, mut stream) = rig.open(json!({"background": true})).await;
    stream.read(5).await;
    drop(stream);
    let follower = rig.follow(&response, "").await;
    rig.signal("TERM").await;
    assert!(
        follower
            .all()
            .await
            .last()
            .unwrap()
            .to_string()
            .contains("shutting down")
    );
    assert!(rig.server.exit_status().await.success());
    let stored = other.stored(&response).await;
    assert_eq!(
        (&stored["status"], text_of(&stored["output"][0])),
        (&json!("failed"), "Hello")
    );
    assert_is_fold_of(&stored, &other.follow(&response, "").await.all().await);
}

on_each_database!(a_response_that_cannot_be_stored_fails_and_others_go_on);
async fn a_response_that_cannot_be_stored_fails_and_others_go_on(database: Database) {
    let rig = database.serve(&[]).await;
    database.execute("ALTER TABLE items RENAME TO hidden").await;
    let (response, stream) = rig.open(json!({})).await;
    let events = stream.all().await;
    let failed = &events.last().unwrap()["response"];
    assert!(
        failed["error"]["message"]
            .as_str()
            .unwrap()
            .contains("store is unavailable"),
        "{failed}"
    );
    assert_is_fold_of(failed, &events);
    assert!(
        events
            .iter()
            .all(|event| event["type"] != "response.completed")
    );
    refusal(rig.post(RESPONSES, &json!({"input": "Hi"})).await, 503).await;
    rig.create(json!({"input": "Hi", "store": false})).await;

    database.execute("ALTER TABLE hidden RENAME TO items").await;
    eventually(async || rig.stored(&response).await["status"] == "failed").await;
    rig.stored(&rig.create(json!({"input": "Hi"})).await).await;
}

#[tokio::test]
async fn a_server_starts_while_its_store_is_down_and_keeps_the_password_to_itself() {
    // Bound but not listening, so it refuses connections.
    let port = TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("postgres://me:hunter2@{}/app", port.local_addr().unwrap());
    let rig = Rig::start(&["--store", &url, "--log", "trace"]).await;
    let message = refusal(rig.post(RESPONSES, &streamed(RESPONSES)).await, 503).await;
    assert!(rig.engine.exchanges().is_empty(), "a prefill was paid for");
    rig.create(json!({"input": "Hi", "store": false})).await;
    assert!(rig.log_with("answered").await.contains("the store is down"));
    assert!(!(rig.log() + &message + &rig.greeting).contains("hunter2"));
}

#[tokio::test]
async fn a_request_that_the_engine_refuses_leaves_nothing_in_the_store() {
    let database = Database::sqlite();
    let rig = database.serve(&[]).await;
    rig.play(Script::new([]).failing(0, Fault::Error(400, "no")));
    refusal(rig.post(RESPONSES, &json!({"input": "Hi"})).await, 400).await;
    eventually(async || database.number("SELECT count(*) FROM turns").await == 0).await;
}
