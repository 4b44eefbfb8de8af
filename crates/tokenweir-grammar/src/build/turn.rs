//! The order of a turn: reasoning, and then an answer or calls.

use tokenweir_core::spec::is_marker;

use super::{Builder, gap, line_breaks};
use crate::demand::Demand;
use crate::markers::sides;
use crate::onset::Onset;
use crate::rules::{EMPTY, Expr, Free, NEVER, choice, sequence, text};

pub(super) struct TurnBuilder<'a, 'b> {
    pub(super) builder: &'a mut Builder<'b>,
    pub(super) demand: &'a Demand,
    /// For each way to write calls, the arguments of each of the demand's tools.
    pub(super) arguments: &'a [Vec<Expr>],
    /// The answer, unless any text will do.
    pub(super) answer: Option<Expr>,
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
        self.answer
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
        let is_exact = self.demand.text_pattern().is_some();
        let gap = if is_exact { line_breaks() } else { gap() };
        let (markers, gap) = (self.builder.markers, self.builder.rules.lexeme(gap));
        if let Onset::Content(_) = onset {
            let closer = self.builder.marker(onset.closer(markers.spec()));
            let answer = sequence([
                self.answer(),
                sequence([gap.clone(), closer.clone()]).optional(),
            ]);
            let calls = sequence([closer, gap.clone(), self.marked_calls(&EMPTY)]);
            return sequence([gap, choice([answer, calls])]);
        }
        // At the start of the turn, a gap before an answer that is not JSON would be part of it.
        let (bare_json, bare_text) = if is_exact {
            (NEVER, sequence([self.padding(), self.answer()]))
        } else {
            (self.answer(), NEVER)
        };
        let answers = [
            bare_json,
            self.marked_answer(&gap),
            self.marked_calls(&EMPTY),
            self.bare_calls(),
        ];
        let answer = self.builder.rules.phrase(choice(answers));
        let after_reasoning = sequence([gap.clone(), choice([answer.clone(), bare_text.clone()])]);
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
                choice([sequence([gap, choice(blocks.chain([answer]))]), bare_text])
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

    /// The answer between the markers of content, if the format has any.
    fn marked_answer(&mut self, gap: &Expr) -> Expr {
        let block = self.builder.markers.spec().content.first();
        let block = block.map(|block| sides(block));
        let Some((open, close)) = block.filter(|(open, _)| is_marker(open.trim())) else {
            return NEVER;
        };
        let (open, close) = (self.builder.marker(open), self.builder.marker(close));
        let closing = sequence([gap.clone(), close, gap.clone()]);
        sequence([open, gap.clone(), self.answer(), closing.optional()])
    }

    /// The whitespace that the format puts before every answer, and that the decoder drops there.
    fn padding(&self) -> Expr {
        let blocks = self.builder.markers.spec().content.iter();
        let mut openers = blocks.map(|block| sides(block).0);
        openers
            .rfind(|open| open.trim().is_empty())
            .map_or(EMPTY, text)
    }
}
