//! SentencePiece's `tokenizer.model`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use prost::Message;
use serde_json::Value;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{Precompiled, Replace};
use tokenizers::{AddedToken, NormalizerWrapper, Tokenizer};

use super::charsmap;
use super::files::TokenizerParts;
use super::pieces::{self, PieceKind, SPACE, SpacePrefix, VocabularyPiece};
use super::segmenter::Segmenter;
use crate::checkpoint::read_small;
use crate::error::Cause;
use crate::{Checkpoint, LoadError};

const UNIGRAM: i32 = 1;
const BPE: i32 = 2;
/// How far past the file's own ids a configuration may put a token.
const MAX_DECLARED_IDS: usize = 1 << 18;

/// The fields of `sentencepiece_model.proto` that decide the ids.
#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
    #[prost(string, optional, tag = "46", default = "<s>")]
    bos_piece: Option<String>,
    #[prost(string, optional, tag = "47", default = "</s>")]
    eos_piece: Option<String>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    escape_whitespaces: Option<bool>,
}

/// Mistral's file of the newest version, else the plain one.
pub(super) fn find(checkpoint: &Checkpoint) -> Result<Option<PathBuf>, LoadError> {
    let versioned = versioned_file(checkpoint).map(|(_, name)| name);
    let names = versioned
        .as_deref()
        .into_iter()
        .chain(["tokenizer.model", "spiece.model"]);
    let mut found = names.filter_map(|name| checkpoint.file(name).transpose());
    found.next().transpose()
}

/// Mistral ends a file's name with its version, as in `tokenizer.model.v3`. An `m1` after that is about images.
fn versioned_file(checkpoint: &Checkpoint) -> Option<(u32, String)> {
    let versioned = checkpoint.file_names().into_iter().filter_map(|name| {
        let (_, suffix) = name.rsplit_once(".model.v")?;
        let version = suffix.split('m').next()?.parse().ok()?;
        Some((version, name))
    });
    versioned.max()
}

