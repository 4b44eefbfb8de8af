//! A vocabulary as SentencePiece lists it, and GGUF after it: each id has a text, a score and a kind.

use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::sequence::Sequence as Decoders;
use tokenizers::decoders::strip::Strip;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{Prepend, Replace, Sequence as Normalizers};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, NormalizerWrapper, Tokenizer};

use crate::error::Cause;

/// How SentencePiece spells a space.
pub(super) const SPACE: &str = "▁";

// The automata that find added tokens take many times their size.
const MAX_TOKEN_BYTES: usize = 4096;
const MAX_ADDED_BYTES: usize = 1 << 20;

pub(super) struct VocabularyPiece {
    pub(super) text: String,
    pub(super) score: f32,
    pub(super) kind: PieceKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PieceKind {
    /// Merges can make it.
    Normal,
    Unknown,
    Control,
    /// It is found in the text as given, before all else.
    Added,
    /// It is found in the normalized text, and takes no part in merges.
    Whole,
    /// A single byte, or a filler. No text spells it.
    Reserved,
}

impl PieceKind {
    /// Both formats number the kinds alike.
    pub(super) fn numbered(number: i32) -> Self {
        match number {
            1 => Self::Normal,
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::Added,
            _ => Self::Reserved,
        }
    }
}

/// Where a text gets a space in front, so that its first word has the ids of any other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpacePrefix {
    Never,
    AtStart,
    /// At the start, and after each added token.
    Always,
}

pub(super) fn vocab(pieces: &[VocabularyPiece]) -> Result<Vocab, Cause> {
    if pieces.is_empty() {
        return Err("it has no tokens".into());
    }
    let mut vocab = Vocab::default();
    for (piece, id) in pieces.iter().zip(0..) {
        if piece.text.len() > MAX_TOKEN_BYTES {
            return Err(format!("token {id} has more than {MAX_TOKEN_BYTES} bytes").into());
        }
        if let Some(twin) = vocab.insert(piece.text.clone(), id) {
            return Err(format!("tokens {twin} and {id} have the same text").into());
        }
    }
    Ok(vocab)
}

/// A model of characters, which spells from its bytes one that it lacks.
pub(super) fn character_model(
    pieces: &[VocabularyPiece],
    vocab: Vocab,
    merges: Merges,
) -> Result<BPE, Cause> {
    let mut model = BPE::builder().vocab_and_merges(vocab, merges);
    if let Some(unknown) = pieces.iter().find(|piece| piece.kind == PieceKind::Unknown) {
        model = model.unk_token(unknown.text.clone());
    }
    model.byte_fallback(true).build()
}

/// Has spaces spelled as [`SPACE`], after the normalizers in `steps`.
pub(super) fn spell_spaces(
    library: &mut Tokenizer,
    mut steps: Vec<NormalizerWrapper>,
    prefix: SpacePrefix,
) -> Result<(), Cause> {
    match prefix {
        SpacePrefix::Never => {}
        SpacePrefix::AtStart => {
            library.with_pre_tokenizer(Some(Metaspace::new('▁', PrependScheme::First, false)));
        }
        SpacePrefix::Always => steps.push(Prepend::new(SPACE.to_owned()).into()),
    }
    steps.push(Replace::new(" ", SPACE)?.into());
    library.with_normalizer(Some(Normalizers::new(steps)))?;
    let mut decoders = vec![
        Replace::new(SPACE, " ")?.into(),
        ByteFallback::new().into(),
        Fuse::new().into(),
    ];
    if prefix != SpacePrefix::Never {
        decoders.push(Strip::new(' ', 1, 0).into());
    }
    library.with_decoder(Some(Decoders::new(decoders)));
    Ok(())
}

/// Adds the pieces that are found in a text before it is normalized.
pub(super) fn add_tokens(library: &mut Tokenizer, pieces: &[VocabularyPiece]) -> Result<(), Cause> {
    let added = pieces.iter().filter_map(|piece| {
        let is_special = matches!(piece.kind, PieceKind::Unknown | PieceKind::Control);
        let is_added = is_special || piece.kind == PieceKind::Added;
        is_added.then(|| AddedToken::from(&piece.text, is_special).normalized(false))
    });
    let added = Vec::from_iter(added);
    if added.iter().map(|token| token.content.len()).sum::<usize>() > MAX_ADDED_BYTES {
        return Err(format!("its added tokens have more than {MAX_ADDED_BYTES} bytes").into());
    }
    library.add_tokens(added)?;
    Ok(())
}

/// Sets the ids that go around a text with no chat template.
pub(super) fn frame_texts(
    library: &mut Tokenizer,
    bos: Option<u32>,
    eos: Option<u32>,
) -> Result<(), Cause> {
    let (bos, eos) = (bos.map(|id| ("bos", id)), eos.map(|id| ("eos", id)));
    let name = |(name, _)| name;
    let order = [bos.map(name), Some("$A"), eos.map(name)];
    let frame = TemplateProcessing::builder()
        .try_single(Vec::from_iter(order.into_iter().flatten()))?
        .special_tokens(Vec::from_iter(bos.into_iter().chain(eos)))
        .build()?;
    library.with_post_processor(Some(frame));
    Ok(())
}
