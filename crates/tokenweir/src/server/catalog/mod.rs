//! The models that are served. Flags make a catalog of one.

mod backend;
mod config;
mod history;
mod inputs;
mod prompt;
mod reasoning_end;
mod served;

use std::sync::Arc;

use tokenweir_api::{ApiError, ErrorKind, Settings};
use tokenweir_engine::WorkerStatus;

pub(crate) use self::backend::Backend;
pub(crate) use self::config::ModelConfig;
pub(crate) use self::history::{FinishedAnswer, IdSpan, Lineage};
pub(crate) use self::prompt::{PromptUse, ServedPrompt, prompt_error};
pub(crate) use self::served::ServedModel;
use crate::server::http::{HistoryMode, RequestLabels};

pub(crate) struct Catalog {
    /// The first is the default.
    models: Vec<Arc<ServedModel>>,
}

impl Catalog {
    pub(crate) fn of_one(model: ServedModel) -> Self {
        Self {
            models: vec![Arc::new(model)],
        }
    }

    /// The model of a request that names none.
    pub(crate) fn default_model(&self) -> &Arc<ServedModel> {
        &self.models[0]
    }

    /// What a request is read with, before its model is known.
    pub(super) fn api_settings(&self) -> &Settings {
        self.default_model().api_settings()
    }

    /// Every name and alias, with its model.
    pub(super) fn names(&self) -> impl Iterator<Item = (&str, &Arc<ServedModel>)> {
        self.models
            .iter()
            .flat_map(|model| model.names().map(move |name| (name, model)))
    }

    pub(super) fn find(&self, name: &str) -> Result<&Arc<ServedModel>, ApiError> {
        if let Some((_, model)) = self.names().find(|&(served, _)| served == name) {
            return Ok(model);
        }
        let names: Vec<_> = self.names().map(|(served, _)| served).collect();
        let problem = format!(
            "`{name:.200}` is not served here; use `{}`",
            names.join("` or `")
        );
        Err(ApiError::new(ErrorKind::ModelNotFound, problem).in_field("model"))
    }

    pub(super) fn find_or_default(
        &self,
        name: Option<&str>,
    ) -> Result<&Arc<ServedModel>, ApiError> {
        name.map_or(Ok(self.default_model()), |name| self.find(name))
    }

    /// Whether some model would extend the ids of a request's earlier turns.
    pub(super) fn keeps_ids(&self, labels: &RequestLabels) -> bool {
        let mut modes = self.models.iter().map(|model| model.history().mode(labels));
        modes.any(|mode| mode != HistoryMode::Template)
    }

    /// Whether some model could start a generation now.
    pub(super) fn is_ready(&self) -> bool {
        self.models.iter().any(|model| model.engine().is_ready())
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = WorkerStatus> {
        self.models
            .iter()
            .flat_map(|model| model.backend().workers())
    }
}
