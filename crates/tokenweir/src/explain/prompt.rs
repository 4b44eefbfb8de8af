//! A prompt as the engine gets it.

use serde::Serialize;
use tokenweir_core::{TokenKind, Vocabulary};
use tokenweir_model::Tokenizer;

#[derive(Serialize)]
pub(crate) struct PromptPart {
    text: String,
    is_control: bool,
}

/// Only a prompt's ids tell a control token from text that spells one.
pub(crate) fn prompt_parts(prompt: &[u32], tokenizer: &Tokenizer) -> Vec<PromptPart> {
    let vocabulary = tokenizer.vocabulary();
    let is_control =
        |&id: &u32| vocabulary.kind(id) != TokenKind::Ordinary || tokenizer.is_control(id);
    let part = |ids: &[u32]| PromptPart {
        text: spell(ids, vocabulary),
        is_control: is_control(&ids[0]),
    };
    let parts = prompt.chunk_by(|a, b| !is_control(a) && !is_control(b));
    parts.map(part).collect()
}

pub(super) fn spell(ids: &[u32], vocabulary: &Vocabulary) -> String {
    let bytes = Vec::from_iter(ids.iter().flat_map(|&id| vocabulary.bytes(id)).copied());
    String::from_utf8_lossy(&bytes).into_owned()
}
