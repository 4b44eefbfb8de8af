//! The keywords that a grammar cannot hold a value to. Unknown keywords assert nothing.

use serde_json::Value;

use super::branches::Branch;

/// No grammar here expresses these.
const NEVER_ENFORCED: [&str; 16] = [
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "maxContains",
    "maxProperties",
    "minContains",
    "minProperties",
    "not",
    "patternProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

/// The values of an `enum` are not checked against these.
const NOT_BESIDE_ENUM: [&str; 9] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "propertyNames",
];

impl Branch<'_> {
    pub(super) fn never_enforced(&self) -> impl Iterator<Item = &'static str> {
        let keywords = NEVER_ENFORCED.into_iter();
        let unknown_type = self.has_unknown_type().then_some("type");
        keywords
            .filter(|keyword| self.asserts(keyword))
            .chain(unknown_type)
    }

    pub(super) fn unenforced_beside_enum(&self) -> impl Iterator<Item = &'static str> {
        let keywords = NOT_BESIDE_ENUM.into_iter();
        keywords.filter(|keyword| self.asserts(keyword))
    }

    /// Whether it has this keyword, with a value that rules anything out.
    pub(super) fn asserts(&self, keyword: &'static str) -> bool {
        self.all(keyword).any(|value| match keyword {
            // Zod writes `{"type": "string"}` for every record.
            "propertyNames" => {
                let mut keywords = value.as_object().into_iter().flatten();
                keywords.any(|(_, value)| value != "string")
            }
            "multipleOf" => *value != 1 || self.types().contains(&"number"),
            "minProperties" => value.as_u64() > Some(self.required().count() as u64),
            "uniqueItems" => *value == Value::Bool(true),
            _ => true,
        })
    }
}
