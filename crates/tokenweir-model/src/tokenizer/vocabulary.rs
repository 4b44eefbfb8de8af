//! The flat table from ids to bytes, which stands in for the library's decoder while streaming.

use tokenizers::{Decoder, DecoderWrapper, Tokenizer};
use tokenweir_core::{TokenKind, Vocabulary};

use super::byte_level;
use crate::error::Cause;

/// Decoders treat the first token apart, so tokens are decoded after this one.
const LEAD: &str = "a";
/// Text that most vocabularies have to spell in part from single bytes.
const RARE_TEXT: &str = "a  b\n\tZürich 龘 𓀀 🦀 .";
/// Bounds the table, which has a row for every id up to the highest.
const MAX_ID: u32 = 1 << 24;

pub(super) fn build(library: &Tokenizer, end_ids: &[u32]) -> Result<Vocabulary, Cause> {
    let decoder = library
        .get_decoder()
        .ok_or("the tokenizer has no decoder")?;
    let added = library.get_added_vocabulary().get_added_tokens_decoder();
    let last = library.get_vocab(true).into_values().max().unwrap_or(0);
    if last > MAX_ID {
        return Err(format!("the id {last} is past the limit of {MAX_ID}").into());
    }
    let row = |id| {
        let bytes = library
            .id_to_token(id)
            .map_or(Ok(Vec::new()), |token| token_bytes(decoder, token))?;
        let kind = match added.get(&id) {
            _ if end_ids.contains(&id) => TokenKind::End,
            Some(token) if token.special => TokenKind::Special,
            _ => TokenKind::Ordinary,
        };
        Ok((bytes, kind))
    };
    let vocabulary = (0..=last).map(row).collect::<Result<_, Cause>>()?;
    check(library, &vocabulary)?;
    Ok(vocabulary)
}

fn token_bytes(decoder: &DecoderWrapper, token: String) -> Result<Vec<u8>, Cause> {
    // The library decodes only to text, so tokens that may be part of a character are read here.
    if has_step(decoder, &|step| {
        matches!(step, DecoderWrapper::ByteLevel(_))
    }) {
        return Ok(byte_level::read(&token).unwrap_or_else(|| token.into_bytes()));
    }
    if let Some(byte) = fallback_byte(&token)
        && has_step(decoder, &|step| {
            matches!(step, DecoderWrapper::ByteFallback(_))
        })
    {
        return Ok(vec![byte]);
    }
    let text = decoder.decode(vec![LEAD.to_owned(), token])?;
    Ok(text.strip_prefix(LEAD).unwrap_or(&text).into())
}

fn has_step(decoder: &DecoderWrapper, is_wanted: &impl Fn(&DecoderWrapper) -> bool) -> bool {
    match decoder {
        DecoderWrapper::Sequence(steps) => steps
            .get_decoders()
            .iter()
            .any(|step| has_step(step, is_wanted)),
        step => is_wanted(step),
    }
}

/// The byte that a token such as `<0x0A>` stands for.
fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token
        .strip_prefix("<0x")?
        .strip_suffix('>')
        .filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Fails unless joining the table's rows gives what the library decodes.
fn check(library: &Tokenizer, vocabulary: &Vocabulary) -> Result<(), Cause> {
    let lead = library.token_to_id(LEAD);
    let whole: Vec<_> = (0..vocabulary.len() as u32)
        .filter(|&id| vocabulary.text(id).is_some())
        .collect();
    // A toy vocabulary may not cover this text, and is then checked on its own tokens alone.
    let rare = library.encode_fast(RARE_TEXT, false).unwrap_or_default();
    for run in whole.chunks(256).chain([rare.get_ids()]) {
        let ids: Vec<_> = lead.into_iter().chain(run.iter().copied()).collect();
        let joined: Vec<_> = ids
            .iter()
            .flat_map(|&id| vocabulary.bytes(id))
            .copied()
            .collect();
        if library.decode(&ids, false)? != String::from_utf8_lossy(&joined) {
            return Err("its decoder makes a token's text depend on its neighbours, which cannot be streamed".into());
        }
    }
    Ok(())
}
