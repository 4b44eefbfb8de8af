//! One engine server: its health and its load.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::tokenizer_check::TokenizerCheck;
use crate::protocol::Protocol;
use crate::{EngineAddress, EngineError};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// However many generations fail, a worker's checks are at least this far apart.
const MIN_CHECK_GAP: Duration = Duration::from_millis(20);

/// Whether a worker gets requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerState {
    /// It has not been checked yet.
    Joining,
    /// It gets requests.
    Up,
    /// It fails its health check, or refuses our API key.
    Down,
    /// It is healthy, but its tokenizer is not the model's.
    Mismatched,
}

impl WorkerState {
    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Up => "up",
            Self::Down => "down",
            Self::Mismatched => "mismatched",
        }
    }
}

/// How a worker is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Which worker.
    pub address: EngineAddress,
    /// Whether it gets requests.
    pub state: WorkerState,
    /// The generations running on it now.
    pub running: usize,
    /// The generations that were sent to it.
    pub started: u64,
    /// Those of them that it failed, whether or not another worker took them over.
    pub failed: u64,
}

/// A worker from one joining until it leaves. One that comes back is taken for new: its cache and its faults are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Membership {
    pub(super) id: u16,
    pub(super) context_length: Option<u32>,
}

#[derive(Clone, PartialEq, Eq)]
enum Health {
    Joining,
    Up(Membership),
    Down(String),
    Mismatched(String),
}

pub(super) struct Worker {
    pub(super) address: Arc<EngineAddress>,
    pub(super) protocol: Box<dyn Protocol>,
    health: watch::Sender<Health>,
    check_now: Notify,
    /// A token has come since the last check began.
    was_heard: AtomicBool,
    running: AtomicUsize,
    started: AtomicU64,
    failed: AtomicU64,
}

impl Worker {
    pub(super) fn new(address: EngineAddress, protocol: Box<dyn Protocol>) -> Self {
        Self {
            address: address.into(),
            protocol,
            health: watch::Sender::new(Health::Joining),
            check_now: Notify::new(),
            was_heard: false.into(),
            running: 0.into(),
            started: 0.into(),
            failed: 0.into(),
        }
    }

    /// `None` unless it is up.
    pub(super) fn membership(&self) -> Option<Membership> {
        match *self.health.borrow() {
            Health::Up(membership) => Some(membership),
            _ => None,
        }
    }

    /// Why it is not up, in words for a client: without its address.
    pub(super) fn problem(&self) -> Option<String> {
        match &*self.health.borrow() {
            Health::Down(problem) | Health::Mismatched(problem) => Some(problem.clone()),
            Health::Joining | Health::Up(_) => None,
        }
    }

    pub(super) fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub(super) fn status(&self) -> WorkerStatus {
        let state = match *self.health.borrow() {
            Health::Joining => WorkerState::Joining,
            Health::Up(_) => WorkerState::Up,
            Health::Down(_) => WorkerState::Down,
            Health::Mismatched(_) => WorkerState::Mismatched,
        };
        let (started, failed) = (self.started.load(Relaxed), self.failed.load(Relaxed));
        WorkerStatus {
            address: (*self.address).clone(),
            state,
            running: self.running(),
            started,
            failed,
        }
    }

    pub(super) fn note_token(&self) {
        // Reading first leaves the cache line shared between the threads that stream from this worker.
        if !self.was_heard.load(Relaxed) {
            self.was_heard.store(true, Relaxed);
        }
    }

    /// One failed generation does not take a worker out, but its health is checked at once.
    pub(super) fn note_failure(&self) {
        self.failed.fetch_add(1, Relaxed);
        self.check_now.notify_one();
    }

    pub(super) async fn first_check(&self) {
        let mut health = self.health.subscribe();
        health
            .wait_for(|health| *health != Health::Joining)
            .await
            .expect("the sender is our own");
    }

    /// Checks its health for ever.
    pub(super) async fn monitor(
        self: Arc<Self>,
        tokenizer: Arc<TokenizerCheck>,
        interval: Duration,
    ) {
        loop {
            self.was_heard.store(false, Relaxed);
            match timeout(CHECK_TIMEOUT, self.check(&tokenizer)).await {
                Ok(Ok(health)) => self.set_health(health),
                Ok(Err(error)) => self.set_health(Health::Down(error.into_cause())),
                // Too busy to answer, but at work.
                Err(_) if self.was_heard.load(Relaxed) => {}
                Err(_) => {
                    self.protocol.forget_connections();
                    self.set_health(Health::Down("it does not answer its health check".into()));
                }
            }
            sleep(MIN_CHECK_GAP).await;
            let _either_way = timeout(
                interval.saturating_sub(MIN_CHECK_GAP),
                self.check_now.notified(),
            )
            .await;
        }
    }

    async fn check(&self, tokenizer: &TokenizerCheck) -> Result<Health, EngineError> {
        static NEXT_ID: AtomicU16 = AtomicU16::new(0);

        self.protocol.check_health().await?;
        if let Some(membership) = self.membership() {
            return Ok(Health::Up(membership));
        }
        let description = self.protocol.describe(tokenizer.sample()).await?;
        Ok(match tokenizer.mismatch(&description) {
            Some(problem) => Health::Mismatched(problem),
            None => {
                let context_length = description.context_length.filter(|&length| length > 0);
                Health::Up(Membership {
                    id: NEXT_ID.fetch_add(1, Relaxed),
                    context_length,
                })
            }
        })
    }

    fn set_health(&self, health: Health) {
        if self.health.send_replace(health.clone()) == health {
            return;
        }
        let worker = &self.address;
        match health {
            Health::Joining => {}
            Health::Up(Membership { context_length, .. }) => {
                tracing::info!(%worker, context_length, "worker joined")
            }
            Health::Down(problem) => tracing::warn!(%worker, problem, "worker is down"),
            Health::Mismatched(problem) => tracing::error!(%worker, problem, "worker is kept out"),
        }
    }
}

/// A worker, counted as running one more generation for as long as this lives.
pub(super) struct WorkerLease {
    worker: Arc<Worker>,
    pub(super) membership: Membership,
}

impl WorkerLease {
    pub(super) fn new(worker: Arc<Worker>, membership: Membership) -> Self {
        worker.running.fetch_add(1, Relaxed);
        worker.started.fetch_add(1, Relaxed);
        Self { worker, membership }
    }
}

impl Deref for WorkerLease {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

impl Drop for WorkerLease {
    fn drop(&mut self) {
        self.worker.running.fetch_sub(1, Relaxed);
    }
}
