//! The part of the output that has arrived and is not yet reported.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{Finish, work};

const REPLACEMENT: &str = "\u{fffd}";

/// Always valid text: an unfinished character waits outside, and invalid bytes go in as U+FFFD.
///
/// A position on the tape stays put when text before it is forgotten. It is not an offset in the output, since the
/// tape may begin with the prompt's end, and text that passes straight through never comes here.
#[derive(Debug, Default)]
pub(crate) struct Tape {
    text: String,
    start: usize,
    unfinished_char: Vec<u8>,
    special_tokens: VecDeque<Range<usize>>,
    /// The position of each U+FFFD that we put in, and how many bytes it stands for.
    replacements: VecDeque<(usize, usize)>,
    pub(crate) prompt_end: usize,
    /// Before this position ids are unknown or steered, so a marker counts however it is spelled.
    pub(crate) spelling_counts_until: usize,
    pub(crate) finish: Option<Finish>,
}

impl Tape {
    /// With room for all that a well-formed output keeps waiting.
    pub(crate) fn new() -> Self {
        Self {
            text: String::with_capacity(128),
            ..Self::default()
        }
    }

    pub(crate) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.text.len() + self.unfinished_char.len()
    }

    #[inline]
    pub(crate) fn byte(&self, position: usize) -> Option<u8> {
        work::count(1);
        self.text.as_bytes().get(position - self.start).copied()
    }

    #[inline]
    pub(crate) fn from(&self, position: usize) -> &str {
        work::count(1);
        &self.text[position - self.start..]
    }

    #[inline]
    pub(crate) fn slice(&self, span: Range<usize>) -> &str {
        work::count(1);
        &self.text[span.start - self.start..span.end - self.start]
    }

    #[inline]
    pub(crate) fn push_str(&mut self, text: &str) {
        self.abandon_char();
        self.text.push_str(text);
    }

    pub(crate) fn push_special(&mut self, text: &str) {
        self.push_str(text);
        self.special_tokens
            .push_back(self.end() - text.len()..self.end());
    }

    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        let mut pending = std::mem::take(&mut self.unfinished_char);
        pending.extend_from_slice(bytes);
        let mut chunks = pending.utf8_chunks().peekable();
        let mut unfinished = 0;
        while let Some(chunk) = chunks.next() {
            self.text.push_str(chunk.valid());
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    unfinished = chunk.invalid().len()
                }
                Err(_) => self.replace(chunk.invalid().len()),
            }
        }
        pending.drain(..pending.len() - unfinished);
        self.unfinished_char = pending;
    }

    /// Removes the ordinary text from `position` on, which has not been read.
    pub(crate) fn take_back(&mut self, position: usize) {
        self.text.truncate(position - self.start);
    }

    pub(crate) fn close(&mut self, finish: Finish) {
        self.abandon_char();
        self.finish = Some(finish);
    }

    #[inline]
    fn abandon_char(&mut self) {
        if !self.unfinished_char.is_empty() {
            self.replace(self.unfinished_char.len());
            self.unfinished_char.clear();
        }
    }

    fn replace(&mut self, invalid_len: usize) {
        self.replacements.push_back((self.end(), invalid_len));
        self.text.push_str(REPLACEMENT);
    }

    #[inline]
    pub(crate) fn forget_before(&mut self, position: usize) {
        // The byte of a header that joins two messages may be part of a character.
        let len = self.text.floor_char_boundary(position - self.start);
        // It is nearly always all, for which `drain` is slow.
        if len == self.text.len() {
            self.text.clear()
        } else {
            drop(self.text.drain(..len))
        }
        self.start += len;
        while self
            .special_tokens
            .pop_front_if(|token| token.start < position)
            .is_some()
        {}
        while self
            .replacements
            .pop_front_if(|(at, _)| *at < position)
            .is_some()
        {}
    }

    /// The first special token that starts at or after `position`.
    #[inline]
    pub(crate) fn next_special(&self, position: usize) -> Option<&Range<usize>> {
        // Nearly always there is none, and the search is spared.
        self.special_tokens
            .back()
            .filter(|last| last.start >= position)?;
        self.special_tokens.get(
            self.special_tokens
                .partition_point(|token| token.start < position),
        )
    }

    /// The first piece of `span` that is one replacement or has none: where it ends, and how many bytes of output it is.
    #[inline]
    pub(crate) fn first_piece(&self, span: Range<usize>) -> (usize, usize) {
        let search = || {
            self.replacements.get(
                self.replacements
                    .partition_point(|(at, _)| *at < span.start),
            )
        };
        let first = if self.replacements.is_empty() {
            None
        } else {
            search()
        };
        let end = match first {
            Some(&(at, invalid_len)) if at == span.start => {
                return (at + REPLACEMENT.len(), invalid_len);
            }
            Some(&(at, _)) => at.min(span.end),
            None => span.end,
        };
        (end, end.saturating_sub(span.start.max(self.prompt_end)))
    }
}
