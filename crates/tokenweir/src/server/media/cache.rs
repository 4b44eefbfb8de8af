//! What was fetched or converted for earlier turns. No API key gets another's entries.

use std::time::Duration;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use tokenweir_model::Image;
use tokio::time::Instant;

use super::problem::MediaProblem;
use crate::server::http::Owner;

/// What an entry takes beyond its image's file.
const ENTRY_OVERHEAD: usize = 256;
/// So long a dead link in a history costs its conversation no wait.
const FAILURE_LIFETIME: Duration = Duration::from_secs(300);

pub(super) type Loaded = Result<Image, MediaProblem>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CacheKey(blake3::Hash);

impl CacheKey {
    /// A URL may show something else each time, as a camera's does. So each of its uses in a conversation, counted from
    /// the first, has an entry.
    pub(super) fn of_url(owner: &Owner, url: &str, earlier_uses: usize) -> Self {
        Self(blake3::hash(
            format!("{} {earlier_uses} {url}", owner.id()).as_bytes(),
        ))
    }

    pub(super) fn of_conversion(owner: &Owner, original: &Image) -> Self {
        Self(blake3::keyed_hash(original.digest(), owner.id().as_bytes()))
    }
}

#[derive(Clone)]
struct Entry {
    loaded: Loaded,
    at: Instant,
}

#[derive(Clone)]
struct Footprint;

impl Weighter<CacheKey, Entry> for Footprint {
    fn weight(&self, _: &CacheKey, entry: &Entry) -> u64 {
        let file_bytes = entry.loaded.as_ref().map_or(0, |image| image.bytes().len());
        (ENTRY_OVERHEAD + file_bytes) as u64
    }
}

pub(super) struct ImageCache(Cache<CacheKey, Entry, Footprint>);

impl ImageCache {
    pub(super) fn new(max_bytes: u64) -> Self {
        // Half is for what has been sent only once, which must last until its conversation's next turn.
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .hot_allocation(0.5)
            .shards(1)
            .build();
        let options = options.expect("it has a capacity");
        Self(Cache::with_options(
            options,
            Footprint,
            Default::default(),
            Default::default(),
        ))
    }

    pub(super) fn get(&self, key: CacheKey) -> Option<Loaded> {
        let Entry { loaded, at } = self.0.get(&key)?;
        (loaded.is_ok() || at.elapsed() < FAILURE_LIFETIME).then_some(loaded)
    }

    pub(super) fn insert(&self, key: CacheKey, loaded: &Loaded) {
        use MediaProblem::{NoMemory, TooLargeInAll, TooMuchToConvert};
        // These say nothing of the image.
        if !matches!(
            loaded,
            Err(NoMemory(_) | TooLargeInAll(_) | TooMuchToConvert(_))
        ) {
            let (loaded, at) = (loaded.clone(), Instant::now());
            self.0.insert(key, Entry { loaded, at });
        }
    }
}
