//! The ids that make a model stop reasoning.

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

/// The longest tokens that make exactly this text. A tokenizer would take it for the start of a text, and may put a
/// space before it.
fn spell(text: &str, vocabulary: &Vocabulary) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let tokens = (0..vocabulary.len() as u32).map(|id| (id, vocabulary.bytes(id)));
        let fitting = tokens.filter(|(_, bytes)| !bytes.is_empty() && rest.starts_with(bytes));
        let (id, bytes) = fitting.max_by_key(|(_, bytes)| bytes.len())?;
        ids.push(id);
        rest = &rest[bytes.len()..];
    }
    Some(ids)
}
