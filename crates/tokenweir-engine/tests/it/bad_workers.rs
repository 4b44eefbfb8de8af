//! Workers that pass their health checks but fail generations, and requests that kill workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokenweir_engine::WorkerState::{Ejected, Up};
use tokenweir_engine::{Engine, Pool};
use tokenweir_standin::{Asked, Dialect, Fault, Script, StandIn};

use crate::fixture::*;

const ANSWER: &str = "Hello<eos>";
const POISON: &str = "Poison: ";

/// How a worker can fail: after how many ids, and with what.
const FAILURES: [(usize, Fault); 7] = [
    (0, Fault::Error(500, "assertion")),
    (0, Fault::Error(502, "Bad Gateway")),
    (0, Fault::Error(503, "upstream reset")),
    (0, Fault::Garbage),
    (0, Fault::Hang),
    (1, Fault::Abort),
    (1, Fault::Cut),
];

/// The rest of the answer to a prompt that ends with a colon and a space.
fn answering(asked: &Asked) -> Script {
    let said = asked.prompt.rsplit(|&id| id == u32::from(b' ')).next();
    Script::new(&ids(ANSWER)[said.unwrap().len()..])
}

/// Eight workers, of which the first three fail for as long as `is_broken` says.
async fn three_of_eight(
    dialect: Dialect,
    (after, fault): (usize, Fault),
    is_broken: &Arc<AtomicBool>,
) -> Vec<StandIn> {
    let start = |index| {
        let is_broken = is_broken.clone();
        StandIn::start(config(dialect), move |asked| {
            if index < 3 && is_broken.load(SeqCst) {
                answering(asked).failing(after, fault)
            } else {
                answering(asked)
            }
        })
    };
    join_all((0..8).map(start)).await
}

/// Sends requests with different prompts, and counts those that do not get the answer.
async fn failures(pool: &Pool, requests: usize, at_once: usize) -> usize {
    let fails = async |number| {
        let result = run(pool, request(&format!("{number} says: "))).await;
        !result.is_ok_and(|folded| folded.text == ANSWER && folded.error.is_none())
    };
    let results = stream::iter(0..requests)
        .map(fails)
        .buffer_unordered(at_once);
    results
        .filter(|&failed| async move { failed })
        .count()
        .await
}

#[tokio::test]
async fn with_three_of_eight_broken_at_most_two_requests_in_a_hundred_fail() {
    let dialects = Dialect::ALL.into_iter().cycle();
    for (failure, dialect) in FAILURES.into_iter().zip(dialects) {
        for at_once in [1, 16, 200] {
            let workers = three_of_eight(dialect, failure, &Arc::new(true.into())).await;
            let mut options = options(&workers);
            // No trial comes due.
            options.health_interval = Duration::from_secs(1000);
            if failure.1 == Fault::Hang {
                // With nothing known of any worker, a first request may get to all three, and must end.
                options.first_token_timeout = Duration::from_secs(5);
                options.stall_timeout = Duration::from_millis(500);
            }
            let pool = pool_with(options).await;
            let failed = failures(&pool, 200, at_once).await;
            let case = format!("{failure:?} on {dialect:?}, {at_once} at once");
            assert!(failed <= 4, "{case}: {failed} failed");
            assert_eq!(states(&pool)[..3], [Ejected; 3], "{case}");

            let asked = times_asked(&workers[..3]);
            assert_eq!(failures(&pool, 20, 4).await, 0, "{case}");
            assert_eq!(times_asked(&workers[..3]), asked, "{case}");
        }
    }
}

