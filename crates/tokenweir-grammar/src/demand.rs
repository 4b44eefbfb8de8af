//! A constraint with its schemas read.

use serde_json::json;
use tokenweir_core::Tool;

use crate::schema::{ANY, Object, SchemaId, Schemas, Shape, Strictness};
use crate::text::TextPattern;
use crate::{Constraint, ConstraintError, ResponseFormat, Subject, ToolChoice};

pub(crate) struct Demand {
    pub(crate) schemas: Schemas,
    /// The names of all tools on offer, since the decoder takes a call to any of them.
    pub(crate) offered: Vec<String>,
    pub(crate) tools: Vec<CallableTool>,
    pub(crate) forces_call: bool,
    pub(crate) single_call: bool,
    /// The answer, unless any text will do.
    pub(crate) answer: Option<AnswerShape>,
}

pub(crate) enum AnswerShape {
    Json(SchemaId),
    Text(TextPattern),
}

impl AnswerShape {
    fn read(
        format: &ResponseFormat,
        schemas: &mut Schemas,
    ) -> Result<Option<Self>, ConstraintError> {
        let any_object = json!({"type": "object"});
        let mut json = |schema, strictness| schemas.read(schema, strictness, &Subject::Answer);
        Ok(Some(match format {
            ResponseFormat::Text => return Ok(None),
            ResponseFormat::JsonObject => Self::Json(json(&any_object, Strictness::Strict)?),
            ResponseFormat::JsonSchema { schema, strict } => {
                Self::Json(json(schema, Strictness::of(*strict))?)
            }
            ResponseFormat::Choice(options) => Self::Text(TextPattern::choice(options)?),
            ResponseFormat::Regex(pattern) => Self::Text(TextPattern::regex(pattern)?),
            ResponseFormat::Grammar(source) => Self::Text(TextPattern::grammar(source)?),
        }))
    }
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
        let answer = AnswerShape::read(&constraint.response_format, &mut schemas)?;
        Ok(Self {
            schemas,
            offered: offered.iter().map(|tool| tool.name.clone()).collect(),
            tools,
            forces_call: tool_choice.forces_call(),
            single_call: constraint.single_call || matches!(tool_choice, ToolChoice::Named(_)),
            answer,
        })
    }

    /// The answer's pattern, if it is not JSON. Then its whitespace counts, as the decoder trims only JSON.
    pub(crate) fn text_pattern(&self) -> Option<&TextPattern> {
        match &self.answer {
            Some(AnswerShape::Text(pattern)) => Some(pattern),
            _ => None,
        }
    }

    /// A measure of its size.
    pub(crate) fn parts(&self) -> usize {
        self.schemas.parts() + self.text_pattern().map_or(0, TextPattern::parts)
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
