//! Where a command gets its output format and its chat template.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokenweir_core::{Format, Lexicon};
use tokenweir_model::{ChatTemplate, Checkpoint, LoadOptions, Model, load_format};

/// The flags that override a model's own files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, clap::Args)]
pub(super) struct Overrides {
    /// The format of the model's output, by name or as a TOML file [default: found from the model's files]
    #[arg(long, env = "TOKENWEIR_FORMAT", value_name = "NAME|FILE")]
    pub(super) format: Option<String>,

    /// A Jinja chat template to use in place of the model's own
    #[arg(long, env = "TOKENWEIR_CHAT_TEMPLATE", value_name = "FILE")]
    pub(super) chat_template: Option<PathBuf>,
}

impl Overrides {
    pub(super) fn load_options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::default();
        options.format = self.format.as_deref().map(load_format).transpose()?;
        options.chat_template = self.chat_template.clone();
        Ok(options)
    }
}

/// What a command that runs no model works from: a model's files, a chat template, a format, or several of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, clap::Args)]
pub(super) struct Source {
    /// A model's Hugging Face name or folder, or a chat template's file
    #[arg(env = "TOKENWEIR_MODEL", value_name = "MODEL|TEMPLATE")]
    pub(super) model: Option<PathBuf>,

    #[command(flatten)]
    pub(super) overrides: Overrides,

    /// The tokens that a template without a model knows by name.
    #[arg(skip)]
    pub(super) special_tokens: BTreeMap<String, String>,
}

/// A [`Source`], read.
pub(super) struct Loaded {
    pub(super) lexicon: Lexicon,
    pub(super) template: Option<ChatTemplate>,
}

impl Source {
    pub(super) fn load(&self) -> Result<Loaded> {
        let options = self.overrides.load_options()?;
        if let Some(name) = self.model.as_ref().filter(|model| !model.is_file()) {
            let model = Model::load(&Checkpoint::open(name)?, &options)?;
            return Ok(Loaded { lexicon: model.lexicon().clone(), template: Some(model.into_template()) });
        }
        let Some(path) = options.chat_template.as_ref().or(self.model.as_ref()) else {
            let format = options.format.context("name a model, a chat template or a format")?;
            return Ok(Loaded { lexicon: format.into(), template: None });
        };
        let mut template = ChatTemplate::from_file(path, &self.special_tokens)?;
        let format = options.format.unwrap_or_else(Format::plain);
        template.set_format(&format);
        Ok(Loaded { lexicon: format.into(), template: Some(template) })
    }
}
