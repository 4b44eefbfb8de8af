//! Streams under a file that changes every second, with keys and models that come and go.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokenweir_standin::Dialect;
use tokio::time::{sleep, timeout};

use crate::api::{ClientApi, Heard, HeardEnding, SseReader};
use crate::sample::{FORMAT, MODEL, OutputKind, ScriptedOutput};
use crate::server::{REQUEST_TIMEOUT, ServerProcess, eventually};
use crate::verdict::RunVerdict;
use crate::workers::{MockWorkers, WorkerBehaviour};

/// A stream takes some seconds, and so outlasts its key and often its model.
const BEHAVIOUR: WorkerBehaviour = WorkerBehaviour {
    pace: Duration::from_millis(60),
    fault_rate: 0.0,
};
/// The secret of the key that stays, and the name of the model that does.
const STEADY: &str = "steady";
/// So many are added at first, to measure what one costs.
const FURTHER_MODELS: usize = 3;
/// How much more memory the server may hold at the end than after the first third, as a share of one model's.
const MOST_GROWTH: f64 = 0.5;

#[derive(clap::Args)]
pub(crate) struct ReloadArgs {
    /// How often the file is written, once a second
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(3..))]
    reloads: u32,

    /// At every so many reloads, a model comes and another goes. Each must have the time to load
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    model_every: u32,

    /// How many clients there are, each with one stream at a time
    #[arg(long, default_value_t = 60)]
    clients: usize,
}

struct ReloadRun<'a> {
    server: ServerProcess,
    workers: MockWorkers,
    file: &'a Path,
    args: ReloadArgs,
    /// How often the file has been written.
    edition: AtomicUsize,
    visits: AtomicUsize,
    /// By whether the key and model were guests, and by status.
    outcomes: Mutex<BTreeMap<(bool, u16), u64>>,
    verdict: RunVerdict,
}

pub(crate) async fn run(binary: &Path, args: ReloadArgs) -> Result<RunVerdict> {
    let workers = MockWorkers::start(&Dialect::ALL, BEHAVIOUR).await?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("fleet.toml");
    fs::write(&file, steady_file(&workers, 0))?;
    let run = ReloadRun {
        server: ServerProcess::start_with_file(binary, &file, STEADY).await?,
        workers,
        file: &file,
        args,
        edition: 0.into(),
        visits: 0.into(),
        outcomes: Mutex::default(),
        verdict: RunVerdict::default(),
    };
    let alone = run.settle(0).await?;
    let each = (run.settle(FURTHER_MODELS).await? - alone) / FURTHER_MODELS as f64;
    println!("memory: {alone:.0} MiB with one model, and {each:.0} MiB for each further one");

    let mut memory = Vec::new();
    for third in 1..=3 {
        run.churn_until((run.args.reloads * third / 3) as usize)
            .await?;
        memory.push(run.settle(0).await?);
    }
    println!("  {memory:.0?} MiB after each third of the run, with one model again");
    let grows = memory[2] - memory[0] > each * MOST_GROWTH;
    run.verdict.require(!grows, "its memory grows");
    run.report().await?;
    Ok(run.verdict)
}

fn model_table(workers: &MockWorkers, name: &str) -> String {
    let engines = workers.addresses();
    let engines = Vec::from_iter(engines.split(','));
    format!(
        "[[models]]\nmodel = {MODEL:?}\nformat = {FORMAT:?}\nnames = [{name:?}]\nengines = {engines:?}\n"
    )
}

fn key_table(name: &str) -> String {
    format!("[[keys]]\nname = {name:?}\nsecrets = [{name:?}]\ntokens_per_minute = 1_000_000_000\n")
}

/// The cache is so small that ever new prompts soon fill it, and it does not look like a leak.
fn steady_file(workers: &MockWorkers, version: usize) -> String {
    let (key, model) = (key_table(STEADY), model_table(workers, STEADY));
    let timeout = 300 + version;
    format!(
        "store = 'none'\nprompt_cache_bytes = 65536\nrequest_cache_bytes = 65536\n{key}{model}first_token_timeout = {timeout}\n"
    )
}

