//! The library's encoding pipeline, run without its bookkeeping of offsets where that changes no id.

use std::iter;
use std::ops::Range;

use ahash::AHashMap;
use tokenizers::pre_tokenizers::split::Split;
use tokenizers::{
    Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
    SplitDelimiterBehavior,
};

use super::common::{CommonWords, MAX_COMMON_WORDS};
use super::{Tokenizer, byte_level};
use crate::PromptError;
use crate::control::BREAK;
use crate::error::Cause;

/// The regex engine that finds words panics when it has to step back over some millions of characters, and merging
/// takes 50 bytes for each byte of a word.
const MAX_RUN: usize = 1_000_000;
/// The library's own pipeline takes as much for each byte of a whole text.
const MAX_PIPELINE_BYTES: usize = 8 << 20;

/// Encodes the texts of one prompt, and works out each distinct word only once.
pub(crate) struct TextEncoder<'a> {
    tokenizer: &'a Tokenizer,
    /// The texts have breaks in the control tokens that are to be encoded as ordinary text.
    has_breaks: bool,
    words: AHashMap<Box<str>, Range<usize>>,
    word_ids: Vec<u32>,
}

impl<'a> TextEncoder<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self {
            tokenizer,
            has_breaks: false,
            words: AHashMap::new(),
            word_ids: Vec::new(),
        }
    }

    pub(crate) fn with_breaks(tokenizer: &'a Tokenizer) -> Self {
        Self {
            has_breaks: true,
            ..Self::new(tokenizer)
        }
    }

    /// Appends the ids of a text.
    pub(crate) fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<(), PromptError> {
        self.run(text, ids)
            .map_err(|cause| PromptError::Tokenizer(cause.to_string()))
    }

    /// Tries each of the vocabulary's first tokens as a word.
    pub(super) fn find_common_words(&self) -> CommonWords {
        let Tokenizer {
            library,
            vocabulary,
            added,
            ..
        } = self.tokenizer;
        let (mut words, mut ids) = (CommonWords::default(), Vec::new());
        let Some((_, steps)) = word_split(library) else {
            return words;
        };
        let first_ids = 0..vocabulary.len().min(MAX_COMMON_WORDS) as u32;
        for id in first_ids.filter(|&id| !added.is_control(id)) {
            ids.clear();
            if let Ok(word) = str::from_utf8(vocabulary.bytes(id))
                && self.encode_new_word(word, steps, &mut ids).is_ok()
                && ids == [id]
            {
                words.insert(word, id);
            }
        }
        words
    }

    fn run(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<(), Cause> {
        if has_long_run(text) {
            return Err(format!(
                "it has more than {MAX_RUN} letters, digits, symbols or spaces in a row"
            )
            .into());
        }
        let Tokenizer { library, added, .. } = self.tokenizer;
        let words = word_split(library);
        if let Some(words) = words
            && !self.has_breaks
            && let Some(pieces) = added.split_plainly(text)
        {
            for (text, token) in pieces {
                self.encode_words(text, words, ids)?;
                ids.extend(token);
            }
            return Ok(());
        }
        if text.len() > MAX_PIPELINE_BYTES {
            return Err(format!("it has more than {MAX_PIPELINE_BYTES} bytes in one piece").into());
        }
        let mut pieces = library
            .get_added_vocabulary()
            .extract_and_normalize(library.get_normalizer(), text);
        if self.has_breaks {
            pieces.normalize(|piece| piece.replace(BREAK, ""))?;
        }
        let Some(words) = words else {
            return self.tokenize(steps(library), pieces, ids);
        };
        for (text, _, added) in pieces.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            match added {
                Some(added) => ids.extend(added.iter().map(|token| token.id)),
                None => self.encode_words(text, words, ids)?,
            }
        }
        Ok(())
    }

    fn encode_words(
        &mut self,
        text: &str,
        (split, steps): WordSplit,
        ids: &mut Vec<u32>,
    ) -> Result<(), Cause> {
        let words: &mut dyn Iterator<Item = Range<usize>> = match &self.tokenizer.word_finder {
            Some(finder) => &mut finder.find_iter(split, text),
            None => &mut split.regex.find_iter(text).map(|(start, end)| start..end),
        };
        let mut gap_start = 0;
        for word in words.chain(iter::once(text.len()..text.len())) {
            if split.behavior == SplitDelimiterBehavior::Isolated {
                self.encode_word(&text[gap_start..word.start], steps, ids)?;
            }
            gap_start = word.end;
            self.encode_word(&text[word], steps, ids)?;
        }
        Ok(())
    }

    fn encode_word(
        &mut self,
        word: &str,
        steps: &[PreTokenizerWrapper],
        ids: &mut Vec<u32>,
    ) -> Result<(), Cause> {
        if word.is_empty() {
            return Ok(());
        }
        if let Some(id) = self.tokenizer.common_words.id(word) {
            ids.push(id);
            return Ok(());
        }
        if let Some(place) = self.words.get(word) {
            ids.extend_from_slice(&self.word_ids[place.clone()]);
            return Ok(());
        }
        let (start, stored) = (ids.len(), self.word_ids.len());
        self.encode_new_word(word, steps, ids)?;
        self.word_ids.extend_from_slice(&ids[start..]);
        self.words.insert(word.into(), stored..self.word_ids.len());
        Ok(())
    }

    fn encode_new_word(
        &self,
        word: &str,
        steps: &[PreTokenizerWrapper],
        ids: &mut Vec<u32>,
    ) -> Result<(), Cause> {
        match steps {
            [PreTokenizerWrapper::ByteLevel(step)] if !step.use_regex && !step.add_prefix_space => {
                self.run_model(&byte_level::spell(word.as_bytes()), ids)
            }
            _ => self.tokenize(steps, word.into(), ids),
        }
    }

    fn tokenize(
        &self,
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
                None => self.run_model(text, ids)?,
            }
        }
        Ok(())
    }

    fn run_model(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Cause> {
        let Tokenizer {
            library,
            segmenter,
            added,
            whole_words,
            ..
        } = self.tokenizer;
        let (model, is_forbidden) = (library.get_model(), |id| {
            self.has_breaks && added.is_control(id)
        });
        if let Some(id) = whole_words
            .as_ref()
            .and_then(|whole| whole.id(model, text))
            .filter(|&id| !is_forbidden(id))
        {
            ids.push(id);
            return Ok(());
        }
        let tokens = match segmenter {
            Some(segmenter) => segmenter.tokenize(model, text)?,
            None => model.tokenize(text)?,
        };
        for token in tokens {
            // SentencePiece vocabularies hold their control tokens too, where merges can reach them.
            if is_forbidden(token.id) && text.contains(&token.value) {
                for letter in token.value.chars() {
                    ids.extend(
                        model
                            .tokenize(letter.encode_utf8(&mut [0; 4]))?
                            .iter()
                            .map(|token| token.id),
                    );
                }
            } else {
                ids.push(token.id);
            }
        }
        Ok(())
    }
}

