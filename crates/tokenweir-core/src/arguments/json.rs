//! A JSON scanner that copies the model's own text, and mends the slips that have one reading.

use super::ArgumentDraft;
use super::brackets::Gap;
use super::strings::push_escaped;
use crate::{Mend, limits, work};

pub(super) const WORDS: [(&str, &str); 6] = [
    ("true", "true"),
    ("false", "false"),
    ("null", "null"),
    ("True", "true"),
    ("False", "false"),
    ("None", "null"),
];

#[derive(Debug, Default)]
pub(crate) struct Json {
    closers: Vec<u8>,
    expect: Expect,
    /// Whitespace, and perhaps a comma, that is written once it is known to lead somewhere.
    gap: String,
    /// The word or escape being read.
    token: String,
    /// The quote that ends the open string, and whether that is a key.
    string: (u8, bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Value,
    /// An array's next value, or its end.
    Entry,
    /// An object's next key, or its end.
    Key,
    Colon,
    Separator,
    Word,
    Text,
    Escape,
    Nothing,
}

impl Json {
    pub(crate) fn is_whole(&self) -> bool {
        self.expect == Expect::Nothing
    }

    pub(crate) fn in_string(&self) -> bool {
        matches!(self.expect, Expect::Text | Expect::Escape)
    }

    /// Whether text of [`plain_string_len`] would be copied as it is, and change nothing. A key is always read.
    pub(crate) fn in_plain_string(&self) -> bool {
        self.expect == Expect::Text && self.string == (b'"', false)
    }

