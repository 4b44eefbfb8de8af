//! One choice, from an engine's tokens to pieces.

use std::mem;

use tokenweir_core::{
    Block, Decoder, Event, EventKind, Finish, Ledger, Lexicon, Mend, Options, Outcome, Status,
    TokenKind, Vocabulary,
};
use tokenweir_types::{Logprobs, Token};

use super::raw::{Shown, TokenSpeller};
use super::tally::{Tally, count};
use super::{BlockDelta, DeltaField, ReplyPiece, TokenLogprob};

/// What the choices of a reply share.
pub(super) struct ChoiceSettings {
    pub(super) lexicon: Lexicon,
    pub(super) stop_token_ids: Vec<u32>,
    /// How many of the likeliest tokens to report, if logprobs were asked for.
    pub(super) top_logprobs: Option<usize>,
    pub(super) ignores_end: bool,
    pub(super) shown: Shown,
}

impl ChoiceSettings {
    pub(super) fn speller(&self) -> TokenSpeller<'_> {
        TokenSpeller {
            vocabulary: self.lexicon.vocabulary(),
            shown: &self.shown,
            top: self.top_logprobs,
        }
    }

    /// Whether a token is a special one that neither ends the output nor has a part in the format.
    #[cold]
    fn is_special_text(&self, id: u32) -> bool {
        let (lexicon, vocabulary) = (&self.lexicon, self.lexicon.vocabulary());
        let ends_output = !self.ignores_end && lexicon.end_ids().contains(&id);
        let is_markup = |text| {
            lexicon
                .format()
                .spec()
                .markup()
                .any(|pattern| pattern.contains(text))
        };
        vocabulary.kind(id) != TokenKind::Ordinary
            && !ends_output
            && !vocabulary.text(id).is_some_and(is_markup)
    }
}

pub(super) struct ChoiceDecoder {
    /// Gone once the choice has ended.
    decoder: Option<Decoder>,
    merger: Merger,
    /// The tokens that count as output, if someone wants them.
    kept: Option<Vec<Token>>,
    /// How many of those the encoder has had.
    reported: usize,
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
            kept: None,
            reported: 0,
        }
    }

    pub(super) fn keep_tokens(&mut self) {
        self.kept.get_or_insert_default();
    }

    pub(super) fn tokens(&self) -> &[Token] {
        self.kept.as_deref().unwrap_or_default()
    }

    /// The tokens since the last call that are sure to count. A held one may yet turn out to follow a stop sequence.
    pub(super) fn take_unreported(&mut self) -> &[Token] {
        let held = if self.has_ended() {
            0
        } else {
            self.ledger().undecided_tokens()
        };
        let end = self.tokens().len().saturating_sub(held).max(self.reported);
        let start = mem::replace(&mut self.reported, end);
        self.tokens().get(start..end).unwrap_or_default()
    }

    fn forget_tokens_after_stop(&mut self) {
        let (mut counted, total) = (0, self.ledger().tokens());
        if let Some(kept) = &mut self.kept {
            kept.retain(|token| {
                counted += 1 + token.lost.as_ref().map_or(0, |lost| lost.count as usize);
                counted <= total
            });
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
        let has_content_logprobs = settings.top_logprobs.is_some() && !settings.shown.all_logprobs;
        for token in tokens {
            if let Some(kept) = &mut self.kept {
                kept.push(token.clone());
            }
            let Token {
                id, logprobs, lost, ..
            } = token;
            let is_stop_token = settings.stop_token_ids.contains(&id);
            let (lost_bytes, lost_ids) = lost
                .as_ref()
                .map_or((&[][..], 0), |lost| (&lost.bytes, lost.count as usize));
            let own_bytes = if is_stop_token {
                0
            } else {
                settings.lexicon.token_len(id)
            };
            merger.ledger.push(
                lost_bytes.len() + own_bytes,
                lost_ids + 1,
                logprobs.filter(|_| has_content_logprobs),
            );
            let mut sink = |event: Event<'_>| merger.event(&event, settings, &mut send);
            if !lost_bytes.is_empty() {
                decoder.push_lost(lost_bytes, &mut sink);
            }
            if !is_stop_token {
                if settings.shown.special_tokens && settings.is_special_text(id) {
                    decoder.push_lost(vocabulary.bytes(id), &mut sink);
                } else {
                    decoder.push_token(id, &mut sink);
                }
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
        self.forget_tokens_after_stop();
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
    /// That of the open block, unless the reply hides it.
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
            EventKind::Start(Block::Reasoning) | EventKind::Reasoning(_)
                if settings.shown.hides_reasoning => {}
            EventKind::End(_) if self.field.is_none() => {}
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
