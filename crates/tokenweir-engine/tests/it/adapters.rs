//! LoRA adapters, and workers that serve another model.

use tokenweir_engine::WorkerState::{Mismatched, Up};
use tokenweir_engine::{EngineError, Pool, Request};
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};

use crate::fixture::*;

fn with_adapters(dialect: Dialect, adapters: &[&str]) -> Config {
    Config {
        adapters: adapters.iter().map(|&name| name.to_owned()).collect(),
        ..config(dialect)
    }
}

async fn pool_naming<'a>(
    adapters: &[&str],
    workers: impl IntoIterator<Item = &'a StandIn>,
) -> Pool {
    let mut options = options(workers);
    options.adapters = adapters.iter().map(|&name| name.to_owned()).collect();
    pool_with(options).await
}

fn asking(adapter: Option<&str>) -> Request {
    let mut request = request(PROMPT);
    request.adapter = adapter.map(Into::into);
    request
}

#[tokio::test]
async fn a_request_gets_its_adapter_and_no_other() {
    for_each_dialect(async |dialect| {
        let engine = saying("hi<eos>", with_adapters(dialect, &["sql", "poems"])).await;
        let pool = pool_naming(&["sql", "poems", "absent"], [&engine]).await;
        for adapter in [None, Some("poems"), Some("sql"), Some("absent")] {
            let result = run(&pool, asking(adapter)).await;
            if adapter == Some("absent") || adapter.is_some() && dialect == Dialect::Trtllm {
                let is_named = matches!(&result, Err(EngineError::Unavailable(why)) if why.contains(adapter.unwrap()));
                assert!(is_named, "{dialect:?} {result:?}");
            } else {
                let asked = engine.exchanges().pop().unwrap().asked;
                assert_eq!(asked.adapters, adapter.as_slice(), "{dialect:?}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn llama_cpp_keeps_on_the_adapters_that_have_no_name_here() {
    let engine = saying(
        "hi<eos>",
        with_adapters(Dialect::LlamaCpp, &["always", "sql"]),
    )
    .await;
    let pool = pool_naming(&["sql"], [&engine]).await;
    for (adapter, on) in [(None, &["always"][..]), (Some("sql"), &["always", "sql"])] {
        run(&pool, asking(adapter)).await.unwrap();
        assert_eq!(engine.exchanges().pop().unwrap().asked.adapters, on);
    }
}

#[tokio::test]
async fn llama_cpp_uses_its_cache_only_if_all_requests_have_the_same_adapters() {
    let engine = saying("hi<eos>", with_adapters(Dialect::LlamaCpp, &["sql"])).await;
    for (named, caches) in [("sql", false), ("elsewhere", true)] {
        let pool = pool_naming(&[named], [&engine]).await;
        run(&pool, asking(None)).await.unwrap();
        let body = engine.exchanges().pop().unwrap().body;
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["cache_prompt"], caches);
    }
}

#[tokio::test]
async fn only_a_worker_with_the_adapter_takes_over() {
    let breaks_off = |_: &_| Script::new(ids("abcd<eos>")).failing(2, Fault::Cut);
    let workers = [
        StandIn::start(with_adapters(Dialect::Vllm, &["sql"]), breaks_off).await,
        saying("base<eos>", config(Dialect::Vllm)).await,
        StandIn::start(with_adapters(Dialect::Sglang, &["sql"]), |asked| {
            continuing("abcd<eos>", asked)
        })
        .await,
    ];
    let pool = pool_naming(&["sql"], &workers).await;
    assert_eq!(
        run(&pool, asking(Some("sql"))).await.unwrap().text,
        "abcd<eos>"
    );
    assert_eq!(times_asked(&workers), [1, 0, 1]);
    assert_eq!(workers[2].exchanges()[0].asked.adapters, ["sql"]);
}

#[tokio::test]
async fn a_worker_with_our_tokenizer_and_another_model_is_kept_out() {
    for_each_dialect(async |dialect| {
        let loading = |path: &str| Config {
            model_path: path.into(),
            ..config(dialect)
        };
        let workers = [
            saying("wrong", loading("Qwen/Qwen3-8B")).await,
            saying("right", loading("/models/Qwen3-32B-FP8")).await,
        ];
        let mut options = options(&workers);
        options.model_names = vec!["Qwen/Qwen3-32B".into()];
        let pool = pool_with(options).await;
        assert_eq!(states(&pool), [Mismatched, Up], "{dialect:?}");
        assert_eq!(run(&pool, request(PROMPT)).await.unwrap().text, "right");
    })
    .await;
}

#[tokio::test]
async fn a_worker_is_out_while_its_name_is_another_served_models() {
    let engine = saying("hi", config(Dialect::Vllm)).await;
    let pool = pool([&engine]).await;
    pool.set_other_models(&["mock".into()]);
    eventually("it is out", || states(&pool) == [Mismatched]).await;
    pool.set_other_models(&[]);
    eventually("it is back", || states(&pool) == [Up]).await;
}
