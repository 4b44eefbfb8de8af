//! Responses that are still being made: polling, following and cancelling.

use std::time::Duration;

use rand::prelude::*;
use tokenweir_standin::{Fault, Script};

use super::*;
use crate::rig::eventually;

fn random_output(random: &mut StdRng) -> String {
    const PARTS: [&str; 8] = [
        "Hello",
        " world",
        "é🦭",
        "\n\n",
        "\"\\",
        "<|pad|>",
        CALL,
        "<tool_call>\n{\"name\": \"wea",
    ];
    let thinking = if random.random() {
        "<think>\nHm, é.\n</think>\n\n"
    } else {
        ""
    };
    (0..random.random_range(1..7)).fold(thinking.into(), |text, _| {
        text + *PARTS.choose(random).unwrap()
    })
}

/// The output without what differs between two responses that say the same.
fn meaning(response: &Value) -> Vec<Value> {
    let items = response["output"].as_array().unwrap().iter();
    items
        .map(|item| with(item, json!({"id": null, "call_id": null})))
        .chain([response["usage"].clone()])
        .collect()
}

on_each_database!(streamed_and_whole_and_stored_agree_wherever_a_response_is_cancelled);
async fn streamed_and_whole_and_stored_agree_wherever_a_response_is_cancelled(database: Database) {
    // A stream whose engine hangs before the first token only starts with a keep-alive.
    let (maker, other) = tokio::join!(
        database.serve(&["--keep-alive", "0.2"]),
        database.serve(&[])
    );
    let mut random = StdRng::seed_from_u64(6);
    for _ in 0..16 {
        let mut script = Script::new(maker.model.turn(&random_output(&mut random)));
        script.batch = random.random_range(1..6);
        maker.play(script.clone());
        let more = json!({"include": ["message.output_text.logprobs"]});
        let whole = maker.create(request(RESPONSES, more.clone())).await;
        let events = maker.open(more.clone()).await.1.all().await;
        let streamed = &events.last().unwrap()["response"];
        assert_is_fold_of(streamed, &events);
        assert_eq!(meaning(streamed), meaning(&whole));
        assert_eq!(
            (&other.stored(&whole).await, &other.stored(streamed).await),
            (&whole, streamed)
        );

        script.pace = Duration::from_millis(random.random_range(0..2));
        let hang_after = random.random_range(0..script.ids.len());
        maker.play(script.failing(hang_after, Fault::Hang));
        let background = random.random();
        let (response, stream) = maker
            .open(with(&more, json!({"background": background})))
            .await;
        tokio::time::sleep(Duration::from_millis(random.random_range(0..40))).await;
        let cancelled = [&maker, &other]
            .choose(&mut random)
            .unwrap()
            .cancel(&response)
            .await;
        let events = stream.all().await;
        assert_eq!(cancelled["status"], "cancelled");
        assert_eq!(events.last().unwrap()["code"], "response_cancelled");
        assert_eq!(events.last().unwrap().get("error"), None);
        assert_is_fold_of(&cancelled, &events);
        for (part, item) in cancelled["output"]
            .as_array()
            .unwrap()
            .iter()
            .zip(whole["output"].as_array().unwrap())
        {
            assert!(
                text_of(item).starts_with(text_of(part)),
                "{part} is not the start of {item}"
            );
        }
        assert_eq!(
            (
                &other.cancel(&response).await,
                &other.stored(&response).await
            ),
            (&cancelled, &cancelled)
        );
        if background {
            assert_eq!(other.follow(&response, "").await.all().await, events);
        }
        maker.until_running(0).await;
    }
}

on_each_database!(another_replica_resumes_a_stream_that_its_client_left);
async fn another_replica_resumes_a_stream_that_its_client_left(database: Database) {
    let (maker, other) = tokio::join!(database.serve(&[]), database.serve(&[]));
    maker.play(Script {
        pace: Duration::from_millis(10),
        ..Script::new(maker.model.turn(&"Hello".repeat(80)))
    });
    let (response, mut stream) = maker.open(json!({"background": true})).await;
    stream.read(6).await;
    let mut events = stream.events();
    drop(stream);
    let after = format!("&starting_after={}", events.len() - 1);
    events.extend(other.follow(&response, &after).await.all().await);
    let stored = other.stored(&response).await;
    assert_eq!(
        (&stored["status"], &stored),
        (&json!("completed"), &events.last().unwrap()["response"])
    );
    assert_is_fold_of(&stored, &events);
}

#[tokio::test]
async fn a_background_response_is_polled_and_only_a_streamed_one_is_followed() {
    let rig = Rig::start(&[]).await;
    let response = rig.create(json!({"input": "Hi", "background": true})).await;
    assert_eq!(response["status"], "in_progress");
    eventually(async || rig.stored(&response).await["status"] == "completed").await;
    assert_eq!(
        text_of(&rig.cancel(&response).await["output"][0]),
        "Hello world"
    );
    refusal(
        rig.get(&format!("{}?stream=true", path(&response))).await,
        400,
    )
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_or_deletes_aborts_a_foreground_response() {
    let rig = Rig::start(&[]).await;
    rig.say_and_hang("Hello");
    let (response, mut stream) = rig.open(json!({})).await;
    stream.read(5).await;
    drop(stream);
    eventually(async || rig.stored(&response).await["status"] == "cancelled").await;
    assert_eq!(text_of(&rig.stored(&response).await["output"][0]), "Hello");
    rig.until_running(0).await;

    let (response, stream) = rig.open(json!({})).await;
    assert_eq!(rig.delete(&response).await.status(), 200);
    assert_eq!(
        stream.all().await.last().unwrap()["code"],
        "response_cancelled"
    );
    rig.until_running(0).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_no_background_response_and_misses_nothing() {
    // Keep-alives repeat the metadata, and so soon fill the socket.
    let rig = Rig::start(&["--keep-alive", "0.001"]).await;
    rig.say_and_hang("Hello");
    let (response, stream) = rig
        .open(json!({"background": true, "metadata": {"a": "b".repeat(20_000)}}))
        .await;
    rig.follow(&response, "&starting_after=900")
        .await
        .read(1)
        .await;
    assert_is_fold_of(&rig.cancel(&response).await, &stream.all().await);
}
