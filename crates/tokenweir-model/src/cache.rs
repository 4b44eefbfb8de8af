//! The ids of the sections of recent prompts, so that an agent's next turn has only its new part tokenized.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    model: u64,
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

/// Memory for the ids of recent prompts, which several models can share; see
/// [`LoadOptions::prompt_cache`](crate::LoadOptions::prompt_cache). A clone is the same cache.
#[derive(Clone)]
pub struct PromptCache(Arc<Entries>);

/// By the hash of their section, so that a long text is hashed once.
type Entries = Cache<u64, Arc<Entry>, Footprint>;

impl PromptCache {
    /// An empty cache, which will take no more than this.
    pub fn new(max_bytes: u64) -> Self {
        // Half is for what has been sent only once, which must last until its conversation's next turn.
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .hot_allocation(0.5)
            .shards(1)
            .build();
        let options = options.expect("it has a capacity");
        let entries =
            Cache::with_options(options, Footprint, Default::default(), Default::default());
        Self(Arc::new(entries))
    }
}

impl fmt::Debug for PromptCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PromptCache({} bytes)", self.0.weight())
    }
}

/// One model's part of a [`PromptCache`].
pub(crate) struct IdCache {
    model: u64,
    /// Each model has its own, so the same text has an entry for each.
    hasher: RandomState,
    entries: Arc<Entries>,
}

impl Drop for IdCache {
    fn drop(&mut self) {
        self.entries.retain(|_, entry| entry.model != self.model);
    }
}

impl IdCache {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self::within(&PromptCache::new(max_bytes))
    }

    pub(crate) fn within(cache: &PromptCache) -> Self {
        static MODELS: AtomicU64 = AtomicU64::new(0);
        Self {
            model: MODELS.fetch_add(1, Relaxed),
            hasher: RandomState::new(),
            entries: cache.0.clone(),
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
            .filter(|entry| entry.model == self.model && entry.section() == section)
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
            model: self.model,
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
    fn models_share_the_room_and_no_entry() {
        let shared = PromptCache::new(1 << 16);
        let [first, second] = [(); 2].map(|()| IdCache::within(&shared));
        assert!(misses(&first, "", "text") && misses(&second, "", "text"));
        assert!(!misses(&first, "", "text") && !misses(&second, "", "text"));
        for text in (0..1000).map(|number| number.to_string()) {
            assert!(misses(&first, "", &text) && misses(&second, "", &text));
        }
        assert!((1 << 15..=1 << 16).contains(&shared.0.weight()));
        drop(first);
        assert!(!misses(&second, "", "text"));
        drop(second);
        assert_eq!(shared.0.weight(), 0);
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
