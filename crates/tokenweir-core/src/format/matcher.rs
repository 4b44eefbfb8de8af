//! Matching a pattern against text that may not have arrived in full.

use std::ops::Range;

use super::pattern::{Hole, Part, is_prose, parts};
use crate::limits;

/// A pattern prepared for reading, where whitespace and the quotes around names are optional.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Matcher {
    pieces: Vec<Piece>,
    /// Bytes that a name may have, but at which one that ends the pattern stops, since they begin markers.
    name_stops: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Space,
    Quote,
    /// The word before does not go on.
    WordEnd,
    Hole(Hole),
}

/// Where the holes that mean something were found.
#[derive(Clone, Debug, Default)]
pub(crate) struct Captures {
    /// A `{name}` or `{key}`.
    pub(crate) name: Option<Range<usize>>,
    /// A `{type}` or `{is_string}`.
    pub(crate) stated_type: Option<Range<usize>>,
    /// Of the attempts that failed after a name, the one that got furthest: its name, and where it failed.
    pub(crate) furthest: Option<(Range<usize>, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The pattern matches up to here.
    Whole(usize),
    /// The text ran out while it still matched.
    Short,
    No,
}

impl Matcher {
    /// `None` for a pattern of only whitespace.
    pub(crate) fn new(pattern: &str) -> Option<Self> {
        let parts: Vec<_> = parts(pattern.trim()).collect();
        let is_spaced =
            |part: Option<&Part>| matches!(part, Some(Part::Hole(hole)) if *hole != Hole::Suffix);
        let mut matcher = Self {
            pieces: Vec::new(),
            name_stops: Vec::new(),
        };
        for (index, part) in parts.iter().enumerate() {
            match *part {
                Part::Hole(hole) => matcher.pieces.push(Piece::Hole(hole)),
                Part::Literal(literal) => {
                    let after_hole = index > 0 && is_spaced(parts.get(index - 1));
                    matcher.push_literal(literal, after_hole, is_spaced(parts.get(index + 1)));
                }
            }
        }
        if matches!(matcher.pieces.last()?, Piece::Text(text) if text.ends_with(char::is_alphanumeric))
        {
            matcher.pieces.push(Piece::WordEnd);
        }
        Some(matcher)
    }

    fn push_literal(&mut self, literal: &str, after_hole: bool, before_hole: bool) {
        let unquoted = literal.strip_prefix('"').filter(|_| after_hole);
        if unquoted.is_some() {
            self.pieces.push(Piece::Quote);
        }
        let literal = unquoted.unwrap_or(literal);
        let unquoted = literal
            .strip_suffix('"')
            .filter(|inner| before_hole && !inner.is_empty());
        let literal = unquoted.unwrap_or(literal);
        if after_hole && literal.starts_with(['<', '>', '[']) {
            self.push_space();
        }
        let mut previous = ' ';
        for c in literal.chars() {
            let is_tag_edge = previous == '>' && (c == '<' || c.is_alphanumeric())
                || previous.is_alphanumeric() && c == '<';
            if is_tag_edge || c.is_ascii_whitespace() {
                self.push_space();
            }
            match self.pieces.last_mut() {
                _ if c.is_ascii_whitespace() => {}
                Some(Piece::Text(text)) => text.push(c),
                _ => self.pieces.push(Piece::Text(c.into())),
            }
            previous = c;
        }
        if before_hole && !is_prose(literal) {
            self.push_space();
        }
        if unquoted.is_some() {
            self.pieces.push(Piece::Quote);
        }
    }

    fn push_space(&mut self) {
        if self.pieces.last() != Some(&Piece::Space) {
            self.pieces.push(Piece::Space);
        }
    }

    /// The text that every match begins with.
    pub(crate) fn lead(&self) -> &str {
        match &self.pieces[0] {
            Piece::Text(text) => text,
            _ => "",
        }
    }

    /// The length of its literal text and holes together. Of two markers that match, the heavier is meant.
    pub(crate) fn weight(&self) -> usize {
        self.pieces
            .iter()
            .map(|piece| {
                if let Piece::Text(text) = piece {
                    text.len()
                } else {
                    1
                }
            })
            .sum()
    }

    pub(crate) fn ends_in_name(&self) -> bool {
        self.pieces.last() == Some(&Piece::Hole(Hole::Name))
    }

    /// Keeps a name that ends the pattern from running on into a marker such as `@@key@@` or `⟦key⟧`.
    pub(crate) fn end_name_before(&mut self, leads: &[String]) {
        let signs = leads
            .iter()
            .filter(|lead| lead.starts_with(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)));
        self.name_stops = signs.map(|lead| lead.as_bytes()[0]).collect();
    }

    /// Matches at the start of `text`, which `is_complete` if no more will follow.
    #[inline]
    pub(crate) fn run(&self, text: &[u8], is_complete: bool, captures: &mut Captures) -> Verdict {
        let mut run = Run {
            text,
            is_complete,
            name_stops: &self.name_stops,
            captures,
        };
        // Nearly all attempts end within the lead.
        match run.text(self.lead(), 0) {
            Verdict::Whole(_) => run.pieces(&self.pieces, 0),
            verdict => verdict,
        }
    }
}

