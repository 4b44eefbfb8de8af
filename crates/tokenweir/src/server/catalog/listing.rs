//! A model's entry in the catalog.

use std::sync::Arc;

use tokenweir_api::{ApiError, ErrorKind, Settings};
use tokenweir_engine::PoolingTask;

use super::{ListedModel, ModelConfig};
use crate::server::http::NamePattern;

/// Names can change while their model stays loaded.
pub(crate) struct Listing {
    /// With its patterns.
    pub(super) names: Vec<String>,
    pub(super) settings: Arc<Settings>,
    /// `None` for a model that generates.
    pub(super) task: Option<PoolingTask>,
    /// `None` while it loads, and if it has failed.
    pub(super) model: Option<ListedModel>,
}

impl Listing {
    /// Unless the config gives a name, it has the model's own or, until those are known, that of its `source`.
    pub(crate) fn new(config: &ModelConfig, source: &str, model: Option<ListedModel>) -> Self {
        let mut names = match (config.first_name(), &model) {
            (Some(_), _) => Vec::new(),
            (None, Some(model)) => model.default_names().to_vec(),
            (None, None) => vec![source.to_owned()],
        };
        names.extend_from_slice(&config.served_model_name);
        let settings = match &model {
            Some(model) => model.api_settings().clone(),
            None => config.api_settings(source).into(),
        };
        Self {
            names,
            settings,
            task: config.pooling_task(),
            model,
        }
    }

    /// That of an adapter of the model with this config.
    pub(crate) fn of_adapter(config: &ModelConfig, name: &str, model: Option<ListedModel>) -> Self {
        Self::new(&config.for_adapter(name), name, model)
    }

    pub(super) fn name(&self) -> &str {
        &self.settings.model
    }

    pub(super) fn plain_names(&self) -> impl Iterator<Item = &str> {
        let names = self.names.iter().map(String::as_str);
        names.filter(|name| NamePattern(name).is_plain())
    }

    /// Why it is not loaded is for the operator, and is in the log.
    pub(super) fn loaded(&self) -> Result<ListedModel, ApiError> {
        self.model.clone().ok_or_else(|| {
            let problem = format!("the model `{}` is not loaded yet", self.name());
            ApiError::new(ErrorKind::Unavailable, problem)
        })
    }
}
