//! Keeps words out of an output, by ruling out each token that would complete one.

use std::collections::HashMap;
use std::sync::Arc;

use tokenweir_core::Vocabulary;

/// A word counts if whole tokens spell it, however many those are.
pub(crate) struct BadWords {
    vocabulary: Arc<Vocabulary>,
    /// For each start of a word, the empty one too, the ids that spell its rest.
    completions: HashMap<Vec<u8>, Vec<u32>>,
    /// The bytes of the longest word.
    longest: usize,
    /// The output's last tokens as bytes: none of them, the last, the last two, and so on.
    endings: Vec<Vec<u8>>,
}

impl BadWords {
    pub(crate) fn new(words: &[String], vocabulary: Arc<Vocabulary>) -> Self {
        let spellings = words
            .iter()
            .flat_map(|word| [word.clone(), format!(" {word}")]);
        let spellings = Vec::from_iter(spellings.map(String::into_bytes));
        let mut starts_by_rest = HashMap::<_, Vec<_>>::new();
        for spelling in &spellings {
            for (start, rest) in (0..spelling.len()).map(|at| spelling.split_at(at)) {
                starts_by_rest.entry(rest).or_default().push(start);
            }
        }
        let mut completions = HashMap::<_, Vec<_>>::new();
        for id in 0..vocabulary.len() as u32 {
            for start in starts_by_rest
                .get(vocabulary.bytes(id))
                .into_iter()
                .flatten()
            {
                completions.entry(start.to_vec()).or_default().push(id);
            }
        }
        Self {
            completions,
            longest: spellings.iter().map(Vec::len).max().unwrap_or(0),
            endings: vec![Vec::new()],
            vocabulary,
        }
    }

    /// The ids that may not come next.
    pub(super) fn ruled_out(&self) -> impl Iterator<Item = u32> {
        let lists = self
            .endings
            .iter()
            .filter_map(|ending| self.completions.get(ending));
        lists.flatten().copied()
    }

    pub(super) fn accept(&mut self, id: u32) {
        let bytes = self.vocabulary.bytes(id);
        self.endings.retain_mut(|ending| {
            ending.extend(bytes);
            (1..self.longest).contains(&ending.len())
        });
        self.endings.push(Vec::new());
    }
}
