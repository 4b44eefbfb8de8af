//! The fewest tokens that a text can have, found some ten times faster than its tokens.
//!
//! A token that holds the bytes `e ` is no longer than the longest such token of the vocabulary, and if there is none,
//! a token ends between them. Cutting a text into the longest pieces that all their pairs of bytes allow takes no more
//! cuts than any tokenizer makes. That holds for the stretches of text that reach the tokens unchanged.

use serde_json::{Value, json};
use tokenizers::ModelWrapper;
use tokenweir_core::Vocabulary;

pub(super) struct TokenBound {
    /// For each pair of bytes, the length of the longest token that holds it.
    longest_with: Box<[u32]>,
    /// Whether a byte is sure to reach the tokens as it is.
    is_kept: [bool; 256],
}

/// The text that a step of the tokenizer leaves as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KeptText {
    Nothing,
    Ascii,
    All,
}

impl TokenBound {
    pub(super) fn new(library: &tokenizers::Tokenizer, vocabulary: &Vocabulary) -> Self {
        let kept = kept_by_pipeline(library);
        let mut bound = Self {
            longest_with: vec![0; 1 << 16].into(),
            is_kept: [false; 256],
        };
        for token in (0..vocabulary.len() as u32).map(|id| vocabulary.bytes(id)) {
            // A byte without a token of its own may be dropped, or merged with others into an unknown token.
            if let &[byte] = token {
                bound.is_kept[usize::from(byte)] =
                    kept == KeptText::All || kept == KeptText::Ascii && byte.is_ascii();
            }
            for pair in token.windows(2) {
                let longest = &mut bound.longest_with[index(pair)];
                *longest = (*longest).max(token.len() as u32);
            }
        }
        bound
    }

    /// The fewest times that one token must end and another begin inside a text that holds no added token.
    pub(super) fn fewest_cuts(&self, text: &str) -> usize {
        let is_changed = |byte: &u8| !self.is_kept[usize::from(*byte)];
        // An added token may take the whitespace beside it, and an accent may take the letter before it.
        text.trim()
            .as_bytes()
            .split(is_changed)
            .filter_map(|stretch| stretch.split_last())
            .map(|(_, stretch)| self.cuts_in(stretch))
            .sum()
    }

    fn cuts_in(&self, stretch: &[u8]) -> usize {
        let (mut cuts, mut length, mut longest) = (0, 1, u32::MAX);
        for pair in stretch.windows(2) {
            length += 1;
            longest = longest.min(self.longest_with[index(pair)]);
            if length > longest {
                (cuts, length, longest) = (cuts + 1, 1, u32::MAX);
            }
        }
        cuts
    }
}

fn index(pair: &[u8]) -> usize {
    usize::from(pair[0]) << 8 | usize::from(pair[1])
}

fn kept_by_pipeline(library: &tokenizers::Tokenizer) -> KeptText {
    let is_plain_bpe = matches!(library.get_model(), ModelWrapper::BPE(bpe)
        if bpe.continuing_subword_prefix.is_none() && bpe.end_of_word_suffix.is_none());
    if !is_plain_bpe {
        return KeptText::Nothing;
    }
    let pre_tokenizer = json!(library.get_pre_tokenizer());
    // As the first step, this puts its space only before the whole text.
    let by_pre_tokenizer = match pre_tokenizer["type"].as_str() {
        Some("Metaspace") => KeptText::Ascii,
        _ => kept_by(&pre_tokenizer),
    };
    by_pre_tokenizer.min(kept_by(&json!(library.get_normalizer())))
}

/// Goes by a step as `tokenizer.json` has it. One that is not known to keep text is taken to keep none.
fn kept_by(step: &Value) -> KeptText {
    let spells_spaces = step["pattern"]["String"] == " " && step["content"] == "▁";
    match step["type"].as_str() {
        None | Some("Digits") => KeptText::All,
        Some("Split") if step["behavior"] != "Removed" => KeptText::All,
        Some("ByteLevel") if step["add_prefix_space"] == false => KeptText::All,
        Some("NFC" | "Prepend") => KeptText::Ascii,
        Some("Replace") if spells_spaces => KeptText::Ascii,
        Some("Sequence") => {
            let steps = step.get("normalizers").or(step.get("pretokenizers"));
            let steps = steps.and_then(Value::as_array).into_iter().flatten();
            steps.map(kept_by).min().unwrap_or(KeptText::All)
        }
        _ => KeptText::Nothing,
    }
}
