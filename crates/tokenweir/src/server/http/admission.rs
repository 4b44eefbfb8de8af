//! How much work the server takes on: open requests, their bodies, and the CPU that long ones need.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::available_parallelism;
use std::time::Duration;

use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_store::{FairPermit, FairSemaphore};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::access::{Access, Owner};
use super::config::Limits;
use super::error::shutting_down;
use super::memory::{InputMemory, MemoryShare};
use super::sockets::SocketBudget;

/// Input up to this size is read, rendered and tokenized within about a millisecond, and needs no turn.
pub(super) const SHORT_INPUT_BYTES: usize = 4096;
/// Input beyond this size has turns of its own, so that an ordinary request never waits for it.
const LONG_INPUT_BYTES: usize = 512 << 10;
/// The bodies of the requests that have not reached an engine yet may add up to this many of the largest.
const LARGEST_BODIES_AT_ONCE: usize = 32;

pub(crate) struct Admission {
    access: RwLock<Arc<Access>>,
    is_leaving: AtomicBool,
    is_closed: AtomicBool,
    max_open: u32,
    places: Arc<Semaphore>,
    pub(super) body_timeout: Duration,
    pub(super) max_body_bytes: usize,
    pub(super) memory: Arc<InputMemory>,
    /// For what WebSockets keep between requests. It is apart, so that idle ones get no request refused.
    pub(super) socket_memory: Arc<InputMemory>,
    pub(super) socket_lifetime: Duration,
    /// For the requests that are parsed and have no prompt yet. Parsed JSON can take a hundred times its size.
    long_turns: FairSemaphore,
    huge_turns: FairSemaphore,
}

impl Admission {
    pub(crate) fn new(limits: &Limits, sockets: SocketBudget, access: Access) -> Self {
        let max_body_bytes = limits.max_body_bytes as usize;
        let max_bytes_at_once = max_body_bytes.max(32 << 20) * LARGEST_BODIES_AT_ONCE;
        let turns = 2 * available_parallelism().map_or(1, NonZero::get) as u32;
        Self {
            access: RwLock::new(access.into()),
            is_leaving: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            max_open: sockets.requests,
            places: Arc::new(Semaphore::new(sockets.requests as usize)),
            body_timeout: limits.client_timeout,
            max_body_bytes,
            memory: Arc::new(InputMemory::new(max_bytes_at_once)),
            socket_memory: Arc::new(InputMemory::new(max_bytes_at_once)),
            socket_lifetime: limits.websocket_lifetime,
            long_turns: FairSemaphore::new(turns),
            huge_turns: FairSemaphore::new(turns),
        }
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        let access = self.access.read().unwrap_or_else(PoisonError::into_inner);
        access.clone()
    }

    pub(crate) fn set_access(&self, access: Access) {
        *self.access.write().unwrap_or_else(PoisonError::into_inner) = access.into();
    }

    /// Does work whose time grows with its input. If that is long, the thread's connections move to another meanwhile.
    pub(crate) async fn compute<T>(
        &self,
        owner: &Owner,
        input_bytes: usize,
        work: impl FnOnce() -> T,
    ) -> T {
        match self.take_turn(owner, input_bytes).await {
            Some(_turn) => block_in_place(work),
            None => work(),
        }
    }

    /// Takes the memory for stored JSON that is on its way to a client.
    pub(crate) fn hold(&self, owner: &Owner, bytes: usize) -> Result<MemoryShare, ApiError> {
        let mut share = self.memory.empty_share(owner);
        share.grow(bytes)?;
        Ok(share)
    }

    pub(super) async fn take_turn(&self, owner: &Owner, input_bytes: usize) -> Option<FairPermit> {
        if input_bytes <= SHORT_INPUT_BYTES {
            return None;
        }
        let turns = if input_bytes <= LONG_INPUT_BYTES {
            &self.long_turns
        } else {
            &self.huge_turns
        };
        Some(turns.acquire(owner.id(), 1).await)
    }

    pub(crate) fn open_requests(&self) -> usize {
        self.max_open as usize - self.places.available_permits()
    }

    /// Tells load balancers and clients to go elsewhere, and still takes their requests.
    pub(super) fn announce_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Refuses all further requests.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Waits until no request is open. Waiting for all the places would take them, and so count them as open.
    pub(super) async fn idle(&self) {
        while self.open_requests() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub(super) fn take_place(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        if self.is_closed.load(Relaxed) {
            return Err(shutting_down());
        }
        self.places.clone().try_acquire_owned().map_err(|_| {
            ApiError::new(
                ErrorKind::RateLimited,
                format!("over the limit of {} open requests", self.max_open),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use clap::{Args, Command, FromArgMatches};
    use futures_util::FutureExt;

    use super::*;
    use crate::server::http::AccessConfig;

    #[test]
    fn a_queue_of_huge_prompts_holds_up_neither_another_key_nor_an_ordinary_request() {
        let defaults = Limits::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        let limits = Limits::from_arg_matches(&defaults).unwrap();
        let defaults = AccessConfig::augment_args(Command::new("serve")).get_matches_from([""]);
        let access = AccessConfig::from_arg_matches(&defaults).unwrap();
        let access = Access::new(&access, &[], [127, 0, 0, 1].into(), None);
        let admission = Admission::new(&limits, SocketBudget::within(1024, 10), access);
        let (heavy, light) = (Owner::named("heavy"), Owner::named("light"));
        let take = |owner, bytes| admission.take_turn(owner, bytes).now_or_never();
        let _all_it_can_get = Vec::from_iter(iter::from_fn(|| take(&heavy, 8 << 20)));
        assert!(take(&heavy, 6000).is_some());
        assert!(take(&light, 8 << 20).is_some());
    }
}
