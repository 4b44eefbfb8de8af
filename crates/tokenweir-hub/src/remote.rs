//! Requests to the hub, each with a timeout, which the library lacks.

use std::collections::HashSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, iter, thread};

use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepositorySync, HFResult, RepoTypeModel};

use crate::download::Download;
use crate::{is_commit_id, settings};

/// Every model but a GGUF has one of these.
const LANDMARKS: [&str; 3] = ["tokenizer_config.json", "config.json", "params.json"];

pub(crate) type Repository = HFRepositorySync<RepoTypeModel>;

#[derive(Debug)]
pub(crate) struct Commit {
    pub(crate) id: String,
    /// `None` if the hub has not listed them.
    pub(crate) file_names: Option<Vec<String>>,
}

impl Commit {
    pub(crate) fn unlisted(id: String) -> Self {
        Self {
            id,
            file_names: None,
        }
    }

    /// `None` if that is not known.
    pub(crate) fn has_file(&self, name: &str) -> Option<bool> {
        Some(
            self.file_names
                .as_ref()?
                .iter()
                .any(|listed| listed == name),
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RemoteError {
    #[error("the hub was silent for {} seconds", .0.as_secs())]
    Timeout(Duration),
    #[error("the hub has no such model with a revision `{0}`")]
    NoRevision(String),
    #[error(
        "the hub refused it; check the name, and set HF_TOKEN if the model is private or gated"
    )]
    Refused,
    #[error(
        "the cache cannot be written ({0}); HF_HUB_CACHE names another, and HF_HUB_OFFLINE=1 uses it as it is"
    )]
    Cache(io::Error),
    #[error("{0}")]
    Other(String),
}

impl From<HFError> for RemoteError {
    fn from(error: HFError) -> Self {
        match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => Self::Refused,
            HFError::RevisionNotFound { revision, .. } => Self::NoRevision(revision),
            HFError::Io(error) => Self::Cache(error),
            // The outer errors say only that a request failed. The innermost says why.
            _ => match iter::successors(error.source(), |&cause| cause.source()).last() {
                Some(cause) => Self::Other(format!("{error}: {cause}")),
                None => Self::Other(error.to_string()),
            },
        }
    }
}

/// A model's repository.
#[derive(Debug)]
pub(crate) struct Remote {
    repository: Repository,
    cache_folder: PathBuf,
}

impl Remote {
    pub(crate) fn new(name: &str) -> Result<Self, RemoteError> {
        let cache_folder = hf_hub::resolve_cache_dir();
        let mut client = HFClient::builder()
            .cache_dir(&cache_folder)
            .retry_max_attempts(2);
        if let Some(token) = settings::older_token() {
            client = client.token(token);
        }
        let (owner, model) = hf_hub::split_id(name);
        Ok(Self {
            repository: client.build_sync()?.model(owner, model),
            cache_folder,
        })
    }

    /// Where downloads go, those of all models.
    pub(crate) fn cache_folder(&self) -> &Path {
        &self.cache_folder
    }

    /// The commit that a revision stands for now.
    pub(crate) fn resolve(&self, revision: &str, timeout: Duration) -> Result<Commit, RemoteError> {
        let revision = revision.to_owned();
        let commit = self.ask(timeout, move |repository, _| {
            // A mirror may serve only files, and the hub limits the rate of its API first.
            listed_commit(repository, &revision)
                .or_else(|error| commit_of_landmark(repository, &revision).unwrap_or(Err(error)))
        })?;
        if !is_commit_id(&commit.id) {
            return Err(RemoteError::Other("the hub named no commit".to_owned()));
        }
        Ok(commit)
    }

    /// The files that are the same in two commits, as far as the hub tells.
    pub(crate) fn unchanged_files(
        &self,
        old: &str,
        new: &str,
        timeout: Duration,
    ) -> HashSet<String> {
        let [old, new] = [old, new].map(|commit| {
            let commit = commit.to_owned();
            let files = self.ask(timeout, move |repository, _| {
                file_digests(repository, commit)
            });
            files.unwrap_or_default()
        });
        old.intersection(&new)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Puts a file into the cache. It is `None` if the commit has no such file.
    pub(crate) fn download(
        &self,
        commit: &str,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<PathBuf>, RemoteError> {
        let (commit, name) = (commit.to_owned(), name.to_owned());
        self.ask(timeout, move |repository, received_bytes| {
            let download = Download {
                repository,
                commit,
                name,
                received_bytes,
            };
            download.to_cache()
        })
    }

    /// Runs a request on a thread, which is left behind once its count of received bytes stands still for `timeout`.
    fn ask<T: Send + 'static>(
        &self,
        timeout: Duration,
        request: impl FnOnce(&Repository, Arc<AtomicU64>) -> HFResult<T> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let (sender, answer) = mpsc::channel();
        let received_bytes = Arc::new(AtomicU64::new(0));
        let (repository, counter) = (self.repository.clone(), received_bytes.clone());
        thread::spawn(move || {
            let _nobody_waits = sender.send(request(&repository, counter));
        });
        loop {
            let before = received_bytes.load(Ordering::Relaxed);
            match answer.recv_timeout(timeout) {
                Ok(answer) => return Ok(answer?),
                Err(RecvTimeoutError::Timeout)
                    if received_bytes.load(Ordering::Relaxed) != before => {}
                Err(RecvTimeoutError::Timeout) => return Err(RemoteError::Timeout(timeout)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(RemoteError::Other("the hub's client panicked".to_owned()));
                }
            }
        }
    }
}

fn listed_commit(repository: &Repository, revision: &str) -> HFResult<Commit> {
    let fields = vec!["sha".to_owned(), "siblings".to_owned()];
    let info = repository.info().revision(revision).expand(fields).send()?;
    let names = info
        .siblings
        .map(|files| files.into_iter().map(|file| file.rfilename));
    Ok(Commit {
        id: info
            .sha
            .ok_or_else(|| HFError::malformed_response("the commit"))?,
        file_names: names.map(Iterator::collect),
    })
}

/// `None` if the revision has none of the landmarks.
fn commit_of_landmark(repository: &Repository, revision: &str) -> Option<HFResult<Commit>> {
    let mut answers = LANDMARKS.into_iter().map(|name| {
        let request = repository.get_file_metadata().filepath(name);
        request.revision(revision).send()
    });
    let found = answers.find(|answer| !matches!(answer, Err(HFError::EntryNotFound { .. })))?;
    Some(found.map(|file| Commit::unlisted(file.commit_hash)))
}

/// Each file's name, with Git's digest of it.
fn file_digests(repository: &Repository, commit: String) -> HFResult<HashSet<(String, String)>> {
    let entries = repository
        .list_tree()
        .revision(commit)
        .recursive(true)
        .send()?;
    let files = entries.into_iter().filter_map(|entry| match entry {
        RepoTreeEntry::File { path, oid, .. } => Some((path, oid)),
        RepoTreeEntry::Directory { .. } => None,
    });
    Ok(files.collect())
}
