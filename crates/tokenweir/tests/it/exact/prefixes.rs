//! The log and the metrics say why a prompt does not begin with its conversation's last.

use serde_json::json;

use super::agent::*;
use super::templates::{OWN_TEMPLATES, TemplateRig};
use crate::client::*;
use crate::rig::Rig;

type Change = fn(&mut Agent);

#[tokio::test]
async fn each_kind_of_change_is_named_in_every_mode() {
    let changes: [(Change, &str); 5] = [
        (|_| {}, ""),
        (
            |agent| agent.messages[0].text += " It is noon.",
            r#" changed="system""#,
        ),
        (
            |agent| agent.more = json!({"tools": []}),
            r#" changed="tools""#,
        ),
        (
            |agent| agent.messages[1].text += "!",
            r#" changed="message" changed_message=1"#,
        ),
        (
            |agent| agent.messages[3].text = "[cleared]".into(),
            r#" changed="message" changed_message=3"#,
        ),
    ];
    for mode in ["template", "tool-loop", "exact"] {
        let rig = Rig::start(&["--history", mode]).await;
        let mut unshared = 0;
        for (index, (change, words)) in changes.iter().enumerate() {
            let mut agent = Agent::new(CHAT);
            agent.messages[1].text = format!("Task {index}");
            agent.step(&rig, &calling(&rig, "One.")).await;
            agent.step(&rig, &calling(&rig, "Two.")).await;
            let last = rig.last_exchange().asked.prompt;
            change(&mut agent);
            let next = agent.next_prompt(&rig).await;
            let shared = last.iter().zip(&next).take_while(|(a, b)| a == b).count();
            let shared = if words.is_empty() {
                shared
            } else {
                shared / 16 * 16
            };
            unshared += last.len() - shared;

            assert!(
                !answered_line(&rig, 3 * index + 1)
                    .await
                    .contains("shared_tokens")
            );
            let line = answered_line(&rig, 3 * index + 3).await;
            let expected = format!(
                "last_prompt_tokens={} shared_tokens={shared}{words} output",
                last.len()
            );
            assert!(line.contains(&expected), "{mode}: no {expected} in {line}");
        }
        assert_eq!(
            rig.metric(r#"last_prompt_tokens_total{kind="unshared"}"#)
                .await,
            Some(unshared as f64)
        );
        assert_eq!(
            rig.metric(r#"prefix_breaks_total{changed="message"}"#)
                .await,
            Some(2.0)
        );
    }
}

#[tokio::test]
async fn a_template_that_renders_an_old_turn_in_a_new_way_is_named() {
    let rig = TemplateRig::start(OWN_TEMPLATES[0].1).await;
    let mut agent = Agent::new(CHAT).with_header("x-tokenweir-history", "template");
    for output in [format!("<think>\nHm.\n</think>\n\n{CALL}"), "Done".into()] {
        rig.play(&rig.tokens.ids(&format!("{output}<|im_end|>")));
        agent.take(read_answer(CHAT, &agent.send(&rig.server).await, 0));
    }
    agent.messages.push(said("user", "And now?"));
    agent.send(&rig.server).await;
    assert!(
        answered_line(&rig.server, 3)
            .await
            .contains(r#"changed="template""#)
    );
}
