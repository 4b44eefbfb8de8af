//! SentencePiece's two ways to cut a text into pieces. The library has both, but breaks ties otherwise.

mod merger;
mod unigram;

use tokenizers::{Model, ModelWrapper, Token};

use self::merger::ScoreMerger;
use self::unigram::Unigram;
use super::pieces::{PieceKind, VocabularyPiece};
use crate::error::Cause;

pub(super) struct Segmenter {
    algorithm: Algorithm,
    unknown_id: Option<u32>,
}

enum Algorithm {
    Bpe(ScoreMerger),
    Unigram(Unigram),
}

impl Segmenter {
    pub(super) fn bpe(pieces: &[VocabularyPiece]) -> Result<Self, Cause> {
        Ok(Self::new(Algorithm::Bpe(ScoreMerger::new(pieces)?), pieces))
    }

    pub(super) fn unigram(pieces: &[VocabularyPiece]) -> Self {
        Self::new(Algorithm::Unigram(Unigram::new(pieces)), pieces)
    }

    fn new(algorithm: Algorithm, pieces: &[VocabularyPiece]) -> Self {
        let unknown = pieces
            .iter()
            .position(|piece| piece.kind == PieceKind::Unknown);
        Self {
            algorithm,
            unknown_id: unknown.map(|id| id as u32),
        }
    }

    /// The tokens of a normalized text. `model` has the vocabulary, and spells the characters that are not in it.
    pub(super) fn tokenize(&self, model: &ModelWrapper, text: &str) -> Result<Vec<Token>, Cause> {
        let symbols = match &self.algorithm {
            Algorithm::Bpe(merger) => merger.symbols(model, text),
            Algorithm::Unigram(unigram) => unigram.symbols(model, text),
        };
        let mut tokens = Vec::with_capacity(symbols.len());
        for symbol in symbols {
            match model.token_to_id(symbol) {
                Some(id) => tokens.push(Token::new(id, symbol.to_owned(), (0, 0))),
                None => tokens.extend(model.tokenize(symbol)?),
            }
        }
        tokens.dedup_by(|a, b| a.id == b.id && Some(a.id) == self.unknown_id);
        Ok(tokens)
    }
}
