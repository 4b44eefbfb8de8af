//! The pool's workers, and the choice among them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use tokenweir_core::Vocabulary;
use tokio::task::JoinSet;

use super::affinity::{Affinity, PrefixMatch};
use super::tokenizer_check::TokenizerCheck;
use super::worker::{Membership, Worker, WorkerLease, WorkerStatus};
use super::{PoolError, PoolOptions};
use crate::{EngineAddress, EngineError, protocol};

/// A worker is overloaded when it runs this many generations more than one and a half times the idlest's.
const OVERLOAD_MARGIN: usize = 6;

pub(super) struct Roster {
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) end_ids: Vec<u32>,
    pub(super) options: PoolOptions,
    headers: HeaderMap,
    tokenizer_check: Arc<TokenizerCheck>,
    entries: RwLock<Vec<MonitoredWorker>>,
    affinity: Affinity,
    /// Lets equally idle workers take turns.
    turn: AtomicUsize,
}

struct MonitoredWorker {
    worker: Arc<Worker>,
    _monitor: JoinSet<()>,
}

impl Roster {
    pub(super) fn new(
        vocabulary: Arc<Vocabulary>,
        end_ids: Vec<u32>,
        options: PoolOptions,
    ) -> Result<Self, PoolError> {
        let mut headers = HeaderMap::new();
        if let Some(key) = &options.api_key {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()))
                .map_err(|_| PoolError::BadApiKey)?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        Ok(Self {
            tokenizer_check: Arc::new(TokenizerCheck::new(&vocabulary)),
            vocabulary,
            end_ids,
            options,
            headers,
            entries: RwLock::default(),
            affinity: Affinity::new(),
            turn: 0.into(),
        })
    }

    /// Makes the workers those of the options and these. One that leaves still finishes its generations.
    pub(super) fn enrol(&self, listed: &[EngineAddress]) -> Result<(), PoolError> {
        let wanted: Vec<_> = self.options.engines.iter().chain(listed).collect();
        let present = self.workers();
        let mut newcomers = Vec::new();
        for (index, &address) in wanted.iter().enumerate() {
            if !wanted[..index].contains(&address)
                && !present.iter().any(|worker| *worker.address == *address)
            {
                newcomers.push(self.entry(address)?);
            }
        }
        let mut entries = self.entries.write().unwrap();
        for gone in entries.extract_if(.., |entry| !wanted.contains(&&*entry.worker.address)) {
            tracing::info!(worker = %gone.worker.address, "worker is no longer listed");
        }
        entries.extend(newcomers);
        Ok(())
    }

    fn entry(&self, address: &EngineAddress) -> Result<MonitoredWorker, PoolError> {
        let protocol = protocol::client(address, self.headers.clone(), &self.vocabulary)
            .map_err(|cause| PoolError::Tls(address.clone(), cause.into()))?;
        let worker = Arc::new(Worker::new(address.clone(), protocol));
        let mut monitor = JoinSet::new();
        monitor.spawn(
            worker
                .clone()
                .monitor(self.tokenizer_check.clone(), self.options.health_interval),
        );
        Ok(MonitoredWorker {
            worker,
            _monitor: monitor,
        })
    }

    fn workers(&self) -> Vec<Arc<Worker>> {
        self.entries
            .read()
            .unwrap()
            .iter()
            .map(|entry| entry.worker.clone())
            .collect()
    }

    /// The workers that are up, but for the memberships with these ids.
    fn candidates(&self, except: &[u16]) -> Vec<(Arc<Worker>, Membership)> {
        let entries = self.entries.read().unwrap();
        let up = entries
            .iter()
            .filter_map(|entry| Some((entry.worker.clone(), entry.worker.membership()?)));
        up.filter(|(_, membership)| !except.contains(&membership.id))
            .collect()
    }

    pub(super) async fn first_checks(&self) {
        for worker in self.workers() {
            worker.first_check().await;
        }
    }

    pub(super) fn statuses(&self) -> Vec<WorkerStatus> {
        self.workers()
            .iter()
            .map(|worker| worker.status())
            .collect()
    }

    pub(super) fn context_length(&self) -> Option<u32> {
        self.candidates(&[])
            .iter()
            .filter_map(|(_, membership)| membership.context_length)
            .min()
    }

    pub(super) fn has_worker(&self) -> bool {
        self.entries
            .read()
            .unwrap()
            .iter()
            .any(|entry| entry.worker.membership().is_some())
    }

    /// The error for when no worker is up.
    pub(super) fn outage(&self) -> EngineError {
        EngineError::Unavailable(
            match self.workers().iter().find_map(|worker| worker.problem()) {
                Some(problem) => format!("no worker is up ({problem})"),
                None => "no worker has joined yet".into(),
            },
        )
    }

    /// The worker for a prompt: the one with its prefix if that has room, or else the idlest.
    pub(super) fn choose(&self, prompt: &[u32], except: &[u16]) -> Option<WorkerLease> {
        // With one worker there is nothing to find, nor to remember.
        let has_choice = self.entries.read().unwrap().len() > 1;
        let (found, fingerprint) = has_choice.then(|| self.affinity.find(prompt)).unzip();

        let candidates = self.candidates(except);
        let least = candidates
            .iter()
            .map(|(worker, _)| worker.running())
            .min()?;
        let with_prefix = candidates
            .iter()
            .find(|(worker, membership)| match found.flatten() {
                Some(PrefixMatch::Conversation(id)) => {
                    id == membership.id && worker.running() < least + least / 2 + OVERLOAD_MARGIN
                }
                Some(PrefixMatch::SharedStart(id)) => {
                    id == membership.id && worker.running() <= least
                }
                None => false,
            });
        let (worker, membership) = with_prefix.or_else(|| {
            let (earlier, later) =
                candidates.split_at(self.turn.fetch_add(1, Relaxed) % candidates.len());
            later
                .iter()
                .chain(earlier)
                .min_by_key(|(worker, _)| worker.running())
        })?;
        if let Some(fingerprint) = fingerprint {
            self.affinity.remember(fingerprint, membership.id);
        }
        Some(WorkerLease::new(worker.clone(), *membership))
    }
}
