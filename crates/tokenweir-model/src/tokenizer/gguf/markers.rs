//! The markers that llama.cpp knows by their text, since converters have typed them as ordinary tokens.

use crate::tokenizer::pieces::{PieceKind, VocabularyPiece};

/// `</s>` is not among them. Where it is not the EOS it is plain text, as in Qwen's vocabulary.
const ENDS: &[&str] = &[
    "<|im_end|>",
    "<|ifm|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
];

/// For filling in the middle of a text.
const INFILL: [&[&str]; 6] = [
    &[
        "<|fim_prefix|>",
        "<fim-prefix>",
        "<fim_prefix>",
        "<｜fim▁begin｜>",
        "<PRE>",
        "<|code_prefix|>",
        "<|prefix|>",
    ],
    &[
        "<|fim_suffix|>",
        "<fim-suffix>",
        "<fim_suffix>",
        "<｜fim▁hole｜>",
        "<SUF>",
        "<|code_suffix|>",
        "<|suffix|>",
    ],
    &[
        "<|fim_middle|>",
        "<fim-middle>",
        "<fim_middle>",
        "<｜fim▁end｜>",
        "<MID>",
        "<|code_middle|>",
        "<|middle|>",
    ],
    &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"],
    &[
        "<|fim_repo|>",
        "<|repo_name|>",
        "<fim-repo>",
        "<REPO>",
        "<reponame>",
    ],
    &["<|file_sep|>"],
];

const HARMONY: &[&str] = &["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"];

/// Has a text that spells a marker get its id.
pub(super) fn retype(piece: &mut VocabularyPiece) {
    let is_spelled_out = matches!(piece.kind, PieceKind::Normal | PieceKind::Reserved);
    let text = piece.text.as_str();
    if !is_spelled_out || !text.ends_with(['>', ']', '[']) {
        return;
    }
    if ENDS.contains(&text) || INFILL.iter().any(|names| names.contains(&text)) {
        piece.kind = PieceKind::Control;
    } else if HARMONY.contains(&text) {
        piece.kind = PieceKind::Added;
    }
}
