//! transformers' `tojson`, which is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, Value};

use super::{bind, invalid, margin, printing};
use crate::control::BREAK;

/// Deeper than any request, and shallow enough for the stack.
const MAX_DEPTH: usize = 256;

pub(super) fn tojson(value: &Value, args: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] = bind(
        &args.into_values(),
        ["ensure_ascii", "indent", "separators", "sort_keys"],
    )?;
    let indent = indent.as_ref().map(margin);
    let (comma, colon) = match separators {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None => (
            if indent.is_some() { "," } else { ", " }.to_owned(),
            ": ".to_owned(),
        ),
    };
    let is_set = |flag: Option<Value>| flag.is_some_and(|flag| flag.is_true());
    let (ensure_ascii, sort_keys) = (is_set(ensure_ascii), is_set(sort_keys));
    let mut dumper = JsonDumper {
        out: String::new(),
        ensure_ascii,
        sort_keys,
        indent,
        comma,
        colon,
    };
    dumper.value(value, 0)?;
    Ok(dumper.out)
}

/// Parsed JSON as `tojson` writes it by default.
pub(crate) fn dumps(json: &Value) -> String {
    tojson(json, Rest(Vec::new())).expect("JSON that was parsed can be written")
}

struct JsonDumper {
    out: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl JsonDumper {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            _ if depth > MAX_DEPTH => {
                return Err(invalid(format!("JSON nests deeper than {MAX_DEPTH}")));
            }
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => self.list(value, depth)?,
            ValueKind::Map => self.object(value, depth)?,
            _ => self.out.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn list(&mut self, list: &Value, depth: usize) -> Result<(), Error> {
        self.bracketed(['[', ']'], list.try_iter()?, depth, |writer, item| {
            writer.value(&item, depth + 1)
        })
    }

    fn object(&mut self, object: &Value, depth: usize) -> Result<(), Error> {
        let mut members: Vec<_> = object
            .as_object()
            .and_then(|map| map.try_iter_pairs())
            .into_iter()
            .flatten()
            .collect();
        if self.sort_keys {
            members.sort_by(|a, b| a.0.cmp(&b.0));
        }
        self.bracketed(['{', '}'], members, depth, |writer, (key, value)| {
            match key.as_str() {
                Some(key) => writer.string(key),
                None => writer.string(&scalar(&key)?),
            }
            writer.out.push_str(&writer.colon);
            writer.value(&value, depth + 1)
        })
    }

    fn bracketed<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = T>,
        depth: usize,
        write_item: impl Fn(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.out.push(open);
        let mut is_empty = true;
        for item in items {
            if !is_empty {
                self.out.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            write_item(self, item)?;
            is_empty = false;
        }
        if !is_empty {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        let quoted = serde_json::to_string(text).expect("a string is JSON");
        if !self.ensure_ascii {
            return self.out.push_str(&quoted);
        }
        // A break has to reach the tokenizer as it is.
        for (index, piece) in quoted.split(BREAK).enumerate() {
            self.out.push_str(if index > 0 { BREAK } else { "" });
            for unit in piece.encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte @ ..0x7f) => self.out.push(byte.into()),
                    _ => write!(self.out, "\\u{unit:04x}").expect("a string takes any text"),
                }
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => Ok(printing::to_str(value)
            .to_string()
            .replace("inf", "Infinity")
            .replace("nan", "NaN")),
        kind => Err(invalid(format!(
            "a value of type {kind} cannot be written as JSON"
        ))),
    }
}
