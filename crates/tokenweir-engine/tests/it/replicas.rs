//! Pools that share their workers and nothing else.

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokenweir_engine::{ConversationPlace, Engine, Generation, Pool, Request};
use tokenweir_standin::{Dialect, Fault, Script, StandIn};

use crate::fixture::*;

/// Workers that send their own letter, and then keep the generation open.
async fn lettered() -> Vec<StandIn> {
    let start = |letter| {
        StandIn::start(config(Dialect::Vllm), move |_| {
            Script::new(ids(letter)).failing(1, Fault::Hang)
        })
    };
    join_all(["a.", "b.", "c."].map(start)).await
}

fn turn(key: u64, answers: u32) -> Request {
    let mut request = request(&format!(
        "Topic {key}: {}",
        "Go on. ".repeat(answers as usize + 1)
    ));
    request.conversation = Some(ConversationPlace::new(key, answers));
    request
}

async fn letter(pool: &Pool, request: Request) -> u32 {
    let mut steps = pool.generate(request).await.unwrap();
    let first = steps.next().await;
    first.unwrap().unwrap().tokens[0].id
}

/// Gives the worker of this conversation all that it has room for.
async fn overload(pool: &Pool, key: u64) -> Vec<Generation> {
    let mut open = Vec::new();
    for other in 0..6 {
        let mut request = turn(key, 0);
        request.prompt = ids(&format!(
            "Number {other} of the others with the key {key}, at length"
        ))
        .into();
        open.push(pool.generate(request).await.unwrap());
    }
    open
}

#[tokio::test]
async fn pools_agree_whatever_the_order_of_their_workers_and_spill_alike() {
    let workers = lettered().await;
    let (one, other) = (pool(&workers).await, pool(workers.iter().rev()).await);
    for key in 0..8 {
        let home = letter(&one, turn(key, 0)).await;
        assert_eq!(letter(&other, turn(key, 1)).await, home);
        let _open = (overload(&one, key).await, overload(&other, key).await);
        let second = letter(&one, turn(key, 2)).await;
        assert_ne!(second, home);
        assert_eq!(letter(&other, turn(key, 3)).await, second);
    }
}

#[tokio::test]
async fn a_pool_trusts_its_memory_only_if_it_had_the_last_turn() {
    let workers = lettered().await;
    let (one, other) = (pool(&workers).await, pool(&workers).await);
    let open = overload(&one, 7).await;
    let spilled = letter(&one, turn(7, 0)).await;
    drop(open);
    assert_eq!(letter(&one, turn(7, 1)).await, spilled);
    let home = letter(&other, turn(7, 2)).await;
    assert_ne!(home, spilled);
    assert_eq!(letter(&one, turn(7, 3)).await, home);
}
