//! Stopping without cutting an answer short, as far as a deadline allows.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Admission, Limits};

/// How long answers that were cut off get to store and send their last events.
pub(super) const LAST_WORDS: Duration = Duration::from_secs(2);

/// SIGTERM, Ctrl-C and SIGHUP, which no longer end the process once this is made.
pub(crate) struct Signals {
    #[cfg(unix)]
    stops: [Signal; 2],
    #[cfg(unix)]
    hangup: Option<Signal>,
}

#[cfg(unix)]
impl Signals {
    /// A server that `reloads` has another use for SIGHUP.
    pub(crate) fn new(reloads: bool) -> io::Result<Self> {
        let hangup = (!reloads && ends_at_hangup()).then(|| signal(SignalKind::hangup()));
        Ok(Self {
            stops: [
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ],
            hangup: hangup.transpose()?,
        })
    }

    /// A terminal that closes sends SIGHUP twice, so that counts only as the first signal.
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.stops;
        let mut hangup = self.hangup.take();
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    }
}

/// Under `nohup` the signal is ignored, and must stay so. Only Linux tells.
#[cfg(unix)]
fn ends_at_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    // SIGHUP is signal 1, and has the lowest bit.
    ignored.is_some_and(|mask| mask & 1 == 0)
}

#[cfg(not(unix))]
impl Signals {
    pub(crate) fn new(_reloads: bool) -> io::Result<Self> {
        Ok(Self {})
    }

    async fn next(&mut self) {
        tokio::signal::ctrl_c()
            .await
            .expect("Ctrl-C can be listened for");
    }
}

/// Waits for a signal, fails readiness, then refuses new requests and lets the open ones end. The deadline or a second
/// signal cancels `cut_off`, which ends them with their API's error.
pub(crate) async fn drain(
    mut signals: Signals,
    admission: &Admission,
    limits: &Limits,
    cut_off: &CancellationToken,
) {
    signals.next().await;
    let (delay, deadline) = (limits.shutdown_delay, limits.shutdown_timeout);
    tracing::info!(
        open_requests = admission.open_requests(),
        ?delay,
        ?deadline,
        "shutting down"
    );
    let let_requests_end = async {
        admission.announce_leaving();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        admission.close();
        timeout(deadline, admission.idle()).await
    };
    tokio::select! {
        ended = let_requests_end => if ended.is_ok() { return },
        () = signals.next() => admission.close(),
    }
    tracing::warn!(
        open_requests = admission.open_requests(),
        "cutting off the open requests"
    );
    cut_off.cancel();
    let _stalled_clients_are_left = timeout(LAST_WORDS, admission.idle()).await;
}
