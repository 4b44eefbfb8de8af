//! The default model on real engines: the next turn finds the last answer cached, and a trajectory has the model's logprobs.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::agent::*;
use super::recording::{json_lines, run};
use crate::client::*;
use crate::rig::{Server, eventually};

/// Holds a conversation of three turns on a server with these flags, and gives the server and the trajectory.
async fn converse(flags: &[&str]) -> (Server, Value) {
    let home = TempDir::new().unwrap();
    let folder = home.path().to_str().unwrap();
    let server =
        Server::start(&[&["--history", "exact", "--record", folder], flags].concat()).await;
    eventually(async || server.get("/health").await.status() == 200).await;

    let mut agent = Agent::new(CHAT);
    agent.messages = vec![said("user", "What is the weather in Oslo?")];
    agent.more = json!({"temperature": 0, "max_tokens": 40});
    let mut sequence_tokens = 0;
    for turn in 0..3 {
        let reply = agent.send(&server).await;
        let (answer, usage) = (read_answer(CHAT, &reply, 0), &reply["usage"]);
        let cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
            .as_u64()
            .unwrap();
        // An answer's last token has not been through the model.
        assert!(
            cached_tokens + 1 >= sequence_tokens,
            "turn {turn}: {usage} after {sequence_tokens}"
        );
        sequence_tokens = usage["total_tokens"].as_u64().unwrap();
        assert!(turn > 0 || answer.calls.len() == 1, "{answer:?}");
        agent.take(answer);
        if turn == 0 {
            // The template would write these as the client does.
            agent.messages[1].calls[0].1 = r#"{ "city":"Oslo" }"#.into();
        } else {
            agent.messages.push(said("user", "Say that in five words."));
            // The model's own choice of tokens is then not always the tokenizer's.
            agent.more = json!({"temperature": 1.5, "seed": 1, "max_tokens": 12});
        }
    }
    // This waits until the turns are in their file.
    server.get("/explain/requests/none").await;
    let [trajectory] =
        <[_; 1]>::try_from(json_lines(&run(&["trajectories", folder], 0).await.0)).unwrap();
    assert_eq!(trajectory["fallback"], Value::Null);
    assert_eq!(trajectory["turns"].as_array().unwrap().len(), 3);
    assert_eq!(
        trajectory["ids"].as_array().unwrap().len() as u64,
        sequence_tokens
    );
    (server, trajectory)
}

#[cfg(feature = "embedded")]
#[tokio::test]
#[ignore = "downloads a chat model"]
async fn a_real_models_trajectory_has_the_logprobs_that_scoring_it_gives() {
    let (server, trajectory) = converse(&[]).await;
    let scoring = json!({"prompt": trajectory["ids"], "max_tokens": 1, "prompt_logprobs": 0});
    let reply = body(server.post("/v1/completions", &scoring).await, 200).await;
    let mut compared = 0;
    for (place, id) in trajectory["ids"].as_array().unwrap().iter().enumerate() {
        if trajectory["mask"][place] == 1 {
            let scored = &reply["choices"][0]["prompt_logprobs"][place][id.to_string()]["logprob"];
            assert_eq!(
                scored.as_f64().unwrap(),
                trajectory["logprobs"][place],
                "at {place}"
            );
            compared += 1;
        }
    }
    assert!(compared > 20, "{compared}");
}

mod llama_server {
    use std::net::TcpListener;
    use std::process::Stdio;

    use tokio::process::Command;

    const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/llama-server");

    #[tokio::test]
    #[ignore = "needs .ci/llama-server --prepare"]
    async fn the_next_turn_finds_the_last_answer_cached() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        drop(listener);
        let mut command = Command::new(SCRIPT);
        command.args([&port, "--threads", "1"]).kill_on_drop(true);
        let _llama = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();

        let engine = format!("llama.cpp=127.0.0.1:{port}");
        let (_server, trajectory) = super::converse(&["--engine", &engine]).await;
        let list = |key: &str| trajectory[key].as_array().unwrap();
        let sampled = list("mask")
            .iter()
            .zip(list("logprobs"))
            .filter(|(mask, _)| **mask == 1);
        let logprobs = Vec::from_iter(sampled.map(|(_, logprob)| logprob.as_f64().unwrap()));
        assert!(logprobs.len() > 20 && logprobs.iter().all(|&logprob| logprob <= 0.0));
    }
}
