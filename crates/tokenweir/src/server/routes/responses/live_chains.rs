//! The chains that are being continued, as they were last read. So a turn reads its own items, and not all before them.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokenweir_api::responses::ChainReading;

use crate::server::catalog::bounded_cache;
use crate::server::http::Owner;

/// The most that one chain may take: this share of the cache, and far less than the store's limit on a chain.
const CHAIN_SHARE: f64 = 0.25;
const MAX_CHAIN_BYTES: usize = 64 << 20;

/// A chain up to the input of its last response.
pub(super) struct LiveChain {
    pub(super) reading: ChainReading,
    /// What the responses before the last have kept in the store, if that was read.
    pub(super) token_ids: Option<Vec<Arc<[u8]>>>,
}

impl LiveChain {
    pub(super) fn token_id_bytes(&self) -> usize {
        self.token_ids.iter().flatten().map(|ids| ids.len()).sum()
    }
}

/// Whose chain it is, and the id of its last response. To have an entry does not show that this response is still stored.
type ChainKey = (Owner, String);

#[derive(Clone)]
struct ChainBytes;

impl Weighter<ChainKey, Arc<LiveChain>> for ChainBytes {
    fn weight(&self, _: &ChainKey, chain: &Arc<LiveChain>) -> u64 {
        (chain.reading.bytes() + chain.token_id_bytes()) as u64
    }
}

pub(crate) struct LiveChains(Cache<ChainKey, Arc<LiveChain>, ChainBytes>);

impl LiveChains {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self(bounded_cache(max_bytes, CHAIN_SHARE, ChainBytes))
    }

    pub(super) fn max_chain_bytes(&self) -> usize {
        MAX_CHAIN_BYTES.min((self.0.capacity() as f64 * CHAIN_SHARE) as usize)
    }

    /// A chain goes to the first request that continues it. Another branch, or a retry, reads it afresh.
    pub(super) fn take(&self, owner: &Owner, last_response: &str) -> Option<LiveChain> {
        let (_, chain) = self.0.remove(&(owner.clone(), last_response.to_owned()))?;
        Arc::into_inner(chain)
    }

    pub(super) fn insert(&self, owner: &Owner, last_response: &str, chain: LiveChain) {
        let key = (owner.clone(), last_response.to_owned());
        self.0.insert(key, Arc::new(chain));
    }
}
