//! Typed values out of a JSON object.
//!
//! Strings are moved out, not copied. Null is absent. An error gathers the path
//! of its field on the way up, so a good request pays nothing for it.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};
use tokenweir_types::Effort;

use crate::{ApiError, Result};

/// The fields of an object that have not been taken yet.
#[derive(Debug, Default)]
pub(crate) struct Fields(pub(crate) Map<String, Value>);

impl Fields {
    pub(crate) fn peek(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// Takes a field and reads it further.
    pub(crate) fn with<J: FromJson, T>(
        &mut self,
        name: &str,
        read: impl FnOnce(J) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.0.get_mut(name).filter(|value| !value.is_null()) else {
            return Ok(None);
        };
        J::from_json(value.take())
            .and_then(read)
            .map(Some)
            .map_err(|error| error.in_field(name))
    }

    /// Takes a field that must be there, and reads it further.
    pub(crate) fn need_with<J: FromJson, T>(
        &mut self,
        name: &str,
        read: impl FnOnce(J) -> Result<T>,
    ) -> Result<T> {
        self.with(name, read)?
            .ok_or_else(|| ApiError::invalid("this field is required").in_field(name))
    }

    pub(crate) fn take<T: FromJson>(&mut self, name: &str) -> Result<Option<T>> {
        self.with(name, Ok)
    }

    pub(crate) fn need<T: FromJson>(&mut self, name: &str) -> Result<T> {
        self.need_with(name, Ok)
    }

    /// A boolean that is false unless given.
    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// Reads each entry of a list, which is empty unless given.
    pub(crate) fn each<J: FromJson, T>(
        &mut self,
        name: &str,
        read: impl FnMut(J) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .with(name, |value| list(value, read))?
            .unwrap_or_default())
    }

    pub(crate) fn number(&mut self, name: &str, range: RangeInclusive<f32>) -> Result<Option<f32>> {
        self.with(name, |number| within(number, range))
    }

    /// A count for which -1 is no limit, as in vLLM and llama.cpp.
    pub(crate) fn limit(&mut self, name: &str) -> Result<Option<u32>> {
        self.with(name, |limit: Value| {
            if limit == -1 {
                Ok(u32::MAX)
            } else {
                u32::from_json(limit)
            }
        })
    }

    /// Whether a field is there, and is not an empty list or string, which clients send for none.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.peek(name).is_some_and(|value| {
            value != "" && value.as_array().is_none_or(|entries| !entries.is_empty())
        })
    }
}

/// Reads each entry of a list.
pub(crate) fn list<J: FromJson, T>(
    value: Value,
    mut read: impl FnMut(J) -> Result<T>,
) -> Result<Vec<T>> {
    let Value::Array(entries) = value else {
        return Err(expected("a list", &value));
    };
    let read_entry = |(index, entry)| {
        J::from_json(entry)
            .and_then(&mut read)
            .map_err(|error| error.at_index(index))
    };
    entries.into_iter().enumerate().map(read_entry).collect()
}

pub(super) fn within<T: PartialOrd + Display>(number: T, range: RangeInclusive<T>) -> Result<T> {
    if range.contains(&number) {
        return Ok(number);
    }
    Err(ApiError::invalid(format!(
        "expected a number from {} to {}, got {number}",
        range.start(),
        range.end()
    )))
}

/// The error for a value of the wrong type. It never quotes a string, which could be long or private.
pub(crate) fn expected(wanted: &str, got: &Value) -> ApiError {
    let got: &dyn Display = match got {
        Value::String(_) => &"a string",
        Value::Array(_) => &"a list",
        Value::Object(_) => &"an object",
        scalar => scalar,
    };
    ApiError::invalid(format!("expected {wanted}, got {got}"))
}

/// The error for a keyword that is not among those `known`.
pub(crate) fn not_one_of(got: &str, known: &str) -> ApiError {
    ApiError::invalid(format!("`{got:.64}` is not supported; expected {known}"))
}

/// A type that a JSON value is read as.
pub(crate) trait FromJson: Sized {
    fn from_json(value: Value) -> Result<Self>;
}

impl FromJson for Value {
    fn from_json(value: Value) -> Result<Self> {
        Ok(value)
    }
}

impl FromJson for Fields {
    fn from_json(value: Value) -> Result<Self> {
        let Value::Object(fields) = value else {
            return Err(expected("an object", &value));
        };
        Ok(Self(fields))
    }
}

impl FromJson for String {
    fn from_json(value: Value) -> Result<Self> {
        let Value::String(text) = value else {
            return Err(expected("a string", &value));
        };
        Ok(text)
    }
}

impl FromJson for bool {
    fn from_json(value: Value) -> Result<Self> {
        value
            .as_bool()
            .ok_or_else(|| expected("true or false", &value))
    }
}

impl FromJson for f32 {
    fn from_json(value: Value) -> Result<Self> {
        value
            .as_f64()
            .map(|number| number as f32)
            .ok_or_else(|| expected("a number", &value))
    }
}

/// A count. One too large for the type saturates, since an output limit is lowered and never refused.
impl FromJson for u32 {
    fn from_json(value: Value) -> Result<Self> {
        let count = value
            .as_f64()
            .filter(|number| *number >= 0.0 && number.fract() == 0.0);
        count
            .map(|count| count as u32)
            .ok_or_else(|| expected("a whole number, 0 or more", &value))
    }
}

impl<T: FromJson> FromJson for Vec<T> {
    fn from_json(value: Value) -> Result<Self> {
        list(value, Ok)
    }
}

impl FromJson for Effort {
    fn from_json(value: Value) -> Result<Self> {
        let name = String::from_json(value)?;
        serde_json::from_value(name.as_str().into())
            .map_err(|_| not_one_of(&name, "none, minimal, low, medium, high, xhigh or max"))
    }
}
