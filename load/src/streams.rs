//! Thousands of streams at once, over the three APIs and a worker of each dialect.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use tokenweir_standin::Dialect;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{ClientApi, Heard, HeardEnding, SseReader};
use crate::sample::{OutputKind, ScriptedOutput};
use crate::server::{REQUEST_TIMEOUT, ServerProcess, eventually};
use crate::verdict::RunVerdict;
use crate::workers::{MockWorkers, WorkerBehaviour};

/// No sample has more.
const MOST_TOKENS: u32 = 150;

#[derive(clap::Args)]
pub(crate) struct StreamsArgs {
    /// How many
    #[arg(long, default_value_t = 5000)]
    streams: usize,

    /// The milliseconds that each token takes. The first stream must last until the last is open
    #[arg(long, default_value_t = 1000)]
    pace: u64,
}

struct StreamsRun {
    server: ServerProcess,
    /// The streams that have begun and not ended, and the most that there were.
    open: AtomicUsize,
    most_open: AtomicUsize,
}

pub(crate) async fn run(
    binary: &Path,
    StreamsArgs { streams, pace }: StreamsArgs,
) -> Result<RunVerdict> {
    let pace = Duration::from_millis(pace);
    let workers = MockWorkers::start(
        &Dialect::ALL,
        WorkerBehaviour {
            pace,
            fault_rate: 0.0,
        },
    )
    .await?;
    let server = ServerProcess::start(binary, &workers, &["--store", "none"]).await?;
    server.process.forget_peak()?;
    let (idle_memory, idle_cpu, start) = (
        server.process.memory()?,
        server.process.cpu_time()?,
        Instant::now(),
    );

    let run = Arc::new(StreamsRun {
        server,
        open: 0.into(),
        most_open: 0.into(),
    });
    let mut clients = JoinSet::new();
    for (api, index) in ClientApi::ALL.into_iter().cycle().zip(0..streams) {
        clients.spawn(timeout(
            pace * MOST_TOKENS + REQUEST_TIMEOUT,
            run.clone().stream(api, index),
        ));
        // The mocks share our threads, and must go on answering their health checks.
        if index % 50 == 0 {
            sleep(Duration::from_millis(150)).await;
        }
    }
    let verdict = RunVerdict::default();
    let results = clients
        .join_all()
        .await
        .into_iter()
        .map(|result| result.map_err(|_| anyhow!("a stream hung"))?);
    let exact = results.filter_map(|result| verdict.check(result)).count();

    let (server, most_open) = (&run.server, run.most_open.load(Relaxed));
    let (peak_memory, cpu) = (
        server.process.peak_memory()?,
        server.process.cpu_time()? - idle_cpu,
    );
    let (seconds, tokens) = (
        start.elapsed().as_secs_f64(),
        server.metric(r#"tokens_total{kind="output"}"#).await?,
    );
    let each = (peak_memory - idle_memory) * 1024.0 / streams as f64;
    println!(
        "streams: {most_open} open at once, {exact} of {streams} byte-exact, {tokens} tokens in {seconds:.0} s"
    );
    println!(
        "memory: {idle_memory:.0} MiB idle, {peak_memory:.0} MiB at most, {each:.0} KiB a stream"
    );
    println!(
        "CPU: {cpu:.1?}, {:.2} cores, {:.0?} a token",
        cpu.as_secs_f64() / seconds,
        cpu.div_f64(tokens.max(1.0))
    );
    verdict.require(
        most_open == streams,
        "the streams were never all open at once",
    );
    verdict.check(eventually(async || server.check_idle().await.and(workers.check_idle())).await);
    Ok(verdict)
}

impl StreamsRun {
    async fn stream(self: Arc<Self>, api: ClientApi, index: usize) -> Result<()> {
        let (sample, mut heard) = (
            ScriptedOutput::nth(index, OutputKind::Short),
            Heard::default(),
        );
        let request = self
            .server
            .post_json(api.path(), &api.request(sample, json!({"stream": true})));
        let mut events = SseReader::new(request.send().await?.error_for_status()?);
        self.most_open
            .fetch_max(self.open.fetch_add(1, Relaxed) + 1, Relaxed);
        let read = heard.read_stream(api, &mut events, u64::MAX).await;
        self.open.fetch_sub(1, Relaxed);
        read?;
        ensure!(
            heard.ending == Some(HeardEnding::Completed),
            "a stream ended as {:?}",
            heard.ending
        );
        heard.check_text(sample)
    }
}
