//! A generation outlives its worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokenweir_core::Finish;
use tokenweir_engine::{Engine, EngineError};
use tokenweir_standin::{Asked, Dialect, Fault, Script, StandIn};

use crate::fixture::*;

const ANSWER: &str = "a🦩b€🦩c<eos>";

/// Workers of which the first `failures` to be asked fail after `after` ids. Each claims its whole prompt as cached.
async fn workers(
    dialects: &[Dialect],
    failures: usize,
    after: usize,
    fault: Fault,
) -> Vec<StandIn> {
    let calls = Arc::new(AtomicUsize::new(0));
    let start = dialects.iter().map(|&dialect| {
        let calls = calls.clone();
        StandIn::start(config(dialect), move |asked: &Asked| {
            let script = Script {
                cached_tokens: asked.prompt.len() as u32,
                ..continuing(ANSWER, asked)
            };
            if calls.fetch_add(1, SeqCst) < failures {
                script.failing(after, fault)
            } else {
                script
            }
        })
    });
    join_all(start).await
}

fn whole() -> FoldedSteps {
    FoldedSteps {
        cached_tokens: Some(PROMPT.len() as u32),
        ..FoldedSteps::new(ANSWER, Finish::Stop)
    }
}

#[tokio::test]
async fn a_break_at_any_token_is_invisible() {
    for_each_dialect(async |dialect| {
        for after in 0..ids(ANSWER).len() {
            let workers = workers(&[dialect, Dialect::Vllm][..], 1, after, Fault::Cut).await;
            assert_eq!(
                run(&pool(&workers).await, request(PROMPT)).await,
                Ok(whole()),
                "{dialect:?} after {after}"
            );
            assert_eq!(times_asked(&workers), [1, 1]);
        }
    })
    .await;
}

#[tokio::test]
async fn every_fault_is_invisible() {
    let errors = [
        Fault::Error(500, "out of memory"),
        Fault::Error(503, "shutting down"),
    ];
    for_each_dialect(async |dialect| {
        for fault in [
            Fault::Abort,
            Fault::Cut,
            Fault::Crash,
            Fault::Close,
            Fault::Garbage,
            Fault::Hang,
        ]
        .into_iter()
        .chain(errors)
        {
            let workers = workers(&[dialect; 2], 1, 5, fault).await;
            let mut options = options(&workers);
            options.next_token_timeout = Duration::from_secs(1);
            let pool = pool_with(options).await;
            assert_eq!(
                run(&pool, request(PROMPT)).await,
                Ok(whole()),
                "{dialect:?} {fault:?}"
            );
            assert_eq!(
                pool.workers()
                    .iter()
                    .map(|worker| worker.failed)
                    .sum::<u64>(),
                1
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_generation_outlives_two_workers_and_each_says_that_it_is_next() {
    let workers = workers(
        &[Dialect::Vllm, Dialect::LlamaCpp, Dialect::Trtllm],
        2,
        4,
        Fault::Close,
    )
    .await;
    let pool = pool(&workers).await;
    let steps: Vec<_> = pool
        .generate(request(PROMPT))
        .await
        .unwrap()
        .collect()
        .await;
    let named = steps
        .iter()
        .filter_map(|step| step.as_ref().unwrap().worker.as_ref());
    let mut named: Vec<_> = named.map(|address| address.to_string()).collect();
    let mut listed: Vec<_> = workers.iter().map(StandIn::address).collect();
    named.sort();
    listed.sort();
    assert_eq!(named, listed);
    assert_eq!(
        fold(stream::iter(steps).boxed(), &VOCABULARY, |_| {}).await,
        whole()
    );
}

#[tokio::test]
async fn the_next_worker_is_asked_for_only_the_rest() {
    let workers = workers(&[Dialect::Sglang; 2], 1, 5, Fault::Cut).await;
    let mut request = request(PROMPT);
    (request.max_tokens, request.sampling.min_tokens) = (8, 7);
    let outcome = run(&pool(&workers).await, request).await.unwrap();
    assert_eq!(
        (outcome.text.as_str(), outcome.finish),
        ("a🦩b€", Some(Finish::Length))
    );
    let asked = &workers[1].exchanges()[0].asked;
    assert_eq!((asked.max_tokens, asked.min_tokens), (3, 2));
}

#[tokio::test]
async fn a_killed_worker_is_replaced_mid_answer() {
    for_each_dialect(async |dialect| {
        let first = StandIn::start(config(dialect), |asked| {
            continuing(ANSWER, asked).failing(5, Fault::Hang)
        })
        .await;
        let second = StandIn::start(config(dialect), |asked| continuing(ANSWER, asked)).await;
        let pool = pool([&first, &second]).await;
        let mut first = Some(first);
        let kill_after_the_emoji = |text: &str| drop(first.take_if(|_| text.contains('🦩')));
        let outcome = fold(
            pool.generate(request(PROMPT)).await.unwrap(),
            &VOCABULARY,
            kill_after_the_emoji,
        )
        .await;
        assert_eq!(
            outcome,
            FoldedSteps::new(ANSWER, Finish::Stop),
            "{dialect:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_silent_worker_that_fails_its_health_check_is_not_waited_for() {
    let workers = workers(&[Dialect::Vllm; 2], 1, 5, Fault::Hang).await;
    let mut options = options(&workers);
    options.next_token_timeout = Duration::MAX;
    let pool = pool_with(options).await;
    let generation = pool.generate(request(PROMPT)).await.unwrap();
    workers[0].set_healthy(false);
    assert_eq!(fold(generation, &VOCABULARY, |_| {}).await, whole());
}

#[tokio::test]
async fn a_refusal_is_not_tried_elsewhere() {
    let workers = workers(&[Dialect::Vllm; 2], 1, 0, Fault::Error(400, "bad grammar")).await;
    assert_eq!(
        run(&pool(&workers).await, request(PROMPT)).await,
        Err(EngineError::Refused("bad grammar".into()))
    );
    assert_eq!(times_asked(&workers), [1, 0]);
}
