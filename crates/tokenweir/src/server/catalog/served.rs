//! One model, with all that serving it takes.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tokenweir_api::Settings;
use tokenweir_core::{Format, Lexicon, Vocabulary};
use tokenweir_engine::Engine;
use tokenweir_grammar::Grammars;
use tokenweir_model::Model;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::history::ModelHistory;
use super::reasoning_end::ReasoningEnd;
use super::{Backend, Caches, ModelConfig};
use crate::turn_log::digest_vocabulary;

/// The context length if neither the engine, the model's files nor a flag gives one.
const FALLBACK_CONTEXT_LENGTH: u32 = 32_768;

/// An answer holds its model, so it ends on what it began with.
pub(crate) struct ServedModel {
    model: Arc<Model>,
    backend: Arc<Backend>,
    /// The LoRA adapter that it is, on the model and the workers of its base.
    adapter: Option<Arc<str>>,
    pub(super) config: ModelConfig,
    default_names: Vec<String>,
    api_settings: Arc<Settings>,
    /// For the output of a prompt that the chat template made.
    pub(super) chat_format: Arc<OutputFormat>,
    /// For the output of any other prompt, which has no markers.
    pub(super) plain_format: Arc<OutputFormat>,
    reasoning_end: Option<ReasoningEnd>,
    history: ModelHistory,
    /// Its name on the hub, or its folder.
    source: String,
    vocabulary_digest: OnceLock<String>,
    loaded_at: Timestamp,
    lifetime: DropGuard,
}

/// A format over the model's vocabulary: how to read an output, and how to constrain one.
pub(crate) struct OutputFormat {
    pub(crate) lexicon: Lexicon,
    pub(crate) grammars: Grammars,
}

impl OutputFormat {
    fn new(lexicon: Lexicon, caches: &Caches) -> Self {
        Self {
            grammars: Grammars::with_cache(lexicon.clone(), caches.grammars.clone()),
            lexicon,
        }
    }
}

impl ServedModel {
    /// It has `default_names`, of which there is at least one, unless the config gives others.
    pub(crate) fn new(
        config: ModelConfig,
        source: String,
        default_names: Vec<String>,
        model: Model,
        backend: Backend,
        caches: &Caches,
    ) -> Self {
        let vocabulary = model.lexicon().vocabulary().clone();
        Self {
            chat_format: OutputFormat::new(model.lexicon().clone(), caches).into(),
            plain_format: OutputFormat::new(Lexicon::new(Format::plain(), vocabulary), caches)
                .into(),
            reasoning_end: ReasoningEnd::of(model.lexicon()),
            history: ModelHistory::new(&config, &caches.history),
            source,
            vocabulary_digest: OnceLock::new(),
            loaded_at: Timestamp::now(),
            lifetime: CancellationToken::new().drop_guard(),
            api_settings: config.api_settings(&default_names[0]).into(),
            default_names,
            config,
            model: model.into(),
            backend: backend.into(),
            adapter: None,
        }
    }

    /// One of its adapters, as a model of its own.
    pub(crate) fn with_adapter(&self, name: &str, caches: &Caches) -> Self {
        let config = self.config.for_adapter(name);
        Self {
            model: self.model.clone(),
            backend: self.backend.clone(),
            adapter: Some(name.into()),
            default_names: Vec::new(),
            api_settings: config.api_settings(name).into(),
            chat_format: self.chat_format.clone(),
            plain_format: self.plain_format.clone(),
            reasoning_end: ReasoningEnd::of(self.model.lexicon()),
            history: ModelHistory::new(&config, &caches.history),
            source: self.source.clone(),
            vocabulary_digest: OnceLock::new(),
            loaded_at: self.loaded_at,
            lifetime: CancellationToken::new().drop_guard(),
            config,
        }
    }

    pub(crate) fn adapter(&self) -> Option<&Arc<str>> {
        self.adapter.as_ref()
    }

    /// Its first name.
    pub(crate) fn name(&self) -> &str {
        &self.api_settings.model
    }

    pub(super) fn default_names(&self) -> &[String] {
        &self.default_names
    }

    pub(super) fn api_settings(&self) -> &Arc<Settings> {
        &self.api_settings
    }

    /// A token that is cancelled once the catalog and the last request have let go of the model.
    pub(crate) fn when_dropped(&self) -> CancellationToken {
        self.lifetime.token().child_token()
    }

    pub(crate) fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn vocabulary(&self) -> &Vocabulary {
        self.model.lexicon().vocabulary()
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(crate) fn engine(&self) -> &dyn Engine {
        self.backend.engine()
    }

    /// Why the model or its engine takes no images, if one does not.
    pub(crate) fn images_problem(&self) -> Option<&'static str> {
        self.model
            .images_problem()
            .or_else(|| self.backend.images_problem())
    }

    pub(crate) fn reasoning_end(&self) -> Option<&ReasoningEnd> {
        self.reasoning_end.as_ref()
    }

    pub(crate) fn history(&self) -> &ModelHistory {
        &self.history
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    pub(crate) fn vocabulary_digest(&self) -> &str {
        self.vocabulary_digest
            .get_or_init(|| digest_vocabulary(self.vocabulary()))
    }

    pub(crate) fn loaded_at(&self) -> Timestamp {
        self.loaded_at
    }

    /// The most tokens in a prompt and its output. It can change as workers come and go.
    pub(crate) fn context_length(&self) -> u32 {
        let limits = [self.config.context_length, self.engine().context_length()];
        let lowest_limit = limits.into_iter().flatten().min();
        lowest_limit
            .or(self.model.context_length())
            .unwrap_or(FALLBACK_CONTEXT_LENGTH)
    }
}
