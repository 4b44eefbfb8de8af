//! Finds the token at which a choice's reasoning has used its budget up.

use tokenweir_core::{Decoder, Event, EventKind, Lexicon, Options, Position};
use tokenweir_model::Token;

/// How far past its budget reasoning may run while it keeps ending in part of a character or of a marker.
const MAX_EXTRA_TOKENS: u32 = 16;

/// It has a decoder of its own, which reads ahead of the reply's. So the reply gets a step whole or cut, and an answer
/// without a budget pays nothing.
pub(super) struct ReasoningCounter {
    decoder: Decoder,
    lexicon: Lexicon,
    budget: u32,
    spent: u32,
    /// Whether the decoder was in the reasoning when it last knew.
    is_reasoning: bool,
    /// Whether the last token let reasoning text out.
    has_released_reasoning: bool,
    /// What the last character still lacks.
    missing_bytes: u32,
}

impl ReasoningCounter {
    pub(super) fn new(budget: u32, lexicon: &Lexicon, options: &Options, prompt: &str) -> Self {
        let decoder = Decoder::new(lexicon, options, prompt);
        Self {
            is_reasoning: decoder.position() == Position::Reasoning,
            decoder,
            lexicon: lexicon.clone(),
            budget,
            spent: 0,
            has_released_reasoning: false,
            missing_bytes: 0,
        }
    }

    /// Reads tokens until the reasoning must end. If it must, gives how many of them come before that.
    pub(super) fn find_cut(&mut self, tokens: &[Token]) -> Option<usize> {
        for (index, token) in tokens.iter().enumerate() {
            if self.must_end() {
                return Some(index);
            }
            self.push(token);
        }
        self.must_end().then_some(tokens.len())
    }

    pub(super) fn push(&mut self, token: &Token) {
        let (lost_bytes, lost_ids) = match &token.lost {
            Some(lost) => (lost.bytes.as_slice(), lost.count),
            None => (&[][..], 0),
        };
        if self.is_reasoning {
            self.spent = self.spent.saturating_add(lost_ids).saturating_add(1);
        }
        self.has_released_reasoning = false;
        let mut sink = |event: Event<'_>| {
            self.has_released_reasoning |= matches!(event.kind, EventKind::Reasoning(_));
        };
        if !lost_bytes.is_empty() {
            self.decoder.push_lost(lost_bytes, &mut sink);
        }
        self.decoder.push_token(token.id, &mut sink);
        match self.decoder.position() {
            Position::Undecided => {}
            position => self.is_reasoning = position == Position::Reasoning,
        }
        let bytes = lost_bytes
            .iter()
            .chain(self.lexicon.vocabulary().bytes(token.id));
        self.missing_bytes = bytes.fold(self.missing_bytes, missing_after);
    }

    fn must_end(&self) -> bool {
        let Some(extra_tokens) = self.spent.checked_sub(self.budget) else {
            return false;
        };
        if !self.is_reasoning || self.decoder.is_done() {
            return false;
        }
        // Half a marker may be the model's own closer or a call, and half a character would become U+FFFD.
        let is_clean_cut =
            self.missing_bytes == 0 && self.decoder.position() == Position::Reasoning;
        let is_overdue = extra_tokens >= MAX_EXTRA_TOKENS && self.has_released_reasoning;
        is_clean_cut || is_overdue
    }
}

/// How many bytes a UTF-8 character lacks after one more.
fn missing_after(missing: u32, byte: &u8) -> u32 {
    match byte.leading_ones() {
        1 => missing.saturating_sub(1),
        length => length.saturating_sub(1),
    }
}
