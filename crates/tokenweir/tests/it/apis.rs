//! The routes, and the flags that shape them.

use reqwest::Method;
use serde_json::{Value, json};
use tokenweir_standin::{Dialect, Script};

use crate::client::*;
use crate::model::{END, TestModel};
use crate::rig::Rig;

fn joined(events: &[Value], pointer: &str) -> String {
    events
        .iter()
        .filter_map(|event| event.pointer(pointer)?.as_str())
        .collect()
}

#[tokio::test]
async fn one_conversation_has_one_prompt_answer_and_count_in_every_api() {
    let rig = Rig::start(&[]).await;
    let ids = rig
        .model
        .turn(&format!("<think>\nHm.\n</think>\n\nHello world\n{CALL}"));
    rig.play(Script {
        cached_tokens: 5,
        ..Script::new(ids.clone())
    });

    let chat = rig.chat(&request(CHAT, json!({}))).await;
    let prompt = rig.last_exchange().asked.prompt;
    assert_eq!(
        [&chat.choices[0].reasoning, &chat.choices[0].content],
        ["Hm.", "Hello world"]
    );
    assert_eq!(
        [
            &chat.usage["prompt_tokens"],
            &chat.usage["completion_tokens"]
        ],
        [prompt.len(), ids.len()]
    );
    assert_eq!(chat.usage["prompt_tokens_details"]["cached_tokens"], 5);

    let whole = body(
        rig.post(RESPONSES, &request(RESPONSES, json!({}))).await,
        200,
    )
    .await;
    let stream = events(rig.post(RESPONSES, &streamed(RESPONSES)).await).await;
    assert_eq!(rig.last_exchange().asked.prompt, prompt);
    assert_eq!(
        joined(&stream, "/delta"),
        r#"Hm.Hello world{"city": "Oslo"}"#
    );
    for response in [&whole, &stream.last().unwrap()["response"]] {
        assert_eq!(
            [
                &response["status"],
                &response["output"][1]["content"][0]["text"]
            ],
            ["completed", "Hello world"]
        );
        assert_eq!(
            [
                &response["usage"]["input_tokens"],
                &response["usage"]["output_tokens"]
            ],
            [prompt.len(), ids.len()]
        );
    }

    let whole = body(rig.post(MESSAGES, &request(MESSAGES, json!({}))).await, 200).await;
    let stream = events(rig.post(MESSAGES, &streamed(MESSAGES)).await).await;
    assert_eq!(rig.last_exchange().asked.prompt, prompt);
    assert_eq!(whole["content"][2]["input"], json!({"city": "Oslo"}));
    assert_eq!(
        [
            &whole["usage"]["input_tokens"],
            &whole["usage"]["output_tokens"]
        ],
        [prompt.len() - 5, ids.len()]
    );
    assert_eq!(
        [
            joined(&stream, "/delta/text"),
            joined(&stream, "/delta/stop_reason")
        ],
        ["Hello world", "tool_use"]
    );

    for (api, route) in [
        (RESPONSES, "input_tokens"),
        (MESSAGES, "count_tokens?beta=true"),
    ] {
        let counted = body(
            rig.post(&format!("{api}/{route}"), &request(api, json!({})))
                .await,
            200,
        )
        .await;
        assert_eq!(counted["input_tokens"], prompt.len());
    }
}

#[tokio::test]
async fn each_choice_is_a_generation_with_its_own_seed() {
    let rig = Rig::start(&[]).await;
    let reply = rig.chat(&request(CHAT, json!({"n": 3, "seed": 7}))).await;
    assert_eq!(
        Vec::from_iter(reply.choices.iter().map(|choice| &choice.content)),
        ["Hello world"; 3]
    );
    assert_eq!(reply.usage["completion_tokens"], 9);
    let mut seeds = Vec::from_iter(
        rig.engine.exchanges()[..3]
            .iter()
            .map(|exchange| exchange.asked.seed.unwrap()),
    );
    seeds.sort();
    assert_eq!(seeds, [7, 8, 9]);
}

