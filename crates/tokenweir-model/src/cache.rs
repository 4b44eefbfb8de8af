//! What recent prompts were made of, so that an agent's next turn has only its new part tokenized, and no tool converted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ahash::RandomState;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use crate::PromptError;

/// What an entry takes beyond its owner, text and ids.
const ENTRY_OVERHEAD: usize = 192;
/// A tool's value and its dump take about this many times its JSON, and this much for each of its keys and items.
const TOOL_COPIES: usize = 3;
const TOOL_MEMBER_BYTES: usize = 96;

/// What an entry is made from. Nobody gets another owner's entry, so none can time another's prompts.
#[derive(Clone, Copy, Hash, PartialEq)]
struct EntrySource<'a> {
    model: u64,
    owner: &'a str,
    kind: TextKind,
    text: &'a [u8],
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum TextKind {
    Section { has_breaks: bool },
    ToolJson { is_guarded: bool },
}

struct Entry {
    model: u64,
    owner: Arc<str>,
    kind: TextKind,
    text: Box<[u8]>,
    made: MadeOfText,
}

enum MadeOfText {
    Ids(Box<[u32]>),
    Tool(GuardedTool),
}

/// A tool that has passed the guard.
#[derive(Clone)]
pub(crate) struct GuardedTool {
    pub(crate) value: minijinja::Value,
    pub(crate) has_breaks: bool,
}

impl Entry {
    fn source(&self) -> EntrySource<'_> {
        EntrySource {
            model: self.model,
            owner: &self.owner,
            kind: self.kind,
            text: &self.text,
        }
    }
}

#[derive(Clone)]
struct Footprint;

impl Weighter<u64, Arc<Entry>> for Footprint {
    fn weight(&self, _hash: &u64, entry: &Arc<Entry>) -> u64 {
        let made = match &entry.made {
            MadeOfText::Ids(ids) => size_of_val(&**ids),
            MadeOfText::Tool(_) => {
                let members = memchr::memchr3_iter(b'[', b'{', b',', &entry.text).count();
                TOOL_COPIES * entry.text.len() + TOOL_MEMBER_BYTES * members
            }
        };
        (ENTRY_OVERHEAD + entry.owner.len() + entry.text.len() + made) as u64
    }
}

/// Memory for the ids of recent prompts, which several models can share; see
/// [`LoadOptions::prompt_cache`](crate::LoadOptions::prompt_cache). A clone is the same cache.
#[derive(Clone)]
pub struct PromptCache(Arc<Entries>);

/// By the hash of their source, so that a long text is hashed once.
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
pub(crate) struct ModelCache {
    model: u64,
    hasher: RandomState,
    entries: Arc<Entries>,
}

impl Drop for ModelCache {
    fn drop(&mut self) {
        self.entries.retain(|_, entry| entry.model != self.model);
    }
}

impl ModelCache {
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

    pub(crate) fn of_owner(&self, owner: &str) -> OwnerCache {
        OwnerCache {
            model: self.model,
            owner: owner.into(),
            hasher: self.hasher.clone(),
            entries: self.entries.clone(),
        }
    }
}

/// One owner's part of a [`ModelCache`].
#[derive(Clone)]
pub(crate) struct OwnerCache {
    model: u64,
    owner: Arc<str>,
    hasher: RandomState,
    entries: Arc<Entries>,
}

impl OwnerCache {
    /// Appends the ids of a prompt's section, which `encode` appends if they are not known.
    pub(crate) fn extend(
        &self,
        ids: &mut Vec<u32>,
        section: &str,
        has_breaks: bool,
        encode: impl FnOnce(&mut Vec<u32>) -> Result<(), PromptError>,
    ) -> Result<(), PromptError> {
        let source = self.source(TextKind::Section { has_breaks }, section.as_bytes());
        if let Some(MadeOfText::Ids(known)) = self.get(source).as_ref().map(|entry| &entry.made) {
            ids.extend_from_slice(known);
            return Ok(());
        }
        let start = ids.len();
        encode(ids)?;
        self.insert(source, MadeOfText::Ids(ids[start..].into()));
        Ok(())
    }

