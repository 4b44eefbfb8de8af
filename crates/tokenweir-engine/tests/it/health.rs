//! What passes: a missed health check, a stray status, our own lack of descriptors.

use std::sync::Arc;
use std::time::Duration;

use rlimit::Resource;
use tokenweir_core::TokenKind;
use tokenweir_engine::WorkerState::{Down, Mismatched, Up};
use tokenweir_engine::{Engine, EngineError};
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};
use tokio::time::sleep;

use crate::fixture::*;

const ALWAYS: usize = usize::MAX;
const TOKEN_ROUTE: &str = "/inference/v1/generate";
const GENERATION_ROUTES: [&str; 5] = [
    TOKEN_ROUTE,
    "/v1/completions",
    "/generate",
    "/trtllm.TrtllmService/Generate",
    "/completion",
];

/// It answers "hi" after this many seconds in its queue.
async fn queueing(seconds: u64) -> StandIn {
    StandIn::start(config(Dialect::Vllm), move |_| Script {
        pace: Duration::from_secs(seconds),
        batch: 10,
        ..Script::new(ids("hi"))
    })
    .await
}

#[tokio::test]
async fn two_missed_checks_do_not_take_a_worker_out() {
    let engine = queueing(1).await;
    let pool = pool([&engine]).await;
    engine.interfere("/health", 503, 2);
    tokio::select! {
        result = run(&pool, request(PROMPT)) => assert_eq!(result.unwrap().text, "hi"),
        () = eventually("never", || !pool.is_ready()) => panic!("it went down"),
    }
}

#[tokio::test]
async fn queued_work_outlasts_a_moment_in_which_its_worker_is_down() {
    let workers = [queueing(5).await, queueing(5).await];
    let pool = pool(&workers).await;
    let blip = async {
        sleep(Duration::from_millis(2500)).await;
        workers[0].set_healthy(false);
        eventually("down", || states(&pool)[0] == Down).await;
        sleep(Duration::from_millis(1200)).await;
        workers[0].set_healthy(true);
    };
    let (result, ()) = tokio::join!(run(&pool, request(PROMPT)), blip);
    assert_eq!(result.unwrap().text, "hi");
    assert_eq!(pool.workers()[0].failed, 0);
}

#[tokio::test]
async fn sglang_may_take_long_over_its_health_check() {
    let engine = saying("hi", config(Dialect::Sglang)).await;
    engine.delay_health(Duration::from_millis(5500));
    assert_eq!(states(&pool([&engine]).await), [Up]);
}

#[tokio::test]
async fn our_own_lack_of_descriptors_is_no_fault_of_a_worker() {
    if !is_in_own_process("health::our_own_lack", |_| {}) {
        return;
    }
    let script = Script::new(ids("ab")).failing(1, Fault::Hang);
    let engine = StandIn::start(config(Dialect::Vllm), move |_| script.clone()).await;
    let pool = pool([&engine]).await;
    let (soft, hard) = Resource::NOFILE.get().unwrap();
    Resource::NOFILE.set(0, hard).unwrap();
    // These take the connections that are open, so the health checks need new ones too.
    let mut open = Vec::new();
    let mut errors = 0;
    while errors < 10 {
        match pool.generate(request(PROMPT)).await {
            Ok(generation) => open.push(generation),
            Err(error) => {
                assert!(matches!(error, EngineError::Unavailable(_)), "{error}");
                errors += 1;
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    Resource::NOFILE.set(soft, hard).unwrap();
    assert_eq!((states(&pool), pool.workers()[0].failed), (vec![Up], 0));
}

#[tokio::test]
async fn no_stray_status_lets_another_tokenizer_in() {
    let reversed = (0..VOCABULARY.len()).map(|id| ([!(id as u8)], TokenKind::Ordinary));
    let mut config = config(Dialect::Vllm);
    config.vocabulary = Arc::new(reversed.collect());
    for (status, times) in [(503, 5), (429, 5), (500, 2), (404, 2), (403, 1)] {
        let engine = saying("hi", config.clone()).await;
        engine.interfere("/detokenize", status, times);
        let pool = pool([&engine]).await;
        eventually(status, || {
            assert!(!pool.is_ready(), "{status}");
            states(&pool) == [Mismatched]
        })
        .await;
        engine.interfere("/detokenize", 404, ALWAYS);
        sleep(Duration::from_millis(300)).await;
        assert_eq!(states(&pool), [Mismatched], "{status}");
    }
}

#[tokio::test]
async fn what_a_worker_did_not_tell_is_asked_again() {
    for (dialect, path) in [
        (Dialect::Vllm, "/v1/models"),
        (Dialect::LlamaCpp, "/props"),
        (Dialect::Trtllm, "/trtllm.TrtllmService/GetModelInfo"),
    ] {
        let engine = saying(
            "hi",
            Config {
                context_length: 99,
                ..config(dialect)
            },
        )
        .await;
        engine.interfere(path, 404, ALWAYS);
        let pool = pool([&engine]).await;
        assert_eq!((pool.is_ready(), pool.context_length()), (true, None));
        engine.interfere(path, 404, 0);
        eventually(dialect, || pool.context_length() == Some(99)).await;
    }
}

#[tokio::test]
async fn vllm_goes_back_to_its_token_route() {
    let engine = saying("hi", config(Dialect::Vllm)).await;
    let pool = pool([&engine]).await;
    let takes_token_route = async || {
        assert_eq!(run(&pool, request(PROMPT)).await.unwrap().text, "hi");
        let body = engine.exchanges().pop().unwrap().body;
        body.starts_with(br#"{"token_ids""#)
    };
    for status in [403, 404] {
        engine.interfere(TOKEN_ROUTE, status, 1);
        assert!(!takes_token_route().await);
        assert!(takes_token_route().await);
    }

    engine.interfere(TOKEN_ROUTE, 404, ALWAYS);
    for _ in 0..5 {
        assert!(!takes_token_route().await);
    }
    engine.interfere(TOKEN_ROUTE, 404, 0);
    for _ in 0..600 {
        if takes_token_route().await {
            return;
        }
        sleep(Duration::from_millis(50)).await;
    }
    panic!("it stays on the other route");
}

#[tokio::test]
async fn a_server_is_up_only_while_it_has_a_route_to_generate() {
    for_each_dialect(async |dialect| {
        let engine = saying("hi", config(dialect)).await;
        let lose_routes = |times| {
            for path in GENERATION_ROUTES {
                engine.interfere(path, 404, times);
            }
        };
        lose_routes(ALWAYS);
        let pool = pool([&engine]).await;
        assert_eq!(states(&pool), [Down], "{dialect:?}");
        let error = run(&pool, request(PROMPT)).await.unwrap_err();
        assert!(error.to_string().contains("route to generate"), "{error}");

        lose_routes(0);
        eventually(dialect, || pool.is_ready()).await;
        assert!(engine.exchanges().is_empty());

        lose_routes(ALWAYS);
        assert!(run(&pool, request(PROMPT)).await.is_err());
        eventually(dialect, || !pool.is_ready()).await;
    })
    .await;
}
