//! From a request to the cheapest means of enforcing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde_json::Value;
use tokenweir_core::{Lexicon, Options, Tool};

use crate::demand::Demand;
use crate::grammar::BuiltGrammar;
use crate::markers::Markers;
use crate::onset::{Onset, Preamble};
use crate::{Constraint, ConstraintError, Grammar, ResponseFormat, ToolChoice, limits};

/// How to hold a model to a constraint. These are all the ways, since a caller that skipped one would enforce nothing.
#[derive(Clone, Debug)]
pub enum Steering {
    /// There is nothing to enforce.
    Free,
    /// These tokens must never be drawn.
    Ban(Vec<u32>),
    /// The output must follow this grammar. Decode it with [`Options::constrained`] set.
    Grammar(Grammar),
}

/// Makes the grammars of one model, and keeps the recent ones for reuse.
#[derive(Debug)]
pub struct Grammars {
    lexicon: Lexicon,
    markers: Arc<Markers>,
    cache: GrammarCache,
    /// Tells its grammars from those of other models in the cache.
    model: u64,
}

/// Memory for recent grammars, which several models can share. A clone is the same cache.
#[derive(Clone, Debug)]
pub struct GrammarCache(Arc<Cache<GrammarKey, Arc<BuiltGrammar>, GrammarWeight>>);

type GrammarKey = (u64, Vec<u8>);

impl Default for GrammarCache {
    fn default() -> Self {
        // So few entries are expected that the cache has one shard, in which even a large grammar fits.
        Self(Cache::with_weighter(32, limits::CACHE_BYTES, GrammarWeight).into())
    }
}

impl Drop for Grammars {
    /// A grammar holds its model's vocabulary.
    fn drop(&mut self) {
        self.cache.0.retain(|(model, _), _| *model != self.model);
    }
}

impl Grammars {
    /// Looks through the vocabulary for the format's markers.
    pub fn new(lexicon: Lexicon) -> Self {
        Self::with_cache(lexicon, GrammarCache::default())
    }

    /// The same, with a cache that other models may have too.
    #[doc(hidden)]
    pub fn with_cache(lexicon: Lexicon, cache: GrammarCache) -> Self {
        static MODELS: AtomicU64 = AtomicU64::new(0);
        Self {
            markers: Arc::new(Markers::new(&lexicon)),
            lexicon,
            cache,
            model: MODELS.fetch_add(1, Relaxed),
        }
    }

    /// How to enforce `constraint` on the output that follows `prompt`, which is as the decoder takes it.
    pub fn steer(
        &self,
        constraint: &Constraint,
        options: &Options,
        prompt: &str,
    ) -> Result<Steering, ConstraintError> {
        self.steer_for("", constraint, options, prompt)
    }

    /// The same, reusing only the grammars of the same `owner`, so that none can time which schemas another has sent.
    pub fn steer_for(
        &self,
        owner: &str,
        constraint: &Constraint,
        options: &Options,
        prompt: &str,
    ) -> Result<Steering, ConstraintError> {
        let Constraint {
            tool_choice,
            strict_tools,
            single_call,
            enforce_calls,
            response_format,
        } = constraint;
        let format = self.lexicon.format();
        let reads_calls = format.has_calls() && !options.tools.is_empty();
        if tool_choice.forces_call() && !reads_calls {
            return Err(ConstraintError::NoWayToCall);
        }
        if *response_format == ResponseFormat::Text {
            let restricts_calls = *tool_choice != ToolChoice::Auto
                || !strict_tools.is_empty()
                || *single_call
                || *enforce_calls;
            if !reads_calls || !restricts_calls {
                return Ok(Steering::Free);
            }
            if let Some(ids) = (*tool_choice == ToolChoice::None)
                .then(|| self.markers.opener_ids())
                .flatten()
            {
                return Ok(Steering::Ban(ids));
            }
        } else if options.continues_answer && !tool_choice.forces_call() {
            return Err(ConstraintError::ContinuedJson);
        }
        let preamble = Preamble::new(&self.lexicon, options, prompt);
        let onset = preamble.onset_after_prompt();
        let key = (self.model, key(owner, constraint, &options.tools, onset));
        let built = match self.cache.0.get(&key) {
            Some(built) => built,
            None => {
                let demand =
                    Demand::read(constraint, if reads_calls { &options.tools } else { &[] })?;
                let built = BuiltGrammar::new(self.markers.clone(), Arc::new(demand), onset)?;
                self.cache.0.insert(key, built.clone());
                built
            }
        };
        Ok(Steering::Grammar(Grammar::new(built, preamble)))
    }
}

/// Whose a grammar is, and all that it depends on. It is text because equal JSON values may order their keys differently.
fn key(owner: &str, constraint: &Constraint, tools: &[Tool], onset: Onset) -> Vec<u8> {
    let mut key = format!("{owner:?} {onset:?} {constraint:?}").into_bytes();
    let tools: Vec<(&str, &Value)> = tools
        .iter()
        .map(|tool| (tool.name.as_str(), &tool.parameters))
        .collect();
    serde_json::to_writer(&mut key, &tools).expect("JSON values can be written to memory");
    key
}

#[derive(Clone)]
struct GrammarWeight;

impl Weighter<GrammarKey, Arc<BuiltGrammar>> for GrammarWeight {
    fn weight(&self, (_, key): &GrammarKey, grammar: &Arc<BuiltGrammar>) -> u64 {
        (key.len() + grammar.footprint()) as u64
    }
}
