//! What a request demands of the output: its calls, its shape and where it stops.

use std::mem;

use serde_json::Value;
use tokenweir_core::Options;

use super::{Fields, FromJson, Schema, Toolbox, expected, list, not_one_of};
use crate::known::IgnoredFields;
use crate::{
    ApiError, Constraint, IgnoreReason, IgnoredField, ResponseFormat, Result, ToolChoice, limits,
};

/// The demands as each API's reader finds them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demands {
    pub(crate) toolbox: Toolbox,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) single_call: bool,
    pub(crate) response_format: ResponseFormat,
    pub(crate) stop: Vec<String>,
    pub(crate) include_stop: bool,
    /// From a field of the API's own.
    pub(crate) thinking_budget: Option<u32>,
    /// Those that screening the body has found.
    pub(crate) ignored_fields: IgnoredFields,
}

impl Demands {
    /// Reads `stop` and its switches, as OpenAI's APIs have them in vLLM and SGLang.
    pub(crate) fn read_stop(&mut self, body: &mut Fields) -> Result<()> {
        self.stop = body.with("stop", read_stop)?.unwrap_or_default();
        self.include_stop =
            body.flag("include_stop_str_in_output")? || body.flag("no_stop_trim")?;
        Ok(())
    }

    /// Reads `tool_choice` and `parallel_tool_calls`, as OpenAI's APIs have them but for the choices that are objects.
    pub(crate) fn read_tool_choice(
        &mut self,
        body: &mut Fields,
        read_object: impl FnOnce(Fields, &Toolbox) -> Result<ToolChoice>,
    ) -> Result<()> {
        let read_choice = |choice| match choice {
            Value::String(mode) if mode == "auto" => Ok(ToolChoice::Auto),
            Value::String(mode) if mode == "none" => Ok(ToolChoice::None),
            Value::String(mode) if mode == "required" => required_call(&self.toolbox),
            Value::String(mode) => Err(not_one_of(&mode, "none, auto, required or an object")),
            Value::Object(choice) => read_object(Fields(choice), &self.toolbox),
            _ => Err(expected("a string or an object", &choice)),
        };
        self.tool_choice = body.with("tool_choice", read_choice)?.unwrap_or_default();
        self.single_call = body.take("parallel_tool_calls")? == Some(false);
        Ok(())
    }

    /// Reads `response_format`, as Chat Completions and Completions have it.
    pub(crate) fn read_response_format(&mut self, body: &mut Fields) -> Result<()> {
        let read_schema = |format: &mut Fields| {
            format.need_with("json_schema", |mut named: Fields| {
                // OpenAI lets the schema be left out.
                let schema = named
                    .take("schema")?
                    .unwrap_or_else(|| Schema(Value::Object(Default::default())));
                Ok((schema, named.flag("strict")?))
            })
        };
        let format = body.with("response_format", |format| {
            read_response_format(format, read_schema)
        })?;
        self.response_format = format.unwrap_or_default();
        Ok(())
    }

    /// Reads Anthropic's `budget_tokens`.
    pub(crate) fn read_budget_tokens(&mut self, thinking: &mut Fields) -> Result<()> {
        self.thinking_budget = thinking.limit("budget_tokens")?;
        Ok(())
    }

    /// Reads `thinking_token_budget`, and llama.cpp's names for it. Of several budgets, the lowest counts.
    pub(super) fn read_thinking_budget(&self, body: &mut Fields) -> Result<Option<u32>> {
        let budgets = [
            body.limit("thinking_token_budget")?,
            body.limit("thinking_budget_tokens")?,
            body.limit("reasoning_budget_tokens")?,
            self.thinking_budget,
        ];
        Ok(budgets.into_iter().flatten().min())
    }

    /// The ignored fields and the hosted tools. A request with no other tools is refused: it is made for what they do,
    /// and the model would invent their results.
    pub(super) fn take_ignored_fields(&mut self) -> Result<Vec<IgnoredField>> {
        let (mut ignored, hosted) = (mem::take(&mut self.ignored_fields), &self.toolbox.hosted);
        if let Some(kind) = hosted.first()
            && self.toolbox.is_empty()
            && self.tool_choice != ToolChoice::None
        {
            let problem =
                format!("`{kind:.64}` is a provider's own tool, which this server cannot run");
            return Err(ApiError::invalid(problem).in_field("tools"));
        }
        for kind in hosted {
            ignored.add("tools", kind, IgnoreReason::HostedTool);
        }
        Ok(ignored.0)
    }

