//! Every kind of request and of fault together, on two replicas that share their workers and a PostgreSQL.

mod faults;
mod receipts;
mod visit;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::seq::IndexedRandom;
use tokenweir_standin::Dialect;
use tokio::time::{Instant, sleep};

use self::faults::Outage;
use self::receipts::Receipts;
use self::visit::{Manner, Visit, VisitOutcome};
use crate::server::{ServerProcess, eventually};
use crate::verdict::RunVerdict;
use crate::workers::{MockWorkers, WorkerBehaviour};

const BEHAVIOUR: WorkerBehaviour = WorkerBehaviour {
    pace: Duration::from_millis(60),
    fault_rate: 0.1,
};
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// So small that ever new prompts fill it during the warm-up, and it does not look like a leak.
const CACHE_BYTES: &str = "65536";
/// The share of requests that may fail because three workers in turn failed them.
const MOST_EXHAUSTED: f64 = 0.02;
/// How much more memory the last fifth of the run may need than the second. The first is for warming up.
const MOST_GROWTH: f64 = 1.1;

#[derive(clap::Args)]
pub(crate) struct MixedArgs {
    /// How long it runs
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,

    /// How many clients there are, each with one request at a time
    #[arg(long, default_value_t = 60)]
    clients: usize,

    /// The PostgreSQL, which `pg_ctl` must control with the folder in PGDATA
    #[arg(long, env = "TOKENWEIR_TEST_POSTGRES", value_name = "URL")]
    store: String,
}

struct MixedRun {
    replicas: [ServerProcess; 2],
    workers: MockWorkers,
    start: Instant,
    length: Duration,
    store_outage: Outage,
    workers_outage: Outage,
    /// How many requests have been made, so that each has a seed and a prompt of its own.
    visits: AtomicUsize,
    receipts: Receipts,
    outcomes: Mutex<BTreeMap<Manner, BTreeMap<VisitOutcome, u64>>>,
    verdict: RunVerdict,
}

pub(crate) async fn run(binary: &Path, args: MixedArgs) -> Result<RunVerdict> {
    let workers = MockWorkers::start(&Dialect::ALL, BEHAVIOUR).await?;
    let client_timeout = CLIENT_TIMEOUT.as_secs().to_string();
    let flags = [
        "--store",
        &args.store,
        "--client-timeout",
        &client_timeout,
        "--first-token-timeout",
        "20",
        "--next-token-timeout",
        "5",
        "--stall-timeout",
        "3",
        "--history-bytes",
        "1048576",
        "--prompt-cache-bytes",
        CACHE_BYTES,
        "--request-cache-bytes",
        CACHE_BYTES,
    ];
    let replica = || ServerProcess::start(binary, &workers, &flags);
    let run = MixedRun {
        replicas: tokio::try_join!(replica(), replica())?.into(),
        workers,
        start: Instant::now(),
        length: Duration::from_secs(60) * args.minutes,
        store_outage: Outage::new(),
        workers_outage: Outage::new(),
        visits: 0.into(),
        receipts: Receipts::default(),
        outcomes: Mutex::default(),
        verdict: RunVerdict::default(),
    };

    let manners =
        std::iter::repeat_n(&Manner::COMMON[..], args.clients).chain([&Manner::FLOODED[..]]);
    let clients = FuturesUnordered::from_iter(manners.map(|manners| run.client(manners))).count();
    let (_, kills, ejections, restarts, memory) = tokio::join!(
        clients,
        run.kill_workers(),
        run.sicken_workers(),
        run.restart_store(),
        run.watch_memory()
    );
    run.report_outcomes();
    let failures = run.sum_of("worker_failures_total").await?;
    let ejections = ejections?;
    run.verdict
        .require(ejections > 0, "no ill worker was ejected");
    println!(
        "faults: {kills} workers killed, {ejections} illnesses with an ejection, {failures} generations broken, {} PostgreSQL restarts",
        restarts?
    );
    run.verdict
        .check(eventually(async || run.check_idle().await).await);
    run.receipts.redeem(&run).await;
    for (replica, memory) in run.replicas.iter().zip(memory?) {
        run.judge_memory(replica, memory)?;
    }
    Ok(run.verdict)
}

