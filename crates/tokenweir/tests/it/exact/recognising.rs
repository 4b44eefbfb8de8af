//! Which requests go on from a remembered turn, and which fall back to the template.

use serde_json::json;
use tokenweir_standin::{Dialect, Script};

use super::agent::*;
use super::templates::{CALL_IDS, TemplateRig};
use crate::client::*;
use crate::model::TestModel;
use crate::rig::Rig;

const EXACT: [&str; 2] = ["--history", "exact"];
const TO_USER: &str = "\n<|im_start|>user\nAnd now?<|im_end|>\n<|im_start|>assistant\n";

async fn fallbacks(rig: &Rig, cause: &str, count: f64) {
    let name = format!("history_fallbacks_total{{cause=\"{cause}\"}}");
    crate::rig::eventually(async || rig.metric(&name).await == Some(count)).await;
}

#[tokio::test]
async fn an_answer_is_known_however_the_client_writes_it_back() {
    let rig = Rig::start(&EXACT).await;
    let changes: [fn(&mut Agent); 6] = [
        |_| {},
        |agent| agent.messages[2].reasoning.clear(),
        |agent| agent.messages[2].calls[0].1 = r#"{"days":1,"city":"\u004fslo"}"#.into(),
        |agent| agent.messages[2].text = "\nHello world ".into(),
        |agent| agent.messages[2].text.clear(),
        |agent| {
            (agent.messages[2].calls[0].0, agent.messages[3].call_id) = ("1".into(), "1".into())
        },
    ];
    for (api, next_api) in [(CHAT, MESSAGES), (MESSAGES, RESPONSES), (RESPONSES, CHAT)] {
        let mut agent = Agent::new(api);
        let sequence = agent.step(&rig, &calling(&rig, api)).await;
        for (index, change) in changes.iter().enumerate() {
            let mut changed = agent.clone();
            change(&mut changed);
            let prompt = changed.next_prompt(&rig).await;
            assert_eq!(
                added(&rig, &sequence, &prompt).as_deref(),
                Some(AFTER_CALL),
                "{api} {index}"
            );
        }
        agent.api = next_api;
        assert!(agent.next_prompt(&rig).await.starts_with(&sequence));
    }
}

#[tokio::test]
async fn a_call_is_known_though_it_was_mended_malformed_or_given_its_defaults() {
    let rig = Rig::start(&EXACT).await;
    for api in APIS {
        for arguments in [r#"{'city': 'Oslo',}"#, r#"{"city": }"#] {
            let call = format!(
                "<tool_call>\n{{\"name\": \"weather\", \"arguments\": {arguments}}}\n</tool_call>"
            );
            let mut agent = Agent::new(api);
            let sequence = agent.step(&rig, &rig.model.turn(&call)).await;
            let prompt = agent.next_prompt(&rig).await;
            assert_eq!(
                added(&rig, &sequence, &prompt).as_deref(),
                Some(AFTER_CALL),
                "{api} {arguments}"
            );
        }
    }
    let mut agent = Agent::new(CHAT);
    let schema =
        json!({"type": "object", "properties": {"metric": {"type": "boolean", "default": false}}});
    agent.more = json!({"tools": [{"type": "function", "function": {"name": "weather", "parameters": schema}}]});
    let sequence = agent.step(&rig, &rig.model.turn(CALL)).await;
    for (metric, is_known) in [(false, true), (true, false)] {
        agent.messages[2].calls[0].1 = json!({"metric": metric, "city": "Oslo"}).to_string();
        assert_eq!(
            agent.next_prompt(&rig).await.starts_with(&sequence),
            is_known
        );
    }
}

