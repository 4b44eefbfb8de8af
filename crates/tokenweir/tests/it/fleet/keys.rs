//! Named keys: their models, limits and usage.

use super::*;

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

#[tokio::test]
async fn a_key_sees_only_its_models() {
    let (first, second) = tokio::join!(Speaker::of("One"), Speaker::of("Two"));
    let models = first.table(&["hidden", "h-*"]) + &second.table(&["b", "c-*"]);
    let keys = key("all", "1") + &key("some", "2") + "models = ['b']\n" + &key("none", "3");
    let fleet = Fleet::start(&(models + &keys + "models = ['gone']"), &[]).await;
    fleet.log_with("no model has the name `gone`").await;
    assert_eq!(fleet.answer("1", "hidden").await, "One");
    assert_eq!(fleet.answer("2", "c-1").await, "Two");
    assert_eq!(fleet.model_names("2").await, json!(["b"]));
    let by_default = body(fleet.send("2", CHAT, &request(CHAT, json!({}))).await, 200).await;
    assert_eq!(by_default["model"], "b");

    let hidden = json!({"model": "h-1"});
    let mut requests = Vec::from(APIS.map(|api| (api, request(api, hidden.clone()))));
    requests.extend([
        (COMPLETIONS, with(&hidden, json!({"prompt": "a"}))),
        ("/tokenize", with(&hidden, json!({"prompt": "a"}))),
        ("/detokenize", with(&hidden, json!({"tokens": [1]}))),
        (
            "/v1/messages/count_tokens",
            request(MESSAGES, hidden.clone()),
        ),
        (
            "/v1/responses/input_tokens",
            request(RESPONSES, hidden.clone()),
        ),
        ("/v1/models/h-1", Value::Null),
    ]);
    for (path, request) in requests {
        let problem = refusal(fleet.send("2", path, &request).await, 404).await;
        assert!(
            problem.ends_with("is not served here; use `b`"),
            "{path}: {problem}"
        );
        assert_eq!(fleet.send("3", path, &request).await.status(), 404);
        assert_eq!(fleet.send("1", path, &request).await.status(), 200);
    }
}

#[tokio::test]
async fn a_name_keeps_its_responses_and_cache_when_its_secret_is_replaced() {
    let speaker = Speaker::of("Hi").await;
    let file = |secret| speaker.table(&["m"]) + &key("team", secret) + &key("other", "other");
    let fleet = Fleet::start(&file("old"), &[]).await;
    let salt = async |secret| {
        fleet.answer(secret, "m").await;
        speaker.last_sent("cache_salt")
    };
    let old_salt = salt("old").await;
    let stored = fleet.send("old", RESPONSES, &json!({"input": "a"})).await;
    let path = format!(
        "{RESPONSES}/{}",
        body(stored, 200).await["id"].as_str().unwrap()
    );

    fleet.rewrite(&file("new")).await;
    for (secret, status) in [("new", 200), ("old", 401), ("other", 404)] {
        assert_eq!(
            fleet.send(secret, &path, &Value::Null).await.status(),
            status
        );
    }
    assert_eq!(salt("new").await, old_salt);
    assert_ne!(salt("other").await, old_salt);
}

#[tokio::test]
async fn taking_out_the_last_key_lets_nobody_in() {
    let speaker = Speaker::of("Hi").await;
    let fleet = Fleet::start(&(speaker.table(&["m"]) + &key("team", "s")), &[]).await;
    fleet.rewrite(&speaker.table(&["m"])).await;
    assert_eq!(fleet.ask("s", "m").await.status(), 401);
    assert_eq!(fleet.get("/v1/models").await.status(), 401);
}

#[tokio::test]
async fn requests_are_limited_for_each_name_and_a_reload_forgives_none() {
    let speaker = Speaker::of("Hi").await;
    let file = |secret| {
        speaker.table(&["m"])
            + &key("free", "free")
            + &key("team", secret)
            + "requests_per_minute = 1"
    };
    let fleet = Fleet::start(&file("old"), &[]).await;
    fleet.answer("free", "m").await;
    let first = fleet.ask("old", "m").await;
    assert_eq!(first.status(), 200);
    assert_eq!(header(&first, "x-ratelimit-limit-requests"), "1");
    assert_eq!(header(&first, "x-ratelimit-remaining-requests"), "0");
    assert!(header(&first, "x-ratelimit-reset-requests").ends_with('s'));

    fleet.rewrite(&file("new")).await;
    let refused = fleet
        .send("new", MESSAGES, &request(MESSAGES, json!({})))
        .await;
    assert!((2..=60).contains(&header(&refused, "retry-after").parse::<u32>().unwrap()));
    assert_eq!(
        header(&refused, "anthropic-ratelimit-requests-remaining"),
        "0"
    );
    let reset = header(&refused, "anthropic-ratelimit-requests-reset");
    assert!(reset.parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now());
    let error = &body(refused, 429).await["error"];
    assert_eq!(error["type"], "rate_limit_error");
    assert!(
        error["message"]
            .as_str()
            .unwrap()
            .contains("limit of 1 requests a minute")
    );
    let free = fleet.ask("free", "m").await;
    assert!(free.status() == 200 && !free.headers().contains_key("x-ratelimit-limit-requests"));
}

