//! One output from several generations: some tokens, ids of our own, and the rest.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokenweir_core::{Finish, Format, Lexicon};
use tokenweir_engine::{Continuation, Engine, Request, Step};
use tokenweir_standin::{Dialect, Script, StandIn};

use crate::fixture::*;

const THOUGHT: &str = "a🦩b€cdefgh<eos>";
const CLOSER: &str = "</t>";

/// A model that answers only once it sees the closer. It has a prompt cached only if it has seen it.
async fn thinker(dialect: Dialect) -> StandIn {
    StandIn::start(config(dialect), |asked| {
        if asked.prompt.ends_with(&ids(CLOSER)) {
            Script {
                cached_tokens: asked.prompt.len() as u32,
                ..Script::new(ids("Yes<eos>"))
            }
        } else {
            Script {
                batch: 4,
                ..Script::new(ids(THOUGHT))
            }
        }
    })
    .await
}

/// Puts the closer after the first `kept` bytes.
async fn with_closer(engine: &dyn Engine, request: Request, kept: usize) -> FoldedSteps {
    let mut continuation = Continuation::new(request.clone(), VOCABULARY.clone());
    let max_tokens = request.max_tokens;
    let mut generation = engine.generate(request).await.unwrap();
    let (mut steps, mut bytes) = (Vec::new(), 0);
    while bytes < kept {
        let mut step = generation.try_next().await.unwrap().unwrap();
        step.finish = None;
        step.tokens.retain(|token| {
            let is_kept = bytes < kept;
            bytes += token.lost.as_ref().map_or(0, |lost| lost.bytes.len());
            bytes += VOCABULARY.bytes(token.id).len();
            is_kept
        });
        continuation.record(&mut step);
        steps.push(step);
    }
    steps.push(continuation.append(&ids(CLOSER)));
    if steps.last().unwrap().finish.is_none() {
        let rest = continuation.next_request().unwrap();
        generation = engine.generate(rest).await.unwrap();
        while let Some(mut step) = generation.try_next().await.unwrap() {
            continuation.record(&mut step);
            steps.push(step);
        }
    }
    let folded = fold(stream::iter(steps).map(Ok).boxed(), &VOCABULARY, |_| {}).await;
    assert_eq!(
        folded.count,
        (max_tokens - continuation.tokens_left()) as usize
    );
    folded
}

#[tokio::test]
async fn ids_go_in_after_any_character_on_every_engine() {
    for_each_dialect(async |dialect| {
        let engine = thinker(dialect).await;
        let pool = pool([&engine]).await;
        for kept in ["", "a", "a🦩", "a🦩b", "a🦩b€"] {
            let folded = with_closer(&pool, request(PROMPT), kept.len()).await;
            assert_eq!(
                folded.text,
                format!("{kept}{CLOSER}Yes<eos>"),
                "{dialect:?}"
            );
            assert_eq!(folded.finish, Some(Finish::Stop));
            assert_eq!(folded.cached_tokens.unwrap_or(0), 0, "{dialect:?}");
            let asked = engine.exchanges().pop().unwrap().asked;
            assert_eq!(asked.prompt, ids(&format!("{PROMPT}{kept}{CLOSER}")));
        }
    })
    .await;
}

#[tokio::test]
async fn appended_ids_count_towards_the_limit() {
    let engine = thinker(Dialect::Vllm).await;
    let pool = pool([&engine]).await;
    for (max_tokens, text) in [(3, "a</"), (5, "a</t>"), (7, "a</t>Ye")] {
        let mut request = request(PROMPT);
        request.max_tokens = max_tokens;
        let folded = with_closer(&pool, request, 1).await;
        assert_eq!((&*folded.text, folded.finish), (text, Some(Finish::Length)));
    }
}

#[test]
fn recorded_and_appended_ids_count_towards_min_tokens() {
    let mut request = request(PROMPT);
    request.sampling.min_tokens = 5;
    let mut continuation = Continuation::new(request, VOCABULARY.clone());
    let mut step = Step::default();
    step.tokens = ids("ab").into_iter().map(Into::into).collect();
    continuation.record(&mut step);
    continuation.append(&ids("c"));
    assert_eq!(continuation.next_request().unwrap().sampling.min_tokens, 2);
}

#[test]
fn the_grammar_goes_on_from_the_appended_ids() {
    let mut request = request(PROMPT);
    request.grammar = Some(forced_call(
        Lexicon::from(Format::named("qwen3").unwrap()),
        "<think>\n",
    ));
    let mut continuation = Continuation::new(request, VOCABULARY.clone());
    let needs_closer = |continuation: &Continuation| {
        let grammar = continuation.next_request().unwrap().grammar.unwrap();
        grammar.lark().contains("</think>")
    };
    continuation.append(&ids("Hm."));
    assert!(needs_closer(&continuation));
    continuation.append(&ids("\n</think>\n\n"));
    assert!(!needs_closer(&continuation));
    continuation.append(&ids("<tool_call>\n{"));
    assert!(continuation.next_request().is_err());
}