    /// A tool's value, which `convert` makes if it is not known.
    pub(crate) fn tool(
        &self,
        tool: &serde_json::Value,
        is_guarded: bool,
        convert: impl FnOnce() -> GuardedTool,
    ) -> GuardedTool {
        let mut json = Vec::with_capacity(1024);
        serde_json::to_writer(&mut json, tool).expect("it is JSON");
        let source = self.source(TextKind::ToolJson { is_guarded }, &json);
        if let Some(MadeOfText::Tool(known)) = self.get(source).as_ref().map(|entry| &entry.made) {
            return known.clone();
        }
        let converted = convert();
        self.insert(source, MadeOfText::Tool(converted.clone()));
        converted
    }

    fn source<'a>(&'a self, kind: TextKind, text: &'a [u8]) -> EntrySource<'a> {
        EntrySource {
            model: self.model,
            owner: &self.owner,
            kind,
            text,
        }
    }

    fn get(&self, source: EntrySource<'_>) -> Option<Arc<Entry>> {
        let entry = self.entries.get(&self.hasher.hash_one(source))?;
        (entry.source() == source).then_some(entry)
    }

    fn insert(&self, source: EntrySource<'_>, made: MadeOfText) {
        let entry = Entry {
            model: self.model,
            owner: self.owner.clone(),
            kind: source.kind,
            text: source.text.into(),
            made,
        };
        let hash = self.hasher.hash_one(source);
        self.entries.insert(hash, Arc::new(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a section, and says whether it had to be encoded.
    fn misses(cache: &ModelCache, owner: &str, text: &str) -> bool {
        let (mut ids, mut missed) = (vec![0], false);
        let encode = |ids: &mut Vec<u32>| {
            missed = true;
            ids.extend(text.bytes().map(u32::from));
            Ok(())
        };
        let cache = cache.of_owner(owner);
        cache.extend(&mut ids, text, false, encode).unwrap();
        assert!(ids[1..].iter().copied().eq(text.bytes().map(u32::from)));
        missed
    }

    #[test]
    fn a_tool_is_converted_once_for_each_owner_and_spelling() {
        let cache = ModelCache::new(1 << 20);
        let is_converted = |owner, tool: &str| {
            let mut is_converted = false;
            let convert = || {
                is_converted = true;
                GuardedTool {
                    value: tool.into(),
                    has_breaks: false,
                }
            };
            let parsed = serde_json::from_str(tool).unwrap();
            let known = cache.of_owner(owner).tool(&parsed, true, convert);
            assert_eq!(known.value.as_str(), Some(tool));
            is_converted
        };
        for tool in [r#"{"a":0,"b":1}"#, r#"{"b":1,"a":0}"#, r#"{"a":0.0,"b":1}"#] {
            assert!(is_converted("ada", tool) && !is_converted("ada", tool));
            assert!(is_converted("eve", tool));
            assert!(misses(&cache, "ada", tool));
        }
    }

    #[test]
    fn an_owner_gets_only_its_own_entries() {
        let cache = ModelCache::new(1 << 20);
        assert!(misses(&cache, "ada", "secret"));
        assert!(!misses(&cache, "ada", "secret"));
        assert!(misses(&cache, "eve", "secret"));
    }

    #[test]
    fn models_share_the_room_and_no_entry() {
        let shared = PromptCache::new(1 << 16);
        let [first, second] = [(); 2].map(|()| ModelCache::within(&shared));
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
        let cache = ModelCache::new(4096);
        assert!(misses(&cache, "", "in use") && misses(&cache, "", "once"));
        for text in (0..100).map(|number| number.to_string()) {
            assert!(misses(&cache, "", &text) && !misses(&cache, "", &text));
            assert!(!misses(&cache, "", "in use"));
        }
        assert!(misses(&cache, "", "once"));
    }

    #[test]
    fn a_full_cache_keeps_new_entries_until_their_next_turn() {
        let cache = ModelCache::new(100 * 256);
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
        let (cache, text) = (ModelCache::new(4096), "x".repeat(4096));
        assert!(misses(&cache, "", &text) && misses(&cache, "", &text));
    }
}
