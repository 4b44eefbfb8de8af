//! Reads a Messages request.

use std::mem;

use serde_json::Value;
use tokenweir_types::{Conversation, Message, PastCall, Role};

use super::Messages;
use crate::read::{
    Demands, Fields, Function, Toolbox, Turn, list, not_one_of, parse_body, read_arguments,
    read_request, read_response_format, read_role, read_stop, read_text, read_tool_result,
    required_call, text_part,
};
use crate::seal::unseal;
use crate::{Api, ApiError, Dialect, Input, Request, Result, Settings, ToolChoice};

/// Opens a system block of Claude Code's that varies by conversation, so that no prefix would be shared.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

impl Api for Messages {
    const DIALECT: Dialect = Dialect::Anthropic;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let mut body = parse_body(body)?;
        let max_tokens = body.need("max_tokens")?;
        let omits_thinking = body
            .peek("thinking")
            .is_some_and(|thinking| thinking["display"] == "omitted");
        let mut request = read_body(body, settings)?;
        request.max_tokens = Some(max_tokens);
        let messages = Self::new(&request, omits_thinking);
        Ok((request, messages))
    }
}

impl Messages {
    /// Reads the body of `POST /v1/messages/count_tokens`, which has no `max_tokens`.
    pub fn read_for_counting(body: &[u8], settings: &Settings) -> Result<Request> {
        read_body(parse_body(body)?, settings)
    }
}

fn read_body(mut body: Fields, settings: &Settings) -> Result<Request> {
    body.refuse(&["mcp_servers", "container"])?;
    let mut conversation = read_conversation(&mut body)?;
    let mut demands = Demands::default();
    body.with("thinking", |mut thinking: Fields| {
        demands.thinking_budget = thinking.take("budget_tokens")?;
        conversation.thinking = Some(read_thinking(thinking)?);
        Ok(())
    })?;
    body.each("tools", |tool| read_tool(tool, &mut demands.toolbox))?;
    conversation.tools = mem::take(&mut demands.toolbox.definitions);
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
        conversation.effort = config.take("effort")?;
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

fn read_conversation(body: &mut Fields) -> Result<Conversation> {
    let mut messages = Vec::new();
    body.each("messages", |message| add_message(message, &mut messages))?;
    // A final assistant message with no text leaves nothing to continue.
    let is_silent = |message: &Message| message.content.iter().all(String::is_empty);
    let is_prefill =
        |message: &Message| message.role == Role::Assistant && message.calls.is_empty();
    messages.pop_if(|last| is_prefill(last) && is_silent(last));
    if messages.is_empty() {
        return Err(ApiError::invalid("at least one message is required").in_field("messages"));
    }

    let mut conversation = Conversation::default();
    conversation.continue_last = messages.last().is_some_and(is_prefill);
    let mut system = body.with("system", read_text)?.unwrap_or_default();
    system.retain(|block| !block.is_empty() && !block.starts_with(BILLING_HEADER));
    if !system.is_empty() {
        messages.insert(0, Message::new(Role::System, system));
    }
    conversation.messages = messages;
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

/// Adds a message, after a message of its own for each tool result in it.
fn add_message(mut fields: Fields, messages: &mut Vec<Message>) -> Result<()> {
    let mut message = Message::new(
        read_role(&mut fields, &[Role::User, Role::Assistant, Role::System])?,
        Vec::new(),
    );
    let earlier = messages.len();
    fields.need_with("content", |content: Value| {
        if content.is_array() {
            list(content, |block| add_block(block, &mut message, messages))?;
        } else {
            message.content = read_text(content)?;
        }
        Ok(())
    })?;
    let is_only_results = messages.len() > earlier && message.content.is_empty();
    if !is_only_results {
        messages.push(message);
    }
    Ok(())
}

fn add_block(mut block: Fields, message: &mut Message, results: &mut Vec<Message>) -> Result<()> {
    match (block.need::<String>("type")?.as_str(), message.role) {
        ("thinking", Role::Assistant) => {
            let text = block
                .take("thinking")?
                .filter(|text: &String| !text.is_empty());
            let signature = block.take::<String>("signature")?;
            message.add_reasoning(text.or_else(|| unseal(&signature?)).unwrap_or_default());
        }
        ("redacted_thinking", _) => {}
        ("tool_use", Role::Assistant) => {
            let arguments = read_arguments(&mut block, "input")?;
            message.calls.push(PastCall::new(
                block.need("id")?,
                block.need("name")?,
                arguments,
            ));
        }
        ("tool_result", Role::User) => {
            results.push(read_tool_result(&mut block, "content", "tool_use_id")?)
        }
        (kind @ ("thinking" | "tool_use" | "tool_result"), _) => {
            return Err(ApiError::invalid(format!(
                "a message with this role cannot hold `{kind}`"
            ))
            .in_field("type"));
        }
        (kind, Role::Assistant) => message.add_text(text_part(kind, block)?),
        (kind, _) => message.content.push(text_part(kind, block)?),
    }
    Ok(())
}

fn read_tool(mut tool: Fields, toolbox: &mut Toolbox) -> Result<()> {
    if tool.peek("input_schema").is_none() {
        tracing::info!("left a tool without `input_schema` out of the prompt");
        return Ok(());
    }
    toolbox.add(Function::read(&mut tool, "input_schema")?)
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
