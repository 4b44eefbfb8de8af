//! The ids generated so far, from which another generation can go on.

use std::collections::HashMap;
use std::sync::Arc;

use tokenweir_core::{TokenKind, Vocabulary};
use tokenweir_types::Token;

use crate::EngineError;

#[derive(Default)]
pub(super) struct Transcript {
    ids: Vec<u32>,
    /// The bytes whose ids an engine lost, each run with the index in `ids` that it comes before.
    lost: Vec<(usize, Vec<u8>)>,
}

impl Transcript {
    pub(super) fn push(&mut self, token: &Token) {
        if let Some(lost) = &token.lost {
            self.lost.push((self.ids.len(), lost.bytes.clone()));
        }
        self.ids.push(token.id);
    }

    pub(super) fn last_id(&self) -> Option<u32> {
        self.ids.last().copied()
    }

    /// The output so far, in which a character whose ids were lost reads as U+FFFD.
    pub(super) fn text(&self, vocabulary: &Vocabulary) -> String {
        let bytes: Vec<_> = self
            .ids
            .iter()
            .flat_map(|&id| vocabulary.bytes(id))
            .copied()
            .collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A prompt with the output so far after it.
    pub(super) fn after(
        &self,
        prompt: &Arc<[u32]>,
        vocabulary: &Vocabulary,
    ) -> Result<Arc<[u32]>, EngineError> {
        if self.ids.is_empty() {
            return Ok(prompt.clone());
        }
        let (mut ids, mut copied, mut fragments) = (prompt.to_vec(), 0, None);
        for (position, bytes) in &self.lost {
            ids.extend(&self.ids[copied..*position]);
            fragments
                .get_or_insert_with(|| Fragments::new(vocabulary))
                .spell(bytes, &mut ids)?;
            copied = *position;
        }
        ids.extend(&self.ids[copied..]);
        Ok(ids.into())
    }
}

/// The tokens that can be lost, which are those that are not whole characters, and the single bytes.
///
/// Lost bytes end inside a character, so they are not text that a tokenizer would take.
struct Fragments<'a> {
    ids: HashMap<&'a [u8], u32>,
    longest: usize,
}

impl<'a> Fragments<'a> {
    fn new(vocabulary: &'a Vocabulary) -> Self {
        let ids: HashMap<_, _> = (0..vocabulary.len() as u32)
            .filter(|&id| vocabulary.kind(id) == TokenKind::Ordinary)
            .filter(|&id| vocabulary.text(id).is_none_or(|text| text.len() == 1))
            .map(|id| (vocabulary.bytes(id), id))
            .collect();
        Self {
            longest: ids.keys().map(|bytes| bytes.len()).max().unwrap_or(0),
            ids,
        }
    }

    /// Adds the ids of exactly these bytes, taking the longest token each time.
    fn spell(&self, mut bytes: &[u8], ids: &mut Vec<u32>) -> Result<(), EngineError> {
        while !bytes.is_empty() {
            let mut lengths = (1..=self.longest.min(bytes.len())).rev();
            let (id, rest) = lengths
                .find_map(|length| Some((self.ids.get(&bytes[..length])?, &bytes[length..])))
                .ok_or_else(|| {
                    EngineError::Failed(
                        "it sent bytes that the model's tokenizer has no token for".into(),
                    )
                })?;
            ids.push(*id);
            bytes = rest;
        }
        Ok(())
    }
}
