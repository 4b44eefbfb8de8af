//! Where an engine's releases differ. The table of generations runs on the oldest too.

use std::sync::Arc;

use serde_json::Value;
use tokenweir_core::{Format, Lexicon, TokenKind, Vocabulary};
use tokenweir_engine::{Engine, Request};
use tokenweir_standin::{Config, Dialect, Exchange, Release};

use crate::fixture::*;

async fn exchange(dialect: Dialect, release: Release, request: Request) -> Exchange {
    let engine = saying(
        "hi",
        Config {
            release,
            ..config(dialect)
        },
    )
    .await;
    let result = run(&pool([&engine]).await, request).await;
    assert_eq!(result.unwrap().text, "hi", "{dialect:?} {release:?}");
    engine.exchanges().remove(0)
}

#[tokio::test]
async fn a_grammar_names_tokens_by_id_only_where_xgrammar_can() {
    let bytes = (0..=255).map(|byte| (vec![byte], TokenKind::Ordinary));
    let markers = ["<tool_call>", "</tool_call>"].map(|text| (text.into(), TokenKind::Special));
    let vocabulary: Arc<Vocabulary> = Arc::new(bytes.chain(markers).collect());
    let lexicon = Lexicon::new(Format::named("hermes").unwrap(), vocabulary);
    let mut request = request(PROMPT);
    request.grammar = Some(forced_call(lexicon, ""));
    for (dialect, release, names_ids) in [
        (Dialect::Vllm, Release::Oldest, true),
        (Dialect::Sglang, Release::Latest, true),
        (Dialect::Sglang, Release::Oldest, false),
        (Dialect::Trtllm, Release::Latest, false),
    ] {
        let body = exchange(dialect, release, request.clone()).await.body;
        let body = String::from_utf8_lossy(&body);
        assert!(body.contains("structural_tag"), "{dialect:?} {release:?}");
        assert_eq!(
            body.contains("Token("),
            names_ids,
            "{dialect:?} {release:?}"
        );
    }
}

#[tokio::test]
async fn a_request_for_all_the_room_left_fits_beside_sglangs_draft_tokens() {
    let config = Config {
        release: Release::Oldest,
        context_length: 100,
        ..config(Dialect::Sglang)
    };
    let engine = saying("hi", config).await;
    let pool = pool([&engine]).await;
    assert_eq!(pool.context_length(), Some(100));
    assert_eq!(run(&pool, request(PROMPT)).await.unwrap().text, "hi");
}

#[tokio::test]
async fn sglang_gets_the_salt_under_its_old_name_too() {
    let mut request = request(PROMPT);
    request.cache_salt = Some(7);
    let body = exchange(Dialect::Sglang, Release::Oldest, request)
        .await
        .body;
    let body: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!([&body["cache_salt"], &body["extra_key"]], ["7", "7"]);
}

#[tokio::test]
async fn an_old_vllm_is_never_asked_for_more_logprobs_than_it_allows() {
    let mut request = request(PROMPT);
    request.sampling.logprobs = Some(20);
    let asked = exchange(Dialect::Vllm, Release::Oldest, request)
        .await
        .asked;
    assert_eq!(asked.logprobs, Some(20));
}
