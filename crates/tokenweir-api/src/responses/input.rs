//! The items of `input`: as they are stored, and as messages.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use tokenweir_types::{Message, PastCall, Role};

use super::custom;
use super::tools::ToolNames;
use crate::read::{
    Fields, Turn, expected, list, read_arguments, read_role, read_text, read_tool_result,
};
use crate::seal::unseal;
use crate::stamp::random_id;
use crate::{ApiError, Result, limits};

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

/// Adds items to a conversation's messages.
pub(super) fn add_items(
    items: Vec<Value>,
    names: &ToolNames,
    messages: &mut Vec<Message>,
) -> Result<()> {
    list(Value::Array(items), |item| add_item(item, names, messages)).map(drop)
}

fn add_item(mut item: Fields, names: &ToolNames, messages: &mut Vec<Message>) -> Result<()> {
    match item.need::<String>("type")?.as_str() {
        "message" => add_message(item, messages)?,
        "reasoning" => {
            if let Some(reasoning) = read_reasoning(item)? {
                assistant_turn(messages).add_reasoning(reasoning);
            }
        }
        "function_call" => {
            let arguments = read_arguments(&mut item, "arguments")?;
            assistant_turn(messages)
                .calls
                .push(read_call(item, arguments, names)?);
        }
        "custom_tool_call" => {
            let arguments = custom::arguments(item.take("input")?.unwrap_or_default());
            assistant_turn(messages)
                .calls
                .push(read_call(item, arguments, names)?);
        }
        "function_call_output" | "custom_tool_call_output" => {
            messages.push(read_tool_result(&mut item, "output", "call_id")?);
        }
        // A history that another provider began holds what its hosted tools did.
        kind if kind.ends_with("_call") || kind.ends_with("_output") => {
            tracing::info!("left a hosted tool's item out of the prompt");
        }
        kind => {
            return Err(
                ApiError::invalid(format!("`{kind:.64}` items are not supported")).in_field("type"),
            );
        }
    }
    Ok(())
}

fn add_message(mut item: Fields, messages: &mut Vec<Message>) -> Result<()> {
    let role = read_role(
        &mut item,
        &[Role::User, Role::Assistant, Role::System, Role::Developer],
    )?;
    let content = item.need_with("content", read_text)?;
    if role == Role::Assistant {
        let turn = assistant_turn(messages);
        content.into_iter().for_each(|text| turn.add_text(text));
    } else {
        messages.push(Message::new(role, content));
    }
    Ok(())
}

/// Adjacent reasoning, assistant messages and calls make one turn, in whatever order they come.
fn assistant_turn(messages: &mut Vec<Message>) -> &mut Message {
    if messages
        .last()
        .is_none_or(|last| last.role != Role::Assistant)
    {
        messages.push(Message::new(Role::Assistant, Vec::new()));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}

fn read_reasoning(mut item: Fields) -> Result<Option<String>> {
    let content = item.with("content", read_text)?.map(|parts| parts.concat());
    let sealed = item
        .take::<String>("encrypted_content")?
        .and_then(|sealed| unseal(&sealed));
    let summary = item
        .with("summary", read_text)?
        .map(|parts| parts.join("\n\n"));
    Ok([content, sealed, summary]
        .into_iter()
        .flatten()
        .find(|text| !text.is_empty()))
}

fn read_call(mut item: Fields, arguments: String, names: &ToolNames) -> Result<PastCall> {
    let name = names.shown(item.take("namespace")?, item.need("name")?);
    Ok(PastCall::new(item.need("call_id")?, name, arguments))
}
