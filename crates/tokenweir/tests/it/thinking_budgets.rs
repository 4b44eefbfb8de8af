//! Reasoning ends at its budget, and the answer follows in the same reply.

use std::fs;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokenweir_standin::{Asked, Config, Dialect, Exchange, Fault, Script, StandIn};

use crate::client::*;
use crate::model::TestModel;
use crate::rig::{Server, eventually};

const CLOSER: &str = "\n</think>\n\n";
const THOUGHT: &str = "<think>abcdefghij\n</think>\n\nUncut";

/// A server whose engine plays one script for a new request, and another for what continues one.
struct Thinker {
    server: Server,
    engine: StandIn,
    model: TestModel,
    scripts: Arc<Mutex<[Script; 2]>>,
}

impl Thinker {
    async fn start(dialect: Dialect, flags: &[&str]) -> Self {
        let flags = [&["--format", "qwen3"], flags].concat();
        Self::of(TestModel::tiny(), "</think>", dialect, &flags).await
    }

    async fn of(model: TestModel, closer: &str, dialect: Dialect, flags: &[&str]) -> Self {
        let scripts = Arc::new(Mutex::new([Script::new([]), Script::new([])]));
        let (shared, closer_id) = (scripts.clone(), model.ids(closer)[0]);
        let choose = move |asked: &Asked| {
            let is_continued = asked
                .prompt
                .iter()
                .rev()
                .take(40)
                .any(|&id| id == closer_id);
            shared.lock().unwrap()[usize::from(is_continued)].clone()
        };
        let config = Config::new(dialect, model.vocabulary.clone(), model.end_id);
        let engine = StandIn::start(config, choose).await;
        let (folder, address) = (model.folder.path().to_str().unwrap(), engine.address());
        let server = Server::start(&[&[folder, "--engine", &address], flags].concat()).await;
        eventually(async || server.get("/health").await.status() == 200).await;
        Self {
            server,
            engine,
            model,
            scripts,
        }
    }

    fn play(&self, first: Script, continued: Script) {
        *self.scripts.lock().unwrap() = [first, continued];
    }

    fn say(&self, first: &str, continued: &str) {
        let script = |text| Script {
            batch: 3,
            ..Script::new(self.model.turn(text))
        };
        self.play(script(first), script(continued));
    }

    /// The reasoning, the content and the finish reason.
    async fn ask(&self, more: Value) -> [String; 3] {
        let choice = self.chat(&request(CHAT, more)).await.choices.remove(0);
        [choice.reasoning, choice.content, choice.finish_reason]
    }

    fn last_exchange(&self) -> Exchange {
        self.engine.exchanges().pop().unwrap()
    }

    fn last_prompt(&self) -> String {
        self.model.text(&self.last_exchange().asked.prompt)
    }
}

