//! Patterns: literal text with typed holes, such as `<function={name}>`.

/// What may stand in a pattern's `{…}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hole {
    Text,
    Calls,
    Call,
    Name,
    Arguments,
    Key,
    Value,
    /// The name of the value's JSON type.
    Type,
    /// `true` for a string, else `false`.
    IsString,
    /// A call id of nine letters or digits.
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
    ("{id}", Hole::Id),
    ("{index}", Hole::Index),
    ("{number}", Hole::Number),
    ("{suffix}", Hole::Suffix),
];

impl Hole {
    pub(crate) fn spelling(self) -> &'static str {
        HOLES
            .iter()
            .find(|(_, hole)| *hole == self)
            .map_or("", |(spelling, _)| spelling)
    }

    /// The text of `pattern` before and after this hole. Without the hole, all of it comes before.
    pub(crate) fn split(self, pattern: &str) -> (&str, &str) {
        pattern.split_once(self.spelling()).unwrap_or((pattern, ""))
    }

    pub(crate) fn is_in(self, pattern: &str) -> bool {
        pattern.contains(self.spelling())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part<'a> {
    Literal(&'a str),
    Hole(Hole),
}

/// The literals and holes of a pattern, in order. Braces that spell no hole are literal.
pub(crate) fn parts(mut pattern: &str) -> impl Iterator<Item = Part<'_>> {
    let hole_at = |text: &str| {
        HOLES
            .into_iter()
            .find(|(spelling, _)| text.starts_with(spelling))
    };
    std::iter::from_fn(move || {
        if let Some((spelling, hole)) = hole_at(pattern) {
            pattern = &pattern[spelling.len()..];
            return Some(Part::Hole(hole));
        }
        let mut braces = pattern.match_indices('{').map(|(at, _)| at);
        let (literal, rest) = pattern.split_at(
            braces
                .find(|&at| hole_at(&pattern[at..]).is_some())
                .unwrap_or(pattern.len()),
        );
        pattern = rest;
        (!literal.is_empty()).then_some(Part::Literal(literal))
    })
}

/// The pattern with `filling`'s text in each hole.
pub(crate) fn fill(pattern: &str, mut filling: impl FnMut(Hole) -> String) -> String {
    let text = |part| match part {
        Part::Literal(literal) => literal.to_owned(),
        Part::Hole(hole) => filling(hole),
    };
    parts(pattern).map(text).collect()
}

/// Whether a marker could turn up in ordinary writing (`functools`, `>>>`), so that it is text wherever it has no role.
pub(crate) fn is_prose(marker: &str) -> bool {
    let is_words = marker.starts_with(char::is_alphanumeric) && !marker.contains(['<', '[']);
    is_words || !marker.contains(char::is_alphanumeric) && !marker.contains('|')
}