#[tokio::test]
async fn an_edit_reaches_the_model_after_the_longest_part_that_still_matches() {
    let rig = Rig::start(&EXACT).await;
    let mut agent = Agent::new(CHAT);
    let first = agent.step(&rig, &calling(&rig, "One.")).await;
    let second = agent.step(&rig, &calling(&rig, "Two.")).await;
    let edits: [fn(&mut Agent); 4] = [
        |agent| agent.messages[3].text = "Edited".into(),
        |agent| agent.messages[4].text = "Edited".into(),
        |agent| agent.messages[4].calls[0].1 = r#"{"city": "Edited"}"#.into(),
        |agent| agent.messages[4].reasoning = "Edited".into(),
    ];
    for (index, edit) in edits.iter().enumerate() {
        let mut edited = agent.clone();
        edit(&mut edited);
        let prompt = edited.next_prompt(&rig).await;
        let new_part = added(&rig, &first, &prompt).unwrap();
        // This template shows no reasoning.
        assert!(
            !new_part.contains("Two.") && (index == 3 || new_part.contains("Edited")),
            "{new_part}"
        );
    }
    fallbacks(&rig, "changed", 4.0).await;
    assert!(agent.next_prompt(&rig).await.starts_with(&second));

    // After a change of tools nothing matches, and the conversation is exact again from there.
    agent.more = json!({"tools": [{"type": "function", "function": {"name": "weather"}}]});
    let by_template = agent.clone().with_header("x-tokenweir-history", "template");
    let third = agent.step(&rig, &calling(&rig, "Three.")).await;
    assert!(third.starts_with(&by_template.next_prompt(&rig).await));
    assert!(agent.next_prompt(&rig).await.starts_with(&third));
    fallbacks(&rig, "changed", 5.0).await;
}

#[tokio::test]
async fn rollouts_that_make_the_same_call_stay_apart() {
    let rig = Rig::start(&EXACT).await;
    // By their calls' ids alone, by their reasoning alone, and by their tags alone.
    for clue in ["id", "reasoning", "tag"] {
        for api in APIS {
            let mut rollouts = Vec::new();
            for thought in ["A", "B", "C"].map(|name| format!("{name} {clue} {api}")) {
                let tag = if clue == "tag" { &thought } else { "" };
                let mut agent = Agent::new(api).with_header("x-tokenweir-rollout", tag);
                let sequence = agent.step(&rig, &calling(&rig, &thought)).await;
                if clue != "reasoning" {
                    agent.messages[2].reasoning.clear();
                }
                if clue != "id" {
                    (agent.messages[2].calls[0].0, agent.messages[3].call_id) =
                        ("1".into(), "1".into());
                }
                rollouts.push((agent, sequence));
            }
            for (agent, sequence) in &mut rollouts {
                assert!(
                    agent
                        .step(&rig, &rig.model.turn("Done"))
                        .await
                        .starts_with(sequence),
                    "{clue} {api}"
                );
            }
            // The last answers are all alike, so only the turns before them tell.
            for (agent, sequence) in &mut rollouts {
                agent.messages.push(said("user", "And now?"));
                assert!(
                    agent.next_prompt(&rig).await.starts_with(sequence),
                    "{clue} {api}"
                );
            }
        }
    }
}

#[tokio::test]
async fn each_choice_can_be_continued() {
    let rig = Rig::start(&EXACT).await;
    let (mut agent, output) = (Agent::new(CHAT), calling(&rig, "Hm."));
    agent.more = json!({"n": 3});
    rig.play(Script::new(output.clone()));
    let reply = agent.send(&rig).await;
    let sequence = [rig.last_exchange().asked.prompt, output].concat();
    for choice in 0..3 {
        let mut branch = Agent::new(CHAT);
        branch.take(read_answer(CHAT, &reply, choice));
        assert!(branch.next_prompt(&rig).await.starts_with(&sequence));
    }
}

