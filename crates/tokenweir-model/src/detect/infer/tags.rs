//! Arguments that are a run of tags, such as `<arg city>Oslo</arg>`.
//!
//! Two strings in one call show the tag. Then a number, an awkward string and a list each show how they differ from it.

use tokenweir_core::spec::CallSpec;

use super::arguments::{ArgumentsReading, Texts};
use crate::detect::joint::Joint;
use crate::detect::markup::{Atom, AtomKind, Markup};
use crate::detect::probes::{AWKWARD, KEYS, LIST_KEY, NUMBER, NUMBER_KEY, Probe, VALUES};

/// The patterns on either side of a value.
struct ValueTag {
    open: String,
    close: String,
}

impl ValueTag {
    /// From the text on either side of the value of `key`.
    fn around(key: &str, open: &str, close: &str) -> Self {
        Self {
            open: open.replace(key, "{key}"),
            close: close.replace(key, "{key}"),
        }
    }

    fn before_key(&self) -> &str {
        self.open.split("{key}").next().unwrap_or_default()
    }

    fn key_to_value(&self) -> &str {
        self.open.split_once("{key}").map_or("", |(_, rest)| rest)
    }
}

/// What stands between two arguments is the first one's closer and the second one's opener.
pub(super) fn readings(markup: &Markup, texts: Texts) -> Option<Vec<ArgumentsReading>> {
    let call = texts(Probe::TwoArguments)?;
    let (before, rest) = call.split_once(KEYS[0])?;
    let (key_to_value, rest) = rest.split_once(VALUES[0])?;
    let between = rest.split_once(KEYS[1])?.0;
    let start = call.len() - rest.len();
    // A closer may repeat its key.
    let after = call.rsplit_once(VALUES[1])?.1.replace(KEYS[1], KEYS[0]);
    let joint = Joint {
        text: call,
        span: start..start + between.len(),
        before_first: before,
        after_second: &after,
    };
    let readings = joint.splits(markup).into_iter().map(|split| {
        let open = [split.opener, KEYS[0], key_to_value].concat();
        let mut keys = keys(
            markup,
            texts,
            &ValueTag::around(KEYS[0], &open, split.closer),
        );
        if !split.separator.trim().is_empty() {
            // A format has no key for what parts two arguments, but it can be read as part of the second.
            let later = [split.separator.trim_start(), keys.argument.or("")].concat();
            keys.argument.add(later);
        }
        let written = [&open, VALUES[0], split.closer].concat();
        ArgumentsReading { keys, written }
    });
    Some(readings.collect())
}

/// The keys of a format file for arguments whose plain strings have this tag.
fn keys(markup: &Markup, texts: Texts, string: &ValueTag) -> CallSpec {
    // Of a number's tag, the two outer ends are not known: `open` and `close` have all the rest of its call.
    let number = texts(Probe::Number)
        .and_then(|call| call.split_once(&NUMBER.to_string()))
        .map(|(open, close)| ValueTag::around(NUMBER_KEY, open, close));
    let quoted = number
        .as_ref()
        .and_then(|number| quote_of_all_strings(string, number));
    let (tag, quote) = match quoted {
        Some((tag, quote)) => (tag, Some(quote)),
        None => {
            let typed = number.and_then(|number| with_stated_type(markup, string, &number));
            let tag = ValueTag {
                open: typed.unwrap_or_else(|| string.open.clone()),
                close: string.close.clone(),
            };
            let awkward = texts(Probe::Awkward);
            (
                tag,
                awkward.and_then(|call| quote_of_awkward_string(call, string)),
            )
        }
    };
    let item_key = texts(Probe::Nested).and_then(|call| nested_item_key(call, string));
    CallSpec {
        argument: format!("{}{{value}}{}", tag.open, tag.close).into(),
        quote: quote.into_iter().collect(),
        nested_item_key: item_key.map(str::to_owned),
        ..CallSpec::default()
    }
}

/// If a string's tag is a number's with more on both sides of the value: the tag that they share, and that quote.
fn quote_of_all_strings(string: &ValueTag, number: &ValueTag) -> Option<(ValueTag, String)> {
    let quote_open = string.key_to_value().strip_prefix(number.key_to_value())?;
    let mut places = string.close.char_indices().map(|(at, _)| at);
    let shared_from = places.find(|&at| number.close.starts_with(&string.close[at..]))?;
    let (quote_close, close) = string.close.split_at(shared_from);
    if quote_open.trim().is_empty() || quote_close.is_empty() {
        return None;
    }
    let shared = ValueTag {
        open: [string.before_key(), "{key}", number.key_to_value()].concat(),
        close: close.to_owned(),
    };
    Some((shared, format!("{quote_open}{{text}}{quote_close}")))
}

/// A string's opener, with a hole for each word that is another in a number's: `type="string"`, `type="number"`.
fn with_stated_type(markup: &Markup, string: &ValueTag, number: &ValueTag) -> Option<String> {
    let (for_string, for_number) = (markup.words(&string.open), markup.words(&number.open));
    // Both end at the value, so they are lined up from there.
    let for_number = &for_number[for_number.len().checked_sub(for_string.len())?..];
    let states_type = |own: &Atom, other: &Atom| {
        let are_words = own.kind == AtomKind::Word && other.kind == AtomKind::Word;
        are_words && own.text != other.text && own.start > 0
    };
    let pairs = for_string.iter().zip(for_number);
    let pieces = pairs.map(|(own, other)| match own.text {
        text if !states_type(own, other) => text,
        "true" => "{is_string}",
        _ => "{type}",
    });
    Some(pieces.collect())
}

/// The markers that an awkward string has around it and a plain one has not, such as CDATA's.
fn quote_of_awkward_string(call: &str, plain: &ValueTag) -> Option<String> {
    let (before, after) = call.split_once(AWKWARD)?;
    let (_, open) = before.rsplit_once(&[KEYS[0], plain.key_to_value()].concat())?;
    let (close, _) = after.split_once(&plain.close.replace("{key}", KEYS[0]))?;
    let is_quoted = !open.trim().is_empty() && !close.trim().is_empty();
    is_quoted.then(|| format!("{open}{{text}}{close}"))
}

/// The key under which a list's entries are written, if they are tags too: `item` in `<list><item>`.
fn nested_item_key<'a>(call: &'a str, tag: &ValueTag) -> Option<&'a str> {
    let (_, entries) = call.split_once(&[LIST_KEY, tag.key_to_value()].concat())?;
    let from_key = entries
        .trim_start()
        .strip_prefix(tag.before_key().trim_start())?;
    let (key, _) = from_key.split_once(tag.key_to_value().trim_end())?;
    Some(key).filter(|key| !key.is_empty())
}
