//! Rule R9: reading text that is one slip from a pattern.
//!
//! The decoder comes here only where the text fits no pattern as it stands. It then names the [`SpelledPattern`]s that could
//! have been meant, and the evidence that must be in them: the offered names, or the keys that the call still lacks.
//! A [`SlipSearch`] tries each slip that would explain the text, and keeps the readings after which the call goes on.
//!
//! ```text
//! the text      <arg_key>city</arg_key>Oslo</arg_value>
//! the spelling  <arg_key> {key} </arg_key> <arg_value>
//! the reading   the key `city`, the fourth unit left out, and a value that begins at `Oslo`
//! ```
//!
//! One best reading is a mend. Several that disagree make the call malformed, and with none there was no slip.

mod search;
mod spelling;
mod spellings;

use std::ops::Range;

use crate::Mend;
use crate::cursor::{Cursor, Wait};

pub(crate) use search::{SlipEvidence, SlipSearch, markup_at};
pub(crate) use spelling::SpelledPattern;
pub(crate) use spellings::Spellings;

/// How much of a spelling a slip has spoiled. Of two readings, the one with less is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Damage {
    /// One character or sign, or a whole marker that is stray or stands for another.
    Slight,
    /// Several characters inside one marker.
    Inner,
    /// A marker's first or last character, so that it is less clear where the text next to it ends.
    Edge,
    /// A whole marker is gone.
    Absent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slip {
    pub(crate) mend: Mend,
    pub(crate) damage: Damage,
    /// The index of the unit that it is in, or before.
    pub(crate) unit: usize,
    /// Its position on the tape.
    pub(crate) at: usize,
}

/// One way in which the text at a place is a spelling.
#[derive(Clone, Debug)]
pub(crate) struct SlipReading<'a> {
    pub(crate) after: Cursor<'a>,
    /// `None` if the text is just as the spelling has it.
    pub(crate) slip: Option<Slip>,
    /// The name or key, which is empty if the spelling has none.
    pub(crate) word: &'a str,
    pub(crate) word_span: Range<usize>,
    pub(crate) stated_type: &'a str,
}

impl SlipReading<'_> {
    pub(crate) fn mend(&self) -> Option<Mend> {
        self.slip.map(|slip| slip.mend)
    }

    pub(crate) fn damage(&self) -> Option<Damage> {
        self.slip.map(|slip| slip.damage)
    }
}

/// The readings of the text here as a misspelled marker that opens a string.
pub(crate) fn garbled_quotes(input: Cursor) -> Result<Readings<()>, Wait> {
    let mut readings = Readings::default();
    for spelling in &input.spellings().quote_openers {
        for reading in SlipSearch::WORDLESS.readings(spelling, input)? {
            if reading.mend() == Some(Mend::MisspelledSyntax) {
                readings.add(reading, ());
            }
        }
    }
    Ok(readings)
}

/// The least damaged readings so far, each with what its caller makes of it.
#[derive(Debug)]
pub(crate) struct Readings<'a, T>(Vec<(SlipReading<'a>, T)>);

impl<T> Default for Readings<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'a, T> Readings<'a, T> {
    pub(crate) fn add(&mut self, reading: SlipReading<'a>, meaning: T) {
        self.0
            .retain(|(known, _)| known.damage() <= reading.damage());
        if self
            .0
            .iter()
            .all(|(known, _)| known.damage() == reading.damage())
        {
            self.0.push((reading, meaning));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One of them, where it does not matter which.
    pub(crate) fn any(self) -> Option<(SlipReading<'a>, T)> {
        self.0.into_iter().next()
    }

    /// One of them, if all have the same name or key.
    pub(crate) fn if_one_word(self) -> Option<(SlipReading<'a>, T)> {
        let agree = self
            .0
            .windows(2)
            .all(|pair| pair[0].0.word == pair[1].0.word);
        self.any().filter(|_| agree)
    }

    /// One of them, if all end at the same place too, as they must where a value begins or ends there.
    pub(crate) fn if_unique(self) -> Option<(SlipReading<'a>, T)> {
        let agree = self
            .0
            .windows(2)
            .all(|pair| pair[0].0.after.at == pair[1].0.after.at);
        self.if_one_word().filter(|_| agree)
    }
}
