//! The search for the ways in which some text is a spelling, but for one slip.
//!
//! It follows the spelling while the text agrees. At the start of each unit it also tries the slips of a whole unit, and
//! at the first character that differs it tries those of a character. After a slip the rest must agree, except that one
//! marker may have two wrong characters. So the work is bounded by the spelling's length, whatever the text.

use std::ops::Range;

use super::spelling::{SpelledAtom, SpelledPattern, SpelledUnit};
use super::{Damage, Slip, SlipReading};
use crate::cursor::{Cursor, Wait};
use crate::format::pattern::Hole;
use crate::format::roles::Roles;
use crate::{Mend, limits};

/// The signs that any format's syntax is made of. Other characters belong to names and values.
const SIGNS: &str = "<>{}[]()\"':,;=/\\|";

/// With fewer letters than this, what is left of a marker could as well be some other tag.
const TELLING_LETTERS: usize = 4;

/// What may fill a spelling's `{name}` or `{key}`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SlipEvidence<'e> {
    Among(&'e [&'e str]),
    /// Any word, where there is nothing to go by.
    AnyWord,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlipSearch<'e> {
    pub(crate) evidence: SlipEvidence<'e>,
    /// The key of the value that is being read, or was last.
    pub(crate) own_key: &'e str,
}

/// How far one attempt has come.
#[derive(Clone, Debug)]
struct Alignment<'a> {
    input: Cursor<'a>,
    unit: usize,
    atom: usize,
    slip: Option<Slip>,
    /// The slip is one wrong character of a marker, which may have one more.
    may_misspell: bool,
    word: Range<usize>,
    stated_type: Range<usize>,
}

struct Aligner<'a, 's> {
    search: SlipSearch<'s>,
    units: &'s [SpelledUnit],
    start: Cursor<'a>,
    found: Vec<SlipReading<'a>>,
}

impl<'e> SlipSearch<'e> {
    /// For spellings that have no name or key.
    pub(crate) const WORDLESS: Self = Self::among(&[]);

    pub(crate) const fn among(words: &'e [&'e str]) -> Self {
        Self {
            evidence: SlipEvidence::Among(words),
            own_key: "",
        }
    }

    /// Every reading of the text at `input` as `spelling`, with one slip or none.
    #[cold]
    pub(crate) fn readings<'a>(
        self,
        spelling: &SpelledPattern,
        input: Cursor<'a>,
    ) -> Result<Vec<SlipReading<'a>>, Wait> {
        if !input.context.mends_slips {
            return Ok(Vec::new());
        }
        let mut aligner = Aligner {
            search: self,
            units: &spelling.units,
            start: input,
            found: Vec::new(),
        };
        aligner.begin_unit(Alignment {
            input,
            unit: 0,
            atom: 0,
            slip: None,
            may_misspell: false,
            word: input.at..input.at,
            stated_type: input.at..input.at,
        })?;
        Ok(aligner.found)
    }
}

impl<'a> Alignment<'a> {
    fn with_slip(&self, mend: Mend, damage: Damage) -> Self {
        let slip = match self.slip {
            None => Slip {
                mend,
                damage,
                unit: self.unit,
                at: self.input.at,
            },
            Some(first) => Slip {
                damage: first.damage.max(damage).max(Damage::Inner),
                ..first
            },
        };
        Self {
            slip: Some(slip),
            may_misspell: false,
            ..self.clone()
        }
    }

    fn moved(self, input: Cursor<'a>, atom: usize) -> Self {
        Self {
            input,
            atom,
            ..self
        }
    }
}

