//! What recent requests were read as, so that a conversation's next turn has only its new part read.

use std::sync::Arc;

use ahash::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokenweir_api::{KnownPart, PartKind, PartMemory};

use super::responses::LiveChains;
use crate::server::catalog::bounded_cache;
use crate::server::http::Owner;

/// What an entry takes beyond its JSON and its part.
const ENTRY_OVERHEAD: usize = 192;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct RequestCacheConfig {
    /// The most memory for the messages and tools of recent requests, which spare a conversation's next turn reading them
    /// again
    #[arg(long, env = "TOKENWEIR_REQUEST_CACHE_BYTES", value_name = "BYTES", default_value_t = 128 << 20)]
    request_cache_bytes: u64,
}

/// Half is for clients that send their whole history, and half for those that name their last response.
pub(crate) struct RequestCache {
    hasher: RandomState,
    /// By the hash of their owner, kind and JSON.
    parts: Cache<u64, Arc<KeptPart>, PartBytes>,
    pub(super) chains: LiveChains,
}

struct KeptPart {
    owner: Owner,
    kind: PartKind,
    json: Box<[u8]>,
    part: KnownPart,
}

#[derive(Clone)]
struct PartBytes;

impl Weighter<u64, Arc<KeptPart>> for PartBytes {
    fn weight(&self, _hash: &u64, kept: &Arc<KeptPart>) -> u64 {
        (ENTRY_OVERHEAD + kept.json.len() + kept.part.bytes()) as u64
    }
}

impl RequestCache {
    pub(crate) fn new(config: &RequestCacheConfig) -> Self {
        let half = config.request_cache_bytes / 2;
        Self {
            hasher: RandomState::new(),
            parts: bounded_cache(half, 0.5, PartBytes),
            chains: LiveChains::new(half),
        }
    }

    pub(super) fn parts_of<'a>(&'a self, owner: &'a Owner) -> OwnerParts<'a> {
        OwnerParts { cache: self, owner }
    }
}

/// Nobody gets another's part, so none can time another's requests.
pub(super) struct OwnerParts<'a> {
    cache: &'a RequestCache,
    owner: &'a Owner,
}

impl OwnerParts<'_> {
    fn hash(&self, kind: PartKind, json: &[u8]) -> u64 {
        self.cache.hasher.hash_one((self.owner, kind, json))
    }
}

impl PartMemory for OwnerParts<'_> {
    fn get(&self, kind: PartKind, json: &[u8]) -> Option<KnownPart> {
        let kept = self.cache.parts.get(&self.hash(kind, json))?;
        let is_same = (&kept.owner, kept.kind, &*kept.json) == (self.owner, kind, json);
        is_same.then(|| kept.part.clone())
    }

    fn insert(&self, kind: PartKind, json: &[u8], part: KnownPart) {
        let kept = KeptPart {
            owner: self.owner.clone(),
            kind,
            json: json.into(),
            part,
        };
        let hash = self.hash(kind, json);
        self.cache.parts.insert(hash, Arc::new(kept));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokenweir_api::{Api, Chat, Settings};

    use super::*;

    #[test]
    fn parts_are_kept_for_each_owner_within_the_limit() {
        let cache = RequestCache::new(&RequestCacheConfig {
            request_cache_bytes: 40_000,
        });
        let read = |owner, number: usize| {
            let message = json!({"role": "user", "content": format!("{number:100}")});
            let body = json!({"messages": [message]}).to_string();
            let owner = Owner::named(owner);
            let parts = cache.parts_of(&owner);
            Chat::read_with_memory(body.as_bytes(), &Settings::new("m"), Some(&parts)).unwrap();
            cache.parts.len()
        };
        assert_eq!([read("ada", 0), read("ada", 0), read("eve", 0)], [1, 1, 2]);
        (1..1000).for_each(|number| _ = read("ada", number));
        assert!((10_000..=20_000).contains(&cache.parts.weight()));
    }
}
