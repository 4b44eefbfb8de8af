//! Telling a template's markers from the words around them, by the tokenizer's tokens and else by their look.

use std::cmp::Reverse;
use std::ops::Range;

use tokenweir_core::spec::Hole;

use super::enclosed::marker_at;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtomKind {
    Marker,
    Word,
    Space,
    /// A punctuation mark that is part of no marker.
    Sign,
    /// A hole for text.
    Hole,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Atom<'a> {
    pub(super) kind: AtomKind,
    pub(super) text: &'a str,
    pub(super) start: usize,
}

impl Atom<'_> {
    pub(super) fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Cuts text, or a pattern, into atoms.
#[derive(Debug, Default)]
pub(super) struct Markup {
    /// The tokenizer's control tokens, longest first.
    tokens: Vec<String>,
}

impl Markup {
    pub(super) fn new(mut tokens: Vec<String>) -> Self {
        tokens.retain(|token| !token.trim().is_empty());
        tokens.sort_by_key(|token| Reverse(token.len()));
        Self { tokens }
    }

    pub(super) fn atoms<'a>(&self, text: &'a str) -> Vec<Atom<'a>> {
        self.cut(text, marker_at)
    }

    /// The atoms with each marker taken apart too.
    pub(super) fn words<'a>(&self, text: &'a str) -> Vec<Atom<'a>> {
        self.cut(text, |_| None)
    }

    fn cut<'a>(&self, text: &'a str, find_marker: fn(&str) -> Option<&str>) -> Vec<Atom<'a>> {
        let tokens: Vec<_> = self
            .tokens
            .iter()
            .filter(|token| text.contains(*token))
            .collect();
        let mut atoms = Vec::new();
        let mut start = 0;
        while let Some(first) = text[start..].chars().next() {
            let rest = &text[start..];
            let run = |within: fn(char) -> bool| rest.find(|c| !within(c)).unwrap_or(rest.len());
            let (kind, len) = if let Some(hole) = hole_at(rest) {
                let kind = if hole.is_word() {
                    AtomKind::Word
                } else {
                    AtomKind::Hole
                };
                (kind, hole.spelling().len())
            } else if let Some(token) = tokens.iter().find(|token| rest.starts_with(**token)) {
                (AtomKind::Marker, token.len())
            } else if first.is_whitespace() {
                (AtomKind::Space, run(char::is_whitespace))
            } else if is_word(first) {
                (AtomKind::Word, run(is_word))
            } else if let Some(marker) = find_marker(rest) {
                (AtomKind::Marker, marker.len())
            } else {
                (AtomKind::Sign, first.len_utf8())
            };
            atoms.push(Atom {
                kind,
                text: &rest[..len],
                start,
            });
            start += len;
        }
        atoms
    }

    pub(super) fn markers<'a>(&self, text: &'a str) -> Vec<&'a str> {
        self.atoms(text)
            .into_iter()
            .filter(|atom| atom.kind == AtomKind::Marker)
            .map(|atom| atom.text)
            .collect()
    }

    /// The stretches that each play one part: a marker with the words and markers that cling to it, or a line of prose.
    pub(super) fn units(&self, text: &str) -> Vec<Range<usize>> {
        let mut units: Vec<Range<usize>> = Vec::new();
        let (mut previous, mut space) = (AtomKind::Hole, "");
        for atom in self.atoms(text) {
            if atom.kind == AtomKind::Space {
                space = atom.text;
                continue;
            }
            let is_apart = match (previous, atom.kind) {
                (AtomKind::Hole, _)
                | (_, AtomKind::Hole)
                | (AtomKind::Marker, AtomKind::Marker) => true,
                (AtomKind::Marker, _) | (_, AtomKind::Marker) => !space.is_empty(),
                _ => space.contains('\n'),
            };
            match units.last_mut().filter(|_| !is_apart) {
                Some(unit) => unit.end = atom.end(),
                None => units.push(atom.start..atom.end()),
            }
            (previous, space) = (atom.kind, "");
        }
        units
    }

    pub(super) fn unit_texts<'a>(&self, text: &'a str) -> Vec<&'a str> {
        self.units(text)
            .into_iter()
            .map(|unit| &text[unit])
            .collect()
    }
}

/// The hole that `text` begins with. A suffix counts as text, since it is a part of its marker.
pub(super) fn hole_at(text: &str) -> Option<Hole> {
    let hole = text.starts_with('{').then(|| Hole::at_start_of(text))?;
    hole.filter(|&hole| hole != Hole::Suffix)
}

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The literal text of a pattern, between its holes, without the whitespace around each piece.
pub(super) fn literals(pattern: &str) -> Vec<&str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (at, _) in pattern.match_indices('{') {
        if let Some(hole) = hole_at(&pattern[at..]) {
            pieces.push(pattern[start..at].trim());
            start = at + hole.spelling().len();
        }
    }
    pieces.push(pattern[start..].trim());
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

/// The length in bytes of what two texts begin with alike.
pub(super) fn common_prefix(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

/// The text from the first `start` to the next `end`, without either.
pub(super) fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
