//! The ids that make a model stop reasoning.

use std::cmp::Reverse;
use std::ops::Range;

use tokenweir_core::{Lexicon, Vocabulary};

pub(crate) struct ReasoningEnd {
    /// The format's closer. In a format of messages it also starts the next, which may be a call.
    pub(crate) closer: Vec<u32>,
    /// The closer, and then whatever commits the model to an answer.
    pub(crate) closer_and_answer: Vec<u32>,
}

impl ReasoningEnd {
    /// There is none if the format has no reasoning, or the model cannot write its closer.
    pub(super) fn of(lexicon: &Lexicon) -> Option<Self> {
        let (format, vocabulary) = (lexicon.format(), lexicon.vocabulary());
        let closer = spell(&format.end_of_reasoning()?, vocabulary)?;
        let answer = spell(&format.start_of_answer(), vocabulary)?;
        Some(Self {
            closer_and_answer: [&*closer, &*answer].concat(),
            closer,
        })
    }
}

/// Tokens that make exactly this text. A tokenizer would take it for the start of a text, and may put a space before it.
fn spell(text: &str, vocabulary: &Vocabulary) -> Option<Vec<u32>> {
    let text = text.as_bytes();
    let tokens = (0..vocabulary.len() as u32).map(|id| (id, vocabulary.bytes(id)));
    let mut candidates: Vec<_> = tokens
        .filter(|(_, token)| find(token, text).is_some())
        .collect();
    candidates.sort_by_key(|(_, token)| Reverse(token.len()));
    spell_with(text, &candidates)
}

/// Places the longest token first, so that no shorter one can take a marker's first characters.
fn spell_with(text: &[u8], longest_first: &[(u32, &[u8])]) -> Option<Vec<u32>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let (id, span) = longest_first
        .iter()
        .find_map(|&(id, token)| Some((id, find(token, text)?)))?;
    let before = spell_with(&text[..span.start], longest_first)?;
    let after = spell_with(&text[span.end..], longest_first)?;
    Some([before, vec![id], after].concat())
}

fn find(token: &[u8], text: &[u8]) -> Option<Range<usize>> {
    let start = text
        .windows(token.len().max(1))
        .position(|window| window == token)?;
    Some(start..start + token.len())
}
