//! For any output, cuts and cancel point: a stream adds up to the body, and the three APIs agree.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokenweir_api::{Api, Chat, Messages, Responses};
use tokenweir_core::Finish;
use tokenweir_types::{LostTokens, Token};

use crate::client::{fold_chat, fold_messages, fold_responses, list, scrubbed, text};
use crate::harness::{self, END, Exchange, VOCABULARY, call, tokenize_with};

#[derive(Clone, Debug)]
struct Generation {
    tokens: Vec<Token>,
    batches: Vec<usize>,
    finish: Finish,
}

impl Generation {
    fn streamed<A: Api>(&self, body: &Value) -> Exchange<A> {
        Exchange::start(body, true).push(&self.tokens, &self.batches)
    }

    fn body<A: Api>(&self, body: &Value) -> Value {
        let exchange = Exchange::<A>::start(body, false)
            .push(&self.tokens, &[usize::MAX])
            .finish(self.finish);
        assert!(exchange.out.is_empty());
        exchange.body()
    }
}

fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let prose = [
        "Hello",
        " world",
        ".\n",
        "\n\n",
        " 🦊 ",
        "日本",
        "\"\\",
        "`",
        " STOP ",
        "<",
        "{\"a\": 1}",
        END,
    ];
    let markers = ["<think>", "</think>", "<tool_call>", "</tool_call>"];
    let arguments = [
        r#"{"a": "x\ny 🦊"}"#,
        r#"{"a": "x", "n": 123, "l": [1, {"b": null}]}"#,
        "{}",
        r#"{"a":"#,
        "{'a': 1,}",
    ];
    prop_oneof![
        12 => select(prose.to_vec()).prop_map(Vec::from),
        2 => select(markers.to_vec()).prop_map(Vec::from),
        4 => (select(vec!["f", "g"]), select(arguments.to_vec())).prop_map(|(name, text)| call(name, text).into()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ]
}

fn generation() -> impl Strategy<Value = Generation> {
    let opening = select(vec!["", "<think>\n", "<think>\nHello\n</think>\n\n"]);
    let text = (opening, prop::collection::vec(fragment(), 0..8))
        .prop_map(|(a, b)| [a.into(), b.concat()].concat());
    let picks = prop::collection::vec(any::<Index>(), 1..9);
    let batches = prop::collection::vec(1..6_usize, 1..5);
    (text, picks, any::<Option<Index>>(), any::<bool>(), batches).prop_map(
        |(text, picks, cut, loses_ids, batches)| {
            let mut picks = picks.iter().cycle();
            let mut tokens = tokenize_with(&text, |fitting| picks.next().unwrap().index(fitting));
            tokens.truncate(cut.map_or(usize::MAX, |cut| cut.index(tokens.len() + 1)));
            let tokens = if loses_ids {
                lose_fragments(tokens)
            } else {
                tokens
            };
            Generation {
                tokens,
                batches,
                finish: if cut.is_some() {
                    Finish::Length
                } else {
                    Finish::Stop
                },
            }
        },
    )
}

/// Like llama.cpp, reports tokens that end inside a character only as bytes of the next.
fn lose_fragments(tokens: Vec<Token>) -> Vec<Token> {
    let mut lost = LostTokens {
        count: 0,
        bytes: Vec::new(),
    };
    let keep = |mut token: Token| {
        let bytes = [&lost.bytes, VOCABULARY.bytes(token.id)].concat();
        if str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_none()) {
            lost = LostTokens {
                count: lost.count + 1,
                bytes,
            };
            return None;
        }
        let before = std::mem::replace(
            &mut lost,
            LostTokens {
                count: 0,
                bytes: Vec::new(),
            },
        );
        token.lost = (before.count > 0).then(|| Box::new(before));
        Some(token)
    };
    tokens.into_iter().filter_map(keep).collect()
}

fn chat_request(stop: &[&str]) -> Value {
    harness::chat(
        json!({"logprobs": true, "top_logprobs": 2, "stop": stop, "stream_options": {"include_usage": true}}),
    )
}

fn responses_request() -> Value {
    harness::responses(json!({"include": ["message.output_text.logprobs"], "top_logprobs": 2}))
}

/// L5.
fn assert_spells(logprobs: &Value, content: &Value) {
    let bytes = list(logprobs)
        .iter()
        .flat_map(|entry| list(&entry["bytes"]))
        .map(|byte| byte.as_u64().unwrap() as u8);
    assert_eq!(
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()),
        text(content)
    );
}

fn of_type<'a>(entries: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    list(entries)
        .iter()
        .filter(move |entry| entry["type"] == kind)
}

fn chat_summary(body: &Value) -> Value {
    let (message, usage) = (&body["choices"][0]["message"], &body["usage"]);
    let calls = list(&message["tool_calls"])
        .iter()
        .map(|call| &call["function"]);
    json!({
        "reasoning": text(&message["reasoning_content"]),
        "text": text(&message["content"]),
        "calls": calls.map(|call| [text(&call["name"]), text(&call["arguments"]).trim_start()]).collect::<Vec<_>>(),
        "is_cut_off": body["choices"][0]["finish_reason"] == "length",
        "input": [usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]],
        "output": [usage["completion_tokens"], usage["completion_tokens_details"]["reasoning_tokens"]],
    })
}

