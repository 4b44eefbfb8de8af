//! The ids of the sections of recent prompts, so that an agent's next turn has only its new part tokenized.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ahash::RandomState;

use crate::PromptError;

/// What an entry takes beyond its owner, text and ids.
const ENTRY_OVERHEAD: usize = 192;

/// A section of a prompt, as one owner sent it. Nobody gets another's entry, so none can time another's prompts.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) struct Section<'a> {
    pub(crate) owner: &'a str,
    pub(crate) text: &'a str,
    pub(crate) has_breaks: bool,
}

struct Entry {
    owner: Box<str>,
    text: Box<str>,
    has_breaks: bool,
    ids: Box<[u32]>,
}

impl Entry {
    fn section(&self) -> Section<'_> {
        Section { owner: &self.owner, text: &self.text, has_breaks: self.has_breaks }
    }
}

/// A bounded cache. When the newer half is full, the older is dropped; an entry that is used moves to the newer.
pub(crate) struct IdCache {
    half_bytes: usize,
    /// Sections are hashed outside the lock, and the maps are keyed by that hash.
    hasher: RandomState,
    halves: Mutex<Halves>,
}

#[derive(Default)]
struct Halves {
    newer: HashMap<u64, Arc<Entry>>,
    newer_bytes: usize,
    older: HashMap<u64, Arc<Entry>>,
}

impl IdCache {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { half_bytes: max_bytes / 2, hasher: RandomState::new(), halves: Mutex::default() }
    }

    /// Appends a section's ids, which `encode` appends if they are not known.
    pub(crate) fn extend(
        &self,
        ids: &mut Vec<u32>,
        section: Section,
        encode: impl FnOnce(&mut Vec<u32>) -> Result<(), PromptError>,
    ) -> Result<(), PromptError> {
        let hash = self.hasher.hash_one(section);
        if let Some(entry) = self.get(hash).filter(|entry| entry.section() == section) {
            ids.extend_from_slice(&entry.ids);
            return Ok(());
        }
        let start = ids.len();
        encode(ids)?;
        let Section { owner, text, has_breaks } = section;
        let entry = Entry { owner: owner.into(), text: text.into(), has_breaks, ids: ids[start..].into() };
        self.lock().insert(hash, Arc::new(entry), self.half_bytes);
        Ok(())
    }

    fn get(&self, hash: u64) -> Option<Arc<Entry>> {
        let mut halves = self.lock();
        if let Some(entry) = halves.newer.get(&hash) {
            return Some(entry.clone());
        }
        let entry = halves.older.remove(&hash)?;
        halves.insert(hash, entry.clone(), self.half_bytes);
        Some(entry)
    }

    fn lock(&self) -> MutexGuard<'_, Halves> {
        self.halves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Halves {
    fn insert(&mut self, hash: u64, entry: Arc<Entry>, max_bytes: usize) {
        let bytes = ENTRY_OVERHEAD + entry.owner.len() + entry.text.len() + size_of_val(&*entry.ids);
        if bytes > max_bytes {
            return;
        }
        if self.newer_bytes + bytes > max_bytes {
            self.older = mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += bytes;
        self.newer.insert(hash, entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a section, and says whether it had to be encoded.
    fn misses(cache: &IdCache, owner: &str, text: &str) -> bool {
        let (mut ids, mut missed) = (vec![0], false);
        let encode = |ids: &mut Vec<u32>| {
            missed = true;
            ids.extend(text.bytes().map(u32::from));
            Ok(())
        };
        cache.extend(&mut ids, Section { owner, text, has_breaks: false }, encode).unwrap();
        assert!(ids[1..].iter().copied().eq(text.bytes().map(u32::from)));
        missed
    }

    #[test]
    fn an_owner_gets_only_its_own_entries() {
        let cache = IdCache::new(1 << 20);
        assert!(misses(&cache, "ada", "secret"));
        assert!(!misses(&cache, "ada", "secret"));
        assert!(misses(&cache, "eve", "secret"));
    }

    #[test]
    fn entries_in_use_stay_and_others_go() {
        let cache = IdCache::new(4096);
        assert!(misses(&cache, "", "in use") && misses(&cache, "", "once"));
        for number in 0..100 {
            assert!(misses(&cache, "", &number.to_string()));
            assert!(!misses(&cache, "", "in use"));
        }
        assert!(misses(&cache, "", "once"));
    }

    #[test]
    fn a_section_larger_than_the_cache_is_not_kept() {
        let (cache, text) = (IdCache::new(4096), "x".repeat(4096));
        assert!(misses(&cache, "", &text) && misses(&cache, "", &text));
    }
}