/// Whether one text begins with the other. They mostly differ within a few bytes, sooner than `memcmp` is called.
#[inline]
pub(crate) fn agree(a: &[u8], b: &[u8]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}

struct Run<'a> {
    text: &'a [u8],
    is_complete: bool,
    name_stops: &'a [u8],
    captures: &'a mut Captures,
}

impl Run<'_> {
    fn pieces(&mut self, mut pieces: &[Piece], mut at: usize) -> Verdict {
        while let Some((piece, later)) = pieces.split_first() {
            let rest = &self.text[at..];
            match piece {
                Piece::Text(text) => match self.text(text, at) {
                    // Models sometimes write a closing tag twice.
                    Verdict::Whole(end) if text.starts_with("</") && !later.is_empty() => {
                        match self.text(text, end) {
                            Verdict::Whole(second_end) => at = second_end,
                            Verdict::Short => return Verdict::Short,
                            Verdict::No => at = end,
                        }
                    }
                    Verdict::Whole(end) => at = end,
                    Verdict::Short => return Verdict::Short,
                    Verdict::No => return self.fail(at),
                },
                Piece::Space => {
                    at += rest
                        .iter()
                        .take(limits::GAP)
                        .take_while(|byte| byte.is_ascii_whitespace())
                        .count()
                }
                Piece::Quote => at += usize::from(matches!(rest.first(), Some(b'"' | b'\''))),
                Piece::WordEnd => match rest.first() {
                    None if !self.is_complete => return Verdict::Short,
                    Some(byte) if byte.is_ascii_alphanumeric() => return Verdict::No,
                    _ => {}
                },
                Piece::Hole(hole) => return self.hole(*hole, later, at),
            }
            pieces = later;
        }
        Verdict::Whole(at)
    }

    #[inline]
    fn fail(&mut self, at: usize) -> Verdict {
        if self
            .captures
            .furthest
            .as_ref()
            .is_none_or(|(_, furthest)| at > *furthest)
        {
            self.captures.furthest = self.captures.name.clone().map(|name| (name, at));
        }
        Verdict::No
    }

    #[inline(always)]
    fn text(&self, text: &str, at: usize) -> Verdict {
        let rest = &self.text[at..];
        if !agree(rest, text.as_bytes()) {
            Verdict::No
        } else if rest.len() < text.len() {
            Verdict::Short
        } else {
            Verdict::Whole(at + text.len())
        }
    }

    /// A hole takes the fewest bytes that let the `later` pieces match, or all that it can if they are optional.
    fn hole(&mut self, hole: Hole, later: &[Piece], start: usize) -> Verdict {
        let is_last = later
            .iter()
            .all(|piece| matches!(piece, Piece::Quote | Piece::Hole(Hole::Suffix)));
        // The common attempt, with a letter where a sign is needed, fails without a call.
        let needed = later
            .iter()
            .find(|piece| !matches!(piece, Piece::Space | Piece::Quote));
        let needs_sign = matches!(needed, Some(Piece::Text(text)) if !text.as_bytes()[0].is_ascii_alphanumeric());
        for end in start..=start + limits::NAME {
            let next = self.text.get(end);
            let stops = |byte| is_last && self.name_stops.contains(byte);
            let can_grow = next.map_or(!self.is_complete, |byte| {
                admits(hole, *byte, end == start) && !stops(byte)
            });
            let can_end = if end == start {
                hole == Hole::Suffix
            } else {
                !self.text[end - 1].is_ascii_whitespace()
            };
            let splits_character = matches!(next, Some(0x80..0xc0));
            if can_end && !splits_character && !(is_last && can_grow) {
                self.capture(hole, Some(start..end));
                let is_inside_word =
                    next.is_some_and(|byte| byte.is_ascii_alphanumeric()) && needs_sign;
                match if is_inside_word {
                    self.fail(end)
                } else {
                    self.pieces(later, end)
                } {
                    Verdict::No => self.capture(hole, None),
                    verdict => return verdict,
                }
            }
            if next.is_none() {
                return Verdict::Short;
            }
            if !can_grow {
                break;
            }
        }
        Verdict::No
    }

    fn capture(&mut self, hole: Hole, range: Option<Range<usize>>) {
        match hole {
            Hole::Name | Hole::Key => self.captures.name = range,
            Hole::Type | Hole::IsString => self.captures.stated_type = range,
            _ => {}
        }
    }
}

fn admits(hole: Hole, byte: u8, is_first: bool) -> bool {
    match hole {
        Hole::Key if is_first && byte == b'/' => false,
        Hole::Key => !matches!(byte, b'<' | b'>' | b'"' | b'\n'),
        Hole::Index | Hole::Number => byte.is_ascii_digit(),
        Hole::Suffix if is_first => byte == b':',
        Hole::Name | Hole::Id => {
            byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-.:/@$+#".contains(&byte)
        }
        _ => byte.is_ascii_alphanumeric() || byte == b'_',
    }
}
