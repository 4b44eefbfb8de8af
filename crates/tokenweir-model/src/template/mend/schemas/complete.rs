//! Tool definitions for templates that fail on what JSON Schema lets a client leave out.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

/// Fills in every optional key that templates read, and gives each value one type.
pub(in crate::template) fn complete_schemas(tools: &mut [Cow<Value>]) {
    for function in tools
        .iter_mut()
        .filter_map(|tool| tool.to_mut().get_mut("function")?.as_object_mut())
    {
        fill(function, "description", json!(""));
        if let Some(parameters) = fill(function, "parameters", json!({})).as_object_mut() {
            fill(parameters, "type", json!("object"));
            spell_out_members(parameters);
        }
    }
}

fn spell_out(schema: &mut Value) {
    if !schema.is_object() {
        *schema = json!({});
    }
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    let main_type = main_type(schema);
    schema.insert("type".to_owned(), main_type);
    fill(schema, "description", json!(""));
    // Templates print the default of a choice as they would a string.
    let is_choice = schema.contains_key("enum") || schema.contains_key("oneOf");
    if let Some(default) = schema.get_mut("default")
        && is_choice
        && !default.is_string()
    {
        *default = default.to_string().into();
    }
    spell_out_members(schema);
}

fn spell_out_members(schema: &mut Map<String, Value>) {
    if schema["type"] == "array" {
        spell_out(fill(schema, "items", json!({})));
    } else if schema["type"] == "object" {
        fill(schema, "properties", json!({}))
            .as_object_mut()
            .into_iter()
            .flat_map(Map::values_mut)
            .for_each(spell_out);
        fill(schema, "required", json!([]));
    }
}

/// The first type that the schema allows, other than null.
fn main_type(schema: &Map<String, Value>) -> Value {
    let list = |key| {
        schema
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    };
    let alternatives = list("anyOf")
        .chain(list("oneOf"))
        .map(|alternative| &alternative["type"]);
    let mut stated = schema
        .get("type")
        .into_iter()
        .chain(list("type"))
        .chain(alternatives)
        .filter_map(Value::as_str);
    let implied = if schema.contains_key("properties") || schema.contains_key("$ref") {
        "object"
    } else {
        "string"
    };
    stated
        .find(|&name| name != "null")
        .unwrap_or(implied)
        .into()
}

fn fill<'a>(object: &'a mut Map<String, Value>, key: &str, default: Value) -> &'a mut Value {
    let value = object.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = default;
    }
    value
}
