//! Patterns: literal text with typed holes, such as `<function={name}>`.

/// What may stand in a pattern's `{…}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hole {
    /// Reasoning, content, or the inside of a quote.
    Text,
    /// All of a turn's calls.
    Calls,
    /// One call.
    Call,
    /// The tool's name.
    Name,
    /// All of a call's arguments.
    Arguments,
    /// One argument's key.
    Key,
    /// One argument's value.
    Value,
    /// The name of the value's JSON type.
    Type,
    /// `true` for a string, else `false`.
    IsString,
    /// A call id. Any word is read, and nine letters or digits are written.
    Id,
    /// The call's place, counted from 0.
    Index,
    /// The call's place, counted from 1.
    Number,
    /// Nothing, or a `:word` that differs from checkpoint to checkpoint.
    Suffix,
}

const HOLES: [(&str, Hole); 13] = [
    ("{text}", Hole::Text),
    ("{calls}", Hole::Calls),
    ("{call}", Hole::Call),
    ("{name}", Hole::Name),
    ("{arguments}", Hole::Arguments),
    ("{key}", Hole::Key),
    ("{value}", Hole::Value),
    ("{type}", Hole::Type),
    ("{is_string}", Hole::IsString),
    ("{nine_char_id}", Hole::Id),
    ("{index}", Hole::Index),
    ("{number}", Hole::Number),
    ("{colon_suffix}", Hole::Suffix),
];

pub(super) const OLD_SUFFIX: &str = "{suffix}";

/// Spellings that format files may still have. They are replaced as a file is loaded.
pub(super) const OLD_HOLES: [(&str, Hole); 2] = [("{id}", Hole::Id), (OLD_SUFFIX, Hole::Suffix)];

impl Hole {
    /// The hole that `text` begins with.
    pub fn at_start_of(text: &str) -> Option<Self> {
        let mut holes = HOLES.into_iter();
        holes.find_map(|(spelling, hole)| text.starts_with(spelling).then_some(hole))
    }

    /// How a pattern spells it, braces included.
    pub fn spelling(self) -> &'static str {
        HOLES
            .iter()
            .find(|(_, hole)| *hole == self)
            .map_or("", |(spelling, _)| spelling)
    }

    /// Whether it stands for a word within a marker, and not for text of its own between markers.
    pub fn is_word(self) -> bool {
        !matches!(
            self,
            Self::Text | Self::Calls | Self::Call | Self::Arguments | Self::Value
        )
    }

    /// The text of `pattern` before and after this hole. Without the hole, all of it comes before.
    pub fn split(self, pattern: &str) -> (&str, &str) {
        pattern.split_once(self.spelling()).unwrap_or((pattern, ""))
    }

    /// Whether `pattern` has this hole.
    pub fn is_in(self, pattern: &str) -> bool {
        pattern.contains(self.spelling())
    }
}

/// The text before the first hole, that hole, and the rest. Braces that spell no hole are text.
pub fn split_at_hole(pattern: &str) -> (&str, Option<Hole>, &str) {
    let mut braces = pattern.match_indices('{');
    match braces.find_map(|(at, _)| Some((at, Hole::at_start_of(&pattern[at..])?))) {
        Some((at, hole)) => (
            &pattern[..at],
            Some(hole),
            &pattern[at + hole.spelling().len()..],
        ),
        None => (pattern, None, ""),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PatternPart<'a> {
    Literal(&'a str),
    Hole(Hole),
}

/// The literals and holes of a pattern, in order.
pub(crate) fn parts(mut pattern: &str) -> impl Iterator<Item = PatternPart<'_>> {
    std::iter::from_fn(move || match split_at_hole(pattern) {
        ("", hole, rest) => {
            pattern = rest;
            hole.map(PatternPart::Hole)
        }
        (literal, ..) => {
            pattern = &pattern[literal.len()..];
            Some(PatternPart::Literal(literal))
        }
    })
}

/// The text before a pattern's first hole, less the whitespace around the pattern.
pub(crate) fn leading_literal(pattern: &str) -> &str {
    split_at_hole(pattern.trim()).0
}

/// The pattern with `filling`'s text in each hole.
pub(crate) fn fill(pattern: &str, mut filling: impl FnMut(Hole) -> String) -> String {
    let text = |part| match part {
        PatternPart::Literal(literal) => literal.to_owned(),
        PatternPart::Hole(hole) => filling(hole),
    };
    parts(pattern).map(text).collect()
}

/// Whether this text is markup wherever it stands: `<think>`, `[CALL`, `@@do@@`.
///
/// Words (`functools`) and plain punctuation (`>>>`) turn up in ordinary writing too, so they are text wherever they
/// have no role.
pub fn is_marker(text: &str) -> bool {
    let is_words = text.starts_with(char::is_alphanumeric) && !text.contains(['<', '[']);
    let is_punctuation = !text.contains(char::is_alphanumeric) && !text.contains('|');
    !is_words && !is_punctuation
}
