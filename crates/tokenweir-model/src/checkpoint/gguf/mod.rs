//! A model in llama.cpp's format, whose header has what other checkpoints keep in several files.

mod config;
mod header;
mod names;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

pub(crate) use self::header::GgufHeader;
use self::header::MAGIC;
pub(super) use self::names::quants;
use super::ModelFolder;
use crate::LoadError;

#[derive(Debug)]
pub(crate) struct Gguf {
    /// The file or, if the model is split, its first part, which alone describes it.
    pub(crate) path: PathBuf,
    /// The same, within its folder or repository.
    name: String,
    pub(crate) header: GgufHeader,
    projector: Option<Projector>,
}

/// The second GGUF with which a model sees images.
#[derive(Debug)]
enum Projector {
    /// By its name in the model's folder or repository. It is downloaded only for an engine of our own.
    Beside(String),
    Given(PathBuf),
}

impl Gguf {
    /// Opens a file, which may be any part of a split model.
    pub(super) fn open(path: &Path, folder: &ModelFolder) -> Result<Self, LoadError> {
        let header = GgufHeader::read(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if header.count("split.no").unwrap_or(0) == 0 {
            return Self::new(path.to_owned(), name.into_owned(), header, folder);
        }
        let first = names::part(&name, 1).ok_or_else(|| misnamed_part(path))?;
        let path = path.with_file_name(&first);
        let header = GgufHeader::read(&path)?;
        Self::new(path, first, header, folder)
    }

    /// Downloads the file of a quantization, or its first part.
    pub(super) fn of_quant(
        folder: &ModelFolder,
        repository: &str,
        quant: &str,
    ) -> Result<Self, LoadError> {
        let all = folder.file_names();
        let missing = || {
            let others = match names::quants(&all).join(", ") {
                others if others.is_empty() => others,
                others => format!("; it has {others}"),
            };
            let note = folder.note_on_missing_files();
            LoadError::Missing {
                model: repository.to_owned(),
                wanted: format!("GGUF named for `{quant}`{note}{others}"),
            }
        };
        // A mirror may not list its files, and then only a whole name finds one.
        let whole_name = Some(quant).filter(|name| names::is_gguf(name));
        let name = names::of_quant(&all, quant)
            .or(whole_name)
            .ok_or_else(missing)?;
        let path = folder.file(name)?.ok_or_else(missing)?;
        let header = GgufHeader::read(&path)?;
        Self::new(path, name.to_owned(), header, folder)
    }

    fn new(
        path: PathBuf,
        name: String,
        header: GgufHeader,
        folder: &ModelFolder,
    ) -> Result<Self, LoadError> {
        let is_projector = is_projector(&header);
        let is_adapter = header.text("general.type") == Some("adapter");
        if is_projector || is_adapter {
            let kind = if is_projector { "projector" } else { "adapter" };
            let problem = format!("it is a model's {kind}; name the model's own GGUF");
            return Err(LoadError::file(path, problem));
        }
        let projector = find_projector(folder, &name).map(Projector::Beside);
        Ok(Self {
            path,
            name,
            header,
            projector,
        })
    }

    pub(super) fn set_projector(&mut self, path: Option<&Path>) -> Result<(), LoadError> {
        if let Some(path) = path
            && !is_projector(&GgufHeader::read(path)?)
        {
            return Err(LoadError::file(path, "this GGUF is no projector"));
        }
        self.projector = path.map(|path| Projector::Given(path.to_owned()));
        Ok(())
    }

    /// What the configuration file of this name would hold.
    pub(super) fn config<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, LoadError> {
        let config = config::of(self, name).map(serde_path_to_error::deserialize);
        config
            .transpose()
            .map_err(|error| LoadError::file(&self.path, error))
    }

    /// All the files of the model, each checked to be whole. `fetch` gives the path for a name.
    pub(super) fn parts(
        &self,
        fetch: impl Fn(&str) -> Result<PathBuf, LoadError>,
    ) -> Result<Vec<PathBuf>, LoadError> {
        let mut parts = vec![self.path.clone()];
        for number in 2..=self.header.count("split.count").unwrap_or(1) {
            let name = names::part(&self.name, number).ok_or_else(|| misnamed_part(&self.path))?;
            let path = fetch(&name)?;
            GgufHeader::read(&path)?;
            parts.push(path);
        }
        Ok(parts)
    }

    pub(super) fn projector(&self, folder: &ModelFolder) -> Result<Option<PathBuf>, LoadError> {
        match &self.projector {
            Some(Projector::Beside(name)) => folder.file(name),
            Some(Projector::Given(path)) => Ok(Some(path.clone())),
            None => Ok(None),
        }
    }
}

fn is_projector(header: &GgufHeader) -> bool {
    header.text("general.architecture") == Some("clip")
}

/// A repository holds one model, but a folder may hold several, and another model's projector would load too.
fn find_projector(folder: &ModelFolder, model: &str) -> Option<String> {
    let mut all = folder.file_names();
    if matches!(folder, ModelFolder::Local(_)) && names::has_other_model(&all, model) {
        all.retain(|name| names::mentions_model(name, model));
    }
    names::projector(&all).map(str::to_owned)
}

fn misnamed_part(path: &Path) -> LoadError {
    let problem = "it is a part of a split model, but is not named like NAME-00001-of-00003.gguf";
    LoadError::file(path, problem)
}

/// Only a regular file is looked into, since reading from a pipe would use its bytes up.
pub(super) fn is_gguf_file(path: &Path) -> bool {
    let starts_with_magic = || {
        let mut start = [0; MAGIC.len()];
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && start == *MAGIC
    };
    path.is_file() && (names::is_gguf(&path.to_string_lossy()) || starts_with_magic())
}

/// Whether a name that is no file was meant as one, and so is not to be looked up on the hub.
pub(super) fn is_misspelled_path(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let has_folder = |parent| Path::new(".").join(parent).is_dir();
    names::is_gguf(&name) && !name.contains(':') && path.parent().is_some_and(has_folder)
}
