//! The text of a format file. The `toml` crate would spread a pattern over several lines, which hides its whitespace.

use std::fmt;

use serde_json::{Map, Value};

use super::FormatSpec;

/// Keys that a file must have, even if they are empty.
const REQUIRED: [&str; 4] = ["name", "start", "recipient", "call"];

/// The one key that takes a list and never a lone string.
const ALWAYS_A_LIST: &str = "aliases";

impl fmt::Display for FormatSpec {
    fn fmt(&self, file: &mut fmt::Formatter) -> fmt::Result {
        match serde_json::to_value(self) {
            Ok(Value::Object(table)) => write_table(file, &table),
            _ => Err(fmt::Error),
        }
    }
}

/// Writes the keys in the order of their fields, which has tables last.
fn write_table(file: &mut fmt::Formatter, table: &Map<String, Value>) -> fmt::Result {
    for (key, value) in table {
        match value {
            _ if is_unset(value) && !REQUIRED.contains(&key.as_str()) => {}
            Value::Object(inner) => {
                writeln!(file, "\n[{key}]")?;
                write_table(file, inner)?;
            }
            Value::Array(tables) if tables.iter().any(Value::is_object) => {
                for inner in tables.iter().filter_map(Value::as_object) {
                    writeln!(file, "\n[[{key}]]")?;
                    write_table(file, inner)?;
                }
            }
            Value::Array(list) if list.len() == 1 && key != ALWAYS_A_LIST => {
                writeln!(file, "{key} = {}", inline(&list[0]))?
            }
            _ => writeln!(file, "{key} = {}", inline(value))?,
        }
    }
    Ok(())
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == false || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn inline(value: &Value) -> String {
    let is_clearer_unescaped =
        |text: &str| text.contains('"') && !text.contains(|c: char| c == '\'' || c.is_control());
    match value {
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(inline)).join(", ")),
        Value::String(text) if is_clearer_unescaped(text) => format!("'{text}'"),
        // TOML has JSON's escapes, and needs one more.
        _ => value.to_string().replace('\x7f', r"\u007f"),
    }
}
