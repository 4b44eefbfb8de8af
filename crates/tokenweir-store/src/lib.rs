//! Stored responses and conversations, in SQLite or PostgreSQL.
//!
//! The server that makes a response [`begin`](Store::begin)s it and ends its [`Recording`]. Any server on the same
//! database can then read, continue, follow, cancel or delete it, in the name of its owner.
//!
//! ```no_run
//! # async fn example() -> Result<(), tokenweir_store::Error> {
//! use tokenweir_store::{NewResponse, Settings, Store};
//!
//! let store = Store::open(&"sqlite:responses.db".parse()?, Settings::default()).await?;
//! let first = br#"{"id":"resp_1","status":"in_progress","output":[]}"#;
//! let recording = store.begin(NewResponse::new("alice", "resp_1", first)).await?;
//! let last = br#"{"id":"resp_1","status":"completed","output":[]}"#;
//! recording.finish(last, b"").await?;
//! assert_eq!(store.get("alice", "resp_1").await?, last);
//! # Ok(())
//! # }
//! ```

mod attachments;
mod chain;
mod conversation;
mod database;
mod error;
mod expiry;
mod fair;
mod follow;
mod hand_over;
mod location;
mod packing;
mod presence;
mod read;
mod record;
mod remove;
mod upkeep;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[doc(hidden)]
pub use chain::{ChainEnd, STANDALONE_IDS, StoredChain};
#[doc(hidden)]
pub use conversation::{ItemOrder, ItemPage, StoredConversation};
use database::Database;
pub use error::Error;
#[doc(hidden)]
pub use fair::{FairPermit, FairSemaphore};
#[doc(hidden)]
pub use follow::NumberedEvents;
pub use location::Location;
use presence::Presence;
use rand::distr::{Alphanumeric, SampleString};
use record::ActiveResponses;
pub use record::{NewResponse, Recording};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

type Result<T> = std::result::Result<T, Error>;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How long things last, and how much is kept.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How long a response is kept after it ends, and a conversation after its last change.
    pub retention: Duration,
    /// How long a server on PostgreSQL may give no sign of life before the others take its responses for failed.
    pub lease: Duration,
    /// How long a store that fails is tried again for what is under way: an ending, or a stream that is being followed.
    pub patience: Duration,
    /// The size past which the oldest responses and conversations are removed before their time.
    pub max_bytes: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        let retention = Duration::from_hours(30 * 24);
        Self {
            retention,
            lease: Duration::from_secs(10),
            patience: Duration::from_secs(10),
            max_bytes: None,
        }
    }
}

/// One server's handle on a database of responses. It is cheap to clone.
#[derive(Clone)]
pub struct Store {
    shared: Arc<SharedStore>,
    /// Stops the upkeep when the last handle goes.
    upkeep: Arc<DropGuard>,
}

struct SharedStore {
    database: Database,
    settings: Settings,
    /// This process's name among those that share the database.
    server: String,
    active_responses: ActiveResponses,
    /// The bytes written since the size was last looked at.
    growth: AtomicU64,
    has_grown: Notify,
    has_shrunk: Notify,
}

impl Store {
    /// Opens a store, and creates or migrates its tables.
    ///
    /// A database that cannot be reached just now is no error: the store's methods fail until it is back.
    pub async fn open(location: &Location, settings: Settings) -> Result<Self> {
        let server = Alphanumeric.sample_string(&mut rand::rng(), 16);
        let database = Database::new(location)?;
        let mut presence = Presence::new(location, &server)?;
        let shared = Arc::new(SharedStore {
            database,
            settings,
            server,
            active_responses: ActiveResponses::default(),
            growth: AtomicU64::new(0),
            has_grown: Notify::new(),
            has_shrunk: Notify::new(),
        });
        match shared.abandon_orphans(&mut presence).await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%location, %error, "the store is down for now")
            }
            result => result?,
        }
        if let Some(disk) = shared.database.disk()
            && let Err(error) = disk.make_shrinkable(u64::MAX).await
        {
            tracing::warn!(%location, %error, "the store cannot give space back yet");
        }
        let stop = CancellationToken::new();
        tokio::spawn(
            stop.clone()
                .run_until_cancelled_owned(upkeep::run(shared.clone(), presence)),
        );
        Ok(Self {
            shared,
            upkeep: Arc::new(stop.drop_guard()),
        })
    }

    /// Closes the connections, which leaves an SQLite store whole in its one file.
    pub async fn close(&self) {
        self.upkeep.token().cancel();
        self.shared.database.close().await;
    }
}

impl SharedStore {
    /// When a response that ends now, or a conversation that changes now, expires.
    fn expiry(&self) -> i64 {
        now().saturating_add(milliseconds(self.settings.retention))
    }

    /// Tries the write of an ending again for as long as the settings allow, since its response cannot be made again.
    async fn retry<W: Future<Output = Result<bool>>>(&self, write: impl Fn() -> W) -> Result<bool> {
        let deadline = Instant::now() + self.settings.patience;
        loop {
            match write().await {
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    sleep(RETRY_PAUSE).await
                }
                result => return result,
            }
        }
    }
}

fn now() -> i64 {
    milliseconds(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
