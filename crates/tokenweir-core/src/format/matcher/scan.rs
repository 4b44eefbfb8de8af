//! One attempt to match a pattern's pieces at the start of a text.

use std::ops::Range;

use super::{Captures, PatternPiece, Verdict, agree};
use crate::format::pattern::Hole;
use crate::{limits, work};

pub(super) struct Scan<'a> {
    pub(super) text: &'a [u8],
    /// No more text will follow.
    pub(super) is_complete: bool,
    pub(super) odd_names: &'a [String],
    pub(super) name_stops: &'a [u8],
    pub(super) captures: &'a mut Captures,
}

impl Scan<'_> {
    pub(super) fn pieces(&mut self, mut pieces: &[PatternPiece], mut at: usize) -> Verdict {
        while let Some((piece, later)) = pieces.split_first() {
            let rest = &self.text[at..];
            match piece {
                PatternPiece::Text(text) => match self.text(text, at) {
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
                PatternPiece::Space => {
                    let gap = rest.iter().take(limits::GAP);
                    at += gap.take_while(|byte| byte.is_ascii_whitespace()).count();
                }
                PatternPiece::Quote => {
                    at += usize::from(matches!(rest.first(), Some(b'"' | b'\'')))
                }
                PatternPiece::WordEnd => match rest.first() {
                    None if !self.is_complete => return Verdict::Short,
                    Some(byte) if byte.is_ascii_alphanumeric() => return Verdict::No,
                    _ => {}
                },
                PatternPiece::Hole(hole) => return self.hole(*hole, later, at),
            }
            pieces = later;
        }
        Verdict::Whole(at)
    }

    #[inline(always)]
    pub(super) fn text(&self, text: &str, at: usize) -> Verdict {
        let rest = &self.text[at..];
        if !agree(rest, text.as_bytes()) {
            Verdict::No
        } else if rest.len() < text.len() {
            Verdict::Short
        } else {
            Verdict::Whole(at + text.len())
        }
    }

    /// Matches a hole that begins at `start`, and the `later` pieces after it.
    ///
    /// The hole grows a byte at a time, and the later pieces are tried at each place where it could end. So
    /// `{name}:{index}<` gives `a:b:0<` the name `a:b`, since no index follows the first colon. Where nothing has to
    /// follow, as in `to={name}`, the first try would always succeed, so the hole first grows as far as it can.
    fn hole(&mut self, hole: Hole, later: &[PatternPiece], start: usize) -> Verdict {
        let ends_pattern = later.iter().all(PatternPiece::is_optional_ending);
        if hole == Hole::Name && !self.odd_names.is_empty() {
            match self.odd_name(later, start, ends_pattern) {
                Verdict::No => {}
                verdict => return verdict,
            }
        }
        let sign_follows = begins_with_sign(later);
        for end in start..=start + limits::NAME {
            work::count(1);
            let next = self.text.get(end).copied();
            let can_grow = match next {
                Some(byte) if ends_pattern && self.name_stops.contains(&byte) => false,
                Some(byte) => admits(hole, byte, end - start),
                None => !self.is_complete,
            };
            let must_grow = ends_pattern && can_grow;
            if !must_grow && self.can_end(hole, start..end) {
                self.capture(hole, Some(start..end));
                // Most tries have a letter where a sign is needed, and fail here without a call.
                let verdict =
                    if sign_follows && next.is_some_and(|byte| byte.is_ascii_alphanumeric()) {
                        self.fail(end)
                    } else {
                        self.pieces(later, end)
                    };
                if verdict != Verdict::No {
                    return verdict;
                }
                self.capture(hole, None);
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

    /// Matches one of the odd names at `start`, and the `later` pieces after it.
    #[cold]
    fn odd_name(&mut self, later: &[PatternPiece], start: usize, ends_pattern: bool) -> Verdict {
        for name in self.odd_names {
            let end = match self.text(name, start) {
                Verdict::Whole(end) if end < self.text.len() || self.is_complete => end,
                Verdict::No => continue,
                _ if self.is_complete => continue,
                _ => return Verdict::Short,
            };
            if ends_pattern && self.text.get(end).is_some_and(u8::is_ascii_alphanumeric) {
                continue;
            }
            self.capture(Hole::Name, Some(start..end));
            match self.pieces(later, end) {
                Verdict::No => self.capture(Hole::Name, None),
                verdict => return verdict,
            }
        }
        Verdict::No
    }

    /// Only a suffix may be empty, and no hole ends in whitespace or inside a character.
    #[inline]
    fn can_end(&self, hole: Hole, span: Range<usize>) -> bool {
        let splits_character = matches!(self.text.get(span.end), Some(0x80..0xc0));
        let is_whole = match self.text[span].last() {
            Some(last) => !last.is_ascii_whitespace(),
            None => hole == Hole::Suffix,
        };
        is_whole && !splits_character
    }

    fn capture(&mut self, hole: Hole, span: Option<Range<usize>>) {
        match hole {
            Hole::Name | Hole::Key => self.captures.name = span,
            Hole::Type | Hole::IsString => self.captures.stated_type = span,
            _ => {}
        }
    }

    /// Fails at `at`, and notes the name so far if no try has come further.
    #[inline]
    fn fail(&mut self, at: usize) -> Verdict {
        let Captures { name, furthest, .. } = &mut *self.captures;
        if furthest.as_ref().is_none_or(|(_, before)| at > *before) {
            *furthest = name.clone().map(|name| (name, at));
        }
        Verdict::No
    }
}

/// Whether the first text that these pieces need begins with something other than a letter or digit.
fn begins_with_sign(pieces: &[PatternPiece]) -> bool {
    let mut pieces = pieces.iter();
    match pieces.find(|piece| !matches!(piece, PatternPiece::Space | PatternPiece::Quote)) {
        Some(PatternPiece::Text(text)) => !text.as_bytes()[0].is_ascii_alphanumeric(),
        _ => false,
    }
}

/// Whether `hole` can have `byte` at this offset.
fn admits(hole: Hole, byte: u8, offset: usize) -> bool {
    match hole {
        // `</` begins a closing tag.
        Hole::Key if offset == 0 && byte == b'/' => false,
        Hole::Key => !matches!(byte, b'<' | b'>' | b'"' | b'\n'),
        Hole::Index | Hole::Number => byte.is_ascii_digit(),
        Hole::Suffix if offset == 0 => byte == b':',
        Hole::Name | Hole::Id => {
            byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-.:/@$+#".contains(&byte)
        }
        _ => byte.is_ascii_alphanumeric() || byte == b'_',
    }
}

/// Whether every pattern reads this name as it stands. Other characters end a name in one format or another.
pub(crate) fn is_plain_name(name: &str) -> bool {
    const IS_PLAIN: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 128_u8 {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
            byte += 1;
        }
        table
    };
    name.bytes().all(|byte| IS_PLAIN[usize::from(byte)])
}
