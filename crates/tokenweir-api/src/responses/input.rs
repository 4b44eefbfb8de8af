//! The items of `input`, as they are stored.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::read::{Fields, expected, list};
use crate::stamp::random_id;
use crate::{ApiError, ErrorKind, Result, limits};

/// Of the id that an item gets if it has none and is not of a kind that we write.
pub(super) const OTHER_ID_PREFIX: &str = "item_";

/// Reads `input` as items, each with what its shorthand leaves out.
pub(super) fn read_input(input: Value) -> Result<Vec<Value>> {
    match input {
        Value::String(_) => Ok(vec![spell_out(Fields(Map::from_iter([
            ("role".into(), "user".into()),
            ("content".into(), input),
        ])))?]),
        Value::Array(_) => read_items(input),
        _ => Err(expected("a string or a list of items", &input)),
    }
}

/// The same where only a list will do.
pub(super) fn read_items(items: Value) -> Result<Vec<Value>> {
    let items = list(items, spell_out)?;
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
    match kind.as_str() {
        "message" => spell_out_message(&mut item),
        "reasoning" => {
            drop_nulls(&mut item);
            fill(&mut item["summary"], json!([]));
        }
        "function_call_output" => item.get_mut("output").into_iter().for_each(spell_out_parts),
        _ => {}
    }
    fill(&mut item["status"], "completed".into());
    item["type"] = kind.into();
    item["id"] = id.into();
    Ok(item)
}

fn spell_out_message(message: &mut Value) {
    drop_nulls(message);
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
    spell_out_parts(content);
}

fn spell_out_parts(parts: &mut Value) {
    for part in parts.as_array_mut().into_iter().flatten() {
        if part["type"] == "output_text" {
            drop_nulls(part);
            fill(&mut part["annotations"], json!([]));
        } else if part["type"] == "input_image" {
            fill(&mut part["image_url"], Value::Null);
            fill(&mut part["detail"], "auto".into());
        }
    }
}

/// SDKs replay an absent member as null, which a listed item may not have.
fn drop_nulls(object: &mut Value) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
}

fn fill(member: &mut Value, default: Value) {
    if member.is_null() {
        *member = default;
    }
}

pub(super) fn id_prefix(kind: &str) -> &'static str {
    match kind {
        "message" => "msg_",
        "reasoning" => "rs_",
        "function_call" => "fc_",
        "custom_tool_call" => "ctc_",
        _ => OTHER_ID_PREFIX,
    }
}

pub(super) fn referenced_id(item: &Value) -> Option<&str> {
    if item["type"] == "item_reference" {
        item["id"].as_str()
    } else {
        None
    }
}

pub(super) fn unknown_item(id: &str, field: &str) -> ApiError {
    let problem = format!("no stored item has the id `{id:.64}`");
    ApiError::new(ErrorKind::NotFound, problem).in_field(field)
}
