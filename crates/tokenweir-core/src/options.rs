//! What a request tells the decoder.

use std::sync::Arc;

use serde_json::Value;

/// A tool that the request offers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tool {
    /// The name that the model calls it by.
    pub name: String,
    /// The JSON Schema of its arguments, which types the values of formats that do not.
    pub parameters: Value,
}

impl Tool {
    /// A tool with this name and schema. `Value::Null` stands for no schema.
    pub fn new(name: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            parameters,
        }
    }
}

/// The parts of a request that bear on how its output is read. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tools on offer. With none, call markers are text.
    pub tools: Arc<[Tool]>,
    /// How many calls to deliver; later ones are dropped. `tool_choice: none` is 0, and no parallel calls is 1.
    pub max_calls: Option<usize>,
    /// The answer was asked for as JSON, so it loses its fence and whatever follows its value.
    pub json_answer: bool,
    /// Stop sequences, which match in the content only.
    pub stop: Vec<String>,
    /// Keep the stop sequence that matched in the content.
    pub include_stop: bool,
    /// End-of-turn ids do not end the output.
    pub ignore_end: bool,
    /// A grammar steers the model, and may make it spell a special token from ordinary ones.
    pub constrained: bool,
    /// The prompt ends inside an answer, which the output continues.
    pub continues_answer: bool,
}
