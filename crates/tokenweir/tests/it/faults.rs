//! Faults that other servers have had. Each output is tried streamed and not, in engine messages of several sizes.

use serde_json::{Value, json};
use tiktoken_rs::CoreBPE;
use tokenweir_standin::{Dialect, Script, logprob};

use crate::client::*;
use crate::model::TestModel;
use crate::rig::Rig;

const OSLO: [&str; 2] = ["weather", r#"{"city": "Oslo"}"#];

/// The reply to these ids, whose logprobs are asserted to cover exactly its content.
async fn reply(rig: &Rig, ids: Vec<u32>, more: Value) -> Choice {
    let request = with(&request(CHAT, more), json!({"logprobs": true}));
    let mut replies = Vec::new();
    for batch in [1, 3, ids.len()] {
        rig.play(Script {
            batch,
            ..Script::new(ids.clone())
        });
        replies.push(rig.chat(&request).await);
    }
    replies.dedup();
    assert_eq!(replies.len(), 1, "{replies:#?}");
    let choice = replies.remove(0).choices.remove(0);
    assert_eq!(choice.covered(), choice.content);
    choice
}

async fn reply_to_text(rig: &Rig, text: &str, more: Value) -> Choice {
    reply(rig, rig.model.turn(text), more).await
}

/// gpt-oss, with its real ids for all bytes and for the tokens of these outputs.
fn gpt_oss(bpe: &CoreBPE, outputs: &[&str]) -> TestModel {
    let special = [
        "<|return|>",
        "<|call|>",
        "<|start|>",
        "<|end|>",
        "<|channel|>",
        "<|message|>",
        "<|constrain|>",
    ];
    let special = special.map(|token| (bpe.encode_with_special_tokens(token)[0], token));
    let used = outputs
        .iter()
        .flat_map(|output| bpe.encode_with_special_tokens(output));
    let ordinary = (0..256)
        .chain(used)
        .filter(|id| special.iter().all(|(special, _)| special != id));
    TestModel::new(
        ordinary
            .map(|id| (id, bpe.decode_bytes(&[id]).unwrap()))
            .collect(),
        &special,
    )
}

#[tokio::test]
async fn harmony_loses_no_delta_and_stops_only_in_the_final_channel() {
    const ANSWER: &str = "<|channel|>analysis<|message|>Count, and say STOP after three.<|end|>\
        <|start|>assistant<|channel|>final<|message|>One 🦩 two three STOP four<|return|>";
    const CALLING: &str = "<|channel|>analysis<|message|>I need the weather.<|end|><|start|>assistant\
        <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{\"city\": \"Oslo\"}<|call|>";
    let bpe = tiktoken_rs::o200k_harmony().unwrap();
    let rig = Rig::of(
        gpt_oss(&bpe, &[ANSWER, CALLING]),
        "harmony",
        Dialect::Trtllm,
        &[],
    )
    .await;
    let reply =
        async |output, more| reply(&rig, bpe.encode_with_special_tokens(output), more).await;
    assert_eq!(bpe.encode_with_special_tokens(ANSWER)[0], 200_005);

    let whole = reply(ANSWER, json!({})).await;
    assert_eq!(
        (&*whole.reasoning, &*whole.content),
        (
            "Count, and say STOP after three.",
            "One 🦩 two three STOP four"
        )
    );

    let stopped = reply(ANSWER, json!({"stop": "STOP"})).await;
    assert_eq!(stopped.reasoning, whole.reasoning);
    assert_eq!(
        [stopped.content, stopped.finish_reason, stopped.matched_stop],
        ["One 🦩 two three ", "stop", "STOP"]
    );

    let untrimmed = reply(ANSWER, json!({"stop": "STOP", "no_stop_trim": true})).await;
    assert_eq!(
        [untrimmed.content, untrimmed.matched_stop],
        ["One 🦩 two three STOP", "STOP"]
    );

    let called = reply(CALLING, json!({"stop": "Oslo"})).await;
    assert_eq!(
        [called.reasoning, called.content, called.finish_reason],
        ["I need the weather.", "", "tool_calls"]
    );
    assert_eq!(called.calls, [OSLO]);
}

#[tokio::test]
async fn jamba_keeps_the_arguments_that_share_a_token_with_the_name() {
    let rig = Rig::of(TestModel::tiny(), "jamba", Dialect::Vllm, &[]).await;
    let output = "<tool_calls>[\n    {\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n]</tool_calls>";
    assert!(
        rig.model
            .ids(output)
            .iter()
            .any(|&id| rig.model.text(&[id]) == r#"er", "arguments": {"ci"#)
    );
    let choice = reply_to_text(&rig, output, json!({})).await;
    assert_eq!(choice.calls, [OSLO]);
    assert_eq!(choice.content, "");
}

#[tokio::test]
async fn qwen3_keeps_answers_that_look_like_calls_and_finds_a_call_in_a_mixed_array() {
    let rig = Rig::start(&[]).await;
    for answer in [
        "[1, 2, 3]",
        "[a link](b)",
        r#"{"city": "Oslo"}"#,
        "{ not JSON",
        &"7".repeat(4500),
        "1 <",
    ] {
        let choice = reply_to_text(&rig, answer, json!({})).await;
        assert_eq!(
            (&*choice.content, choice.calls.len(), &*choice.finish_reason),
            (answer, 0, "stop")
        );
    }
    let mixed = r#"["note", 1, {"name": "weather", "arguments": {"city": "Oslo"}}]"#;
    assert_eq!(reply_to_text(&rig, mixed, json!({})).await.calls, [OSLO]);
}

#[tokio::test]
async fn special_tokens_reach_no_field_whole_or_in_pieces() {
    let rig = Rig::start(&[]).await;
    let parts = [
        "<think>\nSo",
        " far\n</think>\n\nHel",
        "lo\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {",
    ];
    let spelled = "<|im_start|>".bytes().map(u32::from).collect();
    for stray in [
        rig.model.ids("<|pad|>"),
        rig.model.ids("<|im_start|>"),
        spelled,
    ] {
        let mut ids = Vec::from(parts.map(|part| rig.model.ids(part)));
        ids.push(rig.model.turn("\"city\": \"Oslo\"}}\n</tool_call>"));
        let choice = reply(&rig, ids.join(&stray[..]), json!({})).await;
        assert_eq!([choice.reasoning, choice.content], ["So far", "Hello"]);
        assert_eq!(choice.calls, [OSLO]);
    }
}

#[tokio::test]
async fn a_json_answer_loses_its_fence_and_prose_but_not_its_logprobs() {
    let rig = Rig::start(&[]).await;
    let json_object = json!({"response_format": {"type": "json_object"}, "tools": null});
    let choice = reply_to_text(
        &rig,
        "```json\n{\"a\": [1]}\n```\nHope that helps!",
        json_object,
    )
    .await;
    assert_eq!(choice.content, r#"{"a": [1]}"#);
    let last = choice.logprobs.last().unwrap();
    assert_eq!(
        (&last["token"], &last["logprob"]),
        (&json!("}"), &json!(logprob(rig.model.ids("}\n```")[0])))
    );
}

#[tokio::test]
async fn logprobs_leave_out_the_reasoning_and_its_closer() {
    let rig = Rig::start(&[]).await;
    let choice = reply_to_text(
        &rig,
        "<think>\nHm.\n</think>\n\nHey world",
        json!({"top_logprobs": 2}),
    )
    .await;
    assert_eq!(choice.reasoning, "Hm.");
    assert_eq!(
        Vec::from_iter(choice.logprobs.iter().map(|entry| &entry["token"])),
        ["He", "y", " world"]
    );
    assert!(
        choice
            .logprobs
            .iter()
            .all(|entry| entry["top_logprobs"].as_array().unwrap().len() == 2)
    );
}
