//! What a store does unasked. Each chore has its own pace, so a slow one delays no other.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::presence::{LOOKS_IN_A_LEASE, Presence};
use crate::{Result, SharedStore};

const SAVE_EVENTS: Duration = Duration::from_millis(200);
const NOTICE_CANCELLATIONS: Duration = Duration::from_millis(100);
/// So that the space of many removals is given back together.
const AFTER_A_REMOVAL: Duration = Duration::from_secs(1);
const FASTEST_SWEEP: Duration = Duration::from_millis(100);
const SLOWEST_SWEEP: Duration = Duration::from_secs(60);

pub(crate) async fn run(shared: Arc<SharedStore>, presence: Presence) {
    let sweep = shared
        .settings
        .retention
        .clamp(FASTEST_SWEEP, SLOWEST_SWEEP);
    let after_a_removal = || async {
        notified_or_due(&shared.has_shrunk).await;
        sleep(AFTER_A_REMOVAL).await;
    };
    let give_space_back = || async {
        match shared.database.disk() {
            Some(disk) => disk.give_space_back().await,
            None => Ok(()),
        }
    };
    tokio::join!(
        repeat(
            "save events",
            || shared.save_events(),
            || sleep(SAVE_EVENTS)
        ),
        repeat(
            "look for cancellations",
            || shared.notice_cancellations(),
            || sleep(NOTICE_CANCELLATIONS)
        ),
        repeat(
            "remove expired responses",
            || shared.remove_expired(),
            || sleep(sweep)
        ),
        repeat(
            "keep within its size",
            || shared.keep_within_bound(),
            || notified_or_due(&shared.has_grown)
        ),
        repeat("give space back", give_space_back, after_a_removal),
        watch_servers(&shared, presence),
    );
}

async fn repeat<W: Future<Output = Result<()>>, P: Future<Output = ()>>(
    name: &'static str,
    work: impl Fn() -> W,
    pause: impl Fn() -> P,
) {
    let mut chore = Chore {
        name,
        is_failing: false,
    };
    loop {
        chore.note(work().await);
        pause().await;
    }
}

/// Other servers change the database too, and tell this one nothing.
async fn notified_or_due(change: &Notify) {
    _ = timeout(SLOWEST_SWEEP, change.notified()).await;
}

async fn watch_servers(shared: &SharedStore, mut presence: Presence) {
    let mut chore = Chore {
        name: "look for unfinished responses",
        is_failing: false,
    };
    loop {
        sleep(shared.settings.lease / LOOKS_IN_A_LEASE).await;
        chore.note(shared.abandon_orphans(&mut presence).await);
        if chore.is_failing {
            presence.forgive();
        }
    }
}

/// Logs an outage once, and not at every try.
struct Chore {
    name: &'static str,
    is_failing: bool,
}

impl Chore {
    fn note(&mut self, result: Result<()>) {
        match &result {
            Err(error) if !self.is_failing => {
                tracing::warn!(%error, "the store cannot {}", self.name)
            }
            Ok(()) if self.is_failing => tracing::info!("the store can {} again", self.name),
            _ => {}
        }
        self.is_failing = result.is_err();
    }
}
