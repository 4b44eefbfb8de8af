//! Several servers in front of the same workers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokenweir_standin::{Config, Dialect, Script, StandIn};

use crate::client::{CHAT, MESSAGES, body};
use crate::model::TestModel;
use crate::rig::{Server, eventually};

const WORKERS: [&str; 4] = ["a", "b", "c", "d"];
const CONVERSATIONS: usize = 96;
const OPEN_AT_ONCE: usize = 24;
const TURNS: usize = 5;

/// Each replica lists the workers in another order.
async fn replica(model: &TestModel, workers: &[StandIn], first: usize) -> Server {
    let mut engines = Vec::from_iter(workers.iter().map(StandIn::address));
    engines.rotate_left(first);
    let folder = model.folder.path().to_str().unwrap();
    let server = Server::start(&[folder, "--engine", &engines.join(",")]).await;
    eventually(async || server.log().matches("worker joined").count() == workers.len()).await;
    server
}

#[tokio::test]
async fn behind_round_robin_a_next_turn_reaches_the_worker_of_the_last() {
    let model = TestModel::tiny();
    let workers = join_all(WORKERS.map(|name| {
        let mut script = Script::new(model.turn(name));
        script.pace = Duration::from_millis(10);
        let config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
        StandIn::start(config, move |_| script.clone())
    }))
    .await;
    let replicas = join_all([0, 1, 2].map(|first| replica(&model, &workers, first))).await;

    let requests = AtomicUsize::new(0);
    let converse = async |topic: usize| {
        let (api, answer_at) = [
            (CHAT, "/choices/0/message/content"),
            (MESSAGES, "/content/0/text"),
        ][topic % 2];
        let mut messages = vec![
            json!({"role": "system", "content": "Be brief. ".repeat(40)}),
            json!({"role": "assistant", "content": "How can I help?"}),
        ];
        let mut answerers = Vec::new();
        for turn in 0..TURNS {
            messages
                .push(json!({"role": "user", "content": format!("Topic {topic}, part {turn}")}));
            let replica = &replicas[requests.fetch_add(1, Relaxed) % replicas.len()];
            let reply = replica
                .post(api, &json!({"messages": messages, "max_tokens": 9}))
                .await;
            let answer = body(reply, 200).await.pointer(answer_at).unwrap().clone();
            messages.push(json!({"role": "assistant", "content": answer}));
            answerers.push(answer);
        }
        answerers
            .windows(2)
            .filter(|pair| pair[0] == pair[1])
            .count()
    };
    let conversations = stream::iter(0..CONVERSATIONS).map(&converse);
    let stayed: Vec<usize> = conversations.buffer_unordered(OPEN_AT_ONCE).collect().await;

    let (stayed, next_turns) = (stayed.iter().sum::<usize>(), CONVERSATIONS * (TURNS - 1));
    let shares = Vec::from_iter(workers.iter().map(|worker| worker.exchanges().len()));
    println!("{stayed} of {next_turns} next turns stayed; the workers had {shares:?}");
    assert!(stayed * 100 >= next_turns * 95);
    assert!(
        shares
            .iter()
            .all(|&share| share >= CONVERSATIONS * TURNS / 20)
    );
}
