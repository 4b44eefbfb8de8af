//! The passes that tell the model of tools that the template would not show.

use std::mem;

use serde_json::Value;
use tokenweir_core::{Call, Format};

use super::calls::write_calls;
use super::{History, MendContext, TemplateMessage};
use crate::template::habits::ToolList;
use crate::{HistoryMend, Role};

const OFFERED: &str =
    "# Tools\n\nYou can call these tools. Each has a JSON Schema of its arguments.";
const ADDED: &str =
    "You can call these tools from now on. Each has a JSON Schema of its arguments.";
const HOW_TO_CALL: &str =
    "To call a tool, write this with the tool's name and your arguments, and wait for its result:";

/// Makes sure that the request's own tools are shown.
pub(super) fn describe_offered(history: &mut History) {
    let list = history.context.habits.tool_list;
    if list == ToolList::Shown || history.tools.is_empty() {
        return;
    }
    let first = history.messages.first();
    let lacks_system = !first.is_some_and(|first| first.is_instruction());
    if lacks_system {
        let system = TemplateMessage::saying(Role::System, "");
        history.messages.insert(0, system);
    }
    if list == ToolList::ShownInSystemMessage {
        let mend = lacks_system.then_some(HistoryMend::TurnAdded);
        return history.mends.extend(mend);
    }
    let system = &mut history.messages[0];
    let tools = history.tools.iter().map(AsRef::as_ref);
    system.add_paragraph(&describe(OFFERED, tools, history.context));
    system.add_paragraph(&call_syntax(history.context.format));
    history.mends.insert(HistoryMend::ToolsDescribed);
    if list == ToolList::Refused {
        history.tools.clear();
    }
}

/// Shows the tools that a message adds where it stands, so that the prompt before it stays as it was.
pub(super) fn describe_added(history: &mut History) {
    let context = history.context;
    if history.messages.iter().all(|next| next.tools.is_empty()) {
        return;
    }
    // A template tells how to call only when it has tools to list.
    let mut lacks_syntax = history.tools.is_empty();
    for mut message in mem::take(&mut history.messages) {
        let tools = mem::take(&mut message.tools);
        if tools.is_empty() {
            history.messages.push(message);
            continue;
        }
        if message.is_instruction() && context.habits.shows_added_tools {
            history
                .messages
                .extend(message.has_content().then_some(message));
            history.messages.push(TemplateMessage {
                tools,
                ..TemplateMessage::saying(Role::System, "")
            });
            continue;
        }
        message.add_paragraph(&describe(ADDED, tools.iter(), context));
        if mem::take(&mut lacks_syntax) {
            message.add_paragraph(&call_syntax(context.format));
        }
        history.messages.push(message);
        history.mends.insert(HistoryMend::AddedToolsDescribed);
    }
}

fn describe<'t>(
    heading: &str,
    tools: impl Iterator<Item = &'t Value>,
    context: MendContext,
) -> String {
    let lines = tools.map(|tool| tool.get("function").unwrap_or(tool).to_string());
    let lines = Vec::from_iter(lines).join("\n");
    format!("{heading}\n\n{}", context.guard.text(&lines))
}

/// An example that the format itself writes, and so one that the decoder reads. It is empty if there is no such way.
fn call_syntax(format: Option<&Format>) -> String {
    if !format.is_some_and(Format::has_calls) {
        return String::new();
    }
    let example = Call::new("tool_name", r#"{"argument_name": "value"}"#);
    format!("{HOW_TO_CALL}\n\n{}", write_calls(vec![example], format))
}
