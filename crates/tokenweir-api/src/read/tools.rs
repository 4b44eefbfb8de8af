//! One tool, read from any API's shape into that of Chat Completions.

use serde_json::{Map, Value};

use super::{Fields, FromJson, expected};
use crate::{ApiError, Result, limits};

/// A JSON Schema of bounded depth.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema(pub(crate) Value);

impl FromJson for Schema {
    fn from_json(value: Value) -> Result<Self> {
        if !value.is_object() {
            return Err(expected("a JSON Schema object", &value));
        }
        limits::SCHEMA_DEPTH.check(depth(&value))?;
        Ok(Self(value))
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(entries) => 1 + entries.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A tool as the model sees it.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) parameters: Option<Schema>,
    pub(crate) strict: bool,
    /// The model is not shown it until a message loads it.
    pub(crate) is_deferred: bool,
    /// The definition as the client wrote it, until it is shown.
    verbatim: Option<Map<String, Value>>,
}

impl Function {
    /// Reads a tool whose schema is in the field `schema`.
    pub(crate) fn read(tool: &mut Fields, schema: &str) -> Result<Self> {
        Ok(Self {
            name: tool.need_with("name", Self::check_name)?,
            description: tool.take("description")?,
            parameters: tool.take(schema)?,
            strict: tool.flag("strict")?,
            is_deferred: false,
            verbatim: None,
        })
    }

    /// Reads a function of Chat Completions. Templates print it whole, so it keeps the client's keys in their order.
    pub(crate) fn read_verbatim(mut function: Fields) -> Result<Self> {
        function.0.retain(|_, value| !value.is_null());
        Ok(Self {
            verbatim: Some(function.0.clone()),
            ..Self::read(&mut function, "parameters")?
        })
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.description == other.description
            && self.parameters == other.parameters
            && self.strict == other.strict
    }

    /// The tool as a template takes it.
    pub(super) fn take_definition(&mut self) -> Value {
        let function = self.verbatim.take().unwrap_or_else(|| self.definition());
        Value::from_iter([
            ("type", Value::from("function")),
            ("function", function.into()),
        ])
    }

    pub(crate) fn check_name(name: String) -> Result<String> {
        limits::TOOL_NAME_BYTES.check(name.len())?;
        if name.is_empty() {
            Err(ApiError::invalid("a tool's name cannot be empty"))
        } else {
            Ok(name)
        }
    }

    pub(crate) fn add_to_description(&mut self, paragraph: &str) {
        let description = self.description.get_or_insert_default();
        description.push_str(if description.is_empty() { "" } else { "\n\n" });
        description.push_str(paragraph);
    }

    fn definition(&self) -> Map<String, Value> {
        let members = [
            ("name", Some(self.name.as_str().into())),
            ("description", self.description.as_deref().map(Value::from)),
            (
                "parameters",
                self.parameters.as_ref().map(|schema| schema.0.clone()),
            ),
            ("strict", self.strict.then_some(Value::Bool(true))),
        ];
        members
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }
}
