//! A loaded model of either kind.

use std::sync::Arc;

use jiff::Timestamp;
use tokenweir_api::{ApiError, Settings};
use tokenweir_engine::{Pool, PoolingTask};

use super::{Backend, ModelConfig, ServedModel};

#[derive(Clone)]
pub(crate) enum ListedModel {
    Generating(Arc<ServedModel>),
    Pooling(Arc<PoolingModel>),
}

/// A model that embeds or reranks. Its workers take text, so it has no tokenizer here.
pub(crate) struct PoolingModel {
    pub(crate) task: PoolingTask,
    backend: Backend,
    default_names: [String; 1],
    api_settings: Arc<Settings>,
    loaded_at: Timestamp,
}

impl ListedModel {
    pub(crate) fn pooling(
        config: &ModelConfig,
        task: PoolingTask,
        default_name: String,
        pool: Pool,
    ) -> Self {
        Self::Pooling(Arc::new(PoolingModel {
            task,
            backend: Backend::Pool(pool),
            api_settings: config.api_settings(&default_name).into(),
            default_names: [default_name],
            loaded_at: Timestamp::now(),
        }))
    }

    /// Its first name.
    pub(crate) fn name(&self) -> &str {
        &self.api_settings().model
    }

    pub(super) fn default_names(&self) -> &[String] {
        match self {
            Self::Generating(model) => model.default_names(),
            Self::Pooling(model) => &model.default_names,
        }
    }

    pub(super) fn api_settings(&self) -> &Arc<Settings> {
        match self {
            Self::Generating(model) => model.api_settings(),
            Self::Pooling(model) => &model.api_settings,
        }
    }

    pub(crate) fn backend(&self) -> &Backend {
        match self {
            Self::Generating(model) => model.backend(),
            Self::Pooling(model) => &model.backend,
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.backend().engine().is_ready()
    }

    pub(crate) fn adapter(&self) -> Option<&Arc<str>> {
        match self {
            Self::Generating(model) => model.adapter(),
            Self::Pooling(_) => None,
        }
    }

    pub(crate) fn loaded_at(&self) -> Timestamp {
        match self {
            Self::Generating(model) => model.loaded_at(),
            Self::Pooling(model) => model.loaded_at,
        }
    }

    /// `None` if only its workers could tell, and do not.
    pub(crate) fn context_length(&self) -> Option<u32> {
        match self {
            Self::Generating(model) => Some(model.context_length()),
            Self::Pooling(model) => model.backend.engine().context_length(),
        }
    }

    pub(super) fn generating(&self) -> Result<&Arc<ServedModel>, ApiError> {
        match self {
            Self::Generating(model) => Ok(model),
            Self::Pooling(model) => {
                let (name, route) = (self.name(), model.task.route());
                let problem = format!("`{name}` does not generate; it is served at {route}");
                Err(ApiError::invalid(problem).in_field("model"))
            }
        }
    }
}
