//! The markers around reasoning and answers.

use tokenweir_core::spec::{FormatSpec, Patterns};

use crate::Role;
use crate::detect::evidence::Evidence;
use crate::detect::markup::{between, literals};
use crate::detect::probes::{ANSWER, FOLLOW_UP, Probe, THOUGHT, TOOLS, say};

/// The pattern of a block of reasoning, if the template shows both of its markers somewhere.
pub(in crate::detect) fn reasoning(evidence: &Evidence) -> Option<String> {
    reasoning_in_history(evidence)
        .or_else(|| reasoning_in_prompt(evidence))
        .or_else(|| empty_block(evidence))
}

/// A format without calls, which reads this reasoning, and answers as the template writes them.
pub(in crate::detect) fn blocks(evidence: &Evidence, reasoning: Option<String>) -> FormatSpec {
    let mut draft = FormatSpec {
        reasoning: reasoning.into_iter().collect(),
        ..FormatSpec::default()
    };
    add_answers(evidence, &mut draft);
    draft
}

fn reasoning_in_history(evidence: &Evidence) -> Option<String> {
    let markup = &evidence.markup;
    [
        (Probe::ReasonedAnswer, ANSWER),
        (Probe::ReasonedCall, TOOLS[0]),
    ]
    .into_iter()
    .find_map(|(probe, next)| {
        let sample = evidence.sample(probe)?;
        let (before, after) = (
            sample.text.split_once(THOUGHT)?.0,
            between(&sample.text, THOUGHT, next)?,
        );
        let open = match before.trim() {
            "" => [
                &sample.prompt[markup.units(&sample.prompt).pop()?.start..],
                before,
            ]
            .concat(),
            _ => before.to_owned(),
        };
        let units = markup.units(after);
        units.first()?;
        Some(format!(
            "{open}{{text}}{}",
            &after[..units.get(1).map_or(after.len(), |next| next.start)]
        ))
    })
}

/// Where the history drops reasoning, its markers still show in what the prompt opens and in where answers are cut.
fn reasoning_in_prompt(evidence: &Evidence) -> Option<String> {
    let markup = &evidence.markup;
    let [on, off] = [true, false].map(|thinking| {
        evidence
            .renderer
            .prompt(&[], Some(thinking))
            .unwrap_or_default()
    });
    let [on, off] = [&on, &off].map(|prompt| markup.unit_texts(prompt));
    let is_marked = |unit: &&str| !markup.markers(unit).is_empty();
    let is_new = |unit: &&str| is_marked(unit) && !evidence.turns.past_answer.contains(*unit);

    // With thinking off, a prompt ends in a closer or in an empty block.
    let (open, close) = match off[..] {
        [.., open, close] if is_new(&open) && is_new(&close) => (Some(open), Some(close)),
        [.., close] if is_marked(&close) && !on.contains(&close) => (None, Some(close)),
        _ => (None, None),
    };
    let close = cutting_marker(evidence).or(close);
    let is_opener = |last: &&str| {
        Some(*last) != close && (is_new(last) || close.is_some_and(|c| off.ends_with(&[*last, c])))
    };
    let open = on.last().copied().filter(is_opener).or(open);

    // One marker gives the other away if they differ by a slash.
    let opener_of = |close: &str| close.contains('/').then(|| close.replacen('/', "", 1));
    let closes_open = |close: &&str| open.is_some() && opener_of(close).as_deref() == open;
    let close = close.or_else(|| {
        markup
            .markers(evidence.source)
            .into_iter()
            .find(closes_open)
    })?;
    let open = opener_of(close)
        .filter(|open| evidence.mentions(open))
        .or(open.map(str::to_owned))
        .or(opener_of(close))?;
    Some(format!("{open}{{text}}{close}"))
}

/// Two markers that stand before every answer, and that nothing after it closes.
fn empty_block(evidence: &Evidence) -> Option<String> {
    let (before, after) = evidence.text(Probe::Answer)?.split_once(ANSWER)?;
    let [open, close] = evidence.markup.unit_texts(before)[..] else {
        return None;
    };
    let is_marked = evidence.markup.markers(before).len() >= 2;
    (is_marked && after.trim().is_empty()).then(|| format!("{open}{{text}}{close}"))
}

/// The marker up to which the template drops a past answer.
fn cutting_marker<'a>(evidence: &Evidence<'a>) -> Option<&'a str> {
    let mut arguments = evidence.source.split("split(").skip(1).filter_map(|call| {
        let quote = call.chars().next().filter(|c| matches!(c, '"' | '\''))?;
        call[1..]
            .split(quote)
            .next()
            .filter(|marker| !marker.trim().is_empty())
    });
    arguments.find(|marker| {
        let turns = [
            say(Role::Assistant, &[THOUGHT, marker, ANSWER].concat()),
            say(Role::User, FOLLOW_UP),
        ];
        evidence
            .renderer
            .prompt(&turns, None)
            .is_some_and(|text| text.contains(ANSWER) && !text.contains(THOUGHT))
    })
}

/// Adds what stands around an answer and is not reasoning's: a wrapper or padding, and markup that closes the turn.
fn add_answers(evidence: &Evidence, draft: &mut FormatSpec) {
    let Some(sample) = evidence.sample(Probe::Answer) else {
        return;
    };
    let Some((before, after)) = sample.text.split_once(ANSWER) else {
        return;
    };
    let reasoning = draft.reasoning.clone();
    let open = without_empty_blocks(before, &reasoning);
    let mut closers = evidence.markup.units(after).into_iter();
    if !open.trim().is_empty() {
        let close = closers.next().map_or("", |unit| &after[..unit.end]);
        draft
            .content
            .add(format!("{}{{text}}{close}", open.trim_start()));
    } else if !open.is_empty() && open == before && !ends_in_block(&sample.prompt, &reasoning) {
        draft.content.add(format!("{open}{{text}}"));
    }
    let is_marked = |unit: &&str| !evidence.markup.markers(unit).is_empty();
    draft.turn_tokens = closers.map(|unit| &after[unit]).filter(is_marked).collect();

    // The text before a call may have an opener of its own, which the calls' opener then closes.
    let text = evidence
        .text(Probe::TextAndCall)
        .and_then(|text| text.split_once(ANSWER));
    let open = text.map_or("", |(before, _)| {
        without_empty_blocks(before, &reasoning).trim()
    });
    if !open.is_empty()
        && !open.contains(TOOLS[0])
        && !draft.content.iter().any(|pattern| pattern.contains(open))
    {
        if draft.content.is_empty() {
            draft.content.add("{text}");
        }
        draft.content.add(format!("{open}{{text}}"));
    }
}

fn ends_in_block(prompt: &str, blocks: &Patterns) -> bool {
    blocks
        .iter()
        .flat_map(|block| literals(block))
        .any(|marker| prompt.trim_end().ends_with(marker))
}

/// A text less the markers of these blocks that it begins with.
pub(in crate::detect) fn without_empty_blocks<'a>(mut text: &'a str, blocks: &[String]) -> &'a str {
    for marker in blocks.iter().flat_map(|block| literals(block)) {
        text = text.trim_start().strip_prefix(marker).unwrap_or(text);
    }
    text
}
