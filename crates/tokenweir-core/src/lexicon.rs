//! A format joined to a vocabulary: what each token can mean, worked out once.

use std::sync::Arc;

use crate::arguments::json::plain_string_len;
use crate::format::syntax::Syntax;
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
    inert: Vec<u8>,
    end_ids: Vec<u32>,
    guarded: Vec<String>,
}

impl Lexicon {
    /// Classifies every token of the vocabulary for this format.
    pub fn new(format: Format, vocabulary: Arc<Vocabulary>) -> Self {
        let (mut inert, mut end_ids, mut guarded) = (vec![0; vocabulary.len()], Vec::new(), Vec::new());
        for (id, places) in (0..).zip(&mut inert) {
            let (kind, text) = (vocabulary.kind(id), vocabulary.text(id).unwrap_or_default());
            if kind == TokenKind::Ordinary {
                *places = inert_places(text, format.syntax());
                continue;
            }
            if kind == TokenKind::End || format.end_tokens().iter().any(|token| token == text) {
                end_ids.push(id);
            }
            if !text.is_empty() && format.file().spells(text) {
                guarded.push(text.to_owned());
            }
        }
        Self(Arc::new(Tables { format, vocabulary, inert, end_ids, guarded }))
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

    #[inline]
    pub(crate) fn inert(&self, id: u32) -> u8 {
        self.0.inert.get(id as usize).copied().unwrap_or(0)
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

pub(crate) fn inert_places(text: &str, syntax: &Syntax) -> u8 {
    let bytes = text.as_bytes();
    let is_unmarked = !syntax.may_start_marker(bytes);
    let places = [
        (inert::IN_PROSE, is_unmarked && !bytes.iter().any(|byte| matches!(byte, b'\n' | b'\r'))),
        (inert::IN_MARKDOWN, !bytes.iter().any(|byte| matches!(byte, b'`' | b'\n'))),
        (inert::IN_JSON_STRING, plain_string_len(bytes) == bytes.len()),
        (inert::IN_RAW_STRING, is_unmarked && !bytes.iter().any(|byte| matches!(byte, b'"' | b'\\' | ..0x20))),
    ];
    places.iter().filter(|(_, is_inert)| *is_inert && !text.is_empty()).map(|(place, _)| place).sum()
}
