//! A flat table from token ids to their bytes.

use std::ops::Range;

/// How the tokenizer regards a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenKind {
    /// A piece of text. Added tokens that are not flagged special are ordinary too.
    Ordinary,
    /// Flagged special: a control token.
    Special,
    /// A control token that ends the model's turn.
    End,
}

/// Every token's bytes, by id.
///
/// Collect it from each token's bytes and kind, in the order of the ids. An id beyond the last has no bytes.
#[derive(Debug, Default)]
pub struct Vocabulary {
    entries: Vec<VocabularyToken>,
    /// The tokens that are whole characters, which can then be lent as `&str` without a check.
    text: String,
    fragments: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
struct VocabularyToken {
    start: u32,
    end: u32,
    kind: TokenKind,
    is_text: bool,
}

impl Vocabulary {
    /// The number of ids.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no ids.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes that a token stands for. They may be part of a character.
    #[inline]
    pub fn bytes(&self, id: u32) -> &[u8] {
        let Some(entry) = self.entries.get(id as usize) else {
            return &[];
        };
        let store = if entry.is_text {
            self.text.as_bytes()
        } else {
            &self.fragments
        };
        &store[entry.start as usize..entry.end as usize]
    }

    /// The token as text, if it is whole characters.
    #[inline]
    pub fn text(&self, id: u32) -> Option<&str> {
        self.text.get(self.span_of_text(id)?)
    }

    /// The tokens that are whole characters, end to end.
    #[inline]
    pub(crate) fn all_text(&self) -> &str {
        &self.text
    }

    #[inline]
    pub(crate) fn span_of_text(&self, id: u32) -> Option<Range<usize>> {
        let entry = self
            .entries
            .get(id as usize)
            .filter(|entry| entry.is_text)?;
        Some(entry.start as usize..entry.end as usize)
    }

    /// How the tokenizer regards a token.
    #[inline]
    pub fn kind(&self, id: u32) -> TokenKind {
        self.entries
            .get(id as usize)
            .map_or(TokenKind::Ordinary, |entry| entry.kind)
    }
}

impl<B: AsRef<[u8]>> FromIterator<(B, TokenKind)> for Vocabulary {
    fn from_iter<I: IntoIterator<Item = (B, TokenKind)>>(tokens: I) -> Self {
        let mut vocabulary = Self::default();
        for (bytes, kind) in tokens {
            let bytes = bytes.as_ref();
            let (end, is_text) = if let Ok(text) = str::from_utf8(bytes) {
                vocabulary.text.push_str(text);
                (vocabulary.text.len(), true)
            } else {
                vocabulary.fragments.extend_from_slice(bytes);
                (vocabulary.fragments.len(), false)
            };
            let end = u32::try_from(end).expect("a vocabulary is smaller than 4 GiB");
            vocabulary.entries.push(VocabularyToken {
                start: end - bytes.len() as u32,
                end,
                kind,
                is_text,
            });
        }
        vocabulary
    }
}
