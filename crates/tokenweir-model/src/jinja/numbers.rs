//! Python's integers, which keep their digits where serde_json makes floats of them.

use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};
use regex::{Captures, Regex};
use serde_json::{Number, Value as Json};

static STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|[-0-9][-+.0-9eE]*"#).expect("the pattern is valid")
});

/// JSON in which each number is an index into a list of exact ones.
pub(crate) struct ExactJson {
    pub(crate) indexed: Json,
    numbers: Vec<Value>,
}

impl ExactJson {
    /// Reads `text` again, but only if `parsed`, which came from it, may have lost digits.
    pub(crate) fn if_rounded(parsed: &Json, text: &str) -> Option<Self> {
        if !has_huge_float(parsed) {
            return None;
        }
        let mut numbers = Vec::new();
        let indexed = STRING_OR_NUMBER.replace_all(text, |found: &Captures| {
            let literal = &found[0];
            if literal.starts_with('"') {
                return literal.to_owned();
            }
            numbers.push(read_number(literal));
            (numbers.len() - 1).to_string()
        });
        let indexed = serde_json::from_str(&indexed).ok()?;
        Some(Self { indexed, numbers })
    }

    pub(crate) fn number(&self, index: &Number) -> Value {
        let index = index.as_u64().expect("each number was made an index");
        self.numbers[index as usize].clone()
    }
}

fn has_huge_float(json: &Json) -> bool {
    match json {
        Json::Number(number) if number.is_f64() => number
            .as_f64()
            .is_some_and(|float| float.abs() >= i64::MAX as f64),
        Json::Array(items) => items.iter().any(has_huge_float),
        Json::Object(members) => members.values().any(has_huge_float),
        _ => false,
    }
}

fn read_number(literal: &str) -> Value {
    if literal.contains(['.', 'e', 'E']) {
        return literal.parse::<f64>().expect("it was read as JSON").into();
    }
    let short = literal.parse::<i64>().map(Value::from);
    short
        .or_else(|_| literal.parse::<i128>().map(Value::from))
        .unwrap_or_else(|_| Value::from_object(LongInteger(literal.to_owned())))
}

/// An integer past minijinja's 128 bits. It can be printed and written as JSON, but not computed with.
#[derive(Debug)]
pub(super) struct LongInteger(String);

impl Object for LongInteger {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
