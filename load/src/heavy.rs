//! What one heavy client can cost the server, and the other clients.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokenweir_standin::Dialect;
use tokio::runtime;
use tokio::time::{Instant, sleep};

use crate::server::{ServerProcess, eventually};
use crate::verdict::RunVerdict;
use crate::workers::{MockWorkers, WorkerBehaviour};

const RESPONSES: &str = "/v1/responses";
const HEAVY: &str = "heavy";
const LIGHT: &str = "light";

const TURNS: usize = 12;
const TURN_BYTES: usize = 2_700_000;
/// Small JSON values, which take the most memory for their size once they are parsed.
const FILLERS: [&str; 3] = ["0", "[0]", r#"{"a":0}"#];
/// 500 MB, in MiB.
const MOST_MEMORY: f64 = 476.0;
/// In MiB, beyond what the process had at rest.
const MOST_MEMORY_KEPT: f64 = 64.0;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

struct HeavyRun<'a> {
    binary: &'a Path,
    workers: MockWorkers,
    verdict: RunVerdict,
}

pub(crate) async fn run(binary: &Path) -> Result<RunVerdict> {
    let run = HeavyRun {
        binary,
        workers: MockWorkers::start(&[Dialect::Vllm], WorkerBehaviour::default()).await?,
        verdict: RunVerdict::default(),
    };
    println!("| Chain of | Peak while it is made | Peak after a restart | Kept |");
    println!("| --- | --- | --- | --- |");
    for filler in FILLERS {
        run.verdict.check(run.chain(filler).await);
    }
    println!("\n| The heavy key sends | It gets | The light key's longest wait |");
    println!("| --- | --- | --- |");
    run.verdict.check(run.crowds().await);
    Ok(run.verdict)
}

impl HeavyRun<'_> {
    async fn start_server(&self, store: &Path) -> Result<ServerProcess> {
        let store = store.join("store.db").display().to_string();
        let keys = format!("{HEAVY},{LIGHT}");
        let flags = [
            "--store",
            &store,
            "--api-key",
            &keys,
            "--context-length",
            "131072",
        ];
        ServerProcess::start(self.binary, &self.workers, &flags).await
    }

    async fn chain(&self, filler: &str) -> Result<()> {
        let store = tempfile::tempdir()?;
        let server = self.start_server(store.path()).await?;
        server.process.forget_peak()?;
        let last = make_chain(&server, filler).await?;
        let making = server.process.peak_memory()?;
        drop(server);

        let server = self.start_server(store.path()).await?;
        let at_rest = server.process.allocated_memory()?;
        server.process.forget_peak()?;
        answered(continuation(&server, &last)).await?;
        let continuing = server.process.peak_memory()?;
        let kept = eventually(async || {
            let kept = server.process.allocated_memory()? - at_rest;
            ensure!(kept < MOST_MEMORY_KEPT, "{kept:.0} MiB did not come back");
            Ok(kept)
        });
        let kept = kept.await?;
        println!("| `{filler}` | {making:.0} MiB | {continuing:.0} MiB | {kept:.0} MiB |");
        ensure!(
            making.max(continuing) < MOST_MEMORY,
            "a chain of {filler} took over 500 MB"
        );
        Ok(())
    }

    async fn crowds(&self) -> Result<()> {
        let store = tempfile::tempdir()?;
        let server = self.start_server(store.path()).await?;
        let huge = |path: &str| {
            let text = |n| format!("{n} The weir holds the river back. ").repeat(8_000_000 / 34);
            let request = |n| {
                server
                    .post_json(path, &json!({"input": text(n)}))
                    .bearer_auth(HEAVY)
            };
            Vec::from_iter((10..34).map(request))
        };
        self.crowd(&server, "24 prompts of 8 MB", huge(RESPONSES))
            .await?;
        let to_count = huge("/v1/responses/input_tokens");
        self.crowd(&server, "24 prompts of 8 MB to count", to_count)
            .await?;

        let last = make_chain(&server, FILLERS[0]).await?;
        let continuations = Vec::from_iter((0..40).map(|_| continuation(&server, &last)));
        self.crowd(&server, "40 continuations of the chain", continuations)
            .await?;

        let create = || {
            answered(
                server
                    .post_json(RESPONSES, &json!({"input": "Hi"}))
                    .bearer_auth(HEAVY),
            )
        };
        let mut deletes = Vec::new();
        for _ in 0..30 {
            for id in join_all((0..100).map(|_| create())).await {
                deletes.push(
                    server
                        .delete(&format!("{RESPONSES}/{}", id?))
                        .bearer_auth(HEAVY),
                );
            }
        }
        self.crowd(&server, "3,000 DELETEs", deletes).await
    }

    /// Sends the heavy key's requests at once, and the light key's one after another until those have ended.
    async fn crowd(
        &self,
        server: &ServerProcess,
        name: &str,
        requests: Vec<RequestBuilder>,
    ) -> Result<()> {
        // With its own thread and connections, or the light key would queue behind it in this process.
        let heavy = thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let client = Client::builder().no_proxy().build()?;
            let status = async |request: RequestBuilder| {
                anyhow::Ok(client.execute(request.build()?).await?.status())
            };
            runtime.block_on(try_join_all(requests.into_iter().map(status)))
        });
        let (light, mut longest) = (json!({"input": "A word. ".repeat(750)}), Duration::ZERO);
        while !heavy.is_finished() {
            let sent = Instant::now();
            answered(server.post_json(RESPONSES, &light).bearer_auth(LIGHT)).await?;
            longest = longest.max(sent.elapsed());
            sleep(Duration::from_millis(20)).await;
        }
        let mut statuses = heavy.join().expect("sending does not panic")?;
        statuses.sort();
        let count = |same: &[StatusCode]| format!("{} × {}", same.len(), same[0].as_u16());
        let counts = Vec::from_iter(statuses.chunk_by(PartialEq::eq).map(count)).join(", ");
        println!("| {name} | {counts} | {} ms |", longest.as_millis());
        let is_outage = statuses.iter().any(StatusCode::is_server_error);
        self.verdict.require(
            !is_outage,
            format!("{name}: a busy server passed for a broken one"),
        );
        self.verdict.require(
            longest < LONGEST_WAIT,
            format!("{name}: the light key waited too long"),
        );
        Ok(())
    }
}

/// Gives the id of the chain's last response.
async fn make_chain(server: &ServerProcess, filler: &str) -> Result<String> {
    let values = format!("{filler},").repeat(TURN_BYTES / (filler.len() + 1));
    let input = format!(r#"[{{"role": "user", "content": "Hi", "other": [{values}0]}}]"#);
    let mut previous = None;
    for _ in 0..TURNS {
        let body = format!(
            r#"{{"input": {input}, "previous_response_id": {}}}"#,
            json!(previous)
        );
        previous = Some(answered(server.post(RESPONSES).bearer_auth(HEAVY).body(body)).await?);
    }
    Ok(previous.unwrap_or_default())
}

fn continuation(server: &ServerProcess, previous: &str) -> RequestBuilder {
    let body = json!({"input": "More", "previous_response_id": previous});
    server.post_json(RESPONSES, &body).bearer_auth(HEAVY)
}

/// Gives the response's id.
async fn answered(request: RequestBuilder) -> Result<String> {
    let response: Value = request.send().await?.json().await?;
    ensure!(response["status"] == "completed", "{}", response["error"]);
    Ok(response["id"].as_str().unwrap_or_default().to_owned())
}
