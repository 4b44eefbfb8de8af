//! A place on the tape, and the questions that can be asked there.
//!
//! Every question has an answer that later text cannot change, or else is answered with [`Wait`]. That is why the cuts
//! between chunks never matter. To look ahead, ask a copy.

use std::ops::Range;

use crate::context::DecodeContext;
use crate::format::matcher::{Captures, Matcher, Verdict, agree};
use crate::format::roles::Roles;
use crate::format::syntax::Syntax;
use crate::slips::Spellings;
use crate::tape::Tape;
use crate::{Finish, limits, work};

/// The answer depends on text that has not arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a> {
    pub(crate) tape: &'a Tape,
    pub(crate) syntax: &'a Syntax,
    pub(crate) context: &'a DecodeContext,
    pub(crate) at: usize,
}

/// A marker or special token at the cursor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit {
    pub(crate) roles: Roles,
    /// The role of the marker that closes what this one opens.
    pub(crate) closer: Roles,
    pub(crate) is_prose: bool,
    /// It came as a special token, so no quoting can take its role away.
    pub(crate) by_id: bool,
    pub(crate) end: usize,
    /// Its index among the format's markers, if it is one of them.
    pub(crate) marker: Option<usize>,
}

/// A pattern found at the cursor.
#[derive(Clone, Debug)]
pub(crate) struct PatternMatch<'a> {
    pub(crate) after: Cursor<'a>,
    /// The output ended inside the pattern.
    pub(crate) is_cut: bool,
    pub(crate) name_span: Range<usize>,
    pub(crate) name: &'a str,
    pub(crate) stated_type: &'a str,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn rest(&self) -> &'a str {
        self.tape.from(self.at)
    }

    pub(crate) fn moved_to(self, at: usize) -> Self {
        Self { at, ..self }
    }

    /// For a question that ran out of text: how the output ended, or [`Wait`] if it has not.
    #[inline]
    pub(crate) fn finish(&self) -> Result<Finish, Wait> {
        self.tape.finish.ok_or(Wait)
    }

    /// The next byte, or `None` at the end of the output.
    #[inline]
    pub(crate) fn peek(&self) -> Result<Option<u8>, Wait> {
        match self.tape.byte(self.at) {
            None => self.finish().map(|_| None),
            byte => Ok(byte),
        }
    }

    /// Whether the output is known to end here.
    pub(crate) fn is_at_end(&self) -> bool {
        matches!(self.peek(), Ok(None))
    }

    /// Whether the output was cut off here, and not ended by the model.
    pub(crate) fn is_cut_off(&self) -> Result<bool, Wait> {
        Ok(self.peek()?.is_none() && self.finish()? == Finish::Length)
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> &'a str {
        work::count(len);
        self.at += len;
        self.tape.slice(self.at - len..self.at)
    }

    pub(crate) fn take_char(&mut self) -> &'a str {
        self.take(self.rest().ceil_char_boundary(1))
    }

    /// Takes one character, and then all before the next special token or byte that `stops`.
    #[inline]
    pub(crate) fn take_run(&mut self, stops: impl Fn(u8) -> bool) -> &'a str {
        let run = self.run();
        let first = run.ceil_char_boundary(1);
        self.take(
            run.bytes()
                .skip(first)
                .position(stops)
                .map_or(run.len(), |len| first + len),
        )
    }

    /// The text from here to the next special token that starts later.
    #[inline(always)]
    pub(crate) fn run(&self) -> &'a str {
        self.tape.slice(
            self.at
                ..self
                    .tape
                    .next_special(self.at + 1)
                    .map_or(self.tape.end(), |token| token.start),
        )
    }

    #[inline]
    pub(crate) fn eat(&mut self, literal: &str) -> Result<bool, Wait> {
        let rest = self.rest();
        if !agree(rest.as_bytes(), literal.as_bytes()) {
            return Ok(false);
        }
        if rest.len() < literal.len() {
            return self.finish().map(|_| false);
        }
        self.at += literal.len();
        Ok(true)
    }

    /// Whether one of these texts is here.
    pub(crate) fn is_at_any<'t>(
        self,
        literals: impl Iterator<Item = &'t str>,
    ) -> Result<bool, Wait> {
        literals
            .map(|literal| { self }.eat(literal))
            .find(|found| !matches!(found, Ok(false)))
            .unwrap_or(Ok(false))
    }

    /// Moves past the whitespace that has arrived.
    pub(crate) fn skip_space(&mut self) {
        let len = self
            .rest()
            .bytes()
            .take_while(u8::is_ascii_whitespace)
            .count();
        work::count(len);
        self.at += len;
    }

    /// The place after the whitespace and turn tokens here, as far as [`limits::GAP`] reaches.
    #[inline]
    pub(crate) fn past_gap(mut self) -> Result<Self, Wait> {
        let limit = self.at + limits::GAP;
        while self.at < limit {
            match self.peek()? {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(_) => match self.marker()? {
                    Some(hit) if hit.roles.has(Roles::TURN) && !hit.roles.has(Roles::ENDS_CALL) => {
                        self.at = hit.end
                    }
                    _ => break,
                },
                None => break,
            }
        }
        Ok(self)
    }

    /// The place after the bytes here that `are_passed`, of which it looks at no more than `most`.
    pub(crate) fn past_bytes(
        mut self,
        most: usize,
        are_passed: impl Fn(u8) -> bool,
    ) -> Result<Self, Wait> {
        let limit = self.at + most;
        while self.at < limit && self.peek()?.is_some_and(&are_passed) {
            self.at += 1;
        }
        Ok(self)
    }

    /// Moves past the word here, or else one character. No pattern begins in the middle of a word.
    pub(crate) fn skip_word(&mut self) {
        let word = self
            .rest()
            .bytes()
            .take_while(u8::is_ascii_alphanumeric)
            .count();
        self.take(self.rest().ceil_char_boundary(word.max(1)));
    }

    #[inline]
    pub(crate) fn spellings(&self) -> &'a Spellings {
        self.context.lexicon.format().spellings()
    }

    pub(crate) fn is_offered(&self, name: &str) -> bool {
        self.context.tools.iter().any(|tool| tool.name == name)
    }

    pub(crate) fn is_at_offered_name(&self) -> Result<bool, Wait> {
        self.is_at_any(self.context.tools.iter().map(|tool| tool.name.as_str()))
    }

    #[inline]
    fn scan(&self, matcher: &Matcher, captures: &mut Captures) -> Verdict {
        let is_complete = self.tape.finish.is_some();
        matcher.run_with_names(
            self.rest().as_bytes(),
            is_complete,
            &self.context.odd_names,
            captures,
        )
    }

    /// The pattern here, whole or cut off by the end of the output.
    pub(crate) fn begins(&self, matcher: &Matcher) -> Result<Option<PatternMatch<'a>>, Wait> {
        let mut captures = Captures::default();
        let (end, is_cut) = match self.scan(matcher, &mut captures) {
            Verdict::Whole(len) => (self.at + len, false),
            Verdict::Short => self.finish().map(|_| (self.tape.end(), true))?,
            Verdict::No => return Ok(None),
        };
        let span = |range: Option<Range<usize>>| {
            range.map_or(end..end, |range| self.at + range.start..self.at + range.end)
        };
        let name_span = span(captures.name);
        let (name, stated_type) = (
            self.tape.slice(name_span.clone()),
            self.tape.slice(span(captures.stated_type)),
        );
        Ok((!self.is_forged(end)).then(|| PatternMatch {
            after: self.moved_to(end),
            is_cut,
            name_span,
            name,
            stated_type,
        }))
    }

    /// The pattern here, as far as it goes past its name.
    pub(crate) fn begins_with_name(&self, matcher: &Matcher) -> Option<PatternMatch<'a>> {
        let mut captures = Captures::default();
        let (name, len) = match self.scan(matcher, &mut captures) {
            Verdict::Whole(len) => (captures.name?, len),
            Verdict::Short | Verdict::No => captures.furthest?,
        };
        let (name, name_span) = (
            self.rest().get(name.clone())?,
            self.at + name.start..self.at + name.end,
        );
        Some(PatternMatch {
            after: self.moved_to(self.at + len),
            is_cut: true,
            name_span,
            name,
            stated_type: "",
        })
    }

    /// The whole pattern here.
    pub(crate) fn matches(&self, matcher: &Matcher) -> Result<Option<PatternMatch<'a>>, Wait> {
        Ok(self.begins(matcher)?.filter(|found| !found.is_cut))
    }

    /// The first of these patterns that is here whole, or else one that the end of the output cut off.
    pub(crate) fn begins_any(
        &self,
        matchers: &[Matcher],
    ) -> Result<Option<PatternMatch<'a>>, Wait> {
        let mut cut = None;
        for matcher in matchers {
            match self.begins(matcher)? {
                Some(found) if !found.is_cut => return Ok(Some(found)),
                found => cut = cut.or(found),
            }
        }
        Ok(cut)
    }

    /// The marker or special token here.
    #[inline(always)]
    pub(crate) fn marker(&self) -> Result<Option<Hit>, Wait> {
        let Some(byte) = self.peek()? else {
            return Ok(None);
        };
        let spelled = if self.syntax.lead_bytes.has(byte) {
            self.spelled_marker()?
        } else {
            None
        };
        Ok(spelled.or_else(|| self.special_token().map(|end| self.lone_special(end))))
    }

    /// Whether the marker here has one of these roles.
    pub(crate) fn is_at(&self, roles: Roles) -> Result<bool, Wait> {
        Ok(self.marker()?.is_some_and(|hit| hit.roles.has(roles)))
    }

    /// Whether a special token here ends the call, as it does even inside a string.
    #[inline]
    pub(crate) fn token_ends_call(&self) -> Result<bool, Wait> {
        Ok(self.special_token().is_some() && self.is_at(Roles::ENDS_CALL)?)
    }

    /// Whether a special token starts between here and `end`.
    pub(crate) fn has_special_before(&self, end: usize) -> bool {
        self.tape
            .next_special(self.at)
            .is_some_and(|token| token.start < end)
    }

    /// Whether all that is left of the output is the start of a marker.
    #[inline]
    pub(crate) fn ends_in_marker(&self) -> bool {
        self.tape.finish.is_some() && self.rest_begins_marker()
    }

    fn rest_begins_marker(&self) -> bool {
        let rest = self.rest().as_bytes();
        let is_cut =
            |matcher: &Matcher| matcher.run(rest, true, &mut Captures::default()) == Verdict::Short;
        rest.first()
            .is_some_and(|&byte| self.syntax.lead_bytes.has(byte))
            && self
                .syntax
                .markers
                .iter()
                .any(|marker| !marker.is_prose && is_cut(&marker.matcher))
    }

    #[inline]
    fn special_token(&self) -> Option<usize> {
        self.tape
            .next_special(self.at)
            .filter(|token| token.start == self.at)
            .map(|token| token.end)
    }

    /// A special token that is no marker. One that begins a tag is not to be looked past, as a turn token is.
    #[cold]
    fn lone_special(&self, end: usize) -> Hit {
        let is_in_tag = self
            .context
            .lexicon
            .guarded()
            .iter()
            .any(|token| token == self.tape.slice(self.at..end));
        let roles = if is_in_tag {
            Roles::CONTROL
        } else {
            Roles::CONTROL | Roles::TURN
        };
        Hit {
            roles,
            closer: Roles::NONE,
            is_prose: false,
            by_id: true,
            end,
            marker: None,
        }
    }

    fn spelled_marker(&self) -> Result<Option<Hit>, Wait> {
        let (rest, is_complete) = (self.rest().as_bytes(), self.tape.finish.is_some());
        let mut forged = None;
        for (index, marker) in self
            .syntax
            .markers
            .iter()
            .enumerate()
            .filter(|(_, marker)| agree(rest, marker.matcher.lead().as_bytes()))
        {
            let end = match marker.matcher.run_with_names(
                rest,
                is_complete,
                &self.context.odd_names,
                &mut Captures::default(),
            ) {
                Verdict::Whole(len) => self.at + len,
                Verdict::Short if !is_complete => return Err(Wait),
                _ => continue,
            };
            let by_id = self.has_special_before(end);
            let hit = Hit {
                roles: marker.roles,
                closer: marker.closer,
                is_prose: marker.is_prose,
                by_id,
                end,
                marker: Some(index),
            };
            if !self.is_forged(end) {
                return Ok(Some(hit));
            }
            let roles = hit
                .roles
                .only(Roles::CONTROL | Roles::TURN | Roles::CALL_MARKER);
            if roles != Roles::NONE && self.special_token().is_none() {
                forged = forged.or(Some(Hit {
                    roles,
                    by_id: false,
                    ..hit
                }));
            }
        }
        Ok(forged)
    }

    /// Whether the text from here to `end` spells a special token from ordinary ones.
    pub(crate) fn is_forged(&self, end: usize) -> bool {
        work::count(end - self.at);
        let text = self.tape.slice(self.at..end);
        let is_spelled = |(offset, _)| {
            self.at + offset >= self.tape.spelling_counts_until
                && self.moved_to(self.at + offset).special_token().is_none()
        };
        self.context
            .lexicon
            .guarded()
            .iter()
            .any(|token| text.match_indices(token.as_str()).any(is_spelled))
    }
}
