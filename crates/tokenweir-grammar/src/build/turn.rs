//! The order of a turn: reasoning, and then an answer or calls.

use super::{Builder, Demand, gap};
use crate::markers::{is_marker, sides};
use crate::place::Place;
use crate::rules::{EMPTY, Expr, Free, NEVER, choice, sequence};

pub(super) struct Turn<'a, 'b> {
    pub(super) builder: &'a mut Builder<'b>,
    pub(super) demand: &'a Demand,
    /// For each way to write calls, the arguments of each of the demand's tools.
    pub(super) arguments: &'a [Vec<Expr>],
    /// The answer, if it is JSON.
    pub(super) json: Option<Expr>,
}

impl Turn<'_, '_> {
    pub(super) fn rest_from(&mut self, place: Place) -> Expr {
        match self.builder.markers.layout.message_starts.first() {
            Some(start) => self.messages(start, place),
            None if self.demand.allows_prose() => self.prose_and_calls(),
            None => self.reasoning_and_answer(place),
        }
    }

    /// What free text must leave out so that no call starts unseen.
    fn call_openers(&self) -> Vec<String> {
        if self.demand.offered.is_empty() { Vec::new() } else { self.builder.markers.call_openers() }
    }

    fn answer(&self) -> Expr {
        self.json.clone().filter(|_| !self.demand.forces_call).unwrap_or(NEVER)
    }

    /// Anything goes until a call opens. Free text matches no special token, so those that it may have are named.
    fn prose_and_calls(&mut self) -> Expr {
        let markers = self.builder.markers;
        let avoid = [self.call_openers(), markers.firsts(markers.text_markers())].concat();
        let prose = self.builder.rules.free(Free { avoid_first: self.bare_openings(), ..Free::text(avoid) });
        let marked = choice(markers.text_markers().map(|marker| self.builder.then(prose.clone(), marker, &[])));
        let endings = [self.marked_calls(&prose), self.bare_calls(), prose];
        sequence([marked.many(), choice(endings)])
    }

    fn reasoning_and_answer(&mut self, place: Place) -> Expr {
        let markers = self.builder.markers;
        if let Place::Content(_) = place {
            let closer = self.builder.then(gap(), place.closer(markers).trim_end(), &[]);
            let json = sequence([self.builder.rules.lexeme(gap()), self.answer(), closer.clone().optional()]);
            let closed = if place.closer(markers).trim().is_empty() { EMPTY } else { closer };
            return choice([json, sequence([closed, self.marked_calls(&gap())])]);
        }
        let answers = [self.json_content(), self.marked_calls(&gap()), self.bare_calls()];
        let answer = self.builder.rules.phrase(choice(answers));
        match place {
            Place::Reasoning(_) => self.rest_of_reasoning(place.closer(markers), &answer),
            Place::Start => {
                let blocks =
                    markers.layout.reasoning.iter().map(|block| sides(block)).filter(|(open, _)| is_marker(open));
                let blocks: Vec<_> = blocks
                    .map(|(open, close)| {
                        let open = self.builder.then(gap(), open.trim_end(), &[]);
                        sequence([open, self.rest_of_reasoning(close, &answer)])
                    })
                    .collect();
                choice(blocks.into_iter().chain([answer]))
            }
            _ => answer,
        }
    }

    /// The decoder lets a call's opener end the reasoning, so the grammar does too.
    fn rest_of_reasoning(&mut self, closer: &str, answer: &Expr) -> Expr {
        let avoid = [self.builder.markers.firsts([closer]), self.call_openers()].concat();
        let reasoning = self.builder.rules.free(Free::text(avoid));
        let closed = sequence([self.builder.then(reasoning.clone(), closer.trim_end(), &[]), answer.clone()]);
        choice([closed, self.marked_calls(&reasoning)])
    }

    /// The JSON answer, bare or between the markers of content.
    fn json_content(&mut self) -> Expr {
        let json = sequence([self.builder.rules.lexeme(gap()), self.answer()]);
        let block = self.builder.markers.layout.content.first().map(|block| sides(block));
        let wrapped = block.filter(|(open, _)| is_marker(open)).map_or(NEVER, |(open, close)| {
            let [open, close] = [open, close].map(|side| self.builder.then(gap(), side.trim_end(), &[]));
            sequence([open, json.clone(), close.optional(), gap()])
        });
        choice([json, wrapped])
    }

    /// A turn of messages, each of which has a header. The last needs no closer, since the end of the turn is one.
    fn messages(&mut self, start: &str, place: Place) -> Expr {
        let markers = self.builder.markers;
        let layout = &markers.layout;
        let closers = layout.reasoning.iter().chain(&layout.content).map(|block| sides(block).1);
        let others = [&layout.message_starts, &layout.message_bodies, &layout.turn_tokens].into_iter().flatten();
        let free = self.builder.rules.free(Free::text(markers.firsts(closers.chain(others.map(String::as_str)))));
        let (allows_prose, answer) = (self.demand.allows_prose(), self.answer());

        let builder = &mut *self.builder;
        let to_next = |builder: &mut Builder, close: &str| builder.then(free.clone(), &format!("{close}{start}"), &[]);
        let to_end = |builder: &mut Builder, close: &str| match allows_prose {
            true => choice([free.clone(), builder.then(free.clone(), close, &[])]),
            false => sequence([answer.clone(), builder.fill(close, &[]).optional()]),
        };
        let mut blocks = |blocks: &[String], rest: &dyn Fn(&mut Builder, &str) -> Expr| {
            let sides = blocks.iter().map(|block| sides(block));
            choice(sides.map(|(open, close)| sequence([builder.fill(open, &[]), rest(builder, close)])))
        };
        let (reasoning, content) = (blocks(&layout.reasoning, &to_next), blocks(&layout.content, &to_next));
        let last = blocks(
            &layout.content[..if allows_prose { layout.content.len() } else { layout.content.len().min(1) }],
            &to_end,
        );
        let close = place.closer(markers);
        let (open_to_next, open_to_end) = (to_next(builder, close), to_end(builder, close));
        let closed_at_once = builder.fill(&format!("{close}{start}"), &[]);

        // One message of reasoning is all that may put off what is forced.
        let (lead, earlier) =
            if allows_prose { (EMPTY, choice([reasoning, content]).many()) } else { (reasoning.optional(), EMPTY) };
        let ending = sequence([earlier, choice([last, self.call_messages(start)])]);
        let ending = self.builder.rules.phrase(ending);
        match place {
            Place::Start | Place::AfterReasoning => sequence([lead, ending]),
            Place::Reasoning(_) => sequence([open_to_next, ending]),
            Place::Content(_) => {
                choice([open_to_end, sequence([if allows_prose { open_to_next } else { closed_at_once }, ending])])
            }
        }
    }
}
