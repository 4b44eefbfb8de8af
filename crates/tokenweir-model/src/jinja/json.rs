//! transformers' `tojson`, which is Python's `json.dumps`.

use std::borrow::Cow;
use std::io::Write;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, Value};

use super::dict::SmallDict;
use super::numbers::LongInteger;
use super::{bind, invalid, margin, printing};
use crate::control::BREAK;

/// Deeper than any request, and shallow enough for the stack.
const MAX_DEPTH: usize = 256;

/// The arguments of `json.dumps`.
#[derive(Debug, PartialEq)]
pub(super) struct JsonStyle {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: Cow<'static, str>,
    colon: Cow<'static, str>,
}

impl JsonStyle {
    fn read(args: &[Value]) -> Result<Self, Error> {
        let [ensure_ascii, indent, separators, sort_keys] =
            bind(args, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
        let (comma, colon) = match separators {
            Some(pair) => (
                pair.get_item_by_index(0)?.to_string().into(),
                pair.get_item_by_index(1)?.to_string().into(),
            ),
            None if indent.is_some() => (",".into(), ": ".into()),
            None => (", ".into(), ": ".into()),
        };
        let is_set = |flag: Option<Value>| flag.is_some_and(|flag| flag.is_true());
        Ok(Self {
            ensure_ascii: is_set(ensure_ascii),
            sort_keys: is_set(sort_keys),
            indent: indent.as_ref().map(margin),
            comma,
            colon,
        })
    }
}

pub(super) fn tojson(value: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let style = JsonStyle::read(&args.into_values())?;
    // An indented dump can be a hundred times as large as the JSON that a cache has weighed.
    let dict = value.downcast_object_ref::<SmallDict>();
    let dict = dict.filter(|_| style.indent.is_none());
    if let Some((first_style, json)) = dict.and_then(|dict| dict.first_dump.get()).map(|it| &**it)
        && *first_style == style
    {
        return Ok(json.clone());
    }
    let mut dumper = JsonDumper {
        out: Vec::with_capacity(128),
        style: &style,
    };
    dumper.value(value, 0)?;
    let json = Value::from(str::from_utf8(&dumper.out).expect("only text was written"));
    if let Some(dict) = dict {
        dict.first_dump
            .get_or_init(|| Box::new((style, json.clone())));
    }
    Ok(json)
}

/// Parsed JSON as `tojson` writes it by default.
pub(crate) fn dumps(json: &Value) -> String {
    let text = tojson(json, Rest(Vec::new()));
    let text = text.expect("JSON that was parsed can be written");
    text.to_string()
}

struct JsonDumper<'a> {
    out: Vec<u8>,
    style: &'a JsonStyle,
}

impl JsonDumper<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            _ if depth > MAX_DEPTH => {
                return Err(invalid(format!("JSON nests deeper than {MAX_DEPTH}")));
            }
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => self.list(value, depth)?,
            ValueKind::Map => self.object(value, depth)?,
            _ => self.push(&scalar(value)?),
        }
        Ok(())
    }

    fn list(&mut self, list: &Value, depth: usize) -> Result<(), Error> {
        self.bracketed(["[", "]"], list.try_iter()?, depth, |writer, item| {
            writer.value(&item, depth + 1)
        })
    }

    fn object(&mut self, object: &Value, depth: usize) -> Result<(), Error> {
        let mut members: Cow<[_]> = match object.downcast_object_ref::<SmallDict>() {
            Some(dict) => Cow::Borrowed(&dict.members),
            None => {
                let pairs = object.as_object().and_then(|map| map.try_iter_pairs());
                pairs.into_iter().flatten().collect()
            }
        };
        if self.style.sort_keys {
            members.to_mut().sort_by(|a, b| a.0.cmp(&b.0));
        }
        self.bracketed(["{", "}"], &*members, depth, |writer, (key, value)| {
            match key.as_str() {
                Some(key) => writer.string(key),
                None => writer.string(&scalar(key)?),
            }
            writer.push(&writer.style.colon);
            writer.value(value, depth + 1)
        })
    }

    fn bracketed<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = T>,
        depth: usize,
        write_item: impl Fn(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.push(open);
        let mut is_empty = true;
        for item in items {
            if !is_empty {
                self.push(&self.style.comma);
            }
            self.new_line(depth + 1);
            write_item(self, item)?;
            is_empty = false;
        }
        if !is_empty {
            self.new_line(depth);
        }
        self.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.style.indent {
            self.push("\n");
            (0..depth).for_each(|_| self.push(indent));
        }
    }

    fn string(&mut self, text: &str) {
        if !self.style.ensure_ascii {
            return serde_json::to_writer(&mut self.out, text).expect("a string is JSON");
        }
        let quoted = serde_json::to_string(text).expect("a string is JSON");
        // A break has to reach the tokenizer as it is.
        for (index, piece) in quoted.split(BREAK).enumerate() {
            self.push(if index > 0 { BREAK } else { "" });
            for unit in piece.encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte @ ..0x7f) => self.out.push(byte),
                    _ => write!(self.out, "\\u{unit:04x}").expect("a vector takes any bytes"),
                }
            }
        }
    }

    fn push(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => Ok(printing::to_str(value)
            .to_string()
            .replace("inf", "Infinity")
            .replace("nan", "NaN")),
        _ if value.downcast_object_ref::<LongInteger>().is_some() => Ok(value.to_string()),
        kind => Err(invalid(format!(
            "a value of type {kind} cannot be written as JSON"
        ))),
    }
}
