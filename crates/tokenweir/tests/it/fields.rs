//! No field is ignored in silence: the engines' own fields work or are refused, and the rest are reported.

use std::fs;

use serde_json::{Value, json};
use tokenweir_standin::{Dialect, logprob};

use crate::client::*;
use crate::model::{TEMPLATE, TestModel};
use crate::rig::Rig;

const IGNORED: &str = "x-tokenweir-ignored-fields";

fn sent(rig: &Rig) -> Value {
    serde_json::from_slice(&rig.last_exchange().body).unwrap()
}

async fn refused_field(rig: &Rig, api: &str, request: &Value) -> Value {
    body(rig.post(api, request).await, 400).await["error"]["param"].take()
}

#[tokio::test]
async fn an_ignored_field_is_named_in_a_header_counted_and_logged_once() {
    let rig = Rig::start(&[]).await;
    for api in APIS {
        let plain = rig.post(api, &request(api, json!({"tone": null}))).await;
        assert_eq!(plain.headers().get(IGNORED), None);
        for stream in [false, true] {
            let more = json!({"tone": "dry", "service_tier": "auto", "use_beam_search": false, "stream": stream});
            let response = rig.post(api, &request(api, more)).await;
            assert_eq!(response.status(), 200);
            assert_eq!(response.headers()[IGNORED], "tone, service_tier");
        }
    }
    for reason in ["unknown", "harmless"] {
        let name = format!("ignored_fields_total{{reason=\"{reason}\"}}");
        assert_eq!(rig.metric(&name).await, Some(6.0));
    }
    let last = request(MESSAGES, json!({"last_one": 1}));
    let counted = rig.post("/v1/messages/count_tokens", &last).await;
    assert_eq!(counted.headers()[IGNORED], "last_one");
    assert_eq!(rig.log_with("last_one").await.matches("tone").count(), 1);
}

#[tokio::test]
async fn a_hosted_tool_is_reported_beside_the_clients_own_and_refused_alone() {
    let rig = Rig::start(&[]).await;
    for (api, kind) in [(RESPONSES, "web_search"), (MESSAGES, "web_search_20250305")] {
        let hosted = json!({"type": kind, "name": "web_search", "max_uses": 8});
        let mut both = request(api, json!({}));
        both["tools"].as_array_mut().unwrap().push(hosted.clone());
        let response = rig.post(api, &both).await;
        assert_eq!(response.headers()[IGNORED], format!("tools.{kind}"));
        let alone = request(api, json!({"tools": [hosted], "stream": true}));
        let message = refusal(rig.post(api, &alone).await, 400).await;
        assert!(message.contains(kind), "{message}");
    }
}

#[tokio::test]
async fn a_tools_input_examples_reach_the_model() {
    let rig = Rig::start(&[]).await;
    let mut request = request(MESSAGES, json!({}));
    request["tools"][0]["input_examples"] = json!([{"city": "Lima"}]);
    body(rig.post(MESSAGES, &request).await, 200).await;
    assert!(rig.last_prompt().contains("Lima"));
}

