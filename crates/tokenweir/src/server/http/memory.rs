//! The memory for input that has no prompt yet: bodies, and what they name in the store. Stored JSON on its way to a client
//! counts too, and so do images for as long as their answer runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokenweir_api::{ApiError, ErrorKind};
use tokio::time::sleep;

use super::access::Owner;

const PURGE_INTERVAL: Duration = Duration::from_secs(1);

/// From this size on, input is worth the page faults that follow a purge.
const BULKY_INPUT_BYTES: usize = 8 << 20;

/// A key may hold three quarters of what the other keys leave, so there is always some for the next.
pub(super) struct InputMemory {
    capacity: usize,
    held: Mutex<HeldBytes>,
}

#[derive(Default)]
struct HeldBytes {
    in_all: usize,
    by_owner: HashMap<Owner, usize>,
}

/// One request's part of the memory, which comes back when this is dropped.
pub(crate) struct MemoryShare {
    memory: Arc<InputMemory>,
    owner: Owner,
    bytes: usize,
}

impl InputMemory {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            held: Mutex::default(),
        }
    }

    pub(super) fn empty_share(self: &Arc<Self>, owner: &Owner) -> MemoryShare {
        MemoryShare {
            memory: self.clone(),
            owner: owner.clone(),
            bytes: 0,
        }
    }

    fn held(&self) -> MutexGuard<'_, HeldBytes> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MemoryShare {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn grow(&mut self, bytes: usize) -> Result<(), ApiError> {
        let HeldBytes { in_all, by_owner } = &mut *self.memory.held();
        let own = by_owner.entry(self.owner.clone()).or_default();
        let of_others = *in_all - *own;
        let limit = (self.memory.capacity - of_others) / 4 * 3;
        if *own + bytes > limit {
            let problem = format!(
                "over the limit of {limit} bytes in all bodies and stored conversations that are being read, and the images of open requests"
            );
            return Err(ApiError::new(ErrorKind::RateLimited, problem));
        }
        *own += bytes;
        *in_all += bytes;
        self.bytes += bytes;
        Ok(())
    }

    /// Moves up to so many bytes to a share of their own.
    pub(crate) fn split_off(&mut self, bytes: usize) -> Self {
        let mut part = self.memory.empty_share(&self.owner);
        part.bytes = bytes.min(self.bytes);
        self.bytes -= part.bytes;
        part
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        let HeldBytes { in_all, by_owner } = &mut *self.memory.held();
        *in_all -= self.bytes;
        if let Some(own) = by_owner.get_mut(&self.owner) {
            *own -= self.bytes;
            if *own == 0 {
                by_owner.remove(&self.owner);
            }
        }
    }
}

/// The allocator returns freed memory to the system only while it is being called, which an idle server does not do.
pub(crate) async fn return_freed_memory() {
    loop {
        sleep(PURGE_INTERVAL).await;
        mimalloc::collect(false);
    }
}

/// Each step frees the form that the input had before it, and the allocator would keep them all for a second.
pub(super) fn return_memory_before_step(input_bytes: usize) {
    if input_bytes >= BULKY_INPUT_BYTES {
        mimalloc::collect(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_take_all_they_can_leave_some_for_the_next() {
        let memory = Arc::new(InputMemory::new(1600));
        let mut shares = ["a", "b", "c"].map(|owner| memory.empty_share(&Owner::named(owner)));
        for share in &mut shares {
            while share.grow(25).is_ok() {}
        }
        assert_eq!(shares.each_ref().map(MemoryShare::bytes), [1200, 300, 75]);
        assert_eq!(shares[0].grow(1).unwrap_err().status(), 429);

        let kept = shares[0].split_off(200);
        drop(shares);
        let mut again = memory.empty_share(&kept.owner);
        assert!(again.grow(1001).is_err() && again.grow(1000).is_ok());
        drop((kept, again));
        assert!(memory.held().by_owner.is_empty());
    }
}
