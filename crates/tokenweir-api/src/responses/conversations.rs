//! Reads the bodies of `/v1/conversations`.

use std::collections::HashMap;

use serde_json::Value;

use super::history::ItemReader;
use super::input::{read_items, referenced_id, unknown_item};
use crate::json::WriteJson;
use crate::read::{Fields, FromJson, parse_body};
use crate::{ApiError, Result, limits};

/// Items for a conversation. Each was read as a request's would be, so none can get later requests refused.
#[derive(Debug, Default)]
pub struct CheckedItems(Vec<CheckedItem>);

#[derive(Debug)]
enum CheckedItem {
    Json(Vec<u8>),
    Reference(String),
}

/// Reads the body that creates a conversation, which may be empty. The bytes are its metadata, as a JSON object.
pub fn read_creation(body: &[u8]) -> Result<(Vec<u8>, CheckedItems)> {
    let mut body = if body.is_empty() {
        Fields::default()
    } else {
        parse_body(body)?
    };
    let items = body.with("items", CheckedItems::read)?;
    Ok((read_metadata(&mut body)?, items.unwrap_or_default()))
}

/// Reads the body that replaces a conversation's metadata.
pub fn read_update(body: &[u8]) -> Result<Vec<u8>> {
    let mut body = parse_body(body)?;
    // Null clears it.
    if !body.0.contains_key("metadata") {
        return Err(ApiError::invalid("this field is required").in_field("metadata"));
    }
    read_metadata(&mut body)
}

/// Reads the body that adds items to a conversation.
pub fn read_addition(body: &[u8]) -> Result<CheckedItems> {
    parse_body(body)?.need_with("items", CheckedItems::read)
}

fn read_metadata(body: &mut Fields) -> Result<Vec<u8>> {
    let json = body.peek("metadata").map_or("{}".into(), Value::to_string);
    body.with("metadata", check_metadata)?;
    Ok(json.into())
}

fn check_metadata(Fields(metadata): Fields) -> Result<()> {
    limits::METADATA_PAIRS.check(metadata.len())?;
    metadata.into_iter().try_for_each(|(key, value)| {
        limits::METADATA_KEY_CHARACTERS.check(key.chars().count())?;
        limits::METADATA_VALUE_CHARACTERS.check(String::from_json(value)?.chars().count())
    })
}

impl CheckedItems {
    fn read(items: Value) -> Result<Self> {
        limits::ITEMS_ADDED_AT_ONCE.check(items.as_array().map_or(0, Vec::len))?;
        let mut reader = ItemReader::default();
        let mut check = |item: Value| {
            if let Some(id) = referenced_id(&item) {
                return Ok(CheckedItem::Reference(id.into()));
            }
            let json = item.to_string().into();
            reader.add_item(Fields::from_json(item)?)?;
            Ok(CheckedItem::Json(json))
        };
        let items = read_items(items)?.into_iter().enumerate();
        let checked =
            items.map(|(index, item)| check(item).map_err(|error: ApiError| error.at_index(index)));
        checked.collect::<Result<_>>().map(Self)
    }

    /// The ids in its `item_reference`s.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|item| match item {
            CheckedItem::Reference(id) => Some(id.as_str()),
            CheckedItem::Json(_) => None,
        })
    }

    /// A JSON list, with the JSON that `referenced` has for an id in the place of each reference.
    pub fn resolve(self, mut referenced: HashMap<String, Vec<u8>>) -> Result<Vec<u8>> {
        let resolve = |item| match item {
            CheckedItem::Json(json) => Ok(json),
            CheckedItem::Reference(id) => referenced
                .remove(&id)
                .ok_or_else(|| unknown_item(&id, "items")),
        };
        let items: Result<Vec<_>> = self.0.into_iter().map(resolve).collect();
        let mut list = Vec::new();
        list.list(items?, |item, list: &mut Vec<u8>| _ = list.raw(item));
        Ok(list)
    }
}
