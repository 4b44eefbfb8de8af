//! One revision of a model on the Hugging Face hub, through the cache that Python's clients use.
//!
//! This is a part of `tokenweir-model`, and promises nothing to other users. It is a crate so that the client's generic
//! code, which is large and only waits for the network, can be left unoptimised.

mod cache;
mod download;
mod progress;
mod remote;
mod settings;

use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::cache::ModelCache;
use self::remote::{Commit, Remote, RemoteError};

const DEFAULT_REVISION: &str = "main";

/// How long the hub may be silent while the cache can stand in for it.
const SHORT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long it may take to name a commit of a model that is not cached.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a download that is needed may be silent. A mirror may first fetch the whole file itself.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Tokenizers are smaller than this, and weights larger.
const SMALL_FILE_BYTES: u64 = 64 << 20;

/// A model or one of its files could not be had.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    /// The hub has no model of this name.
    #[error("`{0}` is not on the Hugging Face hub")]
    NotFound(String),
    /// A file could not be fetched.
    #[error("cannot download `{model}`: {reason}")]
    Download {
        /// The model's name on the hub.
        model: String,
        /// What went wrong, and what may help.
        reason: String,
    },
}

impl HubError {
    fn download(model: &str, reason: impl ToString) -> Self {
        Self::Download {
            model: model.to_owned(),
            reason: reason.to_string(),
        }
    }
}

/// A model on the hub. Every method may block on the network.
#[derive(Debug)]
pub struct Hub {
    name: String,
    revision: String,
    remote: Remote,
    cache: ModelCache,
    /// Every file comes from one commit, even if the model is updated meanwhile.
    commit: Commit,
    /// An earlier run fetched the model, so the cache can stand in for the hub.
    was_cached: bool,
    offline: AtomicBool,
    ref_update: Once,
}

impl Hub {
    /// Finds the newest commit of a branch, tag or commit, or the cached one if the newest cannot be had.
    pub fn open(name: &str, revision: Option<&str>) -> Result<Self, HubError> {
        let revision = revision.unwrap_or(DEFAULT_REVISION);
        if !is_hub_name(name) {
            return Err(HubError::NotFound(name.to_owned()));
        }
        if revision
            .split('/')
            .any(|part| ["", ".", ".."].contains(&part))
        {
            let reason = format!("`{revision}` is no branch, tag or commit");
            return Err(HubError::download(name, reason));
        }
        let remote = Remote::new(name).map_err(|error| HubError::download(name, error))?;
        let cache = ModelCache::new(remote.cache_folder(), name);
        let cached = cache.commit_of(revision);
        let was_cached = cached.is_some();
        let (commit, offline) = match (settings::offline_variable(), cached) {
            (Some(_), Some(cached)) => (Commit::unlisted(cached), true),
            (Some(variable), None) => {
                let reason = format!("it is not in the local cache, and {variable} is set");
                return Err(HubError::download(name, reason));
            }
            (None, Some(cached)) => match update(&remote, &cache, revision, &cached) {
                Ok(newest) => (newest, false),
                Err(error) => {
                    warn_of_cache(name, &error);
                    (Commit::unlisted(cached), true)
                }
            },
            (None, None) => match remote.resolve(revision, FIRST_ANSWER_TIMEOUT) {
                Ok(newest) => (newest, false),
                Err(RemoteError::NoRevision(_)) if revision == DEFAULT_REVISION => {
                    return Err(HubError::NotFound(name.to_owned()));
                }
                Err(error) => return Err(HubError::download(name, error)),
            },
        };
        Ok(Self {
            name: name.to_owned(),
            revision: revision.to_owned(),
            remote,
            cache,
            commit,
            was_cached,
            offline: AtomicBool::new(offline),
            ref_update: Once::new(),
        })
    }

    /// Whether only the cache is asked.
    pub fn is_offline(&self) -> bool {
        self.offline.load(Ordering::Relaxed)
    }

    /// The names of the model's files or, if the hub has not listed them, of those in the cache.
    pub fn file_names(&self) -> Vec<String> {
        let listed = self.commit.file_names.clone();
        listed.unwrap_or_else(|| self.cache.file_names(&self.commit.id))
    }

    /// Where a file is on disk, or `None` if the model has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        let path = match self.cache.file(&self.commit.id, name) {
            Some(path) => Some(path),
            None => self.download(name)?,
        };
        // Not sooner, since a ref must lead to files.
        if path.is_some() {
            let update_ref = || self.cache.set_ref(&self.revision, &self.commit.id);
            self.ref_update.call_once(update_ref);
        }
        Ok(path)
    }

    fn download(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        let is_listed = self.commit.has_file(name);
        if self.is_offline() || is_listed == Some(false) {
            return Ok(None);
        }
        // A file that is known to exist is never passed over: the model would load with other settings than its own.
        let can_do_without = self.was_cached && is_listed.is_none();
        let timeout = if can_do_without {
            SHORT_TIMEOUT
        } else {
            DOWNLOAD_TIMEOUT
        };
        match self.remote.download(&self.commit.id, name, timeout) {
            Ok(path) => Ok(path),
            Err(error) if can_do_without => {
                warn_of_cache(&self.name, &error);
                self.offline.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Err(error) => Err(HubError::download(&self.name, format!("{name}: {error}"))),
        }
    }
}

/// The newest commit, once the cache has of it what it has of the `cached` one. Only changed weights are left for later.
fn update(
    remote: &Remote,
    cache: &ModelCache,
    revision: &str,
    cached: &str,
) -> Result<Commit, RemoteError> {
    let newest = remote.resolve(revision, SHORT_TIMEOUT)?;
    if newest.id == cached {
        return Ok(newest);
    }
    cache.add_commit(&newest.id).map_err(RemoteError::Cache)?;
    let is_small = |name: &String| cache.file_size(cached, name) <= SMALL_FILE_BYTES;
    let names = cache.file_names(cached).into_iter();
    let (mut wanted, mut large): (Vec<_>, Vec<_>) = names.partition(is_small);
    if !large.is_empty() {
        // The cache links a file that is the same, without a download.
        let unchanged = remote.unchanged_files(cached, &newest.id, SHORT_TIMEOUT);
        large.retain(|name| unchanged.contains(name));
        wanted.append(&mut large);
    }
    for name in wanted {
        if newest.has_file(&name) != Some(false) {
            remote.download(&newest.id, &name, SHORT_TIMEOUT)?;
        }
    }
    Ok(newest)
}

fn warn_of_cache(model: &str, error: &RemoteError) {
    tracing::warn!("cannot update `{model}`: {error}; using the files in the local cache");
}

/// `NAME` or `OWNER/NAME`, in the characters that the hub allows.
fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part)
}

/// A commit's id becomes a folder's name.
fn is_commit_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric())
}
