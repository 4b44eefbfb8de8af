//! Completions as evaluations and code editors use them: batches, scored prompts and gaps to fill.

use serde_json::{Value, json};
use tokenweir_standin::{Dialect, logprob};

use crate::client::*;
use crate::model::{END, TestModel};
use crate::rig::Rig;

#[tokio::test]
async fn each_prompt_of_a_batch_gets_n_choices_in_order() {
    let rig = Rig::start(&[]).await;
    for prompts in [json!(["A", "BC"]), json!([[65], [66, 67]])] {
        let request = json!({"prompt": prompts, "n": 2, "echo": true, "add_special_tokens": false,
                             "return_token_ids": true});
        let choices = rig.complete(&request).await;
        let output = json!(rig.model.turn("Hello world"));
        assert_eq!(choices.len(), 4);
        for (choice, prompt) in choices.iter().zip(["A", "A", "BC", "BC"]) {
            assert_eq!(choice["text"], format!("{prompt}Hello world"));
            assert_eq!(choice["prompt_token_ids"], json!(prompt.as_bytes()));
            assert_eq!(choice["token_ids"], output);
        }
        let usage = &body(rig.post(COMPLETIONS, &request).await, 200).await["usage"];
        assert_eq!(
            [&usage["prompt_tokens"], &usage["completion_tokens"]],
            [3, 12]
        );
    }
}

#[tokio::test]
async fn one_bad_prompt_refuses_its_batch() {
    let rig = Rig::start(&["--context-length", "20"]).await;
    for (more, cause) in [
        (json!({"prompt": [[65], [9999]]}), "9999"),
        (json!({"prompt": ["a", ""]}), "prompt[1]"),
        (json!({"prompt": ["a", "b".repeat(30)]}), "too long"),
        (json!({"prompt": vec!["a"; 129]}), "128 choices"),
        (json!({"prompt": ["a", "b"], "n": 65}), "128 choices"),
    ] {
        let message = refusal(rig.post(COMPLETIONS, &more).await, 400).await;
        assert!(message.contains(cause), "{message}");
    }
    assert!(rig.engine.exchanges().is_empty());
}

#[tokio::test]
async fn an_echo_has_a_logprob_for_each_token_but_the_first() {
    for dialect in [Dialect::Vllm, Dialect::VllmStock, Dialect::Sglang] {
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &[]).await;
        // An evaluation drops the last entry, so even an end token must have one.
        rig.say("");
        for (max_tokens, generated) in [(0, vec![]), (1, vec![END]), (5, vec![END])] {
            let request = json!({"prompt": [[120, 121, 122]], "echo": true, "logprobs": 1,
                                 "max_tokens": max_tokens});
            let choice = rig.complete(&request).await.remove(0);
            let (lists, count) = (&choice["logprobs"], 3 + generated.len());
            assert_eq!(choice["text"], "xyz");
            assert_eq!(
                lists["tokens"],
                json!([vec!["x", "y", "z"], generated].concat())
            );
            let scores = [121, 122, rig.model.end_id].map(|id| Some(logprob(id)));
            let scores = [&[None], &scores[..count - 1]].concat();
            assert_eq!(lists["token_logprobs"], json!(scores), "{dialect:?}");
            assert_eq!(lists["top_logprobs"][0], Value::Null);
            assert_eq!(lists["top_logprobs"][1], json!({"A": -0.25}));
            assert_eq!(lists["text_offset"], json!(Vec::from_iter(0..count)));
        }
    }
    let rig = Rig::of(TestModel::tiny(), "qwen3", Dialect::LlamaCpp, &[]).await;
    let request = json!({"prompt": "Hi", "echo": true, "logprobs": 1});
    let error = body(rig.post(COMPLETIONS, &request).await, 400).await;
    assert_eq!(error["error"]["param"], "echo");
}

#[tokio::test]
async fn prompt_logprobs_have_vllms_shape() {
    let rig = Rig::start(&[]).await;
    let request = json!({"prompt": [120, 121], "prompt_logprobs": 1});
    let completion = body(rig.post(COMPLETIONS, &request).await, 200).await;
    let second = json!({"121": {"logprob": logprob(121), "rank": null, "decoded_token": "y"},
                        "65": {"logprob": -0.25, "rank": 1, "decoded_token": "A"}});
    let choice = &completion["choices"][0];
    assert_eq!(choice["prompt_logprobs"], json!([null, second]));
    assert_eq!(choice["text"], "Hello world");

    let chat = asking(CHAT, "Hi", json!({"prompt_logprobs": 0}));
    let completion = body(rig.post(CHAT, &chat).await, 200).await;
    let scored = completion["prompt_logprobs"].as_array().unwrap();
    assert_eq!(scored.len(), rig.last_exchange().asked.prompt.len());
}

#[tokio::test]
async fn ids_after_a_stop_sequence_are_not_returned() {
    let rig = Rig::start(&[]).await;
    rig.say("abcdef");
    let request = json!({"prompt": "Hi", "stop": "cd", "return_token_ids": true});
    let choice = rig.complete(&request).await.remove(0);
    assert_eq!(choice["text"], "ab");
    assert_eq!(choice["token_ids"], json!(b"abcd"));
}

#[tokio::test]
async fn a_response_format_is_enforced() {
    let rig = Rig::start(&[]).await;
    rig.say("{}");
    let request = json!({"prompt": "Hi", "response_format": {"type": "json_object"}});
    assert_eq!(rig.complete(&request).await[0]["text"], "{}");
    assert!(String::from_utf8_lossy(&rig.last_exchange().body).contains("root ::="));
}

#[tokio::test]
async fn a_suffix_makes_a_gap_where_the_vocabulary_has_the_tokens() {
    let request = json!({"prompt": "f(", "suffix": ")"});
    let error = Rig::start(&[]).await.post(COMPLETIONS, &request).await;
    assert_eq!(body(error, 400).await["error"]["param"], "suffix");

    let qwen = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"];
    let codestral = ["[PREFIX]", "[SUFFIX]", "[MIDDLE]"];
    for (markers, prompt) in [
        (qwen, "<s><|fim_prefix|>f(<|fim_suffix|>)<|fim_middle|>"),
        (codestral, "<s>[SUFFIX])[PREFIX]f("),
    ] {
        let ordinary = (0..=255).map(|byte: u8| (byte.into(), vec![byte]));
        let special = [&[END, "<|endoftext|>"], &markers[..], &["<s>"]].concat();
        let model = TestModel::new(ordinary.collect(), &Vec::from_iter((256..).zip(special)));
        let rig = Rig::of(model, "qwen3", Dialect::Vllm, &[]).await;
        rig.say("x<|endoftext|>another file");
        assert_eq!(rig.complete(&request).await[0]["text"], "x");
        assert_eq!(rig.last_exchange().asked.prompt, rig.model.ids(prompt));
    }
}
