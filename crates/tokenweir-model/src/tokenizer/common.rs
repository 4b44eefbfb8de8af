//! The commonest words that are one token, in a table that is small enough for the CPU's cache.

use ahash::AHashMap;

/// A vocabulary has its commonest tokens first. So many fill a table of half a megabyte.
pub(super) const MAX_COMMON_WORDS: usize = 28_000;

/// A word's bytes, padded, and then its length. To be in the table itself spares a second trip to memory.
type InlineWord = [u8; 12];

#[derive(Default)]
pub(super) struct CommonWords(AHashMap<InlineWord, u32>);

impl CommonWords {
    /// Leaves a long word out.
    pub(super) fn insert(&mut self, word: &str, id: u32) {
        self.0.extend(inline(word).map(|word| (word, id)));
    }

    pub(super) fn id(&self, word: &str) -> Option<u32> {
        self.0.get(&inline(word)?).copied()
    }
}

fn inline(word: &str) -> Option<InlineWord> {
    let mut inline = InlineWord::default();
    let (length, bytes) = inline.split_last_mut()?;
    bytes
        .get_mut(..word.len())?
        .copy_from_slice(word.as_bytes());
    *length = word.len() as u8;
    Some(inline)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_no_part_of_a_word() {
        let mut words = CommonWords::default();
        let all = ["a", "a\0", "eleven long", "twelve  long"];
        (0..).zip(all).for_each(|(id, word)| words.insert(word, id));
        let ids = all.map(|word| words.id(word));
        assert_eq!(ids, [Some(0), Some(1), Some(2), None]);
        assert_eq!(words.id("a\0\0"), None);
    }
}
