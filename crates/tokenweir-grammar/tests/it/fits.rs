//! The judge of what a grammar lets through: a JSON Schema validator that shares nothing with the grammars.

use serde_json::Value;

pub(crate) fn fits(value: &Value, schema: &Value) -> bool {
    let options = jsonschema::options().should_validate_formats(true);
    options.build(schema).unwrap().is_valid(value)
}