impl<'a> Aligner<'a, '_> {
    fn begin_unit(&mut self, mut here: Alignment<'a>) -> Result<(), Wait> {
        here.atom = 0;
        here.may_misspell = false;
        if here.slip.is_none() {
            self.slip_whole_unit(&here)?;
        }
        if here.unit < self.units.len() {
            return self.follow(here);
        }
        // What only spells a special token has no role, however it is read.
        if !self.start.is_forged(here.input.at) {
            let tape = here.input.tape;
            self.found.push(SlipReading {
                after: here.input,
                slip: here.slip,
                word: tape.slice(here.word.clone()),
                word_span: here.word,
                stated_type: tape.slice(here.stated_type),
            });
        }
        Ok(())
    }

    /// Tries a stray marker before the unit, the unit left out, and another marker in its place.
    fn slip_whole_unit(&mut self, here: &Alignment<'a>) -> Result<(), Wait> {
        let Some(unit) = self.units.get(here.unit) else {
            return Ok(());
        };
        let next = self.past_space(here.input)?;
        if next.is_cut_off()? {
            return Ok(());
        }
        // A unit keeps its name or key, and can lose only what leads up to that.
        let kept = unit.evidence_index().unwrap_or(unit.atoms.len());
        let is_fixed = |atom: &SpelledAtom| matches!(atom, SpelledAtom::Char(_));
        let has_text_to_lose = unit.atoms[..kept].iter().any(is_fixed);
        if let Some(after) = markup_at(next, self.search.own_key)? {
            self.follow(
                here.with_slip(Mend::StraySyntax, Damage::Slight)
                    .moved(after, 0),
            )?;
            if has_text_to_lose {
                self.follow(
                    here.with_slip(Mend::ReplacedSyntax, Damage::Slight)
                        .moved(after, kept),
                )?;
            }
            // A marker in place of the first sign mostly begins with that sign, and so shows no difference there.
            if kept > 1 && is_fixed(&unit.atoms[0]) && !unit.atoms[0].is_letter() {
                self.follow(
                    here.with_slip(Mend::ReplacedSyntax, Damage::Slight)
                        .moved(after, 1),
                )?;
            }
        }
        if has_text_to_lose && (unit.letters > 0 || unit.is_marker()) {
            let mut input = here.input;
            input.eat(&unit.space_before)?;
            self.follow(
                here.with_slip(Mend::MissingSyntax, Damage::Absent)
                    .moved(input, kept),
            )?;
        }
        Ok(())
    }

    /// Goes on through the unit while the text agrees with it.
    fn follow(&mut self, mut here: Alignment<'a>) -> Result<(), Wait> {
        let atoms = &self.units[here.unit].atoms;
        while let Some(&atom) = atoms.get(here.atom) {
            let is_inside_word =
                here.atom > 0 && atom.is_letter() && atoms[here.atom - 1].is_letter();
            let mut next = if is_inside_word {
                here.input
            } else {
                self.past_space(here.input)?
            };
            let start = next.at;
            let agrees = match atom {
                SpelledAtom::Char(c) if c.is_whitespace() => true,
                SpelledAtom::Char('"' | '\'') => next.eat("\"")? || next.eat("'")?,
                SpelledAtom::Char(c) => next.eat(c.encode_utf8(&mut [0; 4]))?,
                SpelledAtom::OwnKey => next.eat(self.search.own_key)?,
                SpelledAtom::Filler(hole) => {
                    let follows_word = !here.word.is_empty() && here.word.end == start;
                    eat_filler(hole, follows_word, &mut next)?
                }
                SpelledAtom::Evidence(_) => return self.follow_evidence(here, next),
            };
            if !agrees {
                return self.slip_character(&here, next.moved_to(start));
            }
            if matches!(atom, SpelledAtom::Filler(Hole::Type | Hole::IsString)) {
                here.stated_type = start..next.at;
            }
            here.input = next;
            here.atom += 1;
        }
        here.unit += 1;
        self.begin_unit(here)
    }

    fn follow_evidence(&mut self, here: Alignment<'a>, next: Cursor<'a>) -> Result<(), Wait> {
        let mut ends = Vec::new();
        match self.search.evidence {
            SlipEvidence::Among(words) => {
                for word in words {
                    let mut after = next;
                    if after.eat(word)? {
                        ends.push(after);
                    }
                }
            }
            SlipEvidence::AnyWord => ends.push(next.past_bytes(limits::NAME, is_word_byte)?),
        }
        ends.retain(|after| after.at > next.at);
        for &after in &ends {
            let mut further = here.clone().moved(after, here.atom + 1);
            further.word = next.at..after.at;
            self.follow(further)?;
        }
        if ends.is_empty() {
            self.slip_character(&here, next)?;
        }
        Ok(())
    }

    /// Tries the slips that would explain why the text at `next` is not the atom that is due.
    fn slip_character(&mut self, here: &Alignment<'a>, next: Cursor<'a>) -> Result<(), Wait> {
        let is_first_slip = here.slip.is_none();
        if !(is_first_slip || here.may_misspell) || next.is_cut_off()? {
            return Ok(());
        }
        let unit = &self.units[here.unit];
        let (atoms, index) = (&unit.atoms, here.atom);
        let is_char_at = |index: usize| matches!(atoms.get(index), Some(SpelledAtom::Char(_)));
        let is_signs = unit.letters == 0 && !unit.is_marker();
        let is_last = !is_signs && index + 1 == atoms.len();
        let is_edge = is_last || !is_signs && index == 0;
        let damage = if is_edge {
            Damage::Edge
        } else {
            Damage::Slight
        };
        let slipped = |mend, damage| Alignment {
            may_misspell: is_first_slip && unit.letters >= TELLING_LETTERS,
            ..here.with_slip(
                if is_signs {
                    mend
                } else {
                    Mend::MisspelledSyntax
                },
                damage,
            )
        };

        if is_char_at(index) {
            self.follow(slipped(Mend::MissingSyntax, damage).moved(here.input, index + 1))?;
        }
        if next.peek()?.is_some() {
            let mut after = next;
            let written = after.take_char();
            // Next to a name, a key or a value, any character but a sign would be part of that.
            let is_sign = SIGNS.contains(written);
            let is_amid_marker =
                !is_signs && index > 0 && is_char_at(index - 1) && is_char_at(index);
            if is_sign || is_amid_marker {
                // The marker may as well have lost its last character, and a value begin with this one.
                let may_begin_value = is_last && (is_sign || !is_first_slip);
                let damage = if may_begin_value {
                    Damage::Edge
                } else {
                    Damage::Slight
                };
                self.follow(slipped(Mend::StraySyntax, damage).moved(after, index))?;
            }
            let opens_value = (is_signs || is_last) && "\"'{[(/".contains(written);
            let may_replace = is_sign && !opens_value || is_amid_marker && is_char_at(index + 1);
            if may_replace && is_char_at(index) {
                self.follow(slipped(Mend::ReplacedSyntax, damage).moved(after, index + 1))?;
            }
            if let [SpelledAtom::Char(first), SpelledAtom::Char(second), ..] = atoms[index..]
                && written.starts_with(second)
                && after.eat(first.encode_utf8(&mut [0; 4]))?
            {
                self.follow(slipped(Mend::ReplacedSyntax, damage).moved(after, index + 2))?;
            }
        }
        if is_first_slip && let Some(after) = markup_at(next, self.search.own_key)? {
            if index > 0 {
                self.follow(
                    here.with_slip(Mend::StraySyntax, Damage::Slight)
                        .moved(after, index),
                )?;
            }
            if is_char_at(index) && !atoms[index].is_letter() {
                self.follow(
                    here.with_slip(Mend::ReplacedSyntax, Damage::Slight)
                        .moved(after, index + 1),
                )?;
            }
        }
        if is_first_slip && !is_signs {
            self.shorten_unit(here)?;
        }
        Ok(())
    }

    /// Tries the unit with a stretch missing from here on, as in `</param>` for `</parameter>`.
    fn shorten_unit(&mut self, here: &Alignment<'a>) -> Result<(), Wait> {
        let unit = &self.units[here.unit];
        let has_name = unit.atoms.contains(&SpelledAtom::Evidence(Hole::Name));
        let mut letters = unit.letters + if has_name { TELLING_LETTERS } else { 0 };
        for (index, atom) in unit.atoms.iter().enumerate().skip(here.atom) {
            letters -= usize::from(atom.is_letter());
            if letters < TELLING_LETTERS || matches!(atom, SpelledAtom::Evidence(_)) {
                break;
            }
            let is_edge = here.atom == 0 || index + 1 == unit.atoms.len();
            let damage = if is_edge { Damage::Edge } else { Damage::Inner };
            self.follow(
                here.with_slip(Mend::MisspelledSyntax, damage)
                    .moved(here.input, index + 1),
            )?;
        }
        Ok(())
    }

    /// Whitespace may stand between any two atoms. Before the first it may be a value's.
    fn past_space(&self, input: Cursor<'a>) -> Result<Cursor<'a>, Wait> {
        if input.at == self.start.at {
            return Ok(input);
        }
        input.past_bytes(limits::GAP, |byte| byte.is_ascii_whitespace())
    }
}

