//! One revision of a model on the Hugging Face hub, through the cache that Python's clients use.
//!
//! This is a part of `tokenweir-model`, and promises nothing to other users. It is a crate so that the client's generic
//! code, which is large and only waits for the network, can be left unoptimised.

use std::error::Error;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, iter};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Every model that we can use has one of these.
const LANDMARKS: [&str; 2] = ["tokenizer_config.json", "config.json"];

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

/// A model on the hub. Every method may block on the network.
#[derive(Debug)]
pub struct Hub {
    repository: HFRepositorySync<RepoTypeModel>,
    /// Every file comes from one commit, even if the model is updated meanwhile.
    revision: String,
    /// An earlier run fetched the model, so the cache can stand in for the hub.
    was_cached: bool,
    offline: AtomicBool,
}

impl Hub {
    /// Finds the model's newest commit, or the cached one if the hub is out of reach.
    pub fn open(name: &str) -> Result<Self, HubError> {
        if !is_hub_name(name) {
            return Err(HubError::NotFound(name.to_owned()));
        }
        let client = HFClient::builder()
            .retry_max_attempts(2)
            .build_sync()
            .map_err(|error| explain(name, &error))?;
        let (owner, model) = hf_hub::split_id(name);
        let mut hub = Self {
            repository: client.model(owner, model),
            revision: "main".to_owned(),
            was_cached: false,
            offline: AtomicBool::new(offline_by_choice()),
        };
        hub.was_cached = LANDMARKS.iter().any(|file| hub.fetch(file, true).is_ok());
        if hub.is_offline() && !hub.was_cached {
            let reason = "it is not in the local cache, and HF_HUB_OFFLINE is set".to_owned();
            return Err(HubError::Download {
                model: name.to_owned(),
                reason,
            });
        }
        let landmark = LANDMARKS
            .iter()
            .find_map(|file| hub.file(file).transpose())
            .transpose()?;
        // The cache keeps a file as `snapshots/COMMIT/NAME`.
        let commit = landmark
            .as_ref()
            .and_then(|path| path.parent()?.file_name()?.to_str());
        hub.revision = commit
            .ok_or_else(|| HubError::NotFound(name.to_owned()))?
            .to_owned();
        Ok(hub)
    }

    /// Whether only the cache is asked.
    pub fn is_offline(&self) -> bool {
        self.offline.load(Ordering::Relaxed)
    }

    /// Where a file is on disk, or `None` if the model has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        let offline = self.is_offline();
        match self.fetch(name, offline) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(error) if self.was_cached && !offline && !matches!(error, HFError::Io(_)) => {
                tracing::warn!(
                    "{}; using the files in the local cache",
                    explain(&self.repository.repo_path(), &error)
                );
                self.offline.store(true, Ordering::Relaxed);
                self.file(name)
            }
            Err(error) => Err(explain(&self.repository.repo_path(), &error)),
        }
    }

    fn fetch(&self, name: &str, cache_only: bool) -> HFResult<PathBuf> {
        let download = self
            .repository
            .download_file()
            .filename(name)
            .revision(&self.revision);
        download
            .local_files_only(cache_only)
            .progress(Bar::new(name))
            .send()
    }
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

fn offline_by_choice() -> bool {
    env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn explain(model: &str, error: &HFError) -> HubError {
    let reason = match error {
        HFError::RepoNotFound { .. } => return HubError::NotFound(model.to_owned()),
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "the hub refused it; check the name, and set HF_TOKEN if the model is private or gated"
                .to_owned()
        }
        // The outer errors say only that a request failed. The innermost says why.
        _ => match iter::successors(error.source(), |&cause| cause.source()).last() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        },
    };
    HubError::Download {
        model: model.to_owned(),
        reason,
    }
}

/// A download's progress bar, which appears on a terminal once there is something to fetch.
struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Self {
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
        );
        let style = style.expect("the template is valid");
        Self(
            ProgressBar::hidden()
                .with_style(style)
                .with_message(file.to_owned()),
        )
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::debug!(file = self.0.message(), bytes = total_bytes, "downloading");
                self.0.set_length(*total_bytes);
                self.0.set_draw_target(ProgressDrawTarget::stderr());
            }
            DownloadEvent::Progress { files } => files
                .iter()
                .for_each(|file| self.0.set_position(file.bytes_completed)),
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
