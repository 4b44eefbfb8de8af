//! The pool's workers, and the choice among them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use hyper::HeaderMap;
use tokenweir_core::Vocabulary;
use tokio::task::JoinSet;

use super::affinity::{Affinity, PrefixMatch};
use super::monitor::Monitor;
use super::record::Standing;
use super::tokenizer_check::TokenizerCheck;
use super::worker::{Membership, Worker, WorkerLease, WorkerStatus};
use super::{PoolError, PoolOptions};
use crate::{Capabilities, EngineAddress, EngineError, protocol};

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

type Member = (Arc<Worker>, Membership);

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
        let headers = options.headers()?;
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
        let tokenizer = self.tokenizer_check.clone();
        monitor.spawn(Monitor::new(worker.clone(), tokenizer, self.options.health_interval).run());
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

    /// The workers that are up, ejected ones too.
    fn members(&self) -> Vec<Member> {
        let entries = self.entries.read().unwrap();
        entries
            .iter()
            .filter_map(|entry| Some((entry.worker.clone(), entry.worker.membership()?)))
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
        self.members()
            .iter()
            .filter_map(|(_, membership)| membership.context_length)
            .min()
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let members = self.members();
        let each = members.iter().map(|(_, member)| member.capabilities);
        each.reduce(Capabilities::intersection).unwrap_or_default()
    }

    pub(super) fn images_problem(&self) -> Option<&'static str> {
        let mut members = self.members().into_iter();
        members.find_map(|(_, member)| member.images_problem)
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

    /// The worker for a new generation: one whose trial is due, the one with its prefix if that has room, or the idlest.
    pub(super) fn choose(&self, prompt: &[u32]) -> Option<WorkerLease> {
        self.lease(prompt, |found| {
            let mut members = self.members();
            let interval = self.options.health_interval;
            let on_trial = members
                .iter()
                .find(|(worker, _)| worker.record.take_trial(interval));
            if on_trial.is_some() {
                return on_trial.cloned();
            }
            let ejected: Vec<_> = members
                .extract_if(.., |(worker, _)| worker.record.is_ejected())
                .collect();
            if members.is_empty() {
                members = ejected;
            }
            let least = members.iter().map(|(worker, _)| worker.running()).min()?;
            let with_prefix = members.iter().find(|(worker, membership)| match found {
                Some(PrefixMatch::Conversation(id)) => {
                    id == membership.id && worker.running() < least + least / 2 + OVERLOAD_MARGIN
                }
                Some(PrefixMatch::SharedStart(id)) => {
                    id == membership.id && worker.running() <= least
                }
                None => false,
            });
            with_prefix
                .or_else(|| self.lowest(&members, Worker::running))
                .cloned()
        })
    }

    /// The worker for a generation that another has let down: the one most likely to work, as it has few attempts.
    ///
    /// The idlest would be a bad choice, since a worker that fails at once is always the idlest.
    pub(super) fn choose_spare(
        &self,
        prompt: &[u32],
        worst: Standing,
        is_allowed: impl Fn(&Worker, Membership) -> bool,
    ) -> Option<WorkerLease> {
        let lately = self
            .options
            .stall_timeout
            .min(self.options.first_token_timeout);
        let standing = |worker: &Worker| worker.record.standing(worker.running(), lately);
        let mut members = self.members();
        members.retain(|(worker, membership)| {
            is_allowed(worker, *membership) && standing(worker) <= worst
        });
        let best = self.lowest(&members, |worker| (standing(worker), worker.running()))?;
        self.lease(prompt, |_| Some(best.clone()))
    }

    /// Takes the worker that `choose` finds, given who has the prompt's prefix, and remembers that it has it now.
    fn lease(
        &self,
        prompt: &[u32],
        choose: impl FnOnce(Option<PrefixMatch>) -> Option<Member>,
    ) -> Option<WorkerLease> {
        // With one worker there is nothing to find, nor to remember.
        let has_choice = self.entries.read().unwrap().len() > 1;
        let (found, fingerprint) = has_choice.then(|| self.affinity.find(prompt)).unzip();
        let (worker, membership) = choose(found.flatten())?;
        if let Some(fingerprint) = fingerprint {
            self.affinity.remember(fingerprint, membership.id);
        }
        Some(WorkerLease::new(worker, membership))
    }

    /// The member with the lowest key. Equals take turns.
    fn lowest<'a, K: Ord>(
        &self,
        members: &'a [Member],
        key: impl Fn(&Worker) -> K,
    ) -> Option<&'a Member> {
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(members.len())?;
        let (earlier, later) = members.split_at(first);
        later
            .iter()
            .chain(earlier)
            .min_by_key(|(worker, _)| key(worker))
    }
}