#[tokio::test]
async fn a_hanging_worker_holds_no_request_until_its_timeout_and_comes_back_by_trial() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let workers = three_of_eight(Dialect::Vllm, (0, Fault::Hang), &is_broken).await;
    let mut options = options(&workers);
    options.first_token_timeout = Duration::MAX;
    options.stall_timeout = Duration::from_millis(500);
    let pool = pool_with(options).await;
    assert_eq!(failures(&pool, 16, 16).await, 0);
    assert_eq!(states(&pool)[..3], [Ejected; 3]);
    eventually("the hanging attempts are aborted", || {
        workers.iter().all(|worker| worker.running() == 0)
    })
    .await;

    is_broken.store(false, SeqCst);
    for _ in 0..600 {
        assert_eq!(failures(&pool, 1, 1).await, 0);
        if states(&pool) == [Up; 8] {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("no trial has let them back: {:?}", states(&pool));
}

#[tokio::test]
async fn a_slow_worker_keeps_a_request_that_it_answers_first() {
    let slow = |asked: &Asked| Script {
        pace: Duration::from_secs(1),
        batch: 10,
        ..answering(asked)
    };
    let workers = [
        StandIn::start(config(Dialect::Vllm), slow).await,
        StandIn::start(config(Dialect::Vllm), |asked| {
            answering(asked).failing(0, Fault::Hang)
        })
        .await,
    ];
    let mut options = options(&workers);
    options.stall_timeout = Duration::from_millis(50);
    let pool = pool_with(options).await;
    assert_eq!(failures(&pool, 1, 1).await, 0);
    assert_eq!(times_asked(&workers), [1, 1]);
    assert!(pool.workers().iter().all(|worker| worker.failed == 0));
}

#[tokio::test]
async fn an_ejected_worker_is_better_than_none() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let mut workers = three_of_eight(Dialect::Vllm, FAILURES[0], &is_broken).await;
    let mut options = options(&workers[2..4]);
    options.health_interval = Duration::from_secs(1000);
    let pool = pool_with(options).await;
    assert_eq!(failures(&pool, 20, 1).await, 0);
    assert_eq!(states(&pool), [Ejected, Up]);
    is_broken.store(false, SeqCst);
    workers[3].kill().await;
    assert_eq!(failures(&pool, 1, 1).await, 0);
    assert_eq!(states(&pool)[0], Up);
}

/// Eight workers that fail so on a prompt of poison, in a pool whose connections have been used.
async fn poisonable(dialect: Dialect, (after, fault): (usize, Fault)) -> (Vec<StandIn>, Pool) {
    let script = move |asked: &Asked| {
        if asked.prompt.starts_with(&ids(POISON)) {
            answering(asked).failing(after, fault)
        } else {
            answering(asked)
        }
    };
    let workers = join_all((0..8).map(|_| StandIn::start(config(dialect), script))).await;
    let mut options = options(&workers);
    if fault == Fault::Hang {
        options.first_token_timeout = Duration::from_secs(2);
        options.stall_timeout = Duration::from_millis(500);
    }
    let pool = pool_with(options).await;
    assert_eq!(failures(&pool, 8, 1).await, 0);
    (workers, pool)
}

async fn poison(pool: &Pool) {
    let result = run(pool, request(POISON)).await;
    assert!(!result.is_ok_and(|folded| folded.error.is_none()));
}

#[tokio::test]
async fn a_poisonous_request_reaches_three_workers_once_each_however_they_die() {
    let crashes = [(0, Fault::Crash), (1, Fault::Crash)];
    for_each_dialect(async |dialect| {
        for failure in FAILURES.into_iter().chain(crashes) {
            let (workers, pool) = poisonable(dialect, failure).await;
            poison(&pool).await;
            let doses = |worker: &StandIn| {
                let exchanges = worker.exchanges().into_iter();
                exchanges
                    .filter(|exchange| exchange.asked.prompt.starts_with(&ids(POISON)))
                    .count()
            };
            let mut doses: Vec<_> = workers.iter().map(doses).collect();
            doses.sort();
            assert_eq!(
                doses,
                [0, 0, 0, 0, 0, 1, 1, 1],
                "{failure:?} on {dialect:?}"
            );
            assert_eq!(failures(&pool, 8, 1).await, 0, "{failure:?} on {dialect:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_clients_bad_requests_eject_nobody() {
    for failure in [FAILURES[0], FAILURES[5]] {
        let (_workers, pool) = poisonable(Dialect::Sglang, failure).await;
        for _ in 0..30 {
            poison(&pool).await;
        }
        assert_eq!(states(&pool), [Up; 8], "{failure:?}");
    }
}

#[tokio::test]
async fn a_worker_that_comes_back_does_not_get_the_request_that_killed_it() {
    let crashing = StandIn::start(config(Dialect::Vllm), |asked| {
        answering(asked).failing(1, Fault::Crash)
    })
    .await;
    let mut second = StandIn::start(config(Dialect::Vllm), |asked| {
        answering(asked).failing(1, Fault::Hang)
    })
    .await;
    let pool = pool([&crashing, &second]).await;
    let mut generation = pool.generate(request(POISON)).await.unwrap();
    assert_eq!(generation.by_ref().take(2).count().await, 2);
    eventually("it is down", || states(&pool)[0] != Up).await;

    let mut config = config(Dialect::Vllm);
    config.port = crashing.port();
    let restarted = StandIn::start(config, answering).await;
    eventually("it is back", || states(&pool)[0] == Up).await;
    second.kill().await;
    assert!(generation.next().await.unwrap().is_err());
    assert!(restarted.exchanges().is_empty());
}
