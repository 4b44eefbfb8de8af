//! The order of a turn that is cut into messages with headers. The end of the turn may close the last one.

use super::turn::TurnBuilder;
use crate::markers::sides;
use crate::onset::Onset;
use crate::rules::{Expr, Free, choice, sequence};

impl TurnBuilder<'_, '_> {
    /// Any reasoning and content, and then perhaps calls.
    pub(super) fn free_messages(&mut self, start: &str, onset: Onset) -> Expr {
        let markers = self.builder.markers;
        let (spec, text) = (markers.spec(), self.message_text(&[]));
        let to_next = |turn: &mut Self, close: &str| {
            turn.builder
                .then(text.clone(), &format!("{close}{start}"), &[])
        };
        let to_end = |turn: &mut Self, close: &str| {
            choice([text.clone(), turn.builder.then(text.clone(), close, &[])])
        };
        let earlier = self.any_message(spec.reasoning.iter().chain(&spec.content), to_next);
        let last = choice([
            self.any_message(&spec.content, to_end),
            self.call_messages(start),
        ]);
        let (rest, close) = (
            sequence([earlier.many(), last]),
            onset.closer(markers.spec()),
        );
        match onset {
            Onset::Start | Onset::AfterReasoning => rest,
            Onset::Reasoning(_) => sequence([to_next(self, close), rest]),
            Onset::Content(_) => {
                choice([to_end(self, close), sequence([to_next(self, close), rest])])
            }
        }
    }

    /// At most one message of reasoning, so that none can put it off for ever, and then calls or the answer.
    pub(super) fn forced_messages(&mut self, start: &str, onset: Onset) -> Expr {
        let markers = self.builder.markers;
        let (spec, text) = (
            markers.spec(),
            self.message_text(&markers.spec().end_tokens),
        );
        let to_next = |turn: &mut Self, close: &str| {
            turn.builder
                .then(text.clone(), &format!("{close}{start}"), &[])
        };
        let answer = |turn: &mut Self, close: &str| {
            sequence([turn.answer(), turn.builder.fill(close, &[]).optional()])
        };
        let last = choice([
            self.any_message(spec.content.first(), answer),
            self.call_messages(start),
        ]);
        let close = onset.closer(markers.spec());
        match onset {
            Onset::AfterReasoning => last,
            Onset::Start => sequence([self.any_message(&spec.reasoning, to_next).optional(), last]),
            Onset::Reasoning(_) => sequence([to_next(self, close), last]),
            Onset::Content(_) => choice([
                answer(self, close),
                sequence([self.builder.fill(&format!("{close}{start}"), &[]), last]),
            ]),
        }
    }

    /// The header of any of these blocks, and what `body` makes of its closer.
    fn any_message<'p>(
        &mut self,
        blocks: impl IntoIterator<Item = &'p String>,
        body: impl Fn(&mut Self, &str) -> Expr,
    ) -> Expr {
        let blocks = blocks.into_iter().map(|block| sides(block));
        choice(
            blocks.map(|(header, close)| {
                sequence([self.builder.fill(header, &[]), body(self, close)])
            }),
        )
    }

    /// Free text that neither ends its message nor begins another or a call, and has none of these tokens either.
    fn message_text(&mut self, also_avoid: &[String]) -> Expr {
        let markers = self.builder.markers;
        let spec = markers.spec();
        let closers = spec
            .reasoning
            .iter()
            .chain(&spec.content)
            .map(|block| sides(block).1);
        let messages = spec.messages.iter();
        let headers = messages.flat_map(|messages| [&messages.start, &messages.body]);
        let others = headers
            .chain([&spec.turn_tokens])
            .flatten()
            .chain(also_avoid);
        let avoid = [
            markers.firsts(closers.chain(others.map(String::as_str))),
            self.call_openers(),
        ]
        .concat();
        self.builder.rules.free(Free::text(avoid))
    }
}
