//! Checks SentencePiece's table of replacements, whose sizes and offsets the library trusts.
//!
//! The table is the size of a trie, the trie as a double array, and the texts that its leaves point into.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::error::Cause;

const KEY: &str = "precompiled_charsmap";
/// A node's children lie in one block of units, each at the place of its byte.
const BLOCK_UNITS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("its normalizer's `{KEY}` is damaged; download the file again")]
pub(super) struct DamagedCharsmap;

/// A unit of the double array: a node, or the value of a leaf.
#[derive(Clone, Copy)]
struct TrieUnit(u32);

impl TrieUnit {
    const IS_VALUE: u32 = 1 << 31;

    fn is_node(self) -> bool {
        self.0 & Self::IS_VALUE == 0
    }

    fn has_leaf(self) -> bool {
        self.0 & (1 << 8) != 0
    }

    fn offset(self) -> usize {
        let is_in_blocks = self.0 & (1 << 9) != 0;
        (self.0 >> 10) as usize * if is_in_blocks { BLOCK_UNITS } else { 1 }
    }

    fn value(self) -> usize {
        (self.0 & !Self::IS_VALUE) as usize
    }
}

pub(super) fn check(charsmap: &[u8]) -> Result<(), DamagedCharsmap> {
    let (trie, texts) = split(charsmap).ok_or(DamagedCharsmap)?;
    let is_sound = |(place, node): (usize, &TrieUnit)| {
        let leaf = trie.get(place ^ node.offset());
        leaf.is_some_and(|leaf| !node.has_leaf() || texts.is_char_boundary(leaf.value()))
    };
    let has_root = trie.first().is_some_and(|root| root.is_node());
    let mut nodes = trie.iter().enumerate().filter(|(_, unit)| unit.is_node());
    (has_root && nodes.all(is_sound))
        .then_some(())
        .ok_or(DamagedCharsmap)
}

fn split(charsmap: &[u8]) -> Option<(Vec<TrieUnit>, &str)> {
    let (size, rest) = charsmap.split_first_chunk()?;
    let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    if !trie
        .len()
        .is_multiple_of(BLOCK_UNITS * size_of::<TrieUnit>())
    {
        return None;
    }
    let (units, _) = trie.as_chunks();
    let units = units.iter().map(|&unit| TrieUnit(u32::from_le_bytes(unit)));
    Some((units.collect(), str::from_utf8(texts).ok()?))
}

/// Checks the tables in the text of a `tokenizer.json`.
pub(super) fn check_in_json(text: &str) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct TokenizerFile {
        #[serde(default)]
        normalizer: Value,
    }

    if !text.contains(KEY) {
        return Ok(());
    }
    let file: TokenizerFile = serde_json::from_str(text)?;
    Ok(check_normalizer(&file.normalizer)?)
}

fn check_normalizer(normalizer: &Value) -> Result<(), DamagedCharsmap> {
    if let Some(encoded) = normalizer.get(KEY) {
        let decoded = encoded
            .as_str()
            .and_then(|text| BASE64_STANDARD.decode(text).ok());
        check(&decoded.ok_or(DamagedCharsmap)?)?;
    }
    let mut steps = normalizer["normalizers"].as_array().into_iter().flatten();
    steps.try_for_each(check_normalizer)
}
