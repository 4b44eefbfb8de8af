//! The tokenizer in a GGUF's header, with the ids that llama.cpp gives.

mod markers;
mod pre_tokenizers;

use tokenizers::Tokenizer;
use tokenizers::models::bpe::{BPE, Merges, Vocab};

use self::pre_tokenizers::KnownPreTokenizer;
use super::byte_level;
use super::files::TokenizerParts;
use super::pieces::{self, PieceKind, SpacePrefix, VocabularyPiece};
use super::segmenter::Segmenter;
use crate::checkpoint::GgufHeader;
use crate::error::Cause;

const REMEDY: &str = "name the model that it was made from with --tokenizer NAME";

const STRIPPING_MODELS: [&str; 2] = ["phi-3", "phi3"];
const NEVER_STRIPPING: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

/// The kinds of tokenizer that can be read.
enum GgufTokenizer {
    ByteLevel(&'static KnownPreTokenizer),
    /// SentencePiece's BPE, which merges by scores.
    Scored,
    /// Characters as in SentencePiece, with a list of merges.
    Merged,
}

impl GgufTokenizer {
    fn of(header: &GgufHeader) -> Result<Self, String> {
        let unknown = |what, name: &str| format!("its {what} `{name:.80}` is not known; {REMEDY}");
        match (
            header.text("tokenizer.ggml.model"),
            header.text("tokenizer.ggml.pre"),
        ) {
            (Some("llama"), _) => Ok(Self::Scored),
            (Some("gemma4"), _) => Ok(Self::Merged),
            (Some("gpt2"), Some(name)) => KnownPreTokenizer::named(name)
                .map(Self::ByteLevel)
                .ok_or_else(|| unknown("pre-tokenizer", name)),
            (Some("gpt2"), None) => Err(format!("it does not name its pre-tokenizer; {REMEDY}")),
            (Some(name), _) => Err(unknown("kind of tokenizer", name)),
            (None, _) => Err(format!("it has no tokenizer; {REMEDY}")),
        }
    }
}

/// Whether llama.cpp starts every prompt with the BOS.
pub(crate) fn gguf_adds_bos(header: &GgufHeader) -> bool {
    let stated = header.flag("tokenizer.ggml.add_bos_token");
    match GgufTokenizer::of(header) {
        Ok(GgufTokenizer::ByteLevel(known)) => stated.unwrap_or(known.adds_bos),
        Ok(GgufTokenizer::Scored) => stated.unwrap_or(true),
        // Early files of this kind deny it, and llama.cpp overrules them.
        Ok(GgufTokenizer::Merged) => true,
        Err(_) => stated.unwrap_or(false),
    }
}

pub(super) fn convert(header: &GgufHeader) -> Result<TokenizerParts, Cause> {
    let kind = GgufTokenizer::of(header)?;
    let mut all = all_pieces(header)?;
    all.iter_mut().for_each(markers::retype);
    let vocab = pieces::vocab(&all)?;
    let with_spaces = |model, has_prefix_by_default| {
        let stated = header.flag("tokenizer.ggml.add_space_prefix");
        let prefix = if stated.unwrap_or(has_prefix_by_default) {
            SpacePrefix::Always
        } else {
            SpacePrefix::Never
        };
        let mut library = Tokenizer::new(model);
        pieces::spell_spaces(&mut library, Vec::new(), prefix).map(|()| library)
    };
    let mut parts = match kind {
        GgufTokenizer::ByteLevel(known) => {
            let merges = merges(header, &vocab)?;
            let model = BPE::builder()
                .vocab_and_merges(vocab, merges)
                .ignore_merges(known.takes_whole_words)
                .build()?;
            byte_level::tokenizer(model, known.patterns)?.into()
        }
        GgufTokenizer::Scored => {
            let model = pieces::character_model(&all, vocab, Vec::new())?;
            TokenizerParts {
                segmenter: Some(Segmenter::bpe(&all)?),
                ..with_spaces(model, true)?.into()
            }
        }
        GgufTokenizer::Merged => {
            let merges = merges(header, &vocab)?;
            with_spaces(pieces::character_model(&all, vocab, merges)?, false)?.into()
        }
    };
    pieces::add_tokens(&mut parts.library, &all)?;
    restore_stripping(header, &mut parts.library)?;
    let id = |role| header.token(role).map(|(id, _)| id);
    let adds_eos = header.flag("tokenizer.ggml.add_eos_token") == Some(true);
    pieces::frame_texts(
        &mut parts.library,
        id("bos").filter(|_| gguf_adds_bos(header)),
        id("eos").filter(|_| adds_eos),
    )?;
    Ok(parts)
}

/// The format cannot say that a token takes the whitespace after it, as Phi-3's do. So llama.cpp goes by the name.
fn restore_stripping(header: &GgufHeader, library: &mut Tokenizer) -> Result<(), Cause> {
    let name = header
        .text("general.name")
        .unwrap_or_default()
        .to_lowercase();
    if !STRIPPING_MODELS.iter().any(|model| name.contains(model)) {
        return Ok(());
    }
    let added = library.get_added_tokens_decoder().into_values();
    let stripping = added.filter(|token| !NEVER_STRIPPING.contains(&token.content.as_str()));
    library.add_tokens(Vec::from_iter(stripping.map(|token| token.rstrip(true))))?;
    Ok(())
}

fn all_pieces(header: &GgufHeader) -> Result<Vec<VocabularyPiece>, Cause> {
    let texts = Vec::from_iter(header.texts("tokenizer.ggml.tokens"));
    let column = |key| {
        let values = Vec::from_iter(header.numbers(key));
        if (1..texts.len()).contains(&values.len()) {
            return Err(format!("`{key}` is shorter than its list of tokens"));
        }
        Ok(values)
    };
    let scores = column("tokenizer.ggml.scores")?;
    let kinds = column("tokenizer.ggml.token_type")?;
    let piece = |(id, &text): (usize, &&str)| VocabularyPiece {
        text: match text {
            "" => format!("[EMPTY_{id}]"),
            text => text.to_owned(),
        },
        score: scores.get(id).map_or(0.0, |&score| score as f32),
        kind: kinds
            .get(id)
            .map_or(PieceKind::Normal, |&kind| PieceKind::numbered(kind as i32)),
    };
    Ok(texts.iter().enumerate().map(piece).collect())
}

/// The converter respells an added token that is in the vocabulary too, which leaves its merges with nothing to make.
fn merges(header: &GgufHeader, vocab: &Vocab) -> Result<Merges, Cause> {
    let pairs = header.texts("tokenizer.ggml.merges").filter_map(|pair| {
        let (left, right) = pair.split_once(' ')?;
        let tokens = [left, right, &[left, right].concat()];
        let is_usable = tokens.iter().all(|&token| vocab.contains_key(token));
        is_usable.then(|| (left.to_owned(), right.to_owned()))
    });
    let merges = Merges::from_iter(pairs);
    if merges.is_empty() {
        return Err(format!("its tokenizer has no merges; {REMEDY}").into());
    }
    Ok(merges)
}
