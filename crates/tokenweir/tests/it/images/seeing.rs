//! Who sees an image, and what is said where nobody does.

use serde_json::{Value, json};
use tokenweir_standin::{Dialect, IMAGE_TOKENS};

use super::*;
use crate::client::{APIS, CALL, MESSAGES, body, events, refusal, request, with};

/// A task with an image, a call, and a result with another.
fn screenshot_loop(api: &str) -> Value {
    let screenshot = json!([image_part(api, &data_url(JPEG))]);
    let call_and_result = match api {
        CHAT => [
            json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": "{}"}}]}),
            json!({"role": "tool", "tool_call_id": "a", "content": screenshot}),
        ],
        RESPONSES => [
            json!({"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"}),
            json!({"type": "function_call_output", "call_id": "a", "output": screenshot}),
        ],
        _ => [
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": {}}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": screenshot}]}),
        ],
    };
    let turns = [showing(api, &[&data_url(PNG)])]
        .into_iter()
        .chain(call_and_result);
    request(api, history(api, turns))
}

fn prompt_tokens(reply: &Value) -> usize {
    let usage = &reply["usage"];
    usage["prompt_tokens"]
        .as_u64()
        .or(usage["input_tokens"].as_u64())
        .unwrap() as usize
}

#[tokio::test]
async fn every_api_shows_images_to_every_engine() {
    for dialect in [
        Dialect::Vllm,
        Dialect::Sglang,
        Dialect::Trtllm,
        Dialect::LlamaCpp,
    ] {
        let rig = Rig::of(TestModel::seeing(), "qwen3", dialect, &[]).await;
        for api in APIS {
            let response = rig.post(api, &screenshot_loop(api)).await;
            assert_eq!(omissions(&response), "");
            assert_eq!(rig.last_images(), [PNG, JPEG], "{dialect:?} {api}");
            let prompt = rig.last_prompt();
            assert!(
                prompt.contains("user\n<|image|><|im_end|>")
                    && prompt.contains("tool\n<|image|><|im_end|>")
            );

            let counted = prompt_tokens(&body(response, 200).await);
            let sent = rig.last_exchange().asked.prompt.len();
            match dialect {
                Dialect::Vllm | Dialect::Sglang | Dialect::LlamaCpp => {
                    assert_eq!(counted, sent + 2 * IMAGE_TOKENS)
                }
                _ => assert!(counted < sent + IMAGE_TOKENS),
            }
        }
    }
}

#[tokio::test]
async fn a_stream_with_a_forced_call_ends_with_the_engines_count() {
    let rig = seeing_rig(&[]).await;
    rig.say(CALL);
    let forced = json!({"stream": true, "tool_choice": {"type": "any"}});
    let events = events(
        rig.post(MESSAGES, &with(&screenshot_loop(MESSAGES), forced))
            .await,
    )
    .await;
    let end = &events[events.len() - 2];
    assert_eq!(end["delta"]["stop_reason"], "tool_use");
    let asked = rig.last_exchange().asked;
    assert_eq!(prompt_tokens(end), asked.prompt.len() + 2 * IMAGE_TOKENS);
}

#[tokio::test]
async fn a_thinking_budgets_second_request_has_the_images_too() {
    let rig = seeing_rig(&[]).await;
    rig.say("<think>On and on and on and on");
    let asked = with(&screenshot_loop(CHAT), json!({"thinking_token_budget": 4}));
    let reply = body(rig.post(CHAT, &asked).await, 200).await;
    let exchanges = rig.engine.exchanges();
    assert!(
        exchanges.len() > 1
            && exchanges
                .iter()
                .all(|exchange| exchange.asked.images == [PNG, JPEG])
    );
    assert_eq!(
        prompt_tokens(&reply),
        exchanges[0].asked.prompt.len() + 2 * IMAGE_TOKENS
    );
}

