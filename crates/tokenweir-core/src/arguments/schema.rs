//! The types that a tool's JSON Schema allows at a place in its arguments.

use std::ops::BitOr;
use std::ptr;

use serde_json::Value;

use crate::limits;

/// A set of JSON types. It is empty where the schema says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Types(u8);

impl Types {
    pub(crate) const UNKNOWN: Self = Self(0);
    pub(crate) const NULL: Self = Self(1);
    pub(crate) const BOOLEAN: Self = Self(1 << 1);
    pub(crate) const INTEGER: Self = Self(1 << 2);
    pub(crate) const FRACTION: Self = Self(1 << 3);
    pub(crate) const NUMBER: Self = Self(Self::INTEGER.0 | Self::FRACTION.0);
    pub(crate) const STRING: Self = Self(1 << 4);
    pub(crate) const ARRAY: Self = Self(1 << 5);
    pub(crate) const OBJECT: Self = Self(1 << 6);
    pub(crate) const ANY: Self = Self(0x7f);

    /// By JSON Schema's name, or by Python's, which hand-written tools often use.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "null" => Self::NULL,
            "boolean" | "bool" => Self::BOOLEAN,
            "integer" | "int" => Self::INTEGER,
            "number" | "float" => Self::NUMBER,
            "string" | "str" => Self::STRING,
            "array" | "list" | "tuple" => Self::ARRAY,
            "object" | "dict" => Self::OBJECT,
            _ => Self::UNKNOWN,
        }
    }

    pub(crate) fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.is_f64() => Self::NUMBER,
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    /// Whether the two sets share a type.
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn or_else(self, fallback: Self) -> Self {
        if self == Self::UNKNOWN {
            fallback
        } else {
            self
        }
    }
}

impl BitOr for Types {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One step from a value to a value inside it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PathStep<'a> {
    Key(&'a str),
    Index(usize),
}

/// The schemas that may apply at one place, with references and unions opened out.
pub(crate) struct Subschemas<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
    visits: usize,
}

impl<'a> Subschemas<'a> {
    pub(crate) fn root(root: &'a Value) -> Self {
        let mut place = Self {
            root,
            schemas: Vec::new(),
            visits: 0,
        };
        place.add(root);
        place
    }

    pub(crate) fn at<'s>(root: &'a Value, path: impl Iterator<Item = PathStep<'s>>) -> Self {
        path.fold(Self::root(root), |place, step| place.inside(step))
    }

    /// Those that apply one step further in.
    pub(crate) fn inside(&self, step: PathStep) -> Self {
        let mut place = Self {
            schemas: Vec::new(),
            ..*self
        };
        let inner = self
            .schemas
            .iter()
            .filter_map(|schema| inner_schema(schema, step));
        inner.for_each(|schema| place.add(schema));
        place
    }

    fn add(&mut self, schema: &'a Value) {
        let mut next = self.schemas.len();
        self.schemas.push(schema);
        while let Some(&schema) = self.schemas.get(next) {
            let target = keyword(schema, "$ref")
                .as_str()
                .and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
            let target =
                target.filter(|&target| !self.schemas.iter().any(|&known| ptr::eq(known, target)));
            let branches = ["anyOf", "oneOf", "allOf"]
                .into_iter()
                .filter_map(|key| keyword(schema, key).as_array())
                .flatten();
            for branch in target
                .into_iter()
                .chain(branches)
                .take(limits::SCHEMA_VISITS - self.visits)
            {
                self.visits += 1;
                self.schemas.push(branch);
            }
            next += 1;
        }
    }

    pub(crate) fn types(&self) -> Types {
        self.schemas
            .iter()
            .map(|schema| own_types(schema))
            .fold(Types::UNKNOWN, BitOr::bitor)
    }

    /// The keys that they list. One may come more than once.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a str> {
        let listed = self
            .schemas
            .iter()
            .copied()
            .filter_map(|schema: &'a Value| keyword(schema, "properties").as_object());
        listed.flat_map(|properties| properties.keys().map(String::as_str))
    }

    pub(crate) fn requires(&self, key: &str) -> bool {
        let lists = self
            .schemas
            .iter()
            .filter_map(|schema| keyword(schema, "required").as_array());
        lists.flatten().any(|required| required == key)
    }

    pub(crate) fn has_property(&self, key: &str) -> bool {
        self.schemas
            .iter()
            .any(|schema| member(keyword(schema, "properties"), key).is_some())
    }
}

/// Schemas are small, so that comparing their keys is quicker than hashing one.
fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    const SMALL: usize = 16;
    let members = object.as_object()?;
    if members.len() > SMALL {
        return members.get(key);
    }
    let mut members = members.iter();
    members.find_map(|(own, value)| (own == key).then_some(value))
}

/// Null if the schema lacks it.
fn keyword<'a>(schema: &'a Value, name: &str) -> &'a Value {
    member(schema, name).unwrap_or(&Value::Null)
}

fn inner_schema<'a>(schema: &'a Value, step: PathStep) -> Option<&'a Value> {
    match step {
        PathStep::Key(key) => member(keyword(schema, "properties"), key)
            .or_else(|| member(schema, "additionalProperties")),
        PathStep::Index(index) => keyword(schema, "prefixItems")
            .get(index)
            .or_else(|| keyword(schema, "items").get(index))
            .or_else(|| member(schema, "items")),
    }
}

fn own_types(schema: &Value) -> Types {
    let union = |values: &[Value], types: fn(&Value) -> Types| {
        values.iter().map(types).fold(Types::UNKNOWN, BitOr::bitor)
    };
    let named = |name: &Value| name.as_str().map_or(Types::UNKNOWN, Types::named);
    let types = match (
        keyword(schema, "type"),
        keyword(schema, "enum"),
        member(schema, "const"),
    ) {
        (Value::Array(names), ..) => union(names, named),
        (name @ Value::String(_), ..) => named(name),
        (_, Value::Array(values), _) => union(values, Types::of),
        (.., Some(value)) => Types::of(value),
        _ if member(schema, "properties").is_some() => Types::OBJECT,
        _ if member(schema, "items").is_some() => Types::ARRAY,
        _ => Types::UNKNOWN,
    };
    if *keyword(schema, "nullable") == true && types != Types::UNKNOWN {
        types | Types::NULL
    } else {
        types
    }
}
