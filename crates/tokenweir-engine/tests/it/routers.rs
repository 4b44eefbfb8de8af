//! The real `sglang-router` and `vllm-router` as workers, which `.ci/router` installs and starts, in front of mocks.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokenweir_core::{Format, Lexicon};
use tokenweir_engine::{Engine, EngineError, Pool, Request};
use tokenweir_standin::{Asked, Config, Dialect, Fault, Script, StandIn};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::fixture::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/router");
const ANSWER: &str = "It is 🦩.<call>";
const ENDLESS: &str = "Never end:";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Together,
    PrefillApart,
}

struct Router {
    pool: Pool,
    /// With prefill apart, the first does that.
    workers: [StandIn; 2],
    _process: Child,
}

/// A prefill worker stops after one token, whatever it is asked for.
async fn mock(dialect: Dialect, only_prefills: bool) -> StandIn {
    let config = Config {
        adapters: vec!["sql".into()],
        ..config(dialect)
    };
    let endless = Script {
        pace: Duration::from_millis(10),
        ..Script::new(vec![97; 10_000]).failing(9_999, Fault::Hang)
    };
    StandIn::start(config, move |asked| {
        if only_prefills {
            Script::new([97])
        } else if asked.prompt == ids(ENDLESS) {
            endless.clone()
        } else {
            Script::new(ids(ANSWER))
        }
    })
    .await
}

impl Router {
    async fn start(dialect: Dialect, layout: Layout) -> Self {
        let prepared = Command::new(SCRIPT).arg("--prepare").status().await;
        assert!(prepared.unwrap().success());
        let workers = [
            mock(dialect, layout == Layout::PrefillApart).await,
            mock(dialect, false).await,
        ];
        let [first, second] = &workers
            .each_ref()
            .map(|worker| format!("http://127.0.0.1:{}", worker.port()));
        let flags = match (layout, dialect.kind()) {
            (Layout::Together, _) => vec!["--worker-urls", first, second],
            (_, "sglang") => vec![
                "--pd-disaggregation",
                "--prefill",
                first,
                "--decode",
                second,
            ],
            _ => vec![
                "--vllm-pd-disaggregation",
                "--prefill",
                first,
                "--decode",
                second,
            ],
        };
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port().to_string());
        let mut command = Command::new(SCRIPT);
        command.arg(dialect.kind()).args(&ports).args(flags);
        let process = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        let mut options = options([]);
        options.engines = vec![
            format!("{}=127.0.0.1:{}", dialect.kind(), ports[0])
                .parse()
                .unwrap(),
        ];
        let pool = pool_with(options).await;
        // A router is healthy before it has workers.
        let until_it_answers = async {
            while run(&pool, request(PROMPT)).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(Duration::from_secs(60), until_it_answers)
            .await
            .unwrap();
        Self {
            pool,
            workers,
            _process: process.unwrap(),
        }
    }

    /// The body of the request with this seed, as the worker that decoded it got it, and what that made of it.
    fn decoded(&self, seed: u64) -> (Value, Asked) {
        let mut exchanges = self.workers.iter().rev().flat_map(StandIn::exchanges);
        let exchange = exchanges
            .find(|exchange| exchange.asked.seed == Some(seed))
            .unwrap();
        (
            serde_json::from_slice(&exchange.body).unwrap(),
            exchange.asked,
        )
    }
}

fn with_settings(seed: u64) -> Request {
    let mut request = request(PROMPT);
    (request.adapter, request.cache_salt) = (Some("sql".into()), Some(5));
    let sampling = &mut request.sampling;
    (sampling.seed, sampling.logprobs, sampling.min_tokens) = (Some(seed), Some(2), 1);
    (
        sampling.temperature,
        sampling.top_p,
        sampling.top_k,
        sampling.min_p,
    ) = (0.7, 0.9, 40, 0.05);
    (sampling.presence_penalty, sampling.frequency_penalty) = (0.1, -0.2);
    sampling.repetition_penalty = 1.3;
    request
}

/// The worker gets what it would without the router, and the client too. Or else the request is refused.
async fn check(dialect: Dialect, layout: Layout) {
    let (router, alone) = (
        Router::start(dialect, layout).await,
        mock(dialect, false).await,
    );
    let direct = pool([&alone]).await;
    let lexicon = Lexicon::new(Format::named("hermes").unwrap(), VOCABULARY.clone());
    let mut requests = [1, 2, 3, u64::MAX].map(with_settings);
    requests[1].sampling.logit_bias = vec![(97, 1.5)];
    requests[2].grammar = Some(forced_call(lexicon, PROMPT));
    for request in requests {
        let seed = request.sampling.seed.unwrap();
        let routed = run(&router.pool, request.clone()).await;
        if dialect.kind() == "sglang" && seed != 1 {
            let is_refused =
                matches!(&routed, Err(EngineError::Refused(why)) if why.contains("sglang-router"));
            assert!(is_refused, "{layout:?} {seed}: {routed:?}");
            continue;
        }
        assert_eq!(routed, run(&direct, request).await, "{layout:?} {seed}");
        let (expected, (body, asked)) = (alone.exchanges().pop().unwrap(), router.decoded(seed));
        let request_id = expected.asked.request_id.clone();
        assert_eq!(
            Asked {
                request_id,
                ..asked
            },
            expected.asked,
            "{layout:?}"
        );
        let expected: Value = serde_json::from_slice(&expected.body).unwrap();
        let salt = if dialect.kind() == "sglang" {
            "/extra_key"
        } else {
            "/cache_salt"
        };
        assert_eq!(body.pointer(salt), Some(&json!("5")));
        let grammar = "/sampling_params/structured_outputs";
        assert_eq!(body.pointer(grammar), expected.pointer(grammar));
    }
    if layout == Layout::PrefillApart {
        let prefilled = router.workers[0].exchanges();
        assert!(
            prefilled
                .iter()
                .any(|exchange| exchange.asked.seed == Some(1))
        );
    }

    let generation = router.pool.generate(request(ENDLESS)).await.unwrap();
    drop(generation);
    eventually("the abort arrives", || {
        router.workers.iter().all(|worker| worker.running() == 0)
    })
    .await;
}

#[tokio::test]
#[ignore = "installs and runs sglang-router"]
async fn real_router_of_sglang() {
    tokio::join!(
        check(Dialect::Sglang, Layout::Together),
        check(Dialect::Sglang, Layout::PrefillApart)
    );
}

#[tokio::test]
#[ignore = "installs and runs vllm-router"]
async fn real_router_of_vllm() {
    tokio::join!(
        check(Dialect::Vllm, Layout::Together),
        check(Dialect::Vllm, Layout::PrefillApart)
    );
}
