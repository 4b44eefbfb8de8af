//! The words that merge into one token, as most of any text do. Looking one up is several times faster than merging it.

use tokenizers::{Model, ModelWrapper};

/// By id, whether the model makes a token of its own spelling. No merges may lead to one, so each is tried at load.
pub(super) struct WholeWords(Box<[bool]>);

impl WholeWords {
    /// `None` unless the model would merge a word that it has.
    pub(super) fn new(model: &ModelWrapper) -> Option<Self> {
        let merges_all =
            matches!(model, ModelWrapper::BPE(bpe) if !bpe.ignore_merges && bpe.dropout.is_none());
        let is_whole = |id| {
            let tokens = model
                .id_to_token(id)
                .and_then(|word| model.tokenize(&word).ok());
            tokens.is_some_and(|tokens| tokens.iter().map(|token| token.id).eq([id]))
        };
        merges_all.then(|| Self((0..model.get_vocab_size() as u32).map(is_whole).collect()))
    }

    pub(super) fn id(&self, model: &ModelWrapper, word: &str) -> Option<u32> {
        model
            .token_to_id(word)
            .filter(|&id| self.0.get(id as usize) == Some(&true))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_that_the_merges_do_not_reach_is_no_whole_word() {
        let vocab = json!({"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "abc": 5, "ca": 6});
        let bpe =
            json!({"type": "BPE", "vocab": vocab, "merges": [["a", "b"], ["b", "c"], ["a", "bc"]]});
        let model = serde_json::from_value(bpe).unwrap();
        let whole = WholeWords::new(&model).unwrap();
        let ids = ["a", "bc", "abc", "ca", "cc"].map(|word| whole.id(&model, word));
        assert_eq!(ids, [Some(0), Some(4), None, None, None]);
    }
}
