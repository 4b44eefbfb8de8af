//! From the events' spans back to tokens: logprobs and usage.

use std::collections::VecDeque;

use crate::{DropReason, Event, EventKind};

/// Works out what each token became.
///
/// [`push`](Self::push) each token before the decoder gets it, and [`observe`](Self::observe) each event before acting
/// on it. `T` is whatever should come back with a token of the content, such as its logprob.
#[derive(Debug)]
pub struct Ledger<T> {
    undecided: VecDeque<LedgerToken<T>>,
    pushed_bytes: usize,
    /// What the first undecided token has given to the content so far.
    visible: Vec<u8>,
    tokens: usize,
    reasoning_tokens: usize,
}

#[derive(Debug)]
struct LedgerToken<T> {
    start: usize,
    end: usize,
    ids: usize,
    is_reasoning: bool,
    note: Option<T>,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self {
            undecided: VecDeque::new(),
            pushed_bytes: 0,
            visible: Vec::new(),
            tokens: 0,
            reasoning_tokens: 0,
        }
    }
}

impl<T> Ledger<T> {
    /// Records the next token, of `len` bytes. It stands for more than one id if the engine lost those before it.
    #[inline]
    pub fn push(&mut self, len: usize, ids: usize, note: Option<T>) {
        let start = self.pushed_bytes;
        self.pushed_bytes += len;
        self.tokens += ids;
        self.undecided.push_back(LedgerToken {
            start,
            end: self.pushed_bytes,
            ids,
            is_reasoning: false,
            note,
        });
    }

    /// Accounts for an event, and calls `content` with the note and the visible bytes of each token of the content that
    /// is now decided. That always happens before the token's block ends.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>, mut content: impl FnMut(&T, &[u8])) {
        let span = &event.span;
        while let Some(token) = self.undecided.front_mut() {
            let (from, to) = (token.start.max(span.start), token.end.min(span.end));
            match event.kind {
                EventKind::Content(text) if token.note.is_some() && from < to => {
                    // A replacement character need not be as long as its span, and goes to the token that ends it.
                    let same_length = text.len() == span.len();
                    if same_length {
                        self.visible.extend_from_slice(
                            &text.as_bytes()[from - span.start..to - span.start],
                        );
                    } else if to == span.end {
                        self.visible.extend_from_slice(text.as_bytes());
                    }
                }
                EventKind::Reasoning(_) => token.is_reasoning |= from < to,
                EventKind::Dropped(DropReason::AfterStop) if token.start >= span.start => {
                    self.tokens -= std::mem::take(&mut token.ids);
                }
                _ => {}
            }
            let is_decided = token.end <= span.end;
            if let Some(note) = &token.note
                && !self.visible.is_empty()
                && (is_decided || matches!(event.kind, EventKind::End(_)))
            {
                content(note, &self.visible);
                self.visible.clear();
            }
            if !is_decided {
                break;
            }
            self.reasoning_tokens += if token.is_reasoning { token.ids } else { 0 };
            self.undecided.pop_front();
        }
    }

    /// The tokens generated, markers too, less those after a stop sequence.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// How many of the last tokens pushed have yet to be accounted for in full.
    #[doc(hidden)]
    pub fn undecided_tokens(&self) -> usize {
        self.undecided.len()
    }

    /// The tokens that gave text to the reasoning.
    pub fn reasoning_tokens(&self) -> usize {
        self.reasoning_tokens
    }
}
