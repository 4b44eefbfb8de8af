//! The items of `input`, as they are stored.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::read::{Fields, expected, list};
use crate::stamp::random_id;
use crate::{ApiError, ErrorKind, Result, limits};

/// Reads `input` as items, each with what its shorthand leaves out.
pub(super) fn read_input(input: Value) -> Result<Vec<Value>> {
    let items = match input {
        Value::String(_) => {
            vec![spell_out(Fields(Map::from_iter([
                ("role".into(), "user".into()),
                ("content".into(), input),
            ])))?]
        }
        Value::Array(_) => list(input, spell_out)?,
        _ => return Err(expected("a string or a list of items", &input)),
    };
    check_references(&items)?;
    Ok(items)
}

/// A reference costs a look-up, and with repeats a small body could grow to any size.
fn check_references(items: &[Value]) -> Result<()> {
    let mut seen = HashSet::new();
    for id in items.iter().filter_map(referenced_id) {
        if !seen.insert(id) {
            return Err(ApiError::invalid(format!(
                "the item `{id:.64}` is referenced twice"
            )));
        }
        limits::ITEM_REFERENCES.check(seen.len())?;
    }
    Ok(())
}

fn spell_out(mut fields: Fields) -> Result<Value> {
    let is_reference = fields.peek("role").is_none() && fields.peek("id").is_some();
    let kind = fields.take("type")?.unwrap_or_else(|| {
        String::from(if is_reference {
            "item_reference"
        } else {
            "message"
        })
    });
    let id = match kind.as_str() {
        "item_reference" => fields.need("id")?,
        _ => fields
            .take("id")?
            .filter(|id: &String| !id.is_empty())
            .unwrap_or_else(|| random_id(id_prefix(&kind))),
    };
    let mut item = Value::Object(fields.0);
    if kind == "message" {
        spell_out_content(&mut item);
    } else if kind == "reasoning" && item["summary"].is_null() {
        item["summary"] = json!([]);
    }
    if item["status"].is_null() {
        item["status"] = "completed".into();
    }
    item["type"] = kind.into();
    item["id"] = id.into();
    Ok(item)
}

fn spell_out_content(message: &mut Value) {
    let is_output = message["role"] == "assistant";
    let content = &mut message["content"];
    if content.is_string() {
        let kind = if is_output {
            "output_text"
        } else {
            "input_text"
        };
        *content = Value::from_iter([Value::from_iter([
            ("type", kind.into()),
            ("text", content.take()),
        ])]);
    }
    for part in content.as_array_mut().into_iter().flatten() {
        if part["type"] == "output_text" && part["annotations"].is_null() {
            part["annotations"] = json!([]);
        }
    }
}

pub(super) fn id_prefix(kind: &str) -> &'static str {
    match kind {
        "message" => "msg_",
        "reasoning" => "rs_",
        "function_call" => "fc_",
        "custom_tool_call" => "ctc_",
        _ => "item_",
    }
}

pub(super) fn referenced_id(item: &Value) -> Option<&str> {
    if item["type"] == "item_reference" {
        item["id"].as_str()
    } else {
        None
    }
}

pub(super) fn unknown_item(id: &str) -> ApiError {
    let problem = format!("no stored item has the id `{id:.64}`");
    ApiError::new(ErrorKind::NotFound, problem).in_field("input")
}
