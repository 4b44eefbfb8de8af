//! The layers around a call's name and arguments: its head, its wrapper, and the section that holds all calls.

use std::ops::Range;

use tokenweir_core::spec::{CallSpec, Patterns};

use super::arguments::{self, ArgumentsReading, Texts};
use crate::detect::joint::Joint;
use crate::detect::markup::{AtomKind, Markup};
use crate::detect::probes::{IDS, Probe, TOOLS};

/// Stands for a call that is one JSON object, so that its brackets are not taken for markup.
const OBJECT: &str = "{call}";

/// The readings of the calls in `texts`, the likeliest first.
pub(super) fn tables(markup: &Markup, texts: Texts) -> Vec<CallSpec> {
    let Some(whole) = texts(Probe::OneCall) else {
        return Vec::new();
    };
    let mut tables = Vec::new();
    for ArgumentsReading { keys, written } in arguments::readings(markup, texts) {
        let with_holes = |text: &str| with_names(&text.replace(&written, "{arguments}"));
        let (one, two) = (with_holes(whole), texts(Probe::TwoCalls).map(with_holes));
        let (one, two) = with_counter(markup, one, two);
        for split in splits_of_calls(markup, &one, two.as_deref()) {
            for (wrapper, call) in wrappings(markup, &split.call, whole) {
                let section = unless_bare(split.section.clone(), "{calls}");
                let (wrapper, between) = (
                    unless_bare(wrapper, "{call}"),
                    split.between.as_str().into(),
                );
                tables.push(CallSpec {
                    section,
                    wrapper,
                    call: call.into(),
                    between,
                    ..keys.clone()
                });
            }
        }
    }
    tables
}

/// This pattern, unless it is only `hole` with whitespace around it.
pub(in crate::detect) fn unless_bare(pattern: String, hole: &str) -> Patterns {
    if pattern.trim() == hole {
        Patterns::default()
    } else {
        pattern.into()
    }
}

pub(super) fn with_names(text: &str) -> String {
    let words = TOOLS
        .map(|name| (name, "{name}"))
        .into_iter()
        .chain(IDS.map(|id| (id, "{nine_char_id}")));
    words.fold(text.to_owned(), |text, (word, hole)| {
        text.replace(word, hole)
    })
}

/// Puts a hole for a number that goes up by one from the first call to the second.
fn with_counter(markup: &Markup, one: String, two: Option<String>) -> (String, Option<String>) {
    let Some(two) = two else { return (one, None) };
    let numbers = |text: &str| -> Vec<(usize, u8)> {
        let words = markup
            .words(text)
            .into_iter()
            .filter(|word| word.kind == AtomKind::Word);
        let last_parts = words
            .filter_map(|word| Some((word.end() - 1, word.text.rsplit('_').next()?.parse().ok()?)));
        last_parts.filter(|&(_, number)| number <= 2).collect()
    };
    let (in_one, in_two) = (numbers(&one), numbers(&two));
    let [.., (_, first)] = in_one[..] else {
        return (one, Some(two));
    };
    let expected = [first, first + 1]
        .into_iter()
        .flat_map(|number| std::iter::repeat_n(number, in_one.len()));
    if !in_two.iter().map(|&(_, number)| number).eq(expected) {
        return (one, Some(two));
    }
    let hole = if first == 0 { "{index}" } else { "{number}" };
    let replaced = |mut text: String, numbers: Vec<(usize, u8)>| {
        numbers
            .into_iter()
            .rev()
            .for_each(|(at, _)| text.replace_range(at..=at, hole));
        text
    };
    (replaced(one, in_one), Some(replaced(two, in_two)))
}

/// What is written once for all calls, and what for each.
struct CallsSplit {
    section: String,
    call: String,
    between: String,
}

