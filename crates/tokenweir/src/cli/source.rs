//! Where a command gets its output format and its chat template.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokenweir_core::{Format, Lexicon};
use tokenweir_model::{ChatTemplate, Checkpoint, Detection, LoadOptions, Model, load_format};

use super::checkpoint::CheckpointArgs;

/// The flags that override a model's own files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, clap::Args)]
pub(super) struct Overrides {
    /// The format of the model's output, by name or as a TOML file [default: found from the model's files]
    #[arg(long, env = "TOKENWEIR_FORMAT", value_name = "NAME|FILE")]
    pub(super) format: Option<String>,

    /// How calls are written, by vLLM's or SGLang's name for it; the rest is still found from the model's files
    #[arg(
        long,
        env = "TOKENWEIR_TOOL_CALL_PARSER",
        value_name = "NAME",
        conflicts_with = "format"
    )]
    pub(super) tool_call_parser: Option<String>,

    /// How reasoning is written, by vLLM's or SGLang's name for it [default: found from the model's files]
    #[arg(long, env = "TOKENWEIR_REASONING_PARSER", value_name = "NAME")]
    pub(super) reasoning_parser: Option<String>,

    /// A Jinja chat template to use in place of the model's own
    #[arg(long, env = "TOKENWEIR_CHAT_TEMPLATE", value_name = "FILE")]
    pub(super) chat_template: Option<PathBuf>,

    #[command(flatten)]
    pub(super) checkpoint: CheckpointArgs,
}

impl Overrides {
    pub(super) fn load_options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::default();
        options.format = self.format.as_deref().map(load_format).transpose()?;
        if let Some(name) = &self.tool_call_parser {
            options.tool_call_parser = name.parse().context("--tool-call-parser")?;
        }
        if let Some(name) = &self.reasoning_parser {
            options.reasoning_parser = name.parse().context("--reasoning-parser")?;
        }
        options.chat_template = self.chat_template.clone();
        options.allow_base_model = true;
        Ok(options)
    }
}

/// What a command that runs no model works from: a model's files, a chat template, a format, or several of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, clap::Args)]
pub(super) struct Source {
    /// A model's Hugging Face name, NAME:QUANT, folder or GGUF file, or a chat template's file
    #[arg(env = "TOKENWEIR_MODEL", value_name = "MODEL|TEMPLATE")]
    pub(super) model: Option<PathBuf>,

    #[command(flatten)]
    pub(super) overrides: Overrides,

    /// The tokens that a template without a model knows by name.
    #[arg(skip)]
    pub(super) special_tokens: BTreeMap<String, String>,

    /// The format that a case carries. Whatever is named outranks it, so that a mended format can be tried on the case.
    #[arg(skip)]
    pub(super) fallback_format_toml: Option<String>,
}

/// A [`Source`], read.
pub(super) struct Loaded {
    pub(super) lexicon: Lexicon,
    pub(super) template: Option<ChatTemplate>,
    /// How the format was found, if there was a model or a template to find it from.
    pub(super) detection: Option<Detection>,
}

impl Source {
    /// The model, if a whole one is named.
    pub(super) fn load_model(&self) -> Result<Option<Model>> {
        let Some(name) = &self.model else {
            return Ok(None);
        };
        ensure!(
            !names_format(name),
            "`{0}` is a format, and not a model or a template: use --format {0}",
            name.display()
        );
        let is_template = name.exists() && !name.is_dir() && !Checkpoint::is_gguf_file(name);
        if is_template {
            return Ok(None);
        }
        let options = self.overrides.load_options()?;
        let checkpoint = self.overrides.checkpoint.open(name)?;
        Ok(Some(Model::load(&checkpoint, &options)?))
    }

    pub(super) fn load(&self) -> Result<Loaded> {
        if let Some(model) = self.load_model()? {
            let (lexicon, detection) = (model.lexicon().clone(), Some(model.detection().clone()));
            return Ok(Loaded {
                lexicon,
                template: (!model.is_base_model()).then(|| model.into_template()),
                detection,
            });
        }
        let options = self.overrides.load_options()?;
        let Some(path) = options.chat_template.as_ref().or(self.model.as_ref()) else {
            let format = match (options.given_format(), &self.fallback_format_toml) {
                (Some(format), _) => format,
                (None, Some(toml)) => Format::parse(toml).context("format_toml")?,
                (None, None) => bail!("name a model, a chat template or a format"),
            };
            return Ok(Loaded {
                lexicon: format.into(),
                template: None,
                detection: None,
            });
        };
        let mut template = ChatTemplate::from_file(path, &self.special_tokens)?;
        let detection = Detection::of_template(&template, &options);
        let format = detection.format().clone();
        template.set_format(&format);
        Ok(Loaded {
            lexicon: format.into(),
            template: Some(template),
            detection: Some(detection),
        })
    }
}

/// A format's file would pass for a template, and its name would be looked up on the hub.
fn names_format(name: &Path) -> bool {
    name.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        || !name.exists() && name.to_str().and_then(Format::named).is_some()
}
