//! The ids of the sections of recent prompts, so that an agent's next turn has only its new part tokenized.

use std::sync::Arc;

use ahash::RandomState;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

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
        Section {
            owner: &self.owner,
            text: &self.text,
            has_breaks: self.has_breaks,
        }
    }
}

#[derive(Clone)]
struct Footprint;

impl Weighter<u64, Arc<Entry>> for Footprint {
    fn weight(&self, _hash: &u64, entry: &Arc<Entry>) -> u64 {
        (ENTRY_OVERHEAD + entry.owner.len() + entry.text.len() + size_of_val(&*entry.ids)) as u64
    }
}

pub(crate) struct IdCache {
    hasher: RandomState,
    /// By the hash of their section, so that a long text is hashed once.
    entries: Cache<u64, Arc<Entry>, Footprint>,
}

impl IdCache {
    pub(crate) fn new(max_bytes: u64) -> Self {
        // Half is for what has been sent only once, which must last until its conversation's next turn.
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .hot_allocation(0.5)
            .shards(1)
            .build();
        let options = options.expect("it has a capacity");
        let entries =
            Cache::with_options(options, Footprint, Default::default(), Default::default());
        Self {
            hasher: RandomState::new(),
            entries,
        }
    }

    /// Appends a section's ids, which `encode` appends if they are not known.
    pub(crate) fn extend(
        &self,
        ids: &mut Vec<u32>,
        section: Section,
        encode: impl FnOnce(&mut Vec<u32>) -> Result<(), PromptError>,
    ) -> Result<(), PromptError> {
        let hash = self.hasher.hash_one(section);
        if let Some(entry) = self
            .entries
            .get(&hash)
            .filter(|entry| entry.section() == section)
        {
            ids.extend_from_slice(&entry.ids);
            return Ok(());
        }
        let start = ids.len();
        encode(ids)?;
        let Section {
            owner,
            text,
            has_breaks,
        } = section;
        let entry = Entry {
            owner: owner.into(),
            text: text.into(),
            has_breaks,
            ids: ids[start..].into(),
        };
        self.entries.insert(hash, Arc::new(entry));
        Ok(())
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
        cache
            .extend(
                &mut ids,
                Section {
                    owner,
                    text,
                    has_breaks: false,
                },
                encode,
            )
            .unwrap();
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
        for text in (0..100).map(|number| number.to_string()) {
            assert!(misses(&cache, "", &text) && !misses(&cache, "", &text));
            assert!(!misses(&cache, "", "in use"));
        }
        assert!(misses(&cache, "", "once"));
    }

    #[test]
    fn a_full_cache_keeps_new_entries_until_their_next_turn() {
        let cache = IdCache::new(100 * 256);
        let old = (0..1000).flat_map(|number| [number; 2]);
        assert_eq!(
            old.filter(|number| misses(&cache, "old", &number.to_string()))
                .count(),
            1000
        );
        let turn = || {
            (0..40)
                .filter(|number| misses(&cache, "new", &number.to_string()))
                .count()
        };
        assert_eq!((turn(), turn()), (40, 0));
    }

    #[test]
    fn a_section_larger_than_the_cache_is_not_kept() {
        let (cache, text) = (IdCache::new(4096), "x".repeat(4096));
        assert!(misses(&cache, "", &text) && misses(&cache, "", &text));
    }
}
