//! The blocks of a Messages request, as messages.

use std::mem;

use serde_json::Value;
use tokenweir_types::{Conversation, Message, PastCall, Role};

use crate::Result;
use crate::read::{
    Fields, FromJson, Function, PiecewiseTurn, Recall, Toolbox, add_part, each_part, note_unknown,
    read_arguments, read_role, read_tool_result, readable,
};

const ROLES: [(&str, Role); 3] = [
    ("user", Role::User),
    ("assistant", Role::Assistant),
    ("system", Role::System),
];

const FAILURE_NOTE: &str = "[The tool failed.]";

/// Reads `messages` into the conversation.
pub(super) fn read_messages(
    body: &mut Fields,
    conversation: &mut Conversation,
    toolbox: &mut Toolbox,
    recall: &Recall,
) -> Result<()> {
    let mut reader = BlockReader {
        conversation,
        toolbox,
        fleeting: Vec::new(),
        has_cleared: false,
    };
    let mut index = 0;
    body.each("messages", |entry| {
        reader.add_entry(entry, index, recall)?;
        index += 1;
        Ok(())
    })?;
    if reader.has_cleared {
        let messages = &mut conversation.messages;
        messages.retain(|message| message.role != Role::System || !is_blank(message));
    }
    Ok(())
}

struct BlockReader<'a> {
    conversation: &'a mut Conversation,
    toolbox: &'a mut Toolbox,
    /// The places of the system messages whose text is shown only until the user's next message.
    fleeting: Vec<usize>,
    has_cleared: bool,
}

impl BlockReader<'_> {
    fn add_entry(&mut self, entry: Value, index: usize, recall: &Recall) -> Result<()> {
        if let Some(known) = recall.entry(index) {
            self.clear_fleeting_before(known.role);
            let messages = &mut self.conversation.messages;
            messages.extend_from_slice(&known.messages);
            return Ok(());
        }
        let mut fields = Fields::from_json(entry)?;
        let role = read_role(&mut fields, &ROLES)?;
        let sways_others =
            fields.peek("output_config").is_some() || fields.peek("clear_at").is_some();
        let (earlier, changes) = (self.conversation.messages.len(), self.toolbox.changes());
        self.add_message(role, fields)?;
        if !sways_others && self.toolbox.changes() == changes {
            recall.remember_entry(index, role, &self.conversation.messages[earlier..]);
        }
        Ok(())
    }

    /// Adds a message, and one of its own for each result in it.
    fn add_message(&mut self, role: Role, mut fields: Fields) -> Result<()> {
        let mut message = Message::new(role, Vec::new());
        let earlier = self.conversation.messages.len();
        let has_content = fields.peek("content").is_some();
        let configures = message.role == Role::System && self.read_config(&mut fields)?;
        if has_content || !configures {
            fields.need_with("content", |content| {
                each_part(content, |kind, block| {
                    self.add_block(kind, block, &mut message)
                })
            })?;
        }
        self.clear_fleeting_before(role);
        let messages = &self.conversation.messages;
        let has_results = messages.len() > earlier;
        if is_blank(&message) && (has_results || message.role == Role::System) {
            return Ok(());
        }
        if fields.take::<String>("clear_at")?.as_deref() == Some("next_user_message") {
            self.fleeting.push(messages.len());
        }
        self.push(message);
        Ok(())
    }

    fn clear_fleeting_before(&mut self, role: Role) {
        if role != Role::User {
            return;
        }
        for place in self.fleeting.drain(..) {
            let message = &mut self.conversation.messages[place];
            message.content.clear();
            message.media.clear();
            self.has_cleared = true;
        }
    }

    /// Reads a system message's `output_config`, and returns whether it has one.
    fn read_config(&mut self, message: &mut Fields) -> Result<bool> {
        let effort = message.with("output_config", |mut config: Fields| config.take("effort"))?;
        self.conversation.effort = effort.flatten().or(self.conversation.effort);
        Ok(effort.is_some())
    }

    fn add_block(&mut self, kind: &str, mut block: Fields, message: &mut Message) -> Result<()> {
        match kind {
            // Those of a provider's own tools too, such as `server_tool_use`.
            _ if kind.ends_with("tool_use") && message.role == Role::Assistant => {
                let arguments = read_arguments(&mut block, "input")?;
                let call = PastCall::new(block.need("id")?, block.need("name")?, arguments);
                message.calls.push(call);
            }
            _ if kind.ends_with("tool_result") => {
                let result = self.read_result(kind, block)?;
                // A provider ran the tool in the middle of the assistant's turn.
                if message.role == Role::Assistant {
                    self.end_turn_at(&result, message);
                }
                self.push(result);
            }
            "tool_addition" | "tool_removal" => {
                block.need_with("tool", |tool| self.change_tool(kind, tool, message))?;
            }
            "compaction" => {
                message.content.extend(block.take::<String>("content")?);
                block.each("tool_changes", |mut change: Fields| {
                    self.add_block(&change.need::<String>("type")?, change, message)
                })?;
            }
            _ => add_part(kind, block, message, self.toolbox)?,
        }
        Ok(())
    }

    /// Adds the turn so far. Its calls that this result does not answer stay behind, next to their own results.
    fn end_turn_at(&mut self, result: &Message, turn: &mut Message) {
        let mut ended = mem::replace(turn, Message::new(Role::Assistant, Vec::new()));
        let is_waiting = |call: &mut PastCall| result.call_id.as_ref() != Some(&call.id);
        turn.calls.extend(ended.calls.extract_if(.., is_waiting));
        if !is_blank(&ended) {
            self.push(ended);
        }
    }

    fn read_result(&mut self, kind: &str, mut block: Fields) -> Result<Message> {
        // The results of a provider's own tools have shapes of their own.
        if !matches!(kind, "tool_result" | "mcp_tool_result")
            && let Some(content) = block.0.get_mut("content")
        {
            *content = match content.get_mut("tool_references") {
                Some(references) => references.take(),
                None => readable(content.take()).into(),
            };
        }
        let mut result = read_tool_result(&mut block, ["content", "tool_use_id"], self.toolbox)?;
        // Templates have no place for the flag. A failure's text speaks for itself, but an empty one reads as success.
        let has_failed = block.peek("is_error").is_some_and(|flag| flag == true);
        if has_failed && result.content.iter().all(|text| text.trim().is_empty()) {
            result.content = vec![FAILURE_NOTE.to_owned()];
        }
        Ok(result)
    }

    fn change_tool(&mut self, change: &str, mut tool: Fields, message: &mut Message) -> Result<()> {
        let kind: String = tool.need("type")?;
        let has_schema = |definition: &Value| definition["input_schema"].is_object();
        match kind.as_str() {
            "tool_reference" if change == "tool_removal" => {
                self.toolbox.remove(&tool.need::<String>("name")?, message)
            }
            "tool_reference" => self.toolbox.load(&tool.need::<String>("name")?, message),
            "tool_definition" if tool.peek("definition").is_some_and(has_schema) => {
                let function = tool.need_with("definition", |definition| {
                    Function::read(&mut Fields::from_json(definition)?, "input_schema")
                })?;
                self.toolbox.add(function, message)
            }
            _ => {
                message.content.push(note_unknown(change, tool));
                Ok(())
            }
        }
    }

    fn push(&mut self, mut message: Message) {
        if message.role == Role::Assistant {
            message.join_text();
        }
        self.conversation.messages.push(message);
    }
}

fn is_blank(message: &Message) -> bool {
    message.content.is_empty()
        && message.reasoning.is_none()
        && message.calls.is_empty()
        && message.tools.is_empty()
}