impl ReloadRun<'_> {
    /// Leaves so many models beside the steady one, and gives the memory that the idle server then has allocated.
    async fn settle(&self, further_models: usize) -> Result<f64> {
        let further = (0..further_models).map(|n| model_table(&self.workers, &format!("m{n}")));
        let steady = steady_file(&self.workers, self.steady_version());
        fs::write(self.file, steady + &String::from_iter(further))?;
        eventually(async || {
            let ready = self.server.metric("model_ready").await?;
            ensure!(
                ready == (1 + further_models) as f64,
                "{ready} models are ready"
            );
            self.server.check_idle().await?;
            self.workers.check_idle()
        })
        .await?;
        let mut least = f64::MAX;
        // Freed memory goes back to the system within some seconds.
        for _ in 0..8 {
            sleep(Duration::from_secs(1)).await;
            least = least.min(self.server.process.allocated_memory()?);
        }
        Ok(least)
    }

    fn guest_model(&self) -> usize {
        self.edition.load(Relaxed) / self.args.model_every as usize
    }

    /// A setting of the steady model changes now and then, so that it is loaded anew under its clients.
    fn steady_version(&self) -> usize {
        self.guest_model() / 5
    }

    async fn churn_until(&self, last_edition: usize) -> Result<()> {
        let is_over = || self.edition.load(Relaxed) >= last_edition;
        let writer = async {
            while !is_over() {
                let edition = self.edition.fetch_add(1, Relaxed) + 1;
                let mut text = steady_file(&self.workers, self.steady_version());
                for age in 0..2 {
                    let guest = self.guest_model() + 1 - age;
                    text += &model_table(&self.workers, &format!("guest-{guest}"));
                    text += &key_table(&format!("guest-{}", edition - age));
                }
                fs::write(self.file, text)?;
                sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        };
        let client = async |is_guest| {
            while !is_over() {
                let visit = timeout(REQUEST_TIMEOUT, self.visit(is_guest)).await;
                self.verdict
                    .check(visit.unwrap_or_else(|hung| Err(hung.into())));
                sleep(Duration::from_millis(rand::random_range(0..300))).await;
            }
        };
        let clients = (0..self.args.clients).map(|index| client(index % 2 == 1));
        tokio::join!(writer, FuturesUnordered::from_iter(clients).count()).0
    }

    /// A guest may be too early or too late. But whoever is let in must get every byte.
    async fn visit(&self, is_guest: bool) -> Result<()> {
        let index = self.visits.fetch_add(1, Relaxed);
        let (secret, model) = if is_guest {
            let key = self.edition.load(Relaxed).saturating_sub(1);
            (
                format!("guest-{key}"),
                format!("guest-{}", self.guest_model()),
            )
        } else {
            (STEADY.into(), STEADY.into())
        };
        let api = ClientApi::ALL[index % ClientApi::ALL.len()];
        let sample = ScriptedOutput::nth(index, OutputKind::Short);
        let request = api.request(sample, json!({"stream": true, "model": model}));
        let request = self.server.post_json(api.path(), &request);
        let response = request.bearer_auth(secret).send().await?;
        let status = response.status().as_u16();
        *(self.outcomes.lock().unwrap().entry((is_guest, status))).or_default() += 1;
        if is_guest && matches!(status, 401 | 404 | 503) {
            return Ok(());
        }
        let mut events = SseReader::new(response.error_for_status()?);
        let mut heard = Heard::default();
        heard.read_stream(api, &mut events, u64::MAX).await?;
        let ending = &heard.ending;
        ensure!(
            *ending == Some(HeardEnding::Completed),
            "a stream ended as {ending:?}"
        );
        heard.check_text(sample)
    }

    async fn report(&self) -> Result<()> {
        let reloads = r#"config_reloads_total{outcome="applied"}"#;
        let applied = self.server.metric(reloads).await?;
        let metrics = self.server.get("/metrics").send().await?.text().await?;
        let models = self.guest_model();
        println!("reloads: {applied} applied, {models} models replaced");
        let verdict = &self.verdict;
        let written = f64::from(self.args.reloads);
        verdict.require(applied >= 0.9 * written, "the server fell behind the file");
        verdict.require(
            !metrics.contains("guest"),
            "a guest has left metrics behind",
        );
        let outcomes = self.outcomes.lock().unwrap();
        for ((is_guest, status), count) in outcomes.iter() {
            let whose = if *is_guest { "passing" } else { STEADY };
            println!("  {whose} keys and models: {count} requests with status {status}");
        }
        verdict.require(outcomes.contains_key(&(true, 200)), "no guest was served");
        Ok(())
    }
}
