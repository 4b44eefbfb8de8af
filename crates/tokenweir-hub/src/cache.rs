//! A model's folder in the cache. `snapshots/COMMIT/` has its files, and `refs/REVISION` names a commit.
//!
//! Reading it takes no lock and writes nothing, so it may be read-only.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use crate::is_commit_id;

#[derive(Debug)]
pub(crate) struct ModelCache {
    folder: PathBuf,
}

impl ModelCache {
    pub(crate) fn new(cache: &Path, model: &str) -> Self {
        let folder = cache.join(format!("models--{}", model.replace('/', "--")));
        Self { folder }
    }

    /// The commit that a revision last stood for, if any of its files are here.
    pub(crate) fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = self
            .read_ref(revision)
            .unwrap_or_else(|| revision.to_owned());
        (is_commit_id(&commit) && !self.file_names(&commit).is_empty()).then_some(commit)
    }

    /// Fails if the cache is read-only.
    pub(crate) fn add_commit(&self, commit: &str) -> io::Result<()> {
        fs::create_dir_all(self.snapshot(commit))
    }

    /// Lets later runs find this commit without the hub. This run works even if it cannot be written.
    pub(crate) fn set_ref(&self, revision: &str, commit: &str) {
        if revision == commit || self.read_ref(revision).as_deref() == Some(commit) {
            return;
        }
        // Another process may be reading it.
        let draft = self.folder.join(format!(".ref-{}", process::id()));
        let path = self.folder.join("refs").join(revision);
        let written = fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::write(&draft, commit))
            .and_then(|()| fs::rename(&draft, &path));
        if let Err(error) = written {
            tracing::debug!("cannot write {}: {error}", path.display());
        }
    }

    pub(crate) fn file(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(name)).filter(|path| path.is_file())
    }

    pub(crate) fn file_size(&self, commit: &str, name: &str) -> u64 {
        fs::metadata(self.snapshot(commit).join(name)).map_or(0, |file| file.len())
    }

    /// With those in subfolders, as `FOLDER/NAME`.
    pub(crate) fn file_names(&self, commit: &str) -> Vec<String> {
        let (mut names, mut prefixes) = (Vec::new(), vec![String::new()]);
        while let Some(prefix) = prefixes.pop() {
            let entries = fs::read_dir(self.snapshot(commit).join(&prefix));
            for entry in entries.into_iter().flatten().flatten() {
                let name = format!("{prefix}{}", entry.file_name().display());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    prefixes.push(name + "/");
                } else if entry.path().is_file() {
                    names.push(name);
                }
            }
        }
        names
    }

    fn read_ref(&self, revision: &str) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned())
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }
}
