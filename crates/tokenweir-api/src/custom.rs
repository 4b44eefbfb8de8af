//! Custom tools take raw text. The model sees a function with one string parameter, `input`.

use serde_json::{Map, Value, json};
use tokenweir_core::Status;

use crate::Result;
use crate::read::{Fields, Function, Schema};

pub(crate) fn read_function(mut tool: Fields) -> Result<Function> {
    let mut function = Function::read(&mut tool, "parameters")?;
    let schema = json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]});
    function.parameters = Some(Schema(schema));
    tool.with("format", |mut format: Fields| {
        if format.need::<String>("type")? == "grammar" {
            // Chat Completions has these one level down.
            let mut format = format.take("grammar")?.unwrap_or(format);
            let (syntax, grammar): (String, String) =
                (format.need("syntax")?, format.need("definition")?);
            function.add_to_description(&format!(
                "`input` must follow this {syntax} grammar:\n{grammar}"
            ));
        }
        Ok(())
    })?;
    Ok(function)
}

/// The arguments that stand for a call's raw text.
pub(crate) fn arguments(input: String) -> String {
    Value::from_iter([("input", input)]).to_string()
}

/// What arguments open with when the model keeps to the schema, less any whitespace.
const HEAD: &[u8] = br#"{"input":""#;

/// Takes the raw text out of a call's arguments as they come.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputReader {
    state: InputState,
    /// The arguments so far or, inside the string, an escape that is not whole yet.
    held: String,
    fresh: String,
}

#[derive(Clone, Copy, Debug)]
enum InputState {
    /// This much of [`HEAD`] has come.
    Head(usize),
    Inside,
    After,
    /// The arguments have another shape, and are read at their end.
    Other,
}

impl Default for InputState {
    fn default() -> Self {
        Self::Head(0)
    }
}

impl InputReader {
    /// Takes more of the arguments, and gives the text that they add.
    pub(crate) fn push(&mut self, arguments: &str) -> &str {
        self.fresh.clear();
        for character in arguments.chars() {
            match self.state {
                InputState::Head(matched) => self.head(matched, character),
                InputState::Inside => self.inside(character),
                InputState::After => break,
                InputState::Other => self.held.push(character),
            }
        }
        &self.fresh
    }

    fn head(&mut self, matched: usize, character: char) {
        self.held.push(character);
        if character == char::from(HEAD[matched]) {
            self.state = InputState::Head(matched + 1);
            if matched + 1 == HEAD.len() {
                self.held.clear();
                self.state = InputState::Inside;
            }
        } else if !character.is_ascii_whitespace() {
            self.state = InputState::Other;
        }
    }

    fn inside(&mut self, character: char) {
        // The first half of a surrogate pair stands alone unless another `\u` follows.
        if self.held.len() == 6 && character != '\\' || self.held.len() == 7 && character != 'u' {
            self.held.drain(..6);
            self.fresh.push(char::REPLACEMENT_CHARACTER);
        }
        match character {
            '"' if self.held.is_empty() => self.state = InputState::After,
            _ if self.held.is_empty() && character != '\\' => self.fresh.push(character),
            _ => {
                self.held.push(character);
                self.unescape();
            }
        }
    }

    /// Releases the held escape if it is whole.
    fn unescape(&mut self) {
        let unit = |at: usize| u16::from_str_radix(self.held.get(at..at + 4)?, 16).ok();
        match *self.held.as_bytes() {
            [_] => return,
            [_, b'u', ..] => {
                let units = if matches!(unit(2), Some(0xD800..0xDC00)) {
                    2
                } else {
                    1
                };
                if self.held.len() < 6 * units {
                    return;
                }
                let units = (0..units).map(|index| unit(6 * index + 2).unwrap_or(0xFFFD));
                self.fresh.extend(
                    char::decode_utf16(units)
                        .map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)),
                );
            }
            [_, b'n'] => self.fresh.push('\n'),
            [_, b'r'] => self.fresh.push('\r'),
            [_, b't'] => self.fresh.push('\t'),
            [_, b'b'] => self.fresh.push('\u{8}'),
            [_, b'f'] => self.fresh.push('\u{c}'),
            [_, b'"' | b'\\' | b'/'] => self.fresh.push_str(&self.held[1..]),
            _ => self.fresh.push_str(&self.held),
        }
        self.held.clear();
    }

    /// The rest of the text. Of arguments in another shape, that is their `input` or their only string, and failing that
    /// all of them as written.
    pub(crate) fn finish(self, status: Status) -> String {
        match (self.state, status) {
            (InputState::Inside | InputState::After, _)
            | (InputState::Head(_), Status::Truncated) => String::new(),
            _ => only_string(&self.held).unwrap_or(self.held),
        }
    }
}

fn only_string(arguments: &str) -> Option<String> {
    let members: Map<String, Value> = serde_json::from_str(arguments).ok()?;
    if members.is_empty() {
        return Some(String::new());
    }
    let only = || members.values().next().filter(|_| members.len() == 1);
    members
        .get("input")
        .or_else(only)?
        .as_str()
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_is_the_same_whole_and_by_the_character() {
        let cases = [
            (
                r#" { "input" : "a\n\"b\"\\ \u00e9 \ud83e\udd8a 日"}"#,
                Status::Complete,
                "a\n\"b\"\\ é 🦊 日",
            ),
            (r#"{"input":"a","more":"b"}"#, Status::Complete, "a"),
            (
                r#"{"input":"\ud83e\n\ud83e"}"#,
                Status::Complete,
                "\u{fffd}\n\u{fffd}",
            ),
            (r#"{"why":"b","input":"a"}"#, Status::Complete, "a"),
            (r#"{"command":"ls"}"#, Status::Complete, "ls"),
            (r#"{"a":1,"b":2}"#, Status::Complete, r#"{"a":1,"b":2}"#),
            ("{}", Status::Complete, ""),
            ("*** Begin Patch", Status::Malformed, "*** Begin Patch"),
            (r#"{"input":"ab\u00"#, Status::Truncated, "ab"),
            (r#"{"inp"#, Status::Truncated, ""),
        ];
        for (arguments, status, input) in cases {
            for pieces in [
                vec![arguments],
                arguments.split_inclusive(|_| true).collect(),
            ] {
                let mut reader = InputReader::default();
                let streamed: String = pieces
                    .iter()
                    .map(|piece| reader.push(piece).to_owned())
                    .collect();
                assert_eq!(streamed + &reader.finish(status), input, "{arguments}");
            }
        }
    }
}
