//! Kept ids never tell the model another story than the request does.

use serde_json::json;

use super::agent::*;
use super::templates::{CALL_IDS, TemplateRig};
use crate::client::*;
use crate::rig::Rig;

const EXACT: [&str; 2] = ["--history", "exact"];

#[tokio::test]
async fn a_prefill_is_continued_from_its_own_last_byte() {
    let rig = Rig::start(&EXACT).await;
    for (output, prefill) in [
        ("Let me look.<tool_call>{\"na", "Let me look."),
        ("one two STOP", "one two"),
        ("def f():", "def f():\n    "),
    ] {
        let mut agent = Agent::new(CHAT);
        agent.more = json!({"stop": " STOP"});
        let first = agent.step(&rig, &calling(&rig, "Hm.")).await;
        agent.step(&rig, &rig.model.ids(output)).await;
        agent.messages[4] = said("assistant", prefill);
        agent.more = json!({"continue_final_message": true, "add_generation_prompt": false});
        let new_part = added(&rig, &first, &agent.next_prompt(&rig).await);
        assert_eq!(new_part, Some(format!("{AFTER_CALL}{prefill}")));
    }
}

#[tokio::test]
async fn results_are_in_the_order_of_calls_that_the_model_gave_no_ids() {
    let rig = TemplateRig::start(CALL_IDS).await;
    let mut agent = Agent::new(CHAT);
    let calls =
        ["A", "B", "C"].map(|city| format!(r#"[TOOL_CALLS]weather[ARGS]{{"city": "{city}"}}"#));
    rig.play(&rig.tokens.turn(&calls.concat()));
    let answer = read_answer(CHAT, &agent.send(&rig.server).await, 0);
    let results = [
        result_of(&answer.calls[2].0, "Third"),
        result_of(&answer.calls[0].0, "First"),
    ];
    agent.messages.push(answer);
    agent.messages.extend(results);
    agent.send(&rig.server).await;
    let prompt = rig.tokens.text(&rig.last_prompt());
    let places = [&calls.concat(), "First", "returned no result", "Third"]
        .map(|text| prompt.find(text).unwrap());
    assert!(places.is_sorted(), "{prompt}");
}

#[tokio::test]
async fn edited_reasoning_counts_in_a_turn_that_the_template_rendered() {
    let rig = Rig::start(&EXACT).await;
    let mut agent = Agent::new(CHAT);
    agent
        .messages
        .extend([said("assistant", "Yes."), said("user", "Go on.")]);
    agent.messages[2].reasoning = "Plan A".into();
    let sequence = agent.step(&rig, &calling(&rig, "Hm.")).await;
    for (reasoning, is_kept) in [("Plan A", true), ("", true), ("Plan B", false)] {
        agent.messages[2].reasoning = reasoning.into();
        assert_eq!(
            agent.next_prompt(&rig).await.starts_with(&sequence),
            is_kept,
            "{reasoning}"
        );
    }
}

#[tokio::test]
async fn a_clients_repair_of_a_broken_call_reaches_the_model() {
    let rig = Rig::start(&EXACT).await;
    let malformed = rig.model.turn(&CALL.replace("\"Oslo\"", ""));
    let cut_off = rig
        .model
        .ids("<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"days\": 2, \"city\": \"Os");
    for output in [malformed, cut_off] {
        let mut agent = Agent::new(MESSAGES);
        let sequence = agent.step(&rig, &output).await;
        assert!(agent.next_prompt(&rig).await.starts_with(&sequence));
        agent.messages[2].calls[0].1 = r#"{"city": "Bergen"}"#.into();
        assert!(
            rig.model
                .text(&agent.next_prompt(&rig).await)
                .contains("Bergen")
        );
    }
}

#[tokio::test]
async fn a_call_that_was_withheld_is_not_in_the_next_prompt() {
    let rig = Rig::start(&EXACT).await;
    let mut agent = Agent::new(CHAT);
    agent.more = json!({"parallel_tool_calls": false});
    let calls = format!("{CALL}\n{}", CALL.replace("Oslo", "Bergen"));
    agent.step(&rig, &rig.model.turn(&calls)).await;
    assert!(
        !rig.model
            .text(&agent.next_prompt(&rig).await)
            .contains("Bergen")
    );
    assert!(answered_line(&rig, 2).await.contains("fallback="));
}

#[tokio::test]
async fn a_truncated_prompt_is_not_extended_for_a_request_that_forbids_truncation() {
    let rig = Rig::start(&["--history", "exact", "--context-length", "2000"]).await;
    let mut agent = Agent::new(RESPONSES);
    agent.messages[1].text = "x".repeat(2500);
    agent
        .messages
        .extend([said("assistant", "Yes."), said("user", "Go on.")]);
    agent.more = json!({"truncation": "auto"});
    let sequence = agent.step(&rig, &calling(&rig, "Hm.")).await;
    assert!(agent.next_prompt(&rig).await.starts_with(&sequence));
    agent.more = json!({});
    assert!(
        refusal(rig.post(RESPONSES, &agent.request()).await, 400)
            .await
            .contains("too long")
    );
}

#[tokio::test]
async fn a_sequence_that_leaves_too_little_room_gives_way_to_a_shorter_prompt() {
    let rig = Rig::start(&["--history", "exact", "--context-length", "4000"]).await;
    let mut agent = Agent::new(CHAT);
    let sequence = agent.step(&rig, &calling(&rig, &"x".repeat(3300))).await;
    for (more, is_kept) in [
        (json!({"max_tokens": 20}), true),
        (json!({"max_tokens": 1000}), false),
        (
            json!({"max_tokens": 20, "truncate_prompt_tokens": 2000}),
            false,
        ),
    ] {
        agent.more = more;
        let prompt = agent.next_prompt(&rig).await;
        assert_eq!(prompt.starts_with(&sequence), is_kept, "{}", agent.more);
        assert!(is_kept || prompt.len() < 1000, "{}", agent.more);
    }
}
