//! What reaches the engine.

use hyper::HeaderMap;
use serde_json::json;
use tokenweir_core::Finish;
use tokenweir_engine::{EngineError, Request, TraceContext};
use tokenweir_standin::{Asked, Dialect, Exchange, Script, StandIn};

use crate::fixture::*;

fn with_every_setting() -> Request {
    let mut request = request(PROMPT);
    request.max_tokens = 9;
    let sampling = &mut request.sampling;
    (
        sampling.temperature,
        sampling.top_p,
        sampling.top_k,
        sampling.min_p,
    ) = (0.7, 0.9, 40, 0.05);
    (
        sampling.presence_penalty,
        sampling.frequency_penalty,
        sampling.repetition_penalty,
    ) = (0.1, -0.2, 1.3);
    (sampling.seed, sampling.logprobs) = (Some(42), Some(2));
    (sampling.logit_bias, sampling.stop_token_ids) = (vec![(7, -100.0), (97, 1.5)], vec![46, EOS]);
    request
}

async fn exchange(dialect: Dialect, request: Request) -> Exchange {
    let engine = StandIn::start(config(dialect), |_| Script {
        cached_tokens: 3,
        ..Script::new(ids("hi."))
    })
    .await;
    run(&pool([&engine]).await, request).await.unwrap();
    engine.exchanges().remove(0)
}

#[tokio::test]
async fn every_setting_comes_through() {
    for_each_dialect(async |dialect| {
        let asked = exchange(dialect, with_every_setting()).await.asked;
        let expected = Asked {
            request_id: asked.request_id.clone(),
            prompt: ids(PROMPT),
            max_tokens: 9,
            stop_token_ids: if dialect == Dialect::LlamaCpp {
                vec![]
            } else {
                vec![EOS, CALL, 46]
            },
            logprobs: Some(2),
            logit_bias: vec![(7, -100.0), (97, 1.5)],
            seed: Some(42),
            top_k: 40,
            settings: [0.7, 0.9, 0.05, 0.1, -0.2, 1.3].map(Some),
            ..Asked::default()
        };
        assert_eq!(asked, expected, "{dialect:?}");
    })
    .await;
}

#[tokio::test]
async fn neutral_settings_are_sent_too_since_defaults_differ() {
    for_each_dialect(async |dialect| {
        let mut request = request(PROMPT);
        request.sampling.temperature = 0.0;
        let asked = exchange(dialect, request).await.asked;
        assert_eq!(
            asked.settings,
            [0.0, 1.0, 0.0, 0.0, 0.0, 1.0].map(Some),
            "{dialect:?}"
        );
        assert_eq!(
            (asked.top_k, asked.seed, asked.logprobs),
            (0, None, None),
            "{dialect:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn min_tokens_holds_on_every_engine() {
    for_each_dialect(async |dialect| {
        // A model that ends as soon as it may.
        let engine = StandIn::start(config(dialect), move |asked| {
            let is_banned = asked
                .logit_bias
                .iter()
                .any(|&(id, bias)| id == CALL && bias <= -100.0);
            let forced = match dialect {
                _ if is_banned => asked.max_tokens,
                // It holds back only its own end id.
                Dialect::Trtllm => 0,
                _ => asked.min_tokens,
            };
            Script::new(ids(&format!("{}<call>", "a".repeat(forced as usize))))
        })
        .await;
        let mut request = request(PROMPT);
        request.sampling.min_tokens = 3;
        let outcome = run(&pool([&engine]).await, request).await.unwrap();
        assert_eq!(
            (outcome.text.as_str(), outcome.finish),
            ("aaa<call>", Some(Finish::Stop)),
            "{dialect:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn tensorrt_llm_bans_an_added_token_but_takes_no_other_bias_for_it() {
    let engine = saying("hi", config(Dialect::Trtllm)).await;
    let pool = pool([&engine]).await;
    let with_bias = async |bias: &[(u32, f32)]| {
        let mut request = request(PROMPT);
        request.sampling.logit_bias = bias.to_vec();
        run(&pool, request).await
    };
    let bias = [(CALL, -100.0), (97, 1.0)];
    with_bias(&bias).await.unwrap();
    assert_eq!(engine.exchanges()[0].asked.logit_bias, bias);
    for bias in [(CALL, 1.0), (u32::MAX, 1.0), (u32::MAX, -100.0)] {
        assert!(
            matches!(with_bias(&[bias]).await, Err(EngineError::Refused(_))),
            "{bias:?}"
        );
    }
}

#[tokio::test]
async fn a_well_formed_trace_is_passed_on() {
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let trace = |parent: &str| {
        let mut headers = HeaderMap::new();
        headers.insert("traceparent", parent.parse().unwrap());
        headers.insert("tracestate", "a=b".parse().unwrap());
        TraceContext::from_headers(&headers)
    };
    assert_eq!(
        [trace(&parent[1..]), trace(&parent.replace('c', "z"))],
        [None, None]
    );
    for_each_dialect(async |dialect| {
        let mut request = request(PROMPT);
        request.trace = trace(parent);
        let headers = exchange(dialect, request).await.headers;
        assert_eq!(
            [&headers["traceparent"], &headers["tracestate"]],
            [parent, "a=b"],
            "{dialect:?}"
        );
    })
    .await;
}

/// Has both sides of an exchange judged by the engines' own classes.
#[tokio::test]
#[ignore = "needs ENGINE_SCHEMAS_PYTHON; see .ci/check_engine_schemas.py"]
async fn requests_and_mocks_fit_the_engines_own_schemas() {
    let mut exchanges = Vec::new();
    for dialect in Dialect::ALL
        .into_iter()
        .filter(|&dialect| dialect != Dialect::LlamaCpp)
    {
        let mut full = with_every_setting();
        full.sampling.min_tokens = 1;
        for (name, request) in [("full", full), ("plain", request(PROMPT))] {
            let Exchange { body, messages, .. } = exchange(dialect, request).await;
            exchanges
                .push(json!({ "dialect": format!("{dialect:?}"), "case": name, "body": body, "messages": messages }));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &exchanges).unwrap();
    let python = std::env::var("ENGINE_SCHEMAS_PYTHON").expect("ENGINE_SCHEMAS_PYTHON");
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../.ci/check_engine_schemas.py"
    );
    assert!(
        std::process::Command::new(python)
            .arg(script)
            .arg(file.path())
            .status()
            .unwrap()
            .success()
    );
}