    /// What the decoder and the grammar each need.
    pub(crate) fn settle(self) -> (Options, Constraint) {
        let Self {
            toolbox,
            tool_choice,
            single_call,
            response_format,
            stop,
            include_stop,
            ..
        } = self;
        let mut options = Options::default();
        let (tools, strict_tools) = toolbox.into_callable();
        options.tools = tools;
        options.max_calls = if tool_choice == ToolChoice::None {
            Some(0)
        } else {
            single_call.then_some(1)
        };
        options.json_answer = response_format.is_json();
        options.stop = stop;
        options.include_stop = include_stop;
        let mut constraint = Constraint::default();
        (constraint.tool_choice, constraint.strict_tools) = (tool_choice, strict_tools);
        (constraint.single_call, constraint.response_format) = (single_call, response_format);
        (options, constraint)
    }
}

pub(crate) fn required_call(toolbox: &Toolbox) -> Result<ToolChoice> {
    if toolbox.callable_names().next().is_none() {
        return Err(ApiError::invalid(
            "a call is required, but no tool that can be called is offered",
        ));
    }
    Ok(ToolChoice::Required)
}

/// Reads the `mode` and `tools` of `allowed_tools`. `read_name` skips a tool by giving `None`.
pub(crate) fn read_allowed_tools(
    mut choice: Fields,
    read_name: impl FnMut(Fields) -> Result<Option<String>>,
) -> Result<ToolChoice> {
    let required = choice.need_with("mode", |mode: String| match mode.as_str() {
        "auto" => Ok(false),
        "required" => Ok(true),
        _ => Err(not_one_of(&mode, "auto or required")),
    })?;
    let names = choice.need_with("tools", |tools| list(tools, read_name))?;
    let tools: Vec<_> = names.into_iter().flatten().collect();
    match (tools.is_empty(), required) {
        (true, true) => {
            Err(ApiError::invalid("a call is required, but no tool is allowed").in_field("tools"))
        }
        (true, false) => Ok(ToolChoice::None),
        (false, _) => Ok(ToolChoice::Allowed { tools, required }),
    }
}

/// Reads a format by its `type`. The APIs differ in where they keep the schema, and whether it is strict.
pub(crate) fn read_response_format(
    mut format: Fields,
    read_schema: impl FnOnce(&mut Fields) -> Result<(Schema, bool)>,
) -> Result<ResponseFormat> {
    match format.need::<String>("type")?.as_str() {
        "text" => Ok(ResponseFormat::Text),
        "json_object" => Ok(ResponseFormat::JsonObject),
        "json_schema" => read_schema(&mut format)
            .map(|(Schema(schema), strict)| ResponseFormat::JsonSchema { schema, strict }),
        other => Err(not_one_of(other, "text, json_object or json_schema").in_field("type")),
    }
}

/// Reads one stop sequence or a list of them. An empty one stops nothing.
pub(crate) fn read_stop(value: Value) -> Result<Vec<String>> {
    let mut stop = match value {
        Value::String(sequence) => vec![sequence],
        Value::Array(_) => Vec::from_json(value)?,
        _ => return Err(expected("a string or a list of strings", &value)),
    };
    limits::STOP_SEQUENCES.check(stop.len())?;
    stop.iter()
        .try_for_each(|sequence| limits::STOP_SEQUENCE_BYTES.check(sequence.len()))?;
    stop.retain(|sequence| !sequence.is_empty());
    Ok(stop)
}

/// Reads `n`, and returns the choices for all the prompts.
pub(crate) fn read_choices(body: &mut Fields, stop: &[String], prompts: usize) -> Result<usize> {
    let choices = body.take::<u32>("n")?.unwrap_or(1) as usize * prompts;
    let check = || {
        if choices == 0 {
            return Err(ApiError::invalid("expected at least 1 choice"));
        }
        limits::CHOICES.check(choices)?;
        limits::STOP_BYTES_IN_ALL.check(choices * stop.iter().map(String::len).sum::<usize>())
    };
    check().map_err(|error| error.in_field("n"))?;
    Ok(choices)
}
