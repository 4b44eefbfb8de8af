//! A stand-in for tokens where there is no tokenizer.

use std::iter;

/// Cuts text into words and runs of punctuation, each with the space before it, and runs of other whitespace.
pub(super) fn cut(mut text: &str) -> impl Iterator<Item = &str> {
    let class = |c: char| (c.is_whitespace(), c.is_alphanumeric() || c == '_');
    iter::from_fn(move || {
        let body = text
            .strip_prefix(' ')
            .filter(|body| !body.is_empty())
            .unwrap_or(text);
        let first = class(body.chars().next()?);
        let rest = body.trim_start_matches(|c| class(c) == first);
        let piece = &text[..text.len() - rest.len()];
        text = rest;
        Some(piece)
    })
}
