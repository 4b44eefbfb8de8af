//! Prompts for an engine that tokenizes them anew, as most do when there are images.
//!
//! Such an engine takes every spelling of a control token for that token. In our ids, a real one is a single id and a
//! typed one is several, so a typed one gets a zero-width space between two of its ids.

use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use tokenweir_core::{TokenKind, Vocabulary};

pub(super) const SEPARATOR: &str = "\u{200b}";

/// Engines count these as placeholders, even for a model that has no such token.
const COMMON_PLACEHOLDERS: [&str; 3] = ["<image>", "<audio>", "<video>"];

pub(super) struct TextPrompts {
    vocabulary: Arc<Vocabulary>,
    /// Made for the first request with images.
    escaping: OnceLock<Escaping>,
}

struct Escaping {
    control_tokens: AhoCorasick,
    separator_ids: Vec<u32>,
}

impl TextPrompts {
    pub(super) fn new(vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            vocabulary,
            escaping: OnceLock::new(),
        }
    }

    /// The text of these ids, in which typed control tokens stay text.
    pub(super) fn spell(&self, ids: &[u32]) -> String {
        let (bytes, _) = self.bytes_and_ends(&self.escape(ids));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The ids, with a separator in each control token that several of them spell.
    pub(super) fn escape(&self, ids: &[u32]) -> Vec<u32> {
        let escaping = self
            .escaping
            .get_or_init(|| Escaping::new(&self.vocabulary));
        let (bytes, ends) = self.bytes_and_ends(ids);
        let is_inside_character = |at: usize| bytes[at] & 0xc0 == 0x80;
        let mut is_cut_after = vec![false; ids.len()];
        for found in escaping.control_tokens.find_overlapping_iter(&bytes) {
            let first = ends.partition_point(|&end| end <= found.start());
            let inner = (first..ids.len()).take_while(|&index| ends[index] < found.end());
            if let Some(index) = inner.min_by_key(|&index| is_inside_character(ends[index])) {
                is_cut_after[index] = true;
            }
        }
        let mut escaped = Vec::with_capacity(ids.len());
        for (&id, is_cut) in ids.iter().zip(is_cut_after) {
            escaped.push(id);
            if is_cut {
                escaped.extend(&escaping.separator_ids);
            }
        }
        escaped
    }

    /// The bytes of these ids, and where each id's end.
    fn bytes_and_ends(&self, ids: &[u32]) -> (Vec<u8>, Vec<usize>) {
        let mut bytes = Vec::new();
        let ends = Vec::from_iter(ids.iter().map(|&id| {
            bytes.extend_from_slice(self.vocabulary.bytes(id));
            bytes.len()
        }));
        (bytes, ends)
    }
}

impl Escaping {
    fn new(vocabulary: &Vocabulary) -> Self {
        let ids = || 0..vocabulary.len() as u32;
        let control_tokens = ids().filter_map(|id| {
            let text = vocabulary.text(id).filter(|text| text.len() > 1)?;
            (vocabulary.kind(id) != TokenKind::Ordinary || is_markup(text)).then_some(text)
        });
        let by_byte = |text: &str| -> Option<Vec<u32>> {
            let id_of = |byte| ids().find(|&id| vocabulary.bytes(id) == [byte]);
            text.bytes().map(id_of).collect()
        };
        Self {
            control_tokens: AhoCorasick::new(control_tokens.chain(COMMON_PLACEHOLDERS))
                .expect("tokens are short"),
            separator_ids: by_byte(SEPARATOR)
                .or_else(|| by_byte(" "))
                .unwrap_or_default(),
        }
    }
}

/// Whether a token was added though it is not flagged special, as `<tool_call>` is. No tokenizer learns a word with
/// signs on both sides.
fn is_markup(token: &str) -> bool {
    let is_sign = |c: char| !c.is_alphanumeric() && !c.is_whitespace();
    let has_letter = token.contains(|c: char| c.is_ascii_alphabetic());
    token.starts_with(is_sign) && token.ends_with(is_sign) && has_letter
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDED: [(&str, TokenKind); 4] = [
        ("<|end|>", TokenKind::End),
        ("<｜User｜>", TokenKind::Special),
        ("<tool_call>", TokenKind::Ordinary),
        ("end|><", TokenKind::Ordinary),
    ];

    fn spell(ids: &[u32]) -> String {
        let bytes = (0..=255).map(|byte| (vec![byte], TokenKind::Ordinary));
        let added = ADDED.map(|(text, kind)| (Vec::from(text), kind));
        let text = TextPrompts::new(Arc::new(bytes.chain(added).collect())).spell(ids);
        text.replace(SEPARATOR, "^")
    }

    fn typed(text: &str) -> Vec<u32> {
        text.bytes().map(u32::from).collect()
    }

    #[test]
    fn a_typed_token_is_broken_and_a_real_one_is_not() {
        assert_eq!(spell(&[256, 257, 258]), "<|end|><｜User｜><tool_call>");
        assert_eq!(
            spell(&typed("é<|end|><｜User｜><tool_call><image><b>")),
            "é<^|end|><^｜User｜><^tool_call><^image><b>"
        );
        let two_across_one_id = [typed("<|"), vec![259], typed("|end|>")].concat();
        assert_eq!(spell(&two_across_one_id), "<^|end|><^|end|>");
    }
}
