//! The three shapes of a call in Chat Completions.

use std::collections::HashSet;

use tokenweir_core::{FinishReason, Outcome};

use crate::chunks::write_ending;
use crate::json::WriteJson;

/// How the client offered its tools, and so how it expects their calls.
#[derive(Debug, Default)]
pub(super) struct ToolKinds {
    /// It sent `functions` in place of `tools`.
    pub(super) are_functions: bool,
    pub(super) custom: HashSet<String>,
}

impl ToolKinds {
    pub(super) fn shape_of(&self, name: &str) -> CallShape {
        if self.are_functions {
            CallShape::FunctionCall
        } else if self.custom.contains(name) {
            CallShape::Custom
        } else {
            CallShape::Function
        }
    }

    /// Writes how a choice ended.
    pub(super) fn write_ending(&self, outcome: Option<&Outcome>, out: &mut Vec<u8>) {
        let has_called = outcome.is_some_and(|outcome| outcome.reason == FinishReason::ToolCalls);
        if self.are_functions && has_called {
            out.raw(r#","finish_reason":"function_call""#);
        } else {
            write_ending(outcome, out);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum CallShape {
    /// An entry of `tool_calls`, with JSON arguments.
    #[default]
    Function,
    /// An entry of `tool_calls`, with raw text.
    Custom,
    /// A message's only call, in `function_call`.
    FunctionCall,
}

impl CallShape {
    /// Writes the members of an entry of `tool_calls`, from `id` on.
    pub(super) fn write_members(self, [id, name, text]: [&str; 3], out: &mut Vec<u8>) {
        out.raw(r#""id":"#).json(id).raw(match self {
            Self::Custom => r#","type":"custom","custom":"#,
            _ => r#","type":"function","function":"#,
        });
        self.write_body(name, text, out);
    }

    /// Writes the object with the tool's name and the call's text.
    pub(super) fn write_body(self, name: &str, text: &str, out: &mut Vec<u8>) {
        out.raw(r#"{"name":"#).json(name).raw(match self {
            Self::Custom => r#","input":"#,
            _ => r#","arguments":"#,
        });
        out.json(text).raw("}");
    }
}
