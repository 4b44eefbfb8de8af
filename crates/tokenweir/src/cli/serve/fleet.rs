//! Keeps the catalog in step with the models that are wanted. Each loads on its own, so none holds up another.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{iter, mem};

use anyhow::{Error, Result, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use super::ModelArgs;
use super::load::{LoadedModel, load};
use crate::cli::config::ModelEntry;
use crate::server::{Caches, Catalog, ListedModel, Listing};

const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// How long the start waits for the other models once one has loaded.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a model that is ready stays in place for want of a worker of its successor.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);
const HANDOVER_POLL: Duration = Duration::from_millis(50);

pub(super) struct Fleet {
    catalog: Arc<Catalog>,
    caches: Arc<Caches>,
    slots: Vec<Slot>,
}

/// One wanted model.
struct Slot {
    entry: ModelEntry,
    /// The entry's first name when loading began, which the model keeps.
    loaded_as: String,
    /// Until the entry has loaded, this is what its name served before.
    model: Option<ListedModel>,
    /// What that model was served with, while it stands in.
    former_args: Option<Arc<ModelArgs>>,
    /// Those of that model.
    adapters: Vec<ListedModel>,
    state: SlotState,
    /// At most one, which ends with the slot.
    task: JoinSet<SlotEvent>,
}

#[derive(PartialEq)]
enum SlotState {
    Loading,
    Loaded,
    WaitingToRetry,
}

enum SlotEvent {
    Loaded(Box<LoadedModel>),
    NotLoaded(Error),
    EngineEnded(Error),
    RetryIsDue,
}

/// A model that has loaded, or that has failed and will be tried again.
pub(super) struct FleetChange {
    pub(super) name: String,
    pub(super) result: Result<()>,
}

impl FleetChange {
    pub(super) fn log(&self) {
        let model = self.name.as_str();
        match &self.result {
            Ok(()) => tracing::info!(model, "loaded"),
            Err(error) => tracing::error!(
                model,
                error = format!("{error:#}"),
                "a model has failed, and will be tried again"
            ),
        }
    }
}

impl Fleet {
    pub(super) fn new(caches: Caches) -> Self {
        Self {
            catalog: Arc::default(),
            caches: Arc::new(caches),
            slots: Vec::new(),
        }
    }

    pub(super) fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Loads the first models. It is an error if none loads.
    pub(super) async fn start(&mut self, entries: Vec<ModelEntry>) -> Result<()> {
        self.want(entries);
        if self.slots.len() == 1 {
            return self.next_change().await.result;
        }
        let mut deadline = None;
        while (self.slots.iter()).any(|slot| slot.state == SlotState::Loading) {
            let change = match deadline {
                Some(deadline) => timeout_at(deadline, self.next_change()).await.ok(),
                None => Some(self.next_change().await),
            };
            let Some(change) = change else { break };
            change.log();
            if change.result.is_ok() {
                deadline.get_or_insert(Instant::now() + START_TIMEOUT);
            }
        }
        if deadline.is_none() {
            bail!("no model could be loaded; the log has the causes");
        }
        Ok(())
    }

    /// Makes these the models. Those that are unchanged stay as they are, and a changed one serves until it has loaded anew.
    pub(super) fn want(&mut self, entries: Vec<ModelEntry>) {
        let former = predecessors(mem::take(&mut self.slots), &entries);
        for (entry, former) in iter::zip(entries, former) {
            let slot = match former {
                Some(slot) if slot.will_do_for(&entry) => Slot { entry, ..slot },
                former => Slot::start(entry, former, &self.caches),
            };
            self.slots.push(slot);
        }
        self.publish();
    }

    /// Nothing is lost if the wait is given up.
    pub(super) async fn next_change(&mut self) -> FleetChange {
        loop {
            let (index, event) = self.next_event().await;
            let slot = &mut self.slots[index];
            if let Some(result) = slot.handle(event, &self.caches) {
                let name = slot.entry.args.name().to_owned();
                self.publish();
                return FleetChange { name, result };
            }
        }
    }

    async fn next_event(&mut self) -> (usize, SlotEvent) {
        poll_fn(|cx| {
            for (index, slot) in self.slots.iter_mut().enumerate() {
                if let Poll::Ready(Some(ended)) = slot.task.poll_join_next(cx) {
                    let event = ended.unwrap_or_else(|panic| SlotEvent::NotLoaded(panic.into()));
                    return Poll::Ready((index, event));
                }
            }
            Poll::Pending
        })
        .await
    }

    fn publish(&self) {
        for slot in &self.slots {
            if let Some(pool) = slot.model.as_ref().and_then(|model| model.backend().pool()) {
                pool.set_other_models(&self.names_of_others(slot));
            }
        }
        self.catalog
            .replace(self.slots.iter().flat_map(Slot::listings));
    }

    /// One model may be served twice, with other settings.
    fn names_of_others(&self, slot: &Slot) -> Vec<String> {
        let all = self.slots.iter().map(|other| &other.entry.args);
        let others = all.filter(|other| other.model != slot.entry.args.model);
        let names = others.flat_map(|other| other.known_names().chain([other.model.as_str()]));
        names.map(str::to_owned).collect()
    }
}

/// The slot that each entry goes on from: that with its first name, or else one with its settings, or with any of its names.
fn predecessors(mut former: Vec<Slot>, entries: &[ModelEntry]) -> Vec<Option<Slot>> {
    let likenesses: [fn(&ModelEntry, &ModelEntry) -> bool; 3] = [
        |old, new| old.args.name() == new.args.name(),
        ModelEntry::loads_like,
        |old, new| old.args.known_names().any(|name| new.args.has_name(name)),
    ];
    let mut found = Vec::from_iter(entries.iter().map(|_| None));
    for is_like in likenesses {
        for (entry, found) in iter::zip(entries, &mut found).filter(|(_, it)| it.is_none()) {
            let index = former.iter().position(|slot| is_like(&slot.entry, entry));
            *found = index.map(|index| former.remove(index));
        }
    }
    found
}

/// Waits while the former model can answer and the new one cannot.
async fn wait_for_handover(former: &ListedModel, new: &ListedModel) {
    let waiting = async {
        while former.is_ready() && !new.is_ready() {
            sleep(HANDOVER_POLL).await;
        }
    };
    let _slow_workers_join_later = timeout(HANDOVER_TIMEOUT, waiting).await;
}

impl Slot {
    /// Begins to load the entry, for which the model of `former` stands in.
    fn start(entry: ModelEntry, former: Option<Self>, caches: &Arc<Caches>) -> Self {
        let served = former.map(|slot| {
            let args = slot.former_args.unwrap_or(slot.entry.args);
            (slot.model, slot.adapters, Some(args))
        });
        let (model, adapters, former_args) = served.unwrap_or_default();
        let mut slot = Self {
            entry,
            loaded_as: String::new(),
            model,
            former_args,
            adapters,
            state: SlotState::Loading,
            task: JoinSet::new(),
        };
        slot.load(caches);
        slot
    }

    /// The model's, and then those of its adapters.
    fn listings(&self) -> impl Iterator<Item = Listing> {
        let args = &self.entry.args;
        let adapters = args.config.adapter.iter().map(|name| {
            let loaded = self.adapters.iter().find(|adapter| adapter.name() == name);
            Listing::of_adapter(&args.config, name, loaded.cloned())
        });
        let listing = |args: &ModelArgs, model| Listing::new(&args.config, &args.model, model);
        let own = match (&self.former_args, self.model.clone()) {
            (Some(former), model @ Some(_)) => {
                listing(former, model).standing_in_for(listing(args, None))
            }
            (_, model) => vec![listing(args, model)],
        };
        own.into_iter().chain(adapters)
    }

    fn will_do_for(&self, entry: &ModelEntry) -> bool {
        self.entry.loads_like(entry)
            && entry.args.has_name(&self.loaded_as)
            && self.state != SlotState::WaitingToRetry
    }

    fn load(&mut self, caches: &Arc<Caches>) {
        let (args, caches) = (self.entry.args.clone(), caches.clone());
        let former = self.model.clone();
        args.name().clone_into(&mut self.loaded_as);
        let span = tracing::warn_span!("loading", model = args.name());
        let loading = async move {
            match load(&args, &caches).await {
                Ok(loaded) => {
                    if let Some(former) = former {
                        wait_for_handover(&former, &loaded.model).await;
                    }
                    SlotEvent::Loaded(Box::new(loaded))
                }
                Err(error) => SlotEvent::NotLoaded(error),
            }
        };
        self.state = SlotState::Loading;
        self.task.spawn(loading.instrument(span));
    }

    /// Gives a result if the event is a change.
    fn handle(&mut self, event: SlotEvent, caches: &Arc<Caches>) -> Option<Result<()>> {
        let error = match event {
            SlotEvent::RetryIsDue => {
                self.load(caches);
                return None;
            }
            SlotEvent::Loaded(loaded) => {
                (self.model, self.state) = (Some(loaded.model), SlotState::Loaded);
                (self.adapters, self.former_args) = (loaded.adapters, None);
                if let Some(failure) = loaded.failure {
                    let ended = async { failure.await.unwrap_or_else(Error::from) };
                    (self.task).spawn(async { SlotEvent::EngineEnded(ended.await) });
                }
                return Some(Ok(()));
            }
            SlotEvent::NotLoaded(error) => error,
            SlotEvent::EngineEnded(error) => {
                self.model = None;
                error
            }
        };
        self.state = SlotState::WaitingToRetry;
        self.task.spawn(async {
            sleep(RETRY_PAUSE).await;
            SlotEvent::RetryIsDue
        });
        Some(Err(error))
    }
}
