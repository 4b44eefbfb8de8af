//! The value of most keys: one pattern, or a list of alternatives.

use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::de::{self, Deserializer, SeqAccess, value::SeqAccessDeserializer};
use serde::{Deserialize, Serialize};

/// All are read, and the first is the one written. Collecting or adding skips empty and repeated ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Patterns(Vec<String>);

impl Patterns {
    /// The pattern to write by.
    pub fn written(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    /// The pattern to write by, or `fallback` if the key is absent.
    pub fn or<'a>(&'a self, fallback: &'a str) -> &'a str {
        self.written().unwrap_or(fallback)
    }

    pub fn add(&mut self, pattern: impl Into<String>) {
        let pattern = pattern.into();
        if !pattern.is_empty() && !self.has(&pattern) {
            self.0.push(pattern);
        }
    }

    pub fn has(&self, pattern: &str) -> bool {
        self.0.iter().any(|own| own == pattern)
    }
}

impl From<String> for Patterns {
    fn from(pattern: String) -> Self {
        Self::from_iter([pattern])
    }
}

impl From<&str> for Patterns {
    fn from(pattern: &str) -> Self {
        Self::from_iter([pattern])
    }
}

impl<S: Into<String>> FromIterator<S> for Patterns {
    fn from_iter<I: IntoIterator<Item = S>>(patterns: I) -> Self {
        let mut all = Self::default();
        patterns.into_iter().for_each(|pattern| all.add(pattern));
        all
    }
}

impl<'a> IntoIterator for &'a Patterns {
    type Item = &'a String;
    type IntoIter = std::slice::Iter<'a, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl Deref for Patterns {
    type Target = Vec<String>;

    fn deref(&self) -> &Vec<String> {
        &self.0
    }
}

impl DerefMut for Patterns {
    fn deref_mut(&mut self) -> &mut Vec<String> {
        &mut self.0
    }
}

/// Written out, since an untagged enum would hide what was expected from the error.
impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMany).map(Self)
    }
}

struct OneOrMany;

impl<'de> de::Visitor<'de> for OneOrMany {
    type Value = Vec<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a list of strings")
    }

    fn visit_str<E>(self, text: &str) -> Result<Vec<String>, E> {
        Ok(vec![text.to_owned()])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<String>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}
