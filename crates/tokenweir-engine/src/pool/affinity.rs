//! Which worker has a prompt's prefix: by what this pool remembers, or by a hash that all pools agree on.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{ConversationPlace, EngineAddress, Request};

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

    /// Whether this pool had the conversation's last turn. If another had, what it remembers may be out of date.
    pub(super) fn had_last_turn(&self, place: ConversationPlace) -> bool {
        let had = |answers| {
            let (slot, entry) = place_entry(place.key, answers);
            self.slots[slot].load(Relaxed) == entry
        };
        // A turn may be asked for again.
        had(place.answers) || place.answers.checked_sub(1).is_some_and(had)
    }

    pub(super) fn remember_turn(&self, place: ConversationPlace) {
        let (slot, entry) = place_entry(place.key, place.answers);
        self.slots[slot].store(entry, Relaxed);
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

fn place_entry(key: u64, answers: u32) -> (usize, u64) {
    let hash = mix(extend(key, answers));
    ((hash >> (u64::BITS - SLOT_BITS)) as usize, hash)
}

/// How much a conversation prefers a worker. Each goes to the highest, so a worker that comes or goes moves only its own
/// share: rendezvous hashing. Replicas of different releases must agree on it.
pub(super) fn preference(conversation_key: u64, address_hash: u64) -> u64 {
    mix(conversation_key ^ address_hash)
}

pub(super) fn address_hash(address: &EngineAddress) -> u64 {
    mix(address.to_string().bytes().map(u32::from).fold(1, extend))
}

/// The finalizer of SplitMix64: each bit of the result depends on all that came in.
fn mix(hash: u64) -> u64 {
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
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
    fn conversations_are_shared_out_evenly_and_a_new_worker_takes_only_its_share() {
        let address = |n| format!("vllm=http://10.0.0.{n}:8000").parse().unwrap();
        let workers = Vec::from_iter((0..5).map(|n| address_hash(&address(n))));
        let home = |key, count| {
            (0..count)
                .max_by_key(|&n: &usize| preference(key, workers[n]))
                .unwrap()
        };
        let mut shares = [0; 5];
        for key in 0..10_000 {
            shares[home(key, 5)] += 1;
            assert!([home(key, 4), 4].contains(&home(key, 5)));
        }
        assert!(
            shares.iter().all(|share| (1850..2150).contains(share)),
            "{shares:?}"
        );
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
