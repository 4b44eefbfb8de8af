//! Messages: their roles, and their content as a string or as parts.

use serde_json::Value;
use tokenweir_types::{Media, MediaSource, Message, Role};

use super::{Fields, Toolbox, expected, list, not_one_of, part_text, push_part};
use crate::Result;
use crate::seal::unseal;

/// Reads `role`, which must be among those that the API has.
pub(crate) fn read_role(message: &mut Fields, roles: &[(&str, Role)]) -> Result<Role> {
    message.need_with("role", |given: String| {
        let found = roles.iter().find(|(name, _)| *name == given);
        found.map(|&(_, role)| role).ok_or_else(|| {
            let names = Vec::from_iter(roles.iter().map(|&(name, _)| name));
            not_one_of(&given, &names.join(", "))
        })
    })
}

/// Reads content as text, with a note for each part that is none.
pub(crate) fn read_text(content: Value) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    each_part(content, |kind, part| {
        texts.push(part_text(kind, part)?);
        Ok(())
    })?;
    Ok(texts)
}

/// Reads content into its message.
pub(crate) fn add_content(content: Value, to: &mut Message, toolbox: &mut Toolbox) -> Result<()> {
    if let Value::String(text) = content {
        to.content.push(text);
        return Ok(());
    }
    each_part(content, |kind, part| add_part(kind, part, to, toolbox))
}

/// Reads each part, with its `type`. A string is one part of text.
pub(crate) fn each_part(
    content: Value,
    mut read: impl FnMut(&str, Fields) -> Result<()>,
) -> Result<()> {
    match content {
        Value::String(_) => read(
            "text",
            Fields([("text".into(), content)].into_iter().collect()),
        ),
        Value::Array(_) => list(content, |mut part: Fields| {
            read(&part.need::<String>("type")?, part)
        })
        .map(drop),
        _ => Err(expected("a string or a list of parts", &content)),
    }
}

/// Adds a part to its message. Proxies pass one API's parts on in another, so all are known in each.
pub(crate) fn add_part(
    kind: &str,
    mut part: Fields,
    message: &mut Message,
    toolbox: &mut Toolbox,
) -> Result<()> {
    match kind {
        "thinking" if message.role == Role::Assistant => {
            let text = part
                .with("thinking", read_text)?
                .map(|parts| parts.concat());
            let signature = part.take::<String>("signature")?;
            let text = text.filter(|text| !text.is_empty());
            message.add_reasoning(text.or_else(|| unseal(&signature?)).unwrap_or_default());
        }
        "redacted_thinking" => {}
        "tool_reference" => toolbox.load(&part.need::<String>("tool_name")?, message)?,
        _ => push_part(kind, part, message)?,
    }
    Ok(())
}

/// Reads a tool's result, whose fields each API names in its own way.
pub(crate) fn read_tool_result(
    result: &mut Fields,
    [content, call_id]: [&str; 2],
    toolbox: &mut Toolbox,
) -> Result<Message> {
    let mut message = Message::new(Role::Tool, Vec::new());
    result.with(content, |content| {
        add_content(content, &mut message, toolbox)
    })?;
    if message.content.is_empty() {
        message.content.push(String::new());
    }
    message.call_id = result.take(call_id)?;
    Ok(message)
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
pub(crate) trait PiecewiseTurn {
    /// Joins the parts of the content. Its media stay notes.
    fn join_text(&mut self);
    fn add_reasoning(&mut self, text: String);
}

impl PiecewiseTurn for Message {
    fn join_text(&mut self) {
        if let [first, others @ ..] = self.content.as_mut_slice() {
            first.extend(others.iter().map(String::as_str));
            self.content.truncate(1);
        }
        for media in &mut self.media {
            *media = Media::new(0, media.kind, MediaSource::Absent);
        }
    }

    fn add_reasoning(&mut self, text: String) {
        match &mut self.reasoning {
            Some(reasoning) => reasoning.push_str(&text),
            None => self.reasoning = Some(text).filter(|text| !text.is_empty()),
        }
    }
}
