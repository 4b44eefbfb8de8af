//! One model, with all that serving it takes.

use std::sync::OnceLock;

use jiff::Timestamp;
use tokenweir_api::Settings;
use tokenweir_core::{Format, Lexicon, Vocabulary};
use tokenweir_engine::Engine;
use tokenweir_grammar::Grammars;
use tokenweir_model::Model;

use super::history::ModelHistory;
use super::reasoning_end::ReasoningEnd;
use super::{Backend, ModelConfig};
use crate::turn_log::digest_vocabulary;

/// The context length if neither the engine, the model's files nor a flag gives one.
const FALLBACK_CONTEXT_LENGTH: u32 = 32_768;

/// An answer holds its model, so it ends on what it began with.
pub(crate) struct ServedModel {
    model: Model,
    backend: Backend,
    pub(super) config: ModelConfig,
    api_settings: Settings,
    /// For the output of a prompt that the chat template made.
    pub(super) chat_format: OutputFormat,
    /// For the output of any other prompt, which has no markers.
    pub(super) plain_format: OutputFormat,
    reasoning_end: Option<ReasoningEnd>,
    history: ModelHistory,
    /// Its name on the hub, or its folder.
    source: String,
    vocabulary_digest: OnceLock<String>,
    loaded_at: Timestamp,
}

/// A format over the model's vocabulary: how to read an output, and how to constrain one.
pub(crate) struct OutputFormat {
    pub(crate) lexicon: Lexicon,
    pub(crate) grammars: Grammars,
}

impl OutputFormat {
    fn new(lexicon: Lexicon) -> Self {
        Self {
            grammars: Grammars::new(lexicon.clone()),
            lexicon,
        }
    }
}

impl ServedModel {
    /// It has `default_names`, of which there is at least one, unless the config gives others.
    pub(crate) fn new(
        mut config: ModelConfig,
        source: String,
        default_names: Vec<String>,
        model: Model,
        backend: Backend,
    ) -> Self {
        if config.served_model_name.is_empty() {
            config.served_model_name = default_names;
        }
        let mut api_settings = Settings::new(&config.served_model_name[0]);
        api_settings.reasoning_field = config.reasoning_field;
        api_settings.thinking_budget = config.thinking_token_budget;
        api_settings.enforce_calls = config.enforce_calls;
        api_settings.full_completions = true;
        let vocabulary = model.lexicon().vocabulary().clone();
        Self {
            chat_format: OutputFormat::new(model.lexicon().clone()),
            plain_format: OutputFormat::new(Lexicon::new(Format::plain(), vocabulary)),
            reasoning_end: ReasoningEnd::of(model.lexicon()),
            history: ModelHistory::new(config.history, config.history_bytes),
            source,
            vocabulary_digest: OnceLock::new(),
            loaded_at: Timestamp::now(),
            api_settings,
            config,
            model,
            backend,
        }
    }

    /// Its first name.
    pub(crate) fn name(&self) -> &str {
        &self.api_settings.model
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.config.served_model_name.iter().map(String::as_str)
    }

    pub(super) fn api_settings(&self) -> &Settings {
        &self.api_settings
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
