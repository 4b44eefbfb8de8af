//! Where a marker that no tokenizer knows ends. It opens with signs, and their mirror image closes it.
//!
//! | Marker | Opening | Closing |
//! | --- | --- | --- |
//! | `<|call|>` | `<|` | `|>` |
//! | `</call>` | `</` | `>`, which mirrors only the start of the opening |
//! | `@@call@@` | `@@` | `@@` |
//! | `[e~[` | `[` | `[` again, as nothing mirrors it |

use tokenweir_core::spec::is_marker;

use super::markup::{hole_at, is_word};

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
/// Signs that are never part of an opening.
const PUNCTUATION: &str = "\"',;.`";
/// Signs that open a marker only if they are doubled.
const OPERATORS: &str = ":=/-()>\\";
const LONGEST_OPENING: usize = 8;
const LONGEST_MARKER: usize = 80;

/// The marker that `text` begins with.
pub(super) fn marker_at(text: &str) -> Option<&str> {
    let opening = opening_signs(text);
    if !may_open_marker(&opening) {
        return None;
    }
    let opening_len = opening.iter().map(|c| c.len_utf8()).sum();
    let rest = text.get(opening_len..reach(text))?;
    // As in `a < b`.
    if opening.len() == 1 && rest.starts_with(char::is_whitespace) {
        return None;
    }
    let first = opening[0];
    let len = to_mirror_image(&opening, rest).or_else(|| to_repetition(first, rest))?;
    // The bars of `|a <b>|` belong to no one marker.
    let is_bracket = closer_of(first, rest) != first;
    if !is_bracket && rest[..len].contains(['<', '[']) {
        return None;
    }
    Some(&text[..opening_len + len]).filter(|marker| is_marker(marker))
}

fn opening_signs(text: &str) -> Vec<char> {
    let is_sign = |&(at, c): &(usize, char)| {
        let begins_hole = hole_at(&text[at..]).is_some();
        !is_word(c) && !c.is_whitespace() && !PUNCTUATION.contains(c) && !begins_hole
    };
    let signs = text.char_indices().take_while(is_sign);
    signs.map(|(_, c)| c).take(LONGEST_OPENING).collect()
}

fn may_open_marker(opening: &[char]) -> bool {
    match *opening {
        // A lone brace is JSON's.
        [] | ['{'] => false,
        [first, second, ..] if second == first => true,
        // Empty brackets.
        [first, second, ..] if second == mirror(first) => false,
        [first, ..] => !OPERATORS.contains(first),
    }
}

/// How far a marker can go: not past its line, nor into a hole for text.
fn reach(text: &str) -> usize {
    let is_beyond = |&(at, c): &(usize, char)| {
        at > LONGEST_MARKER || c == '\n' || hole_at(&text[at..]).is_some_and(|hole| !hole.is_word())
    };
    let beyond = text.char_indices().find(is_beyond);
    beyond.map_or(text.len(), |(at, _)| at)
}

/// The length of `rest` up to and with the earliest image of the opening, or of a start of it. The longest wins a tie.
fn to_mirror_image(opening: &[char], rest: &str) -> Option<usize> {
    let images = (1..=opening.len()).rev().filter_map(|len| {
        let signs = opening[..len].iter().rev();
        let closing: String = signs.map(|&sign| closer_of(sign, rest)).collect();
        let start = rest.find(&closing)?;
        Some(start..start + closing.len())
    });
    Some(images.min_by_key(|image| image.start)?.end)
}

/// The length of `rest` up to and with `sign`, if that comes again before any whitespace.
fn to_repetition(sign: char, rest: &str) -> Option<usize> {
    let word = rest.split(char::is_whitespace).next()?;
    Some(word.find(sign)? + sign.len_utf8())
}

/// Brackets that are not listed, such as `⟦` and `⟧`, mostly follow each other in Unicode.
fn closer_of(sign: char, rest: &str) -> char {
    let is_unlisted = mirror(sign) == sign && !sign.is_ascii();
    match char::from_u32(sign as u32 + 1) {
        Some(next) if is_unlisted && !next.is_alphanumeric() && rest.contains(next) => next,
        _ => mirror(sign),
    }
}

/// The other bracket of a pair. Any other sign is its own image.
fn mirror(sign: char) -> char {
    match BRACKETS
        .into_iter()
        .find(|&(open, close)| sign == open || sign == close)
    {
        Some((open, close)) if sign == open => close,
        Some((open, _)) => open,
        None => sign,
    }
}
