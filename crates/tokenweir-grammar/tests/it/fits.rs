//! A JSON Schema validator for the keywords in these tests, which shares nothing with the grammars.

use fancy_regex::Regex;
use serde_json::Value;

pub(crate) fn fits(value: &Value, root: &Value) -> bool {
    fits_part(value, root, root)
}

fn fits_part(value: &Value, schema: &Value, root: &Value) -> bool {
    let Some(keywords) = schema.as_object() else {
        return *schema != false;
    };
    let inner = |value, schema| fits_part(value, schema, root);
    let length = value
        .as_str()
        .map(|text| text.chars().count())
        .or(value.as_array().map(Vec::len));
    let mut members = value.as_object().into_iter().flatten();
    let leading = schema["prefixItems"].as_array().map_or(0, Vec::len);
    let items = value.as_array().map_or(&[][..], Vec::as_slice);
    let holds = keywords.iter().all(|(keyword, rule)| {
        let mut list = rule
            .as_array()
            .map_or(std::slice::from_ref(rule), Vec::as_slice)
            .iter();
        let compare = |holds: fn(&f64, &f64) -> bool| {
            value
                .as_f64()
                .is_none_or(|n| holds(&n, &rule.as_f64().unwrap()))
        };
        match keyword.as_str() {
            "$ref" => inner(value, root.pointer(&rule.as_str().unwrap()[1..]).unwrap()),
            "type" => list.any(|name| has_type(value, name.as_str().unwrap())),
            "enum" => list.any(|option| option == value),
            "const" => rule == value,
            "anyOf" => list.any(|option| inner(value, option)),
            "oneOf" => list.filter(|option| inner(value, option)).count() == 1,
            "allOf" => list.all(|part| inner(value, part)),
            "required" => {
                !value.is_object() || list.all(|key| value.get(key.as_str().unwrap()).is_some())
            }
            "prefixItems" => items
                .iter()
                .zip(list)
                .all(|(item, schema)| inner(item, schema)),
            "items" => items.iter().skip(leading).all(|item| inner(item, rule)),
            "minLength" | "minItems" => {
                length.is_none_or(|length| Some(length as u64) >= rule.as_u64())
            }
            "maxLength" | "maxItems" => {
                length.is_none_or(|length| Some(length as u64) <= rule.as_u64())
            }
            "minimum" => compare(f64::ge),
            "maximum" => compare(f64::le),
            "exclusiveMinimum" => compare(f64::gt),
            "exclusiveMaximum" => compare(f64::lt),
            "pattern" => value.as_str().is_none_or(|text| {
                Regex::new(rule.as_str().unwrap())
                    .unwrap()
                    .is_match(text)
                    .unwrap()
            }),
            "properties"
            | "additionalProperties"
            | "$defs"
            | "title"
            | "default"
            | "discriminator" => true,
            _ => panic!("the validator does not know {keyword}"),
        }
    });
    holds
        && members.all(|(key, member)| {
            inner(
                member,
                schema["properties"]
                    .get(key)
                    .unwrap_or(&schema["additionalProperties"]),
            )
        })
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => {
            name == "number" || name == "integer" && number.as_f64().unwrap().fract() == 0.0
        }
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}
