//! Images in a conversation with exact history.

use tokenweir_standin::Script;

use super::*;
use crate::client::{CALL, body, request};

/// Has the model make two calls, and adds them with these pictures as their results, the last first. Gives the sequence.
async fn call_twice(rig: &Rig, turns: &mut Vec<Value>, pictures: [&[u8]; 2]) -> Vec<u32> {
    let output = rig
        .model
        .turn(&format!("<think>\nHm.\n</think>\n\n{CALL}\n{CALL}"));
    rig.play(Script::new(output.clone()));
    let reply = body(send(rig, turns).await, 200).await;
    let message = &reply["choices"][0]["message"];
    turns.push(message.clone());
    for call in [1, 0] {
        let (id, url) = (&message["tool_calls"][call]["id"], data_url(pictures[call]));
        turns
            .push(json!({"role": "tool", "tool_call_id": id, "content": [image_part(CHAT, &url)]}));
    }
    [rig.last_exchange().asked.prompt, output].concat()
}

async fn send(rig: &Rig, turns: &[Value]) -> Response {
    rig.post(CHAT, &request(CHAT, history(CHAT, turns.to_vec())))
        .await
}

#[tokio::test]
async fn each_image_keeps_its_placeholder_and_another_picture_is_another_conversation() {
    let rig = seeing_rig(&["--history", "exact"]).await;
    let mut turns = vec![showing(CHAT, &[&data_url(PNG)])];
    let first = call_twice(&rig, &mut turns, [JPEG, GIF]).await;
    let second = call_twice(&rig, &mut turns, [GIF, PNG]).await;
    assert!(second.starts_with(&first));
    assert_eq!(omissions(&send(&rig, &turns).await), "");
    assert!(rig.last_exchange().asked.prompt.starts_with(&second));
    assert_eq!(rig.last_images(), [PNG, JPEG, GIF, GIF, PNG]);

    turns[0] = showing(CHAT, &[&data_url(JPEG)]);
    send(&rig, &turns).await;
    assert!(!rig.last_exchange().asked.prompt.starts_with(&first));
    assert_eq!(rig.last_images(), [JPEG, JPEG, GIF, GIF, PNG]);
    rig.log_with(r#"changed="message" changed_message=0"#).await;
}

#[tokio::test]
async fn an_engine_that_tokenizes_anew_gets_the_templates_prompt_and_the_log_says_so() {
    let flags = ["--history", "exact"];
    let rig = Rig::of(TestModel::seeing(), "qwen3", Dialect::Sglang, &flags).await;
    let mut turns = vec![json!({"role": "user", "content": "Look."})];
    call_twice(&rig, &mut turns, [JPEG, GIF]).await;
    send(&rig, &turns).await;
    assert!(!rig.last_prompt().contains("Hm."));
    assert_eq!(rig.last_images(), [JPEG, GIF]);
    rig.log_with(r#"fallback="images""#).await;
}

#[tokio::test]
async fn a_placeholder_that_the_model_wrote_takes_no_image() {
    let rig = seeing_rig(&["--history", "exact"]).await;
    rig.say("A river.<|image|>");
    let mut turns = vec![showing(CHAT, &[&data_url(PNG)])];
    send(&rig, &turns).await;
    turns.extend(next_turn());
    send(&rig, &turns).await;
    assert_eq!(rig.last_prompt().matches("<|image|>").count(), 1);
    rig.log_with(r#"fallback="images""#).await;
}
