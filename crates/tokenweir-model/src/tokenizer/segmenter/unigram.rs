//! SentencePiece's unigram model, which takes the pieces whose scores have the highest sum.
//!
//! It adds in 32 bits, and the rounding decides between the same pieces in two orders. The library adds in 64.

use tokenizers::{Model, ModelWrapper};

use crate::tokenizer::pieces::{PieceKind, VocabularyPiece};

/// How much less than any piece a character scores that is none.
const UNKNOWN_PENALTY: f32 = 10.0;
/// What a piece that is to stay whole scores for each byte past its first. All others score below 0.
const WHOLE_BONUS: f32 = 0.1;

pub(super) struct Unigram {
    /// By id. `None` for a piece that is not looked for.
    scores: Box<[Option<f32>]>,
    unknown_score: f32,
    longest_piece: usize,
}

/// The best way to a place in the text.
#[derive(Clone, Copy)]
struct BestPath {
    score: f32,
    last_piece_start: usize,
}

impl Unigram {
    pub(super) fn new(pieces: &[VocabularyPiece]) -> Self {
        let score = |piece: &VocabularyPiece| match piece.kind {
            PieceKind::Normal => Some(piece.score),
            PieceKind::Whole => Some(WHOLE_BONUS * (piece.text.len() - 1) as f32),
            _ => None,
        };
        let scores: Box<[_]> = pieces.iter().map(score).collect();
        let found = pieces.iter().filter(|piece| score(piece).is_some());
        Self {
            unknown_score: scores.iter().flatten().copied().fold(0.0, f32::min) - UNKNOWN_PENALTY,
            longest_piece: found.map(|piece| piece.text.len()).max().unwrap_or(0),
            scores,
        }
    }

    pub(super) fn symbols<'a>(&self, model: &ModelWrapper, text: &'a str) -> Vec<&'a str> {
        let mut paths: Vec<Option<BestPath>> = vec![None; text.len() + 1];
        for (start, first) in text.char_indices() {
            let score_so_far = paths[start].map_or(0.0, |path| path.score);
            let first_end = start + first.len_utf8();
            let last_end = (start + self.longest_piece).clamp(first_end, text.len());
            for end in (first_end..=last_end).filter(|&end| text.is_char_boundary(end)) {
                let known = model
                    .token_to_id(&text[start..end])
                    .and_then(|id| self.scores[id as usize]);
                let Some(score) = known.or((end == first_end).then_some(self.unknown_score)) else {
                    continue;
                };
                let score = score_so_far + score;
                if paths[end].is_none_or(|best| score > best.score) {
                    paths[end] = Some(BestPath {
                        score,
                        last_piece_start: start,
                    });
                }
            }
        }
        let (mut symbols, mut end) = (Vec::new(), text.len());
        while let Some(path) = paths[end] {
            symbols.push(&text[path.last_piece_start..end]);
            end = path.last_piece_start;
        }
        symbols.reverse();
        symbols
    }
}
