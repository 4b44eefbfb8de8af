//! A model's files: a folder, a GGUF, or either on the Hugging Face hub.

mod folder;
mod gguf;
mod read;

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenweir_hub::Hub;

use self::folder::ModelFolder;
pub(crate) use self::gguf::{Gguf, GgufHeader};
pub(crate) use self::read::{read_config, read_small, read_small_text, read_text};
use crate::LoadError;

/// A model's files. Those on the hub are downloaded when first asked for, and then work offline.
///
/// Every method may block on the network.
#[derive(Debug)]
pub struct Checkpoint {
    name: String,
    folder: ModelFolder,
    /// If the model is a GGUF, its header stands in for all the other files of the folder.
    gguf: Option<Gguf>,
    /// Another checkpoint that has the tokenizer.
    tokenizer: Option<Box<Checkpoint>>,
}

impl Checkpoint {
    /// Opens the folder or GGUF file of this name or, if there is none, the model of this name on the hub. There,
    /// `NAME:QUANT` is the GGUF of a quantization such as `Q4_K_M`, which is downloaded whole.
    pub fn open(name_or_folder: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::open_at(name_or_folder, None)
    }

    /// As [`open`](Self::open), at a branch, tag or commit on the hub. A local model has none, and ignores it.
    pub fn open_at(
        name_or_path: impl AsRef<Path>,
        revision: Option<&str>,
    ) -> Result<Self, LoadError> {
        let path = name_or_path.as_ref();
        let name = path.to_string_lossy().into_owned();
        let (folder, gguf) = if path.is_dir() {
            (ModelFolder::Local(path.to_owned()), None)
        } else if path.exists() || gguf::is_misspelled_path(path) {
            let folder = ModelFolder::around(path);
            let gguf = Gguf::open(path, &folder)?;
            (folder, Some(gguf))
        } else if let Some((repository, quant)) = name.split_once(':') {
            let folder = ModelFolder::Hub(Hub::open(repository, revision)?.into());
            let gguf = Gguf::of_quant(&folder, repository, quant)?;
            (folder, Some(gguf))
        } else {
            (ModelFolder::Hub(Hub::open(&name, revision)?.into()), None)
        };
        Ok(Self {
            name,
            folder,
            gguf,
            tokenizer: None,
        })
    }

    /// Takes the tokenizer from another checkpoint, and the chat template too if that has one.
    pub fn with_tokenizer(self, tokenizer: Checkpoint) -> Self {
        Self {
            tokenizer: Some(tokenizer.into()),
            ..self
        }
    }

    /// Gives a GGUF this projector, or none, in place of the one beside it.
    #[doc(hidden)]
    pub fn set_projector(&mut self, projector: Option<&Path>) -> Result<(), LoadError> {
        match (&mut self.gguf, projector) {
            (Some(gguf), _) => gguf.set_projector(projector),
            (None, Some(path)) => Err(LoadError::file(path, "only a GGUF takes a projector")),
            (None, None) => Ok(()),
        }
    }

    /// The name or path that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that a GGUF gives itself.
    #[doc(hidden)]
    pub fn stated_name(&self) -> Option<&str> {
        let name = self.gguf.as_ref()?.header.text("general.name");
        name.filter(|name| !name.is_empty())
    }

    /// Whether the model is a GGUF.
    #[doc(hidden)]
    pub fn is_gguf(&self) -> bool {
        self.gguf.is_some()
    }

    /// Whether this is a file that is meant as a GGUF, by its first bytes or by its name.
    #[doc(hidden)]
    pub fn is_gguf_file(path: &Path) -> bool {
        gguf::is_gguf_file(path)
    }

    /// Where a file is on disk, or `None` if the checkpoint has no such file.
    #[doc(hidden)]
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, LoadError> {
        match self.gguf {
            Some(_) => Ok(None),
            None => self.folder.file(name),
        }
    }

    /// The files that hold the weights: safetensors, or a GGUF's parts in their order.
    #[doc(hidden)]
    pub fn weights(&self) -> Result<Vec<PathBuf>, LoadError> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }

        let needed = |name: &str| self.folder.file(name)?.ok_or_else(|| self.missing(name));
        if let Some(gguf) = &self.gguf {
            return gguf.parts(needed);
        }
        if let Some(whole) = self.file("model.safetensors")? {
            return Ok(vec![whole]);
        }
        let index = self.parsed("model.safetensors.index.json")?;
        let Index { weight_map } = index
            .ok_or_else(|| self.missing("model.safetensors or model.safetensors.index.json"))?;
        let shards: BTreeSet<_> = weight_map.into_values().collect();
        shards.iter().map(|shard| needed(shard)).collect()
    }

    /// The file with which a GGUF sees images, if it has one.
    #[doc(hidden)]
    pub fn projector(&self) -> Result<Option<PathBuf>, LoadError> {
        match &self.gguf {
            Some(gguf) => gguf.projector(&self.folder),
            None => Ok(None),
        }
    }

    /// A configuration file's value. One that is absent reads as null, in which every key is absent too.
    #[doc(hidden)]
    pub fn config(&self, name: &str) -> Result<Value, LoadError> {
        Ok(self.parsed(name)?.unwrap_or_default())
    }

    /// What a configuration file holds, or `None` if the checkpoint has no such file. An error names the key.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, LoadError> {
        match &self.gguf {
            Some(gguf) => gguf.config(name),
            None => self.file(name)?.map(|path| read_config(&path)).transpose(),
        }
    }

    pub(crate) fn gguf(&self) -> Option<&Gguf> {
        self.gguf.as_ref()
    }

    /// The names that [`file`](Self::file) takes, as far as they are known, in alphabetical order.
    pub(crate) fn file_names(&self) -> Vec<String> {
        match self.gguf {
            Some(_) => Vec::new(),
            None => self.folder.file_names(),
        }
    }

    /// The checkpoint that has the tokenizer.
    pub(crate) fn tokenizer_files(&self) -> &Self {
        self.tokenizer.as_deref().unwrap_or(self)
    }

    /// The checkpoints that may have the chat template, the first choice first.
    pub(crate) fn template_files(&self) -> impl Iterator<Item = &Self> {
        self.tokenizer
            .as_deref()
            .into_iter()
            .chain(iter::once(self))
    }

    pub(crate) fn missing(&self, wanted: &str) -> LoadError {
        self.missing_with_remedy(wanted, "")
    }

    pub(crate) fn missing_tokenizer(&self, wanted: &str) -> LoadError {
        let quants = gguf::quants(&self.file_names()).join(", ");
        let remedy = match &self.folder {
            _ if quants.is_empty() => {
                "; name a model that has its tokenizer with --tokenizer".into()
            }
            ModelFolder::Local(_) => "; name one of its GGUF files".into(),
            ModelFolder::Hub(_) => format!("; name a GGUF as {}:QUANT, of {quants}", self.name),
        };
        self.missing_with_remedy(wanted, &remedy)
    }

    fn missing_with_remedy(&self, wanted: &str, remedy: &str) -> LoadError {
        let note = self.folder.note_on_missing_files();
        LoadError::Missing {
            model: self.name.clone(),
            wanted: format!("{wanted}{note}{remedy}"),
        }
    }
}
