//! How a call's arguments are written: in brackets, in a syntax that the decoder knows, or as a run of tags.

use crate::detect::draft::Calls;
use crate::detect::markup::{Kind, Markup, between};
use crate::detect::probes::{AWKWARD, KEYS, LIST_KEY, NUMBER, NUMBER_KEY, Probe, VALUES};

/// The calls of each sample, with nothing around them.
pub(super) type Texts<'a> = &'a dyn Fn(Probe) -> Option<&'a str>;

/// One reading of the arguments.
pub(super) struct Arguments {
    /// The keys that describe them.
    pub(super) keys: Calls,
    /// The text that they make in a call with one argument.
    pub(super) written: String,
}

pub(super) fn readings(markup: &Markup, texts: Texts) -> Vec<Arguments> {
    let in_brackets = texts(Probe::OneCall).and_then(in_brackets);
    in_brackets
        .into_iter()
        .chain(in_tags(markup, texts).unwrap_or_default())
        .collect()
}

/// JSON, a Python literal or call, or JSON's structure with bare keys and strings between markers.
fn in_brackets(call: &str) -> Option<Arguments> {
    let (key, value) = (call.find(KEYS[0])?, call.find(VALUES[0])?);
    let (before, after) = (&call[..key], &call[value + VALUES[0].len()..]);
    let joint = call.get(key + KEYS[0].len()..value)?;
    let opened = before.trim_end_matches(['"', '\'', '\\']).trim_end();
    let (key_quote, bracket) = (
        before[opened.len()..].trim_start(),
        opened.chars().next_back()?,
    );
    let end = after.find(if bracket == '(' { ')' } else { '}' })?;
    let mut span = opened.len() - bracket.len_utf8()..call.len() - after.len() + end + 1;
    let sign = joint.trim_matches(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    let mut keys = Calls::default();
    match (bracket, key_quote, sign) {
        ('{', "\"", ":") => {}
        // Arguments in a JSON string, which the decoder unwraps.
        ('{', "\\\"", ":") if call[..span.start].ends_with('"') => {
            span = span.start - 1..span.end + 1
        }
        ('{', "'", ":") | ('(', "", "=") => keys.syntax = "python".into(),
        ('{', "", _) => {
            keys.syntax = "bare_keys".into();
            keys.quote = format!(
                "{}{{text}}{}",
                joint.strip_prefix(':')?.trim(),
                after[..end].trim()
            )
            .into();
        }
        _ => return None,
    }
    Some(Arguments {
        keys,
        written: call.get(span)?.to_owned(),
    })
}

/// What stands between two arguments is the first one's closer and the second one's opener.
fn in_tags(markup: &Markup, texts: Texts) -> Option<Vec<Arguments>> {
    let two = texts(Probe::TwoArguments)?;
    let (before, to_value) = (
        two.split_once(KEYS[0])?.0,
        between(two, KEYS[0], VALUES[0])?,
    );
    let (joint, after) = (
        between(two, VALUES[0], KEYS[1])?,
        two.rsplit_once(VALUES[1])?.1,
    );
    let start = two.find(VALUES[0])? + VALUES[0].len();
    let splits = markup
        .splits(
            two,
            start..start + joint.len(),
            before,
            &after.replace(KEYS[1], KEYS[0]),
        )
        .into_iter();
    let readings = splits.map(|separator| {
        let (open, close) = (
            [&joint[separator.end..], KEYS[0], to_value].concat(),
            &joint[..separator.start],
        );
        let written = [&open, VALUES[0], close].concat();
        let mut keys = tag_keys(
            markup,
            texts,
            &open.replace(KEYS[0], "{key}"),
            &close.replace(KEYS[0], "{key}"),
        );
        if !joint[separator.clone()].trim().is_empty() {
            // The language has no key for what parts two arguments, but it can be read as part of the second.
            let later = [joint[separator].trim_start(), &keys.argument[0]].concat();
            keys.argument.add(later);
        }
        Arguments { keys, written }
    });
    Some(readings.collect())
}

/// The keys for tags that are `open` and `close` around a plain string.
fn tag_keys(markup: &Markup, texts: Texts, open: &str, close: &str) -> Calls {
    let lead = open.split("{key}").next().unwrap_or_default();
    let for_string = open.split_once("{key}").map_or("", |(_, rest)| rest);
    let number = NUMBER.to_string();
    let mut keys = Calls::default();
    let (mut open, mut close) = (open.to_owned(), close);

    if let Some((before, after)) = texts(Probe::Number).and_then(|call| call.split_once(&number)) {
        let before = before.replace(NUMBER_KEY, "{key}");
        let for_number = before.split_once("{key}").map_or("", |(_, rest)| rest);
        let after = after.replace(NUMBER_KEY, "{key}");
        let unquoted = close
            .char_indices()
            .map(|(at, _)| at)
            .find(|&at| after.starts_with(&close[at..]));
        match for_string.strip_prefix(for_number).zip(unquoted) {
            Some((quote, end)) if !quote.trim().is_empty() && end > 0 => {
                keys.quote = format!("{quote}{{text}}{}", &close[..end]).into();
                (open, close) = ([lead, "{key}", for_number].concat(), &close[end..]);
            }
            _ => open = with_stated_type(markup, &open, &before),
        }
    }
    if keys.quote.is_empty() {
        keys.quote = texts(Probe::Awkward)
            .and_then(|call| quote(call, for_string, close))
            .into_iter()
            .collect();
    }
    keys.item = texts(Probe::Nested)
        .and_then(|call| item(call, lead, for_string))
        .into_iter()
        .collect();
    keys.argument = format!("{open}{{value}}{close}").into();
    keys
}

/// A string's opener, with a hole for each word that is another in the text before a number.
fn with_stated_type(markup: &Markup, open: &str, before_number: &str) -> String {
    let (for_string, for_number) = (markup.words(open), markup.words(before_number));
    let aligned = for_number
        .len()
        .checked_sub(for_string.len())
        .map(|extra| &for_number[extra..]);
    let Some(for_number) = aligned else {
        return open.to_owned();
    };
    let pieces =
        for_string
            .iter()
            .zip(for_number)
            .enumerate()
            .map(|(place, (own, other))| match own.text {
                _ if own.text == other.text
                    || own.kind != Kind::Word
                    || other.kind != Kind::Word
                    || place == 0 =>
                {
                    own.text
                }
                "true" => "{is_string}",
                _ => "{type}",
            });
    pieces.collect()
}

/// The markers that an awkward string has around it and a plain one has not, such as CDATA's.
fn quote(call: &str, to_value: &str, close: &str) -> Option<String> {
    let (before, after) = call.split_once(AWKWARD)?;
    let open = before.rsplit_once(&[KEYS[0], to_value].concat())?.1;
    let close = after.split_once(&close.replace("{key}", KEYS[0]))?.0;
    (!open.trim().is_empty() && !close.trim().is_empty()).then(|| format!("{open}{{text}}{close}"))
}

/// The key under which a list's entries are written, if they are tags too.
fn item<'a>(call: &'a str, lead: &str, to_value: &str) -> Option<&'a str> {
    let entries = call.split_once(&[LIST_KEY, to_value].concat())?.1;
    Some(
        entries
            .trim_start()
            .strip_prefix(lead.trim_start())?
            .split_once(to_value.trim_end())?
            .0,
    )
}
