//! Keeps the catalog in step with the models that are wanted. Each loads on its own, so none holds up another.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{iter, mem};

use anyhow::{Error, Result, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::load::{LoadedModel, load};
use crate::cli::config::ModelEntry;
use crate::server::{Caches, Catalog, ListedModel, Listing};

const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// How long the start waits for the other models once one has loaded.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Fleet {
    catalog: Arc<Catalog>,
    caches: Arc<Caches>,
    slots: Vec<Slot>,
}

/// One wanted model.
struct Slot {
    entry: ModelEntry,
    /// Until the entry has loaded, this is what its name served before.
    model: Option<ListedModel>,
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
        let mut former = mem::take(&mut self.slots);
        for entry in entries {
            let has_name = |slot: &Slot| slot.entry.args.name() == entry.args.name();
            let namesake = former.iter().position(has_name);
            let slot = match namesake.map(|index| former.swap_remove(index)) {
                Some(slot) if slot.will_do_for(&entry) => Slot { entry, ..slot },
                namesake => {
                    let served = namesake.map(|slot| (slot.model, slot.adapters));
                    let (model, adapters) = served.unwrap_or_default();
                    let mut slot = Slot {
                        entry,
                        model,
                        adapters,
                        state: SlotState::Loading,
                        task: JoinSet::new(),
                    };
                    slot.load(&self.caches);
                    slot
                }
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

impl Slot {
    /// The model's, and then those of its adapters.
    fn listings(&self) -> impl Iterator<Item = Listing> {
        let args = &self.entry.args;
        let adapters = args.config.adapter.iter().map(|name| {
            let loaded = self.adapters.iter().find(|adapter| adapter.name() == name);
            Listing::of_adapter(&args.config, name, loaded.cloned())
        });
        iter::once(Listing::new(&args.config, &args.model, self.model.clone())).chain(adapters)
    }

    fn will_do_for(&self, entry: &ModelEntry) -> bool {
        self.entry.loads_like(entry) && self.state != SlotState::WaitingToRetry
    }

    fn load(&mut self, caches: &Arc<Caches>) {
        let (args, caches) = (self.entry.args.clone(), caches.clone());
        let span = tracing::warn_span!("loading", model = args.name());
        let loading = async move {
            match load(&args, &caches).await {
                Ok(loaded) => SlotEvent::Loaded(Box::new(loaded)),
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
                self.adapters = loaded.adapters;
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
