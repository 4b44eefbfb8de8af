//! Stopping without cutting an answer short, as far as a deadline allows.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Admission;

/// How long answers that were cut off get to store and send their last events.
pub(super) const LAST_WORDS: Duration = Duration::from_secs(2);

/// SIGTERM and Ctrl-C, which no longer end the process once this is made.
pub(crate) struct Signals {
    #[cfg(unix)]
    signals: [Signal; 2],
}

#[cfg(unix)]
impl Signals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            signals: [
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ],
        })
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Signals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {})
    }

    async fn next(&mut self) {
        tokio::signal::ctrl_c()
            .await
            .expect("Ctrl-C can be listened for");
    }
}

/// Waits for a signal, then refuses new requests and lets the open ones end. The deadline or a second signal cancels
/// `cut_off`, which ends them with their API's error.
pub(crate) async fn drain(
    mut signals: Signals,
    admission: &Admission,
    deadline: Duration,
    cut_off: &CancellationToken,
) {
    signals.next().await;
    admission.close();
    tracing::info!(
        open_requests = admission.open_requests(),
        ?deadline,
        "shutting down"
    );
    tokio::select! {
        () = admission.idle() => return,
        () = sleep(deadline) => {}
        () = signals.next() => {}
    }
    tracing::warn!(
        open_requests = admission.open_requests(),
        "cutting off the open requests"
    );
    cut_off.cancel();
    let _stalled_clients_are_left = timeout(LAST_WORDS, admission.idle()).await;
}
