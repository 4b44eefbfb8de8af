//! Turns "this type or null", which is how Pydantic and Zod write an optional field, into the type itself.

use std::collections::HashSet;

use serde_json::Value;

use super::walk::{UNIONS, has_members, holds_fields, visit_children};
use crate::template::habits::{SchemaLosses, SchemaShape};

/// A schema that only wraps one other, or one type.
struct Wrapping<'a> {
    key: &'static str,
    inner: &'a Value,
    allows_null: bool,
}

impl<'a> Wrapping<'a> {
    /// The wrapping of a schema, if it is of a kind that the template does not see through.
    fn lost_in(schema: &'a Value, losses: &SchemaLosses) -> Option<Self> {
        let unions = UNIONS.map(|key| (key, SchemaShape::Optional));
        let keys = unions.into_iter().chain([("type", SchemaShape::TypeList)]);
        let mut lost = keys.filter(|&(_, shape)| losses.has(shape));
        let (key, entries) = lost.find_map(|(key, _)| Some((key, schema.get(key)?.as_array()?)))?;
        let is_null = |entry: &Value| entry == "null" || entry["type"] == "null";
        let mut others = entries.iter().filter(|entry| !is_null(entry));
        let (inner, None) = (others.next()?, others.next()) else {
            return None;
        };
        // Where fields would be lost even unwrapped, they stay a union, which goes into the description.
        let is_futile = losses.has(SchemaShape::Object) && holds_fields(inner);
        (!is_futile).then_some(Self {
            key,
            inner,
            allows_null: entries.len() > 1,
        })
    }
}

pub(super) fn is_lost(schema: &Value, losses: &SchemaLosses) -> bool {
    Wrapping::lost_in(schema, losses).is_some()
}

/// Unwraps the schemas inside this one, and returns whether there were any.
pub(super) fn unwrap_within(schema: &mut Value, losses: &SchemaLosses) -> bool {
    let required = schema["required"].as_array().into_iter().flatten();
    let required: HashSet<String> = required
        .filter_map(|name| Some(name.as_str()?.to_owned()))
        .collect();
    let mut has_unwrapped = false;
    visit_children(schema, |name, child| {
        let may_be_left_out = name.is_some_and(|name| !required.contains(name));
        // Null may be all that a required value can be, and few templates would still say so once it is unwrapped.
        if may_be_left_out || losses.needs_nullable || has_members(child) {
            has_unwrapped |= unwrap(child, losses);
        }
        has_unwrapped |= unwrap_within(child, losses);
    });
    has_unwrapped
}

fn unwrap(schema: &mut Value, losses: &SchemaLosses) -> bool {
    let Some(wrapping) = Wrapping::lost_in(schema, losses) else {
        return false;
    };
    let (key, inner, allows_null) = (wrapping.key, wrapping.inner.clone(), wrapping.allows_null);
    let Value::Object(members) = schema else {
        return false;
    };
    match inner {
        Value::Object(inner) => {
            members.shift_remove(key);
            for (key, value) in inner {
                members.entry(key).or_insert(value);
            }
        }
        name if key == "type" => members[key] = name,
        _ => return false,
    }
    if allows_null {
        members.insert("nullable".to_owned(), true.into());
        // Templates take a default to be of the type.
        members.retain(|key, value| key != "default" || !value.is_null());
    }
    true
}
