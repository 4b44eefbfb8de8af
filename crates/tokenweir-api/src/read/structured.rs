//! The engines' own fields for the shape of an answer, which every API takes.

use serde_json::Value;

use super::{Fields, FromJson, Schema, parse_body};
use crate::{ApiError, ResponseFormat, Result};

type ShapeReader = fn(Value) -> Result<ResponseFormat>;

/// By their paths.
const SHAPE_FIELDS: [(&str, ShapeReader); 13] = [
    ("structured_outputs.json", read_json),
    ("structured_outputs.json_object", read_json_object),
    ("structured_outputs.choice", read_choice),
    ("structured_outputs.regex", read_regex),
    ("structured_outputs.grammar", read_grammar),
    ("guided_json", read_json),
    ("guided_choice", read_choice),
    ("guided_regex", read_regex),
    ("guided_grammar", read_grammar),
    ("json_schema", read_json),
    ("regex", read_regex),
    ("ebnf", read_grammar),
    ("grammar", read_grammar),
];

/// The fields of a body that can demand a shape, some more than once.
pub(crate) fn shape_fields() -> impl Iterator<Item = &'static str> {
    let paths = SHAPE_FIELDS.into_iter().map(|(path, _)| path);
    paths.map(|path| path.split_once('.').map_or(path, |(object, _)| object))
}

/// Puts the shape that one of these fields demands in the place of `format`, and returns that field's path.
pub(super) fn read_shape(
    body: &mut Fields,
    format: &mut ResponseFormat,
) -> Result<Option<&'static str>> {
    let mut structured: Fields = body.take("structured_outputs")?.unwrap_or_default();
    let mut source = None;
    for (path, read) in SHAPE_FIELDS {
        let value = match path.strip_prefix("structured_outputs.") {
            Some(name) => structured.take(name)?,
            // Clients send an empty list or string here for none.
            None if body.is_set(path) => body.take(path)?,
            None => None,
        };
        let Some(value) = value else {
            continue;
        };
        let shape = read(value).map_err(|error| error.in_field(path))?;
        if shape == ResponseFormat::Text {
            continue;
        }
        if !is_compatible(&shape, format) {
            let other = source.unwrap_or("the API's own format");
            let problem = format!("the answer already has another shape, from {other}");
            return Err(ApiError::invalid(problem).in_field(path));
        }
        (*format, source) = (shape, Some(path));
    }
    Ok(source)
}

/// Clients that serve several engines say the same thing twice, or ask for JSON beside its schema.
fn is_compatible(shape: &ResponseFormat, earlier: &ResponseFormat) -> bool {
    use ResponseFormat::{JsonObject, JsonSchema, Text};
    match (shape, earlier) {
        (_, Text) | (JsonSchema { .. }, JsonObject) => true,
        (JsonSchema { schema, .. }, JsonSchema { schema: other, .. }) => schema == other,
        _ => shape == earlier,
    }
}

/// A schema, or its text. These fields have no flag for it, so it is strict.
fn read_json(value: Value) -> Result<ResponseFormat> {
    let value = match value {
        Value::String(text) => Value::Object(parse_body(text.as_bytes()).map_err(not_a_schema)?.0),
        value => value,
    };
    let Schema(schema) = Schema::from_json(value)?;
    Ok(ResponseFormat::JsonSchema {
        schema,
        strict: true,
    })
}

fn not_a_schema(_: ApiError) -> ApiError {
    ApiError::invalid("expected a JSON Schema object, or its text")
}

fn read_json_object(value: Value) -> Result<ResponseFormat> {
    Ok(if bool::from_json(value)? {
        ResponseFormat::JsonObject
    } else {
        ResponseFormat::Text
    })
}

fn read_choice(value: Value) -> Result<ResponseFormat> {
    Vec::from_json(value).map(ResponseFormat::Choice)
}

fn read_regex(value: Value) -> Result<ResponseFormat> {
    String::from_json(value).map(ResponseFormat::Regex)
}

fn read_grammar(value: Value) -> Result<ResponseFormat> {
    String::from_json(value).map(ResponseFormat::Grammar)
}
