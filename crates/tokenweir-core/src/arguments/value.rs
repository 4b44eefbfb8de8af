//! A value that the model wrote as raw text, and whose type must be worked out.

use super::ArgumentDraft;
use super::json::Json;
use super::schema::Types;
use super::strings::push_escaped;
use crate::cursor::Cursor;
use crate::work;

/// It is held while it could still be something other than a string, and streams from the moment it cannot.
#[derive(Debug, Default)]
pub(super) struct RawValue {
    candidate: Option<Box<MaybeJson>>,
}

#[derive(Debug, Default)]
struct MaybeJson {
    types: Types,
    raw: String,
    json: Json,
    draft: ArgumentDraft,
}

impl RawValue {
    pub(super) fn begin(types: Types, out: &mut ArgumentDraft) -> Self {
        if types == Types::STRING {
            out.text.push('"');
            return Self::default();
        }
        Self {
            candidate: Some(Box::new(MaybeJson {
                types,
                ..MaybeJson::default()
            })),
        }
    }

    /// Whether it is known to be a string, and streams.
    pub(super) fn streams(&self) -> bool {
        self.candidate.is_none()
    }

    /// Whether the text so far ends in a string, be that the value or a part of it.
    pub(super) fn in_string(&self) -> bool {
        self.candidate
            .as_ref()
            .is_none_or(|candidate| candidate.json.in_string())
    }

    #[inline]
    pub(super) fn push(&mut self, text: &str, out: &mut ArgumentDraft) {
        match &mut self.candidate {
            None => push_escaped(&mut out.text, text),
            Some(candidate) => {
                if !candidate.push(text) {
                    self.become_string(out);
                }
            }
        }
    }

    /// Takes a stray marker, which stays only if the value turns out to be a string.
    pub(super) fn push_stray(&mut self, input: &mut Cursor, end: usize) {
        let marker = input.take(end - input.at);
        self.candidate
            .iter_mut()
            .for_each(|candidate| candidate.raw.push_str(marker));
    }

    pub(super) fn end(&mut self, out: &mut ArgumentDraft) {
        if !self.end_unless_string(out) {
            self.become_string(out);
            out.text.push('"');
        }
    }

    /// Ends a value that is whole without a closer, which a string never is.
    pub(super) fn end_unless_string(&mut self, out: &mut ArgumentDraft) -> bool {
        let fits = self
            .candidate
            .as_mut()
            .is_some_and(|candidate| candidate.is_whole_and_fits());
        if fits {
            self.cut(out);
        }
        fits
    }

    /// Writes the value as far as it got.
    pub(super) fn cut(&mut self, out: &mut ArgumentDraft) {
        if let Some(mut candidate) = self.candidate.take() {
            candidate.json.flush(&mut candidate.draft);
            push_compact(&mut out.text, &candidate.draft.text);
            candidate
                .draft
                .mends
                .iter()
                .for_each(|mend| out.mend(*mend));
        }
    }

    fn become_string(&mut self, out: &mut ArgumentDraft) {
        if let Some(candidate) = self.candidate.take() {
            out.text.push('"');
            push_escaped(&mut out.text, &candidate.raw);
        }
    }
}

impl MaybeJson {
    /// Returns false once the value can only be a string.
    fn push(&mut self, text: &str) -> bool {
        self.raw.push_str(text);
        // The first of its text that the scanner lets through shows its type.
        let has_fitted = !self.draft.text.is_empty() && self.types != Types::UNKNOWN;
        let rest = self
            .json
            .feed(text, &mut self.draft)
            .map(|len| &text[len..]);
        rest.is_ok_and(|rest| rest.trim_ascii().is_empty()) && (has_fitted || self.may_fit())
    }

    fn may_fit(&self) -> bool {
        // With no type to go by, only JSON that needs no mending is taken for JSON.
        if self.types == Types::UNKNOWN {
            return self.draft.mends.is_empty();
        }
        work::count(self.draft.text.len());
        match self.draft.text.trim_ascii_start().bytes().next() {
            None => true,
            Some(b'"') => self.types == Types::ANY,
            Some(b'{') => self.types.has(Types::OBJECT),
            Some(b'[') => self.types.has(Types::ARRAY),
            Some(b't' | b'f') => self.types.has(Types::BOOLEAN),
            Some(b'n') => self.types.has(Types::NULL),
            Some(_) => self.types.has(if is_integer(self.draft.text.trim_ascii()) {
                Types::NUMBER
            } else {
                Types::FRACTION
            }),
        }
    }

    fn is_whole_and_fits(&mut self) -> bool {
        self.json.end_word(&mut self.draft) && self.json.is_whole() && self.may_fit()
    }
}

fn is_integer(number: &str) -> bool {
    !number.contains(['.', 'e', 'E'])
        || number
            .parse::<f64>()
            .is_ok_and(|number| number.fract() == 0.0)
}

/// Appends JSON, or the start of some, with no whitespace between its tokens and no needless escapes.
fn push_compact(out: &mut String, mut json: &str) {
    while !json.is_empty() {
        let (between, string) = json.split_at(json.find('"').unwrap_or(json.len()));
        out.extend(between.split_ascii_whitespace());
        let mut strings = serde_json::Deserializer::from_str(string).into_iter::<String>();
        let Some(Ok(value)) = strings.next() else {
            return out.push_str(string);
        };
        out.push('"');
        push_escaped(out, &value);
        out.push('"');
        json = &string[strings.byte_offset()..];
    }
}
