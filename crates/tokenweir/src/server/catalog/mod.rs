//! The models that are served. Flags make a catalog of one.

mod backend;
mod caches;
mod config;
mod history;
mod inputs;
mod listed;
mod listing;
mod prompt;
mod reasoning_end;
mod served;

use std::sync::{Arc, PoisonError, RwLock};

use serde::Deserialize;
use tokenweir_api::{ApiError, ErrorKind, Settings};
use tokenweir_engine::{PoolingTask, WorkerStatus};

pub(crate) use self::backend::Backend;
pub(crate) use self::caches::{CacheConfig, Caches, bounded_cache};
pub(crate) use self::config::ModelConfig;
pub(crate) use self::history::{FinishedAnswer, IdSpan, Lineage};
pub(crate) use self::listed::ListedModel;
pub(crate) use self::listing::Listing;
pub(crate) use self::prompt::{PromptUse, ServedPrompt, prompt_error};
pub(crate) use self::served::ServedModel;
use crate::server::http::{HistoryMode, Key, NamePattern, RequestLabels, read_json};

/// A key sees only the models that it may use. The first of those is its default.
#[derive(Default)]
pub(crate) struct Catalog(RwLock<Arc<Listings>>);

#[derive(Default)]
struct Listings {
    all: Vec<Listing>,
    /// Whether a request is read the same way whatever its model.
    read_alike: bool,
}

impl Catalog {
    /// A request that has found its model keeps it.
    pub(crate) fn replace(&self, listings: impl Iterator<Item = Listing>) {
        let mut all = Vec::from_iter(listings);
        Listing::settle_names(&mut all);
        let read_alike = all.windows(2).all(|pair| {
            let mut renamed = Settings::clone(&pair[0].settings);
            renamed.model.clone_from(&pair[1].settings.model);
            renamed == *pair[1].settings
        });
        // The former ones may be the last to hold a model, which takes a while to free, so they outlast the lock.
        let _former = self.listings();
        let listings = Arc::new(Listings { all, read_alike });
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = listings;
    }

    fn listings(&self) -> Arc<Listings> {
        let listings = self.0.read().unwrap_or_else(PoisonError::into_inner);
        listings.clone()
    }

    /// Each model's first name, and the model if it is loaded.
    pub(crate) fn models(&self) -> Vec<(String, Option<ListedModel>)> {
        let entry = |listing: &Listing| (listing.name().to_owned(), listing.model.clone());
        self.listings().all.iter().map(entry).collect()
    }

    /// What a request with this body is to be read with.
    pub(super) fn api_settings(&self, key: &Key, body: &[u8]) -> Result<Arc<Settings>, ApiError> {
        #[derive(Deserialize)]
        struct NamedModel {
            model: Option<String>,
        }
        let listings = self.listings();
        let name = match listings.read_alike {
            true => None,
            false => read_json::<NamedModel>(body)?.model,
        };
        Ok(listings.find(key, name.as_deref(), None)?.settings.clone())
    }

    /// Every name and alias of the loaded models, with its model.
    pub(super) fn names(&self, key: &Key) -> Vec<(String, ListedModel)> {
        let listings = self.listings();
        let names = listings.open_to(key).flat_map(|listing| {
            let names = listing.plain_names();
            names.filter_map(|name| Some((name.to_owned(), listing.model.clone()?)))
        });
        names.collect()
    }

    pub(super) fn find(&self, key: &Key, name: &str) -> Result<Arc<ServedModel>, ApiError> {
        self.find_or_default(key, Some(name))
    }

    pub(super) fn find_or_default(
        &self,
        key: &Key,
        name: Option<&str>,
    ) -> Result<Arc<ServedModel>, ApiError> {
        self.find_for(key, name, None)?.generating().cloned()
    }

    /// A model of any kind. With no name, it is the key's first for this task.
    pub(super) fn find_for(
        &self,
        key: &Key,
        name: Option<&str>,
        task: Option<PoolingTask>,
    ) -> Result<ListedModel, ApiError> {
        self.listings().find(key, name, task)?.loaded()
    }

    /// Whether some model would extend the ids of a request's earlier turns.
    pub(super) fn keeps_ids(&self, labels: &RequestLabels) -> bool {
        let listings = self.listings();
        let generating = listings
            .loaded()
            .filter_map(|model| model.generating().ok());
        let mut modes = generating.map(|model| model.history().mode(labels));
        modes.any(|mode| mode != HistoryMode::Template)
    }

    /// Whether some model could start a generation now.
    pub(super) fn is_ready(&self) -> bool {
        self.listings().loaded().any(ListedModel::is_ready)
    }

    pub(super) fn workers(&self) -> Vec<WorkerStatus> {
        let listings = self.listings();
        let bases = listings.loaded().filter(|model| model.adapter().is_none());
        bases.flat_map(|model| model.backend().workers()).collect()
    }
}

impl Listings {
    fn loaded(&self) -> impl Iterator<Item = &ListedModel> {
        self.all.iter().flat_map(|listing| &listing.model)
    }

    fn open_to(&self, key: &Key) -> impl Iterator<Item = &Listing> {
        (self.all.iter()).filter(|listing| key.may_use(&listing.names))
    }

    fn find(
        &self,
        key: &Key,
        name: Option<&str>,
        task: Option<PoolingTask>,
    ) -> Result<&Listing, ApiError> {
        let found = match name {
            Some(name) => self.named(name).filter(|it| key.may_use(&it.names)),
            None => self.open_to(key).min_by_key(|listing| listing.task != task),
        };
        found.ok_or_else(|| {
            let names = Vec::from_iter(self.open_to(key).flat_map(Listing::plain_names));
            let problem = match name.filter(|_| !names.is_empty()) {
                Some(name) => {
                    let names = names.join("` or `");
                    format!("`{name:.200}` is not served here; use `{names}`")
                }
                None => "none of this key's models is served here".to_owned(),
            };
            ApiError::new(ErrorKind::ModelNotFound, problem).in_field("model")
        })
    }

    /// A name outranks any pattern, and a pattern those of later models.
    fn named(&self, name: &str) -> Option<&Listing> {
        let with = |fits: &dyn Fn(&str) -> bool| {
            let mut listings = self.all.iter();
            listings.find(|listing| listing.names.iter().any(|listed| fits(listed)))
        };
        with(&|listed| listed == name).or_else(|| with(&|listed| NamePattern(listed).matches(name)))
    }
}
