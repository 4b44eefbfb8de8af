//! GPT-2's spelling of bytes as printable characters, which byte-level vocabularies are written in.

use tokenizers::models::bpe::BPE;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{SplitDelimiterBehavior, Tokenizer};

use crate::error::Cause;

/// Printable bytes stand for themselves, and the others for U+0100 onwards, in order.
const LETTERS: [char; 256] = {
    let mut letters = ['\0'; 256];
    let (mut byte, mut next) = (0, 0x100);
    while byte < 256 {
        if matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) {
            letters[byte] = byte as u8 as char;
        } else {
            letters[byte] = char::from_u32(next).unwrap();
            next += 1;
        }
        byte += 1;
    }
    letters
};

const BYTES: [Option<u8>; 0x144] = {
    let mut bytes = [None; 0x144];
    let mut byte = 0;
    while byte < 256 {
        bytes[LETTERS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(super) fn spell(bytes: &[u8]) -> String {
    let mut spelled = String::with_capacity(2 * bytes.len());
    spelled.extend(bytes.iter().map(|&byte| LETTERS[usize::from(byte)]));
    spelled
}

/// The bytes that a token spells, unless it has other characters, as an added token may.
pub(super) fn read(token: &str) -> Option<Vec<u8>> {
    token
        .chars()
        .map(|letter| *BYTES.get(letter as usize)?)
        .collect()
}

/// A tokenizer that cuts a text into words by each of these patterns in turn, and merges the bytes of each word.
pub(super) fn tokenizer(model: BPE, patterns: &[&str]) -> Result<Tokenizer, Cause> {
    let bytes = ByteLevel::new(false, false, false);
    let mut steps = Vec::new();
    for &pattern in patterns {
        let pattern = SplitPattern::Regex(pattern.to_owned());
        steps.push(Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?.into());
    }
    steps.push(bytes.into());
    let mut tokenizer = Tokenizer::new(model);
    tokenizer
        .with_pre_tokenizer(Some(Sequence::new(steps)))
        .with_decoder(Some(bytes));
    Ok(tokenizer)
}
