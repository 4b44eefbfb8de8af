//! What is done to the workers and to PostgreSQL.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use rand::seq::IndexedRandom;
use tokenweir_standin::Fault;
use tokio::process::Command;
use tokio::time::{Instant, sleep, sleep_until};

use super::MixedRun;
use super::visit::Manner;
use crate::workers::MockWorker;

/// When in the run PostgreSQL stops, how, and for how many seconds. `immediate` is a crash, and the last stop outlasts
/// the store's timeout.
const RESTARTS: [(f64, &str, u64); 3] = [
    (0.1, "fast", 0),
    (0.3, "immediate", 3),
    (0.6, "immediate", 15),
];

/// When in the run a request kills its workers.
const POISONINGS: [f64; 2] = [0.2, 0.8];

/// How a worker fails every generation while it passes its health checks, and for how long.
const ILLNESSES: [Fault; 3] = [
    Fault::Error(500, "assertion failed"),
    Fault::Hang,
    Fault::Error(502, "Bad Gateway"),
];
const ILLNESS_TIME: Duration = Duration::from_secs(8);

/// A path, and the status that its next two requests get.
const STRAY_STATUSES: [(&str, u16); 5] = [
    ("/health", 503),
    ("/trtllm.TrtllmService/HealthCheck", 503),
    ("/detokenize", 503),
    ("/v1/models", 403),
    ("/inference/v1/generate", 404),
];

/// The time that a server may take to notice that an outage is over.
const GRACE: Duration = Duration::from_secs(3);

/// A time in which requests may fail. It has the end of the last one, or `None` during one.
pub(super) struct Outage(Mutex<Option<Instant>>);

impl Outage {
    pub(super) fn new() -> Self {
        Self(Some(Instant::now()).into())
    }

    /// Whether a request that lasted from then until now has met one.
    pub(super) fn excuses(&self, start: Instant) -> bool {
        self.0.lock().unwrap().is_none_or(|end| start < end)
    }

    async fn during<T>(&self, fault: impl Future<Output = T>) -> T {
        *self.0.lock().unwrap() = None;
        let result = fault.await;
        *self.0.lock().unwrap() = Some(Instant::now() + GRACE);
        result
    }
}

impl MixedRun {
    /// Kills one after the other, all at once halfway through the run, and some by a request. Counts the deaths.
    pub(super) async fn kill_workers(&self) -> usize {
        let (all, mut kills, mut has_killed_all) = (&self.workers.all, 0, false);
        let kill = |worker| {
            self.workers
                .kill_for(worker, Duration::from_millis(rand::random_range(0..3000)))
        };
        let mut poisonings = POISONINGS.into_iter().peekable();
        while !self.is_over() {
            sleep(Duration::from_secs(5)).await;
            let has_come = |&moment: &f64| self.start.elapsed() > self.length.mul_f64(moment);
            if poisonings.next_if(has_come).is_some() {
                let poison = async {
                    self.visit(Manner::Poisonous, &mut None).await;
                    let crashed = all.iter().filter(|worker| worker.has_crashed());
                    join_all(crashed.map(kill)).await.len()
                };
                kills += self.workers_outage.during(poison).await;
            } else if !has_killed_all && self.start.elapsed() > self.length / 2 {
                kills += self
                    .workers_outage
                    .during(join_all(all.iter().map(kill)))
                    .await
                    .len();
                has_killed_all = true;
            } else {
                kill(&all[kills % all.len()]).await;
                kills += 1;
            }
        }
        kills
    }

    /// Makes two workers ill at a time, and gives each worker stray statuses. Counts the illnesses with an ejection.
    pub(super) async fn sicken_workers(&self) -> Result<usize> {
        let (all, mut ejections) = (&self.workers.all, 0);
        for illness in ILLNESSES.into_iter().cycle() {
            sleep(ILLNESS_TIME).await;
            if self.is_over() {
                break;
            }
            for worker in all {
                let &(path, status) = STRAY_STATUSES
                    .choose(&mut rand::rng())
                    .expect("there are some");
                worker.interfere(path, status, 2);
            }
            let ill: Vec<&MockWorker> = all.sample(&mut rand::rng(), 2).collect();
            ill.iter()
                .for_each(|worker| worker.set_illness(Some(illness)));
            sleep(ILLNESS_TIME).await;
            ejections += usize::from(self.any_replica().has_ejected_a_worker().await?);
            ill.iter().for_each(|worker| worker.set_illness(None));
        }
        Ok(ejections)
    }

    pub(super) async fn restart_store(&self) -> Result<usize> {
        for (moment, mode, seconds) in RESTARTS {
            sleep_until(self.start + self.length.mul_f64(moment)).await;
            let restart = async {
                pg_ctl(&["stop", "--mode", mode]).await?;
                sleep(Duration::from_secs(seconds)).await;
                // Unlike `start`, it reuses the options of the last start.
                pg_ctl(&["restart", "--log", "/dev/null"]).await
            };
            self.store_outage.during(restart).await?;
        }
        Ok(RESTARTS.len())
    }
}

/// It runs as the owner of the data, since it refuses to as root.
async fn pg_ctl(args: &[&str]) -> Result<()> {
    let data = std::env::var("PGDATA").context("PGDATA is not set; run this under .ci/postgres")?;
    let owner = std::fs::metadata(&data)?;
    let mut command = Command::new("pg_ctl");
    command
        .args(args)
        .uid(owner.uid())
        .gid(owner.gid())
        .current_dir(data)
        .stdin(Stdio::null());
    let output = command.output().await.context("cannot run pg_ctl")?;
    ensure!(
        output.status.success(),
        "pg_ctl {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