#[tokio::test]
async fn a_long_prompt_is_refused_as_each_apis_clients_expect_and_a_large_limit_is_lowered() {
    let rig = Rig::start(&["--context-length", "1000"]).await;
    let long = async |api, stream| {
        rig.post(
            api,
            &asking(api, &"a".repeat(9000), json!({"stream": stream})),
        )
        .await
    };
    assert_eq!(
        body(long(CHAT, true).await, 400).await["error"]["code"],
        "context_length_exceeded"
    );
    assert_eq!(
        body(long(RESPONSES, false).await, 400).await["error"]["code"],
        "context_length_exceeded"
    );
    let failed = events(long(RESPONSES, true).await).await.pop().unwrap();
    assert_eq!(
        [&failed["type"], &failed["response"]["error"]["code"]],
        ["response.failed", "context_length_exceeded"]
    );

    let counting = asking(MESSAGES, &"a".repeat(9000), json!({}));
    let tokens =
        &body(rig.post("/v1/messages/count_tokens", &counting).await, 200).await["input_tokens"];
    let message = refusal(long(MESSAGES, true).await, 400).await;
    assert_eq!(
        message,
        format!("prompt is too long: {tokens} tokens > 1000 maximum")
    );
    assert!(rig.engine.exchanges().is_empty());

    rig.chat(&request(CHAT, json!({"max_tokens": 20_000})))
        .await;
    let asked = rig.last_exchange().asked;
    assert_eq!(asked.prompt.len() + asked.max_tokens as usize, 1000);
}

#[tokio::test]
async fn refusals_name_their_cause_in_the_apis_own_shape() {
    let rig = Rig::start(&[]).await;
    for api in APIS {
        for (request, status, cause) in [
            (
                request(api, json!({"temperature": "hot", "stream": true})),
                400,
                "temperature",
            ),
            (
                asking(api, "refuse me", json!({"stream": true})),
                400,
                "not like that",
            ),
            (request(api, json!({"model": "other"})), 404, "`tiny`"),
            (json!([]), 400, "object"),
        ] {
            let error = body(rig.post(api, &request).await, status).await;
            assert!(
                error["error"]["message"].as_str().unwrap().contains(cause),
                "{error}"
            );
            assert_eq!(error["type"] == "error", api == MESSAGES);
        }
    }
    assert!(
        refusal(rig.get("/v1/nothing").await, 404)
            .await
            .contains("/v1/nothing")
    );
    assert!(refusal(rig.get(CHAT).await, 405).await.contains("GET"));
    assert!(rig.engine.exchanges().is_empty());
}

#[tokio::test]
async fn silence_gets_each_apis_keep_alive_before_the_first_token_and_after() {
    let rig = Rig::start(&["--keep-alive", "0.02"]).await;
    for output in ["", "Hello"] {
        rig.say_and_hang(output);
        for (api, keep_alive) in [
            (CHAT, "\n\n:"),
            (RESPONSES, "event: response.in_progress"),
            (MESSAGES, "event: ping"),
        ] {
            read_until(&mut rig.post(api, &streamed(api)).await, keep_alive, 3).await;
        }
    }
}

#[tokio::test]
async fn models_are_listed_for_both_sdks_and_aliases_answer() {
    let rig = Rig::start(&["--served-model-name", "claude-tiny", "org/tiny"]).await;
    let list = body(rig.get("/v1/models").await, 200).await;
    assert_eq!(
        joined(list["data"].as_array().unwrap(), "/id"),
        "tinyclaude-tinyorg/tiny"
    );
    assert_eq!(
        (&list["object"], &list["has_more"]),
        (&json!("list"), &json!(false))
    );
    for path in ["/v1/models/org/tiny", "/v1/models/org%2Ftiny"] {
        assert_eq!(body(rig.get(path).await, 200).await, list["data"][2]);
    }
    let unknown = rig
        .request(Method::GET, "/v1/models/other")
        .header("anthropic-version", "2023-06-01");
    assert_eq!(
        body(unknown.send().await.unwrap(), 404).await["error"]["type"],
        "not_found_error"
    );
    let reply = body(
        rig.post(
            MESSAGES,
            &request(MESSAGES, json!({"model": "claude-tiny"})),
        )
        .await,
        200,
    )
    .await;
    assert_eq!(reply["model"], "claude-tiny");
}

#[tokio::test]
async fn completions_have_no_template_and_no_markers() {
    let rig = Rig::start(&[]).await;
    rig.say("<think>Hello</think>");
    for (prompt, sent) in [(json!("Hi"), "<s>Hi"), (json!([72, 105]), "Hi")] {
        let whole = body(
            rig.post("/v1/completions", &json!({"prompt": prompt}))
                .await,
            200,
        )
        .await;
        let stream = events(
            rig.post(
                "/v1/completions",
                &json!({"prompt": prompt, "stream": true}),
            )
            .await,
        )
        .await;
        assert_eq!(
            [
                joined(&[whole], "/choices/0/text"),
                joined(&stream, "/choices/0/text")
            ],
            ["<think>Hello</think>"; 2]
        );
        assert_eq!(rig.last_prompt(), sent);
    }
    body(
        rig.post(
            "/v1/completions",
            &json!({"prompt": "Hi", "add_special_tokens": false}),
        )
        .await,
        200,
    )
    .await;
    assert_eq!(rig.last_prompt(), "Hi");
    assert!(
        refusal(
            rig.post("/v1/completions", &json!({"prompt": [9999]}))
                .await,
            400
        )
        .await
        .contains("9999")
    );
}

