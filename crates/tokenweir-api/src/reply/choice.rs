//! One choice, from an engine's tokens to pieces.

use std::mem;

use tokenweir_core::{
    Decoder, Event, EventKind, Finish, Ledger, Lexicon, Mend, Options, Outcome, Status, Vocabulary,
};
use tokenweir_types::{Logprobs, Token};

use super::tally::{Tally, count};
use super::{BlockDelta, DeltaField, ReplyPiece, TokenLogprob};

/// What the choices of a reply share.
pub(super) struct ChoiceSettings {
    pub(super) lexicon: Lexicon,
    pub(super) stop_token_ids: Vec<u32>,
    /// How many of the likeliest tokens to report, if logprobs were asked for.
    pub(super) top_logprobs: Option<usize>,
}

pub(super) struct ChoiceDecoder {
    /// Gone once the choice has ended.
    decoder: Option<Decoder>,
    merger: Merger,
}

impl ChoiceDecoder {
    pub(super) fn new(settings: &ChoiceSettings, options: &Options, prompt: &str) -> Self {
        let merger = Merger {
            ledger: Ledger::default(),
            tally: Tally::default(),
            recent_mends: Vec::new(),
            field: None,
            text: String::new(),
            logprobs: Vec::new(),
        };
        Self {
            decoder: Some(Decoder::new(&settings.lexicon, options, prompt)),
            merger,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.decoder.is_none()
    }

    pub(super) fn ledger(&self) -> &Ledger<Box<Logprobs>> {
        &self.merger.ledger
    }

    pub(super) fn tally(&self) -> &Tally {
        &self.merger.tally
    }

    /// Decodes a batch, and gives the outcome if it ends the choice.
    pub(super) fn push(
        &mut self,
        tokens: impl IntoIterator<Item = Token>,
        mut finish: Option<Finish>,
        settings: &ChoiceSettings,
        mut send: impl FnMut(ReplyPiece<'_>),
    ) -> Option<Outcome> {
        let (decoder, merger) = (self.decoder.as_mut()?, &mut self.merger);
        let vocabulary: &Vocabulary = settings.lexicon.vocabulary();
        for Token {
            id, logprobs, lost, ..
        } in tokens
        {
            let is_stop_token = settings.stop_token_ids.contains(&id);
            let (lost_bytes, lost_ids) = lost
                .as_ref()
                .map_or((&[][..], 0), |lost| (&lost.bytes, lost.count as usize));
            let own_bytes = if is_stop_token {
                0
            } else {
                vocabulary.bytes(id).len()
            };
            merger.ledger.push(
                lost_bytes.len() + own_bytes,
                lost_ids + 1,
                settings.top_logprobs.and(logprobs),
            );
            let mut sink = |event: Event<'_>| merger.event(&event, settings, &mut send);
            if !lost_bytes.is_empty() {
                decoder.push_lost(lost_bytes, &mut sink);
            }
            if !is_stop_token {
                decoder.push_token(id, &mut sink);
            }
            if is_stop_token || decoder.is_done() {
                finish = Some(Finish::Stop);
                break;
            }
        }
        let Some(finish) = finish else {
            merger.flush(&mut send);
            return None;
        };
        let mut sink = |event: Event<'_>| merger.event(&event, settings, &mut send);
        let outcome = self.decoder.take()?.finish(finish, &mut sink);
        merger.tally.finish = Some(outcome.reason);
        Some(outcome)
    }

    /// Ends the open block where it stands. Text that is still undecided is not sent: it may be half a marker.
    pub(super) fn break_off(
        &mut self,
        settings: &ChoiceSettings,
        mut send: impl FnMut(ReplyPiece<'_>),
    ) {
        let Some(mut decoder) = self.decoder.take() else {
            return;
        };
        decoder.finish(Finish::Length, &mut |mut event: Event<'_>| {
            if self.merger.field.is_some() && matches!(event.kind, EventKind::End(_)) {
                event.kind = EventKind::End(Status::Truncated);
                self.merger.event(&event, settings, &mut send);
            }
        });
    }
}

/// Gathers the deltas of a batch, with their logprobs, so that they go out as one frame.
struct Merger {
    ledger: Ledger<Box<Logprobs>>,
    tally: Tally,
    /// Those since the last call ended, each kind once.
    recent_mends: Vec<Mend>,
    /// That of the open block.
    field: Option<DeltaField>,
    text: String,
    logprobs: Vec<TokenLogprob>,
}

impl Merger {
    #[inline]
    fn event(
        &mut self,
        event: &Event<'_>,
        settings: &ChoiceSettings,
        send: &mut impl FnMut(ReplyPiece<'_>),
    ) {
        self.ledger.observe(event, |logprobs, visible| {
            let top = settings.top_logprobs.unwrap_or(0);
            self.logprobs.push(TokenLogprob::new(
                visible,
                logprobs,
                top,
                settings.lexicon.vocabulary(),
            ));
        });
        match event.kind {
            EventKind::Reasoning(text) | EventKind::Content(text) | EventKind::Arguments(text) => {
                self.text.push_str(text);
            }
            EventKind::Start(block) => {
                self.field = Some(DeltaField::of(block));
                send(ReplyPiece::Start(block));
            }
            EventKind::End(status) => {
                self.flush(send);
                if self.field.take() == Some(DeltaField::Arguments) {
                    count(&mut self.tally.calls, status, 1);
                    let mends = mem::take(&mut self.recent_mends);
                    self.tally.each_call.push((status, mends));
                }
                send(ReplyPiece::End(status));
            }
            EventKind::Mended(mend) => {
                count(&mut self.tally.mends, mend, 1);
                if !self.recent_mends.contains(&mend) {
                    self.recent_mends.push(mend);
                }
            }
            EventKind::Dropped(reason) => count(
                &mut self.tally.dropped_bytes,
                reason,
                event.span.len() as u64,
            ),
            _ => {}
        }
    }

    fn flush(&mut self, send: &mut impl FnMut(ReplyPiece<'_>)) {
        if let Some(field) = self.field
            && !(self.text.is_empty() && self.logprobs.is_empty())
        {
            send(ReplyPiece::Delta(BlockDelta {
                field,
                text: &self.text,
                logprobs: &self.logprobs,
            }));
            self.text.clear();
            self.logprobs.clear();
        }
    }
}
