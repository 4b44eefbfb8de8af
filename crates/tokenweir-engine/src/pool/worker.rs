//! One engine server: its health and its load.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use tokio::sync::{Notify, watch};

use super::affinity::address_hash;
use super::record::{Strike, TrackRecord};
use crate::failure::FailureCause;
use crate::protocol::{Protocol, WorkerModels};
use crate::{Capabilities, EngineAddress};

/// Whether a worker gets requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerState {
    /// It has not been checked yet.
    Joining,
    /// It gets requests.
    Up,
    /// It fails its health check, refuses our API key, or has no route to generate.
    Down,
    /// It is healthy, but it serves another model, or has another tokenizer.
    Mismatched,
    /// It is healthy, but fails generations that others manage. It gets one now and then as a trial, and any that no
    /// other worker can take.
    Ejected,
}

impl WorkerState {
    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Up => "up",
            Self::Down => "down",
            Self::Mismatched => "mismatched",
            Self::Ejected => "ejected",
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
    pub(super) capabilities: Capabilities,
    pub(super) images_problem: Option<&'static str>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Health {
    Joining,
    Up(Membership),
    Down(String),
    Mismatched(String),
}

pub(super) struct Worker {
    pub(super) address: Arc<EngineAddress>,
    /// The same in every process.
    pub(super) address_hash: u64,
    pub(super) protocol: Box<dyn Protocol>,
    models: RwLock<WorkerModels>,
    health: watch::Sender<Health>,
    pub(super) record: TrackRecord,
    /// Wakes its monitor.
    pub(super) check_now: Notify,
    /// What is known of it may be out of date, as when a generation has found its route missing.
    pub(super) is_in_doubt: AtomicBool,
    running: AtomicUsize,
    started: AtomicU64,
    failed: AtomicU64,
}

impl Worker {
    pub(super) fn new(address: EngineAddress, protocol: Box<dyn Protocol>) -> Self {
        Self {
            address_hash: address_hash(&address),
            address: address.into(),
            models: RwLock::default(),
            protocol,
            health: watch::Sender::new(Health::Joining),
            check_now: Notify::new(),
            record: TrackRecord::new(),
            is_in_doubt: false.into(),
            running: 0.into(),
            started: 0.into(),
            failed: 0.into(),
        }
    }

    /// `None` unless it is up. An ejected worker still is.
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

    pub(super) fn set_models(&self, models: WorkerModels) {
        *self.models.write().unwrap() = models;
    }

    /// Its own name for its base model.
    pub(super) fn model_name(&self) -> Option<String> {
        self.models.read().unwrap().name.clone()
    }

    pub(super) fn may_have_adapter(&self, name: &str) -> bool {
        let adapters = &self.models.read().unwrap().adapters;
        adapters
            .as_ref()
            .is_none_or(|loaded| loaded.iter().any(|loaded| loaded == name))
    }

    pub(super) fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub(super) fn status(&self) -> WorkerStatus {
        let state = match *self.health.borrow() {
            Health::Joining => WorkerState::Joining,
            Health::Up(_) if self.record.is_ejected() => WorkerState::Ejected,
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

    /// One failed generation does not take a worker out, but its health is checked at once.
    pub(super) fn note_failure(&self, cause: FailureCause) {
        self.failed.fetch_add(1, Relaxed);
        self.record.note_failure();
        self.is_in_doubt.fetch_or(cause.is_missing_route(), Relaxed);
        self.check_now.notify_one();
    }

    /// A failure during this membership has turned out to be the worker's fault.
    pub(super) fn note_strike(&self, membership_id: u16, strike: Strike) {
        let is_same = self.membership().is_some_and(|now| now.id == membership_id);
        if is_same && self.record.note_strike(strike) {
            tracing::warn!(worker = %self.address, "worker is ejected, as it fails what others generate");
        }
    }

    pub(super) fn note_success(&self) {
        if self.record.clear() {
            tracing::info!(worker = %self.address, "worker generates again");
        }
    }

    pub(super) async fn first_check(&self) {
        let mut health = self.health.subscribe();
        health
            .wait_for(|health| *health != Health::Joining)
            .await
            .expect("the sender is our own");
    }

    pub(super) fn set_health(&self, health: Health) {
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
    pub(super) worker: Arc<Worker>,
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
