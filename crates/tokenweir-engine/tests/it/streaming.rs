//! Steps, connections and back-pressure.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokenweir_engine::Engine;
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};

use crate::fixture::*;

async fn hanging(dialect: Dialect, after: usize) -> StandIn {
    StandIn::start(config(dialect), move |_| {
        Script::new(vec![97; after + 1]).failing(after, Fault::Hang)
    })
    .await
}

#[tokio::test]
async fn a_drop_frees_the_engine_before_or_after_the_first_token() {
    for_each_dialect(async |dialect| {
        for after in [0, 1] {
            let engine = hanging(dialect, after).await;
            let pool = pool([&engine]).await;
            let mut generation =
                Box::pin(async { pool.generate(request(PROMPT)).await.unwrap().count().await });
            tokio::select! {
                _ = &mut generation => panic!("a hanging generation ended"),
                () = eventually(dialect, || engine.running() == 1) => drop(generation),
            }
            eventually(dialect, || engine.running() == 0).await;
            if dialect.kind() == "sglang" {
                eventually("an abort by id", || {
                    engine.aborted() == [engine.exchanges().remove(0).asked.request_id]
                })
                .await;
            }
            assert_eq!(pool.workers()[0].failed, 0);
        }
    })
    .await;
}

#[tokio::test]
async fn all_that_is_waiting_comes_in_one_step() {
    for_each_dialect(async |dialect| {
        let engine = StandIn::start(config(dialect), |_| Script {
            pace: Duration::from_millis(1),
            ..Script::new([97; 50])
        })
        .await;
        let pool = pool([&engine]).await;
        let generation = pool.generate(request(PROMPT)).await.unwrap();
        eventually(dialect, || engine.running() == 0).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        let steps = generation.count().await;
        assert!(steps <= 2, "{dialect:?} took {steps} steps");
    })
    .await;
}

#[tokio::test]
async fn a_connection_serves_one_generation_after_another() {
    for_each_dialect(async |dialect| {
        let engine = saying("hi<eos>", config(dialect)).await;
        let mut options = options([&engine]);
        options.health_interval = Duration::from_secs(1000);
        let pool = pool_with(options).await;
        for _ in 0..20 {
            run(&pool, request(PROMPT)).await.unwrap();
        }
        // llama.cpp closes each after its stream.
        let expected = if dialect == Dialect::LlamaCpp { 20 } else { 1 };
        assert_eq!(engine.connections(), expected, "{dialect:?}");
        assert!(engine.aborted().is_empty());
    })
    .await;
}

#[tokio::test]
async fn grpc_streams_are_not_limited_to_one_connection() {
    // The mock, like most HTTP/2 servers, limits a connection: to 200 streams.
    let engine = hanging(Dialect::Trtllm, 1).await;
    let pool = pool([&engine]).await;
    let open = try_join_all((0..500).map(|_| pool.generate(request(PROMPT))))
        .await
        .unwrap();
    assert_eq!(engine.running(), 500);
    drop(open);
    eventually("all are freed", || engine.running() == 0).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_its_engine_and_nobody_else() {
    const LENGTH: usize = 20_000;
    let config = Config {
        records: false,
        ..config(Dialect::Trtllm)
    };
    let engine = StandIn::start(config, |_| Script::new([97; LENGTH])).await;
    let pool = pool([&engine]).await;
    let mut request = request(PROMPT);
    request.max_tokens = LENGTH as u32;
    let stalled = pool.generate(request.clone()).await.unwrap();
    assert_eq!(run(&pool, request).await.unwrap().count, LENGTH);
    assert_eq!(engine.running(), 1);
    assert_eq!(fold(stalled, &VOCABULARY, |_| {}).await.count, LENGTH);
}
