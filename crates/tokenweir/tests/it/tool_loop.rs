//! An agent's long tool loop, in which each prompt must extend the last, or the engine's cache is missed.

use serde_json::{Value, json};

use crate::client::*;
use crate::rig::Rig;

/// What a client adds to its history after a reply that ends with a call.
fn replay(api: &str, reply: &Value, result: &str) -> Vec<Value> {
    let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
    match api {
        CHAT => {
            let message = &reply["choices"][0]["message"];
            vec![
                message.clone(),
                json!({"role": "tool", "tool_call_id": last(&message["tool_calls"])["id"], "content": result}),
            ]
        }
        RESPONSES => {
            let id = &last(&reply["output"])["call_id"];
            let result = json!({"type": "function_call_output", "call_id": id, "output": result});
            reply["output"]
                .as_array()
                .unwrap()
                .iter()
                .cloned()
                .chain([result])
                .collect()
        }
        _ => {
            let result = json!({"type": "tool_result", "tool_use_id": last(&reply["content"])["id"], "content": result});
            vec![
                json!({"role": "assistant", "content": reply["content"]}),
                json!({"role": "user", "content": [result]}),
            ]
        }
    }
}

async fn prompts_of_a_loop(rig: &Rig, api: &str, is_chained: bool) -> Vec<Vec<u32>> {
    let (mut request, mut prompts) = (request(api, json!({})), Vec::new());
    let history = if api == RESPONSES {
        "input"
    } else {
        "messages"
    };
    for turn in 0..10 {
        rig.say(&format!(
            "<think>\nTurn {turn}.\n</think>\n\nLet me look.\n{}",
            CALL.replace("Oslo", &format!("Å{turn}"))
        ));
        let reply = body(rig.post(api, &request).await, 200).await;
        prompts.push(rig.last_exchange().asked.prompt);
        let mut new = replay(api, &reply, &format!("{turn} °C"));
        if is_chained {
            request = with(
                &request,
                json!({"previous_response_id": reply["id"], "input": [new.pop()]}),
            );
        } else {
            request[history].as_array_mut().unwrap().extend(new);
        }
    }
    prompts
}

#[tokio::test]
async fn every_prompt_extends_the_one_before_and_is_the_same_in_every_api() {
    let rig = Rig::start(&[]).await;
    let prompts = prompts_of_a_loop(&rig, RESPONSES, true).await;
    assert!(
        prompts
            .windows(2)
            .all(|pair| pair[1].len() > pair[0].len() && pair[1].starts_with(&pair[0]))
    );
    assert!(rig.last_prompt().contains("Å8") && rig.last_prompt().contains("8 °C"));
    for api in APIS {
        assert!(
            prompts_of_a_loop(&rig, api, false).await == prompts,
            "{api}: {}",
            rig.last_prompt()
        );
    }
}