#[tokio::test]
async fn tokens_are_charged_as_the_usage_says_and_not_for_a_refusal() {
    let speaker = Speaker::of("Hello world").await;
    let keys = key("free", "free") + &key("team", "s") + "tokens_per_minute = 1";
    let fleet = Fleet::start(&(speaker.table(&["m"]) + &keys), &[]).await;
    fleet.answer("free", "m").await;
    speaker.engine.interfere("/inference/v1/generate", 400, 1);
    assert_eq!(fleet.ask("s", "m").await.status(), 400);

    let usage = body(fleet.ask("s", "m").await, 200).await["usage"].take();
    let refused = fleet.ask("s", "m").await;
    let wait: u64 = header(&refused, "retry-after").parse().unwrap();
    assert_eq!(usage["total_tokens"], wait.div_ceil(60));
    assert_eq!(header(&refused, "x-ratelimit-remaining-tokens"), "0");
    assert!(refusal(refused, 429).await.contains("1 tokens a minute"));
}

#[tokio::test]
async fn a_stream_counts_as_open_until_its_client_leaves() {
    let speaker = Speaker::of("Hi").await;
    let keys = key("free", "free") + &key("team", "s") + "max_open_requests = 1";
    let fleet = Fleet::start(&(speaker.table(&["m"]) + &keys), &[]).await;
    fleet.answer("free", "m").await;
    let open = fleet.send("s", CHAT, &hanging("m")).await;
    assert!(
        refusal(fleet.ask("s", "m").await, 429)
            .await
            .contains("1 open requests")
    );
    assert_eq!(fleet.answer("free", "m").await, "Hi");
    drop(open);
    eventually(async || fleet.ask("s", "m").await.status() == 200).await;
}

#[tokio::test]
async fn a_keys_priority_reaches_the_engines_that_have_one() {
    let llama = Speaker::with(TestModel::tiny(), Dialect::LlamaCpp, "Hi");
    let (vllm, llama) = tokio::join!(Speaker::of("Hi"), llama);
    let text = vllm.table(&["v"]) + &llama.table(&["l"]) + &key("batch", "s") + "priority = 5";
    let fleet = Fleet::start(&text, &[]).await;
    let sent = || vllm.last_sent("priority");
    let ask = async |priority| {
        fleet
            .send("s", CHAT, &request(CHAT, json!({"priority": priority})))
            .await
    };
    fleet.answer("s", "v").await;
    assert_eq!(sent(), 5);
    body(ask(2).await, 200).await;
    assert_eq!(sent(), 7);
    assert!(refusal(ask(-1).await, 400).await.contains("cannot raise"));
    assert_eq!(fleet.answer("s", "l").await, "Hi");
}

#[tokio::test]
async fn usage_is_told_by_model_and_key_until_the_key_goes() {
    let speaker = Speaker::of("Hello world").await;
    let kept = speaker.table(&["m", "alias"]) + &key("ops", "1");
    let fleet = Fleet::start(&(kept.clone() + &key(r#"the "search" team"#, "hush")), &[]).await;
    fleet.answer("1", "m").await;
    let usage = body(fleet.ask("hush", "alias").await, 200).await["usage"].take();
    let labels = r#"model="m",key="the \"search\" team""#;
    let metrics = fleet.metrics("1").await;
    for line in [
        format!(
            r#"usage_tokens_total{{{labels},kind="prompt"}} {}"#,
            usage["prompt_tokens"]
        ),
        format!(
            r#"usage_tokens_total{{{labels},kind="output"}} {}"#,
            usage["completion_tokens"]
        ),
        format!(r#"usage_answers_total{{{labels},outcome="completed"}} 1"#),
        r#"time_between_tokens_seconds_count{model="m"} 3"#.into(),
    ] {
        assert!(
            metrics.contains(&format!("\ntokenweir_{line}\n")),
            "{line} is not in {metrics}"
        );
    }
    let log = fleet
        .log_with(r#"team"}: answered outcome="completed" model="m""#)
        .await;
    assert!(log.contains("between_tokens_ms=") && !log.contains("hush"));

    fleet.rewrite(&kept).await;
    eventually(async || !fleet.metrics("1").await.contains("search")).await;
    assert!(fleet.metrics("1").await.contains(r#"key="ops""#));
}
