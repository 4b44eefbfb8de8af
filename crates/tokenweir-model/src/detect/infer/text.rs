//! The markers around reasoning and answers.

use crate::Role;
use crate::detect::draft::{Draft, Patterns};
use crate::detect::evidence::Evidence;
use crate::detect::markup::{between, literals};
use crate::detect::probes::{ANSWER, FOLLOW_UP, Probe, THOUGHT, TOOLS, say};

/// A format without calls, which reads reasoning and answers as the template writes them.
pub(in crate::detect) fn blocks(evidence: &Evidence) -> Draft {
    let reasoning = reasoning_in_history(evidence).or_else(|| reasoning_in_prompt(evidence));
    let mut draft = Draft { reasoning: reasoning.into_iter().collect(), ..Draft::default() };
    add_answers(evidence, &mut draft);
    draft
}

fn reasoning_in_history(evidence: &Evidence) -> Option<String> {
    let markup = &evidence.markup;
    [(Probe::ReasonedAnswer, ANSWER), (Probe::ReasonedCall, TOOLS[0])].into_iter().find_map(|(probe, next)| {
        let sample = evidence.sample(probe)?;
        let (before, after) = (sample.text.split_once(THOUGHT)?.0, between(&sample.text, THOUGHT, next)?);
        let open = match before.trim() {
            "" => [&sample.prompt[markup.units(&sample.prompt).pop()?.start..], before].concat(),
            _ => before.to_owned(),
        };
        let units = markup.units(after);
        // Reasoning that is written like the text before a call has no markers of its own.
        let as_text = evidence.text(Probe::TextAndCall).map(|text| text.replace(ANSWER, THOUGHT));
        if units.is_empty() || before.trim().is_empty() && as_text.as_ref() == Some(&sample.text) {
            return None;
        }
        Some(format!("{open}{{text}}{}", &after[..units.get(1).map_or(after.len(), |next| next.start)]))
    })
}

/// Where the history drops reasoning, its markers still show in what the prompt opens and in where answers are cut.
fn reasoning_in_prompt(evidence: &Evidence) -> Option<String> {
    let (markup, prober) = (&evidence.markup, &evidence.prober);
    let [on, off] = [true, false].map(|thinking| prober.prompt(&[], Some(thinking)).unwrap_or_default());
    let [on, off] = [&on, &off].map(|prompt| markup.unit_texts(prompt));
    let past = &evidence.turns.past_answer;
    let is_marked = |unit: &&str| !markup.markers(unit).is_empty();
    let is_new = |unit: &&str| is_marked(unit) && !past.contains(*unit);
    let closed = off.last().copied().filter(|last| is_marked(last) && !on.contains(last));
    let close = cutting_marker(evidence).or(closed).or_else(|| match off[..] {
        [.., open, close] if is_new(&open) && is_new(&close) => Some(close),
        _ => None,
    });
    let before_close = |units: &[&str]| match (units, close) {
        ([.., open, last], Some(close)) if *last == close => Some(*open).filter(is_new).map(str::to_owned),
        _ => None,
    };
    let opened = on.last().copied().filter(|last| Some(*last) != close && (is_new(last) || closed.is_some()));
    let opened = opened.filter(|last| is_new(last) || past.contains(close.unwrap_or_default()));
    let open = opened.map(str::to_owned).or_else(|| before_close(&off));
    let is_pair = |open: &str, close: &str| close != open && close.replacen('/', "", 1) == open;
    let close = close.or_else(|| {
        let open = open.as_deref()?;
        markup.markers(evidence.source).into_iter().find(|close| is_pair(open, close))
    })?;
    let open = open.or_else(|| Some(close.replacen('/', "", 1)).filter(|open| is_pair(open, close)))?;
    Some(format!("{open}{{text}}{close}"))
}

/// The marker up to which the template drops a past answer.
fn cutting_marker<'a>(evidence: &Evidence<'a>) -> Option<&'a str> {
    let mut arguments = evidence.source.split("split(").skip(1).filter_map(|call| {
        let quote = call.chars().next().filter(|c| matches!(c, '"' | '\''))?;
        call[1..].split(quote).next().filter(|marker| !marker.trim().is_empty())
    });
    arguments.find(|marker| {
        let turns = [say(Role::Assistant, &[THOUGHT, marker, ANSWER].concat()), say(Role::User, FOLLOW_UP)];
        evidence.prober.prompt(&turns, None).is_some_and(|text| text.contains(ANSWER) && !text.contains(THOUGHT))
    })
}

/// Adds what stands around an answer and is not reasoning's: a wrapper or padding, and markup that closes the turn.
fn add_answers(evidence: &Evidence, draft: &mut Draft) {
    let Some(sample) = evidence.sample(Probe::Answer) else { return };
    let Some((before, after)) = sample.text.split_once(ANSWER) else { return };
    let reasoning = draft.reasoning.clone();
    let open = without_empty_blocks(before, &reasoning);
    let mut closers = evidence.markup.units(after).into_iter();
    if !open.trim().is_empty() {
        let close = closers.next().map_or("", |unit| &after[..unit.end]);
        draft.content.add(format!("{}{{text}}{close}", open.trim_start()));
    } else if !open.is_empty() && open == before && !ends_in_block(&sample.prompt, &reasoning) {
        draft.content.add(format!("{open}{{text}}"));
    }
    let is_marked = |unit: &&str| !evidence.markup.markers(unit).is_empty();
    draft.turn_tokens = closers.map(|unit| &after[unit]).filter(is_marked).collect();

    // The text before a call may have an opener of its own, which the calls' opener then closes.
    let text = evidence.text(Probe::TextAndCall).and_then(|text| text.split_once(ANSWER));
    let open = text.map_or("", |(before, _)| without_empty_blocks(before, &reasoning).trim());
    if !open.is_empty() && !open.contains(TOOLS[0]) && !draft.content.iter().any(|pattern| pattern.contains(open)) {
        if draft.content.is_empty() {
            draft.content.add("{text}");
        }
        draft.content.add(format!("{open}{{text}}"));
    }
}

fn ends_in_block(prompt: &str, blocks: &Patterns) -> bool {
    blocks.iter().flat_map(|block| literals(block)).any(|marker| prompt.trim_end().ends_with(marker))
}

/// A text less the markers of these blocks that it begins with.
pub(in crate::detect) fn without_empty_blocks<'a>(mut text: &'a str, blocks: &[String]) -> &'a str {
    for marker in blocks.iter().flat_map(|block| literals(block)) {
        text = text.trim_start().strip_prefix(marker).unwrap_or(text);
    }
    text
}
