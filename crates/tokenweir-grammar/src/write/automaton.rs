//! Free text as an automaton, for engines that cannot say "any text without these strings".

use std::collections::BTreeMap;

use crate::rules::{Class, Free};

/// The state in which nothing that is to be avoided has begun.
pub(super) const CLEAR: usize = 0;

/// Stands for the start of the text, so that what must not come first is one more string to avoid.
const START: &str = "\0";

/// The characters that may come next, and the state that each leads to.
type Moves = Vec<(Class, usize)>;

/// The states, in any of which the text may end, and the first. Each stands for the start of a string to avoid.
pub(super) fn states(free: &Free) -> (Vec<Moves>, usize) {
    let anchored = free
        .avoid_first
        .iter()
        .map(|string| format!("{START}{string}"));
    let strings: Vec<_> = free.avoid.iter().cloned().chain(anchored).collect();
    // For each start of a string: the characters that go on with it, and whether they complete it.
    let mut starts = BTreeMap::from([("", BTreeMap::<char, bool>::new())]);
    for string in &strings {
        for (at, c) in string.char_indices() {
            *starts
                .entry(&string[..at])
                .or_default()
                .entry(c)
                .or_default() |= at + c.len_utf8() == string.len();
        }
    }
    let numbers: BTreeMap<&str, usize> = starts.keys().copied().zip(CLEAR..).collect();
    let moves = |state: &&str| {
        // From the shortest ending of the state to the longest, which wins unless a shorter one completes a string.
        let mut next = BTreeMap::<char, Option<usize>>::new();
        for at in (0..=state.len())
            .rev()
            .filter(|&at| state.is_char_boundary(at))
        {
            for (&c, &completes) in starts.get(&state[at..]).into_iter().flatten() {
                let target = numbers
                    .get(format!("{}{c}", &state[at..]).as_str())
                    .filter(|_| !completes)
                    .copied();
                next.entry(c)
                    .and_modify(|known| *known = known.and(target))
                    .or_insert(target);
            }
        }
        if *state == START {
            next.extend([' ', '\n'].map(|space| (space, Some(numbers[START]))));
        }
        let others = (free.chars.without(next.keys().copied()), CLEAR);
        let named = next.into_iter().filter(|&(c, _)| free.chars.has(c));
        named
            .filter_map(|(c, target)| Some((Class::of([(c, c)]), target?)))
            .chain([others])
            .collect()
    };
    (
        starts.keys().map(moves).collect(),
        numbers.get(START).copied().unwrap_or(CLEAR),
    )
}
