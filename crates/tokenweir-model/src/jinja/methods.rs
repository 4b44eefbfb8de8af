//! Python's methods of strings, lists and dicts, where `pycompat` lacks them or takes fewer arguments.

use std::ops::Range;

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Tuple, ValueKind, from_args};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat;

use super::source::PERCENT_METHOD;
use super::{bind, invalid};

pub(super) fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let ours = match (value.as_str(), value.kind(), method) {
        (Some(text), ..) => string_method(text, method, args)?,
        (_, ValueKind::Seq | ValueKind::Iterable | ValueKind::Map, "copy") => Some(value.clone()),
        (_, ValueKind::Iterable, "count") => {
            Some(call(state, &value.try_iter()?.collect(), method, args)?)
        }
        (_, ValueKind::Seq | ValueKind::Iterable, "index") => {
            let (wanted,): (Value,) = from_args(args)?;
            let index = value.try_iter()?.position(|item| item == wanted);
            Some(
                index
                    .ok_or_else(|| invalid("the value is not in the list"))?
                    .into(),
            )
        }
        _ => None,
    };
    ours.map_or_else(
        || pycompat::unknown_method_callback(state, value, method, args),
        Ok,
    )
}

fn string_method(text: &str, method: &str, args: &[Value]) -> Result<Option<Value>, Error> {
    let only_argument = || from_args(args).map(|(argument,): (&str,)| argument);
    Ok(Some(match method {
        PERCENT_METHOD => percent(text, from_args::<(&Value,)>(args)?.0)?.into(),
        "split" | "rsplit" => split(text, method == "rsplit", args)?,
        "partition" | "rpartition" => partition(text, only_argument()?, method == "rpartition"),
        "removeprefix" => text.strip_prefix(only_argument()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(only_argument()?).unwrap_or(text).into(),
        "find" | "rfind" => {
            find(text, method == "rfind", args)?.map_or(Value::from(-1), Value::from)
        }
        "index" | "rindex" => find(text, method == "rindex", args)?
            .ok_or_else(|| invalid("substring not found"))?
            .into(),
        "startswith" | "endswith" if args.len() > 1 => {
            let (affix, start, end): (&str, _, _) = from_args(args)?;
            let part = text.get(bounds(text, start, end));
            part.is_some_and(|part| {
                if method == "endswith" {
                    part.ends_with(affix)
                } else {
                    part.starts_with(affix)
                }
            })
            .into()
        }
        "strip" if args.is_empty() => text.trim_matches(is_space).into(),
        "lstrip" if args.is_empty() => text.trim_start_matches(is_space).into(),
        "rstrip" if args.is_empty() => text.trim_end_matches(is_space).into(),
        "title" => title(text).into(),
        "casefold" => text.to_lowercase().into(),
        "ljust" | "rjust" | "center" => {
            let (width, fill): (usize, Option<char>) = from_args(args)?;
            pad(method, text, width, fill.unwrap_or(' '))?.into()
        }
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let width = from_args::<(usize,)>(args)?.0.saturating_sub(sign.len());
            format!("{sign}{}", pad("rjust", digits, width, '0')?).into()
        }
        _ => return Ok(None),
    }))
}

/// Python also counts the four separator controls as whitespace.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

fn percent(pattern: &str, values: &Value) -> Result<String, Error> {
    let values = if values.is_tuple() {
        values.try_iter()?.collect()
    } else {
        vec![values.clone()]
    };
    format(FormatStyle::Printf, pattern, &values)
}

fn split(text: &str, from_end: bool, args: &[Value]) -> Result<Value, Error> {
    let [separator, max_splits] = bind(args, ["sep", "maxsplit"])?;
    let limit = max_splits
        .and_then(|max| max.as_usize())
        .map_or(usize::MAX, |max| max.saturating_add(1));
    let mut pieces: Vec<_> = match separator.as_ref().and_then(Value::as_str) {
        Some("") => return Err(invalid("empty separator")),
        Some(separator) if from_end => text.rsplitn(limit, separator).collect(),
        Some(separator) => text.splitn(limit, separator).collect(),
        None => words(text, from_end, limit),
    };
    if from_end {
        pieces.reverse();
    }
    Ok(pieces.into_iter().collect())
}

/// Up to `limit` words from one end, of which the last is all that is left.
fn words(mut text: &str, from_end: bool, limit: usize) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        text = if from_end {
            text.trim_end_matches(is_space)
        } else {
            text.trim_start_matches(is_space)
        };
        let cut = if from_end {
            text.rsplit_once(is_space).map(|(rest, word)| (word, rest))
        } else {
            text.split_once(is_space)
        };
        let Some((word, rest)) = cut.filter(|_| words.len() + 1 < limit) else {
            words.extend(Some(text).filter(|last| !last.is_empty()));
            return words;
        };
        words.push(word);
        text = rest;
    }
}

fn partition(text: &str, separator: &str, from_end: bool) -> Value {
    let parts = match if from_end {
        text.rsplit_once(separator)
    } else {
        text.split_once(separator)
    } {
        Some((before, after)) => [before, separator, after],
        None if from_end => ["", "", text],
        None => [text, "", ""],
    };
    Tuple::from(Vec::from(parts.map(Value::from))).into()
}

/// Where a substring is, in characters.
fn find(text: &str, from_end: bool, args: &[Value]) -> Result<Option<usize>, Error> {
    let (wanted, start, end): (&str, _, _) = from_args(args)?;
    let bounds = bounds(text, start, end);
    let found = text.get(bounds.clone()).and_then(|part| {
        if from_end {
            part.rfind(wanted)
        } else {
            part.find(wanted)
        }
    });
    Ok(found.map(|at| text[..bounds.start + at].chars().count()))
}

/// The bytes of Python's `text[start:end]`.
fn bounds(text: &str, start: Option<isize>, end: Option<isize>) -> Range<usize> {
    let offset = |index: isize| {
        let index = usize::try_from(index)
            .unwrap_or_else(|_| text.chars().count().saturating_add_signed(index));
        text.char_indices()
            .nth(index)
            .map_or(text.len(), |(offset, _)| offset)
    };
    start.map_or(0, offset)..end.map_or(text.len(), offset)
}

fn title(text: &str) -> String {
    let mut titled = String::new();
    let mut in_word = false;
    for c in text.chars() {
        if in_word {
            titled.extend(c.to_lowercase())
        } else {
            titled.extend(c.to_uppercase())
        }
        in_word = c.is_lowercase() || c.is_uppercase();
    }
    titled
}

/// `ljust`, `rjust` or `center`.
pub(super) fn pad(method: &str, text: &str, width: usize, fill: char) -> Result<String, Error> {
    if width > super::MAX_BYTES {
        return Err(invalid("the width is too large"));
    }
    let room = width.saturating_sub(text.chars().count());
    let before = match method {
        "ljust" => 0,
        "rjust" => room,
        _ => room / 2 + (room & width & 1),
    };
    let fill = |count| std::iter::repeat_n(fill, count);
    Ok(fill(before)
        .chain(text.chars())
        .chain(fill(room - before))
        .collect())
}
