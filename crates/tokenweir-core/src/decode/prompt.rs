//! Where the prompt leaves off, which may be inside the answer's markup (R2).

use std::ops::Range;

use crate::Format;
use crate::format::matcher::{Captures, Verdict};
use crate::format::roles::Roles;
use crate::format::syntax::Syntax;

/// No marker with a role is longer, so looking this far back finds the one that another is part of.
const LONGEST_MARKER: usize = 64;

pub(crate) enum Opening<'a> {
    Fresh,
    /// Right after a marker that closed the reasoning.
    AfterMarker,
    /// Inside what this end of the prompt opens. The machine reads it first, and reports none of it.
    Replay(&'a str),
}

pub(crate) fn opening<'a>(prompt: &'a str, format: &Format, continues_answer: bool) -> Opening<'a> {
    let syntax = format.syntax();
    let (openers, others) = match &syntax.headers {
        Some(headers) if headers.is_line => (
            Roles::MESSAGE_START | Roles::NEXT_HEADER,
            Roles::END_OF_TURN,
        ),
        Some(_) => (
            Roles::MESSAGE_START,
            Roles::MESSAGE_END | Roles::END_OF_TURN,
        ),
        None => (
            Roles::REASONING_OPEN | Roles::CONTENT_OPEN,
            Roles::CONTROL | Roles::CALL_MARKER,
        ),
    };
    let Some((roles, span)) = last_marker(prompt, syntax, openers | others) else {
        return Opening::Fresh;
    };
    let ends_prompt = prompt[span.end..].trim_ascii().is_empty();
    // Text after an opener is the model's only if a turn token would have shown it to be the user's.
    let is_last_turn = || {
        let mut tokens = format.end_tokens().iter().chain(format.turn_tokens());
        continues_answer
            || span.start == 0
            || syntax.headers.is_some()
            || tokens.any(|token| prompt.contains(token))
    };
    if roles.has(openers) && (ends_prompt || is_last_turn()) {
        Opening::Replay(&prompt[span.start..])
    } else if roles.has(Roles::REASONING_CLOSE) && ends_prompt {
        Opening::AfterMarker
    } else {
        Opening::Fresh
    }
}

fn last_marker(prompt: &str, syntax: &Syntax, roles: Roles) -> Option<(Roles, Range<usize>)> {
    let bytes = prompt.as_bytes();
    let marker_at = |at: usize| {
        syntax
            .markers
            .iter()
            .filter(|marker| marker.roles.has(roles))
            .find_map(|marker| {
                let Verdict::Whole(len) =
                    marker
                        .matcher
                        .run(&bytes[at..], true, &mut Captures::default())
                else {
                    return None;
                };
                Some((marker.roles, at..at + len))
            })
    };
    let may_start = |at: &usize| syntax.lead_bytes.has(bytes[*at]);
    let last = (0..bytes.len())
        .rev()
        .filter(may_start)
        .find_map(marker_at)?;
    let before = last.1.start.saturating_sub(LONGEST_MARKER)..last.1.start;
    before
        .filter(may_start)
        .filter_map(marker_at)
        .find(|(_, span)| span.end >= last.1.end)
        .or(Some(last))
}
