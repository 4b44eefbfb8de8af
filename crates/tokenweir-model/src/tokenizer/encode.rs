//! The library's encoding pipeline, run without its bookkeeping of offsets where that changes no id.

use std::collections::HashMap;
use std::ops::Range;

use tokenizers::pre_tokenizers::split::Split;
use tokenizers::{
    Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper, SplitDelimiterBehavior,
};

use super::Tokenizer;
use crate::PromptError;
use crate::error::Cause;

/// Encodes the texts of one prompt, and works out each distinct word only once.
pub(crate) struct Encoder<'a> {
    library: &'a tokenizers::Tokenizer,
    words: HashMap<Box<str>, Range<usize>>,
    word_ids: Vec<u32>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { library: &tokenizer.library, words: HashMap::new(), word_ids: Vec::new() }
    }

    /// Appends the ids of a text.
    pub(crate) fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<(), PromptError> {
        let pieces = self.library.get_added_vocabulary().extract_and_normalize(self.library.get_normalizer(), text);
        self.encode_pieces(pieces, ids).map_err(|cause| PromptError::Tokenizer(cause.to_string()))
    }

    fn encode_pieces(&mut self, pieces: PreTokenizedString, ids: &mut Vec<u32>) -> Result<(), Cause> {
        let steps = match self.library.get_pre_tokenizer() {
            Some(PreTokenizerWrapper::Sequence(steps)) => steps.as_ref(),
            step => step.map(std::slice::from_ref).unwrap_or_default(),
        };
        let Some((split, later_steps)) = word_split(steps) else { return tokenize(self.library, steps, pieces, ids) };
        for (text, _, added) in pieces.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            if let Some(added) = added {
                ids.extend(added.iter().map(|token| token.id));
                continue;
            }
            let mut gap_start = 0;
            for (start, end) in split.regex.find_iter(text).chain([(text.len(), text.len())]) {
                if split.behavior == SplitDelimiterBehavior::Isolated {
                    self.encode_word(&text[gap_start..start], later_steps, ids)?;
                }
                self.encode_word(&text[start..end], later_steps, ids)?;
                gap_start = end;
            }
        }
        Ok(())
    }

    fn encode_word(&mut self, word: &str, steps: &[PreTokenizerWrapper], ids: &mut Vec<u32>) -> Result<(), Cause> {
        if word.is_empty() {
            return Ok(());
        }
        let place = if let Some(place) = self.words.get(word) {
            place.clone()
        } else {
            let start = self.word_ids.len();
            tokenize(self.library, steps, word.into(), &mut self.word_ids)?;
            self.words.insert(word.into(), start..self.word_ids.len());
            start..self.word_ids.len()
        };
        ids.extend_from_slice(&self.word_ids[place]);
        Ok(())
    }
}

/// The first step and the rest, if the first cuts the text into words and the rest do not care where a word stood.
fn word_split(steps: &[PreTokenizerWrapper]) -> Option<(&Split, &[PreTokenizerWrapper])> {
    use PreTokenizerWrapper::{ByteLevel, Digits, Split};
    use SplitDelimiterBehavior::{Isolated, Removed};

    let [Split(split), rest @ ..] = steps else { return None };
    let keeps_matches = matches!((split.behavior, split.invert), (Isolated, _) | (Removed, true));
    let is_local = rest.iter().all(|step| matches!(step, Split(_) | Digits(_) | ByteLevel(_)));
    (keeps_matches && is_local).then_some((split, rest))
}

fn tokenize(
    library: &tokenizers::Tokenizer,
    steps: &[PreTokenizerWrapper],
    mut pieces: PreTokenizedString,
    ids: &mut Vec<u32>,
) -> Result<(), Cause> {
    for step in steps {
        step.pre_tokenize(&mut pieces)?;
    }
    for (text, _, added) in pieces.get_splits(OffsetReferential::Normalized, OffsetType::None) {
        match added {
            Some(added) => ids.extend(added.iter().map(|token| token.id)),
            None => ids.extend(library.get_model().tokenize(text)?.iter().map(|token| token.id)),
        }
    }
    Ok(())
}
