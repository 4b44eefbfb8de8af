//! What a store does unasked. Each chore has its own pace, so a slow one delays no other.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::presence::{LOOKS_IN_A_LEASE, Presence};
use crate::{Result, SharedStore};

const SAVE_EVENTS: Duration = Duration::from_millis(200);
const NOTICE_CANCELLATIONS: Duration = Duration::from_millis(100);
const FASTEST_SWEEP: Duration = Duration::from_millis(100);
const SLOWEST_SWEEP: Duration = Duration::from_secs(60);

pub(crate) async fn run(shared: Arc<SharedStore>, presence: Presence) {
    let sweep = shared
        .settings
        .retention
        .clamp(FASTEST_SWEEP, SLOWEST_SWEEP);
    tokio::join!(
        repeat("save events", SAVE_EVENTS, || shared.save_events()),
        repeat("look for cancellations", NOTICE_CANCELLATIONS, || shared
            .notice_cancellations()),
        repeat("remove expired responses", sweep, || shared
            .remove_expired()),
        watch_servers(&shared, presence),
    );
}

async fn repeat<F: Future<Output = Result<()>>>(
    name: &'static str,
    pause: Duration,
    work: impl Fn() -> F,
) {
    let mut chore = Chore {
        name,
        is_failing: false,
    };
    loop {
        chore.note(work().await);
        sleep(pause).await;
    }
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
