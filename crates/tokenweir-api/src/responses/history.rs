//! Items, as the messages and settings of a conversation.

use serde_json::Value;
use tokenweir_types::{Conversation, Message, PastCall, Role};

use super::compaction::{self, Summary};
use super::input::OTHER_ID_PREFIX;
use super::summarized;
use super::tools::ToolNames;
use crate::read::{
    Demands, Fields, PiecewiseTurn, add_content, each_part, is_encoded, list, note_unknown,
    omitted, push_image, push_part, read_arguments, read_response_format, read_role, read_text,
    read_tool_result, readable, readable_fields,
};
use crate::seal::unseal;
use crate::{ApiError, Result, custom, limits};

const ROLES: [(&str, Role); 4] = [
    ("user", Role::User),
    ("assistant", Role::Assistant),
    ("system", Role::System),
    ("developer", Role::Developer),
];

/// The fields in which a hosted tool's item may have what the tool gave.
const OUTCOME_FIELDS: [&str; 5] = ["output", "outputs", "result", "results", "error"];

/// All that items can change: they add messages, and also tools and settings.
#[derive(Clone, Debug, Default)]
pub(super) struct ItemReader {
    pub(super) conversation: Conversation,
    pub(super) demands: Demands,
    pub(super) names: ToolNames,
    /// In a compaction, the items that stay beside the summary.
    pub(super) kept_items: Option<Vec<Value>>,
    /// How often a summary has taken the place of earlier messages.
    pub(super) replacements: usize,
    pub(super) compared_bytes: usize,
}

impl ItemReader {
    /// Adds items. It makes no difference how a list of them is split over calls.
    pub(super) fn add_items(&mut self, items: Vec<Value>) -> Result<()> {
        list(Value::Array(items), |item| self.add_item(item)).map(drop)
    }

    /// Reads `reasoning.effort` and `text.format`, of the request or of an item that updates them.
    pub(super) fn read_settings(&mut self, fields: &mut Fields) -> Result<()> {
        let read_format = |format| {
            read_response_format(format, |format| {
                Ok((format.need("schema")?, format.flag("strict")?))
            })
        };
        let format = fields.with("text", |mut text: Fields| text.with("format", read_format))?;
        if let Some(format) = format.flatten() {
            self.demands.response_format = format;
        }
        let effort = fields.with("reasoning", |mut reasoning: Fields| {
            reasoning.take("effort")
        })?;
        self.conversation.effort = effort.flatten().or(self.conversation.effort);
        Ok(())
    }

    pub(super) fn add_item(&mut self, mut item: Fields) -> Result<()> {
        if let Some(kept_items) = &mut self.kept_items {
            kept_items.extend(compaction::kept_item(&item));
        }
        match item.need::<String>("type")?.as_str() {
            "message" => self.add_message(item)?,
            "agent_message" => self.push(read_agent_message(item)?),
            "reasoning" => {
                if let Some(reasoning) = read_reasoning(item)? {
                    assistant_turn(&mut self.conversation).add_reasoning(reasoning);
                }
            }
            "function_call" => {
                let arguments = read_arguments(&mut item, "arguments")?;
                self.add_call(item, arguments)?;
            }
            "custom_tool_call" => {
                let arguments = custom::arguments(item.take("input")?.unwrap_or_default());
                self.add_call(item, arguments)?;
            }
            "function_call_output" | "custom_tool_call_output" => self.add_result(item)?,
            "additional_tools" => {
                self.add_tools(item, Message::new(Role::Developer, Vec::new()))?;
            }
            "tool_search_output" => {
                let mut result = Message::new(Role::Tool, Vec::new());
                result.call_id = item.take("call_id")?;
                self.add_tools(item, result)?;
            }
            "configuration_update" => self.update(item)?,
            kind @ ("compaction" | "compaction_summary") => match Summary::take_from(&mut item)? {
                Some(summary) => self.add_summary(&summary)?,
                None => self.push(Message::new(Role::User, vec![note_unknown(kind, item)])),
            },
            "compaction_trigger" => {
                let problem = "`compaction_trigger` items are not supported";
                return Err(ApiError::invalid(problem).in_field("type"));
            }
            // A history that another provider began holds what its hosted tools did.
            kind if kind.ends_with("_output") => self.add_hosted_result(item)?,
            kind if kind.ends_with("_call") || kind == "program" => {
                self.add_hosted_call(kind.trim_end_matches("_call"), item)?;
            }
            kind => self.push(Message::new(Role::User, vec![note_unknown(kind, item)])),
        }
        Ok(())
    }

