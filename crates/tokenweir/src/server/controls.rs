//! What can be changed while the server runs, besides its catalog.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokenweir_store::Store;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::ServerConfig;
use super::http::{Access, KeyConfig, Owner};
use super::routes::AppState;

/// New keys wait no longer than this for a store to hand them their responses.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// Open requests, and replicas that have not had the file yet, still store under the secret. So a hand-over is repeated
/// after each of these pauses.
const HAND_OVER_PAUSES: [Duration; 4] = [
    Duration::from_secs(5),
    Duration::from_mins(1),
    Duration::from_mins(10),
    Duration::from_hours(1),
];
const STORE_RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct ServerControls {
    state: Arc<AppState>,
    address: IpAddr,
    /// For each secret of a named key, the task that gives the name what was stored under the secret.
    hand_overs: HashMap<HandOver, JoinSet<()>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct HandOver {
    from: Owner,
    to: Owner,
}

impl ServerControls {
    pub(super) fn new(state: Arc<AppState>, address: IpAddr) -> Self {
        Self {
            state,
            address,
            hand_overs: HashMap::new(),
        }
    }

    /// Requests that have been admitted go on under the key that they had.
    pub(crate) async fn set_keys(&mut self, config: &ServerConfig, keys: &[KeyConfig]) {
        self.hand_over_responses(keys).await;
        let admission = &self.state.admission;
        let former = admission.access();
        let access = Access::new(&config.access, keys, self.address, Some(&former));
        admission.set_access(access);
    }

    /// Gives each name what was stored under its secrets while they had no name.
    pub(crate) async fn hand_over_responses(&mut self, keys: &[KeyConfig]) {
        let Some(store) = &self.state.store else {
            return;
        };
        let wanted = keys.iter().flat_map(|key| {
            key.secrets.iter().map(|secret| HandOver {
                from: Owner::of_secret(secret),
                to: Owner::of_name(&key.name),
            })
        });
        let wanted: HashSet<_> = wanted.collect();
        self.hand_overs.retain(|known, _| wanted.contains(known));
        let (first_try, mut first_tries) = mpsc::channel::<()>(1);
        for hand_over in wanted {
            self.hand_overs.entry(hand_over).or_insert_with_key(|new| {
                let mut task = JoinSet::new();
                task.spawn(new.clone().run(store.clone(), first_try.clone()));
                task
            });
        }
        drop(first_try);
        _ = timeout(HAND_OVER_TIMEOUT, first_tries.recv()).await;
    }

    /// Drops the metrics of the models and keys that are gone.
    pub(crate) fn forget_departed(&self) {
        let (models, access) = (self.state.catalog.models(), self.state.admission.access());
        self.state.telemetry.metrics.usage.retain(
            |model| models.iter().any(|(name, _)| name == model),
            |key| key.is_empty() || access.has_key_named(key),
        );
    }

    pub(crate) fn count_reload(&self, is_applied: bool) {
        let outcome = if is_applied { "applied" } else { "refused" };
        self.state.telemetry.metrics.count_reload(outcome);
    }
}

impl HandOver {
    /// `first_try` is dropped once it has been done for the first time.
    async fn run(self, store: Store, first_try: mpsc::Sender<()>) {
        self.until_done(&store).await;
        drop(first_try);
        for pause in HAND_OVER_PAUSES {
            sleep(pause).await;
            self.until_done(&store).await;
        }
    }

    async fn until_done(&self, store: &Store) {
        while let Err(error) = store.hand_over(self.from.id(), self.to.id()).await {
            tracing::warn!(%error, "a key cannot get the responses of its secret yet");
            sleep(STORE_RETRY_PAUSE).await;
        }
    }
}
