//! Reads a Chat Completions request.

use std::mem;

use serde_json::Value;
use tokenweir_core::Options;
use tokenweir_types::{Conversation, Message, PastCall, Role};

use super::stream::Chat;
use crate::read::{
    Demands, Fields, FromJson, Function, Schema, Toolbox, TopLogprobs, parse_body,
    read_allowed_tools, read_arguments, read_choices, read_request, read_response_format,
    read_role, read_text, read_tool_result,
};
use crate::{Api, ApiError, Dialect, Input, Request, Result, Settings, ToolChoice};

impl Api for Chat {
    const DIALECT: Dialect = Dialect::OpenAi;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let mut body = parse_body(body)?;
        body.refuse(&["audio", "web_search_options", "functions"])?;
        let mut demands = read_demands(&mut body)?;
        let conversation = conversation(&mut body, &mut demands.toolbox)?;
        let mut request = read_request(
            &mut body,
            settings,
            Input::Conversation(conversation),
            demands,
        )?;
        request.max_tokens = body
            .take("max_completion_tokens")?
            .or(body.take("max_tokens")?);
        request.choices = read_choices(&mut body, &request.options.stop)?;
        request.overrides.logprobs = read_logprobs(&mut body)?;
        let chat = Self::new(&mut body, &request, settings)?;
        Ok((request, chat))
    }
}

/// Reads only what decides how an output is decoded: `tools`, `tool_choice`, `parallel_tool_calls`, `response_format`,
/// `stop` and its switches, `ignore_eos` and `continue_final_message`. No field is required.
pub fn read_options(request: Value) -> Result<Options> {
    let mut body = Fields::from_json(request)?;
    let (mut options, _) = read_demands(&mut body)?.settle();
    options.ignore_end = body.flag("ignore_eos")?;
    options.continues_answer = body.flag("continue_final_message")?;
    Ok(options)
}

/// Reads only what decides the prompt. `messages` is required.
pub fn read_conversation(request: Value) -> Result<Conversation> {
    let mut body = Fields::from_json(request)?;
    let mut toolbox = read_tools(&mut body)?;
    conversation(&mut body, &mut toolbox)
}

fn conversation(body: &mut Fields, toolbox: &mut Toolbox) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    conversation.messages = body.each("messages", read_message)?;
    let Some(last) = conversation.messages.last() else {
        return Err(ApiError::invalid("at least one message is required").in_field("messages"));
    };
    conversation.continue_last = body.flag("continue_final_message")?;
    if conversation.continue_last && last.role != Role::Assistant {
        return Err(ApiError::invalid("the last message is not the assistant's")
            .in_field("continue_final_message"));
    }
    conversation.tools = mem::take(&mut toolbox.definitions);
    conversation.effort = body.take("reasoning_effort")?;
    conversation.template_variables = body
        .take::<Fields>("chat_template_kwargs")?
        .unwrap_or_default()
        .0;
    if body.take("add_generation_prompt")? == Some(false) {
        conversation
            .template_variables
            .insert("add_generation_prompt".into(), false.into());
    }
    Ok(conversation)
}

fn read_message(mut fields: Fields) -> Result<Message> {
    let role = read_role(
        &mut fields,
        &[
            Role::User,
            Role::Assistant,
            Role::Tool,
            Role::System,
            Role::Developer,
        ],
    )?;
    let mut message = match role {
        Role::Assistant => read_assistant_message(&mut fields)?,
        Role::Tool => read_tool_result(&mut fields, "content", "tool_call_id")?,
        _ => Message::new(role, fields.need_with("content", read_text)?),
    };
    message.name = fields.take("name")?;
    Ok(message)
}

fn read_assistant_message(fields: &mut Fields) -> Result<Message> {
    fields.refuse(&["audio", "function_call"])?;
    let mut message = Message::new(
        Role::Assistant,
        fields.with("content", read_text)?.unwrap_or_default(),
    );
    let reasoning = fields
        .take("reasoning_content")?
        .filter(|text: &String| !text.is_empty());
    message.reasoning = reasoning.or(fields.take("reasoning")?);
    message.calls = fields.each("tool_calls", read_past_call)?;
    Ok(message)
}

fn read_past_call(mut call: Fields) -> Result<PastCall> {
    let id = call.take("id")?.unwrap_or_default();
    call.need_with("function", |mut function: Fields| {
        Ok(PastCall::new(
            id,
            function.need("name")?,
            read_arguments(&mut function, "arguments")?,
        ))
    })
}

fn read_demands(body: &mut Fields) -> Result<Demands> {
    let mut demands = Demands {
        toolbox: read_tools(body)?,
        ..Demands::default()
    };
    demands.read_tool_choice(body, read_tool_choice)?;
    demands.read_stop(body)?;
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
    demands.response_format = format.unwrap_or_default();
    Ok(demands)
}

fn read_tools(body: &mut Fields) -> Result<Toolbox> {
    let mut toolbox = Toolbox::default();
    body.each("tools", |tool| {
        with_function(tool, |mut function| {
            // Templates print a definition whole, so it keeps the client's keys in the client's order.
            function.0.retain(|_, value| !value.is_null());
            toolbox.add_as(
                function.0.clone(),
                Function::read(&mut function, "parameters")?,
            )
        })
    })?;
    Ok(toolbox)
}

fn read_tool_choice(mut choice: Fields, toolbox: &Toolbox) -> Result<ToolChoice> {
    let read_name = |tool| {
        with_function(tool, |mut function| {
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

/// Reads the inner object of `{"type": "function", "function": {…}}`.
fn with_function<T>(mut tool: Fields, read: impl FnOnce(Fields) -> Result<T>) -> Result<T> {
    tool.expect_only("type", "function")?;
    tool.need_with("function", read)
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
