//! A model's entry in the catalog.

use std::collections::HashSet;
use std::sync::Arc;

use tokenweir_api::{ApiError, ErrorKind, Settings};
use tokenweir_engine::PoolingTask;

use super::{ListedModel, ModelConfig};
use crate::server::http::NamePattern;

/// Names can change while their model stays loaded.
pub(crate) struct Listing {
    /// With its patterns.
    pub(super) names: Vec<String>,
    /// Its `model` in the file, if that has no name for it.
    unnamed_source: Option<String>,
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
            unnamed_source: config.first_name().is_none().then(|| source.to_owned()),
            settings,
            task: config.pooling_task(),
            model,
        }
    }

    /// That of an adapter of the model with this config.
    pub(crate) fn of_adapter(config: &ModelConfig, name: &str, model: Option<ListedModel>) -> Self {
        Self::new(&config.for_adapter(name), name, model)
    }

    /// What is listed until `wanted` has loaded. This model keeps the names that both have, and gains none.
    pub(crate) fn standing_in_for(mut self, mut wanted: Self) -> Vec<Self> {
        let keeps_defaults = self.unnamed_source == wanted.unnamed_source;
        let mut kept = self.names.clone();
        kept.retain(|name| wanted.names.contains(name) || keeps_defaults && self.is_learned(name));
        wanted.names.retain(|name| {
            let is_default = self.unnamed_source.as_ref() == Some(name);
            !(kept.contains(name) || keeps_defaults && is_default)
        });
        self.names = kept;
        let mut listings = vec![self, wanted];
        listings.retain(|listing| !listing.names.is_empty());
        listings.iter_mut().for_each(Self::renew_name);
        listings
    }

    /// Takes from each model the names that it learned as it loaded and that another was given, or has before it.
    pub(super) fn settle_names(all: &mut [Self]) {
        let given = all.iter().flat_map(|listing| {
            let names = listing.names.iter();
            names.filter(|name| !listing.is_learned(name)).cloned()
        });
        let mut taken = HashSet::<String>::from_iter(given);
        for listing in all {
            let mut free = listing.names.clone();
            free.retain(|name| !listing.is_learned(name) || taken.insert(name.clone()));
            if free.is_empty() {
                tracing::error!(
                    model = listing.name(),
                    "a model is not served, since another has its name; give it `names`"
                );
                free.extend(listing.unnamed_source.clone());
                listing.model = None;
            }
            listing.names = free;
            listing.renew_name();
        }
    }

    /// Whether this name of its own is one that the file does not show.
    fn is_learned(&self, name: &str) -> bool {
        let source = self.unnamed_source.as_deref();
        source.is_some_and(|source| source != name) && NamePattern(name).is_plain()
    }

    /// If it has lost the name that it goes by, it goes by its next.
    fn renew_name(&mut self) {
        if !self.names.iter().any(|name| name == self.name()) {
            let next = self
                .plain_names()
                .next()
                .unwrap_or(&self.names[0])
                .to_owned();
            Arc::make_mut(&mut self.settings).model = next;
        }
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
