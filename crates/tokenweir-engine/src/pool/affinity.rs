//! Remembers which worker has seen which prefix.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Request;

/// The table has 2 to this power slots, of 8 bytes.
const SLOT_BITS: u32 = 18;

/// A prompt's last tokens, such as a reasoning opener, are often not in the next turn's prompt.
const UNSTABLE_TAIL: usize = 4;

/// A shorter prompt is too likely to be the start of strangers' prompts.
const MIN_CONVERSATION: usize = 4;

/// A shorter start is not worth sharing.
const MIN_SHARED_START: usize = 128;

/// Which worker has a prompt's prefix, by the id of its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PrefixMatch {
    /// The prompt continues one that this worker had.
    Conversation(u16),
    /// The prompt starts like one that this worker had, as many conversations with one system prompt do.
    SharedStart(u16),
}

/// A table from hashes of prefixes to workers, in which a new entry overwrites whatever was in its slot.
///
/// A slot holds a worker in its low 16 bits, whether the prefix is a whole prompt in the next, and the hash above.
pub(super) struct Affinity {
    /// A pool of one worker never needs it.
    slots: LazyLock<Box<[AtomicU64]>>,
}

/// The entries that a prompt leaves in the table: its whole, and its starts at each power of two.
pub(super) struct Fingerprint(Vec<(usize, u64)>);

const WORKER: u64 = 0xffff;
const IS_WHOLE: u64 = 1 << 16;
const HASH: u64 = !(WORKER | IS_WHOLE);

impl Affinity {
    pub(super) fn new() -> Self {
        Self {
            slots: LazyLock::new(|| (0..1 << SLOT_BITS).map(|_| AtomicU64::new(0)).collect()),
        }
    }

    /// The best match for a prompt, and what to `remember` of it.
    pub(super) fn find(&self, prompt: &[u32]) -> (Option<PrefixMatch>, Fingerprint) {
        let slots = &**self.slots;
        let stable = &prompt[..prompt.len().saturating_sub(UNSTABLE_TAIL)];
        let (mut conversation, mut shared_start, mut entries) = (None, None, Vec::new());
        let mut hash = 1;
        for (length, &id) in (1..).zip(stable) {
            hash = extend(hash, id);
            let slot = (hash >> (u64::BITS - SLOT_BITS)) as usize;
            let entry = slots[slot].load(Relaxed);
            if entry & !WORKER == hash & HASH | IS_WHOLE {
                conversation = Some(entry as u16);
            } else if entry & !WORKER == hash & HASH {
                shared_start = Some(entry as u16);
            }
            if length == stable.len() && length >= MIN_CONVERSATION {
                entries.push((slot, hash & HASH | IS_WHOLE));
            } else if length >= MIN_SHARED_START && length.is_power_of_two() {
                entries.push((slot, hash & HASH));
            }
        }
        (
            conversation
                .map(PrefixMatch::Conversation)
                .or(shared_start.map(PrefixMatch::SharedStart)),
            Fingerprint(entries),
        )
    }

    pub(super) fn remember(&self, fingerprint: Fingerprint, worker: u16) {
        for (slot, entry) in fingerprint.0 {
            self.slots[slot].store(entry | u64::from(worker), Relaxed);
        }
    }
}

/// The prompt as far as a prefix cache can tell it from others. All images have one placeholder, so each gets a part of
/// its digest there.
pub(super) fn cached_as(request: &Request) -> Cow<'_, [u32]> {
    let mut ids = Cow::from(&*request.prompt);
    for placed in &request.images {
        let [a, b, c, d, ..] = *placed.image.digest();
        if let Some(id) = ids.to_mut().get_mut(placed.placeholder.start) {
            *id = u32::from_le_bytes([a, b, c, d]);
        }
    }
    ids
}

/// A collision costs no more than a cache miss, so the hash only has to be quick.
fn extend(hash: u64, id: u32) -> u64 {
    (hash.rotate_left(23) ^ u64::from(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seen: &[(&[u32], u16)], prompt: &[u32]) -> Option<PrefixMatch> {
        let affinity = Affinity::new();
        for &(prompt, worker) in seen {
            affinity.remember(affinity.find(prompt).1, worker);
        }
        affinity.find(prompt).0
    }

    #[test]
    fn a_conversation_is_told_from_one_that_only_starts_alike() {
        let system: Vec<u32> = (1000..1300).collect();
        let turn = |rest: &[u32]| [&system, rest].concat();
        let (a, b) = (turn(&[1, 90, 91, 92, 93]), turn(&[2, 90, 91, 92, 93]));
        let seen = [(&a[..], 7), (&b[..], 8)];
        assert_eq!(after(&seen, &a), Some(PrefixMatch::Conversation(7)));
        assert_eq!(
            after(&seen, &turn(&[1, 90, 5, 6, 7, 90, 91, 92, 93])),
            Some(PrefixMatch::Conversation(7))
        );
        assert_eq!(
            after(&seen, &turn(&[3, 90, 91, 92, 93])),
            Some(PrefixMatch::SharedStart(8))
        );
        assert_eq!(after(&seen, &system[..100]), None);
        assert_eq!(after(&seen, &a[1..]), None);
    }

    #[test]
    fn the_latest_turn_decides() {
        let ids: Vec<u32> = (0..90).collect();
        assert_eq!(
            after(&[(&ids[..30], 1), (&ids[..60], 2)], &ids),
            Some(PrefixMatch::Conversation(2))
        );
    }
}