fn responses_summary(body: &Value) -> Value {
    let joined = |kind| {
        of_type(&body["output"], kind)
            .map(|item| text(&item["content"][0]["text"]))
            .collect::<String>()
    };
    let (calls, usage) = (of_type(&body["output"], "function_call"), &body["usage"]);
    json!({
        "reasoning": joined("reasoning"),
        "text": joined("message"),
        "calls": calls.map(|call| [text(&call["name"]), text(&call["arguments"]).trim_start()]).collect::<Vec<_>>(),
        "is_cut_off": body["status"] == "incomplete",
        "input": [usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]],
        "output": [usage["output_tokens"], usage["output_tokens_details"]["reasoning_tokens"]],
    })
}

fn messages_summary(folded: &Value) -> Value {
    let joined = |kind| {
        of_type(&folded["content"], kind)
            .map(|block| text(&block[kind]))
            .collect::<String>()
    };
    let (calls, usage) = (of_type(&folded["content"], "tool_use"), &folded["usage"]);
    let cached = usage["cache_read_input_tokens"].as_u64().unwrap();
    json!({
        "reasoning": joined("thinking"),
        "text": joined("text"),
        "calls": calls.map(|call| [text(&call["name"]), text(&call["partial_json"])]).collect::<Vec<_>>(),
        "is_cut_off": folded["stop_reason"] == "max_tokens",
        "input": [usage["input_tokens"].as_u64().unwrap() + cached, cached],
        "output": [usage["output_tokens"], usage["output_tokens_details"]["thinking_tokens"]],
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_chat_stream_adds_up_to_the_body(generation in generation(), stop in select(vec!["STOP", "\n", "never"])) {
        let request = chat_request(&[stop]);
        let events = generation.streamed::<Chat>(&request).finish(generation.finish).events();
        let body = generation.body::<Chat>(&request);
        assert_eq!(events.last().unwrap(), "[DONE]");
        assert_spells(&body["choices"][0]["logprobs"]["content"], &body["choices"][0]["message"]["content"]);
        assert_eq!(scrubbed(fold_chat(&events, true)), scrubbed(body));
    }

    #[test]
    fn a_responses_stream_adds_up_to_its_terminal_object_and_the_body(generation in generation()) {
        let exchange = generation.streamed::<Responses>(&responses_request()).finish(generation.finish);
        let events = exchange.events();
        let terminal = &events.last().unwrap()["response"];
        assert_eq!(fold_responses(&events), terminal["output"]);
        assert_eq!(&exchange.body(), terminal);
        for message in of_type(&terminal["output"], "message") {
            assert_spells(&message["content"][0]["logprobs"], &message["content"][0]["text"]);
        }
        assert_eq!(scrubbed(terminal.clone()), scrubbed(generation.body::<Responses>(&responses_request())));
    }

    #[test]
    fn a_messages_stream_adds_up_to_the_body(generation in generation()) {
        let request = harness::messages(json!({"stop_sequences": ["STOP"]}));
        let mut folded = fold_messages(&generation.streamed::<Messages>(&request).finish(generation.finish).events());
        let body = generation.body::<Messages>(&request);
        let is_cut_off = folded["stop_reason"] == "max_tokens";
        for (block, plain) in folded["content"].as_array_mut().unwrap().iter_mut().zip(list(&body["content"])) {
            if block["type"] == "tool_use" {
                let arguments = block["partial_json"].take();
                let unparsed = if is_cut_off { plain["input"].clone() } else { json!({"INVALID_JSON": text(&arguments)}) };
                block["input"] = serde_json::from_str(text(&arguments)).unwrap_or(unparsed);
            }
        }
        assert_eq!(scrubbed(folded), scrubbed(body));
    }

    #[test]
    fn the_three_apis_give_the_same_text_calls_and_counts(generation in generation()) {
        let chat = chat_summary(&generation.body::<Chat>(&chat_request(&[])));
        let messages = generation.streamed::<Messages>(&harness::messages(json!({}))).finish(generation.finish);
        assert_eq!(responses_summary(&generation.body::<Responses>(&responses_request())), chat);
        assert_eq!(messages_summary(&fold_messages(&messages.events())), chat);
    }

    #[test]
    fn a_cancelled_reply_keeps_what_was_sent(mut generation in generation(), cancel_at in any::<Index>()) {
        let whole = chat_summary(&generation.body::<Chat>(&chat_request(&[])));
        generation.tokens.truncate(cancel_at.index(generation.tokens.len() + 1));

        let chat = generation.streamed::<Chat>(&chat_request(&[])).cancel().events();
        assert_eq!(chat.last().unwrap()["error"]["code"], "response_cancelled");
        let chat = fold_chat(&chat, true);
        assert_spells(&chat["choices"][0]["logprobs"]["content"], &chat["choices"][0]["message"]["content"]);

        let responses = generation.streamed::<Responses>(&responses_request()).cancel();
        let (events, stored) = (responses.events(), responses.body());
        assert_eq!(events.last().unwrap()["code"], "response_cancelled");
        assert_eq!((&stored["status"], &stored["output"]), (&json!("cancelled"), &fold_responses(&events)));

        let messages = generation.streamed::<Messages>(&harness::messages(json!({}))).cancel().events();
        assert_eq!(messages.last().unwrap()["type"], "error");
        let summaries = [chat_summary(&chat), responses_summary(&stored), messages_summary(&fold_messages(&messages))];
        for summary in &summaries {
            ["reasoning", "text", "calls"].iter().for_each(|key| assert_eq!(summary[key], summaries[0][key]));
            ["reasoning", "text"].iter().for_each(|key| assert!(text(&whole[key]).starts_with(text(&summary[key]))));
        }
    }
}
