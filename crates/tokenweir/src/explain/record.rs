//! From the events' spans, which partition the output, to the parts of each token.

use std::mem;
use std::ops::Range;

use tokenweir_core::{Block, Event, EventKind, Output, Sink};

use super::{ExplainedToken, Fate, HeldUntil, TokenPart};

/// The fate of what follows the end of the turn, which the decoder does not read.
const UNREAD: Fate = Fate::Dropped { why: "after_end" };

/// [`push`](Self::push) each token before the decoder gets it, and be the decoder's sink.
#[derive(Default)]
pub(super) struct Record {
    pub(super) tokens: Vec<ExplainedToken>,
    pub(super) output: Output,
    /// Those of each call.
    pub(super) mends: Vec<Vec<&'static str>>,
    /// What ended the output, once it has ended. Until then, the latest token releases each event.
    pub(super) last_release: Option<HeldUntil>,
    bytes: Vec<u8>,
    /// Where each token ends in the bytes.
    ends: Vec<usize>,
    /// The bytes that events have accounted for.
    reported: usize,
    /// A mend is reported just before the arguments that it changed.
    coming_mends: Vec<&'static str>,
}

impl Record {
    pub(super) fn push(&mut self, mut token: ExplainedToken, bytes: &[u8]) {
        token.bytes = str::from_utf8(bytes).is_err().then(|| bytes.to_vec());
        self.tokens.push(token);
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
    }

    /// The number of bytes pushed.
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn decided(&self) -> &[ExplainedToken] {
        &self.tokens[..self.first_open_token(self.reported)]
    }

    /// Notes that the latest token has ended the output, unless one before it did.
    pub(super) fn note_last_token(&mut self) {
        self.last_release = Some(self.release());
    }

    pub(super) fn drop_unread(&mut self) {
        if self.reported < self.len() {
            self.share_out(self.reported..self.len(), UNREAD, None);
        }
    }

    /// The first `len` bytes as text, cut where the tokens end but never inside a character.
    pub(super) fn chunks(&self, len: usize) -> Vec<String> {
        let ends = self.ends.iter().take_while(|&&end| end <= len);
        let cuts = Vec::from_iter(
            [0].into_iter()
                .chain(ends.map(|&end| self.floor_to_character(end, &(0..len)))),
        );
        cuts.windows(2)
            .filter(|cut| cut[0] < cut[1])
            .map(|cut| self.text(cut[0]..cut[1]))
            .collect()
    }

    fn release(&self) -> HeldUntil {
        self.last_release
            .unwrap_or(HeldUntil::Token(self.tokens.len().saturating_sub(1)))
    }

    /// The index of the first token that goes on after `offset`.
    fn first_open_token(&self, offset: usize) -> usize {
        self.ends.partition_point(|&end| end <= offset)
    }

    /// Gives a part to each token that `span` touches. An empty span goes to the token before it.
    fn share_out(&mut self, span: Range<usize>, fate: Fate, sent: Option<&str>) {
        let last = self.first_open_token(span.end.saturating_sub(1));
        let first = self.first_open_token(span.start).min(last);
        let rewritten = sent.filter(|&text| text != self.text(span.clone()));
        let (release, mut start) = (self.release(), span.start);
        for index in first..self.tokens.len().min(last + 1) {
            let end = self.floor_to_character(self.ends[index].min(span.end), &span);
            let was_held = fate != UNREAD && !span.is_empty() && release != HeldUntil::Token(index);
            let part = TokenPart {
                text: self.text(start..end),
                fate,
                sent_as: rewritten.map(|text| if index == last { text } else { "" }.to_owned()),
                held_until: was_held.then_some(release),
                mends: if index == last {
                    mem::take(&mut self.coming_mends)
                } else {
                    Vec::new()
                },
            };
            self.tokens[index].add(part);
            start = end;
        }
    }

    /// Moves an offset in `span` back to the start of the character that it cuts, if it cuts one.
    fn floor_to_character(&self, offset: usize, span: &Range<usize>) -> usize {
        let starts_character = |&at: &usize| at == span.end || self.bytes[at] & 0xC0 != 0x80;
        (span.start.max(offset.saturating_sub(3))..=offset)
            .rfind(starts_character)
            .unwrap_or(offset)
    }

    fn text(&self, span: Range<usize>) -> String {
        String::from_utf8_lossy(&self.bytes[span]).into_owned()
    }
}

impl ExplainedToken {
    /// Joins the part to the one before it if they fared alike.
    fn add(&mut self, part: TokenPart) {
        let is_alike =
            |last: &&mut TokenPart| (last.fate, last.held_until) == (part.fate, part.held_until);
        let Some(last) = self.parts.last_mut().filter(is_alike) else {
            return self.parts.push(part);
        };
        if last.sent_as.is_some() || part.sent_as.is_some() {
            last.sent_as
                .get_or_insert_with(|| last.text.clone())
                .push_str(part.sent());
        }
        last.text.push_str(&part.text);
        last.mends.extend(part.mends);
    }
}

impl Sink for Record {
    fn event(&mut self, event: Event<'_>) {
        self.output.event(event.clone());
        self.mends.resize(self.output.calls.len(), Vec::new());
        self.reported = event.span.end;
        let call = self.mends.len().saturating_sub(1);
        match event.kind {
            EventKind::Reasoning(text) => self.share_out(event.span, Fate::Reasoning, Some(text)),
            EventKind::Content(text) => self.share_out(event.span, Fate::Content, Some(text)),
            EventKind::Start(Block::Call(name)) => {
                let from_header = event.span.is_empty().then_some(name);
                self.share_out(event.span, Fate::Name { call }, from_header);
            }
            EventKind::Arguments(text) => {
                self.share_out(event.span, Fate::Arguments { call }, Some(text))
            }
            EventKind::Dropped(reason) => self.share_out(
                event.span,
                Fate::Dropped {
                    why: reason.as_str(),
                },
                None,
            ),
            EventKind::Mended(mend) => {
                self.mends[call].push(mend.as_str());
                self.coming_mends.push(mend.as_str());
            }
            _ => {}
        }
    }
}