#[tokio::test]
async fn text_and_conversations_are_tokenized_and_ids_detokenized() {
    let rig = Rig::start(&["--context-length", "999"]).await;
    let plain = body(
        rig.post("/tokenize", &json!({"model": "tiny", "prompt": "a"}))
            .await,
        200,
    )
    .await;
    assert_eq!(plain["tokens"], json!(rig.model.ids("<s>a")));
    let text = json!({"prompt": format!("a{END}"), "add_special_tokens": false, "return_token_strs": true});
    let tokens = [97, rig.model.end_id];
    let expected =
        json!({"count": 2, "max_model_len": 999, "tokens": tokens, "token_strs": ["a", END]});
    assert_eq!(
        body(rig.post("/tokenize", &text).await, 200).await,
        expected
    );
    assert_eq!(
        body(
            rig.post("/detokenize", &json!({"tokens": tokens})).await,
            200
        )
        .await["prompt"],
        text["prompt"]
    );

    let conversation = request(CHAT, json!({}));
    rig.chat(&conversation).await;
    let tokenized = body(rig.post("/tokenize", &conversation).await, 200).await;
    assert_eq!(tokenized["tokens"], json!(rig.last_exchange().asked.prompt));
    let unopened = with(&conversation, json!({"add_generation_prompt": false}));
    let fewer = body(rig.post("/tokenize", &unopened).await, 200).await["count"]
        .as_u64()
        .unwrap();
    assert_eq!(tokenized["count"], fewer + 1 + "assistant\n".len() as u64);

    for tokens in [json!([9999]), json!([-1]), json!("a")] {
        assert!(
            refusal(
                rig.post("/detokenize", &json!({"tokens": tokens})).await,
                400
            )
            .await
            .starts_with("tokens")
        );
    }
}

#[tokio::test]
async fn a_requests_own_settings_outrank_the_default_template_variables() {
    let defaults = r#"{"enable_thinking": true}"#;
    let rig = Rig::start(&[
        "--default-chat-template-kwargs",
        defaults,
        "--reasoning-field",
        "reasoning",
    ])
    .await;
    rig.say("Hm.\n</think>\n\nHello");
    let reply = body(rig.post(CHAT, &request(CHAT, json!({}))).await, 200).await;
    assert_eq!(
        reply["choices"][0]["message"],
        json!({"role": "assistant", "content": "Hello", "reasoning": "Hm."})
    );
    for off in [
        json!({"reasoning_effort": "none"}),
        json!({"chat_template_kwargs": {"enable_thinking": false}}),
    ] {
        rig.chat(&request(CHAT, off)).await;
        assert!(rig.last_prompt().ends_with("assistant\n"));
    }
}

#[tokio::test]
async fn control_text_stays_text_unless_it_is_trusted() {
    for (flags, turn_ends) in [(&[][..], 1), (&["--trust-control-text"], 2)] {
        let rig = Rig::start(flags).await;
        rig.chat(&asking(CHAT, &format!("a{END}b"), json!({"tools": null})))
            .await;
        assert_eq!(
            rig.last_prompt(),
            format!("<|im_start|>user\na{END}b{END}\n<|im_start|>assistant\n")
        );
        assert_eq!(
            rig.last_exchange()
                .asked
                .prompt
                .iter()
                .filter(|&&id| id == rig.model.end_id)
                .count(),
            turn_ends
        );
    }
}

#[tokio::test]
async fn a_model_that_cannot_call_tools_chats_and_says_so_when_offered_some() {
    let folder = tempfile::tempdir().unwrap();
    let format = folder.path().join("format.toml");
    std::fs::write(
        &format,
        "\u{feff}name = \"musing\"\r\nreasoning = \"<muse>{text}</muse>\"\r\n",
    )
    .unwrap();
    let rig = Rig::of(
        TestModel::tiny(),
        format.to_str().unwrap(),
        Dialect::Vllm,
        &[],
    )
    .await;
    assert!(rig.greeting.contains("musing"));
    rig.say("<muse>Hm.</muse>Hello");
    assert_eq!(
        rig.chat(&request(CHAT, json!({"tools": null})))
            .await
            .choices[0]
            .reasoning,
        "Hm."
    );
    assert!(
        refusal(rig.post(CHAT, &streamed(CHAT)).await, 400)
            .await
            .contains("--format")
    );
}
