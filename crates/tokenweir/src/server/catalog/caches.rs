//! The caches that all models share, so that a further model adds nothing to their memory.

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
