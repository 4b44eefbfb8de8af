//! The tools on offer, gathered from any API's shape into that of Chat Completions.

use std::collections::HashSet;

use serde_json::{Map, Value};
use tokenweir_core::Tool;

use super::{Fields, FromJson, expected};
use crate::{ApiError, Result, limits};

/// A JSON Schema of bounded depth.
#[derive(Clone, Debug)]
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
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) parameters: Option<Schema>,
    pub(crate) strict: bool,
}

impl Function {
    /// Reads a tool whose schema is in the field `schema`.
    pub(crate) fn read(tool: &mut Fields, schema: &str) -> Result<Self> {
        Ok(Self {
            name: tool.need_with("name", Self::check_name)?,
            description: tool.take("description")?,
            parameters: tool.take(schema)?,
            strict: tool.flag("strict")?,
        })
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

/// The tools of a request.
#[derive(Debug, Default)]
pub(crate) struct Toolbox {
    /// For the template.
    pub(crate) definitions: Vec<Value>,
    /// For the decoder.
    pub(super) tools: Vec<Tool>,
    pub(super) strict: Vec<String>,
    names: HashSet<String>,
}

impl Toolbox {
    pub(crate) fn add(&mut self, function: Function) -> Result<()> {
        self.add_as(function.definition(), function)
    }

    /// Adds a tool that the template is to see as `definition`.
    pub(crate) fn add_as(
        &mut self,
        definition: Map<String, Value>,
        function: Function,
    ) -> Result<()> {
        limits::TOOLS.check(self.tools.len() + 1)?;
        self.definitions.push(Value::from_iter([
            ("type", Value::from("function")),
            ("function", definition.into()),
        ]));
        if function.strict {
            self.strict.push(function.name.clone());
        }
        self.names.insert(function.name.clone());
        self.tools.push(Tool::new(
            function.name,
            function.parameters.map_or(Value::Null, |schema| schema.0),
        ));
        Ok(())
    }

    /// Passes on the name of a tool that is on offer, and refuses any other.
    pub(crate) fn offered(&self, name: String) -> Result<String> {
        if self.names.contains(&name) {
            return Ok(name);
        }
        Err(ApiError::invalid(format!(
            "the tool `{name:.256}` is not among `tools`"
        )))
    }
}
