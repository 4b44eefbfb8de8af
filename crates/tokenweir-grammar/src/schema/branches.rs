//! One branch of a schema: the subschemas that all apply to a value, once references and unions are opened out.

use serde_json::Value;

use super::type_name;

/// JSON Schema's names for the types, each with the Python names that hand-written tools use.
const TYPES: [&[&str]; 7] = [
    &["string", "str"],
    &["number", "float"],
    &["integer", "int"],
    &["boolean", "bool"],
    &["object", "dict"],
    &["array", "list", "tuple"],
    &["null"],
];

#[derive(Clone, Debug, Default)]
pub(super) struct Branch<'a>(pub(super) Vec<&'a Value>);

impl<'a> Branch<'a> {
    /// The value of `keyword` in each subschema that has it.
    pub(super) fn all(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |schema| schema.get(keyword))
    }

    pub(super) fn has(&self, keyword: &'static str) -> bool {
        self.all(keyword).next().is_some()
    }

    /// The tightest of the counts that these two keywords set.
    pub(super) fn counts(&self, min: &'static str, max: &'static str) -> (u32, Option<u32>) {
        let counts = |keyword| {
            self.all(keyword)
                .filter_map(Value::as_f64)
                .map(|count| count as u32)
        };
        (
            counts(min).max().unwrap_or(0),
            counts(max).min().filter(|&max| max < i32::MAX as u32),
        )
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &'a str> {
        self.all("required")
            .filter_map(Value::as_array)
            .flatten()
            .filter_map(Value::as_str)
    }

    /// The types that it allows. A number may be an integer, so `integer` is only among them without `number`.
    pub(super) fn types(&self) -> Vec<&'static str> {
        let implied = [
            ("properties", "object"),
            ("items", "array"),
            ("prefixItems", "array"),
        ];
        if let Some((_, name)) = implied
            .into_iter()
            .find(|(keyword, _)| !self.has("type") && self.has(keyword))
        {
            return vec![name];
        }
        let allowed = TYPES
            .iter()
            .map(|names| names[0])
            .filter(|name| self.allows(name));
        allowed
            .filter(|&name| name != "integer" || !self.allows("number"))
            .collect()
    }

    fn allows(&self, name: &str) -> bool {
        self.0.iter().all(|schema| {
            let mut stated = stated_types(schema).flatten().peekable();
            stated.peek().is_none()
                || stated.any(|stated| stated == name || (stated, name) == ("number", "integer"))
                || name == "null" && schema["nullable"] == true
        })
    }

    pub(super) fn has_unknown_type(&self) -> bool {
        self.0
            .iter()
            .any(|schema| stated_types(schema).any(|name| name.is_none()))
    }

    /// The only values that it allows, if `enum` or `const` lists them.
    pub(super) fn literals(&self) -> Option<Vec<&'a Value>> {
        let enums = self
            .all("enum")
            .filter_map(Value::as_array)
            .map(Vec::as_slice);
        let mut lists = self.all("const").map(std::slice::from_ref).chain(enums);
        let (first, others) = (lists.next()?, lists.collect::<Vec<_>>());
        let is_whole = |value: &Value| value.as_f64().is_some_and(|number| number.fract() == 0.0);
        let is_typed = |value: &Value| {
            self.allows(if is_whole(value) {
                "integer"
            } else {
                type_name(value)
            })
        };
        Some(
            first
                .iter()
                .filter(|value| is_typed(value) && others.iter().all(|list| list.contains(value)))
                .collect(),
        )
    }

    /// The subschemas for the value of `key`.
    pub(super) fn member(&self, key: &str) -> Vec<&'a Value> {
        let own = |schema: &&'a Value| {
            schema["properties"]
                .get(key)
                .or_else(|| schema.get("additionalProperties"))
        };
        self.0.iter().filter_map(own).collect()
    }

    /// Whether no value can fit both, by their types, their values, or a key that tells them apart.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        let tells_apart = |one: &Self, another: &Self| {
            one.required().any(|key| {
                let (ours, theirs) = (Self(one.member(key)), Self(another.member(key)));
                theirs.0.contains(&&Value::Bool(false)) || ours.has_other_values_than(&theirs)
            })
        };
        let mut shared = TYPES
            .iter()
            .map(|names| names[0])
            .filter(|name| self.allows(name) && other.allows(name));
        self.has_other_values_than(other)
            || shared.all(|name| {
                name == "object" && (tells_apart(self, other) || tells_apart(other, self))
            })
    }

    fn has_other_values_than(&self, other: &Self) -> bool {
        self.literals()
            .zip(other.literals())
            .is_some_and(|(ours, theirs)| !ours.iter().any(|one| theirs.contains(one)))
    }
}

/// Each type that a schema names, or `None` for a name that is no type's.
fn stated_types(schema: &Value) -> impl Iterator<Item = Option<&'static str>> {
    let names = match schema.get("type") {
        Some(Value::Array(names)) => names.as_slice(),
        name => name.map_or(&[][..], std::slice::from_ref),
    };
    names.iter().map(|name| {
        TYPES
            .iter()
            .find(|names| names.iter().any(|known| name == known))
            .map(|names| names[0])
    })
}