/// The place after the piece of the format's markup that is here: a marker, an inner tag, or the start of one.
pub(crate) fn markup_at<'a>(input: Cursor<'a>, own_key: &str) -> Result<Option<Cursor<'a>>, Wait> {
    let Some(byte) = input.peek()? else {
        return Ok(None);
    };
    // A head or header has a name in it, and is more than markup.
    if let Some(hit) = input.marker()?
        && !hit.is_prose
        && (hit.roles.has(Roles::BODY) || !hit.roles.has(Roles::HEAD | Roles::NEXT_HEADER))
    {
        return Ok(Some(input.moved_to(hit.end)));
    }
    let spellings = input.spellings();
    if !spellings.stops_text(byte) {
        return Ok(None);
    }
    for matcher in &spellings.markup {
        if let Some(found) = input.matches(matcher)?
            && (found.name.is_empty() || found.name == own_key)
        {
            return Ok(Some(found.after));
        }
    }
    Ok(None)
}

fn eat_filler(hole: Hole, follows_word: bool, input: &mut Cursor) -> Result<bool, Wait> {
    if hole == Hole::Suffix && !input.eat(":")? {
        return Ok(true);
    }
    let after = match hole {
        Hole::Index | Hole::Number => {
            input.past_bytes(limits::NAME, |byte| byte.is_ascii_digit())?
        }
        _ => input.past_bytes(limits::NAME, |byte| {
            byte.is_ascii_alphanumeric() || byte == b'_'
        })?,
    };
    let filler = input.take(after.at - input.at);
    // Right after a name, only the shape of an id tells it from more of a longer name.
    let is_like_id = filler.len() == 9
        && filler.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && filler.bytes().any(|byte| byte.is_ascii_digit());
    Ok(!filler.is_empty() && (hole != Hole::Id || !follows_word || is_like_id))
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}
