//! Two real `llama-server` workers, which `.ci/llama-server` installs and starts.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::Value;
use tokenweir_core::Finish;
use tokenweir_engine::{Engine, EngineError, Pool, PoolOptions, Request, WorkerState};
use tokenweir_model::{Checkpoint, Sampling, Tokenizer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::fixture::{FoldedSteps, eventually, fold, states};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/llama-server");
const END_OF_TEXT: u32 = 100_257;

/// A pattern that any model continues, with a character of three tokens in it.
const PATTERN: &str = "a🦩a🦩a🦩a🦩a";

struct LlamaServers {
    tokenizer: Tokenizer,
    servers: [(u16, Child); 2],
    pool: Pool,
}

impl LlamaServers {
    async fn start() -> Self {
        assert!(
            Command::new(SCRIPT)
                .arg("--prepare")
                .status()
                .await
                .unwrap()
                .success()
        );
        let load =
            || Tokenizer::load(&Checkpoint::open("ibm-granite/granite-4.0-350m").unwrap()).unwrap();
        let tokenizer = tokio::task::spawn_blocking(load).await.unwrap();
        let ports = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|l| l.local_addr().unwrap().port());
        let servers = ports.map(|port| {
            let mut command = Command::new(SCRIPT);
            command
                .arg(port.to_string())
                .args(["--threads", "1", "--api-key", "key"]);
            (
                port,
                command
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .kill_on_drop(true)
                    .spawn()
                    .unwrap(),
            )
        });
        let mut options = PoolOptions::default();
        options.engines = ports
            .map(|port| format!("llama.cpp=127.0.0.1:{port}").parse().unwrap())
            .into();
        options.api_key = Some("key".into());
        let pool = Pool::start(tokenizer.vocabulary().clone(), &[END_OF_TEXT], options)
            .await
            .unwrap();
        eventually("both join", || states(&pool) == [WorkerState::Up; 2]).await;
        Self {
            tokenizer,
            servers,
            pool,
        }
    }

    fn greedy(&self, max_tokens: u32) -> Request {
        let mut sampling = Sampling::default();
        sampling.temperature = 0.0;
        Request::new(
            self.tokenizer.encode(PATTERN).unwrap().into(),
            max_tokens,
            sampling,
        )
    }

    async fn run(&self, request: Request) -> FoldedSteps {
        fold(
            self.pool.generate(request).await.unwrap(),
            self.tokenizer.vocabulary(),
            |_| {},
        )
        .await
    }

    fn busy_worker(&self) -> usize {
        self.pool
            .workers()
            .iter()
            .position(|worker| worker.running == 1)
            .unwrap()
    }

    async fn has_busy_slot(&self, worker: usize) -> bool {
        let mut socket = TcpStream::connect(("127.0.0.1", self.servers[worker].0))
            .await
            .unwrap();
        socket
            .write_all(b"GET /slots HTTP/1.0\r\nAuthorization: Bearer key\r\n\r\n")
            .await
            .unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        let slots: Vec<Value> =
            serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        slots.iter().any(|slot| slot["is_processing"] == true)
    }
}

#[tokio::test]
#[ignore = "installs and runs llama.cpp"]
async fn real_workers_generate_abort_and_take_over() {
    let mut rig = LlamaServers::start().await;
    assert_eq!(rig.pool.context_length(), Some(8192));
    lost_ids_logprobs_and_cache(&rig).await;
    endings(&rig).await;
    abort(&rig).await;
    death_after_an_emoji(&mut rig).await;
}

async fn lost_ids_logprobs_and_cache(rig: &LlamaServers) {
    let mut request = rig.greedy(4);
    request.sampling.logprobs = Some(2);
    let outcome = rig.run(request).await;
    assert_eq!(
        (outcome.text.as_str(), outcome.count, outcome.finish),
        ("🦩a", 4, Some(Finish::Length))
    );
    assert_eq!(
        outcome.logprobs.len(),
        2,
        "one for each id that was not lost"
    );
    assert!(
        outcome
            .logprobs
            .iter()
            .all(|position| position.top.len() == 2 && position.top[0].1 == position.logprob)
    );

    let again = rig.run(rig.greedy(0)).await;
    assert_eq!(
        (outcome.cached_tokens, again.cached_tokens, again.count),
        (Some(0), Some(16), 0)
    );
}

async fn endings(rig: &LlamaServers) {
    let mut at_stop_id = rig.greedy(50);
    at_stop_id.sampling.stop_token_ids = rig.tokenizer.encode("a").unwrap();
    let outcome = rig.run(at_stop_id).await;
    assert_eq!(
        (outcome.text.as_str(), outcome.finish),
        ("🦩a", Some(Finish::Stop))
    );

    let mut eager_to_end = rig.greedy(50);
    (
        eager_to_end.sampling.logit_bias,
        eager_to_end.sampling.min_tokens,
    ) = (vec![(END_OF_TEXT, 100.0)], 4);
    assert_eq!(rig.run(eager_to_end).await.text, "🦩a<|end_of_text|>");

    let mut not_utf8 = rig.greedy(4);
    not_utf8.sampling.logit_bias =
        vec![(*rig.tokenizer.encode("🦩").unwrap().last().unwrap(), 100.0)];
    assert_eq!(rig.run(not_utf8).await.finish, Some(Finish::Length));

    let too_long = Request::new(vec![64; 9000].into(), 1, Sampling::default());
    assert!(matches!(
        rig.pool.generate(too_long).await.err(),
        Some(EngineError::PromptTooLong(_))
    ));
}

async fn abort(rig: &LlamaServers) {
    let mut endless = rig.greedy(8000);
    endless.sampling.ignore_eos = true;
    let mut generation = rig.pool.generate(endless).await.unwrap();
    generation.next().await.unwrap().unwrap();
    let worker = rig.busy_worker();
    assert!(rig.has_busy_slot(worker).await);
    drop(generation);
    for _ in 0..200 {
        if !rig.has_busy_slot(worker).await {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("the slot was not freed");
}

async fn death_after_an_emoji(rig: &mut LlamaServers) {
    let generation = rig.pool.generate(rig.greedy(12)).await.unwrap();
    let worker = rig.busy_worker();
    let kill = |text: &str| {
        assert!(text.starts_with('🦩'));
        rig.servers[worker].1.start_kill().unwrap();
    };
    let outcome = fold(generation, rig.tokenizer.vocabulary(), kill).await;
    assert_eq!(
        (outcome.text.as_str(), outcome.count, outcome.error),
        ("🦩a🦩a🦩a", 12, None)
    );
    assert_eq!(rig.pool.workers()[worker].failed, 1);
}
