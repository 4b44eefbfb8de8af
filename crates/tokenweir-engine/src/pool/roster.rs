//! The pool's workers, and the choice among them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use hyper::HeaderMap;
use tokenweir_core::Vocabulary;
use tokio::task::JoinSet;

use super::affinity::{Affinity, PrefixMatch, cached_as, preference};
use super::listing::WorkerListing;
use super::model_check::ModelCheck;
use super::monitor::Monitor;
use super::record::Standing;
use super::tokenizer_check::TokenizerCheck;
use super::worker::{Membership, Worker, WorkerLease, WorkerStatus};
use super::{PoolError, PoolOptions};
use crate::{Capabilities, EngineAddress, EngineError, EngineKind, Request, protocol};

/// A worker is overloaded when it runs this many generations more than one and a half times the idlest's.
const OVERLOAD_MARGIN: usize = 6;

pub(super) struct Roster {
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) end_ids: Vec<u32>,
    pub(super) options: PoolOptions,
    headers: HeaderMap,
    tokenizer_check: Arc<TokenizerCheck>,
    model_check: Arc<ModelCheck>,
    /// Held while the entries are made to follow it.
    listing: Mutex<WorkerListing>,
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
            model_check: Arc::new(ModelCheck::new(&options)),
            listing: Mutex::default(),
            vocabulary,
            end_ids,
            options,
            headers,
            entries: RwLock::default(),
            affinity: Affinity::new(),
            turn: 0.into(),
        })
    }

    /// Makes the workers those of the options and these.
    pub(super) fn enrol(&self, listed: &[EngineAddress]) -> Result<(), PoolError> {
        self.list(listed);
        self.add_newcomers()?;
        self.remove_unlisted();
        Ok(())
    }

    /// Says that the workers are to be those of the options and these.
    pub(super) fn list(&self, listed: &[EngineAddress]) {
        let given = [&self.options.engines, listed].concat();
        self.listing.lock().unwrap().set_given(given);
    }

    pub(super) fn host_names(&self) -> BTreeSet<String> {
        self.listing.lock().unwrap().host_names()
    }

    pub(super) fn note_addresses(&self, host: String, ips: BTreeSet<IpAddr>) {
        self.listing.lock().unwrap().note_addresses(host, ips);
    }

    pub(super) fn add_newcomers(&self) -> Result<(), PoolError> {
        let listing = self.listing.lock().unwrap();
        let (wanted, present) = (listing.workers(), self.workers());
        let is_new =
            |address: &&EngineAddress| !present.iter().any(|worker| *worker.address == **address);
        let newcomers = wanted
            .iter()
            .filter(is_new)
            .map(|address| self.entry(address));
        let newcomers = newcomers.collect::<Result<Vec<_>, _>>()?;
        self.entries.write().unwrap().extend(newcomers);
        Ok(())
    }

    /// A worker that leaves still finishes its generations.
    pub(super) fn remove_unlisted(&self) {
        let listing = self.listing.lock().unwrap();
        let wanted = listing.workers();
        let mut entries = self.entries.write().unwrap();
        for gone in entries.extract_if(.., |entry| !wanted.contains(&entry.worker.address)) {
            tracing::info!(worker = %gone.worker.address, "worker is no longer listed");
        }
    }

    fn entry(&self, address: &EngineAddress) -> Result<MonitoredWorker, PoolError> {
        if self.options.pooling_task.is_some() && address.kind() == EngineKind::Trtllm {
            return Err(PoolError::NoPooling(address.clone()));
        }
        let protocol = protocol::client(
            address,
            self.headers.clone(),
            &self.vocabulary,
            &self.options,
        )
        .map_err(|cause| PoolError::Tls(address.clone(), cause.into()))?;
        let worker = Arc::new(Worker::new(address.clone(), protocol));
        let mut monitor = JoinSet::new();
        let (tokenizer, model) = (self.tokenizer_check.clone(), self.model_check.clone());
        monitor.spawn(Monitor::new(worker.clone(), tokenizer, model, &self.options).run());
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

    /// Those of them that can take this request.
    fn members_for(&self, request: &Request) -> Vec<Member> {
        let mut members = self.members();
        if let Some(adapter) = &request.adapter {
            members.retain(|(worker, _)| worker.may_have_adapter(adapter));
        }
        members
    }

    pub(super) fn has_choice(&self) -> bool {
        self.entries.read().unwrap().len() > 1
    }

    pub(super) fn set_other_models(&self, names: &[String]) {
        if self.model_check.set_others(names) {
            self.doubt_all();
            self.workers()
                .iter()
                .for_each(|worker| worker.check_now.notify_one());
        }
    }

    /// Has each worker asked what it serves at its next check.
    fn doubt_all(&self) {
        for worker in self.workers() {
            worker.is_in_doubt.store(true, Relaxed);
        }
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

    /// The error for when no worker can take the request.
    pub(super) fn outage(&self, request: &Request) -> EngineError {
        if let Some(adapter) = request.adapter.as_ref().filter(|_| self.has_worker()) {
            // It may have been loaded a moment ago.
            self.doubt_all();
            return EngineError::Unavailable(format!(
                "no worker has loaded the adapter `{adapter}`"
            ));
        }
        EngineError::Unavailable(
            match self.workers().iter().find_map(|worker| worker.problem()) {
                Some(problem) => format!("no worker is up ({problem})"),
                None => "no worker has joined yet".into(),
            },
        )
    }

    /// The worker for a new generation: one whose trial is due, or else the first with room of the one with its prefix,
    /// those that its conversation hashes to, and the idlest.
    pub(super) fn choose(&self, request: &Request) -> Option<WorkerLease> {
        self.lease(request, |found| {
            let mut members = self.members_for(request);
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
            let has_room = |worker: &Worker| worker.running() < least + least / 2 + OVERLOAD_MARGIN;
            let with_prefix = members.iter().find(|(worker, membership)| match found {
                Some(PrefixMatch::Conversation(id)) => id == membership.id && has_room(worker),
                Some(PrefixMatch::SharedStart(id)) => {
                    id == membership.id && worker.running() <= least
                }
                None => false,
            });
            let by_hash = || {
                let key = request.conversation?.key;
                let with_room = members.iter().filter(|(worker, _)| has_room(worker));
                with_room.max_by_key(|(worker, _)| preference(key, worker.address_hash))
            };
            with_prefix
                .or_else(by_hash)
                .or_else(|| self.lowest(&members, Worker::running))
                .cloned()
        })
    }

    /// The worker for a generation that another has let down: the one most likely to work, as it has few attempts.
    ///
    /// The idlest would be a bad choice, since a worker that fails at once is always the idlest.
    pub(super) fn choose_spare(
        &self,
        request: &Request,
        worst: Standing,
        is_allowed: impl Fn(&Worker, Membership) -> bool,
    ) -> Option<WorkerLease> {
        let lately = self
            .options
            .stall_timeout
            .min(self.options.first_token_timeout);
        let standing = |worker: &Worker| worker.record.standing(worker.running(), lately);
        let mut members = self.members_for(request);
        members.retain(|(worker, membership)| {
            is_allowed(worker, *membership) && standing(worker) <= worst
        });
        let best = self.lowest(&members, |worker| (standing(worker), worker.running()))?;
        self.lease(request, |_| Some(best.clone()))
    }

    /// Takes the worker that `choose` finds, given who has the prompt's prefix, and remembers that it has it now.
    fn lease(
        &self,
        request: &Request,
        choose: impl FnOnce(Option<PrefixMatch>) -> Option<Member>,
    ) -> Option<WorkerLease> {
        // With one worker there is nothing to find, nor to remember.
        let find = || self.affinity.find(&cached_as(request));
        let (found, fingerprint) = self.has_choice().then(find).unzip();
        // Where other pools go by the hash, only a memory that is up to date knows better.
        let found = found
            .flatten()
            .filter(|found| match (found, request.conversation) {
                (_, None) => true,
                (PrefixMatch::Conversation(_), Some(place)) => self.affinity.had_last_turn(place),
                (PrefixMatch::SharedStart(_), Some(_)) => false,
            });
        let (worker, membership) = choose(found)?;
        if let Some(fingerprint) = fingerprint {
            self.affinity.remember(fingerprint, membership.id);
            if let Some(place) = request.conversation {
                self.affinity.remember_turn(place);
            }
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
