//! What only some engines can do reaches those that can, and is refused by the others.

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokenweir_engine::{Capabilities, Capability, Engine, EngineError, Request, Step};
use tokenweir_standin::{Config, Dialect, Release, logprob, top_logprobs};
use tokenweir_types::Logprobs;

use crate::fixture::*;

const ALL: [Capability; 5] = [
    Capability::Priority,
    Capability::CacheSalt,
    Capability::AllowedTokenIds,
    Capability::BadWords,
    Capability::PromptLogprobs,
];

fn needing(capability: Capability) -> Request {
    let mut request = request(PROMPT);
    match capability {
        Capability::Priority => request.priority = -7,
        Capability::CacheSalt => (request.cache_salt, request.client_salt) = (Some(1), Some(2)),
        Capability::AllowedTokenIds => request.sampling.allowed_token_ids = vec![104, 105],
        Capability::BadWords => request.sampling.bad_words = vec!["no".into()],
        _ => request.sampling.prompt_logprobs = Some(2),
    }
    request
}

/// The JSON body of the one request that an engine gets.
async fn sent(config: Config, request: Request) -> Value {
    let engine = saying("hi<eos>", config).await;
    run(&pool([&engine]).await, request).await.unwrap();
    serde_json::from_slice(&engine.exchanges()[0].body).unwrap()
}

#[tokio::test]
async fn an_engine_is_never_sent_what_it_would_ignore() {
    for_each_dialect(async |dialect| {
        let engine = saying("hi<eos>", config(dialect)).await;
        let pool = pool([&engine]).await;
        let expected: &[_] = match dialect.kind() {
            "vllm" => &ALL,
            "sglang" => &[
                Capability::Priority,
                Capability::CacheSalt,
                Capability::PromptLogprobs,
            ],
            "trtllm" => &[Capability::BadWords],
            _ => &[],
        };
        for capability in ALL {
            let (can, before) = (expected.contains(&capability), engine.exchanges().len());
            assert_eq!(
                pool.capabilities().contains(capability),
                can,
                "{dialect:?} {capability:?}"
            );
            match run(&pool, needing(capability)).await {
                Ok(output) => assert!(
                    can && output.text == "hi<eos>",
                    "{dialect:?} {capability:?}"
                ),
                Err(EngineError::Refused(why)) => {
                    assert!(
                        !can && why.contains(capability.name()),
                        "{dialect:?}: {why}"
                    );
                    assert_eq!(engine.exchanges().len(), before);
                }
                Err(other) => panic!("{dialect:?} {capability:?}: {other}"),
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_pool_can_do_what_all_of_its_workers_can() {
    let vllm = saying("", config(Dialect::Vllm)).await;
    let mut old_sglang = config(Dialect::Sglang);
    old_sglang.release = Release::Oldest;
    let mut old_sglang = saying("", old_sglang).await;
    let pool = pool([&vllm, &old_sglang]).await;
    assert_eq!(
        pool.capabilities(),
        Capabilities::from([
            Capability::PromptLogprobs,
            Capability::WebP,
            Capability::Adapters
        ])
    );
    old_sglang.kill().await;
    eventually("only vLLM counts", || {
        pool.capabilities().contains(Capability::BadWords)
    })
    .await;
}

#[tokio::test]
async fn each_engine_gets_them_in_its_own_terms() {
    let vllm = async |capability| sent(config(Dialect::Vllm), needing(capability)).await;
    assert_eq!(vllm(Capability::Priority).await["priority"], -7);
    assert_eq!(vllm(Capability::CacheSalt).await["cache_salt"], "2");
    assert_eq!(
        vllm(Capability::BadWords).await["sampling_params"]["bad_words"],
        json!(["no"])
    );
    let allowing = vllm(Capability::AllowedTokenIds).await;
    assert_eq!(
        allowing["sampling_params"]["allowed_token_ids"],
        json!([104, 105])
    );

    // SGLang takes the higher first, and a request without a priority last.
    let sglang = async |request| sent(config(Dialect::Sglang), request).await;
    assert_eq!(sglang(needing(Capability::Priority)).await["priority"], 7);
    assert_eq!(sglang(request(PROMPT)).await["priority"], 0);
    assert_eq!(
        sglang(needing(Capability::CacheSalt)).await["cache_salt"],
        "2"
    );

    let trtllm = saying("hi<eos>", config(Dialect::Trtllm)).await;
    run(&pool([&trtllm]).await, needing(Capability::BadWords))
        .await
        .unwrap();
    let in_field_24 = b"\xc2\x01\x02no\xc2\x01\x03 no";
    let body = trtllm.exchanges().remove(0).body;
    assert!(
        body.windows(in_field_24.len())
            .any(|bytes| bytes == in_field_24)
    );
}

#[tokio::test]
async fn the_first_step_has_the_logprobs_of_the_prompt() {
    let scored = |&id| Logprobs {
        logprob: logprob(id),
        top: top_logprobs(2).collect(),
    };
    let expected: Box<[_]> = ids(PROMPT)[1..].iter().map(scored).collect();
    for dialect in [
        Dialect::Vllm,
        Dialect::VllmStock,
        Dialect::Sglang,
        Dialect::SglangCumulative,
    ] {
        for (max_tokens, output, requests) in [(0, "", 1), (1, "h", 1), (9, "hi<eos>", 2)] {
            let engine = saying("hi<eos>", config(dialect)).await;
            let mut request = needing(Capability::PromptLogprobs);
            request.max_tokens = max_tokens;
            let pool = pool([&engine]).await;
            let generation = pool.generate(request).await.unwrap();
            let steps: Vec<Step> = generation.try_collect().await.unwrap();
            assert_eq!(
                steps[0].prompt_logprobs.as_ref(),
                Some(&expected),
                "{dialect:?}"
            );
            assert!(steps[1..].iter().all(|step| step.prompt_logprobs.is_none()));
            let tokens = steps.iter().flat_map(|step| &step.tokens);
            assert_eq!(Vec::from_iter(tokens.map(|token| token.id)), ids(output));
            assert_eq!(engine.exchanges().len(), requests, "{dialect:?}");
        }
    }
}
