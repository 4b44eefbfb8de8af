//! JSON Schemas, reduced to the shapes that their values can have.
//!
//! A shape may be narrower than its schema, as when keys must come in order, but is never wider unless a keyword is
//! reported as unenforced or the schema is [loose](Strictness::Loose).

mod branches;
mod keywords;
mod multiples;
mod numbers;
mod read;
mod strings;

use serde_json::Value;
use tokenweir_core::spec::type_name;

pub(crate) use numbers::Digits;
pub(crate) use strings::{Text, whole_regex};

/// The index of a union of shapes.
pub(crate) type SchemaId = usize;

/// The node that every value fits.
pub(crate) const ANY: SchemaId = 0;

/// Which way to err where a grammar cannot say just what a keyword does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// Every value must fit, even if that rules out some that do.
    Strict,
    /// The model must be able to write the value that it means, even if that lets some through that do not fit.
    Loose,
}

impl Strictness {
    pub(crate) fn of(is_strict: bool) -> Self {
        if is_strict { Self::Strict } else { Self::Loose }
    }
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// This value, which is no array or object.
    Scalar(Value),
    Number(Digits),
    String(Text, Strictness),
    Array(Array),
    Object(Object),
}

#[derive(Debug)]
pub(crate) struct Array {
    pub(crate) leading: Vec<SchemaId>,
    /// The items after the leading ones, if there may be any.
    pub(crate) rest: Option<SchemaId>,
    pub(crate) min: u32,
    pub(crate) max: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Object {
    pub(crate) members: Vec<Property>,
    /// The values of other keys, if there may be any.
    pub(crate) others: Option<SchemaId>,
}

#[derive(Debug)]
pub(crate) struct Property {
    pub(crate) key: String,
    pub(crate) value: SchemaId,
    pub(crate) is_required: bool,
}

/// All the schemas of one request.
pub(crate) struct Schemas {
    nodes: Vec<Vec<Shape>>,
    /// How much of [`limits::SCHEMA_PARTS`](crate::limits::SCHEMA_PARTS) is spent.
    parts: usize,
    /// The same, of [`limits::OPTIONAL_PARTS`](crate::limits::OPTIONAL_PARTS).
    optional_parts: usize,
}

impl Schemas {
    pub(crate) fn new() -> Self {
        let any = vec![
            Shape::Scalar(Value::Null),
            Shape::Scalar(true.into()),
            Shape::Scalar(false.into()),
            Shape::Number(numbers::unbounded(false).into()),
            Shape::String(Text::ANY, Strictness::Strict),
            Shape::Array(Array {
                leading: Vec::new(),
                rest: Some(ANY),
                min: 0,
                max: None,
            }),
            Shape::Object(Object {
                members: Vec::new(),
                others: Some(ANY),
            }),
        ];
        Self {
            nodes: vec![any],
            parts: 0,
            optional_parts: 0,
        }
    }

    /// A measure of their size.
    pub(crate) fn parts(&self) -> usize {
        self.parts + self.optional_parts
    }

    pub(crate) fn shapes(&self, node: SchemaId) -> &[Shape] {
        &self.nodes[node]
    }

    pub(crate) fn add(&mut self, shapes: Vec<Shape>) -> SchemaId {
        self.nodes.push(shapes);
        self.nodes.len() - 1
    }
}

impl Shape {
    /// The name of its JSON type.
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Scalar(value) => type_name(value),
            Self::Number(_) => "number",
            Self::String(..) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }
}