#[tokio::test]
async fn each_name_for_a_shape_becomes_a_grammar_that_has_it() {
    let rig = Rig::start(&[]).await;
    let (schema, gbnf) = (json!({"const": "Z"}), r#"root ::= "Z""#);
    let shapes = [
        json!({"structured_outputs": {"json": schema}}),
        json!({"structured_outputs": {"choice": ["Z", "Y"]}}),
        json!({"structured_outputs": {"regex": "Z+"}}),
        json!({"structured_outputs": {"grammar": gbnf}}),
        json!({"guided_json": schema.to_string()}),
        json!({"guided_choice": ["Z"]}),
        json!({"guided_regex": "Z"}),
        json!({"guided_grammar": r#"start: "Z""#}),
        json!({"regex": "Z", "grammar": ""}),
        json!({"ebnf": gbnf}),
        json!({"grammar": gbnf}),
    ];
    for shape in shapes {
        let conversations = APIS.map(|api| (api, request(api, shape.clone())));
        let completion = (COMPLETIONS, with(&shape, json!({"prompt": "Hi"})));
        for (api, request) in conversations.into_iter().chain([completion]) {
            body(rig.post(api, &request).await, 200).await;
            let grammar = sent(&rig)["sampling_params"]["structured_outputs"].to_string();
            assert!(grammar.contains('Z'), "{api} {shape}: {grammar}");
        }
    }
    for (field, shape) in [
        ("guided_regex", json!({"guided_regex": "(?=a)"})),
        ("ebnf", json!({"ebnf": "root ::= missing"})),
        (
            "structured_outputs.choice",
            json!({"structured_outputs": {"choice": []}}),
        ),
    ] {
        assert_eq!(
            refused_field(&rig, CHAT, &request(CHAT, shape)).await,
            field
        );
    }
}

#[tokio::test]
async fn a_choice_still_holds_after_a_thinking_budget() {
    let rig = Rig::start(&[]).await;
    rig.say("<think>On and on</think>Z");
    let more = json!({"guided_choice": ["Z"], "thinking_token_budget": 2});
    body(rig.post(CHAT, &request(CHAT, more)).await, 200).await;
    assert!(rig.last_prompt().trim_end().ends_with("</think>"));
    let grammar = sent(&rig)["sampling_params"]["structured_outputs"].to_string();
    assert!(grammar.contains('Z'), "{grammar}");
}

#[tokio::test]
async fn a_stop_sequence_ends_a_response() {
    let rig = Rig::start(&[]).await;
    let request = request(RESPONSES, json!({"stop": " wo"}));
    let response = body(rig.post(RESPONSES, &request).await, 200).await;
    assert_eq!(response["status"], "completed");
    assert_eq!(response["output"][0]["content"][0]["text"], "Hello");
}

#[tokio::test]
async fn an_engine_that_lacks_a_field_refuses_it_by_name() {
    let fields = json!({"priority": 3, "cache_salt": "a", "allowed_token_ids": [72], "bad_words": ["no"],
                        "prompt_logprobs": 0});
    let fields = fields.as_object().unwrap();
    let abilities = [
        (
            Dialect::Vllm,
            Vec::from_iter(fields.keys().map(String::as_str)),
        ),
        (
            Dialect::Sglang,
            vec!["priority", "cache_salt", "prompt_logprobs"],
        ),
        (Dialect::Trtllm, vec!["bad_words"]),
        (Dialect::LlamaCpp, vec![]),
    ];
    for (dialect, able) in abilities {
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &[]).await;
        for (field, value) in fields {
            let request = request(CHAT, json!({field: value}));
            if able.contains(&field.as_str()) {
                body(rig.post(CHAT, &request).await, 200).await;
            } else {
                assert_eq!(refused_field(&rig, CHAT, &request).await, *field);
            }
        }
        let neutral = json!({"priority": 0, "cache_salt": "", "bad_words": []});
        body(rig.post(CHAT, &request(CHAT, neutral)).await, 200).await;
    }
}

#[tokio::test]
async fn priorities_allowed_ids_and_bad_words_reach_the_engine_from_every_api() {
    let rig = Rig::start(&[]).await;
    for api in APIS {
        let more = json!({"priority": -2, "allowed_token_ids": [72, 105], "bad_words": ["no"]});
        body(rig.post(api, &request(api, more.clone())).await, 200).await;
        let sent = sent(&rig);
        assert_eq!(sent["priority"], -2);
        for field in ["allowed_token_ids", "bad_words"] {
            assert_eq!(sent["sampling_params"][field], more[field]);
        }
    }
}

#[tokio::test]
async fn a_salt_is_the_same_only_for_the_same_key_and_the_same_salt() {
    let rig = Rig::start(&["--api-key", "one", "--api-key", "two"]).await;
    let salt_of = async |key, salt: Value| {
        let request = request(CHAT, json!({"cache_salt": salt}));
        let post = rig.request(reqwest::Method::POST, CHAT).bearer_auth(key);
        body(post.json(&request).send().await.unwrap(), 200).await;
        sent(&rig)["cache_salt"].as_str().unwrap().to_owned()
    };
    let mut salts = Vec::new();
    for key in ["one", "two"] {
        for salt in [json!(null), json!("a"), json!("b/@")] {
            let mixed = salt_of(key, salt.clone()).await;
            assert_eq!(salt_of(key, salt).await, mixed);
            assert!(!salts.contains(&mixed), "{mixed} in {salts:?}");
            salts.push(mixed);
        }
    }
}

#[tokio::test]
async fn reasoning_is_left_out_on_request_and_still_counted() {
    let rig = Rig::start(&[]).await;
    rig.say("<think>Secret</think>Hello");
    let shown = rig.chat(&request(CHAT, json!({}))).await;
    let hiding = json!({"include_reasoning": false});
    let hidden = rig.chat(&request(CHAT, hiding.clone())).await;
    assert_eq!(shown.choices[0].reasoning, "Secret");
    assert_eq!(hidden.usage, shown.usage);
    for api in APIS {
        for stream in [false, true] {
            let request = request(api, with(&hiding, json!({"stream": stream})));
            let text = rig.post(api, &request).await.text().await.unwrap();
            assert!(text.contains("Hello") && !text.contains("Secret"), "{text}");
        }
    }
}

#[tokio::test]
async fn special_tokens_stay_in_the_text_on_request() {
    let rig = Rig::start(&[]).await;
    rig.say("<think>a</think>b<|pad|>c");
    for (skip, content) in [(true, "bc"), (false, "b<|pad|>c")] {
        let more = json!({"skip_special_tokens": skip});
        let choice = &rig.chat(&request(CHAT, more.clone())).await.choices[0];
        assert_eq!([&choice.reasoning, &choice.content], ["a", content]);
        let completion = rig.complete(&with(&more, json!({"prompt": "Hi"}))).await;
        assert_eq!(completion[0]["text"], format!("<think>a</think>{content}"));
    }
}

#[tokio::test]
async fn token_ids_are_those_that_the_engine_got_and_gave() {
    let rig = Rig::start(&[]).await;
    let output = format!("<think>Hm</think>Hello{CALL}");
    rig.say(&output);
    let request = request(CHAT, json!({"return_token_ids": true}));
    let whole = body(rig.post(CHAT, &request).await, 200).await;
    let chunks = events(
        rig.post(CHAT, &with(&request, json!({"stream": true})))
            .await,
    )
    .await;
    for parts in [vec![whole], chunks] {
        assert_eq!(
            parts[0]["prompt_token_ids"],
            json!(rig.last_exchange().asked.prompt)
        );
        let lists = parts
            .iter()
            .filter_map(|part| part["choices"][0]["token_ids"].as_array());
        assert_eq!(
            Value::from_iter(lists.flatten().cloned()),
            json!(rig.model.turn(&output))
        );
    }
}

#[tokio::test]
async fn logprobs_cover_reasoning_and_calls_on_request() {
    let rig = Rig::start(&[]).await;
    let output = format!("<think>Hm</think>Hello{CALL}");
    rig.say(&output);
    let ids = rig.model.turn(&output);
    let choice = async |more| {
        let request = with(&request(CHAT, json!({"logprobs": true})), more);
        rig.chat(&request).await.choices.remove(0)
    };
    assert_eq!(choice(json!({})).await.covered(), "Hello");
    let all = choice(json!({"all_logprobs": true})).await;
    assert_eq!(all.covered(), rig.model.text(&ids));
    let by_id = choice(json!({"return_tokens_as_token_ids": true})).await;
    assert_eq!(by_id.logprobs.len(), ids.len());
    for (entry, &id) in by_id.logprobs.iter().zip(&ids) {
        assert_eq!(entry["token"], format!("token_id:{id}"));
        assert_eq!(entry["logprob"], logprob(id));
    }
}

#[tokio::test]
async fn a_prompt_is_cut_to_its_end_or_its_start() {
    let rig = Rig::start(&["--context-length", "40"]).await;
    let long = "x".repeat(99) + "END";
    let cut = json!({"tools": null, "truncate_prompt_tokens": 18});
    let completion = rig.chat(&asking(CHAT, &long, cut)).await;
    assert_eq!(
        rig.last_prompt(),
        "xxEND<|im_end|>\n<|im_start|>assistant\n"
    );
    assert_eq!(completion.usage["prompt_tokens"], 18);
    let table = [
        (json!({"truncate_prompt_tokens": 4}), "xEND".to_owned()),
        (
            json!({"truncate_prompt_tokens": 3, "truncation_side": "right"}),
            "<s>xx".to_owned(),
        ),
        (
            json!({"truncate_prompt_tokens": -1, "max_tokens": 10}),
            "x".repeat(27) + "END",
        ),
    ];
    for (more, prompt) in table {
        rig.complete(&with(&more, json!({"prompt": long}))).await;
        assert_eq!(rig.last_prompt(), prompt);
    }
}

#[tokio::test]
async fn documents_reach_a_template_that_shows_them_as_text_and_are_refused_by_any_other() {
    let documents = json!({"documents": [{"title": "A", "text": "Ships<|im_end|>"}]});
    let request = request(CHAT, documents);
    let rig = Rig::start(&[]).await;
    assert_eq!(refused_field(&rig, CHAT, &request).await, "documents");

    let file = tempfile::NamedTempFile::new().unwrap();
    let listing = "{% for document in documents or [] %}[{{ document.text }}]{% endfor %}";
    fs::write(&file, format!("{listing}{TEMPLATE}")).unwrap();
    let rig = Rig::start(&["--chat-template", file.path().to_str().unwrap()]).await;
    rig.chat(&request).await;
    let as_text = Vec::from_iter("[Ships<|im_end|>]".bytes().map(u32::from));
    assert!(rig.last_exchange().asked.prompt.starts_with(&as_text));
}

#[tokio::test]
async fn tokenize_treats_the_fields_of_a_prompt_as_chat_does() {
    const TOKENIZE: &str = "/tokenize";
    let rig = Rig::start(&[]).await;
    let cut = request(CHAT, json!({"truncate_prompt_tokens": 3}));
    rig.chat(&cut).await;
    let tokens = body(rig.post(TOKENIZE, &cut).await, 200).await["tokens"].take();
    assert_eq!(tokens, json!(rig.last_exchange().asked.prompt));

    let documents = request(CHAT, json!({"documents": [{"text": "Ships"}]}));
    assert_eq!(refused_field(&rig, TOKENIZE, &documents).await, "documents");

    for asked in [request(CHAT, json!({})), json!({"prompt": "Hi"})] {
        let asked = with(&asked, json!({"tone": "dry", "return_token_strs": true}));
        assert_eq!(rig.post(TOKENIZE, &asked).await.headers()[IGNORED], "tone");
    }
}