impl MixedRun {
    fn is_over(&self) -> bool {
        self.start.elapsed() > self.length
    }

    fn any_replica(&self) -> &ServerProcess {
        self.replicas
            .choose(&mut rand::rng())
            .expect("there are some")
    }

    async fn client(&self, manners: &[Manner]) {
        let mut previous = None;
        for &manner in manners
            .iter()
            .cycle()
            .skip(rand::random_range(0..manners.len()))
        {
            if self.is_over() {
                return;
            }
            self.visit(manner, &mut previous).await;
            sleep(Duration::from_millis(rand::random_range(0..300))).await;
        }
    }

    async fn visit(&self, manner: Manner, previous: &mut Option<String>) {
        let outcome = Visit::new(self, manner).make(previous).await;
        let outcome =
            outcome.with_context(|| format!("{manner:?}, at {:.0?}", self.start.elapsed()));
        let outcome = self.verdict.check(outcome).unwrap_or(VisitOutcome::Broken);
        *self
            .outcomes
            .lock()
            .unwrap()
            .entry(manner)
            .or_default()
            .entry(outcome)
            .or_default() += 1;
    }

    fn report_outcomes(&self) {
        let outcomes = self.outcomes.lock().unwrap();
        let requests: u64 = outcomes.values().flat_map(BTreeMap::values).sum();
        let exhausted: u64 = outcomes
            .values()
            .filter_map(|counts| counts.get(&VisitOutcome::Exhausted))
            .sum();
        println!("requests: {requests}");
        self.verdict.require(
            exhausted as f64 <= requests as f64 * MOST_EXHAUSTED,
            format!("{exhausted} requests were failed by three workers"),
        );
        for manner in Manner::COMMON
            .iter()
            .chain(&Manner::FLOODED)
            .chain([&Manner::Poisonous])
        {
            let was_tried = outcomes
                .get(manner)
                .is_some_and(|counts| counts.contains_key(&manner.due()));
            self.verdict.require(
                was_tried,
                format!("no request was {manner:?} and {:?}", manner.due()),
            );
        }
        outcomes
            .iter()
            .for_each(|(manner, counts)| println!("  {manner:?}: {counts:?}"));
    }

    async fn sum_of(&self, metric: &str) -> Result<f64> {
        Ok(self.replicas[0].metric(metric).await? + self.replicas[1].metric(metric).await?)
    }

    async fn check_idle(&self) -> Result<()> {
        self.workers.check_idle()?;
        self.replicas[0]
            .check_idle()
            .await
            .and(self.replicas[1].check_idle().await)
    }

    /// What each replica has allocated, second by second.
    async fn watch_memory(&self) -> Result<[Vec<f64>; 2]> {
        let mut memory = [Vec::new(), Vec::new()];
        while !self.is_over() {
            for (replica, memory) in self.replicas.iter().zip(&mut memory) {
                memory.push(replica.process.allocated_memory()?);
            }
            sleep(Duration::from_secs(1)).await;
        }
        Ok(memory)
    }

    /// It goes by the least in each span, since floods come and go, and a leak raises the floor.
    fn judge_memory(&self, replica: &ServerProcess, memory: Vec<f64>) -> Result<()> {
        let spans = memory.chunks_exact(memory.len() / 5);
        let floors =
            Vec::from_iter(spans.map(|span| span.iter().copied().fold(f64::MAX, f64::min)));
        let (peak, cpu) = (replica.process.peak_memory()?, replica.process.cpu_time()?);
        println!("replica: {floors:.0?} MiB allocated at the least in each fifth");
        println!("  {peak:.0} MiB resident at most, {cpu:.0?} of CPU");
        self.verdict
            .require(floors[4] <= floors[1] * MOST_GROWTH, "its memory grows");
        Ok(())
    }
}
