//! Tool choices and schemas: what reaches the engine, and what a client gets if the engine does not keep to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use tokenweir_standin::{Asked, Config, Dialect, Fault, Script, StandIn};

use crate::client::*;
use crate::model::TestModel;
use crate::rig::{Rig, Server, eventually};

fn forced(api: &str, more: Value) -> Value {
    let choice = if api == MESSAGES {
        json!({"type": "any"})
    } else {
        json!("required")
    };
    with(&request(api, json!({"tool_choice": choice})), more)
}

fn has_grammar(body: &[u8]) -> bool {
    String::from_utf8_lossy(body).contains("root ::=")
}

#[tokio::test]
async fn each_engine_gets_a_grammar_only_when_there_is_something_to_enforce() {
    for dialect in Dialect::ALL {
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &[]).await;
        rig.say(CALL);
        for api in APIS {
            body(rig.post(api, &forced(api, json!({}))).await, 200).await;
            assert!(has_grammar(&rig.last_exchange().body), "{dialect:?} {api}");
            body(rig.post(api, &request(api, json!({}))).await, 200).await;
            assert!(!has_grammar(&rig.last_exchange().body), "{dialect:?} {api}");
        }
        rig.chat(&request(CHAT, json!({"tool_choice": "none"})))
            .await;
        assert_eq!(
            rig.last_exchange().asked.logit_bias,
            [(rig.model.turn("<tool_call>")[0], -100.0)],
            "{dialect:?}"
        );
    }
}

#[tokio::test]
async fn calls_are_enforced_as_the_request_says_or_else_as_the_server_does() {
    for flags in [&[][..], &["--enforce-calls"]] {
        let rig = Rig::start(flags).await;
        rig.say(CALL);
        let table = [
            (json!({}), !flags.is_empty()),
            (json!({"enforce_calls": true}), true),
            (json!({"enforce_calls": false}), false),
            (json!({"enforce_calls": true, "tools": null}), false),
            (json!({"min_tokens": 2}), false),
        ];
        for api in APIS {
            for (more, is_enforced) in &table {
                body(rig.post(api, &request(api, more.clone())).await, 200).await;
                assert_eq!(
                    has_grammar(&rig.last_exchange().body),
                    *is_enforced,
                    "{flags:?} {api} {more}"
                );
            }
            for (more, field) in [
                (json!({"enforce_calls": "yes"}), "enforce_calls"),
                (
                    json!({"enforce_calls": true, "min_tokens": 2}),
                    "min_tokens",
                ),
            ] {
                let message = refusal(rig.post(api, &request(api, more)).await, 400).await;
                assert!(message.starts_with(field), "{message}");
            }
        }
        let schema = json!({"type": "object", "properties": {"ids": {"type": "array", "uniqueItems": true}}});
        let loose =
            json!({"enforce_calls": true, "tools": [{"name": "weather", "input_schema": schema}]});
        body(rig.post(MESSAGES, &request(MESSAGES, loose)).await, 200).await;
        assert!(has_grammar(&rig.last_exchange().body));
    }
}

#[tokio::test]
async fn a_forced_call_that_does_not_come_is_an_error() {
    let rig = Rig::start(&[]).await;
    for api in APIS {
        assert!(
            refusal(rig.post(api, &forced(api, json!({}))).await, 502)
                .await
                .contains("tool_choice")
        );
        assert!(
            failure(
                api,
                rig.post(api, &forced(api, json!({"stream": true}))).await
            )
            .await
            .contains("tool_choice")
        );
    }
    let cut_off = body(
        rig.post(CHAT, &forced(CHAT, json!({"max_tokens": 1})))
            .await,
        200,
    )
    .await;
    assert_eq!(cut_off["choices"][0]["finish_reason"], "length");

    rig.say(&CALL.replace("weather", "time"));
    let named = json!({"tool_choice": {"type": "function", "function": {"name": "weather"}}});
    refusal(rig.post(CHAT, &request(CHAT, named)).await, 502).await;
}

#[tokio::test]
async fn what_cannot_be_enforced_is_refused_by_name() {
    let rig = Rig::start(&[]).await;
    let schema =
        json!({"type": "object", "properties": {"ids": {"type": "array", "uniqueItems": true}}});
    let chat = |strict| json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema, "strict": strict}}});
    let table = [
        (CHAT, chat(true), "uniqueItems"),
        (
            RESPONSES,
            json!({"text": {"format": {"type": "json_schema", "schema": schema, "strict": true}}}),
            "uniqueItems",
        ),
        (
            MESSAGES,
            json!({"tools": [{"name": "f", "input_schema": schema, "strict": true}]}),
            "uniqueItems",
        ),
        (
            CHAT,
            json!({"tool_choice": "required", "min_tokens": 5}),
            "min_tokens",
        ),
    ];
    for (api, more, name) in table {
        assert!(
            refusal(rig.post(api, &request(api, more)).await, 400)
                .await
                .contains(name),
            "{api}"
        );
    }
    body(rig.post(CHAT, &request(CHAT, chat(false))).await, 200).await;
}

#[tokio::test]
async fn a_worker_is_replaced_in_the_reasoning_but_not_in_the_call() {
    let model = TestModel::tiny();
    let turn = model.turn(&format!("<think>\nHello world\n</think>\n\n{CALL}"));
    for (after, status, times_asked) in [(3, 200, 2), (turn.len() - 4, 502, 1)] {
        let (has_failed, mut workers) = (Arc::new(AtomicBool::new(false)), Vec::new());
        for _ in 0..2 {
            let (has_failed, turn) = (has_failed.clone(), turn.clone());
            let script = move |_: &Asked| match has_failed.swap(true, SeqCst) {
                false => Script::new(turn.clone()).failing(after, Fault::Cut),
                true => Script::new(turn[after..].to_vec()),
            };
            workers.push(
                StandIn::start(
                    Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id),
                    script,
                )
                .await,
            );
        }
        let (folder, [first, second]) = (
            model.folder.path().to_str().unwrap(),
            [0, 1].map(|at| workers[at].address()),
        );
        let server = Server::start(&[
            folder, "--format", "qwen3", "--engine", &first, "--engine", &second,
        ])
        .await;
        eventually(async || server.get("/health").await.status() == 200).await;

        body(server.post(CHAT, &forced(CHAT, json!({}))).await, status).await;
        let exchanges: Vec<_> = workers.iter().flat_map(StandIn::exchanges).collect();
        assert_eq!(
            exchanges
                .iter()
                .filter(|exchange| has_grammar(&exchange.body))
                .count(),
            times_asked
        );
    }
}
