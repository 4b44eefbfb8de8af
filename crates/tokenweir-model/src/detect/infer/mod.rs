//! Deriving a format from the samples: a turn rendered with made-up words is a pattern with its holes filled in.
//!
//! Comparing samples shows which text belongs to a call, an argument or a list, but not always where one marker ends
//! and the next begins. So each step offers its readings, the likeliest first, and the decoder picks among them.

mod arguments;
mod calls;
mod messages;
mod tags;
mod text;

use tokenweir_core::spec::{FormatSpec, Patterns};

pub(super) use self::calls::{unless_bare, wrapping};
pub(super) use self::text::{blocks, reasoning, without_empty_blocks};
use super::evidence::{Evidence, RoundTrip};
use super::markup::literals;
use super::probes::Probe;

/// The most readings that are tried.
const MOST_TRIALS: usize = 48;

/// The derived format that reads the most samples. `base` has the reasoning and content.
pub(super) fn format(evidence: &Evidence, base: &FormatSpec) -> Option<(FormatSpec, RoundTrip)> {
    let in_blocks = calls::tables(&evidence.markup, &|probe| {
        Some(only_calls(evidence.text(probe)?, base))
    })
    .into_iter()
    .map(|calls| FormatSpec {
        calls: vec![calls],
        ..base.clone()
    });
    let mut best: Option<(FormatSpec, RoundTrip)> = None;
    for mut draft in messages::drafts(evidence)
        .into_iter()
        .chain(in_blocks)
        .take(MOST_TRIALS)
    {
        draft.name = "inferred".to_owned();
        draft.call_id = call_id(evidence);
        evidence.fit_turns(&mut draft);
        let Some(trial) = evidence.round_trip(&draft).filter(RoundTrip::holds) else {
            continue;
        };
        if trial.misread.is_empty() {
            return Some((draft, trial));
        }
        if best
            .as_ref()
            .is_none_or(|(_, best)| trial.read.len() > best.read.len())
        {
            best = Some((draft, trial));
        }
    }
    best
}

/// A turn of only calls, less the empty blocks before them and the markup that closes the turn.
fn only_calls<'a>(text: &'a str, base: &FormatSpec) -> &'a str {
    let text = without_empty_blocks(without_empty_blocks(text, &base.reasoning), &base.content);
    let closers = base.turn_tokens.iter().rev().map(String::as_str);
    let closers = closers.chain(
        base.content
            .iter()
            .filter_map(|block| literals(block).get(1).copied()),
    );
    closers
        .fold(text, |text, closer| {
            text.trim_end().strip_suffix(closer).unwrap_or(text)
        })
        .trim()
}

/// The shape that the ids of past calls need, if the template takes no other.
fn call_id(evidence: &Evidence) -> Patterns {
    let renderer = &evidence.renderer;
    let mut turn = renderer.turn(Probe::OneCall);
    let shows = |text: Option<&str>, id: &str| text.is_some_and(|text| text.contains(id));
    let shows_ids = shows(evidence.text(Probe::OneCall), &turn.calls[0].id);
    let foreign = "call_of_another_server";
    turn.calls[0].id = foreign.to_owned();
    let needs_nine = shows_ids && !shows(renderer.transcript(&[turn], None).as_deref(), foreign);
    renderer
        .named_ids
        .or(needs_nine.then_some("{nine_char_id}"))
        .into_iter()
        .collect()
}
