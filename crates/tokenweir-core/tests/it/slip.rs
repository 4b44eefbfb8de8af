//! Law L8: makes one slip in calls that a format has written, and judges what the decoder reads. The fuzzers use it too.

use serde_json::{Value, json};
use tokenweir_core::{Call, Finish, Format, Output, Status};

use crate::pieces::{specials, tokenize};
use crate::trace::{Chunks, run, with_tools};

/// The formats that write their calls with no marker, so that no content can come before them.
pub(crate) const WRITE_BARE_CALLS: [&str; 3] = ["llama3_json", "pythonic", "xlam"];

const SIGNS: [&str; 13] = [
    "<", ">", "{", "}", "[", "]", "(", ")", ":", ",", "=", "\"", "'",
];

/// These stand around each string while it is written, to tell the values from the syntax afterwards.
const VALUE_EDGES: [char; 2] = ['\u{e000}', '\u{e001}'];

const STRINGS: [&str; 14] = [
    "a.txt",
    "São Paulo",
    "ls -l > out",
    "/tmp/x",
    "true story",
    "007",
    "",
    "a, b: c",
    "x = f(1)",
    "<b>hi</b>",
    "say \"hi\"",
    "it's",
    "one\n  two",
    "{\"a\": [1]}",
];

/// Picks a number below the one that it is given.
pub(crate) type Pick<'p> = &'p mut dyn FnMut(usize) -> usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SlipOutcome {
    /// The calls that were meant.
    Mended,
    /// Fewer, and one that a client cannot run.
    Flagged,
    /// Fewer.
    Lost,
    /// The slip made well-formed text with another meaning, which no reader could know.
    WellFormed,
    /// A call that a client could run, and that was not meant.
    Wrong,
}

/// Makes a slip, and gives its outcome with an account of it.
pub(crate) fn try_a_slip(format: &Format, pick: Pick) -> (SlipOutcome, String) {
    let mut meant = Output::default();
    meant.calls = (0..=pick(3) / 2).map(|_| call(pick)).collect();
    let mut units = units(&format.write(&meant));
    let calls = &format.spec().calls[0];
    if !calls.argument.is_empty() {
        spare_json_in_tags(&mut units);
    }
    let text = with_slip(&units, pick);

    // Half of the time, the format's tags are special tokens.
    let specials = if pick(2) == 0 {
        Vec::new()
    } else {
        specials(format, u64::MAX)
    };
    let trace = |size| {
        let tokens = tokenize(text.as_bytes(), &specials, &[size]);
        run(
            format,
            &with_tools(),
            "",
            Chunks::Tokens(&tokens),
            Finish::Stop,
        )
        .0
    };
    let whole = trace(usize::MAX);
    assert_eq!(trace(1 + pick(4)), whole, "L1 for {format:?} on {text:?}");

    let (read, meant_calls) = (runnable(&whole.output), runnable(&meant));
    let outcome = if read == meant_calls {
        SlipOutcome::Mended
    } else if read.len() < meant_calls.len() && read.iter().all(|call| meant_calls.contains(call))
        || read.is_empty()
    {
        if whole.output.calls.len() > read.len() {
            SlipOutcome::Flagged
        } else {
            SlipOutcome::Lost
        }
    } else if bare_bones(&format.write(&whole.output)) == bare_bones(&text) {
        SlipOutcome::WellFormed
    } else {
        SlipOutcome::Wrong
    };
    (
        outcome,
        format!(
            "{} with {} special tokens: {text:?} gave {:?} {:?}",
            format.name(),
            specials.len(),
            whole.output.calls,
            whole.output.content
        ),
    )
}

fn call(pick: Pick) -> Call {
    let [open, close] = VALUE_EDGES;
    let choice = pick(6);
    let mut string = || format!("{open}{}{close}", STRINGS[pick(STRINGS.len())]);
    let (name, arguments) = match choice {
        0 => ("ping", json!({})),
        1 => (
            "trip.book-2",
            json!({"seats": 2, "window": true, "stops": [string(), string()]}),
        ),
        2 => (
            "trip.book-2",
            json!({"stay": {"name": string(), "floors": [1, 2]}, "price": -2.5}),
        ),
        _ => ("save", json!({"path": string(), "text": string()})),
    };
    Call::new(name, spaced(&arguments))
}

/// JSON as chat templates write it.
fn spaced(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(key, value)| format!("\"{key}\": {}", spaced(value)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spaced)).join(", ")),
        _ => value.to_string(),
    }
}

/// The calls that a client would run, whatever their status: those to an offered tool whose arguments are an object.
fn runnable(output: &Output) -> Vec<(&str, Value)> {
    let tools = with_tools().tools;
    let offered = output
        .calls
        .iter()
        .filter(|call| tools.iter().any(|tool| tool.name == call.name));
    let parsed = offered.filter_map(|call| {
        let arguments: Value =
            serde_json::from_str(&call.arguments.replace(VALUE_EDGES, "")).ok()?;
        assert!(
            call.status == Status::Complete || !arguments.is_object(),
            "R9: {call:?} could be run"
        );
        Some((call.name.as_str(), arguments))
    });
    parsed.collect()
}

