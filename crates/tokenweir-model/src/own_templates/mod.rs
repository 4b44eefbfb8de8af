//! Chat templates for the checkpoints whose makers ship Python code in place of one.
//!
//! Each renders what that code does, which `tests/references/` checks. They are probed and mended like any other.

use serde_json::{Value, json};

use crate::tokenizer::{TekkenSettings, mistral_version};
use crate::{Checkpoint, LoadError, LoadOptions, Tokenizer};

const DEEPSEEK_V32: &str = include_str!("deepseek_v32.jinja");
const DEEPSEEK_V4: &str = include_str!("deepseek_v4.jinja");
const MISTRAL_V1: &str = include_str!("mistral_v1.jinja");
const MISTRAL_V7: &str = include_str!("mistral_v7.jinja");

/// The versions of Mistral's tokenizer, each with the template that reads `version`.
const BY_MISTRAL_VERSION: [(u32, &str); 7] = [
    (1, MISTRAL_V1),
    (2, MISTRAL_V1),
    (3, MISTRAL_V1),
    (7, MISTRAL_V7),
    (11, MISTRAL_V7),
    (13, MISTRAL_V7),
    (15, MISTRAL_V7),
];

/// The `model_type` in `config.json`, which is also the name of the format and the template's `version`; the start of
/// the model's class there; the template.
const BY_MODEL_TYPE: [(&str, &str, &str); 3] = [
    ("deepseek_v32", "DeepseekV32For", DEEPSEEK_V32),
    ("deepseek_v4", "DeepseekV4For", DEEPSEEK_V4),
    ("deepseek_v41", "DeepseekV41For", DEEPSEEK_V4),
];

pub(crate) struct OwnTemplate {
    /// What it is for.
    pub(crate) name: String,
    pub(crate) source: String,
}

impl OwnTemplate {
    pub(crate) fn find(
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
        options: &LoadOptions,
    ) -> Result<Option<Self>, LoadError> {
        let config = checkpoint.config("config.json")?;
        let class = config["architectures"][0].as_str().unwrap_or_default();
        let by_class = BY_MODEL_TYPE
            .iter()
            .find(|(_, start, _)| class.starts_with(start));
        let by_name = |name: &str| BY_MODEL_TYPE.iter().find(|(known, ..)| *known == name);
        let stated = by_class.or_else(|| by_name(config["model_type"].as_str()?));
        match stated.or_else(|| by_name(options.given_format()?.name())) {
            Some(&(name, _, template)) => Ok(Some(Self::new(
                name.to_owned(),
                &[("version", json!(name))],
                template,
            ))),
            None => Self::for_mistral(checkpoint.tokenizer_files(), tokenizer),
        }
    }

    /// Sets variables before the template's own text.
    fn new(name: String, settings: &[(&str, Value)], template: &str) -> Self {
        let lines = settings
            .iter()
            .map(|(name, value)| format!("{{%- set {name} = {value} -%}}\n"));
        Self {
            name,
            source: String::from_iter(lines) + template,
        }
    }

    fn for_mistral(files: &Checkpoint, tokenizer: &Tokenizer) -> Result<Option<Self>, LoadError> {
        let has_token = |token| {
            let mut control_tokens = tokenizer.added_tokens().control_tokens();
            control_tokens.any(|known| known == token)
        };
        let tekken = TekkenSettings::read(files)?;
        let version = match &tekken {
            Some(tekken) => tekken.version(),
            None => mistral_version(files, has_token)?,
        };
        let known = BY_MISTRAL_VERSION
            .iter()
            .find(|(known, _)| Some(*known) == version);
        let Some((version, template)) = known else {
            return Ok(None);
        };
        let space = if tekken.is_none() && !puts_space_after_tokens(tokenizer) {
            " "
        } else {
            ""
        };
        let efforts = tekken.and_then(TekkenSettings::efforts).unwrap_or_default();
        let settings = [
            ("version", json!(version)),
            ("space", json!(space)),
            ("thinks", json!(has_token("[THINK]"))),
            ("efforts", json!(efforts.values)),
            ("default_effort", json!(efforts.default.unwrap_or_default())),
        ];
        let name = format!("Mistral's tokenizer v{version}");
        Ok(Some(Self::new(name, &settings, template)))
    }
}

/// Mistral's SentencePiece starts each text between control tokens with a space. The files for transformers turn that
/// off, as with `"legacy": false`, and leave it to the template.
fn puts_space_after_tokens(tokenizer: &Tokenizer) -> bool {
    let ids = tokenizer.encode("</s>a").unwrap_or_default();
    tokenizer.decode(&ids).ends_with(" a")
}
