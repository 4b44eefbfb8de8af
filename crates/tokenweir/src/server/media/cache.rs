//! What was fetched or converted for earlier turns. No API key gets another's entries.

use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokenweir_model::Image;
use tokio::time::Instant;

use super::parts::MediaPart;
use super::problem::MediaProblem;
use crate::server::catalog::bounded_cache;
use crate::server::http::Owner;

/// What an entry takes beyond its image's file.
const ENTRY_OVERHEAD: usize = 256;
/// So long a dead link in a history costs its conversation no wait.
const FAILURE_LIFETIME: Duration = Duration::from_secs(300);

pub(super) type Loaded = Result<Image, MediaProblem>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CacheKey(blake3::Hash);

/// A URL may show something else each time, as a camera's does. So each of its uses has an entry, by what came before.
#[derive(Clone, Copy)]
pub(super) struct UrlKeys {
    exact: CacheKey,
    /// It leads to the latest entry with the same dialogue, for a client that has rewritten the rest.
    loose: CacheKey,
}

impl UrlKeys {
    pub(super) fn new(owner: &Owner, part: &MediaPart, url: &str) -> Self {
        let key = |kind: &str, history: blake3::Hash| {
            let named = format!("{kind} {} {} {url}", owner.id(), part.number);
            CacheKey(blake3::keyed_hash(history.as_bytes(), named.as_bytes()))
        };
        Self {
            exact: key("exact", part.history.whole),
            loose: key("loose", part.history.dialogue),
        }
    }
}

impl CacheKey {
    pub(super) fn of_conversion(owner: &Owner, original: &Image) -> Self {
        Self(blake3::keyed_hash(original.digest(), owner.id().as_bytes()))
    }
}

#[derive(Clone)]
enum Entry {
    Image(Image),
    Failure(MediaProblem, Instant),
    SameAs(CacheKey),
}

#[derive(Clone)]
struct Footprint;

impl Weighter<CacheKey, Entry> for Footprint {
    fn weight(&self, _: &CacheKey, entry: &Entry) -> u64 {
        let file_bytes = match entry {
            Entry::Image(image) => image.bytes().len(),
            _ => 0,
        };
        (ENTRY_OVERHEAD + file_bytes) as u64
    }
}

pub(super) struct ImageCache(Cache<CacheKey, Entry, Footprint>);

impl ImageCache {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self(bounded_cache(max_bytes, 0.5, Footprint))
    }

    pub(super) fn get(&self, key: CacheKey) -> Option<Loaded> {
        match self.0.get(&key)? {
            Entry::Image(image) => Some(Ok(image)),
            Entry::Failure(problem, at) => {
                (at.elapsed() < FAILURE_LIFETIME).then_some(Err(problem))
            }
            Entry::SameAs(other) => self.get(other),
        }
    }

    pub(super) fn get_fetched(&self, keys: UrlKeys) -> Option<Loaded> {
        self.get(keys.exact).or_else(|| self.get(keys.loose))
    }

    pub(super) fn insert(&self, key: CacheKey, loaded: &Loaded) {
        if self.is_to_keep(key, loaded) {
            let entry = match loaded.clone() {
                Ok(image) => Entry::Image(image),
                Err(problem) => Entry::Failure(problem, Instant::now()),
            };
            self.0.insert(key, entry);
        }
    }

    pub(super) fn insert_fetched(&self, keys: UrlKeys, loaded: &Loaded) {
        self.insert(keys.exact, loaded);
        if self.is_to_keep(keys.loose, loaded) {
            self.0.insert(keys.loose, Entry::SameAs(keys.exact));
        }
    }

    fn is_to_keep(&self, key: CacheKey, loaded: &Loaded) -> bool {
        use MediaProblem::{NoMemory, TooLargeInAll, TooMuchToConvert};
        match loaded {
            Ok(_) => true,
            // These say nothing of the image.
            Err(NoMemory(_) | TooLargeInAll(_) | TooMuchToConvert(_)) => false,
            // A picture that some conversation has seen stays.
            Err(_) => !matches!(self.get(key), Some(Ok(_))),
        }
    }
}
