//! Which files a command reads for a model's name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokenweir_engine::WorkerModel;
use tokenweir_model::Checkpoint;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, clap::Args)]
pub(super) struct CheckpointArgs {
    /// The model's branch, tag or commit on the hub [default: main]
    #[arg(long, env = "TOKENWEIR_REVISION", value_name = "REVISION")]
    revision: Option<String>,

    /// Another model, whose tokenizer and chat template are used
    #[arg(long, env = "TOKENWEIR_TOKENIZER", value_name = "MODEL")]
    tokenizer: Option<String>,

    /// The branch, tag or commit of the tokenizer [default: main]
    #[arg(long, env = "TOKENWEIR_TOKENIZER_REVISION", value_name = "REVISION")]
    tokenizer_revision: Option<String>,

    /// The projector with which a GGUF sees images, or `none` [default: the one beside the GGUF]
    #[arg(long, env = "TOKENWEIR_MMPROJ", value_name = "FILE")]
    mmproj: Option<PathBuf>,
}

impl CheckpointArgs {
    pub(super) fn open(&self, model: &Path) -> Result<Checkpoint> {
        let mut checkpoint = Checkpoint::open_at(model, self.revision.as_deref())?;
        if let Some(path) = self.mmproj.as_deref() {
            let projector = Some(path).filter(|&path| path != "none");
            checkpoint.set_projector(projector).context("--mmproj")?;
        }
        let tokenizer = match (&self.tokenizer, &self.tokenizer_revision) {
            (Some(tokenizer), _) => Path::new(tokenizer),
            (None, Some(_)) => model,
            (None, None) => return Ok(checkpoint),
        };
        Ok(checkpoint.with_tokenizer(self.open_tokenizer(tokenizer)?))
    }

    /// Opens what a worker has loaded. A path of its own machine will do only if this one has it too.
    pub(super) fn open_worker_model(&self, worker: &WorkerModel) -> Result<Checkpoint> {
        let path = Path::new(&worker.source);
        let opened = match hub_cache_entry(&worker.source).filter(|_| !path.exists()) {
            Some((name, commit)) => {
                let revision = self.revision.clone().or(Some(commit.to_owned()));
                Self {
                    revision,
                    ..self.clone()
                }
                .open(Path::new(&name))
            }
            None => self.open(path),
        };
        match (opened, &self.tokenizer) {
            (Err(_), Some(tokenizer)) if !path.exists() => self.open_tokenizer(Path::new(tokenizer)),
            (opened, _) => opened.with_context(|| {
                format!(
                    "the worker serves `{}`, which cannot be read here; name the model in place of `auto`",
                    worker.source
                )
            }),
        }
    }

    fn open_tokenizer(&self, name: &Path) -> Result<Checkpoint> {
        Checkpoint::open_at(name, self.tokenizer_revision.as_deref()).context("--tokenizer")
    }
}

/// The model's name and its commit, for a path such as `/cache/models--OWNER--NAME/snapshots/COMMIT/FILE.gguf`.
fn hub_cache_entry(path: &str) -> Option<(String, &str)> {
    let (_, entry) = path.rsplit_once("/models--")?;
    let (folder, snapshot) = entry.split_once("/snapshots/")?;
    let name = folder.replacen("--", "/", 1);
    Some(match snapshot.trim_end_matches('/').split_once('/') {
        Some((commit, file)) => (format!("{name}:{file}"), commit),
        None => (name, snapshot.trim_end_matches('/')),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_the_hubs_cache_names_its_model() {
        let entry = |path| hub_cache_entry(path).map(|(name, commit)| format!("{name} {commit}"));
        assert_eq!(entry("/c/models--a--b/snapshots/1f/").unwrap(), "a/b 1f");
        assert_eq!(
            entry("/c/models--a--b/snapshots/1f/Q8/b.gguf").unwrap(),
            "a/b:Q8/b.gguf 1f"
        );
        assert_eq!(entry("/models/b"), None);
    }
}
