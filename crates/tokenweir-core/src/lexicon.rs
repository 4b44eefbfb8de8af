//! A format joined to a vocabulary: what each token can mean, worked out once.

use std::ops::Range;
use std::sync::Arc;

use crate::arguments::json::plain_string_len;

use crate::{Format, TokenKind, Vocabulary};

/// The places in which a piece of text cannot change the decoder's state, and so can pass straight through.
pub(crate) mod inert {
    /// In reasoning or content, but for what it means to Markdown.
    pub(crate) const IN_PROSE: u8 = 1;
    /// In a JSON string.
    pub(crate) const IN_JSON_STRING: u8 = 1 << 1;
    /// In a string that has no escapes of its own.
    pub(crate) const IN_RAW_STRING: u8 = 1 << 2;
    /// To Markdown, once a line or a code span is under way.
    pub(crate) const IN_MARKDOWN: u8 = 1 << 3;
    /// No text has this, so asking for it lets nothing through.
    pub(crate) const NOWHERE: u8 = 1 << 7;
}

/// What a [`Decoder`](crate::Decoder) knows of a model. Make one for each model; cloning it is cheap.
///
/// One made [`from`](From) a format alone serves to decode text.
#[derive(Clone, Debug)]
pub struct Lexicon(Arc<Tables>);

#[derive(Debug)]
struct Tables {
    format: Format,
    vocabulary: Arc<Vocabulary>,
    inert: Vec<InertToken>,
    end_ids: Vec<u32>,
    guarded: Vec<String>,
}

/// All that the lane needs of a token, in so few bits that the table mostly stays in the processor's cache: where its
/// text starts among the vocabulary's, its length, and its [`inert`] places.
#[derive(Clone, Copy, Debug, Default)]
struct InertToken(u32);

impl InertToken {
    const LEN_SHIFT: u32 = 4;
    const START_SHIFT: u32 = 10;

    /// One that does not fit is inert nowhere, which only makes it slower.
    fn new(span: Range<usize>, places: u8) -> Self {
        let fits = span.len() < 1 << (Self::START_SHIFT - Self::LEN_SHIFT)
            && span.start < 1 << (32 - Self::START_SHIFT);
        let bits = (span.start as u32) << Self::START_SHIFT
            | (span.len() as u32) << Self::LEN_SHIFT
            | u32::from(places);
        Self(if fits { bits } else { 0 })
    }

    #[inline]
    fn span(self) -> Range<usize> {
        let start = (self.0 >> Self::START_SHIFT) as usize;
        start..start + ((self.0 % (1 << Self::START_SHIFT)) >> Self::LEN_SHIFT) as usize
    }

    #[inline]
    fn places(self) -> u8 {
        self.0 as u8 % (1 << Self::LEN_SHIFT)
    }
}

impl Lexicon {
    /// Classifies every token of the vocabulary for this format.
    pub fn new(format: Format, vocabulary: Arc<Vocabulary>) -> Self {
        let (mut inert, mut end_ids, mut guarded) = (
            vec![InertToken::default(); vocabulary.len()],
            Vec::new(),
            Vec::new(),
        );
        for (id, token) in (0..).zip(&mut inert) {
            let (kind, text) = (vocabulary.kind(id), vocabulary.text(id).unwrap_or_default());
            if kind == TokenKind::Ordinary {
                let span = vocabulary.span_of_text(id).unwrap_or_default();
                *token = InertToken::new(span, inert_places(text, &format));
                continue;
            }
            if kind == TokenKind::End || format.end_tokens().iter().any(|token| token == text) {
                end_ids.push(id);
            }
            if !text.is_empty() && format.spec().spells(text) {
                guarded.push(text.to_owned());
            }
        }
        Self(Arc::new(Tables {
            format,
            vocabulary,
            inert,
            end_ids,
            guarded,
        }))
    }

    /// The format.
    pub fn format(&self) -> &Format {
        &self.0.format
    }

    /// The vocabulary.
    pub fn vocabulary(&self) -> &Arc<Vocabulary> {
        &self.0.vocabulary
    }

    /// The ids that end the model's turn: the vocabulary's, and the format's that the vocabulary has as special tokens.
    pub fn end_ids(&self) -> &[u32] {
        &self.0.end_ids
    }

    /// The length of a token's bytes. It reads the table that decoding is about to, and so spares a cache miss.
    #[doc(hidden)]
    #[inline]
    pub fn token_len(&self, id: u32) -> usize {
        match self.0.inert.get(id as usize).map(|token| token.span()) {
            Some(span) if !span.is_empty() => span.len(),
            _ => self.0.vocabulary.bytes(id).len(),
        }
    }

    /// A token's text, and the places in which it is [`inert`].
    #[inline]
    pub(crate) fn inert(&self, id: u32) -> Option<(&str, u8)> {
        let token = self.0.inert.get(id as usize)?;
        Some((
            self.0.vocabulary.all_text().get(token.span())?,
            token.places(),
        ))
    }

    /// The special tokens that are part of a marker, which then has its role only if they come as their ids.
    pub(crate) fn guarded(&self) -> &[String] {
        &self.0.guarded
    }
}

impl From<Format> for Lexicon {
    fn from(format: Format) -> Self {
        Self::new(format, Arc::default())
    }
}

pub(crate) fn inert_places(text: &str, format: &Format) -> u8 {
    let bytes = text.as_bytes();
    let is_unmarked = !format.may_start_marker(bytes);
    let places = [
        (
            inert::IN_PROSE,
            is_unmarked && !bytes.iter().any(|byte| matches!(byte, b'\n' | b'\r')),
        ),
        (
            inert::IN_MARKDOWN,
            !bytes.iter().any(|byte| matches!(byte, b'`' | b'\n')),
        ),
        (
            inert::IN_JSON_STRING,
            plain_string_len(bytes) == bytes.len(),
        ),
        (
            inert::IN_RAW_STRING,
            is_unmarked
                && !format.spellings().may_start_remains(bytes)
                && !bytes
                    .iter()
                    .any(|byte| matches!(byte, b'"' | b'\\' | ..0x20)),
        ),
    ];
    places
        .iter()
        .filter(|(_, is_inert)| *is_inert && !text.is_empty())
        .map(|(place, _)| place)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_too_long_or_too_far_for_its_bits_is_inert_nowhere() {
        let last_start = (1 << 22) - 1;
        let largest = InertToken::new(last_start..last_start + 63, 0b1111);
        assert_eq!(
            (largest.span(), largest.places()),
            (last_start..last_start + 63, 0b1111)
        );
        for span in [0..64, last_start + 1..last_start + 2] {
            assert_eq!(InertToken::new(span, 0b1111).places(), 0);
        }
    }
}