    fn add_message(&mut self, mut item: Fields) -> Result<()> {
        let role = read_role(&mut item, &ROLES)?;
        if role != Role::Assistant {
            self.push(Message::new(role, Vec::new()));
        }
        let message = match self.conversation.messages.last_mut() {
            Some(last) if last.role == role => last,
            _ => assistant_turn(&mut self.conversation),
        };
        item.need_with("content", |content| {
            add_content(content, message, &mut self.demands.toolbox)
        })?;
        if role == Role::Assistant {
            message.join_text();
        }
        Ok(())
    }

    fn add_summary(&mut self, summary: &Summary) -> Result<()> {
        let messages = &mut self.conversation.messages;
        self.compared_bytes += summarized::compared_bytes(messages);
        limits::COMPARED_HISTORY_BYTES.check(self.compared_bytes)?;
        if let Some(digest) = summary.summarized
            && summarized::remove(messages, digest)
        {
            self.replacements += 1;
        }
        self.push(summary.message());
        Ok(())
    }

    fn add_call(&mut self, mut item: Fields, arguments: String) -> Result<()> {
        let name = self
            .names
            .shown(item.take("namespace")?, item.need("name")?);
        let call = PastCall::new(item.need("call_id")?, name, arguments);
        assistant_turn(&mut self.conversation).calls.push(call);
        Ok(())
    }

    fn add_result(&mut self, mut item: Fields) -> Result<()> {
        let toolbox = &mut self.demands.toolbox;
        let mut result = read_tool_result(&mut item, ["output", "call_id"], toolbox)?;
        if result.call_id.is_none() {
            let namespace = item.take("namespace")?;
            result.name = item.with("name", |name| Ok(self.names.shown(namespace, name)))?;
        }
        self.push(result);
        Ok(())
    }

    /// Without a `call_id`, the item is the call and its result in one. A search for tools always has its result apart.
    fn add_hosted_call(&mut self, tool: &str, mut item: Fields) -> Result<()> {
        let call_id: Option<String> = item.take("call_id")?;
        let has_result = call_id.is_none() && tool != "tool_search";
        let id = match call_id {
            // The item's own id may be made up for this request, and the prompt must be the same on the next.
            None if has_result => format!("hosted_{}", self.conversation.messages.len()),
            id => id.unwrap_or_default(),
        };
        let result = has_result.then(|| hosted_result(&mut item, id.clone()));
        let name = item.take("name")?.unwrap_or_else(|| tool.to_owned());
        let arguments = match item.peek("arguments") {
            Some(_) => read_arguments(&mut item, "arguments")?,
            None => readable_fields(item),
        };
        let call = PastCall::new(id, name, arguments);
        match result {
            Some(result) => self.add_answered_call(call, result),
            None => assistant_turn(&mut self.conversation).calls.push(call),
        }
        Ok(())
    }

    /// It goes before a turn whose calls still wait, which it would otherwise part from their results.
    fn add_answered_call(&mut self, call: PastCall, result: Message) {
        let messages = &mut self.conversation.messages;
        let waiting = messages.pop_if(|last| !last.calls.is_empty());
        assistant_turn(&mut self.conversation).calls.push(call);
        self.push(result);
        self.conversation.messages.extend(waiting);
    }

