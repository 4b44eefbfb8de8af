//! Messages: their roles, and their content as a string or as parts.

use serde_json::Value;
use tokenweir_types::{Message, Role};

use super::{Fields, expected, list, not_one_of};
use crate::{ApiError, Result};

/// Reads `role`, which must be among those that the API has.
pub(crate) fn read_role(message: &mut Fields, roles: &[Role]) -> Result<Role> {
    const NAMES: [(&str, Role); 5] = [
        ("user", Role::User),
        ("assistant", Role::Assistant),
        ("tool", Role::Tool),
        ("system", Role::System),
        ("developer", Role::Developer),
    ];
    let known = || NAMES.into_iter().filter(|(_, role)| roles.contains(role));
    message.need_with("role", |given: String| {
        match known().find(|(name, _)| *name == given) {
            Some((_, role)) => Ok(role),
            None => Err(not_one_of(
                &given,
                &known().map(|(name, _)| name).collect::<Vec<_>>().join(", "),
            )),
        }
    })
}

/// Reads content that must be all text.
pub(crate) fn read_text(content: Value) -> Result<Vec<String>> {
    read_parts(content, text_part)
}

/// Reads a tool's result, whose fields each API names in its own way.
pub(crate) fn read_tool_result(
    result: &mut Fields,
    content: &str,
    call_id: &str,
) -> Result<Message> {
    let content = result
        .with(content, read_result_parts)?
        .filter(|parts| !parts.is_empty());
    let mut message = Message::new(Role::Tool, content.unwrap_or_else(|| vec![String::new()]));
    message.call_id = result.take(call_id)?;
    Ok(message)
}

/// What is not text is replaced, not refused: it stays in the client's history, so a refusal would end the conversation
/// for good.
fn read_result_parts(content: Value) -> Result<Vec<String>> {
    read_parts(content, |kind, part| {
        let omitted = match kind {
            _ if text_field(kind).is_some() => return text_part(kind, part),
            "image" | "image_url" | "input_image" => "image",
            "file" | "input_file" | "document" => "file",
            "input_audio" => "audio",
            _ => "content",
        };
        tracing::warn!(
            omitted,
            "left a part that is not text out of a tool's result"
        );
        Ok(format!("[{omitted} omitted]"))
    })
}

fn read_parts(
    content: Value,
    read_part: impl Fn(&str, Fields) -> Result<String>,
) -> Result<Vec<String>> {
    match content {
        Value::String(text) => Ok(vec![text]),
        Value::Array(_) => list(content, |mut part: Fields| {
            read_part(&part.need::<String>("type")?, part)
        }),
        _ => Err(expected("a string or a list of parts", &content)),
    }
}

/// The text of a part whose `type` is `kind`.
pub(crate) fn text_part(kind: &str, mut part: Fields) -> Result<String> {
    let refusal = || {
        ApiError::invalid(format!("`{kind:.64}` content is not supported, only text"))
            .in_field("type")
    };
    part.need(text_field(kind).ok_or_else(refusal)?)
}

fn text_field(kind: &str) -> Option<&'static str> {
    match kind {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => Some("text"),
        "refusal" => Some("refusal"),
        _ => None,
    }
}

/// The arguments of a call in the history, as JSON text. They are not checked, as the call may have been cut off.
pub(crate) fn read_arguments(call: &mut Fields, name: &str) -> Result<String> {
    Ok(match call.take(name)? {
        Some(Value::String(text)) => text,
        Some(value) => value.to_string(),
        None => "{}".to_owned(),
    })
}

/// An assistant's turn that is put together from blocks or items. The pieces of each field are joined with nothing
/// between them, as Chat Completions delivers them, so that the turn gives the same prompt in every API.
pub(crate) trait Turn {
    fn add_text(&mut self, text: String);
    fn add_reasoning(&mut self, text: String);
}

impl Turn for Message {
    fn add_text(&mut self, text: String) {
        match self.content.last_mut() {
            Some(content) => content.push_str(&text),
            None => self.content.push(text),
        }
    }

    fn add_reasoning(&mut self, text: String) {
        match &mut self.reasoning {
            Some(reasoning) => reasoning.push_str(&text),
            None => self.reasoning = Some(text).filter(|text| !text.is_empty()),
        }
    }
}
