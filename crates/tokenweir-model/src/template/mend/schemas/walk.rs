//! The ways from a JSON Schema to the schemas inside it. None follows a `$ref`.

use std::slice;

use serde_json::Value;

pub(super) const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const CONTAINERS: [&str; 3] = ["items", "prefixItems", "additionalProperties"];

pub(super) fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let properties = schema.get("properties").and_then(Value::as_object);
    properties.into_iter().flatten()
}

pub(super) fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    under(schema, |key| UNIONS.contains(&key))
}

/// The schemas directly inside, other than those of fields.
pub(super) fn inner_schemas(schema: &Value) -> impl Iterator<Item = &Value> {
    under(schema, holds_schemas)
}

fn holds_schemas(key: &str) -> bool {
    UNIONS.contains(&key) || CONTAINERS.contains(&key)
}

fn under(schema: &Value, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = &Value> {
    let members = schema.as_object().into_iter().flatten();
    let wanted = members.filter(move |(key, _)| is_wanted(key));
    wanted.flat_map(|(_, value)| match value {
        Value::Array(several) => several.as_slice(),
        one => slice::from_ref(one),
    })
}

/// Visits each schema directly inside, with its name if it is a field's.
pub(super) fn visit_children(schema: &mut Value, mut visit: impl FnMut(Option<&str>, &mut Value)) {
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match value {
            Value::Object(fields) if key == "properties" => {
                for (name, field) in fields {
                    visit(Some(name), field);
                }
            }
            _ if !holds_schemas(key) => {}
            Value::Array(several) => several.iter_mut().for_each(|one| visit(None, one)),
            one => visit(None, one),
        }
    }
}

/// Whether the schema, or one at any depth inside it, passes the test.
pub(super) fn any_within(schema: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    let mut children = fields(schema)
        .map(|(_, field)| field)
        .chain(inner_schemas(schema));
    test(schema) || children.any(|child| any_within(child, test))
}

/// Whether a field is named anywhere inside a schema or a list of them, or may be behind a `$ref`.
pub(super) fn holds_fields(schema: &Value) -> bool {
    let names_field = |inner: &Value| fields(inner).next().is_some() || inner.get("$ref").is_some();
    match schema {
        Value::Array(several) => several.iter().any(holds_fields),
        one => any_within(one, &names_field),
    }
}

/// Whether it names fields or values, which a model cannot guess.
pub(super) fn has_members(schema: &Value) -> bool {
    let names_values = |inner: &Value| inner.get("enum").or(inner.get("const")).is_some();
    holds_fields(schema) || any_within(schema, &names_values)
}
