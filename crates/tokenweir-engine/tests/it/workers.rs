//! Joining, leaving, and the choice of a worker.

use std::fs;
use std::sync::Arc;

use futures_util::future::join_all;
use tokenweir_core::TokenKind;
use tokenweir_engine::WorkerState::{Down, Mismatched, Up};
use tokenweir_engine::{Engine, EngineError, Pool};
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};

use crate::fixture::*;

async fn answer(pool: &Pool, prompt: &str) -> String {
    run(pool, request(prompt)).await.unwrap().text
}

/// Workers that answer with their own letter.
async fn lettered() -> Vec<StandIn> {
    join_all(["a", "b", "c"].map(|letter| saying(letter, config(Dialect::Vllm)))).await
}

#[tokio::test]
async fn a_worker_leaves_and_rejoins_by_itself() {
    for_each_dialect(async |dialect| {
        let mut engine = saying("old", config(dialect)).await;
        engine.set_healthy(false);
        let pool = pool([&engine]).await;
        assert_eq!((states(&pool), pool.is_ready()), (vec![Down], false));
        assert!(matches!(
            run(&pool, request(PROMPT)).await,
            Err(EngineError::Unavailable(_))
        ));

        engine.set_healthy(true);
        eventually(dialect, || pool.is_ready()).await;
        assert_eq!(answer(&pool, PROMPT).await, "old");

        engine.kill().await;
        eventually(dialect, || !pool.is_ready()).await;
        assert!(matches!(
            run(&pool, request(PROMPT)).await,
            Err(EngineError::Unavailable(_))
        ));

        let _engine = saying(
            "new",
            Config {
                port: engine.port(),
                context_length: 99,
                ..config(dialect)
            },
        )
        .await;
        eventually(dialect, || pool.is_ready()).await;
        assert_eq!(
            (answer(&pool, PROMPT).await.as_str(), pool.context_length()),
            ("new", Some(99))
        );
    })
    .await;
}

#[tokio::test]
async fn a_worker_that_died_unnoticed_is_unavailable() {
    for_each_dialect(async |dialect| {
        let mut engine = saying("hi", config(dialect)).await;
        let mut options = options([&engine]);
        options.health_interval *= 10_000;
        let pool = pool_with(options).await;
        engine.kill().await;
        // A request that is on a connection as it breaks has failed instead.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        let result = run(&pool, request(PROMPT)).await;
        assert!(
            matches!(result, Err(EngineError::Unavailable(_))),
            "{dialect:?}: {result:?}"
        );
        eventually(dialect, || !pool.is_ready()).await;
    })
    .await;
}

#[tokio::test]
async fn a_worker_that_tells_nothing_about_itself_joins() {
    for_each_dialect(async |dialect| {
        let engine = saying(
            "hi",
            Config {
                tells_about_itself: false,
                ..config(dialect)
            },
        )
        .await;
        let pool = pool([&engine]).await;
        assert_eq!(
            (answer(&pool, PROMPT).await.as_str(), pool.context_length()),
            ("hi", None)
        );
    })
    .await;
}

#[tokio::test]
async fn the_shortest_context_counts_and_no_request_goes_beyond_it() {
    let short = saying(
        "hi",
        Config {
            context_length: 50,
            ..config(Dialect::Sglang)
        },
    )
    .await;
    let long = saying("hi", config(Dialect::Trtllm)).await;
    let pool = pool([&short, &long]).await;
    assert_eq!(pool.context_length(), Some(50));
    answer(&pool, PROMPT).await;
    assert_eq!(
        short.exchanges()[0].asked.max_tokens as usize,
        50 - PROMPT.len()
    );
}

#[tokio::test]
async fn a_worker_with_another_tokenizer_is_kept_out() {
    let reversed = |size: u32| {
        (0..size)
            .map(|id| ([!(id as u8)], TokenKind::Ordinary))
            .collect()
    };
    for_each_dialect(async |dialect| {
        // TensorRT-LLM tells only the size.
        let size = if dialect == Dialect::Trtllm {
            1000
        } else {
            VOCABULARY.len() as u32
        };
        let engine = saying(
            "hi",
            Config {
                vocabulary: Arc::new(reversed(size)),
                ..config(dialect)
            },
        )
        .await;
        let pool = pool([&engine]).await;
        assert_eq!(states(&pool), [Mismatched], "{dialect:?}");
        let error = run(&pool, request(PROMPT)).await.unwrap_err();
        assert!(
            matches!(&error, EngineError::Unavailable(why) if why.contains("tokenizer")),
            "{error}"
        );
    })
    .await;
}