#[tokio::test]
async fn a_turn_that_was_cut_off_is_closed() {
    let rig = Rig::start(&EXACT).await;
    let cut_call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Os";
    for api in APIS {
        for (output, new_part) in [
            ("Hello wor", format!("<|im_end|>{TO_USER}")),
            (
                "<think>\nHello wor",
                format!("\n</think>\n\n<|im_end|>{TO_USER}"),
            ),
            (cut_call, format!("<|im_end|>{AFTER_CALL}")),
        ] {
            let mut agent = Agent::new(api);
            let sequence = agent.step(&rig, &rig.model.ids(output)).await;
            if output != cut_call {
                agent.messages.push(said("user", "And now?"));
            }
            let prompt = agent.next_prompt(&rig).await;
            assert_eq!(added(&rig, &sequence, &prompt), Some(new_part), "{api}");
        }
    }

    let mut agent = Agent::new(CHAT);
    agent.more = json!({"stop": "world"});
    let output = rig.model.turn("Hello world, and more");
    let sequence = agent.step(&rig, &output).await;
    agent.messages.push(said("user", "And now?"));
    let up_to_stop = &sequence[..sequence.len() - output.len() + 2];
    let prompt = agent.next_prompt(&rig).await;
    assert_eq!(
        added(&rig, up_to_stop, &prompt),
        Some(format!("<|im_end|>{TO_USER}"))
    );
}

#[tokio::test]
async fn a_turn_that_was_cut_off_can_be_continued_and_so_can_a_prefill() {
    let rig = Rig::start(&EXACT).await;
    for is_generated in [true, false] {
        let mut agent = Agent::new(MESSAGES);
        let mut sequence = agent.step(&rig, &calling(&rig, "Hm.")).await;
        if is_generated {
            sequence = agent.step(&rig, &rig.model.ids("Hello")).await;
        } else {
            agent.messages.push(said("assistant", "Hello"));
        }
        let rest = rig.model.turn(" world");
        let whole = agent.step(&rig, &rest).await;
        let prefill = if is_generated {
            String::new()
        } else {
            format!("{AFTER_CALL}Hello")
        };
        assert_eq!(
            added(&rig, &sequence, &whole),
            Some(prefill + " world<|im_end|>")
        );
        agent.messages.splice(
            4..,
            [said("assistant", "Hello world"), said("user", "And now?")],
        );
        assert_eq!(
            added(&rig, &whole, &agent.next_prompt(&rig).await).as_deref(),
            Some(TO_USER)
        );
    }
}

#[tokio::test]
async fn a_second_result_for_one_call_reaches_the_model() {
    let rig = Rig::start(&EXACT).await;
    let mut agent = Agent::new(CHAT);
    let sequence = agent.step(&rig, &calling(&rig, "Hm.")).await;
    agent
        .messages
        .push(result_of(&agent.messages[3].call_id.clone(), "Rain."));
    let new_part = added(&rig, &sequence, &agent.next_prompt(&rig).await).unwrap();
    assert!(
        new_part.contains("[Result of the earlier call weather ]\nRain."),
        "{new_part}"
    );
}