    /// What it is waiting for, if that is no more of a string or word.
    #[inline]
    pub(super) fn gap(&self) -> Option<Gap> {
        match self.expect {
            Expect::Key => Some(Gap::Key),
            Expect::Separator => Some(Gap::Separator),
            Expect::Value | Expect::Entry => Some(Gap::Value {
                is_start_clear: matches!(self.gap.as_str(), "" | " " | "," | ", "),
            }),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn expects_key(&self) -> bool {
        self.expect == Expect::Key
    }

    #[inline]
    pub(super) fn expects_value(&self) -> bool {
        matches!(self.expect, Expect::Value | Expect::Entry)
    }

    /// Takes a key that needs no mend, with its quotes and its colon.
    #[inline]
    pub(super) fn push_key(&mut self, key: &str, out: &mut ArgumentDraft) {
        self.flush(out);
        out.text.push_str(key);
        self.expect = Expect::Value;
    }

    /// The brackets that would close all that is open, innermost first.
    pub(super) fn closers(&self) -> impl Iterator<Item = char> {
        self.closers.iter().rev().map(|&closer| char::from(closer))
    }

    pub(crate) fn depth(&self) -> usize {
        self.closers.len()
    }

    /// Reads `text` until it ends, the value does, or it cannot be JSON. Returns the bytes read, as `Err` in the last case.
    pub(crate) fn feed(&mut self, text: &str, out: &mut ArgumentDraft) -> Result<usize, usize> {
        let mut at = 0;
        while at < text.len() && !self.is_whole() {
            at += self.step(&text[at..], out).ok_or(at)?;
        }
        Ok(at)
    }

    /// Reads one character of `text`, or a run of a string. Returns the bytes read, or `None` if they cannot be JSON.
    pub(crate) fn step(&mut self, text: &str, out: &mut ArgumentDraft) -> Option<usize> {
        work::count(1);
        let byte = text.as_bytes()[0];
        match (self.expect, byte) {
            (Expect::Text, _) => return Some(self.text(text, out)),
            (Expect::Escape, _) => return Some(self.escape(byte, out)),
            (Expect::Word, _) => return self.word(byte, out),
            (_, b' ' | b'\t' | b'\n' | b'\r') => self.gap.push(byte.into()),
            (Expect::Key | Expect::Entry | Expect::Separator, _)
                if self.closers.last() == Some(&byte) =>
            {
                if let Some(comma) = self.gap.find(',') {
                    self.gap.remove(comma);
                    out.mend(Mend::TrailingComma);
                }
                self.write(byte, out);
                self.closers.pop();
                self.end_value();
            }
            (Expect::Separator, b',') => {
                self.gap.push(',');
                self.expect = if self.closers.last() == Some(&b'}') {
                    Expect::Key
                } else {
                    Expect::Entry
                };
            }
            (Expect::Colon, b':') => {
                self.write(byte, out);
                self.expect = Expect::Value;
            }
            (Expect::Key | Expect::Value | Expect::Entry, b'"' | b'\'') => {
                if byte == b'\'' {
                    out.mend(Mend::SingleQuotes);
                }
                self.write(b'"', out);
                self.string = (byte, self.expect == Expect::Key);
                self.expect = Expect::Text;
            }
            (Expect::Value | Expect::Entry, b'{' | b'[') if self.depth() < limits::DEPTH => {
                self.write(byte, out);
                let (closer, expect) = if byte == b'{' {
                    (b'}', Expect::Key)
                } else {
                    (b']', Expect::Entry)
                };
                self.closers.push(closer);
                self.expect = expect;
            }
            (Expect::Value | Expect::Entry, _) if self.word_goes_on(byte) => {
                self.token.push(byte.into());
                self.expect = Expect::Word;
            }
            _ => return None,
        }
        Some(1)
    }

    /// Ends the value where the model did, if that is after a whole one, by closing the open brackets.
    pub(crate) fn close(&mut self, out: &mut ArgumentDraft) -> bool {
        self.gap
            .truncate(self.gap.trim_end_matches(['\n', '\r']).len());
        if !self.end_word(out)
            || !(self.is_whole() || self.expect == Expect::Separator || self.gap.contains(','))
        {
            return false;
        }
        if !self.closers.is_empty() {
            out.mend(Mend::OpenBrackets);
        }
        out.text
            .extend(self.closers.drain(..).rev().map(char::from));
        self.expect = Expect::Nothing;
        true
    }

    /// Writes what was held back, as the model wrote it.
    #[inline]
    pub(crate) fn flush(&mut self, out: &mut ArgumentDraft) {
        for held in [&mut self.gap, &mut self.token]
            .into_iter()
            .filter(|held| !held.is_empty())
        {
            out.text.push_str(held);
            held.clear();
        }
    }

    /// Ends the word being read, if there is one. Returns false if it is not JSON.
    pub(crate) fn end_word(&mut self, out: &mut ArgumentDraft) -> bool {
        if self.expect != Expect::Word {
            return true;
        }
        let Some(json) = word_as_json(&self.token) else {
            return false;
        };
        if json != self.token {
            out.mend(Mend::PythonLiteral);
        }
        out.text.extend([self.gap.drain(..).as_str(), json]);
        self.token.clear();
        self.end_value();
        true
    }

    fn write(&mut self, byte: u8, out: &mut ArgumentDraft) {
        self.flush(out);
        out.text.push(byte.into());
    }

    fn end_value(&mut self) {
        self.expect = if self.closers.is_empty() {
            Expect::Nothing
        } else {
            Expect::Separator
        };
    }

    fn word(&mut self, byte: u8, out: &mut ArgumentDraft) -> Option<usize> {
        if self.word_goes_on(byte) {
            self.token.push(byte.into());
            return Some(1);
        }
        (!byte.is_ascii_alphanumeric() && self.end_word(out)).then_some(0)
    }

    fn word_goes_on(&self, byte: u8) -> bool {
        if matches!(
            self.token.bytes().next().unwrap_or(byte),
            b'-' | b'0'..=b'9'
        ) {
            return matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        }
        WORDS.iter().any(|(word, _)| {
            word.strip_prefix(&self.token)
                .is_some_and(|rest| rest.bytes().next() == Some(byte))
        })
    }

    fn text(&mut self, text: &str, out: &mut ArgumentDraft) -> usize {
        let (quote, is_key) = self.string;
        let bytes = text.as_bytes();
        let is_plain = |byte: &&u8| !matches!(byte, b'\'' | b'"' | b'\\' | ..0x20);
        let plain = if quote == b'"' {
            plain_string_len(bytes)
        } else {
            bytes.iter().take_while(is_plain).count()
        };
        work::count(plain);
        if plain > 0 {
            out.text.push_str(&text[..plain]);
            return plain;
        }
        match bytes[0] {
            byte if byte == quote => {
                out.text.push('"');
                if is_key {
                    self.expect = Expect::Colon
                } else {
                    self.end_value()
                }
            }
            b'\\' => {
                self.token.push('\\');
                self.expect = Expect::Escape;
            }
            byte => {
                if byte != b'"' {
                    out.mend(Mend::ControlCharacter);
                }
                push_escaped(&mut out.text, &text[..1]);
            }
        }
        1
    }

    fn escape(&mut self, byte: u8, out: &mut ArgumentDraft) -> usize {
        let is_unicode = self.token.len() > 1;
        self.expect = Expect::Text;
        match byte {
            b'\'' if !is_unicode && self.string.0 == byte => self.token.clear(),
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' if !is_unicode => {}
            _ if is_unicode && byte.is_ascii_hexdigit() && self.token.len() == r"\u123".len() => {}
            _ if is_unicode && byte.is_ascii_hexdigit() || !is_unicode && byte == b'u' => {
                self.token.push(byte.into());
                self.expect = Expect::Escape;
                return 1;
            }
            _ => {
                out.mend(Mend::InvalidEscape);
                out.text.push('\\');
                self.flush(out);
                return 0;
            }
        }
        self.write(byte, out);
        1
    }
}

/// How many bytes of `text` are good as they stand inside a JSON string, whole escapes included.
#[inline]
pub(crate) fn plain_string_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match text[len..] {
            [
                b'\\',
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                ..,
            ] => 2,
            [] | [b'"' | b'\\' | ..0x20, ..] => return len,
            _ => 1,
        };
    }
}

/// The JSON for a number, a boolean or null, in JSON's spelling or Python's.
pub(crate) fn word_as_json(word: &str) -> Option<&str> {
    work::count(word.len());
    let named = WORDS
        .iter()
        .find(|(spelling, _)| *spelling == word)
        .map(|(_, json)| *json);
    // Skipping a value checks its grammar alone, so a number of any size passes.
    let is_number = || {
        word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            && serde_json::from_str::<serde::de::IgnoredAny>(word).is_ok()
    };
    named.or_else(|| is_number().then_some(word))
}
