//! Shares a loop with helper threads, without ever depending on them.
//!
//! A token takes over a hundred short loops. A pool that spins or yields at the end of each is slower on a busy machine
//! than one thread. Here the caller works through the items, helpers join in if they get a core, and all waits sleep.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError, RwLock};
use std::thread::{self, Thread};

/// The loops are too short to be worth waking more.
const MAX_THREADS: usize = 16;

type Work<'a> = &'a (dyn Fn() + Sync);

/// The loop that wants help. Helpers hold the read lock while they are in it.
static OFFER: RwLock<Option<Work<'static>>> = RwLock::new(None);

static HELPERS: LazyLock<Vec<Thread>> = LazyLock::new(|| {
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS);
    let spawn = |index| {
        thread::Builder::new()
            .name(format!("embedded-{index}"))
            .spawn(help)
    };
    (1..threads)
        .flat_map(spawn)
        .map(|helper| helper.thread().clone())
        .collect()
});

fn help() {
    loop {
        thread::park();
        let offer = OFFER.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(work) = *offer {
            work();
        }
    }
}

/// Calls `task` on every item, in any order and on any thread.
pub(super) fn for_each<I: ExactSizeIterator + Send>(items: I, task: impl Fn(I::Item) + Sync) {
    let unfinished = AtomicUsize::new(items.len());
    let items = Mutex::new(items);
    let next = || items.lock().ok()?.next();
    run_with_help(&|| {
        while let Some(item) = next() {
            task(item);
            unfinished.fetch_sub(1, Ordering::Relaxed);
        }
    });
    assert_eq!(unfinished.into_inner(), 0, "a helper thread panicked");
}

fn run_with_help(work: Work<'_>) {
    struct Withdrawal;

    impl Drop for Withdrawal {
        fn drop(&mut self) {
            set_offer(None);
        }
    }

    let _withdrawal = Withdrawal;
    // SAFETY: before this function returns or unwinds, the withdrawal takes the write lock, which waits for every
    // helper that is in `work`, and leaves nothing for later ones to find.
    set_offer(Some(unsafe {
        std::mem::transmute::<Work<'_>, Work<'static>>(work)
    }));
    HELPERS.iter().for_each(Thread::unpark);
    work();
}

fn set_offer(work: Option<Work<'static>>) {
    *OFFER.write().unwrap_or_else(PoisonError::into_inner) = work;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_visited_once_though_callers_compete() {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut visits = [0; 500];
                    (0..200).for_each(|_| for_each(visits.iter_mut(), |visits| *visits += 1));
                    assert_eq!(visits, [200; 500]);
                });
            }
        });
    }
}