#[tokio::test]
async fn a_result_shows_the_id_that_the_model_wrote() {
    let rig = TemplateRig::start(CALL_IDS).await;
    let mut agent = Agent::new(CHAT);
    rig.play(
        &rig.tokens
            .turn(r#"[TOOL_CALLS]weather[CALL_ID]modelsOwn[ARGS]{"city": "Oslo"}"#),
    );
    agent.take(read_answer(CHAT, &agent.send(&rig.server).await, 0));
    agent.send(&rig.server).await;
    let prompt = rig.tokens.text(&rig.last_prompt());
    assert!(
        prompt.ends_with("</s>[TOOL_RESULTS]modelsOwn[TOOL_CONTENT]Snow.[/TOOL_RESULTS]"),
        "{prompt}"
    );
}

#[tokio::test]
async fn the_header_chooses_the_mode_and_a_tool_loop_ends_at_the_users_message() {
    let rig = Rig::start(&[]).await;
    for (mode, in_loop, after_user) in [
        ("exact", true, true),
        ("tool-loop", true, false),
        ("template", false, false),
    ] {
        let mut agent = Agent::new(CHAT).with_header("x-tokenweir-history", mode);
        let first = agent.step(&rig, &calling(&rig, mode)).await;
        let second = agent.step(&rig, &rig.model.turn("Hello")).await;
        agent.messages.push(said("user", "And now?"));
        let third = agent.step(&rig, &calling(&rig, mode)).await;
        let fourth = agent.next_prompt(&rig).await;
        let extends = [
            second.starts_with(&first),
            third.starts_with(&second),
            fourth.starts_with(&third),
        ];
        assert_eq!(extends, [in_loop, after_user, in_loop], "{mode}");
    }
    fallbacks(&rig, "user_message", 1.0).await;

    for (header, value) in [
        ("x-tokenweir-history", "exactly".to_owned()),
        ("x-tokenweir-rollout", "x".repeat(257)),
    ] {
        let request = rig
            .request(reqwest::Method::POST, CHAT)
            .json(&Agent::new(CHAT).request());
        let response = request.header(header, value).send().await.unwrap();
        assert!(refusal(response, 400).await.contains(header));
    }
}

#[tokio::test]
async fn another_key_or_salt_gets_none_of_a_conversations_ids() {
    let rig = Rig::start(&["--history", "exact", "--api-key", "first,second"]).await;
    let mut agent = Agent::new(CHAT).with_header("x-api-key", "first");
    let sequence = agent.step(&rig, &calling(&rig, "A secret.")).await;
    agent.messages[2].reasoning.clear();
    assert!(agent.next_prompt(&rig).await.starts_with(&sequence));
    let (mut salted, mut stranger) = (agent.clone(), agent);
    salted.more = json!({"cache_salt": "tenant"});
    stranger.headers = vec![("x-api-key", "second".into())];
    for other in [stranger, salted] {
        assert!(
            !rig.model
                .text(&other.next_prompt(&rig).await)
                .contains("A secret.")
        );
    }
}

#[tokio::test]
async fn a_forgotten_conversation_falls_back_to_the_template_and_says_so() {
    let rig = Rig::start(&["--history", "exact", "--history-bytes", "20000"]).await;
    let mut agents = Vec::new();
    for number in 0..12 {
        let mut agent = Agent::new(CHAT);
        agent.messages[1].text = format!("Task {number}");
        agents.push((agent.step(&rig, &calling(&rig, "Hm.")).await, agent));
    }
    let held = rig.metric("history_bytes").await.unwrap();
    assert!((10_000.0..=20_000.0).contains(&held), "{held}");
    let ((_, oldest), (sequence, latest)) = (&agents[0], &agents[11]);
    assert!(latest.next_prompt(&rig).await.starts_with(sequence));
    let prompt = oldest.next_prompt(&rig).await;
    assert!(
        answered_line(&rig, 14)
            .await
            .contains(r#"kept_tokens=0 fallback="forgotten""#)
    );
    fallbacks(&rig, "forgotten", 1.0).await;
    let by_template = oldest
        .clone()
        .with_header("x-tokenweir-history", "template");
    assert_eq!(prompt, by_template.next_prompt(&rig).await);
}

#[tokio::test]
async fn a_sequence_that_outgrows_the_context_gives_way_to_the_templates_shorter_prompt() {
    let rig = Rig::start(&["--history", "exact", "--context-length", "2000"]).await;
    let mut agent = Agent::new(CHAT);
    agent.step(&rig, &calling(&rig, &"x".repeat(1400))).await;
    agent.messages[3].text = "y".repeat(500);
    assert!(agent.next_prompt(&rig).await.len() < 1200);
    fallbacks(&rig, "too_long", 1.0).await;
}

#[tokio::test]
async fn tokens_are_counted_as_the_next_prompt_has_them() {
    let rig = Rig::of(TestModel::tiny(), "qwen3", Dialect::Sglang, &EXACT).await;
    let mut agent = Agent::new(MESSAGES);
    agent.step(&rig, &calling(&rig, "Hm.")).await;
    let counted = body(
        rig.post("/v1/messages/count_tokens", &agent.request())
            .await,
        200,
    )
    .await;
    assert_eq!(counted["input_tokens"], agent.next_prompt(&rig).await.len());
}

#[tokio::test]
async fn a_prompt_that_was_cut_to_size_is_not_extended() {
    let rig = Rig::start(&EXACT).await;
    let mut agent = Agent::new(CHAT);
    let first = agent.step(&rig, &calling(&rig, "One.")).await;
    agent.more = json!({"truncate_prompt_tokens": 50});
    agent.step(&rig, &calling(&rig, "Two.")).await;
    fallbacks(&rig, "too_long", 1.0).await;
    agent.more = json!({});
    let new_part = added(&rig, &first, &agent.next_prompt(&rig).await).unwrap();
    assert!(!new_part.contains("Two."), "{new_part}");
}

#[tokio::test]
async fn arguments_that_a_client_has_tidied_are_known_and_edited_ones_are_not() {
    let rig = Rig::start(&EXACT).await;
    for (written, sent_back, is_known) in [
        (json!({"text": "a  \nb "}), json!({"text": "a\nb"}), true),
        (json!({"text": "a\n  b"}), json!({"text": "a\nb"}), false),
        (
            json!({"n": "5", "all": "true"}),
            json!({"n": 5, "all": true}),
            true,
        ),
        (
            json!({"n": 1234567890123456789_u64}),
            json!({"n": 1234567890123456800_u64}),
            true,
        ),
        (
            json!({"n": 1234567890123456789_u64}),
            json!({"n": 1234567890123456700_u64}),
            false,
        ),
        (json!({"n": "007"}), json!({"n": 7}), false),
        (
            json!({"command": "cd /a && ls"}),
            json!({"command": "ls"}),
            true,
        ),
        (
            json!({"command": "cd /a && ls"}),
            json!({"command": "cd /b && ls"}),
            false,
        ),
        (
            json!({"command": "ls"}),
            json!({"command": "cd /a && ls"}),
            false,
        ),
    ] {
        let mut agent = Agent::new(CHAT);
        let call = CALL.replace(r#"{"city": "Oslo"}"#, &written.to_string());
        let output = rig.model.turn(&format!("<think>\nHm.\n</think>\n\n{call}"));
        let sequence = agent.step(&rig, &output).await;
        agent.messages[2].calls[0].1 = sent_back.to_string();
        let prompt = agent.next_prompt(&rig).await;
        assert_eq!(
            prompt.starts_with(&sequence),
            is_known,
            "{written} {sent_back}"
        );
    }
}

#[tokio::test]
async fn a_custom_tools_call_is_known_whatever_the_model_named_its_input() {
    let rig = Rig::start(&EXACT).await;
    let tools = json!([{"type": "custom", "name": "weather"}]);
    let mut input = vec![json!({"role": "user", "content": "Hi"})];
    let mut sequence = Vec::new();
    for arguments in [
        r#"{"input":  "a"}"#,
        r#"{"patch": "a"}"#,
        r#"{"why": "b", "input": "a"}"#,
        "{}",
    ] {
        let output = rig
            .model
            .turn(&CALL.replace(r#"{"city": "Oslo"}"#, arguments));
        rig.play(Script::new(output.clone()));
        let reply = body(
            rig.post(RESPONSES, &json!({"input": input, "tools": tools}))
                .await,
            200,
        )
        .await;
        let (call, prompt) = (&reply["output"][0], rig.last_exchange().asked.prompt);
        assert!(prompt.starts_with(&sequence), "before {arguments}");
        let result = json!({"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done."});
        input.extend([call.clone(), result]);
        sequence = [prompt, output].concat();
    }
}