#[tokio::test]
async fn conversations_spread_out_and_each_goes_back_to_its_worker() {
    let workers = lettered().await;
    let pool = pool(&workers).await;
    let mut conversations: Vec<_> = (0..6)
        .map(|n| (format!("[system] Be kind. [user] Topic {n}"), String::new()))
        .collect();
    for turn in 0..4 {
        for (history, letters) in conversations.iter_mut().skip(turn % 2) {
            // As with a reasoning opener, the prompt's end is not in the next prompt.
            letters.push_str(&answer(&pool, &format!("{history}<t>\n")).await);
            history.push_str(" [assistant] Yes. [user] Go on.");
        }
    }
    let letters: Vec<_> = conversations
        .into_iter()
        .map(|(_, letters)| letters)
        .collect();
    assert_eq!(letters, ["aa", "bbbb", "cccc", "aaaa", "bbbb", "cccc"]);
}

#[tokio::test]
async fn an_overloaded_worker_spills() {
    let start = || {
        StandIn::start(config(Dialect::Vllm), |_| {
            Script::new(ids("ab")).failing(1, Fault::Hang)
        })
    };
    let workers = [start().await, start().await];
    let pool = pool(&workers).await;
    let mut open = Vec::new();
    for expected in [
        [1, 0],
        [2, 0],
        [3, 0],
        [4, 0],
        [5, 0],
        [6, 0],
        [6, 1],
        [6, 2],
    ] {
        open.push(pool.generate(request(PROMPT)).await.unwrap());
        assert_eq!(workers.each_ref().map(StandIn::running), expected);
    }
}

#[tokio::test]
async fn the_engines_file_is_followed() {
    let workers = lettered().await;
    let [a, b, c] = [0, 1, 2].map(|index| workers[index].address());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("engines");
    fs::write(
        &path,
        format!(
            "\u{feff}# Workers\r\n\r\n# Old Macs end lines so.\r  {b}  # the second\r{a}\r\n{b}/"
        ),
    )
    .unwrap();
    let mut options = options(&workers[..1]);
    options.engines_file = Some(path.clone());
    let interval = options.health_interval;
    let pool = pool_with(options).await;
    let listed = || {
        pool.workers()
            .iter()
            .map(|worker| worker.address.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(listed(), [a.clone(), b.clone()]);

    fs::write(&path, format!("{c}\nnonsense")).unwrap();
    tokio::time::sleep(interval * 3).await;
    assert_eq!(listed(), [a.clone(), b], "a bad file changes nothing");

    fs::write(&path, "").unwrap();
    tokio::time::sleep(interval * 3).await;
    assert_eq!(listed().len(), 2, "nor does one that is empty for a moment");

    fs::write(&path, &c).unwrap();
    eventually("c replaces b", || {
        listed() == [a.clone(), c.clone()] && states(&pool) == [Up, Up]
    })
    .await;
    let mut letters = [
        answer(&pool, "one question").await,
        answer(&pool, "another one").await,
    ];
    letters.sort();
    assert_eq!(letters, ["a", "c"]);

    fs::write(&path, "").unwrap();
    eventually("a file that stays empty", || listed() == [a.clone()]).await;
}

#[tokio::test]
async fn a_bad_engines_file_stops_the_start_and_names_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = options([]);
    let path = options
        .engines_file
        .insert(folder.path().join("engines"))
        .clone();
    let error = async || {
        Pool::start(VOCABULARY.clone(), &[], options.clone())
            .await
            .err()
            .unwrap()
            .to_string()
    };
    assert!(error().await.starts_with("cannot read the engines file"));
    fs::write(path, "# one\n\nhttp://127.0.0.1:1\n").unwrap();
    assert!(
        error()
            .await
            .contains("engines, line 3: an engine is given as KIND=URL")
    );
}
