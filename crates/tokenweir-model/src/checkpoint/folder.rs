//! The place that holds a model's files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use tokenweir_hub::Hub;

use crate::LoadError;

#[derive(Debug)]
pub(super) enum ModelFolder {
    Local(PathBuf),
    Hub(Box<Hub>),
}

impl ModelFolder {
    /// The folder that a file is in.
    pub(super) fn around(file: &Path) -> Self {
        let parent = file
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        Self::Local(parent.unwrap_or(Path::new(".")).to_owned())
    }

    /// Where a file is on disk, or `None` if there is no such file.
    pub(super) fn file(&self, name: &str) -> Result<Option<PathBuf>, LoadError> {
        // Names also come from a checkpoint's own index, which is not to lead out of it.
        if !stays_inside(name) {
            return Ok(None);
        }
        match self {
            Self::Local(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(hub) => Ok(hub.file(name)?),
        }
    }

    /// In alphabetical order. Only the hub's include those in subfolders.
    pub(super) fn file_names(&self) -> Vec<String> {
        let mut names = match self {
            Self::Local(folder) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
                names.collect()
            }
            Self::Hub(hub) => hub.file_names(),
        };
        names.sort();
        names
    }

    /// What to add to "it has no such file".
    pub(super) fn note_on_missing_files(&self) -> &'static str {
        match self {
            Self::Hub(hub) if hub.is_offline() => {
                " in the local cache, and the hub is out of reach"
            }
            _ => "",
        }
    }
}

fn stays_inside(path: &str) -> bool {
    Path::new(path)
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
}
