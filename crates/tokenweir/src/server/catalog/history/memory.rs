//! The spans that are remembered, within a limit on their bytes.
//!
//! Only a span without children is forgotten, the oldest first, so a conversation goes from its end and never loses a middle.
//! It is taken from the key that holds the most, so one key cannot push another's few conversations out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use super::digest::Digest;
use super::span::{IdSpan, SpanId};
use crate::server::http::Owner;

/// Of the answers to one and the same conversation, a request is compared with this many of the latest.
const MAX_CANDIDATES: usize = 4096;

pub(super) struct SpanMemory {
    max_bytes: usize,
    owners: Mutex<HashMap<Owner, OwnedSpans>>,
}

#[derive(Default)]
struct OwnedSpans {
    spans: HashMap<SpanId, HeldSpan>,
    /// The answers, by the digest of the conversation before them.
    answers: BTreeSet<(Digest, SpanId)>,
    /// The spans without children, by when they were added.
    leaves: BTreeMap<u64, SpanId>,
    added: u64,
    bytes: usize,
}

struct HeldSpan {
    span: Arc<IdSpan>,
    children: usize,
    added: u64,
}

impl SpanMemory {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            owners: Mutex::default(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.lock().values().map(|owned| owned.bytes).sum()
    }

    pub(super) fn get(&self, owner: &Owner, id: SpanId) -> Option<Arc<IdSpan>> {
        Some(self.lock().get(owner)?.spans.get(&id)?.span.clone())
    }

    /// The answers that were generated for a conversation, the latest first.
    pub(super) fn answers_to(&self, owner: &Owner, context: Digest) -> Vec<Arc<IdSpan>> {
        let owners = self.lock();
        let Some(owned) = owners.get(owner) else {
            return Vec::new();
        };
        let answers = owned
            .answers
            .range((context, SpanId(0))..=(context, SpanId(u128::MAX)));
        let latest = answers.rev().take(MAX_CANDIDATES);
        latest.map(|(_, id)| owned.spans[id].span.clone()).collect()
    }

    /// Remembers a span with all before it, unless they alone are over the limit.
    pub(super) fn insert(&self, owner: &Owner, span: &Arc<IdSpan>) {
        if span.end() * size_of::<u32>() > self.max_bytes {
            return;
        }
        let mut owners = self.lock();
        let owned = owners.entry(owner.clone()).or_default();
        let is_missing = |span: &&Arc<IdSpan>| !owned.spans.contains_key(&span.id);
        let missing = Vec::from_iter(span.ancestry().take_while(is_missing));
        missing.into_iter().rev().for_each(|span| owned.add(span));

        let mut bytes: usize = owners.values().map(|owned| owned.bytes).sum();
        while bytes > self.max_bytes {
            let largest = owners.values_mut().max_by_key(|owned| owned.bytes);
            bytes -= largest.expect("the bytes are someone's").forget_oldest();
        }
        // Keys come and go.
        owners.retain(|_, owned| !owned.spans.is_empty());
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Owner, OwnedSpans>> {
        self.owners.lock().expect("no holder panics")
    }
}

impl OwnedSpans {
    /// Adds a span whose parent is held.
    fn add(&mut self, span: &Arc<IdSpan>) {
        let mut span = span.clone();
        if let Some(parent) = span.parent.clone() {
            let held = self.spans.get_mut(&parent.id).expect("parents come first");
            held.children += 1;
            self.leaves.remove(&held.added);
            // Requests with the same prompt have each made a span of it, and only one is counted.
            if !Arc::ptr_eq(&held.span, &parent) {
                span = Arc::new(span.with_parent(held.span.clone()));
            }
        }
        self.added += 1;
        self.bytes += span.bytes();
        self.leaves.insert(self.added, span.id);
        let answer = span.answer.as_ref();
        self.answers
            .extend(answer.map(|answer| (answer.context, span.id)));
        let held = HeldSpan {
            span,
            children: 0,
            added: self.added,
        };
        self.spans.insert(held.span.id, held);
    }

    /// Gives the bytes that it frees.
    fn forget_oldest(&mut self) -> usize {
        let (_, id) = self.leaves.pop_first().expect("a tree has a leaf");
        let span = self.spans.remove(&id).expect("a leaf is held").span;
        if let Some(answer) = &span.answer {
            self.answers.remove(&(answer.context, id));
        }
        if let Some(parent) = &span.parent {
            let held = self.spans.get_mut(&parent.id).expect("a parent is held");
            held.children -= 1;
            if held.children == 0 {
                self.leaves.insert(held.added, parent.id);
            }
        }
        self.bytes -= span.bytes();
        span.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A chain of spans of 1,000 bytes each, numbered from `first`.
    fn chain(parent: Option<Arc<IdSpan>>, first: u128, count: u128) -> Arc<IdSpan> {
        let link = |parent, id| {
            Some(Arc::new(IdSpan::new(
                SpanId(id),
                parent,
                [0; 122].into(),
                None,
            )))
        };
        (first..first + count).fold(parent, link).unwrap()
    }

    fn held(memory: &SpanMemory, owner: &Owner) -> Vec<u128> {
        Vec::from_iter((0..100).filter(|&id| memory.get(owner, SpanId(id)).is_some()))
    }

    #[test]
    fn the_conversation_that_has_rested_longest_goes_first_and_from_its_end() {
        let (memory, owner) = (SpanMemory::new(6000), Owner::default());
        let first = chain(None, 10, 2);
        memory.insert(&owner, &first);
        memory.insert(&owner, &chain(None, 20, 3));
        memory.insert(&owner, &chain(Some(first), 12, 3));
        assert_eq!(held(&memory, &owner), [10, 11, 12, 13, 14, 20]);
        assert_eq!(memory.bytes(), 6000);
    }

    #[test]
    fn a_busy_key_leaves_a_quiet_one_its_conversation() {
        let (memory, [quiet, busy]) = (SpanMemory::new(6000), ["quiet", "busy"].map(Owner::named));
        memory.insert(&quiet, &chain(None, 0, 2));
        (1..10).for_each(|tens| memory.insert(&busy, &chain(None, tens * 10, 2)));
        assert_eq!(held(&memory, &quiet), [0, 1]);
        assert_eq!(held(&memory, &busy), [80, 81, 90, 91]);
    }

    #[test]
    fn equal_prompts_are_held_once() {
        let (memory, owner) = (SpanMemory::new(6000), Owner::default());
        for answer in [1, 2] {
            memory.insert(&owner, &chain(Some(chain(None, 0, 1)), answer, 1));
        }
        let prompt = |id| {
            memory
                .get(&owner, SpanId(id))
                .unwrap()
                .parent
                .clone()
                .unwrap()
        };
        assert!(Arc::ptr_eq(&prompt(1), &prompt(2)));
        assert_eq!(memory.bytes(), 3000);
    }

    #[test]
    fn a_long_chain_is_dropped_without_recursion() {
        assert_eq!(chain(None, 0, 50_000).end(), 50_000 * 122);
    }
}
