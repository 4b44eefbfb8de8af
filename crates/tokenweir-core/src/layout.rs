//! Where a prompt leaves off, for `tokenweir-grammar`. It is not part of this crate's promised interface.

use crate::Format;
use crate::decode::prompt::{Opening, opening};

/// The end of the prompt, from the marker that it leaves open: `""` if there is none, and `None` if the prompt ends by
/// closing the reasoning.
pub fn left_open<'a>(prompt: &'a str, format: &Format, continues_answer: bool) -> Option<&'a str> {
    match opening(prompt, format, continues_answer) {
        Opening::Fresh => Some(""),
        Opening::AfterMarker => None,
        Opening::Replay(tail) => Some(tail),
    }
}