impl Deref for Thinker {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn budget(tokens: i32) -> Value {
    json!({"thinking_token_budget": tokens})
}

#[tokio::test]
async fn every_engine_goes_on_from_the_closer_with_true_usage_and_logprobs() {
    for dialect in Dialect::ALL {
        let thinker = Thinker::start(dialect, &[]).await;
        let thought = thinker.model.turn(THOUGHT);
        let answer = Script {
            cached_tokens: 99,
            ..Script::new(thinker.model.turn("Hello world"))
        };
        for batch in [1, 2, 100] {
            let first = Script {
                batch,
                ..Script::new(thought.clone())
            };
            thinker.play(first.failing(9, Fault::Hang), answer.clone());
            let more = json!({"n": 2, "logprobs": true, "max_tokens": 50});
            let reply = thinker.chat(&request(CHAT, with(&budget(4), more))).await;
            assert_eq!(reply.choices.len(), 2);
            for choice in &reply.choices {
                assert_eq!(
                    [
                        &choice.reasoning,
                        &choice.content,
                        &choice.covered(),
                        &choice.finish_reason
                    ],
                    ["abcd", "Hello world", "Hello world", "stop"],
                    "{dialect:?} {batch}"
                );
            }
            // The opener, the reasoning, the closer, and the answer with its end token.
            assert_eq!(reply.usage["completion_tokens"], 2 * (1 + 4 + 4 + 3));
            assert_eq!(
                reply.usage["completion_tokens_details"]["reasoning_tokens"],
                2 * 4
            );
            assert_eq!(reply.usage["prompt_tokens_details"]["cached_tokens"], 0);
            let asked = thinker.last_exchange().asked;
            assert_eq!(reply.usage["prompt_tokens"], asked.prompt.len() - 9);
            assert_eq!(asked.max_tokens, 50 - 9);
            assert!(
                thinker
                    .last_prompt()
                    .ends_with(&format!("\n<think>abcd{CLOSER}"))
            );
            eventually(async || thinker.engine.running() == 0).await;
        }
    }
}

#[tokio::test]
async fn each_api_takes_a_budget_and_the_server_has_a_default() {
    let thinker = Thinker::start(Dialect::Vllm, &["--thinking-token-budget", "5"]).await;
    thinker.say(THOUGHT, "Hello");
    let anthropic = json!({"thinking": {"type": "enabled", "budget_tokens": 2}});
    let table = [
        (CHAT, json!({}), "abcde"),
        (CHAT, budget(7), "abcdefg"),
        (CHAT, budget(-1), "abcdefghij"),
        (RESPONSES, budget(3), "abc"),
        (MESSAGES, budget(3), "abc"),
        (
            MESSAGES,
            json!({"thinking": {"type": "adaptive"}, "chat_template_kwargs": {"enable_thinking": false}}),
            "abcde",
        ),
        (MESSAGES, anthropic.clone(), "ab"),
        (MESSAGES, with(&anthropic, budget(1)), "a"),
        (MESSAGES, with(&anthropic, budget(9)), "ab"),
    ];
    for (api, more, reasoning) in table {
        // Where the template opens the reasoning, the model does not.
        let is_open = more["thinking"]["type"] == "enabled";
        thinker.say(if is_open { &THOUGHT[7..] } else { THOUGHT }, "Hello");
        let reply = body(thinker.post(api, &request(api, more.clone())).await, 200).await;
        let (got, answer) = match api {
            CHAT => {
                let message = &reply["choices"][0]["message"];
                (&message["reasoning_content"], &message["content"])
            }
            RESPONSES => (
                &reply["output"][0]["content"][0]["text"],
                &reply["output"][1]["content"][0]["text"],
            ),
            _ => (
                &reply["content"][0]["thinking"],
                &reply["content"][1]["text"],
            ),
        };
        assert_eq!(got, reasoning, "{api} {more}");
        assert_eq!(
            answer,
            if reasoning.len() == 10 {
                "Uncut"
            } else {
                "Hello"
            }
        );
    }
    for (api, more, field) in [
        (CHAT, budget(-2), "thinking_token_budget"),
        (
            MESSAGES,
            json!({"thinking": {"type": "enabled", "budget_tokens": "a"}}),
            "thinking.budget_tokens",
        ),
    ] {
        let message = refusal(thinker.post(api, &request(api, more)).await, 400).await;
        assert!(message.starts_with(field), "{message}");
    }
}

#[tokio::test]
async fn a_completion_shows_the_closer_and_has_no_default_budget() {
    let thinker = Thinker::start(Dialect::Vllm, &["--thinking-token-budget", "1"]).await;
    thinker.say("abcdef", "Hello");
    for prompt in [json!("<think>"), json!(thinker.model.ids("<think>"))] {
        let complete = async |more| {
            let request = with(
                &json!({"prompt": prompt, "logprobs": 0, "add_special_tokens": false}),
                more,
            );
            body(thinker.post("/v1/completions", &request).await, 200).await["choices"][0].take()
        };
        assert_eq!(complete(json!({})).await["text"], "abcdef");
        let choice = complete(budget(2)).await;
        assert_eq!(choice["text"], format!("ab{CLOSER}Hello"));
        let logprobs = &choice["logprobs"];
        assert_eq!(
            logprobs["tokens"],
            json!(["a", "b", "\n", "</think>", "\n", "\n", "Hello"])
        );
        assert_eq!(logprobs["token_logprobs"][3], 0.0);
    }
}

#[tokio::test]
async fn the_cut_waits_for_a_whole_character_and_a_whole_marker() {
    for dialect in Dialect::ALL {
        let thinker = Thinker::start(dialect, &[]).await;
        thinker.say("<think>a🦀bcd", "Hello");
        for tokens in 2..=5 {
            assert_eq!(
                thinker.ask(budget(tokens)).await,
                ["a🦀", "Hello", "stop"],
                "{dialect:?} {tokens}"
            );
        }
    }

    let thinker = Thinker::start(Dialect::Vllm, &[]).await;
    let spelled = |text: &str| {
        let ids = text.bytes().map(u32::from).chain([thinker.model.end_id]);
        Script::new(Vec::from_iter(ids))
    };
    let call_in_reasoning = format!("<think>a{CALL}");
    let endless = "<".repeat(100);
    for (output, expected) in [
        ("<think>a</think>Mine", ["a", "Mine", "stop"]),
        ("<think>a</this and more", ["a</this a", "Hello", "stop"]),
        (&call_in_reasoning, ["a", "", "tool_calls"]),
        (
            &format!("<think>a{endless}"),
            [&format!("a{}", &endless[..18]), "Hello", "stop"],
        ),
    ] {
        thinker.play(spelled(output), spelled("Hello"));
        assert_eq!(thinker.ask(budget(3)).await, expected, "{output}");
    }
}

#[tokio::test]
async fn the_closers_marker_is_its_own_token_even_where_another_overlaps_it() {
    let tokens = (0..=255).map(|byte| vec![byte]).chain([b"\n</".to_vec()]);
    let markers = [crate::model::END, "<think>", "</think>"];
    let model = TestModel::new(
        (0..).zip(tokens).collect(),
        &Vec::from_iter((257..).zip(markers)),
    );
    let thinker = Thinker::of(model, "</think>", Dialect::Vllm, &["--format", "qwen3"]).await;
    thinker.say("<think>abcdef", "Hello");
    assert_eq!(thinker.ask(budget(2)).await, ["ab", "Hello", "stop"]);
    assert!(
        thinker
            .last_exchange()
            .asked
            .prompt
            .ends_with(&[10, 259, 10, 10])
    );
}

#[tokio::test]
async fn only_reasoning_counts_and_an_answer_within_its_budget_is_one_generation() {
    let thinker = Thinker::start(Dialect::Sglang, &[]).await;
    for (output, tokens, expected, generations) in [
        ("No reasoning at all", 0, ["", "No reasoning at all"], 1),
        (
            "<think>ab</think>A long answer",
            3,
            ["ab", "A long answer"],
            1,
        ),
        ("\n\n\n\n\n<think>abcdef", 3, ["abc", "Hello"], 2),
        ("<think>abc", 0, ["", "Hello"], 2),
        (
            &format!("<think>a{}b", "\n".repeat(50)),
            3,
            ["a", "Hello"],
            2,
        ),
    ] {
        thinker.say(output, "Hello");
        let before = thinker.engine.exchanges().len();
        assert_eq!(thinker.ask(budget(tokens)).await[..2], expected, "{output}");
        // Each is asked streamed and not.
        assert_eq!(
            thinker.engine.exchanges().len() - before,
            2 * generations,
            "{output}"
        );
    }

    thinker.say("abc", "Hello");
    let opened = json!({"chat_template_kwargs": {"enable_thinking": true}});
    assert_eq!(
        thinker.ask(with(&budget(0), opened)).await,
        ["", "Hello", "stop"]
    );
    assert!(
        thinker
            .last_prompt()
            .ends_with(&format!("<think>\n{CLOSER}"))
    );
}

#[tokio::test]
async fn a_limit_near_the_budget_never_shows_part_of_the_closer() {
    let thinker = Thinker::start(Dialect::Vllm, &[]).await;
    thinker.say(THOUGHT, "Hello world");
    for (max_tokens, reasoning, content, output_tokens) in [
        (4, "abc", "", 4),
        (5, "abcd", "", 5),
        (6, "abcd", "", 5),
        (9, "abcd", "", 5),
        (10, "abcd", "Hello", 10),
    ] {
        let more = with(&budget(4), json!({"max_tokens": max_tokens}));
        let reply = thinker.chat(&request(CHAT, more)).await;
        let choice = &reply.choices[0];
        assert_eq!(
            [&choice.reasoning, &choice.content, &choice.finish_reason],
            [reasoning, content, "length"]
        );
        assert_eq!(
            reply.usage["completion_tokens"], output_tokens,
            "{max_tokens}"
        );
    }
}

#[tokio::test]
async fn a_model_that_keeps_reopening_its_reasoning_is_cut_off() {
    let thinker = Thinker::start(Dialect::Vllm, &[]).await;
    thinker.say(THOUGHT, THOUGHT);
    assert_eq!(thinker.ask(budget(2)).await, ["ab", "", "length"]);
    assert_eq!(thinker.engine.exchanges().len(), 2 * 5);
}

#[tokio::test]
async fn a_grammar_goes_on_after_the_closer() {
    for dialect in Dialect::ALL {
        let thinker = Thinker::start(dialect, &[]).await;
        for (more, continued, expected) in [
            (
                json!({"tool_choice": "required"}),
                CALL,
                ["abc", "", "tool_calls"],
            ),
            (
                json!({"response_format": {"type": "json_object"}}),
                "{}",
                ["abc", "{}", "stop"],
            ),
        ] {
            thinker.say(THOUGHT, continued);
            assert_eq!(
                thinker.ask(with(&budget(3), more)).await,
                expected,
                "{dialect:?}"
            );
            let body = thinker.last_exchange().body;
            assert!(
                String::from_utf8_lossy(&body).contains("root ::="),
                "{dialect:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_failure_after_the_closer_ends_the_reply_with_an_error() {
    let thinker = Thinker::start(Dialect::Vllm, &[]).await;
    let failing = Script::new([]).failing(0, Fault::Error(500, "out of memory"));
    thinker.play(Script::new(thinker.model.turn(THOUGHT)), failing);
    let response = thinker.post(CHAT, &with(&streamed(CHAT), budget(2))).await;
    assert!(failure(CHAT, response).await.contains("out of memory"));
}

#[tokio::test]
async fn in_a_format_of_messages_the_model_may_still_choose_a_call() {
    const MARKERS: [&str; 7] = [
        "<|return|>",
        "<|call|>",
        "<|end|>",
        "<|channel|>",
        "<|message|>",
        "<|constrain|>",
        "<|start|>",
    ];
    const TEMPLATE: &str = "{{ tools | tojson if tools }}{% for message in messages %}<|start|>{{ message.role }}\
        <|message|>{{ message.content }}<|call|>{% endfor %}<|start|>assistant";
    const NEXT: &str = "<|end|><|start|>assistant";
    const ANALYSIS: &str = "<|channel|>analysis<|message|>";
    const FINAL: &str = "<|channel|>final<|message|>";
    let bytes = (0..=255).map(|byte| (byte.into(), vec![byte])).collect();
    let model = TestModel::new(bytes, &Vec::from_iter((256..).zip(MARKERS)));
    let template = model.folder.path().join("template.jinja");
    fs::write(&template, TEMPLATE).unwrap();
    let flags = [
        "--format",
        "harmony",
        "--chat-template",
        template.to_str().unwrap(),
    ];
    let thinker = Thinker::of(model, "<|end|>", Dialect::Vllm, &flags).await;
    let thought = format!("{ANALYSIS}abcdefghij");
    let call = r#"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>"#;

    for more in [json!({}), json!({"tool_choice": "required"})] {
        thinker.say(&thought, call);
        assert_eq!(
            thinker.ask(with(&budget(3), more)).await,
            ["abc", "", "tool_calls"]
        );
        assert!(thinker.last_prompt().ends_with(&format!("abc{NEXT}")));
    }

    thinker.say(&thought, "{}");
    let json_answer = json!({"tools": null, "response_format": {"type": "json_object"}});
    for more in [
        json!({"tools": null}),
        json!({"tool_choice": "none"}),
        json_answer,
    ] {
        assert_eq!(
            thinker.ask(with(&budget(3), more)).await,
            ["abc", "{}", "stop"]
        );
        assert!(
            thinker
                .last_prompt()
                .ends_with(&format!("abc{NEXT}{FINAL}"))
        );
    }

    // It reasons late, and again after the first closer. The second starts the answer.
    let preamble = "<|channel|>commentary<|message|>First";
    thinker.say(&format!("{preamble}{NEXT}{thought}"), &thought);
    let reply = thinker
        .chat(&request(CHAT, with(&budget(3), json!({"logprobs": true}))))
        .await;
    assert!(
        thinker
            .last_prompt()
            .contains(&format!("abc{NEXT}{ANALYSIS}{NEXT}{FINAL}"))
    );
    assert_eq!(reply.choices[0].reasoning.trim_end(), "abc");
    assert_eq!(reply.choices[0].covered(), reply.choices[0].content);
}

/// The weights are random. So the answer is right if it is what the same prompt, reasoning and closer give by themselves.
#[cfg(feature = "embedded")]
#[tokio::test]
async fn the_embedded_engine_goes_on_from_the_closer() {
    let letters = (b'a'..=b'z')
        .chain(*b"\n {}\":,0123456789HW")
        .map(|byte| vec![byte]);
    let markers = [
        crate::model::END,
        "<think>",
        "</think>",
        "<|im_start|>",
        "<s>",
    ];
    let model = TestModel::new(
        (0..).zip(letters).collect(),
        &Vec::from_iter((45..).zip(markers)),
    );
    let weights = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tokenweir-embedded/tests/fixtures/qwen3"
    );
    for file in ["config.json", "model.safetensors"] {
        fs::copy(format!("{weights}/{file}"), model.folder.path().join(file)).unwrap();
    }
    let server = Server::start(&[model.folder.path().to_str().unwrap(), "--format", "qwen3"]).await;
    let only_letters = Value::from_iter((26..50).map(|id| (id.to_string(), -100)));
    let sampling = json!({"temperature": 0, "logit_bias": only_letters});
    let chat = json!({
        "messages": [{"role": "user", "content": "hi"}],
        "chat_template_kwargs": {"enable_thinking": true},
        "max_tokens": 20,
    });
    let ask = async |more| {
        let request = with(&with(&chat, sampling.clone()), more);
        Completion::fold(&[body(server.post(CHAT, &request).await, 200).await])
    };

    let free = ask(json!({})).await;
    let cut = ask(budget(6)).await;
    let (reasoning, content) = (&cut.choices[0].reasoning, &cut.choices[0].content);
    assert_eq!(reasoning, &free.choices[0].reasoning[..6]);
    assert_eq!(content.len(), 20 - 6 - 4);
    let prompt_tokens = cut.usage["prompt_tokens"].as_u64().unwrap();
    assert_eq!(
        cut.usage["prompt_tokens_details"]["cached_tokens"],
        prompt_tokens - 1
    );

    let prompt = format!(
        "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n<think>\n{reasoning}{CLOSER}"
    );
    let alone = with(
        &sampling,
        json!({"prompt": prompt, "max_tokens": 10, "add_special_tokens": false}),
    );
    let alone = body(server.post("/v1/completions", &alone).await, 200).await;
    assert_eq!(&alone["choices"][0]["text"], content);

    let schema = json!({"schema": {"const": {"a": 1}}});
    let format = json!({"max_tokens": 40, "response_format": {"type": "json_schema", "json_schema": schema}});
    let constrained = ask(with(&budget(6), format)).await.choices.remove(0);
    assert_eq!(constrained.reasoning.len(), 6);
    assert_eq!(
        serde_json::from_str::<Value>(&constrained.content).unwrap(),
        json!({"a": 1})
    );
}