/// A text less what a model is free to write either way.
fn bare_bones(text: &str) -> String {
    let unquoted = text.replace("<![CDATA[", "").replace("]]>", "");
    let typeless = [
        "true", "false", "string", "number", "boolean", "array", "object",
    ]
    .iter()
    .fold(unquoted, |text, word| {
        text.replace(&format!("=\"{word}\""), "")
    });
    typeless.replace(|c: char| c.is_whitespace() || c == '\\', "")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum UnitKind {
    Marker,
    /// The word that begins a tag with attributes, as `function` does in `<function=save>`.
    TagWord,
    Sign,
    /// A name, a key, a value or whitespace.
    Other,
}

/// Cuts written calls up by their looks alone, so that the decoder has no say in it.
fn units(mut text: &str) -> Vec<(UnitKind, String)> {
    let mut units: Vec<(UnitKind, String)> = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text
            .find(|c: char| !c.is_alphanumeric())
            .unwrap_or(text.len());
        let (kind, len) = match marker_len(text) {
            _ if first == VALUE_EDGES[0] => (
                UnitKind::Other,
                text.find(VALUE_EDGES[1]).unwrap() + first.len_utf8(),
            ),
            Some(len) => (UnitKind::Marker, len),
            None if SIGNS.iter().any(|sign| text.starts_with(sign)) => (UnitKind::Sign, 1),
            None if word > 3 && units.last().is_some_and(|last| last.1 == "<") => {
                (UnitKind::TagWord, word)
            }
            None => (UnitKind::Other, word.max(first.len_utf8())),
        };
        units.push((kind, text[..len].replace(VALUE_EDGES, "")));
        text = &text[len..];
    }
    units
}

/// The JSON inside a tag is a value, and no part of the call's syntax.
fn spare_json_in_tags(units: &mut [(UnitKind, String)]) {
    let mut depth = 0_usize;
    for (kind, text) in units.iter_mut().filter(|unit| unit.0 == UnitKind::Sign) {
        depth += usize::from(matches!(text.as_str(), "{" | "["));
        if depth > 0 {
            *kind = UnitKind::Other;
        }
        depth = depth.saturating_sub(usize::from(matches!(text.as_str(), "}" | "]")));
    }
}

fn marker_len(text: &str) -> Option<usize> {
    if let Some(token) = ["]<]minimax[>[", "<![CDATA["]
        .into_iter()
        .find(|token| text.starts_with(token))
    {
        return Some(token.len());
    }
    let (inside, is_marker): (_, fn(char) -> bool) = match text.split_at_checked(1)? {
        ("<", rest) => (rest.split_once('>')?.0, |c| {
            !c.is_whitespace() && !"<=".contains(c)
        }),
        ("[", rest) => (rest.split_once(']')?.0, |c| {
            c.is_ascii_uppercase() || c == '_'
        }),
        _ => return None,
    };
    (!inside.is_empty() && inside.chars().all(is_marker)).then_some(inside.len() + 2)
}

/// The text with one marker or sign left out, doubled, misspelled, stray, or replaced by another marker.
fn with_slip(units: &[(UnitKind, String)], pick: Pick) -> String {
    let of_kind = |wanted: fn(UnitKind) -> bool| {
        Vec::from_iter((0..units.len()).filter(|&at| wanted(units[at].0)))
    };
    let (sites, markers) = (
        of_kind(|kind| kind != UnitKind::Other),
        of_kind(|kind| kind == UnitKind::Marker),
    );
    let site = sites[pick(sites.len())];
    let (kind, unit) = &units[site];
    let marker = markers
        .get(pick(markers.len().max(1)))
        .map_or("", |&at| &units[at].1);
    let slipped = match (kind, pick(7)) {
        (UnitKind::TagWord, _) | (UnitKind::Marker, 5 | 6) => misspelled(unit, pick),
        (_, 0 | 5) => String::new(),
        (_, 1) => unit.repeat(2),
        (_, 2) => marker.to_owned(),
        (_, 3) => format!("{marker}{unit}"),
        _ => format!("{}{unit}", SIGNS[pick(SIGNS.len())]),
    };
    let texts = units
        .iter()
        .enumerate()
        .map(|(at, unit)| if at == site { &slipped } else { &unit.1 });
    texts.map(String::as_str).collect()
}

fn misspelled(marker: &str, pick: Pick) -> String {
    let mut characters = Vec::from_iter(marker.chars());
    let inner = 1 + pick(characters.len() - 2);
    match pick(4) {
        0 => drop(characters.remove(pick(characters.len()))),
        1 => characters.insert(inner, 's'),
        2 => characters[inner] = 'x',
        _ => characters.swap(inner, inner - 1),
    }
    String::from_iter(characters)
}
