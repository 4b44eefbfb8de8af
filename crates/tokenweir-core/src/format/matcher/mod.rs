//! Matching a pattern against text that may not have arrived in full.
//!
//! A pattern is read more leniently than it is written. `<invoke name="{name}">` becomes these pieces, of which the
//! spaces and quotes are optional:
//!
//! ```text
//! Text("<invoke") Space Text("name=") Quote Hole(Name) Quote Space Text(">")
//! ```

mod scan;

use std::ops::Range;

use super::pattern::{Hole, PatternPart, is_marker, parts};
use scan::Scan;
pub(crate) use scan::is_plain_name;

/// A pattern prepared for reading, where whitespace and the quotes around names are optional.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Matcher {
    pieces: Vec<PatternPiece>,
    /// Bytes that a name may have, but at which one that ends the pattern stops, since they begin markers.
    name_stops: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum PatternPiece {
    Text(String),
    /// Any whitespace, or none.
    Space,
    /// A single or double quote, or none.
    Quote,
    /// The word before does not go on.
    WordEnd,
    Hole(Hole),
}

impl PatternPiece {
    fn is_optional_ending(&self) -> bool {
        matches!(self, Self::Quote | Self::Hole(Hole::Suffix))
    }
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
        // A suffix clings to its marker. Any other hole is a word that may have quotes or space around it.
        let is_word_at = |index: usize| matches!(parts.get(index), Some(PatternPart::Hole(hole)) if *hole != Hole::Suffix);
        let mut matcher = Self {
            pieces: Vec::new(),
            name_stops: Vec::new(),
        };
        for (index, part) in parts.iter().enumerate() {
            match *part {
                PatternPart::Hole(hole) => matcher.pieces.push(PatternPiece::Hole(hole)),
                PatternPart::Literal(mut literal) => {
                    if index > 0 && is_word_at(index - 1) {
                        literal = matcher.push_quote_after_word(literal);
                    }
                    if is_word_at(index + 1) {
                        matcher.push_text_before_word(literal);
                    } else {
                        matcher.push_text(literal);
                    }
                }
            }
        }
        let last = matcher.pieces.last()?;
        if matches!(last, PatternPiece::Text(text) if text.ends_with(char::is_alphanumeric)) {
            matcher.pieces.push(PatternPiece::WordEnd);
        }
        Some(matcher)
    }

    /// Adds what is optional at the start of a literal that follows a word, and gives the rest of the literal.
    fn push_quote_after_word<'a>(&mut self, mut literal: &'a str) -> &'a str {
        if let Some(unquoted) = literal.strip_prefix('"') {
            self.pieces.push(PatternPiece::Quote);
            literal = unquoted;
        }
        if literal.starts_with(['<', '>', '[']) {
            self.push_space();
        }
        literal
    }

    fn push_text_before_word(&mut self, literal: &str) {
        let unquoted = literal.strip_suffix('"').filter(|text| !text.is_empty());
        let text = unquoted.unwrap_or(literal);
        self.push_text(text);
        if is_marker(text) {
            self.push_space();
        }
        if unquoted.is_some() {
            self.pieces.push(PatternPiece::Quote);
        }
    }

    /// Whitespace may stand where the text has any, and between a tag and the tag or word next to it.
    fn push_text(&mut self, literal: &str) {
        let mut previous = ' ';
        for c in literal.chars() {
            let follows_tag = previous == '>' && (c == '<' || c.is_alphanumeric());
            let begins_tag_after_word = previous.is_alphanumeric() && c == '<';
            if follows_tag || begins_tag_after_word || c.is_ascii_whitespace() {
                self.push_space();
            }
            match self.pieces.last_mut() {
                _ if c.is_ascii_whitespace() => {}
                Some(PatternPiece::Text(text)) => text.push(c),
                _ => self.pieces.push(PatternPiece::Text(c.into())),
            }
            previous = c;
        }
    }

    fn push_space(&mut self) {
        if self.pieces.last() != Some(&PatternPiece::Space) {
            self.pieces.push(PatternPiece::Space);
        }
    }

    /// The text that every match begins with.
    pub(crate) fn lead(&self) -> &str {
        match &self.pieces[0] {
            PatternPiece::Text(text) => text,
            _ => "",
        }
    }

    /// The length of its literal text and holes together. Of two markers that match, the heavier is meant.
    pub(crate) fn weight(&self) -> usize {
        self.pieces
            .iter()
            .map(|piece| {
                if let PatternPiece::Text(text) = piece {
                    text.len()
                } else {
                    1
                }
            })
            .sum()
    }

    pub(crate) fn ends_in_name(&self) -> bool {
        self.pieces.last() == Some(&PatternPiece::Hole(Hole::Name))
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
        self.run_with_names(text, is_complete, &[], captures)
    }

    /// The same, where a `{name}` may also be one of `odd_names`, whatever characters those have.
    #[inline]
    pub(crate) fn run_with_names(
        &self,
        text: &[u8],
        is_complete: bool,
        odd_names: &[String],
        captures: &mut Captures,
    ) -> Verdict {
        let mut scan = Scan {
            text,
            is_complete,
            odd_names,
            name_stops: &self.name_stops,
            captures,
        };
        // Nearly all attempts end within the lead.
        match scan.text(self.lead(), 0) {
            Verdict::Whole(_) => scan.pieces(&self.pieces, 0),
            verdict => verdict,
        }
    }
}

/// Whether one text begins with the other. They mostly differ within a few bytes, sooner than `memcmp` is called.
#[inline]
pub(crate) fn agree(a: &[u8], b: &[u8]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}
