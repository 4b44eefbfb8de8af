//! A constraint with its schemas read.

use serde_json::json;
use tokenweir_core::Tool;

use crate::schema::{ANY, Object, SchemaId, Schemas, Shape, Strictness};
use crate::{Constraint, ConstraintError, ResponseFormat, Subject, ToolChoice};

pub(crate) struct Demand {
    pub(crate) schemas: Schemas,
    /// The names of all tools on offer, since the decoder takes a call to any of them.
    pub(crate) offered: Vec<String>,
    pub(crate) tools: Vec<CallableTool>,
    pub(crate) forces_call: bool,
    pub(crate) single_call: bool,
    /// The answer, if it is JSON.
    pub(crate) answer: Option<SchemaId>,
}

/// A tool that may be called.
pub(crate) struct CallableTool {
    pub(crate) name: String,
    pub(crate) arguments: SchemaId,
    /// The request did not ask for its schema to be enforced. So if that cannot be done, any arguments will do.
    pub(crate) is_best_effort: bool,
}

impl Demand {
    pub(crate) fn read(constraint: &Constraint, offered: &[Tool]) -> Result<Self, ConstraintError> {
        let (tool_choice, mut schemas) = (&constraint.tool_choice, Schemas::new());
        let allowed = offered.iter().filter(|tool| tool_choice.allows(&tool.name));
        let tools = allowed
            .map(|tool| CallableTool::read(tool, constraint, &mut schemas))
            .collect::<Result<_, _>>()?;
        let answer = match &constraint.response_format {
            ResponseFormat::Text => None,
            ResponseFormat::JsonObject => {
                let any_object = json!({"type": "object"});
                Some(schemas.read(&any_object, Strictness::Strict, &Subject::Answer)?)
            }
            ResponseFormat::JsonSchema { schema, strict } => {
                Some(schemas.read(schema, Strictness::of(*strict), &Subject::Answer)?)
            }
        };
        Ok(Self {
            schemas,
            offered: offered.iter().map(|tool| tool.name.clone()).collect(),
            tools,
            forces_call: tool_choice.forces_call(),
            single_call: constraint.single_call || matches!(tool_choice, ToolChoice::Named(_)),
            answer,
        })
    }

    pub(crate) fn allows_prose(&self) -> bool {
        !self.forces_call && self.answer.is_none()
    }
}

impl CallableTool {
    fn read(
        tool: &Tool,
        constraint: &Constraint,
        schemas: &mut Schemas,
    ) -> Result<Self, ConstraintError> {
        let is_strict = constraint.strict_tools.contains(&tool.name);
        let is_best_effort =
            constraint.enforce_calls && !is_strict && !constraint.tool_choice.forces_call();
        let subject = Subject::Tool(tool.name.clone());
        let read = if tool.parameters.is_null() {
            Ok(schemas.add(vec![Shape::Object(Object::default())]))
        } else {
            schemas.read(&tool.parameters, Strictness::of(is_strict), &subject)
        };
        let arguments = match read {
            Err(_) if is_best_effort => {
                tracing::info!("a tool's schema is too complex, and goes unenforced");
                ANY
            }
            read => read?,
        };
        Ok(Self {
            name: tool.name.clone(),
            arguments,
            is_best_effort,
        })
    }
}
