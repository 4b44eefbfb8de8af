//! Kimi's `tiktoken.model`, as the byte-level BPE that gives the same ids.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{AddedToken, Tokenizer};

use super::byte_level::{self, spell};
use crate::error::Cause;

/// The file holds only ranks. What a word is, and how many control tokens follow, is in Kimi's Python code.
pub(super) const WORD: &str = concat!(
    r"[\p{Han}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const RESERVED_IDS: u32 = 256;

pub(super) fn convert(
    file: &str,
    declared: &BTreeMap<u32, AddedToken>,
) -> Result<Tokenizer, Cause> {
    let ranks = read_ranks(file)?;
    let vocab: Vocab = ranks
        .iter()
        .map(|(bytes, &rank)| (spell(bytes), rank))
        .collect();
    let model = BPE::builder()
        .vocab_and_merges(vocab, merges(&ranks))
        .ignore_merges(true)
        .build()?;
    let mut tokenizer = byte_level::tokenizer(model, &[WORD])?;
    let first = u32::try_from(ranks.len())?;
    let reserved = |id| AddedToken::from(format!("<|reserved_token_{id}|>"), true);
    let control = (first..first + RESERVED_IDS)
        .map(|id| declared.get(&id).cloned().unwrap_or_else(|| reserved(id)));
    tokenizer.add_tokens(control)?;
    Ok(tokenizer)
}

fn read_ranks(file: &str) -> Result<HashMap<Vec<u8>, u32>, String> {
    let read = |line: &str| {
        let (token, rank) = line.trim().split_once(' ')?;
        Some((BASE64_STANDARD.decode(token).ok()?, rank.parse().ok()?))
    };
    let lines = file
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    lines
        .map(|(line, number)| {
            read(line).ok_or_else(|| format!("line {number} is not `BASE64 RANK`"))
        })
        .collect()
}

/// tiktoken joins whichever two neighbours make the token of lowest rank, so every cut of a token is a merge.
pub(super) fn merges(ranks: &HashMap<Vec<u8>, u32>) -> Merges {
    let mut merges = Vec::new();
    for (token, rank) in ranks {
        for (left, right) in (1..token.len()).map(|at| token.split_at(at)) {
            if let (Some(left_rank), Some(right_rank)) = (ranks.get(left), ranks.get(right)) {
                merges.push((rank, left_rank, right_rank, left, right));
            }
        }
    }
    merges.sort_unstable();
    merges
        .into_iter()
        .map(|(.., left, right)| (spell(left), spell(right)))
        .collect()
}
