//! What a request demands of the output, and why that may be refused.

use std::fmt;

use serde_json::Value;

use crate::limits;

/// What a request demands of the output. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Constraint {
    /// Which calls may or must be made.
    pub tool_choice: ToolChoice,
    /// The tools whose arguments must fit all of their schema.
    pub strict_tools: Vec<String>,
    /// Parallel calls are off.
    pub single_call: bool,
    /// Hold every call to the format's syntax and its tool's schema, even under [`ToolChoice::Auto`] with no strict
    /// tool. This refuses no request: of a schema that is not strict, whatever cannot be enforced is left out.
    pub enforce_calls: bool,
    /// The shape of the answer.
    pub response_format: ResponseFormat,
}

/// Which calls may or must be made. Every name is that of a tool on offer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No calls.
    None,
    /// At least one call.
    Required,
    /// One call to this tool.
    Named(String),
    /// Calls to some of the tools only.
    Allowed {
        /// The tools that may be called.
        tools: Vec<String>,
        /// Whether one must be.
        required: bool,
    },
}

impl ToolChoice {
    /// Whether an output without a call fails the request.
    pub fn forces_call(&self) -> bool {
        matches!(
            self,
            Self::Required | Self::Named(_) | Self::Allowed { required: true, .. }
        )
    }

    /// Whether this tool may be called.
    pub fn allows(&self, name: &str) -> bool {
        match self {
            Self::Auto | Self::Required => true,
            Self::None => false,
            Self::Named(tool) => tool == name,
            Self::Allowed { tools, .. } => tools.iter().any(|tool| tool == name),
        }
    }
}

/// The shape of the answer.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum ResponseFormat {
    /// Any text.
    #[default]
    Text,
    /// Any JSON object.
    JsonObject,
    /// JSON that fits a schema.
    JsonSchema {
        /// The JSON Schema.
        schema: Value,
        /// Whether all of it must be enforced.
        strict: bool,
    },
    /// Exactly one of these strings.
    Choice(Vec<String>),
    /// Text that this regex matches whole.
    Regex(String),
    /// A sentence of this grammar, which is in GBNF or in Lark.
    Grammar(String),
}

impl ResponseFormat {
    /// Whether the answer is JSON, and so is to be decoded as that.
    #[doc(hidden)]
    pub fn is_json(&self) -> bool {
        matches!(self, Self::JsonObject | Self::JsonSchema { .. })
    }
}

/// The part of a request that a schema belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The arguments of the tool with this name.
    Tool(String),
    /// The answer.
    Answer,
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tool(name) => write!(formatter, "the tool {name:?}"),
            Self::Answer => formatter.write_str("the answer"),
        }
    }
}

/// Why a constraint cannot be enforced. The request is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConstraintError {
    /// A strict schema has a keyword that no grammar here can hold the model to.
    #[error(
        "`{keyword}` in the schema of {subject} cannot be enforced; remove it, or turn `strict` off"
    )]
    #[non_exhaustive]
    Unenforceable {
        /// Whose schema it is.
        subject: Subject,
        /// The keyword.
        keyword: &'static str,
    },
    /// A schema contradicts itself, or recurses with no way out.
    #[error("nothing that this model can write fits the schema of {0}")]
    Unsatisfiable(Subject),
    /// A schema is past a limit.
    #[error(
        "the schema of {0} is too complex: the limits are {nodes} subschemas in a schema, {depth} references and \
         unions in a row, and {parts} parts in a request",
        nodes = limits::SCHEMA_NODES, depth = limits::SCHEMA_DEPTH, parts = limits::SCHEMA_PARTS
    )]
    TooComplex(Subject),
    /// A call is forced, but the format has none, or none that can follow where the prompt leaves off.
    #[error("a call is required, but this model has no way to write one here")]
    NoWayToCall,
    /// A grammar cannot take over in the middle of an answer, JSON or not.
    #[error("the shape of an answer cannot be enforced when the last message is continued")]
    ContinuedJson,
    /// The answer's choices, regex or grammar cannot be read, or are past a limit.
    #[error("the answer's {kind} cannot be enforced: {problem}")]
    #[non_exhaustive]
    BadPattern {
        /// What the request has for the answer, such as `regex`.
        kind: &'static str,
        /// What is wrong with it.
        problem: String,
    },
}

impl ConstraintError {
    /// Whose schema is at fault, or `None` if the tool choice is.
    pub fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Unenforceable { subject, .. }
            | Self::Unsatisfiable(subject)
            | Self::TooComplex(subject) => Some(subject),
            Self::ContinuedJson | Self::BadPattern { .. } => Some(&Subject::Answer),
            Self::NoWayToCall => None,
        }
    }
}
