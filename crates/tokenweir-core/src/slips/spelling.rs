//! A pattern cut into the units that one slip can spoil: its markers, and the words and signs between them.

use crate::format::pattern::{Hole, PatternPart, is_marker, parts};

/// `<arg_key>{key}</arg_key>` has three units, and `<function={name}>` has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SpelledPattern {
    pub(super) units: Vec<SpelledUnit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SpelledUnit {
    pub(super) source: String,
    /// The pattern's whitespace before it.
    pub(super) space_before: String,
    pub(super) atoms: Vec<SpelledAtom>,
    /// How many of its characters are letters or digits. A unit with none is only signs.
    pub(super) letters: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SpelledAtom {
    Char(char),
    /// A name or key, which must be one of the evidence, and which no slip touches.
    Evidence(Hole),
    /// The key that a closing tag repeats.
    OwnKey,
    /// An id, index, type or suffix.
    Filler(Hole),
}

impl SpelledAtom {
    pub(super) fn is_letter(self) -> bool {
        matches!(self, Self::Char(c) if c.is_alphanumeric())
    }
}

impl SpelledUnit {
    fn new(source: &str, space_before: &str) -> Self {
        let mut atoms = Vec::new();
        for part in parts(source) {
            match part {
                PatternPart::Hole(hole @ (Hole::Name | Hole::Key)) => {
                    atoms.push(SpelledAtom::Evidence(hole))
                }
                PatternPart::Hole(hole) => atoms.push(SpelledAtom::Filler(hole)),
                PatternPart::Literal(text) => atoms.extend(text.chars().map(SpelledAtom::Char)),
            }
        }
        Self {
            source: source.to_owned(),
            space_before: space_before.to_owned(),
            letters: atoms.iter().filter(|atom| atom.is_letter()).count(),
            atoms,
        }
    }

    pub(super) fn evidence_index(&self) -> Option<usize> {
        self.atoms
            .iter()
            .position(|atom| matches!(atom, SpelledAtom::Evidence(_)))
    }

    /// Whether it is markup, as opposed to a word, a sign or a hole.
    pub(super) fn is_marker(&self) -> bool {
        let opens_with_sign = matches!(self.atoms[0], SpelledAtom::Char(c) if !c.is_alphanumeric() && !"{\"'".contains(c));
        opens_with_sign && is_marker(&self.source)
    }
}

impl SpelledPattern {
    pub(crate) fn new(pattern: &str) -> Self {
        let mut units = Vec::new();
        let mut rest = pattern.trim();
        while !rest.is_empty() {
            let (space, text) = rest.split_at(rest.len() - rest.trim_start().len());
            let len = marker_len(text).unwrap_or_else(|| plain_len(text));
            units.push(SpelledUnit::new(&text[..len], space));
            rest = &text[len..];
        }
        Self { units }
    }

    /// That of a value's closer, whose key is the value's own.
    pub(super) fn of_closer(pattern: &str) -> Self {
        let mut spelling = Self::new(pattern);
        for atom in spelling.units.iter_mut().flat_map(|unit| &mut unit.atoms) {
            if matches!(atom, SpelledAtom::Evidence(_)) {
                *atom = SpelledAtom::OwnKey;
            }
        }
        spelling
    }

    pub(crate) fn unit_count(&self) -> usize {
        self.units.len()
    }

    pub(crate) fn marker_count(&self) -> usize {
        self.units.iter().filter(|unit| unit.is_marker()).count()
    }

    /// The length of its text in characters, holes aside.
    pub(crate) fn char_count(&self) -> usize {
        self.atoms()
            .filter(|atom| matches!(atom, SpelledAtom::Char(_)))
            .count()
    }

    pub(crate) fn begins_with_word(&self) -> bool {
        matches!(self.atoms().next(), Some(SpelledAtom::Evidence(_)))
    }

    pub(super) fn atoms(&self) -> impl Iterator<Item = SpelledAtom> {
        self.units
            .iter()
            .flat_map(|unit| unit.atoms.iter().copied())
    }
}

/// The length of the marker that `text` begins with: `<…>`, `[…]`, `⟦…⟧`, `@@…@@`, or `]<…>[`.
fn marker_len(text: &str) -> Option<usize> {
    if let Some(inside) = text.strip_prefix("]<") {
        return inside.find(">[").map(|len| len + "]<>[".len());
    }
    let first = text.chars().next()?;
    let closer = match first {
        '<' => ">".to_owned(),
        '[' => "]".to_owned(),
        '«' => "»".to_owned(),
        _ if first.is_alphanumeric() || "{}\"'".contains(first) => return None,
        // Unicode has each closing bracket right after its opening one.
        _ if !first.is_ascii() => char::from_u32(u32::from(first) + 1)?.to_string(),
        _ if text[1..].starts_with(first) => [first, first].iter().collect(),
        _ => return None,
    };
    let start = text.ceil_char_boundary(closer.len());
    let inside = &text[start..start + text[start..].find(&closer)?];
    let is_one_marker = !inside.is_empty() && !inside.contains([first, '\n']);
    is_one_marker.then_some(start + inside.len() + closer.len())
}

/// The length of the words, signs and holes that `text` begins with, up to whitespace or a marker.
fn plain_len(text: &str) -> usize {
    let mut later = text.char_indices().skip(1);
    later
        .find(|&(at, c)| c.is_whitespace() || marker_len(&text[at..]).is_some())
        .map_or(text.len(), |(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_cut_at_its_markers_and_its_whitespace() {
        for units in [
            &["<arg_key>", "{key}", "</arg_key>", "<arg_value>"][..],
            &["<invoke name=\"{name}\">"],
            &["functions.{name}:{index}", "<|begin|>"],
            &["{name}", "[ARGS]"],
            &["]<]minimax[>[", "<{key}>"],
            &["@@key@@", "{key}", "@@/key@@", "⟦value⟧"],
        ] {
            let spelling = SpelledPattern::new(&units.concat());
            let cut = Vec::from_iter(spelling.units.iter().map(|unit| &unit.source));
            assert_eq!(cut, units);
        }
    }
}
