//! A model's files, in a folder or on the Hugging Face hub.

mod read;

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenweir_hub::Hub;

pub(crate) use self::read::{read_config, read_text};
use crate::LoadError;

/// A model's files. Those on the hub are downloaded when first asked for, and then work offline.
///
/// Every method may block on the network.
#[derive(Debug)]
pub struct Checkpoint {
    name: String,
    source: CheckpointSource,
}

#[derive(Debug)]
enum CheckpointSource {
    Folder(PathBuf),
    Hub(Hub),
}

impl Checkpoint {
    /// Opens the folder of this name or, if there is none, the model of this name on the hub.
    pub fn open(name_or_folder: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = name_or_folder.as_ref();
        let name = path.to_string_lossy().into_owned();
        let source = if path.is_dir() {
            CheckpointSource::Folder(path.to_owned())
        } else if path.exists() {
            return Err(LoadError::file(
                path,
                "a model is a folder or a name on the hub, and this is a file",
            ));
        } else {
            CheckpointSource::Hub(Hub::open(&name)?)
        };
        Ok(Self { name, source })
    }

    /// The name or folder that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where a file is on disk, or `None` if the checkpoint has no such file.
    #[doc(hidden)]
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, LoadError> {
        // Names also come from the checkpoint's own index, which is not to lead out of it.
        if !stays_inside(name) {
            return Ok(None);
        }
        match &self.source {
            CheckpointSource::Folder(folder) => {
                Ok(Some(folder.join(name)).filter(|path| path.is_file()))
            }
            CheckpointSource::Hub(hub) => Ok(hub.file(name)?),
        }
    }

    /// The safetensors files that hold the weights.
    #[doc(hidden)]
    pub fn weights(&self) -> Result<Vec<PathBuf>, LoadError> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }

        if let Some(whole) = self.file("model.safetensors")? {
            return Ok(vec![whole]);
        }
        let index = self.parsed("model.safetensors.index.json")?;
        let Index { weight_map } = index
            .ok_or_else(|| self.missing("model.safetensors or model.safetensors.index.json"))?;
        let shards: BTreeSet<_> = weight_map.into_values().collect();
        shards
            .iter()
            .map(|shard| self.file(shard)?.ok_or_else(|| self.missing(shard)))
            .collect()
    }

    /// A configuration file's value. One that is absent reads as null, in which every key is absent too.
    #[doc(hidden)]
    pub fn config(&self, name: &str) -> Result<Value, LoadError> {
        Ok(self.parsed(name)?.unwrap_or_default())
    }

    /// What a configuration file holds, or `None` if the checkpoint has no such file. An error names the key.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, LoadError> {
        self.file(name)?.map(|path| read_config(&path)).transpose()
    }

    pub(crate) fn missing(&self, wanted: &str) -> LoadError {
        let offline = matches!(&self.source, CheckpointSource::Hub(hub) if hub.is_offline());
        let note = if offline {
            " in the local cache, and the hub is out of reach"
        } else {
            ""
        };
        LoadError::Missing {
            model: self.name.clone(),
            wanted: format!("{wanted}{note}"),
        }
    }
}

fn stays_inside(path: &str) -> bool {
    Path::new(path)
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
}