/// Whether more than [`MAX_RUN`] characters in a row might all be of one word. Such a run covers one of the places that
/// are looked at.
fn has_long_run(text: &str) -> bool {
    let kinds: [fn(&char) -> bool; 4] = [
        |c| c.is_whitespace(),
        |c| c.is_ascii_alphabetic() || !c.is_ascii(),
        |c| c.is_ascii_digit() || !c.is_ascii(),
        |c| !c.is_ascii_alphanumeric() && !c.is_whitespace(),
    ];
    (MAX_RUN..text.len()).step_by(MAX_RUN).any(|place| {
        let (before, after) = text.split_at(text.floor_char_boundary(place));
        let run = |kind| {
            before
                .chars()
                .rev()
                .take_while(kind)
                .chain(after.chars().take_while(kind))
                .nth(MAX_RUN)
        };
        kinds.into_iter().any(|kind| run(kind).is_some())
    })
}

fn steps(library: &tokenizers::Tokenizer) -> &[PreTokenizerWrapper] {
    match library.get_pre_tokenizer() {
        Some(PreTokenizerWrapper::Sequence(steps)) => steps.as_ref(),
        step => step.map(std::slice::from_ref).unwrap_or_default(),
    }
}

/// A first step that cuts the text into words, and later ones that do not care where a word stood.
type WordSplit<'a> = (&'a Split, &'a [PreTokenizerWrapper]);

pub(super) fn word_split(library: &tokenizers::Tokenizer) -> Option<WordSplit<'_>> {
    use PreTokenizerWrapper::{ByteLevel, Digits, Split};
    use SplitDelimiterBehavior::{Isolated, Removed};

    let [Split(split), rest @ ..] = steps(library) else {
        return None;
    };
    let keeps_matches = matches!(
        (split.behavior, split.invert),
        (Isolated, _) | (Removed, true)
    );
    let is_local = rest
        .iter()
        .all(|step| matches!(step, Split(_) | Digits(_) | ByteLevel(_)));
    (keeps_matches && is_local).then_some((split, rest))
}
