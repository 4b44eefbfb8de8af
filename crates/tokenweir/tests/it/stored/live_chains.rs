//! A chain that is kept in memory gives the prompts that reading it afresh does.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const TURNS: usize = 10;

#[tokio::test]
async fn a_live_chain_gives_the_ids_of_a_cold_one() {
    for mode in ["template", "tool-loop", "exact"] {
        let live = Rig::start(&["--history", mode]).await;
        let cold = Rig::start(&["--history", mode, "--request-cache-bytes", "0"]).await;
        for seed in 0..8 {
            let (from_memory, afresh) = tokio::join!(prompts(&live, seed), prompts(&cold, seed));
            assert_eq!(from_memory, afresh, "{mode}, seed {seed}");
        }
    }
}

/// The prompts of a random chain, with the tools that each answer was seen to call.
async fn prompts(rig: &Rig, seed: u64) -> Vec<(Vec<u32>, Vec<Value>)> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut socket = rig.socket().await;
    let uses_socket = seed % 2 == 1;
    let mut settings =
        json!({"instructions": format!("Task {seed}."), "tools": [tool("weather", 1)]});
    let (mut responses, mut prompts) = (Vec::<Value>::new(), Vec::new());
    for turn in 0..TURNS {
        if random.random_bool(0.2) {
            settings = with(&settings, other_settings(turn, &mut random));
        }
        let branches = !uses_socket && random.random_bool(0.15);
        let previous = match branches {
            true => responses.choose(&mut random),
            false => responses.last(),
        };
        let request = json!({
            "previous_response_id": previous.map(|response| &response["id"]),
            "input": input(turn, previous, &mut random),
            "store": !uses_socket || random.random_bool(0.4),
        });
        let name = ["weather", "added"].choose(&mut random).unwrap();
        let call = json!({"name": name, "arguments": {"days": turn}});
        rig.say(&match random.random_bool(0.7) {
            true => format!("<think>\n{turn}\n</think>\n\n<tool_call>\n{call}\n</tool_call>"),
            false => format!("Answer {turn}."),
        });
        let response = match uses_socket {
            true => socket.answer(with(&settings, request)).await,
            false => rig.create(with(&settings, request)).await,
        };
        let called = calls(&response).map(|call| json!([call["name"], call["namespace"]]));
        prompts.push((rig.last_exchange().asked.prompt, called.collect()));
        responses.push(response);
    }
    prompts
}

fn tool(name: &str, default: usize) -> Value {
    let days = json!({"type": "integer", "default": default});
    json!({"type": "function", "name": name, "parameters": {"properties": {"days": days}}})
}

fn calls(response: &Value) -> impl Iterator<Item = &Value> {
    let items = response["output"].as_array().unwrap().iter();
    items.filter(|item| item["type"] == "function_call")
}

fn other_settings(turn: usize, random: &mut StdRng) -> Value {
    let namespace = json!({"type": "namespace", "name": "sky", "tools": [tool("weather", 1)]});
    let changes = [
        json!({"instructions": format!("Rule {turn}.")}),
        json!({"instructions": null}),
        json!({"tools": [tool("weather", turn)]}),
        json!({"tools": [namespace]}),
        json!({"reasoning": {"effort": "none"}}),
        json!({"stop": "Answer"}),
        json!({"temperature": 0.5}),
    ];
    changes.choose(random).unwrap().clone()
}

fn input(turn: usize, previous: Option<&Value>, random: &mut StdRng) -> Vec<Value> {
    let result = |call: &Value| json!({"type": "function_call_output", "call_id": call["call_id"], "output": format!("Snow {turn}.")});
    let mut items = Vec::from_iter(previous.into_iter().flat_map(calls).map(result));
    if items.is_empty() {
        items.push(json!({"role": "user", "content": format!("Question {turn}?")}));
    }
    let removal = json!({"remove": [{"type": "function", "name": "added"}]});
    let others = [
        json!({"type": "additional_tools", "tools": [tool("added", turn)]}),
        json!({"type": "configuration_update", "tools": removal}),
        json!({"type": "configuration_update", "reasoning": {"effort": "none"}}),
        json!({"type": "web_search_call", "action": {"query": "snow"}}),
        json!({"role": "assistant", "content": "Well,"}),
    ];
    let other = others.choose(random).filter(|_| random.random_bool(0.4));
    items.extend(other.cloned());
    items
}

fn after(response: &Value) -> Value {
    json!({"input": "More", "previous_response_id": response["id"]})
}

#[tokio::test]
async fn a_live_chain_is_not_read_from_the_store_again() {
    let database = Database::sqlite();
    let rig = database.serve(&[]).await;
    let first = rig.create(json!({"input": "First"})).await;
    let second = rig.create(after(&first)).await;
    let damage = "UPDATE turns SET input = CAST('damaged' AS BLOB)";
    database.execute(damage).await;
    rig.create(after(&second)).await;
    assert!(rig.last_prompt().contains("First"));
    let message = refusal(rig.post(RESPONSES, &after(&second)).await, 500).await;
    assert!(message.contains("damaged"), "{message}");
}

#[tokio::test]
async fn the_store_decides_who_may_continue_a_live_chain() {
    let database = Database::sqlite();
    let rig = database.serve(&["--api-key", "ada,eve"]).await;
    let send = async |key, method, path: &str, request: Value| {
        let request = rig.request(method, path).json(&request);
        request.bearer_auth(key).send().await.unwrap()
    };
    let post = async |key, request| send(key, Method::POST, RESPONSES, request).await;
    let first = body(post("ada", json!({"input": "Hi"})).await, 200).await;
    let second = body(post("ada", after(&first)).await, 200).await;
    assert!(post("eve", after(&second)).await.status().is_client_error());
    let third = body(post("ada", after(&second)).await, 200).await;
    let deleted = send("ada", Method::DELETE, &path(&third), json!({})).await;
    body(deleted, 200).await;
    assert!(post("ada", after(&third)).await.status().is_client_error());
}

#[tokio::test]
async fn a_chain_that_began_in_a_conversation_ends_with_it() {
    let database = Database::sqlite();
    let rig = database.serve(&[]).await;
    let conversation = body(rig.post("/v1/conversations", &json!({})).await, 200).await;
    let id = conversation["id"].as_str().unwrap();
    rig.create(json!({"input": "Hi", "conversation": id})).await;
    let first = rig.create(json!({"input": "Hi", "conversation": id})).await;
    let second = rig.create(after(&first)).await;
    let removal = rig.request(Method::DELETE, &format!("/v1/conversations/{id}"));
    body(removal.send().await.unwrap(), 200).await;
    let continued = rig.post(RESPONSES, &after(&second)).await;
    assert!(continued.status().is_client_error());
}
