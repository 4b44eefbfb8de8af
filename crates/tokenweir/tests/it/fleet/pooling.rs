//! `/v1/embeddings` and `/v1/rerank`.

use super::*;

const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";
const DIALECTS: [Dialect; 3] = [Dialect::Vllm, Dialect::Sglang, Dialect::LlamaCpp];

async fn worker(dialect: Dialect) -> StandIn {
    let mut config = Config::new(dialect, Default::default(), 0);
    config.is_pooling = true;
    StandIn::start(config, |_| Script::new([])).await
}

fn table(name: &str, task: &str, workers: &[&StandIn]) -> String {
    let engines = Vec::from_iter(workers.iter().map(|worker| worker.address()));
    format!("[[models]]\nmodel = {name:?}\ntask = {task:?}\nengines = {engines:?}\n")
}

async fn start(text: &str, workers: usize) -> Fleet {
    let fleet = Fleet::start(text, &[]).await;
    eventually(async || fleet.log().matches("worker joined").count() == workers).await;
    fleet
}

#[tokio::test]
async fn every_engine_gives_one_shape() {
    for dialect in DIALECTS {
        let engine = worker(dialect).await;
        let fleet = start(
            &(table("e", "embed", &[&engine]) + &table("r", "rerank", &[&engine])),
            2,
        )
        .await;
        let vector = |index, first: f64| json!({"object": "embedding", "index": index, "embedding": [first, 0.5, 0.5, 0.5]});
        for input in [json!(["a", "bcd"]), json!([[7], [7, 8, 9]])] {
            let reply = fleet
                .post(
                    EMBEDDINGS,
                    &json!({"input": input, "encoding_format": null}),
                )
                .await;
            let usage = json!({"prompt_tokens": 4, "total_tokens": 4});
            let expected = json!({"object": "list", "model": "e", "data": [vector(0, 1.0), vector(1, 3.0)], "usage": usage});
            assert_eq!(body(reply, 200).await, expected, "{dialect:?}");
        }
        let sent: Value = serde_json::from_slice(&engine.exchanges()[0].body).unwrap();
        assert_eq!(sent["model"], "mock");

        let asked = json!({"query": "q", "documents": ["bb", "a", {"text": "ccc"}], "top_n": 2});
        let ranking = body(fleet.post(RERANK, &asked).await, 200).await;
        let result = |index, text: &str| json!({"index": index, "relevance_score": text.len() as f64, "document": {"text": text}});
        assert_eq!(
            ranking["results"],
            json!([result(2, "ccc"), result(0, "bb")]),
            "{dialect:?}"
        );
        assert_eq!(
            (&ranking["model"], &ranking["usage"]["total_tokens"]),
            (&json!("r"), &json!(6))
        );
        let bare = fleet
            .post(RERANK, &with(&asked, json!({"return_documents": false})))
            .await;
        assert_eq!(
            body(bare, 200).await["results"][0],
            json!({"index": 2, "relevance_score": 3.0})
        );

        for (field, is_read) in [
            ("dimensions", dialect != Dialect::LlamaCpp),
            ("truncate_prompt_tokens", dialect == Dialect::Vllm),
        ] {
            let reply = fleet
                .post(EMBEDDINGS, &json!({"input": "a", field: 2}))
                .await;
            assert!(is_read && reply.status() == 200 || refusal(reply, 400).await.contains(field));
        }
    }
}