/// The version of a SentencePiece file that is Mistral's, by its name or else by its control tokens.
pub(crate) fn mistral_version(
    checkpoint: &Checkpoint,
    has_token: impl Fn(&'static str) -> bool,
) -> Result<Option<u32>, LoadError> {
    if let Some((version, _)) = versioned_file(checkpoint) {
        return Ok(Some(version));
    }
    let by_token = [("[SYSTEM_PROMPT]", 7), ("[AVAILABLE_TOOLS]", 3)];
    let Some((_, version)) = by_token.into_iter().find(|(token, _)| has_token(token)) else {
        return Ok(None);
    };
    Ok(find(checkpoint)?.map(|_| version))
}

pub(super) fn read(path: &Path) -> Result<ModelProto, LoadError> {
    let bytes = read_small(path, "SentencePiece model")?;
    ModelProto::decode(bytes.as_slice()).map_err(|error| {
        let problem = format!("it is no SentencePiece model, or is cut off ({error})");
        LoadError::file(path, problem)
    })
}

/// The added tokens as transformers finds them for such a file: also in `added_tokens.json`, and before normalizing.
pub(super) fn with_older_tokens(
    declared: BTreeMap<u32, AddedToken>,
    checkpoint: &Checkpoint,
) -> Result<BTreeMap<u32, AddedToken>, LoadError> {
    let older = checkpoint.parsed::<BTreeMap<String, u32>>("added_tokens.json")?;
    let older = older.into_iter().flatten();
    let all = older
        .map(|(text, id)| (id, AddedToken::from(text, false)))
        .chain(declared);
    Ok(all
        .map(|(id, token)| (id, token.normalized(false)))
        .collect())
}

/// `config` is `tokenizer_config.json`, and `declared` are its added tokens.
pub(super) fn convert(
    file: ModelProto,
    config: &Value,
    declared: &BTreeMap<u32, AddedToken>,
) -> Result<TokenizerParts, Cause> {
    let (Some(trainer), Some(normalizer)) = (&file.trainer, &file.normalizer) else {
        return Err("it is no SentencePiece model, or is cut off".into());
    };
    if trainer.treat_whitespace_as_suffix || !normalizer.escape_whitespaces() {
        return Err(
            "only a SentencePiece model that spells a space as a leading ▁ can be read".into(),
        );
    }
    let prefix = if !normalizer.add_dummy_prefix() || config["add_prefix_space"] == false {
        SpacePrefix::Never
    } else if config["legacy"] == false {
        SpacePrefix::AtStart
    } else {
        SpacePrefix::Always
    };
    let all = all_pieces(&file.pieces, declared, prefix)?;
    let vocab = pieces::vocab(&all)?;
    let control_id = |text: &str| {
        let is_control = |&id: &u32| all[id as usize].kind == PieceKind::Control;
        vocab.get(text).copied().filter(is_control)
    };
    let (bos, eos) = (
        control_id(trainer.bos_piece()),
        control_id(trainer.eos_piece()),
    );

    let segmenter = match trainer.model_type() {
        BPE => Segmenter::bpe(&all)?,
        UNIGRAM => Segmenter::unigram(&all),
        other => {
            return Err(
                format!("its model is of type {other}, and neither BPE nor unigram").into(),
            );
        }
    };
    let mut library = Tokenizer::new(pieces::character_model(&all, vocab, Vec::new())?);
    pieces::spell_spaces(&mut library, normalizers(normalizer)?, prefix)?;
    pieces::add_tokens(&mut library, &all)?;
    pieces::frame_texts(
        &mut library,
        bos.filter(|_| config["add_bos_token"] != false),
        eos.filter(|_| config["add_eos_token"] == true),
    )?;
    let named = [("bos_token", bos), ("eos_token", eos)].into_iter();
    let named =
        named.filter_map(|(name, id)| Some((name.to_owned(), all[id? as usize].text.clone())));
    Ok(TokenizerParts {
        library,
        segmenter: Some(segmenter),
        special_tokens: named.collect(),
    })
}

/// The file's pieces, with the configuration's tokens at their ids.
fn all_pieces(
    listed: &[PieceProto],
    declared: &BTreeMap<u32, AddedToken>,
    prefix: SpacePrefix,
) -> Result<Vec<VocabularyPiece>, Cause> {
    let piece = |listed: &PieceProto| {
        // As an added token it is guarded in a request, but would have no space in it, and a prefix after it.
        let needs_normalizing = prefix == SpacePrefix::Always || listed.text.contains(SPACE);
        let kind = match PieceKind::numbered(listed.kind()) {
            _ if listed.text.is_empty() => PieceKind::Reserved,
            PieceKind::Added if needs_normalizing => PieceKind::Whole,
            kind => kind,
        };
        VocabularyPiece {
            text: listed.text.clone(),
            score: listed.score,
            kind,
        }
    };
    let mut all = Vec::from_iter(listed.iter().map(piece));
    for (&id, token) in declared {
        let id = id as usize;
        if id > listed.len() + MAX_DECLARED_IDS {
            return Err(format!(
                "the added token {id} is far beyond its {} tokens",
                listed.len()
            )
            .into());
        }
        all.extend((all.len()..=id).map(|id| VocabularyPiece {
            text: format!("<|reserved_token_{id}|>"),
            score: 0.0,
            kind: PieceKind::Reserved,
        }));
        if all[id].text != token.content {
            all[id].text = token.content.clone();
            all[id].kind = PieceKind::Reserved;
        }
    }
    Ok(all)
}

fn normalizers(spec: &NormalizerSpec) -> Result<Vec<NormalizerWrapper>, Cause> {
    let mut steps = Vec::new();
    if !spec.precompiled_charsmap.is_empty() {
        charsmap::check(&spec.precompiled_charsmap)?;
        let map = Precompiled::from(&spec.precompiled_charsmap)?;
        // The library takes CRLF for one character, and would keep only what its CR becomes.
        if let Some(carriage_return) = map.transform("\r") {
            steps.push(Replace::new("\r\n", format!("{carriage_return}\n"))?.into());
        }
        steps.push(map.into());
    }
    if spec.remove_extra_whitespaces() {
        for (spaces, kept) in [(" {2,}", " "), (r"\A | \z", "")] {
            steps.push(Replace::new(ReplacePattern::Regex(spaces.to_owned()), kept)?.into());
        }
    }
    Ok(steps)
}
