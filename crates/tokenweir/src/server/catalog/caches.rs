//! The caches that all models share, so that a further model adds nothing to their memory.

use std::hash::Hash;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use tokenweir_grammar::GrammarCache;
use tokenweir_model::PromptCache;

use super::history::HistoryCache;

#[derive(clap::Args)]
pub(crate) struct CacheConfig {
    /// The most memory for the ids of recent prompts, which spare a conversation's next turn most of its tokenizing
    #[arg(long, env = "TOKENWEIR_PROMPT_CACHE_BYTES", value_name = "BYTES", default_value_t = 64 << 20)]
    prompt_cache_bytes: u64,

    /// The most memory for the ids of earlier turns. A conversation that is forgotten falls back to the template
    #[arg(long, env = "TOKENWEIR_HISTORY_BYTES", value_name = "BYTES", default_value_t = 256 << 20)]
    history_bytes: u64,
}

pub(crate) struct Caches {
    pub(crate) prompts: PromptCache,
    pub(super) grammars: GrammarCache,
    pub(super) history: HistoryCache,
}

impl Caches {
    pub(crate) fn new(config: &CacheConfig) -> Self {
        Self {
            prompts: PromptCache::new(config.prompt_cache_bytes),
            grammars: GrammarCache::default(),
            history: HistoryCache::new(config.history_bytes),
        }
    }
}

/// A cache of up to `max_bytes`, as its weighter counts them. `hot_share` of that is for the entries that are read again,
/// and is the most that one entry may take. The rest is for new ones, which must last until their conversation's next turn.
pub(crate) fn bounded_cache<K: Eq + Hash, V: Clone, W: Weighter<K, V> + Clone>(
    max_bytes: u64,
    hot_share: f64,
    weighter: W,
) -> Cache<K, V, W> {
    let options = OptionsBuilder::new()
        .weight_capacity(max_bytes)
        .hot_allocation(hot_share)
        .shards(1)
        .build();
    let options = options.expect("it has a capacity");
    Cache::with_options(options, weighter, Default::default(), Default::default())
}
