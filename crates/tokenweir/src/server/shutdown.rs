//! Stopping without cutting an answer short, as far as a deadline allows.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::Server;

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

/// Waits for a signal, then refuses new requests and lets the open ones end. The deadline or a second signal ends them
/// with their API's error.
pub(super) async fn drain(server: &Server, mut signals: Signals) {
    signals.next().await;
    server.admission.close();
    let deadline = server.config.limits.shutdown_timeout;
    tracing::info!(
        open_requests = server.admission.open_requests(),
        ?deadline,
        "shutting down"
    );
    tokio::select! {
        () = server.admission.idle() => return,
        () = sleep(deadline) => {}
        () = signals.next() => {}
    }
    tracing::warn!(
        open_requests = server.admission.open_requests(),
        "cutting off the open requests"
    );
    server.cut_off.cancel();
    let _stalled_clients_are_left = timeout(LAST_WORDS, server.admission.idle()).await;
}