fn splits_of_calls(markup: &Markup, one: &str, two: Option<&str>) -> Vec<CallsSplit> {
    let Some(core) = core(one) else {
        return Vec::new();
    };
    let (before, after, core) = (&one[..core.start], &one[core.end..], &one[core]);
    let later = two.and_then(|two| two.split_once(core)?.1.rsplit_once(core));
    // Some templates close the section only after a second call.
    let (joint, after) = later.map_or((None, after), |(joint, after)| (Some(joint), after));
    let split = |open: usize, close: usize, between: &str| CallsSplit {
        section: [&before[..open], "{calls}", &after[close..]].concat(),
        call: [&before[open..], core, &after[..close]].concat(),
        between: between.to_owned(),
    };
    let Some(joint) = joint else {
        // With one call to go by, only a list's brackets tell a section from a wrapper.
        let is_list = before.trim_end().ends_with('[') && after.trim_start().starts_with(']');
        return vec![if is_list {
            split(before.len(), 0, ", ")
        } else {
            split(0, after.len(), "")
        }];
    };
    let shown = if is_object(core) { OBJECT } else { core };
    let text = [before, shown, joint, shown, after].concat();
    let start = before.len() + shown.len();
    let joint = Joint {
        text: &text,
        span: start..start + joint.len(),
        before_first: before,
        after_second: after,
    };
    let readings = joint.splits(markup).into_iter().map(|parts| {
        // Whitespace at the seam goes between the calls.
        let (close, open) = (
            parts.closer.trim_end().len(),
            parts.opener.trim_start().len(),
        );
        let between = &text[joint.span.start + close..joint.span.end - open];
        split(before.len() - open, close, between)
    });
    readings.collect()
}

/// The part of a call from its first hole to its last, or the whole JSON object that holds them.
fn core(call: &str) -> Option<Range<usize>> {
    let holes = [
        "{name}",
        "{arguments}",
        "{nine_char_id}",
        "{index}",
        "{number}",
    ];
    let start = holes.iter().filter_map(|hole| call.find(hole)).min()?;
    let end = holes
        .iter()
        .filter_map(|hole| Some(call.rfind(hole)? + hole.len()))
        .max()?;
    let mut openers = call[..start]
        .match_indices('{')
        .map(|(at, _)| at)
        .filter(|&at| is_object(&call[at..]));
    let object = openers.find_map(|open| {
        let mut depth = 0;
        let (len, _) = call[open..].match_indices(['{', '}']).find(|(_, brace)| {
            depth += if *brace == "{" { 1 } else { -1 };
            depth == 0
        })?;
        Some(open..open + len + 1).filter(|object| object.end >= end)
    });
    Some(object.unwrap_or(start..end))
}

fn is_object(text: &str) -> bool {
    text.strip_prefix('{')
        .is_some_and(|members| members.trim_start().starts_with(['"', '\'']))
}

/// The likeliest way to part the pattern of a whole call into its `wrapper` and `call` patterns.
pub(in crate::detect) fn wrapping(markup: &Markup, call: &str) -> Option<(String, String)> {
    wrappings(markup, call, call).into_iter().next()
}

/// All such ways. `sample` is a text that holds one call.
fn wrappings(markup: &Markup, call: &str, sample: &str) -> Vec<(String, String)> {
    let Some(core) = core(call) else {
        return Vec::new();
    };
    let part = |inside: Range<usize>| {
        let trimmed = call[inside.clone()].trim();
        let start = inside.end - call[inside].trim_start().len();
        (
            [&call[..start], "{call}", &call[start + trimmed.len()..]].concat(),
            trimmed.to_owned(),
        )
    };
    if is_object(&call[core.clone()]) {
        return vec![part(core)];
    }
    let atoms = markup.atoms(call);
    // A marker that comes again inside the call is only a piece of each tag.
    let opener = atoms.first().filter(|first| {
        first.kind == AtomKind::Marker
            && first.end() <= core.start
            && sample.matches(first.text).count() == 1
    });
    let closer = atoms
        .last()
        .filter(|last| last.kind == AtomKind::Marker && last.start >= core.end);
    let by_marker =
        opener.map(|opener| part(opener.end()..closer.map_or(call.len(), |closer| closer.start)));
    let by_words = (!call[..core.start].trim().is_empty()).then(|| part(core.clone()));
    let whole = Some(part(0..call.len()));
    let in_order = if atoms[0].kind == AtomKind::Word {
        [by_marker, by_words, whole]
    } else {
        [by_marker, whole, by_words]
    };
    in_order.into_iter().flatten().collect()
}
