//! Shares the engine equally among API keys, and within a key among its requests.

use std::collections::HashMap;
use std::hash::Hash;

use crate::sequence::Sequence;

/// Puts every key's first sequence before any key's second, and within a key every request's first choice before any
/// request's second, unless its priority is a later one. Among equals the oldest comes first.
pub(super) fn order<T>(mut items: Vec<T>, sequence: impl Fn(&T) -> &Sequence) -> Vec<T> {
    items.sort_by_key(|item| sequence(item).arrival);
    let mut items = in_rounds(
        items,
        |item| request_of(sequence(item)),
        |item| sequence(item).arrival,
    );
    items.sort_by_key(|item| sequence(item).priority);
    in_rounds(
        items,
        |item| sequence(item).key,
        |item| sequence(item).arrival,
    )
}

/// Takes the first item of each group, then the second of each, and so on. Each round goes by arrival.
fn in_rounds<T, G: Hash + Eq>(
    items: Vec<T>,
    group: impl Fn(&T) -> G,
    arrival: impl Fn(&T) -> u64,
) -> Vec<T> {
    let mut counts = HashMap::new();
    let with_round = |item| {
        let count = counts.entry(group(&item)).or_insert(0_usize);
        *count += 1;
        (*count, item)
    };
    let mut items: Vec<_> = items.into_iter().map(with_round).collect();
    items.sort_by_key(|(round, item)| (*round, arrival(item)));
    items.into_iter().map(|(_, item)| item).collect()
}

/// The index of the sequence that reads the next chunk of its prompt: keys take turns, and so do a key's requests.
pub(super) fn next_to_prefill(running: &[Sequence]) -> Option<usize> {
    let last_turn_of = |is_kin: &dyn Fn(&Sequence) -> bool| {
        let kin = running.iter().filter(|other| is_kin(other));
        kin.map(|other| other.last_turn).max()
    };
    let prefilling = (0..running.len()).filter(|&index| running[index].is_prefilling());
    prefilling.min_by_key(|&index| {
        let sequence = &running[index];
        (
            last_turn_of(&|other| other.key == sequence.key),
            sequence.priority,
            last_turn_of(&|other| request_of(other) == request_of(sequence)),
            sequence.last_turn,
        )
    })
}

fn request_of(sequence: &Sequence) -> (Option<u64>, u64) {
    (sequence.key, sequence.prompt_hash)
}
