//! Mistral's `tekken.json`: tiktoken's ranks, after a block of control tokens.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokenizers::models::bpe::BPE;

use super::files::TokenizerParts;
use super::pieces::{self, PieceKind, VocabularyPiece};
use super::{byte_level, tiktoken};
use crate::checkpoint::read_text;
use crate::error::Cause;
use crate::{Checkpoint, LoadError};

/// Files up to v7 may list no control tokens, and then have these.
const UNLISTED_CONTROL_TOKENS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] \
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] \
    [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";
const LAST_UNLISTED_VERSION: u32 = 7;
const MAX_CONTROL_TOKENS: usize = 1 << 16;

#[derive(Deserialize)]
struct TekkenFile<'a> {
    config: TekkenConfig,
    #[serde(borrow)]
    vocab: Vec<RankedToken<'a>>,
    special_tokens: Option<Vec<ControlToken>>,
}

#[derive(Deserialize)]
struct TekkenConfig {
    pattern: String,
    default_vocab_size: usize,
    default_num_special_tokens: usize,
    version: String,
}

impl TekkenConfig {
    fn version(&self) -> Option<u32> {
        self.version.strip_prefix('v')?.parse().ok()
    }
}

#[derive(Deserialize)]
struct RankedToken<'a> {
    #[serde(borrow)]
    token_bytes: Cow<'a, str>,
}

#[derive(Deserialize)]
struct ControlToken {
    rank: usize,
    token_str: String,
}

/// What the file says of prompts.
#[derive(Deserialize)]
pub(crate) struct TekkenSettings {
    config: TekkenConfig,
    model_settings_builder: Option<ModelSettings>,
}

#[derive(Deserialize)]
struct ModelSettings {
    reasoning_effort: Option<TekkenEfforts>,
}

/// The efforts that a prompt may state.
#[derive(Default, Deserialize)]
pub(crate) struct TekkenEfforts {
    pub(crate) values: Vec<String>,
    pub(crate) default: Option<String>,
}

impl TekkenSettings {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Option<Self>, LoadError> {
        let Some(path) = find(checkpoint)? else {
            return Ok(None);
        };
        serde_json::from_str(&read_text(&path)?).map_err(|error| LoadError::file(path, error))
    }

    pub(crate) fn version(&self) -> Option<u32> {
        self.config.version()
    }

    pub(crate) fn efforts(self) -> Option<TekkenEfforts> {
        self.model_settings_builder?.reasoning_effort
    }
}

/// `tekken.json`, or a file with more in its name.
pub(super) fn find(checkpoint: &Checkpoint) -> Result<Option<PathBuf>, LoadError> {
    let mut names = checkpoint.file_names();
    names.retain(|name| name.contains("tekken") && name.ends_with(".json"));
    checkpoint.file(names.first().map_or("tekken.json", String::as_str))
}

pub(super) fn convert(text: &str) -> Result<TokenizerParts, Cause> {
    let file: TekkenFile = serde_json::from_str(text)?;
    let mut all = control_pieces(&file)?;
    let size = file.config.default_vocab_size;
    let ranked = size
        .checked_sub(all.len())
        .and_then(|count| file.vocab.get(..count));
    let ranked =
        ranked.ok_or_else(|| format!("it does not have the {size} tokens that it states"))?;
    let mut ranks = HashMap::new();
    for (token, rank) in ranked.iter().zip(0..) {
        let bytes = BASE64_STANDARD.decode(token.token_bytes.as_bytes());
        let bytes = bytes.map_err(|_| format!("the token of rank {rank} is not in Base64"))?;
        all.push(piece(byte_level::spell(&bytes), PieceKind::Normal));
        ranks.insert(bytes, rank);
    }
    let model = BPE::builder()
        .vocab_and_merges(pieces::vocab(&all)?, tiktoken::merges(&ranks))
        .ignore_merges(true)
        .build()?;
    let mut library = byte_level::tokenizer(model, &[&file.config.pattern])?;
    pieces::add_tokens(&mut library, &all)?;
    let bos = library.token_to_id("<s>");
    pieces::frame_texts(&mut library, bos, None)?;
    let named = [("bos_token", "<s>"), ("eos_token", "</s>")];
    Ok(TokenizerParts {
        special_tokens: named.map(|(name, text)| (name.into(), text.into())).into(),
        ..library.into()
    })
}

fn control_pieces(file: &TekkenFile) -> Result<Vec<VocabularyPiece>, Cause> {
    let count = file.config.default_num_special_tokens;
    if count > MAX_CONTROL_TOKENS {
        return Err(format!("it has more than {MAX_CONTROL_TOKENS} special tokens").into());
    }
    let version = file.config.version();
    let named: HashMap<usize, &str> = match &file.special_tokens {
        Some(listed) => listed
            .iter()
            .map(|token| (token.rank, &*token.token_str))
            .collect(),
        None if version.is_some_and(|version| version <= LAST_UNLISTED_VERSION) => {
            UNLISTED_CONTROL_TOKENS.split(' ').enumerate().collect()
        }
        None => return Err("it lists no special_tokens".into()),
    };
    let text = |id| {
        named
            .get(&id)
            .map_or_else(|| format!("<SPECIAL_{id}>"), |&text| text.to_owned())
    };
    Ok((0..count)
        .map(|id| piece(text(id), PieceKind::Control))
        .collect())
}

fn piece(text: String, kind: PieceKind) -> VocabularyPiece {
    VocabularyPiece {
        text,
        score: 0.0,
        kind,
    }
}
