//! Reads a Messages request.

use serde_json::Value;
use tokenweir_types::{Conversation, Message, Role};

use super::Messages;
use super::blocks::read_messages;
use crate::known::{ApiName, IgnoredFields};
use crate::read::{
    DeclaredTools, Demands, Fields, Function, Recall, Toolbox, not_one_of, parse_body,
    read_request, read_response_format, read_stop, read_text, required_call,
};
use crate::{Api, ApiError, Dialect, Input, PartMemory, Request, Result, Settings, ToolChoice};

/// Opens a system block of Claude Code's that varies by conversation, so that no prefix would be shared.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

impl Api for Messages {
    const DIALECT: Dialect = Dialect::Anthropic;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        Self::read_with_memory(body, settings, None)
    }

    fn read_with_memory(
        body: &[u8],
        settings: &Settings,
        memory: Option<&dyn PartMemory>,
    ) -> Result<(Request, Self)> {
        let (mut body, recall) = Recall::parse(body, ApiName::Messages, memory)?;
        let max_tokens = body.need("max_tokens")?;
        let omits_thinking = body
            .peek("thinking")
            .is_some_and(|thinking| thinking["display"] == "omitted");
        let mut request = read_body(body, settings, &recall)?;
        request.max_tokens = Some(max_tokens);
        let messages = Self::new(&request, omits_thinking);
        Ok((request, messages))
    }
}

impl Messages {
    /// Reads the body of `POST /v1/messages/count_tokens`, which has no `max_tokens`.
    pub fn read_for_counting(body: &[u8], settings: &Settings) -> Result<Request> {
        let mut body = parse_body(body)?;
        // It does not change the count.
        body.take::<Value>("compaction")?;
        read_body(body, settings, &Recall::default())
    }
}

fn read_body(mut body: Fields, settings: &Settings, recall: &Recall) -> Result<Request> {
    let declare = |tool, declared: &mut DeclaredTools| read_tool(tool, &mut declared.toolbox);
    let tools = recall.tools(|| DeclaredTools::read(&mut body, ApiName::Messages, declare))?;
    let mut demands = Demands {
        ignored_fields: IgnoredFields::screen(&body, ApiName::Messages)?.and(tools.ignored_fields),
        toolbox: tools.toolbox,
        ..Demands::default()
    };
    let mut conversation = read_conversation(&mut body, &mut demands.toolbox, recall)?;
    body.with("thinking", |mut thinking: Fields| {
        demands.read_budget_tokens(&mut thinking)?;
        thinking.take::<String>("display")?;
        conversation.thinking = Some(read_thinking(thinking)?);
        Ok(())
    })?;
    body.with("tool_choice", |choice| {
        read_tool_choice(choice, &mut demands)
    })?;
    demands.stop = body.with("stop_sequences", read_stop)?.unwrap_or_default();

    // This API has no flag for it: its schemas are always strict.
    let read_format =
        |format| read_response_format(format, |format| Ok((format.need("schema")?, true)));
    // The format's place in the beta, which some clients still use.
    let mut format = body.with("output_format", read_format)?;
    body.with("output_config", |mut config: Fields| {
        conversation.effort = conversation.effort.or(config.take("effort")?);
        format = config.with("format", read_format)?.or(format.take());
        Ok(())
    })?;
    demands.response_format = format.unwrap_or_default();
    read_request(
        &mut body,
        settings,
        Input::Conversation(conversation),
        demands,
    )
}

fn read_conversation(
    body: &mut Fields,
    toolbox: &mut Toolbox,
    recall: &Recall,
) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    read_messages(body, &mut conversation, toolbox, recall)?;
    let messages = &mut conversation.messages;
    // A final assistant message with no text and no thinking leaves nothing to continue.
    let is_silent = |message: &Message| {
        message.content.iter().all(String::is_empty) && message.reasoning.is_none()
    };
    let is_prefill =
        |message: &Message| message.role == Role::Assistant && message.calls.is_empty();
    messages.pop_if(|last| is_prefill(last) && is_silent(last));
    if messages.is_empty() {
        return Err(ApiError::invalid("at least one message is required").in_field("messages"));
    }

    conversation.continue_last = messages.last().is_some_and(is_prefill);
    let mut system = body.with("system", read_text)?.unwrap_or_default();
    system.retain(|block| !block.is_empty() && !block.starts_with(BILLING_HEADER));
    if !system.is_empty() {
        messages.insert(0, Message::new(Role::System, system));
    }
    toolbox.list_in(&mut conversation);
    conversation.template_variables = body
        .take::<Fields>("chat_template_kwargs")?
        .unwrap_or_default()
        .0;
    Ok(conversation)
}

fn read_thinking(mut thinking: Fields) -> Result<bool> {
    thinking.need_with("type", |kind: String| match kind.as_str() {
        "enabled" | "adaptive" | "between_tools" => Ok(true),
        "disabled" => Ok(false),
        _ => Err(not_one_of(
            &kind,
            "enabled, adaptive, between_tools or disabled",
        )),
    })
}

fn read_tool(mut tool: Fields, toolbox: &mut Toolbox) -> Result<()> {
    let kind: String = tool.take("type")?.unwrap_or_default();
    if tool.peek("input_schema").is_none() {
        toolbox.needs_hosted_search |= kind.starts_with("tool_search");
        if matches!(kind.as_str(), "" | "custom") {
            tracing::info!("left a tool without `input_schema` out of the prompt");
        } else {
            toolbox.hosted.push(kind);
        }
        return Ok(());
    }
    let mut function = Function::read(&mut tool, "input_schema")?;
    function.is_deferred = tool.flag("defer_loading")?;
    for example in tool.each("input_examples", |Fields(input)| Ok(Value::Object(input)))? {
        function.add_to_description(&format!("Example input: {example}"));
    }
    toolbox.declare(function)
}

fn read_tool_choice(mut choice: Fields, demands: &mut Demands) -> Result<()> {
    demands.single_call = choice.flag("disable_parallel_tool_use")?;
    demands.tool_choice = match choice.need::<String>("type")?.as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => required_call(&demands.toolbox)?,
        "tool" => {
            ToolChoice::Named(choice.need_with("name", |name| demands.toolbox.offered(name))?)
        }
        other => return Err(not_one_of(other, "auto, any, tool or none").in_field("type")),
    };
    Ok(())
}
