//! JSON Schemas, reduced to the shapes that their values can have.
//!
//! A shape may be narrower than its schema, as when keys must come in order, but is never wider unless a keyword is
//! reported as unenforced.

mod branches;
mod numbers;
mod read;
mod strings;

use serde_json::Value;
use tokenweir_core::spec::type_name;

use crate::rules::Expr;

pub(crate) use strings::Text;

/// The index of a union of shapes.
pub(crate) type SchemaId = usize;

/// The node that every value fits.
pub(crate) const ANY: SchemaId = 0;

#[derive(Debug)]
pub(crate) enum Shape {
    /// This value, which is no array or object.
    Scalar(Value),
    /// A number whose digits match this.
    Number(Expr),
    String(Text),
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
    pub(crate) parts: usize,
}

impl Schemas {
    pub(crate) fn new() -> Self {
        let any = vec![
            Shape::Scalar(Value::Null),
            Shape::Scalar(true.into()),
            Shape::Scalar(false.into()),
            Shape::Number(numbers::unbounded(false)),
            Shape::String(Text::ANY),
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
        }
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
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }
}