#[tokio::test]
async fn a_stored_chain_shows_its_images_again() {
    let rig = seeing_rig(&[]).await;
    let turn = |file| history(RESPONSES, [showing(RESPONSES, &[&data_url(file)])]);
    let first = body(rig.post(RESPONSES, &turn(PNG)).await, 200).await;
    let second = with(&turn(GIF), json!({"previous_response_id": first["id"]}));
    body(rig.post(RESPONSES, &second).await, 200).await;
    assert_eq!(rig.last_images(), [PNG, GIF]);
}

#[tokio::test]
async fn a_count_says_when_it_is_a_lower_bound() {
    let rig = seeing_rig(&[]).await;
    let routes = [
        (MESSAGES, "/v1/messages/count_tokens"),
        (RESPONSES, "/v1/responses/input_tokens"),
        (CHAT, "/tokenize"),
    ];
    for (api, route) in routes {
        let with_images = rig.post(route, &screenshot_loop(api)).await;
        assert_eq!(
            with_images.headers()["x-tokenweir-token-count"],
            "lower-bound"
        );
        let count = body(with_images, 200).await;
        body(rig.post(api, &screenshot_loop(api)).await, 200).await;
        let count = count["input_tokens"].as_u64().or(count["count"].as_u64());
        assert_eq!(count, Some(rig.last_exchange().asked.prompt.len() as u64));

        let without = rig.post(route, &request(api, json!({}))).await;
        assert!(!without.headers().contains_key("x-tokenweir-token-count"));
    }
}

#[tokio::test]
async fn where_nothing_sees_a_note_takes_the_place_and_the_reason_is_told() {
    for (model, dialect, flags, reason) in [
        (
            TestModel::tiny(),
            Dialect::Vllm,
            &[][..],
            "no image encoder",
        ),
        (
            TestModel::seeing(),
            Dialect::VllmStock,
            &[],
            "--enable-scale-out",
        ),
        (
            TestModel::seeing(),
            Dialect::Vllm,
            &["--max-images", "0"],
            "--max-images",
        ),
    ] {
        let rig = Rig::of(model, "qwen3", dialect, flags).await;
        for api in APIS {
            assert!(omissions(&rig.post(api, &screenshot_loop(api)).await).contains(reason));
            assert_eq!(rig.last_prompt().matches("[image omitted]").count(), 2);
        }
        assert!(omissions(&rig.show(&["no URL"]).await).contains(reason));
        assert_eq!(rig.log_with(reason).await.matches(reason).count(), 1);
    }
}

#[tokio::test]
async fn other_media_are_notes_beside_the_images() {
    let rig = seeing_rig(&[]).await;
    let content = json!([
        {"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,QUJD"}},
        image_part(CHAT, &data_url(GIF)),
    ]);
    let response = rig
        .post(
            CHAT,
            &history(CHAT, [json!({"role": "user", "content": content})]),
        )
        .await;
    let expected =
        "audio: only images and text reach a model\nfile: only images and text reach a model";
    assert_eq!(omissions(&response), expected);
    assert!(
        rig.last_prompt()
            .contains("[audio omitted][file omitted]<|image|>")
    );
}

#[tokio::test]
async fn webp_is_converted_only_for_an_engine_that_lacks_it() {
    let rig = seeing_rig(&[]).await;
    omissions(&rig.show(&[&data_url(WEBP)]).await);
    assert_eq!(rig.last_images(), [WEBP]);

    let rig = Rig::of(TestModel::seeing(), "qwen3", Dialect::LlamaCpp, &[]).await;
    omissions(&rig.show(&[&data_url(WEBP)]).await);
    let grey_as_rgb = pixels(PNG).into_iter().flat_map(|grey| [grey; 3]);
    assert!(grey_as_rgb.eq(pixels(&rig.last_images()[0])));
    let garbled = [&WEBP[..30], &vec![0xff; WEBP.len() - 30]].concat();
    assert!(
        refusal(rig.show(&[&data_url(&garbled)]).await, 400)
            .await
            .contains("damaged")
    );
}

fn pixels(png: &[u8]) -> Vec<u8> {
    let mut reader = png::Decoder::new(std::io::Cursor::new(png))
        .read_info()
        .unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut pixels).unwrap();
    pixels
}