#[tokio::test]
async fn a_wrong_request_is_refused_with_its_cause() {
    let (engine, chat) = (worker(Dialect::Sglang).await, Speaker::of("Hi").await);
    let fleet = start(
        &(table("e", "embed", &[&engine]) + &chat.table(&["chat"])),
        2,
    )
    .await;
    let image = json!({"text": "a", "image": "http://127.0.0.1:1/a.png"});
    for (route, asked, cause) in [
        (EMBEDDINGS, json!({}), "input"),
        (EMBEDDINGS, json!({"input": []}), "input"),
        (EMBEDDINGS, json!({"input": ["a", [1]]}), "input"),
        (EMBEDDINGS, json!({"input": [image]}), "input"),
        (EMBEDDINGS, json!({"input": vec!["a"; 2049]}), "2048"),
        (
            EMBEDDINGS,
            json!({"input": "a", "dimensions": 0}),
            "dimensions",
        ),
        (
            EMBEDDINGS,
            json!({"input": "a", "encoding_format": "hex"}),
            "encoding_format",
        ),
        (
            EMBEDDINGS,
            json!({"input": "a", "lora_path": "sql"}),
            "lora_path",
        ),
        (EMBEDDINGS, json!({"input": ""}), "the engine refused"),
        (
            EMBEDDINGS,
            json!({"input": "a", "model": "chat"}),
            "has no /v1/embeddings",
        ),
        (RERANK, json!({"query": "q", "documents": []}), "documents"),
        (
            RERANK,
            json!({"query": "q", "documents": ["a"], "model": "e"}),
            "has no /v1/rerank",
        ),
        (
            RERANK,
            json!({"query": "q", "documents": [image]}),
            "documents",
        ),
        (
            CHAT,
            request(CHAT, json!({"model": "e"})),
            "served at /v1/embeddings",
        ),
    ] {
        let why = refusal(fleet.post(route, &asked).await, 400).await;
        assert!(why.contains(cause), "{why}");
    }
    assert!(engine.exchanges().is_empty());
    assert_eq!(
        fleet.chat(&request(CHAT, json!({}))).await.choices[0].content,
        "Hi"
    );
    assert_eq!(fleet.model_names("").await, json!(["e", "chat"]));
}

#[tokio::test]
async fn keys_and_their_limits_hold() {
    let (engine, chat) = (worker(Dialect::Vllm).await, Speaker::of("Hi").await);
    let keys =
        key("search", "s") + "tokens_per_minute = 10\n" + &key("talk", "t") + "models = ['chat']\n";
    let fleet = start(
        &(table("e", "embed", &[&engine]) + &chat.table(&["chat"]) + &keys),
        2,
    )
    .await;
    let asked = json!({"model": "e", "input": "a".repeat(400), "user": "u"});
    assert_eq!(fleet.send("wrong", EMBEDDINGS, &asked).await.status(), 401);
    assert_eq!(fleet.send("t", EMBEDDINGS, &asked).await.status(), 404);
    let reply = fleet.send("s", EMBEDDINGS, &asked).await;
    assert_eq!(reply.headers()["x-tokenweir-ignored-fields"], "user");
    assert_eq!(reply.headers()["x-ratelimit-remaining-tokens"], "0");
    assert_eq!(fleet.send("s", EMBEDDINGS, &asked).await.status(), 429);
    assert!(
        fleet
            .metrics("t")
            .await
            .contains(r#"model="e",key="search",kind="prompt"} 400"#)
    );
    let sent: Value = serde_json::from_slice(&engine.exchanges()[0].body).unwrap();
    assert!(sent["cache_salt"].is_string());
}

#[tokio::test]
async fn another_worker_answers_for_one_that_fails() {
    let (mut first, mut second) = (worker(Dialect::Vllm).await, worker(Dialect::LlamaCpp).await);
    let fleet = start(&table("e", "embed", &[&first, &second]), 2).await;
    let embed = async || {
        fleet
            .post(EMBEDDINGS, &json!({"input": "a"}))
            .await
            .status()
    };
    first.interfere(EMBEDDINGS, 500, usize::MAX);
    for _ in 0..8 {
        assert_eq!(embed().await, 200);
    }
    fleet.log_with("worker is ejected").await;
    first.kill().await;
    second.kill().await;
    eventually(async || fleet.get("/health").await.status() == 503).await;
    assert_eq!(embed().await, 503);
}

#[tokio::test]
async fn a_name_from_a_worker_yields_to_one_in_the_file() {
    let (engine, chat) = (worker(Dialect::Vllm).await, Speaker::of("Hi").await);
    // Every mock calls its model `mock`.
    let text = table("auto", "embed", &[&engine]) + &chat.table(&["mock"]);
    let fleet = Fleet::start(&text, &[]).await;
    assert_eq!(fleet.answer("", "mock").await, "Hi");
    assert_eq!(fleet.model_names("").await, json!(["mock"]));
    fleet.log_with("another has its name").await;
    let ready = fleet.metric(r#"model_ready{model="auto"}"#).await;
    assert_eq!(ready, Some(0.0));
}
