//! Reads a Chat Completions request.

use serde_json::Value;
use tokenweir_core::Options;
use tokenweir_types::{Conversation, Role};

use super::calls::ToolKinds;
use super::messages::{ChatTools, with_tool};
use super::reasoning::ReasoningObject;
use super::stream::Chat;
use crate::known::{ApiName, IgnoredFields};
use crate::read::{
    Demands, Fields, FromJson, Recall, Toolbox, TopLogprobs, not_one_of, read_allowed_tools,
    read_choices, read_for_completions, read_request,
};
use crate::{Api, ApiError, Dialect, Input, PartMemory, Request, Result, Settings, ToolChoice};

impl Api for Chat {
    const DIALECT: Dialect = Dialect::OpenAi;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        Self::read_with_memory(body, settings, None)
    }

    fn read_with_memory(
        body: &[u8],
        settings: &Settings,
        memory: Option<&dyn PartMemory>,
    ) -> Result<(Request, Self)> {
        let (mut body, recall) = Recall::parse(body, ApiName::Chat, memory)?;
        let (mut tools, ignored_in_tools) = ChatTools::read(&mut body, &recall)?;
        let ignored_fields = IgnoredFields::screen(&body, ApiName::Chat)?.and(ignored_in_tools);
        let reasoning = ReasoningObject::read(&mut body)?;
        let conversation = conversation(&mut body, &mut tools, &reasoning, &recall)?;
        let mut demands = read_demands(&mut body, tools.toolbox, &tools.kinds)?;
        demands.ignored_fields = ignored_fields;
        if let Some(Value::Object(thinking)) = body.take("thinking")? {
            let budget = demands.read_budget_tokens(&mut Fields(thinking));
            budget.map_err(|error| error.in_field("thinking"))?;
        }
        let budgets = [demands.thinking_budget, reasoning.budget];
        demands.thinking_budget = budgets.into_iter().flatten().min();
        let mut request = read_request(
            &mut body,
            settings,
            Input::Conversation(conversation),
            demands,
        )?;
        request.shown.hides_reasoning |= reasoning.is_hidden;
        request.max_tokens = body
            .take("max_completion_tokens")?
            .or(body.take("max_tokens")?);
        request.choices = read_choices(&mut body, &request.options.stop, 1)?;
        request.overrides.logprobs = read_logprobs(&mut body)?;
        read_for_completions(&mut body, &mut request)?;
        let chat = Self::new(&mut body, &request, settings, tools.kinds)?;
        Ok((request, chat))
    }
}

/// Reads only what decides how an output is decoded: `tools`, `tool_choice`, `parallel_tool_calls`, `response_format`,
/// `stop` and its switches, `ignore_eos` and `continue_final_message`. No field is required.
pub fn read_options(request: Value) -> Result<Options> {
    let mut body = Fields::from_json(request)?;
    let (ChatTools { toolbox, kinds }, _) = ChatTools::read(&mut body, &Recall::default())?;
    let (mut options, _) = read_demands(&mut body, toolbox, &kinds)?.settle();
    options.ignore_end = body.flag("ignore_eos")?;
    options.continues_answer = body.flag("continue_final_message")?;
    Ok(options)
}

/// Reads only what decides the prompt. `messages` is required.
pub fn read_conversation(request: Value) -> Result<Conversation> {
    let mut body = Fields::from_json(request)?;
    let recall = Recall::default();
    let (mut tools, _) = ChatTools::read(&mut body, &recall)?;
    let reasoning = ReasoningObject::read(&mut body)?;
    conversation(&mut body, &mut tools, &reasoning, &recall)
}

fn conversation(
    body: &mut Fields,
    tools: &mut ChatTools,
    reasoning: &ReasoningObject,
    recall: &Recall,
) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    conversation.messages = tools.read_messages(body, recall)?;
    let Some(last) = conversation.messages.last() else {
        return Err(ApiError::invalid("at least one message is required").in_field("messages"));
    };
    conversation.continue_last = body.flag("continue_final_message")?;
    if conversation.continue_last && last.role != Role::Assistant {
        return Err(ApiError::invalid("the last message is not the assistant's")
            .in_field("continue_final_message"));
    }
    tools.toolbox.list_in(&mut conversation);
    conversation.effort = reasoning.effort.or(body.take("reasoning_effort")?);
    let thinking = body.peek("thinking").map(read_thinking).transpose();
    conversation.thinking = thinking
        .map_err(|error| error.in_field("thinking"))?
        .flatten()
        .or(reasoning.enabled);
    conversation.template_variables = body
        .take::<Fields>("chat_template_kwargs")?
        .unwrap_or_default()
        .0;
    let documents = body.each("documents", |Fields(document)| Ok(Value::Object(document)))?;
    if !documents.is_empty() {
        conversation
            .template_variables
            .insert("documents".into(), documents.into());
    }
    if body.take("add_generation_prompt")? == Some(false) {
        conversation
            .template_variables
            .insert("add_generation_prompt".into(), false.into());
    }
    Ok(conversation)
}

/// SGLang takes a switch here, or Anthropic's object.
fn read_thinking(thinking: &Value) -> Result<Option<bool>> {
    let Value::Object(thinking) = thinking else {
        return bool::from_json(thinking.clone()).map(Some);
    };
    let read_type = |kind: String| match kind.as_str() {
        "enabled" | "adaptive" => Ok(Some(true)),
        "disabled" => Ok(Some(false)),
        "auto" => Ok(None),
        _ => Err(not_one_of(&kind, "enabled, adaptive, auto or disabled")),
    };
    Ok(Fields(thinking.clone()).with("type", read_type)?.flatten())
}

fn read_demands(body: &mut Fields, toolbox: Toolbox, kinds: &ToolKinds) -> Result<Demands> {
    let mut demands = Demands {
        toolbox,
        ..Demands::default()
    };
    demands.read_tool_choice(body, read_tool_choice)?;
    if kinds.are_functions {
        let choice = body.with("function_call", |choice| {
            read_function_call(choice, &demands.toolbox)
        })?;
        if let Some(choice) = choice {
            demands.tool_choice = choice;
        }
        demands.single_call = true;
    }
    demands.read_stop(body)?;
    demands.read_response_format(body)?;
    Ok(demands)
}

fn read_tool_choice(mut choice: Fields, toolbox: &Toolbox) -> Result<ToolChoice> {
    let read_name = |tool| {
        with_tool(tool, |_, mut function| {
            function.need_with("name", |name| toolbox.offered(name))
        })
    };
    if choice
        .peek("type")
        .is_some_and(|kind| kind == "allowed_tools")
    {
        return choice.need_with("allowed_tools", |tools| {
            read_allowed_tools(tools, |tool| read_name(tool).map(Some))
        });
    }
    read_name(choice).map(ToolChoice::Named)
}

/// Reads `function_call`, which is to `functions` what `tool_choice` is to `tools`.
fn read_function_call(choice: Value, toolbox: &Toolbox) -> Result<ToolChoice> {
    match choice.as_str() {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some(other) => Err(not_one_of(other, "none, auto or an object")),
        None => Fields::from_json(choice)?
            .need_with("name", |name| toolbox.offered(name).map(ToolChoice::Named)),
    }
}

fn read_logprobs(body: &mut Fields) -> Result<Option<TopLogprobs>> {
    let top: TopLogprobs = body.take("top_logprobs")?.unwrap_or_default();
    match body.flag("logprobs")? {
        false if top.0 > 0 => {
            Err(ApiError::invalid("`logprobs` must be true").in_field("top_logprobs"))
        }
        wanted => Ok(wanted.then_some(top)),
    }
}
