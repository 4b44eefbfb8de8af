//! SentencePiece's BPE, which joins the two neighbours that make the piece of highest score.
//!
//! In a tie the leftmost pair wins. The library's BPE ranks every pair apart, so it would cut runs of spaces otherwise.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::{Model, ModelWrapper};

use crate::error::Cause;
use crate::tokenizer::pieces::{PieceKind, VocabularyPiece};

pub(super) struct ScoreMerger {
    /// By id, how many pieces have a higher score. `None` for one that merges do not make.
    ranks: Box<[Option<u32>]>,
    whole_pieces: AhoCorasick,
}

impl ScoreMerger {
    pub(super) fn new(pieces: &[VocabularyPiece]) -> Result<Self, Cause> {
        let mut scores = Vec::from_iter(pieces.iter().map(|piece| piece.score));
        scores.sort_unstable_by(|a, b| b.total_cmp(a));
        let rank = |piece: &VocabularyPiece| {
            let higher = scores.partition_point(|&score| score > piece.score);
            (piece.kind == PieceKind::Normal).then_some(higher as u32)
        };
        let whole = pieces.iter().filter(|piece| piece.kind == PieceKind::Whole);
        Ok(Self {
            ranks: pieces.iter().map(rank).collect(),
            whole_pieces: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(whole.map(|piece| &piece.text))?,
        })
    }

    pub(super) fn symbols<'a>(&self, model: &ModelWrapper, text: &'a str) -> Vec<&'a str> {
        let (mut symbols, mut start) = (Vec::new(), 0);
        for whole in self.whole_pieces.find_iter(text) {
            self.merge(model, &text[start..whole.start()], &mut symbols);
            symbols.push(&text[whole.range()]);
            start = whole.end();
        }
        self.merge(model, &text[start..], &mut symbols);
        symbols
    }

    /// Appends what is left of a text's characters when no two neighbours can be joined.
    fn merge<'a>(&self, model: &ModelWrapper, text: &'a str, symbols: &mut Vec<&'a str>) {
        // By the byte at which a symbol starts: where it ends, and where the one before it starts.
        let mut ends = vec![None; text.len() + 1];
        let mut starts_before = vec![None; text.len() + 1];
        let mut pairs = BinaryHeap::new();
        let pair = |span: Range<usize>| {
            let id = model.token_to_id(&text[span.clone()])?;
            Some(Reverse((self.ranks[id as usize]?, span.start, span.end)))
        };
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            ends[start] = Some(end);
            starts_before[end] = Some(start);
            pairs.extend(starts_before[start].and_then(|before| pair(before..end)));
        }
        while let Some(Reverse((_, start, end))) = pairs.pop() {
            let Some(middle) = ends[start].filter(|&middle| ends[middle] == Some(end)) else {
                // One of the two has been joined to another since.
                continue;
            };
            ends[start] = ends[middle].take();
            starts_before[end] = Some(start);
            pairs.extend(starts_before[start].and_then(|before| pair(before..end)));
            pairs.extend(ends[end].and_then(|after| pair(start..after)));
        }
        let mut start = 0;
        while let Some(end) = ends[start] {
            symbols.push(&text[start..end]);
            start = end;
        }
    }
}
