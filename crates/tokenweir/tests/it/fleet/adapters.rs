//! LoRA adapters as models, and workers that serve another model.

use super::*;
use crate::cli::run;

async fn speaker(text: &str, change: impl FnOnce(&mut Config)) -> Speaker {
    let model = TestModel::tiny();
    let mut config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
    change(&mut config);
    let script = Script::new(model.turn(text));
    let engine = StandIn::start(config, move |_| script.clone()).await;
    Speaker { model, engine }
}

#[tokio::test]
async fn an_adapter_is_a_model_of_its_own_on_the_workers_of_its_base() {
    let base = speaker("Hi", |config| config.adapters = vec!["sql".into()]).await;
    let keys = key("all", "a") + &key("analysts", "b") + "models = ['sql']\n";
    let file = |adapters: &str| {
        format!(
            "{}adapters = {adapters}\n{keys}",
            base.table(&["base", "*"])
        )
    };
    let fleet = Fleet::start(&file("['sql', 'absent']"), &[]).await;
    assert_eq!(fleet.answer("a", "base").await, "Hi");
    assert_eq!(
        fleet.model_names("a").await,
        json!(["base", "sql", "absent"])
    );
    assert_eq!(fleet.model_names("b").await, json!(["sql"]));
    for api in APIS {
        for (name, adapters) in [("sql", &["sql"][..]), ("base", &[])] {
            let reply = fleet
                .send("a", api, &request(api, json!({"model": name})))
                .await;
            assert_eq!(body(reply, 200).await["model"], name);
            assert_eq!(
                base.engine.exchanges().pop().unwrap().asked.adapters,
                adapters
            );
        }
    }
    assert_eq!(fleet.ask("b", "base").await.status(), 404);
    assert_eq!(fleet.answer("b", "sql").await, "Hi");
    assert!(
        refusal(fleet.ask("a", "absent").await, 503)
            .await
            .contains("adapter `absent`")
    );
    let metrics = fleet.metrics("a").await;
    assert!(metrics.contains(r#"model="sql",key="analysts",outcome="completed""#));
    let sent = format!(
        "{}\"}} {}\n",
        base.engine.address(),
        base.engine.exchanges().len()
    );
    assert!(metrics.contains(&sent), "a worker counts once: {metrics}");

    fleet.rewrite(&file("['absent']")).await;
    assert_eq!(fleet.model_names("a").await, json!(["base", "absent"]));
}

#[tokio::test]
async fn a_worker_under_the_wrong_model_gets_no_requests() {
    let small = speaker("small", |config| config.model_path = "Qwen/Qwen3-8B".into()).await;
    let file = small.table(&["qwen3-32b"]);
    let fleet = Fleet::start(&file, &[]).await;
    fleet.log_with("worker is kept out").await;
    let why = refusal(fleet.ask("", "qwen3-32b").await, 503).await;
    assert!(
        why.contains("`Qwen/Qwen3-8B`") && why.contains("--engine-model"),
        "{why}"
    );
    fleet
        .rewrite(&(file + "engine_model = 'Qwen/Qwen3-8B'"))
        .await;
    assert_eq!(fleet.answer("", "qwen3-32b").await, "small");

    // Every mock calls its model `mock`.
    let (own, other) = (Speaker::of("own").await, Speaker::of("other").await);
    fleet
        .rewrite(&(own.table(&["mock"]) + &other.table(&["other"])))
        .await;
    assert_eq!(fleet.answer("", "mock").await, "own");
    eventually(async || {
        fleet
            .ask("", "other")
            .await
            .text()
            .await
            .unwrap()
            .contains("another model")
    })
    .await;
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_before_any_download() {
    let engine = "--engine vllm=127.0.0.1:1";
    for (flags, cause) in [
        ("--adapter sql".to_owned(), "needs a worker"),
        ("--task embed".to_owned(), "needs a worker"),
        (format!("{engine} --adapter sql*"), "cannot be empty"),
        (
            format!("{engine} --adapter sql --served-model-name sql"),
            "twice",
        ),
        (
            format!("{engine} --adapter sql --task rerank"),
            "only a model that generates",
        ),
        (
            "--engine trtllm=127.0.0.1:1 --task embed".to_owned(),
            "cannot serve embeddings",
        ),
    ] {
        let line = format!("serve ./absent --port 0 --store none {flags}");
        let error = run(&Vec::from_iter(line.split(' ')), "").await.unwrap_err();
        assert!(error.contains(cause), "{flags}: {error}");
    }
}

#[tokio::test]
async fn llama_cpp_is_not_asked_to_embed_with_a_named_adapter_on() {
    let base = speaker("Hi", |config| {
        (config.dialect, config.adapters) = (Dialect::LlamaCpp, vec!["sql".into()]);
    })
    .await;
    let text = base.table(&["whole"]) + &base.table(&["base"]) + "adapters = ['sql']";
    let fleet = Fleet::start(&text, &[]).await;
    base.engine.interfere("/v1/embeddings", 500, usize::MAX);
    for (model, is_refused) in [("base", true), ("whole", false)] {
        fleet.answer("", model).await;
        let asked = json!({"model": model, "input": "a"});
        let reply = fleet.post("/v1/embeddings", &asked).await;
        assert_eq!(reply.status() == 400, is_refused, "{model}");
    }
}
