//! A semaphore that no owner can keep from the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedSemaphorePermit, Semaphore};

use crate::lock;

/// Owners that wait take turns, and one owner holds at most three quarters of the permits. So behind one busy owner
/// another does not wait at all, and behind several it waits for one request of each.
pub struct FairSemaphore {
    permits: Arc<Semaphore>,
    share: u32,
    owners: Mutex<HashMap<Box<str>, Weak<OwnerQueue>>>,
}

struct OwnerQueue {
    share: Arc<Semaphore>,
    /// Held by the owner's one request in the common queue.
    turnstile: AsyncMutex<()>,
}

/// Dropping it gives the permits back.
pub struct FairPermit {
    _permits: OwnedSemaphorePermit,
    _share: OwnedSemaphorePermit,
    _queue: Arc<OwnerQueue>,
}

impl FairSemaphore {
    /// A semaphore with at least one permit.
    pub fn new(permits: u32) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits as usize)),
            share: (permits * 3 / 4).max(1),
            owners: Mutex::default(),
        }
    }

    /// Waits for `count` permits, or for the owner's whole share if that is less.
    pub async fn acquire(&self, owner: &str, count: u32) -> FairPermit {
        const OPEN: &str = "it is never closed";
        let (queue, count) = (self.queue_of(owner), count.min(self.share));
        let share = queue.share.clone().acquire_many_owned(count).await;
        let turnstile = queue.turnstile.lock().await;
        let permits = self.permits.clone().acquire_many_owned(count).await;
        drop(turnstile);
        FairPermit {
            _permits: permits.expect(OPEN),
            _share: share.expect(OPEN),
            _queue: queue,
        }
    }

    fn queue_of(&self, owner: &str) -> Arc<OwnerQueue> {
        let mut owners = lock(&self.owners);
        if let Some(queue) = owners.get(owner).and_then(Weak::upgrade) {
            return queue;
        }
        owners.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(OwnerQueue {
            share: Arc::new(Semaphore::new(self.share as usize)),
            turnstile: AsyncMutex::new(()),
        });
        owners.insert(owner.into(), Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_owner_leaves_permits_for_another() {
        let semaphore = FairSemaphore::new(4);
        let take = |owner, count| semaphore.acquire(owner, count).now_or_never();
        let heavy = take("heavy", 1000).unwrap();
        assert!(take("heavy", 1).is_none());
        assert!(take("light", 1).is_some());
        drop(heavy);
        assert!(take("heavy", 1).is_some());
    }

    #[test]
    fn owners_that_wait_take_turns() {
        let semaphore = FairSemaphore::new(4);
        let owners = [["a"; 20].as_slice(), &["b"; 20], &["light"]].concat();
        let mut waiting = Vec::from_iter(
            owners
                .into_iter()
                .map(|owner| (owner, Box::pin(semaphore.acquire(owner, 1)))),
        );
        let (mut held, mut served) = (VecDeque::new(), Vec::new());
        while !waiting.is_empty() {
            waiting.retain_mut(|(owner, acquire)| {
                let Some(permit) = acquire.now_or_never() else {
                    return true;
                };
                held.push_back(permit);
                served.push(*owner);
                false
            });
            held.pop_front();
        }
        assert_eq!(served[..6], ["a", "a", "a", "b", "b", "light"]);
    }
}
