//! Finds words as a tokenizer's regex does, but several times faster where the text is ASCII.

use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::pool::Pool;
use regex_automata::util::start;
use regex_automata::{Anchored, PatternID};
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

/// How the regexes end: a run of spaces leaves its last one to the next word. An automaton cannot look ahead.
const SPACES_BUT_ONE: &str = r"|\s+(?!\S)|\s+";
const SPACES: &str = r"\s+";

/// An automaton for a tokenizer's regex. It gives up at any other byte than ASCII, since the two engines may know
/// different versions of Unicode.
pub(super) struct WordFinder {
    dfa: DFA,
    caches: Pool<Cache, Box<dyn Fn() -> Cache + Send + Sync>>,
}

impl WordFinder {
    /// `None` if an automaton might read this regex differently.
    pub(super) fn new(split: &Split) -> Option<Self> {
        let SplitPattern::Regex(regex) = &split.pattern else {
            return None;
        };
        let words = regex
            .strip_suffix(SPACES_BUT_ONE)
            .filter(|_| !is_possessive(regex))?;
        let ascii_only = (0x80..=0xff).fold(DFA::config(), |config, byte| config.quit(byte, true));
        let dfa = DFA::builder()
            .configure(ascii_only)
            .build_many(&[words, SPACES])
            .ok()?;
        if dfa.get_nfa().has_empty() || !dfa.get_nfa().look_set_any().is_empty() {
            return None;
        }
        let for_caches = dfa.clone();
        Some(Self {
            dfa,
            caches: Pool::new(Box::new(move || for_caches.create_cache())),
        })
    }

    /// The matches of `split`, from which this was made.
    pub(super) fn find_iter<'a>(
        &'a self,
        split: &'a Split,
        text: &'a str,
    ) -> impl Iterator<Item = Range<usize>> {
        let (mut cache, mut position) = (self.caches.get(), 0);
        std::iter::from_fn(move || {
            let rest = &text[position..];
            let length = self.first_word_length(&mut cache, rest);
            let (start, end) = length
                .map(|length| (0, length))
                .or_else(|| split.regex.find_iter(rest).next())?;
            let word = position + start..position + end;
            position = word.end;
            Some(word)
        })
    }

    /// It walks the automaton itself, since a word is shorter than the set-up of a search.
    fn first_word_length(&self, cache: &mut Cache, text: &str) -> Option<usize> {
        let (dfa, bytes) = (&self.dfa, text.as_bytes());
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let mut state = dfa.start_state(cache, &anchored).ok()?;
        let mut length = None;
        // A match shows one byte after its end.
        for (end, &byte) in bytes.iter().enumerate() {
            state = dfa.next_state(cache, state, byte).ok()?;
            if state.is_match() {
                let leaves_a_space = end >= 2
                    && bytes[end - 1] <= b' '
                    && dfa.match_pattern(cache, state, 0) != PatternID::ZERO;
                length = Some(end - usize::from(leaves_a_space));
            } else if state.is_dead() {
                return length;
            } else if state.is_quit() {
                return None;
            }
        }
        let state = dfa.next_eoi_state(cache, state).ok()?;
        state.is_match().then_some(bytes.len()).or(length)
    }
}

/// The library's engine reads a `+` after a repetition as possessive, and the automaton as another repetition.
fn is_possessive(regex: &str) -> bool {
    let has_plus_after_repetition = |bytes: &[u8]| {
        matches!(
            bytes,
            [_, b'?' | b'*' | b'+', b'+'] | [b'0'..=b'9' | b',', b'}', b'+']
        )
    };
    regex.as_bytes().windows(3).any(has_plus_after_repetition)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokenizers::SplitDelimiterBehavior;

    use super::*;

    fn split(words: &str) -> Split {
        let regex = SplitPattern::Regex(format!("{words}{SPACES_BUT_ONE}"));
        Split::new(regex, SplitDelimiterBehavior::Isolated, false).unwrap()
    }

    #[test]
    fn it_finds_the_words_that_the_library_finds() {
        let contractions =
            r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+";
        let with_gaps = r"\p{Lu}*\p{Ll}+| ?[\p{P}\p{S}]+";
        for split in [split(contractions), split(with_gaps)] {
            let finder = WordFinder::new(&split).unwrap();
            let config = ProptestConfig {
                rng_seed: RngSeed::Fixed(1),
                cases: 1000,
                ..ProptestConfig::default()
            };
            proptest!(config, |(text in r"([\x00-\x7f]|[ \n]{1,3}|'[sLſ]|[aZ1é\u{a0}中]{1,4}){0,12}")| {
                let expected = split.regex.find_iter(&text).map(|(start, end)| start..end);
                prop_assert_eq!(Vec::from_iter(finder.find_iter(&split, &text)), Vec::from_iter(expected));
            });
        }
    }

    #[test]
    fn it_declines_what_the_engines_read_differently() {
        for words in [r"a++a", r"a{1,2}+a", r"^a", r"a(?=b)", r"a*"] {
            assert!(WordFinder::new(&split(words)).is_none(), "{words}");
        }
    }
}
