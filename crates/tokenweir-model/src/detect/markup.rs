//! Telling a template's markers from the words around them, by the tokenizer's tokens and else by their look.

use std::cmp::Reverse;
use std::ops::Range;

/// The holes that stand for a word. Any other stands for text of its own, which no marker reaches across.
const WORD_HOLES: [&str; 7] = [
    "{name}",
    "{key}",
    "{id}",
    "{index}",
    "{number}",
    "{type}",
    "{is_string}",
];
const TEXT_HOLES: [&str; 5] = ["{text}", "{calls}", "{call}", "{arguments}", "{value}"];
const BRACKETS: [(char, char); 8] = [
    ('<', '>'),
    ('[', ']'),
    ('(', ')'),
    ('{', '}'),
    ('«', '»'),
    ('◁', '▷'),
    ('◀', '▶'),
    ('←', '→'),
];
const LONGEST_MARKER: usize = 80;
const MOST_SPLITS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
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
    pub(super) kind: Kind,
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
        self.cut(text, true)
    }

    /// The atoms with each marker taken apart too.
    pub(super) fn words<'a>(&self, text: &'a str) -> Vec<Atom<'a>> {
        self.cut(text, false)
    }

    fn cut<'a>(&self, text: &'a str, finds_markers: bool) -> Vec<Atom<'a>> {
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
                (
                    if TEXT_HOLES.contains(&hole) {
                        Kind::Hole
                    } else {
                        Kind::Word
                    },
                    hole.len(),
                )
            } else if let Some(token) = tokens.iter().find(|token| rest.starts_with(**token)) {
                (Kind::Marker, token.len())
            } else if first.is_whitespace() {
                (Kind::Space, run(char::is_whitespace))
            } else if is_word(first) {
                (Kind::Word, run(is_word))
            } else {
                enclosed(rest)
                    .filter(|_| finds_markers)
                    .map_or((Kind::Sign, first.len_utf8()), |len| (Kind::Marker, len))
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
            .filter(|atom| atom.kind == Kind::Marker)
            .map(|atom| atom.text)
            .collect()
    }

    /// The stretches that each play one part: a marker with the words and markers that cling to it, or a line of prose.
    pub(super) fn units(&self, text: &str) -> Vec<Range<usize>> {
        let mut units: Vec<Range<usize>> = Vec::new();
        let (mut previous, mut space) = (Kind::Hole, "");
        for atom in self.atoms(text) {
            if atom.kind == Kind::Space {
                space = atom.text;
                continue;
            }
            let is_apart = match (previous, atom.kind) {
                (Kind::Hole, _) | (_, Kind::Hole) | (Kind::Marker, Kind::Marker) => true,
                (Kind::Marker, _) | (_, Kind::Marker) => !space.is_empty(),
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

    /// The ways to cut the `joint` between two like things in `text` into a closer, a separator and an opener, the
    /// likeliest first. Each is the separator's place in the joint. The first thing has the same opener at the end of
    /// what stands `before` it, and the second has the same closer at the start of what stands `after` it.
    pub(super) fn splits(
        &self,
        text: &str,
        joint: Range<usize>,
        before: &str,
        after: &str,
    ) -> Vec<Range<usize>> {
        let atoms = self.atoms(text);
        let firmness = |atom: &Atom| match atom.kind {
            Kind::Marker | Kind::Hole => 2,
            Kind::Space => 1 + u8::from(atom.text.contains('\n')),
            Kind::Word | Kind::Sign => 0,
        };
        let inner = atoms
            .windows(2)
            .filter(|pair| (joint.start..=joint.end).contains(&pair[1].start));
        // Some formats begin every tag with one token.
        let leads_tag =
            |atom: &Atom| u8::from(atom.kind == Kind::Marker && atom.text == atoms[0].text);
        let seam = |pair: &[Atom]| firmness(&pair[0]) + firmness(&pair[1]) + leads_tag(&pair[1]);
        let mut seams: Vec<_> = inner
            .map(|pair| (seam(pair), pair[1].start - joint.start))
            .collect();
        let joint = &text[joint];
        let (closer_end, opener_start) = (
            common_prefix(joint, after),
            joint.len() - common_suffix(before, joint),
        );
        // Unlike markers often begin or end alike, so both bounds are drawn back to whole atoms.
        let places = || seams.iter().map(|&(_, at)| at);
        let closer_end = places().rfind(|&at| at <= closer_end).unwrap_or(0);
        let opener_start = places()
            .find(|&at| at >= opener_start)
            .unwrap_or(joint.len());
        if closer_end <= opener_start {
            return Vec::from_iter(Some(closer_end..opener_start));
        }
        seams.retain(|(_, at)| (opener_start..=closer_end).contains(at));
        seams.sort_by(|a, b| b.cmp(a));
        seams
            .into_iter()
            .take(MOST_SPLITS)
            .map(|(_, at)| at..at)
            .collect()
    }
}

fn hole_at(text: &str) -> Option<&'static str> {
    text.starts_with('{').then(|| {
        WORD_HOLES
            .into_iter()
            .chain(TEXT_HOLES)
            .find(|hole| text.starts_with(hole))
    })?
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the marker that begins `text`, if signs open one that their mirror image closes: `<|a|>`, `@@a@@`.
fn enclosed(text: &str) -> Option<usize> {
    let is_sign =
        |at: usize, c: char| !is_word(c) && !c.is_whitespace() && hole_at(&text[at..]).is_none();
    let signs = text
        .char_indices()
        .take_while(|&(at, c)| is_sign(at, c) && !"\"',;.`".contains(c));
    let opening: Vec<char> = signs.map(|(_, c)| c).take(8).collect();
    let first = *opening.first()?;
    let is_lone = |signs: &str| signs.contains(first) && opening.get(1) != Some(&first);
    if opening
        .get(1)
        .is_some_and(|&next| next != first && next == mirror(first))
        || is_lone(":=/-()>\\")
        || first == '{' && opening.len() == 1
    {
        return None;
    }
    let inside = opening.iter().map(|c| c.len_utf8()).sum::<usize>();
    let ends_reach = |&(at, c): &(usize, char)| {
        at > LONGEST_MARKER
            || c == '\n'
            || hole_at(&text[at..]).is_some_and(|hole| TEXT_HOLES.contains(&hole))
    };
    let reach = text
        .char_indices()
        .find(ends_reach)
        .map_or(text.len(), |(at, _)| at);
    let body = text
        .get(inside..reach)
        .filter(|body| !body.starts_with(char::is_whitespace) || opening.len() > 1)?;
    // Brackets that are not listed mostly follow each other in Unicode.
    let closer_of = |c: char| match char::from_u32(c as u32 + 1) {
        Some(next)
            if mirror(c) == c
                && !c.is_ascii()
                && !next.is_alphanumeric()
                && body.contains(next) =>
        {
            next
        }
        _ => mirror(c),
    };
    let mirrored = (1..=opening.len()).filter_map(|len| {
        let closing: String = opening[..len].iter().rev().map(|&c| closer_of(c)).collect();
        let at = body.find(&closing)?;
        Some((at, Reverse(at + closing.len())))
    });
    // A few markers end as they begin, though they are brackets: `[e~[`.
    let repeated = || Some(body.split(char::is_whitespace).next()?.find(first)? + first.len_utf8());
    let end = mirrored
        .min()
        .map(|(_, Reverse(end))| end)
        .or_else(repeated)?;
    (closer_of(first) != first || !body[..end].contains(['<', '['])).then_some(inside + end)
}

fn mirror(c: char) -> char {
    let other = |&(open, close): &(char, char)| {
        (c == open)
            .then_some(close)
            .or((c == close).then_some(open))
    };
    BRACKETS.iter().find_map(other).unwrap_or(c)
}

/// The literal text of a pattern, between its holes, without the whitespace around each piece.
pub(super) fn literals(pattern: &str) -> Vec<&str> {
    let mut pieces = vec![pattern];
    for hole in WORD_HOLES
        .into_iter()
        .chain(TEXT_HOLES)
        .filter(|hole| pattern.contains(hole))
    {
        pieces = pieces
            .into_iter()
            .flat_map(|piece| piece.split(hole))
            .collect();
    }
    pieces
        .into_iter()
        .map(str::trim)
        .filter(|piece| !piece.is_empty())
        .collect()
}

/// The length in bytes of what two texts begin with alike.
pub(super) fn common_prefix(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

/// The length in bytes of what two texts end with alike.
fn common_suffix(a: &str, b: &str) -> usize {
    a.chars()
        .rev()
        .zip(b.chars().rev())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

/// The text from the first `start` to the next `end`, without either.
pub(super) fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
