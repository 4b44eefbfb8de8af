//! A name with many addresses. The name is `localhost`, and a resolver of the test's own says what it stands for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokenweir_engine::{Engine, Pool, WorkerState};
use tokenweir_standin::{Config, Dialect, StandIn};

use crate::fixture::*;

/// The last bytes of the name's addresses. With none, a lookup fails.
static RECORDS: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static LOOKUPS: AtomicUsize = AtomicUsize::new(0);

fn resolve(host: &str) -> io::Result<Vec<IpAddr>> {
    assert_eq!(host, "localhost");
    LOOKUPS.fetch_add(1, SeqCst);
    let records = RECORDS.lock().unwrap();
    if records.is_empty() {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let v4 = records.iter().map(|&last| IpAddr::from([127, 0, 0, last]));
    Ok(v4.chain([Ipv6Addr::LOCALHOST.into()]).collect())
}

/// Changes the records, and waits until the pool has acted on them. It must have a worker up all along.
async fn publish(pool: &Pool, records: &[u8]) {
    *RECORDS.lock().unwrap() = records.to_vec();
    let before = LOOKUPS.load(SeqCst);
    eventually("two lookups", || {
        assert!(pool.is_ready());
        LOOKUPS.load(SeqCst) >= before + 2
    })
    .await;
}

/// What the workers answer, each once, in their order.
async fn answers(pool: &Pool) -> String {
    eventually("all are up", || {
        states(pool).iter().all(|&state| state == WorkerState::Up)
    })
    .await;
    let mut answers = Vec::new();
    for _ in pool.workers() {
        answers.push(run(pool, request("?")).await.unwrap().text);
    }
    answers.sort();
    answers.concat()
}

#[tokio::test]
async fn a_name_with_many_addresses_is_followed_as_it_changes() {
    for dialect in [Dialect::Vllm, Dialect::Trtllm] {
        let mut workers = Vec::new();
        for (last, answer) in [(1, "1"), (2, "2"), (3, "3")] {
            let (ip, port) = (
                Ipv4Addr::new(127, 0, 0, last),
                workers.first().map_or(0, StandIn::port),
            );
            workers.push(
                saying(
                    answer,
                    Config {
                        ip,
                        port,
                        ..config(dialect)
                    },
                )
                .await,
            );
        }
        let name = format!("{}=http://localhost:{}", dialect.kind(), workers[0].port());
        let mut options = options([]);
        options.engines = vec![name.parse().unwrap()];
        options.health_interval = Duration::from_millis(20);
        options.resolver = resolve;
        let listed = |pool: &Pool| {
            Vec::from_iter(
                pool.workers()
                    .iter()
                    .map(|worker| worker.address.to_string()),
            )
        };

        *RECORDS.lock().unwrap() = vec![1];
        let pool = pool_with(options.clone()).await;
        assert_eq!(
            listed(&pool),
            [name.as_str()],
            "one address of each family is one worker"
        );
        publish(&pool, &[2, 1, 2]).await;
        assert_eq!(answers(&pool).await, "12");
        publish(&pool, &[]).await;
        assert_eq!(answers(&pool).await, "12");
        publish(&pool, &[3]).await;
        assert_eq!(answers(&pool).await, "3");
        assert_eq!(listed(&pool), [format!("{name} at 127.0.0.3")]);
        if dialect == Dialect::Vllm {
            let host = workers[2].exchanges()[0].headers["host"].clone();
            assert_eq!(host, format!("localhost:{}", workers[0].port()));
        }

        drop(pool);
        *RECORDS.lock().unwrap() = vec![1, 2, 3];
        assert_eq!(answers(&pool_with(options).await).await, "123");
    }
}
