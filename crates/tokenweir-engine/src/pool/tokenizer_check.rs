//! Whether a worker's model has our tokenizer. With another one it would answer nonsense, and never an error.

use tokenweir_core::{TokenKind, Vocabulary};

use crate::protocol::WorkerDescription;

const SAMPLE_WORDS: usize = 32;

pub(super) struct TokenizerCheck {
    vocabulary_size: usize,
    /// Plain words from all over the vocabulary, which every detokenizer leaves as they are.
    sample: Vec<u32>,
    sample_text: String,
}

impl TokenizerCheck {
    pub(super) fn new(vocabulary: &Vocabulary) -> Self {
        let word = |id: u32| {
            let text = vocabulary
                .text(id)
                .filter(|_| vocabulary.kind(id) == TokenKind::Ordinary)?
                .trim();
            (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic()))
                .then_some((id, text))
        };
        let words: Vec<_> = (0..vocabulary.len() as u32).filter_map(word).collect();
        let (sample, sample_text) = words
            .iter()
            .step_by(words.len() / SAMPLE_WORDS + 1)
            .copied()
            .unzip();
        Self {
            vocabulary_size: vocabulary.len(),
            sample,
            sample_text,
        }
    }

    pub(super) fn sample(&self) -> &[u32] {
        &self.sample
    }

    /// How the worker's tokenizer differs from ours, if its description shows that it does.
    pub(super) fn mismatch(&self, description: &WorkerDescription) -> Option<String> {
        let ours = self.vocabulary_size;
        // An engine may count the padding of the model's embeddings, or leave out the added tokens.
        let slack = (ours / 50).max(128);
        if let Some(theirs) = description
            .vocabulary_size
            .filter(|theirs| theirs.abs_diff(ours) > slack)
        {
            return Some(format!(
                "its tokenizer does not match the model's: it has {theirs} tokens, not {ours}"
            ));
        }
        let theirs: String = description
            .sample_text
            .as_ref()?
            .split_whitespace()
            .collect();
        (theirs != self.sample_text).then(|| {
            "its tokenizer does not match the model's: it reads the same ids as other words"
                .to_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_added_tokens_are_no_mismatch_but_another_family_is() {
        // Qwen3's tokenizer, against its size without added tokens, its embeddings', GLM-5's and Llama 3's.
        let check = TokenizerCheck {
            vocabulary_size: 151_669,
            sample: Vec::new(),
            sample_text: String::new(),
        };
        for (size, matches) in [
            (151_643, true),
            (152_064, true),
            (154_880, false),
            (128_256, false),
        ] {
            let description = WorkerDescription {
                vocabulary_size: Some(size),
                ..WorkerDescription::default()
            };
            assert_eq!(check.mismatch(&description).is_none(), matches, "{size}");
        }
    }
}
