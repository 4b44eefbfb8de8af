//! The server and its engines: what clients see, and when an engine is freed.

use std::fs;

use reqwest::Method;
use serde_json::json;
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};

use crate::client::*;
use crate::model::TestModel;
use crate::rig::{Rig, Server, eventually};

#[tokio::test]
async fn clients_get_the_same_from_every_engine() {
    let calling = format!("<think>\nHm 🤔\n</think>\n\nHello world\n{CALL}");
    let table = [
        ("Grüße 🦀 world", json!({})),
        ("Hello world", json!({"logprobs": true, "top_logprobs": 2})),
        ("Hello world STOP here", json!({"stop": "STOP"})),
        ("Hello world, again", json!({"max_tokens": 3})),
        ("Hello world", json!({"n": 3})),
        (&calling, json!({})),
    ];
    let mut first = None;
    for dialect in Dialect::ALL {
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &[]).await;
        let mut replies = Vec::new();
        for (output, more) in &table {
            rig.play(Script {
                batch: 2,
                ..Script::new(rig.model.turn(output))
            });
            replies.push(rig.chat(&request(CHAT, more.clone())).await);
        }
        assert_eq!(
            &replies,
            first.get_or_insert_with(|| replies.clone()),
            "{dialect:?}"
        );
    }
    let contents = first
        .iter()
        .flatten()
        .map(|reply| reply.choices.last().unwrap().content.as_str());
    let expected = [
        "Grüße 🦀 world",
        "Hello world",
        "Hello world ",
        "Hello world,",
        "Hello world",
        "Hello world",
    ];
    assert_eq!(Vec::from_iter(contents), expected);
}

#[tokio::test]
async fn a_stop_sequence_or_a_disconnect_frees_every_engine() {
    for dialect in Dialect::ALL {
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &[]).await;
        rig.say_and_hang("Hello world");
        assert_eq!(
            rig.chat(&request(CHAT, json!({"stop": "world"})))
                .await
                .choices[0]
                .content,
            "Hello "
        );
        rig.until_running(0).await;

        for stream in [true, false] {
            let client = rig
                .connect_and_post(CHAT, &request(CHAT, json!({"stream": stream, "n": 2})))
                .await;
            rig.until_running(2).await;
            drop(client);
            rig.until_running(0).await;
        }
    }
}

#[tokio::test]
async fn a_disconnect_before_the_first_token_frees_the_engine_in_every_api() {
    let rig = Rig::start(&[]).await;
    rig.say_and_hang("");
    for api in APIS {
        let client = rig.connect_and_post(api, &streamed(api)).await;
        rig.until_running(1).await;
        drop(client);
        rig.until_running(0).await;
    }
}

#[tokio::test]
async fn no_token_waits_for_the_next() {
    let rig = Rig::start(&[]).await;
    rig.say_and_hang("Hello");
    for api in APIS {
        read_until(&mut rig.post(api, &streamed(api)).await, "Hello", 1).await;
    }
}

#[tokio::test]
async fn an_engines_refusal_is_a_status_even_for_a_stream() {
    let rig = Rig::start(&[]).await;
    rig.play(Script::new([]).failing(0, Fault::Error(400, "no such sampler")));
    for api in APIS {
        assert!(
            refusal(rig.post(api, &streamed(api)).await, 400)
                .await
                .contains("no such sampler")
        );
    }
}

#[tokio::test]
async fn a_failure_midway_ends_a_stream_with_the_apis_error() {
    let rig = Rig::start(&[]).await;
    rig.play(
        Script::new(rig.model.turn("Hello world")).failing(1, Fault::Error(500, "out of memory")),
    );
    for api in APIS {
        let mut response = rig.post(api, &streamed(api)).await;
        assert_eq!(response.status(), 200);
        assert!(failure(api, response).await.contains("out of memory"));
        response = rig.post(api, &request(api, json!({}))).await;
        assert!(refusal(response, 502).await.contains("out of memory"));
    }
}

#[tokio::test]
async fn the_server_may_start_before_its_workers_are_listed() {
    let model = TestModel::tiny();
    let file = model.folder.path().join("engines.txt");
    fs::write(&file, "").unwrap();
    let (folder, listed) = (
        model.folder.path().to_str().unwrap(),
        file.to_str().unwrap(),
    );
    let server = Server::start(&[
        folder,
        "--engines-file",
        listed,
        "--engine-api-key",
        "secret",
    ])
    .await;
    let request = request(CHAT, json!({"tools": null}));
    let refused = server.post(CHAT, &request).await;
    assert_eq!(
        (
            refused.status().as_u16(),
            refused.headers().contains_key("retry-after")
        ),
        (503, true)
    );
    assert_eq!(server.get("/health").await.status(), 503);
    assert_eq!(server.get("/health/live").await.status(), 200);

    let mut config = Config::new(Dialect::Sglang, model.vocabulary.clone(), model.end_id);
    config.api_key = Some("secret".into());
    let script = Script::new(model.turn("Hello"));
    let engine = StandIn::start(config, move |_| script.clone()).await;
    fs::write(&file, engine.address()).unwrap();
    eventually(async || server.get("/health").await.status() == 200).await;
    assert_eq!(server.chat(&request).await.choices[0].content, "Hello");
}

#[tokio::test]
async fn the_trace_context_reaches_the_engine() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let rig = Rig::start(&[]).await;
    let traced = rig
        .request(Method::POST, CHAT)
        .header("traceparent", PARENT)
        .json(&request(CHAT, json!({})));
    body(traced.send().await.unwrap(), 200).await;
    assert_eq!(rig.last_exchange().headers["traceparent"], PARENT);
}
