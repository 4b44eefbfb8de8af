//! When a stream needs a keep-alive.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// The time since the last events. Its timer is set when it rings, and not for each token.
pub(super) struct Silence {
    limit: Duration,
    since: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Silence {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: Instant::now(),
            timer: Box::pin(sleep(limit)),
        }
    }

    pub(super) fn restart(&mut self) {
        self.since = Instant::now();
    }

    pub(super) fn poll_too_long(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.since.elapsed() >= self.limit {
                self.restart();
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(self.since + self.limit);
        }
    }
}
