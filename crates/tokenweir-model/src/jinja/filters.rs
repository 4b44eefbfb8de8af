//! The filters and tests that minijinja lacks, or has otherwise than Jinja2.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

use super::methods::{is_space, pad};
use super::printing::to_str;
use super::{bind, invalid, json, margin};
use crate::control::Guard;

/// No template can spell it.
const JSON_DECODER: &str = "decode JSON";

pub(super) fn add_to(environment: &mut Environment) {
    minijinja_contrib::add_to_environment(environment);
    environment.add_filter("tojson", json::tojson);
    environment.add_filter("string", to_str);
    environment.add_filter("join", join);
    environment.add_filter("trim", trim);
    environment.add_filter("int", int);
    environment.add_filter("float", float);
    environment.add_filter("truncate", truncate);
    environment.add_filter("indent", indent);
    for name in ["d", "default"] {
        environment.add_filter(name, default);
    }
    environment.add_filter("wordcount", wordcount);
    environment.add_filter("center", |text: String, width: Option<usize>| {
        pad("center", &text, width.unwrap_or(80), ' ')
    });
    for name in ["e", "escape", "forceescape"] {
        environment.add_filter(name, escape);
    }
    // `tools | length` fails in transformers when there are none, but templates written for other servers have it.
    environment.add_filter("length", |value: &Value| match value.kind() {
        ValueKind::None | ValueKind::Undefined => Ok(0),
        kind => value
            .len()
            .ok_or_else(|| invalid(format!("a value of type {kind} has no length"))),
    });
    // Such templates use these too.
    for name in ["from_json", "fromjson"] {
        environment.add_filter(name, from_json);
    }
    // Only our own templates use this one.
    environment.add_filter("json_or_text", json_or_text);

    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_iterable);
    environment.add_test("callable", |value: &Value| value.kind() == ValueKind::Plain);
}

/// In Python, strings and dicts are sequences too, and `None` cannot be iterated.
fn is_iterable(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
}

fn join(items: &Value, args: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [separator, attribute] = bind(&args.into_values(), ["d", "attribute"])?;
    let separator = separator.unwrap_or_default().to_string();
    let mut text = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        let item = match &attribute {
            Some(path) => path
                .to_string()
                .split('.')
                .try_fold(item, |item, name| item.get_attr(name))?,
            None => item,
        };
        text.push_str(if index > 0 { &separator } else { "" });
        super::printing::write_str(&mut text, &item)?;
    }
    Ok(text)
}

fn trim(value: &Value, characters: Option<&str>) -> Value {
    let value = to_str(value);
    let text = value.as_str().unwrap_or_default();
    let trimmed =
        text.trim_matches(|c| characters.map_or(is_space(c), |characters| characters.contains(c)));
    if trimmed.len() == text.len() {
        value
    } else {
        trimmed.into()
    }
}

fn number(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some(text) => text.trim().parse().ok(),
        None if value.kind() == ValueKind::Bool => Some(value.is_true().into()),
        None => value.clone().try_into().ok(),
    }
}

/// What is no number gives the default, where minijinja fails.
fn int(value: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let [default, base] = bind(&args.into_values(), ["default", "base"])?;
    let base = base
        .and_then(|base| u32::try_from(base).ok())
        .filter(|base| (2..=36).contains(base))
        .unwrap_or(10);
    let exact = i128::from_str_radix(value.to_string().trim(), base).ok();
    let whole = exact.or_else(|| {
        number(value)
            .filter(|number| number.is_finite())
            .map(|number| number as i128)
    });
    Ok(whole.map(Value::from).or(default).unwrap_or(0.into()))
}

fn float(value: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let [default] = bind(&args.into_values(), ["default"])?;
    Ok(number(value)
        .map(Value::from)
        .or(default)
        .unwrap_or(0.0.into()))
}

fn truncate(text: &str, args: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [length, kill_words, end, leeway] = bind(
        &args.into_values(),
        ["length", "killwords", "end", "leeway"],
    )?;
    let size =
        |given: Option<Value>, default| given.and_then(|size| size.as_usize()).unwrap_or(default);
    let (length, end) = (size(length, 255), end.unwrap_or("...".into()).to_string());
    if text.chars().count() <= length.saturating_add(size(leeway, 5)) {
        return Ok(text.to_owned());
    }
    let kept: String = text
        .chars()
        .take(length.saturating_sub(end.chars().count()))
        .collect();
    let whole_words = kept
        .rsplit_once(' ')
        .filter(|_| !kill_words.unwrap_or_default().is_true());
    Ok(format!(
        "{}{end}",
        whole_words.map_or(kept.as_str(), |(words, _)| words)
    ))
}

fn default(value: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let args = args.into_values();
    let [fallback, if_false] = bind(&args, ["default_value", "boolean"])?;
    let is_missing =
        value.is_undefined() || if_false.unwrap_or_default().is_true() && !value.is_true();
    let is_none = || args.first().filter(|first| first.is_none()).cloned();
    Ok(if is_missing {
        fallback.or_else(is_none).unwrap_or("".into())
    } else {
        value.clone()
    })
}

fn indent(text: String, args: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [width, first, blank] = bind(&args.into_values(), ["width", "first", "blank"])?;
    let margin = margin(&width.unwrap_or(4.into()));
    let (first, blank) = (
        first.unwrap_or_default().is_true(),
        blank.unwrap_or_default().is_true(),
    );
    let text = text + "\n";
    let lines = text.lines().enumerate().map(|(index, line)| {
        let is_indented = if index == 0 {
            first
        } else {
            blank || !line.is_empty()
        };
        if is_indented {
            format!("{margin}{line}")
        } else {
            line.to_owned()
        }
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

fn wordcount(text: &str) -> usize {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .count()
}

fn escape(value: &Value) -> Value {
    if value.is_safe() {
        return value.clone();
    }
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&#34;"),
        ('\'', "&#39;"),
    ];
    let text = entities
        .into_iter()
        .fold(to_str(value).to_string(), |text, (c, entity)| {
            text.replace(c, entity)
        });
    Value::from_safe_string(text)
}

/// The variable through which `from_json` reaches the guard of one rendering.
pub(super) fn json_decoder(guard: Guard) -> (&'static str, Value) {
    let decode = move |text: &str| {
        guard
            .decode_json(text)
            .map_err(|error| invalid(format!("not JSON: {error}")))
    };
    (JSON_DECODER, Value::from_function(decode))
}

fn from_json(state: &mut State, text: Value) -> Result<Value, Error> {
    state
        .lookup(JSON_DECODER)
        .unwrap_or_default()
        .call(state, &[text])
}

/// What a text holds as JSON, or else the text. One with a number too long to keep its digits stays text too.
fn json_or_text(state: &mut State, text: Value) -> Value {
    let mut digit_runs = text
        .as_str()
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_digit());
    if digit_runs.any(|digits| digits.len() > u64::MAX.ilog10() as usize) {
        return text;
    }
    from_json(state, text.clone()).unwrap_or(text)
}
