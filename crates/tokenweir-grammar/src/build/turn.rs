//! The order of a turn: reasoning, and then an answer or calls.

use tokenweir_core::spec::is_marker;

use super::{Builder, gap};
use crate::demand::Demand;
use crate::markers::sides;
use crate::onset::Onset;
use crate::rules::{EMPTY, Expr, Free, NEVER, choice, sequence};

pub(super) struct TurnBuilder<'a, 'b> {
    pub(super) builder: &'a mut Builder<'b>,
    pub(super) demand: &'a Demand,
    /// For each way to write calls, the arguments of each of the demand's tools.
    pub(super) arguments: &'a [Vec<Expr>],
    /// The answer, if it is JSON.
    pub(super) json: Option<Expr>,
}

impl TurnBuilder<'_, '_> {
    pub(super) fn rest_from(&mut self, onset: Onset) -> Expr {
        match self.builder.markers.spec().message_start() {
            Some(start) if self.demand.allows_prose() => self.free_messages(start, onset),
            Some(start) => self.forced_messages(start, onset),
            None if self.demand.allows_prose() => self.prose_and_calls(),
            None => self.reasoning_and_answer(onset),
        }
    }

    /// What free text must leave out so that no call starts unseen.
    pub(super) fn call_openers(&self) -> Vec<String> {
        if self.demand.offered.is_empty() {
            Vec::new()
        } else {
            self.builder.markers.call_openers()
        }
    }

    pub(super) fn answer(&self) -> Expr {
        self.json
            .clone()
            .filter(|_| !self.demand.forces_call)
            .unwrap_or(NEVER)
    }

    /// Anything goes until a call opens. Free text matches no special token, so those that it may have are named.
    fn prose_and_calls(&mut self) -> Expr {
        let markers = self.builder.markers;
        let avoid = [self.call_openers(), markers.firsts(markers.text_markers())].concat();
        let prose = self.builder.rules.free(Free {
            avoid_first: self.bare_openings(),
            ..Free::text(avoid)
        });
        let marked = choice(
            markers
                .text_markers()
                .map(|marker| self.builder.then(prose.clone(), marker, &[])),
        );
        let endings = [self.marked_calls(&prose), self.bare_calls(), prose];
        sequence([marked.many(), choice(endings)])
    }

    fn reasoning_and_answer(&mut self, onset: Onset) -> Expr {
        let (markers, gap) = (self.builder.markers, self.builder.rules.lexeme(gap()));
        if let Onset::Content(_) = onset {
            let closer = self.builder.marker(onset.closer(markers.spec()));
            let json = sequence([
                self.answer(),
                sequence([gap.clone(), closer.clone()]).optional(),
            ]);
            let calls = sequence([closer, gap.clone(), self.marked_calls(&EMPTY)]);
            return sequence([gap, choice([json, calls])]);
        }
        let answers = [
            self.json_content(&gap),
            self.marked_calls(&EMPTY),
            self.bare_calls(),
        ];
        let answer = self.builder.rules.phrase(choice(answers));
        let after_reasoning = sequence([gap.clone(), answer.clone()]);
        match onset {
            Onset::Reasoning(_) => {
                self.rest_of_reasoning(onset.closer(markers.spec()), &after_reasoning)
            }
            Onset::Start => {
                let blocks = markers
                    .spec()
                    .reasoning
                    .iter()
                    .filter(|block| is_marker(sides(block).0.trim()))
                    .map(|block| {
                        let (open, close) = sides(block);
                        sequence([
                            self.builder.marker(open),
                            self.rest_of_reasoning(close, &after_reasoning),
                        ])
                    });
                sequence([gap, choice(blocks.chain([answer]))])
            }
            _ => after_reasoning,
        }
    }

    /// It holds no call's opener, which the decoder would take for a call or, in a fence, for text.
    fn rest_of_reasoning(&mut self, closer: &str, answer: &Expr) -> Expr {
        let markers = self.builder.markers;
        let closers = markers.spec().reasoning.iter().map(|block| sides(block).1);
        // The answer's own opener ends reasoning too.
        let openers = markers.spec().content.iter().map(|block| sides(block).0);
        let openers = openers.filter(|open| is_marker(open.trim()));
        let enders = closers
            .chain(openers)
            .chain(markers.spec().end_tokens.iter().map(String::as_str));
        let reasoning = self.builder.rules.free(Free::text(
            [markers.firsts(enders), self.call_openers()].concat(),
        ));
        sequence([
            self.builder.then(reasoning, closer.trim_end(), &[]),
            answer.clone(),
        ])
    }

    /// The JSON answer, bare or between the markers of content.
    fn json_content(&mut self, gap: &Expr) -> Expr {
        let block = self
            .builder
            .markers
            .spec()
            .content
            .first()
            .map(|block| sides(block));
        let wrapped =
            block
                .filter(|(open, _)| is_marker(open.trim()))
                .map_or(NEVER, |(open, close)| {
                    let close = sequence([self.builder.marker(close), gap.clone()]).optional();
                    sequence([
                        self.builder.marker(open),
                        gap.clone(),
                        self.answer(),
                        gap.clone(),
                        close,
                    ])
                });
        choice([self.answer(), wrapped])
    }
}
