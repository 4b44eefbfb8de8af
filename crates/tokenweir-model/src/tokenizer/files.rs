//! Reading a tokenizer from the several files that describe it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    AddedToken, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Tokenizer, TokenizerImpl,
};

use super::segmenter::Segmenter;
use super::{charsmap, gguf, sentencepiece, tekken, tiktoken};
use crate::checkpoint::read_text;
use crate::error::Cause;
use crate::{Checkpoint, LoadError};

const FILE_NAMES: &str = "tokenizer.json, tiktoken.model, tekken.json or tokenizer.model";

/// A tokenizer of any kind of file, in the library's terms.
pub(super) struct TokenizerParts {
    pub(super) library: Tokenizer,
    /// Stands in for the library's model, if that would give other ids.
    pub(super) segmenter: Option<Segmenter>,
    /// The tokens that a template knows by name, such as `bos_token`.
    pub(super) special_tokens: BTreeMap<String, String>,
}

impl From<Tokenizer> for TokenizerParts {
    fn from(library: Tokenizer) -> Self {
        Self {
            library,
            segmenter: None,
            special_tokens: BTreeMap::new(),
        }
    }
}

/// The tokenizer with what the configuration adds to it, and the file that it came from.
pub(super) fn read(checkpoint: &Checkpoint) -> Result<(TokenizerParts, PathBuf), LoadError> {
    let config = checkpoint.config("tokenizer_config.json")?;
    let mut declared = declared_tokens(&config);
    let (parts, path) = if let Some(file) = checkpoint.gguf() {
        (gguf::convert(&file.header), file.path.clone())
    } else if let Some(path) = checkpoint.file("tokenizer.json")? {
        (Ok(read_tokenizer(&path)?.into()), path)
    } else if let Some(path) = checkpoint.file("tiktoken.model")? {
        let library = tiktoken::convert(&read_text(&path)?, &declared);
        (library.map(TokenizerParts::from), path)
    } else if let Some(path) = tekken::find(checkpoint)? {
        (tekken::convert(&read_text(&path)?), path)
    } else if let Some(path) = sentencepiece::find(checkpoint)? {
        declared = sentencepiece::with_older_tokens(declared, checkpoint)?;
        let file = sentencepiece::read(&path)?;
        (sentencepiece::convert(file, &config, &declared), path)
    } else {
        return Err(checkpoint.missing_tokenizer(FILE_NAMES));
    };
    let mut parts = parts.map_err(|cause| LoadError::file(&path, cause))?;
    let named = special_tokens(checkpoint, &config)?;
    parts.special_tokens.extend(named);
    add_tokens(&mut parts.library, declared, &parts.special_tokens)
        .map_err(|cause| LoadError::file(&path, cause))?;
    lighten_model(&mut parts.library);
    Ok((parts, path))
}

/// Not told the kind of model, the library first reads it into three trees, which take several times its own memory.
fn read_tokenizer(path: &Path) -> Result<Tokenizer, LoadError> {
    type BpeTokenizer = TokenizerImpl<
        BPE,
        NormalizerWrapper,
        PreTokenizerWrapper,
        PostProcessorWrapper,
        DecoderWrapper,
    >;
    let text = read_text(path)?;
    charsmap::check_in_json(&text).map_err(|cause| LoadError::file(path, cause))?;
    let bpe = serde_json::from_str::<BpeTokenizer>(&text).map(Tokenizer::from);
    bpe.or_else(|_| text.parse::<Tokenizer>())
        .map_err(|error| LoadError::file(path, error))
}

/// The tokens that the configuration names, such as `bos_token`.
fn special_tokens(
    checkpoint: &Checkpoint,
    config: &Value,
) -> Result<BTreeMap<String, String>, LoadError> {
    // transformers reads the older file only where the newer key is absent, and then lets it win.
    let older = match config.get("added_tokens_decoder") {
        Some(_) => Value::Null,
        None => checkpoint.config("special_tokens_map.json")?,
    };
    let entries = [config, &config["extra_special_tokens"], &older]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    let named = entries
        .filter(|(name, _)| name.ends_with("_token"))
        .filter_map(|(name, token)| {
            let text = token.get("content").unwrap_or(token).as_str()?;
            Some((name.clone(), text.to_owned()))
        });
    Ok(named.collect())
}

/// The added tokens of `tokenizer_config.json`, by id.
fn declared_tokens(config: &Value) -> BTreeMap<u32, AddedToken> {
    let entries = config["added_tokens_decoder"]
        .as_object()
        .into_iter()
        .flatten();
    let tokens = entries.filter_map(|(id, token)| {
        let flag = |name: &str| token[name] == true;
        let added = AddedToken::from(token["content"].as_str()?, flag("special"))
            .normalized(flag("normalized"))
            .single_word(flag("single_word"))
            .lstrip(flag("lstrip"))
            .rstrip(flag("rstrip"));
        Some((id.parse().ok()?, added))
    });
    tokens.collect()
}

/// Adds the tokens that only the configuration has, as transformers does.
fn add_tokens(
    library: &mut Tokenizer,
    declared: BTreeMap<u32, AddedToken>,
    special_tokens: &BTreeMap<String, String>,
) -> Result<(), Cause> {
    library.add_tokens(declared.into_values())?;
    let added = library.get_added_vocabulary().get_vocab();
    let named = special_tokens
        .values()
        .filter(|&token| !added.contains_key(token));
    let named: Vec<_> = named.map(|token| AddedToken::from(token, true)).collect();
    library.add_tokens(named)?;
    Ok(())
}

/// Takes away what costs time or memory and changes no id.
fn lighten_model(library: &mut Tokenizer) {
    let mut model: ModelWrapper = library.get_model().clone();
    // The cache of words takes memory on every thread, and would let one client time another's words.
    model.resize_cache(0);
    if let ModelWrapper::BPE(bpe) = &mut model {
        // The library would join an empty affix to every letter.
        for affix in [
            &mut bpe.continuing_subword_prefix,
            &mut bpe.end_of_word_suffix,
        ] {
            affix.take_if(|affix| affix.is_empty());
        }
    }
    library.with_model(model);
}
