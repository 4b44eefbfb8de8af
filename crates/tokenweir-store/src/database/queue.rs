//! The wait for a connection. It may be long while the database is busy, but not while it is down.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use crate::{Error, FairSemaphore, Result, lock};

pub(super) struct WorkQueue {
    turns: FairSemaphore,
    timeout: Duration,
    last_answer: Mutex<Instant>,
}

impl WorkQueue {
    pub(super) fn new(turns: u32, timeout: Duration) -> Self {
        Self {
            turns: FairSemaphore::new(turns),
            timeout,
            last_answer: Mutex::new(Instant::now()),
        }
    }

    /// Does work that takes so many turns. Its own time runs from when it has them.
    pub(super) async fn run<T>(
        &self,
        owner: &str,
        turns: u32,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _turns = tokio::select! {
            biased;
            turns = self.turns.acquire(owner, turns) => turns,
            () = self.stall() => return Err(no_answer(self.timeout)),
        };
        let result = within(self.timeout, work).await;
        if !matches!(result, Err(Error::Unavailable(_))) {
            *lock(&self.last_answer) = Instant::now();
        }
        result
    }

    /// Waits until the database has answered nothing for the length of the timeout.
    async fn stall(&self) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + self.timeout).await;
            let last_answer = *lock(&self.last_answer);
            if last_answer <= since {
                return;
            }
            since = last_answer;
        }
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.map_err(|_| no_answer(limit))?
}

fn no_answer(time: Duration) -> Error {
    Error::Unavailable(format!("no answer in {} s", time.as_secs()))
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn a_queue_that_is_longer_than_the_timeout_is_no_outage() {
        let queue = WorkQueue::new(1, Duration::from_secs(3));
        let work = || async {
            sleep(Duration::from_millis(10)).await;
            Ok(())
        };
        let results = join_all((0..350).map(|_| queue.run("", 1, work()))).await;
        assert!(results.iter().all(Result::is_ok));
    }

    #[tokio::test]
    async fn a_queue_gives_up_together_on_a_database_that_hangs() {
        let queue = WorkQueue::new(1, Duration::from_millis(50));
        let tried = AtomicUsize::new(0);
        let work = || async {
            tried.fetch_add(1, Relaxed);
            pending::<Result<()>>().await
        };
        let results = join_all((0..100).map(|_| queue.run("", 1, work()))).await;
        assert!(results.iter().all(Result::is_err));
        assert!(tried.into_inner() < 10);
    }
}
