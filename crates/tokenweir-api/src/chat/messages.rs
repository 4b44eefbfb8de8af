//! The messages and tools of a Chat Completions request.

use std::collections::HashSet;

use serde_json::Value;
use tokenweir_types::{Message, PastCall, Role};

use super::calls::ToolKinds;
use crate::known::{ApiName, IgnoredFields};
use crate::read::{
    DeclaredTools, Fields, FromJson, Function, Recall, Toolbox, add_content, add_part, not_one_of,
    read_arguments, read_role, read_tool_result,
};
use crate::{ApiError, Result, custom};

const ROLES: [(&str, Role); 6] = [
    ("user", Role::User),
    ("assistant", Role::Assistant),
    ("tool", Role::Tool),
    ("system", Role::System),
    ("developer", Role::Developer),
    ("function", Role::Tool),
];

/// The tools of a request, and how they were offered.
pub(super) struct ChatTools {
    pub(super) toolbox: Toolbox,
    pub(super) kinds: ToolKinds,
}

impl ChatTools {
    /// Reads `tools`, or the older `functions`. It also gives the fields of the tools that are ignored.
    pub(super) fn read(body: &mut Fields, recall: &Recall) -> Result<(Self, IgnoredFields)> {
        let declare = |tool, declared: &mut DeclaredTools| {
            let function = read_tool(tool, &mut declared.custom)?;
            declared.toolbox.declare(function)
        };
        let DeclaredTools {
            mut toolbox,
            custom,
            ignored_fields,
        } = recall.tools(|| DeclaredTools::read(body, ApiName::Chat, declare))?;
        let has_tools = !toolbox.is_empty();
        let functions = body.each("functions", |function| {
            toolbox.declare(Function::read_verbatim(function)?)
        })?;
        let are_functions = !functions.is_empty();
        if are_functions && has_tools {
            return Err(ApiError::invalid("cannot be given with `tools`").in_field("functions"));
        }
        let kinds = ToolKinds {
            are_functions,
            custom,
        };
        Ok((Self { toolbox, kinds }, ignored_fields))
    }

    pub(super) fn read_messages(
        &mut self,
        body: &mut Fields,
        recall: &Recall,
    ) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        body.each("messages", |entry: Value| {
            let index = messages.len();
            if let Some(known) = recall.entry(index) {
                messages.extend_from_slice(&known.messages);
                return Ok(());
            }
            let changes = self.toolbox.changes();
            messages.push(self.read_message(Fields::from_json(entry)?)?);
            if self.toolbox.changes() == changes {
                recall.remember_entry(index, messages[index].role, &messages[index..]);
            }
            Ok(())
        })?;
        Ok(messages)
    }

    fn read_message(&mut self, mut fields: Fields) -> Result<Message> {
        let role = read_role(&mut fields, &ROLES)?;
        let mut message = Message::new(role, Vec::new());
        let toolbox = &mut self.toolbox;
        match role {
            Role::Assistant => read_assistant_message(&mut fields, &mut message, toolbox)?,
            Role::Tool => {
                message = read_tool_result(&mut fields, ["content", "tool_call_id"], toolbox)?;
            }
            _ if fields.peek("content").is_none() && fields.peek("tools").is_some() => {}
            _ => fields.need_with("content", |content| {
                add_content(content, &mut message, toolbox)
            })?,
        }
        // On an assistant's message, `tools` is a client's own record of what was used.
        if role != Role::Assistant {
            fields.each("tools", |tool| {
                let function = read_tool(tool, &mut self.kinds.custom)?;
                self.toolbox.add(function, &mut message)
            })?;
        }
        message.name = fields.take("name")?;
        Ok(message)
    }
}

fn read_tool(tool: Fields, custom_names: &mut HashSet<String>) -> Result<Function> {
    with_tool(tool, |kind, inner| match kind {
        ToolType::Function => Function::read_verbatim(inner),
        ToolType::Custom => {
            let function = custom::read_function(inner)?;
            custom_names.insert(function.name.clone());
            Ok(function)
        }
    })
}

#[derive(Clone, Copy)]
pub(super) enum ToolType {
    Function,
    Custom,
}

/// Reads the inner object of `{"type": "function", "function": {…}}` or `{"type": "custom", "custom": {…}}`.
pub(super) fn with_tool<T>(
    mut tool: Fields,
    read: impl FnOnce(ToolType, Fields) -> Result<T>,
) -> Result<T> {
    match tool.take::<String>("type")?.as_deref() {
        None | Some("function") => {
            tool.need_with("function", |inner| read(ToolType::Function, inner))
        }
        Some("custom") => tool.need_with("custom", |inner| read(ToolType::Custom, inner)),
        Some(other) => Err(not_one_of(other, "function or custom").in_field("type")),
    }
}

fn read_assistant_message(
    fields: &mut Fields,
    message: &mut Message,
    toolbox: &mut Toolbox,
) -> Result<()> {
    fields.with("content", |content| add_content(content, message, toolbox))?;
    let nonempty = |text: Option<String>| text.filter(|text| !text.is_empty());
    message.content.extend(nonempty(fields.take("refusal")?));
    if fields.is_set("audio") {
        add_part("audio", Fields::default(), message, toolbox)?;
    }
    let reasoning = nonempty(fields.take("reasoning_content")?).or(fields.take("reasoning")?);
    message.reasoning = reasoning.or(message.reasoning.take());
    message.calls = fields.each("tool_calls", read_past_call)?;
    if fields.is_set("function_call") {
        let call = fields.need_with("function_call", |call| read_call(String::new(), call))?;
        message.calls.push(call);
    }
    Ok(())
}

fn read_past_call(mut call: Fields) -> Result<PastCall> {
    let id = call.take("id")?.unwrap_or_default();
    // Some clients leave a streamed call's `type` empty or repeat it, so the inner object decides.
    if call.peek("custom").is_none() {
        return call.need_with("function", |function| read_call(id, function));
    }
    call.need_with("custom", |mut inner: Fields| {
        let arguments = custom::arguments(inner.take("input")?.unwrap_or_default());
        Ok(PastCall::new(id, inner.need("name")?, arguments))
    })
}

fn read_call(id: String, mut function: Fields) -> Result<PastCall> {
    let name = function.need("name")?;
    let arguments = read_arguments(&mut function, "arguments")?;
    Ok(PastCall::new(id, name, arguments))
}