    fn add_hosted_result(&mut self, mut item: Fields) -> Result<()> {
        // `local_shell_call_output` has its call's id as its own. One that we made up would differ on the next request.
        let own_id = item.take::<String>("id")?;
        let own_id = own_id.filter(|id| !id.starts_with(OTHER_ID_PREFIX));
        let id = item.take("call_id")?.or(own_id);
        self.push(hosted_result(&mut item, id.unwrap_or_default()));
        Ok(())
    }

    fn add_tools(&mut self, mut item: Fields, mut message: Message) -> Result<()> {
        for function in self
            .names
            .read_tools(&mut item, &mut self.demands.toolbox)?
        {
            self.demands.toolbox.add(function, &mut message)?;
        }
        self.push_change(message);
        Ok(())
    }

    fn update(&mut self, mut item: Fields) -> Result<()> {
        self.read_settings(&mut item)?;
        let mut message = Message::new(Role::Developer, Vec::new());
        item.with("tools", |update| {
            let toolbox = &mut self.demands.toolbox;
            self.names.update(update, toolbox, &mut message)
        })?;
        self.push_change(message);
        Ok(())
    }

    /// Adds the message that tells of a change of tools, unless it has nothing to tell and answers no call.
    fn push_change(&mut self, message: Message) {
        if message.role == Role::Tool || !message.tools.is_empty() || !message.content.is_empty() {
            self.push(message);
        }
    }

    fn push(&mut self, message: Message) {
        self.conversation.messages.push(message);
    }
}

/// Adjacent reasoning, assistant messages and calls make one turn, in whatever order they come.
fn assistant_turn(Conversation { messages, .. }: &mut Conversation) -> &mut Message {
    if messages
        .last()
        .is_none_or(|last| last.role != Role::Assistant)
    {
        messages.push(Message::new(Role::Assistant, Vec::new()));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}

fn read_reasoning(mut item: Fields) -> Result<Option<String>> {
    let content = item.with("content", read_text)?.map(|parts| parts.concat());
    let sealed = item
        .take::<String>("encrypted_content")?
        .and_then(|sealed| unseal(&sealed));
    let summary = item
        .with("summary", read_text)?
        .map(|parts| parts.join("\n\n"));
    Ok([content, sealed, summary]
        .into_iter()
        .flatten()
        .find(|text| !text.is_empty()))
}

/// Codex's message from one agent to another, which is the user's to the one that gets it.
fn read_agent_message(mut item: Fields) -> Result<Message> {
    let author = item.take::<String>("author")?;
    let heading = author.map(|author| format!("[Message from {author}]"));
    let mut message = Message::new(Role::User, Vec::from_iter(heading));
    item.need_with("content", |content| {
        each_part(content, |kind, mut part| {
            if kind != "encrypted_content" {
                return push_part(kind, part, &mut message);
            }
            // Codex puts an argument of the model's here, which only OpenAI's servers encrypt.
            let text = Some(part.need::<String>(kind)?).filter(|text| !is_encoded(text));
            let text = text.unwrap_or_else(|| omitted("encrypted content"));
            message.content.push(text);
            Ok(())
        })
    })?;
    Ok(message)
}

/// Takes what a hosted tool gave out of its item or, if that has nothing, its status.
fn hosted_result(item: &mut Fields, call_id: String) -> Message {
    let mut take = |name| item.0.shift_remove(name).filter(|value| !value.is_null());
    let mut outcomes = Vec::from_iter(OUTCOME_FIELDS.into_iter().filter_map(&mut take));
    if outcomes.is_empty() {
        outcomes.extend(take("status"));
    }
    let mut result = Message::new(Role::Tool, Vec::new());
    for outcome in outcomes {
        if outcome["type"] == "computer_screenshot" {
            push_image(outcome, &mut result);
        } else {
            result.content.push(readable(outcome));
        }
    }
    result.call_id = Some(call_id);
    result
}
