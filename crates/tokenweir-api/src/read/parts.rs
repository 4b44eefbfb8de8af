//! One part of a message's content, as text.
//!
//! What the model cannot take becomes a note and not an error: it stays in the client's history, so an error would end
//! the conversation for good.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Fields, read_text};
use crate::Result;

/// The most of an unknown part's or item's fields that its note shows.
const MAX_NOTE_BYTES: usize = 1024;
/// How many types are logged, since a client can make up any number.
const MAX_LOGGED_TYPES: usize = 256;

/// The text of a part whose `type` is `kind`, or a note in its place.
pub(crate) fn part_text(kind: &str, mut part: Fields) -> Result<String> {
    match kind {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
            part.need("text")
        }
        "refusal" => part.need("refusal"),
        // Tools make up shapes of their own under these names.
        "document" | "search_result" | "file" | "input_file" => {
            Ok(read_attachment(kind, part).unwrap_or_else(|_| omitted("file")))
        }
        "container_upload" => Ok(omitted("file")),
        "image" | "image_url" | "input_image" | "computer_screenshot" => Ok(omitted("image")),
        "audio" | "audio_url" | "input_audio" => Ok(omitted("audio")),
        "video" | "video_url" | "input_video" => Ok(omitted("video")),
        _ => Ok(note_unknown(kind, part)),
    }
}

/// The note for a medium that the model cannot take.
pub(crate) fn omitted(medium: &str) -> String {
    log_once(medium);
    format!("[{medium} omitted]")
}

/// The note for a part or an item of a type that we do not know, with what can be read of it.
pub(crate) fn note_unknown(kind: &str, mut fields: Fields) -> String {
    let kind = format!("{kind:.64}");
    log_once(&kind);
    if let Ok(Some(text)) = fields.take::<String>("text") {
        return format!("[{kind}]\n{text}");
    }
    let json = readable_fields(fields);
    if json == "{}" || json.len() > MAX_NOTE_BYTES {
        return format!("[{kind} omitted]");
    }
    format!("[{kind}: {json}]")
}

/// The fields that have not been taken, as JSON, less those that mean nothing to a model.
pub(crate) fn readable_fields(Fields(mut fields): Fields) -> String {
    fields.retain(|key, _| !matches!(key.as_str(), "id" | "status"));
    readable(fields.into())
}

/// A string as it is, and any other value as JSON, without encoded data.
pub(crate) fn readable(mut value: Value) -> String {
    remove_opaque(&mut value);
    match value {
        Value::String(text) => text,
        value => value.to_string(),
    }
}

fn remove_opaque(value: &mut Value) {
    match value {
        Value::String(text) if is_encoded(text) => *text = omitted("data"),
        Value::Array(entries) => entries.iter_mut().for_each(remove_opaque),
        Value::Object(members) => members.retain(|key, member| {
            remove_opaque(member);
            let is_opaque = key.starts_with("encrypted")
                || matches!(key.as_str(), "signature" | "fingerprint" | "cache_control");
            !is_opaque && !member.is_null()
        }),
        _ => {}
    }
}

/// Whether a string is a data URL, or too long a run of Base64 to be a word or an id.
pub(crate) fn is_encoded(text: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte);
    match text.split_once(";base64,") {
        Some((head, data)) => head.starts_with("data:") && data.bytes().all(is_base64),
        None => text.len() >= 100 && text.bytes().all(is_base64),
    }
}

fn read_attachment(kind: &str, mut part: Fields) -> Result<String> {
    match kind {
        "document" => read_document(part),
        "search_result" => {
            let text = part.with("content", read_text)?.unwrap_or_default();
            under_headings(&mut part, &["title", "source"], text.join("\n"))
        }
        "file" => read_file(part.take("file")?.unwrap_or_default()),
        _ => read_file(part),
    }
}

/// Anthropic's `document`.
fn read_document(mut document: Fields) -> Result<String> {
    let text = document.with("source", |mut source: Fields| {
        Ok(match source.need::<String>("type")?.as_str() {
            "text" => Some(source.need("data")?),
            "content" => Some(source.need_with("content", read_text)?.join("\n")),
            _ => {
                let media_type: Option<String> = source.take("media_type")?;
                let data = media_type.zip(source.take::<String>("data")?);
                data.and_then(|(media_type, data)| decode_text(&media_type, &data))
            }
        })
    })?;
    let text = text.flatten().unwrap_or_else(|| omitted("file"));
    under_headings(&mut document, &["title", "context"], text)
}

/// OpenAI's file, whose data is a URL.
fn read_file(mut file: Fields) -> Result<String> {
    let text = file.take::<String>("file_data")?.and_then(|url| {
        let (media_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        decode_text(media_type, data)
    });
    let text = text.unwrap_or_else(|| omitted("file"));
    under_headings(&mut file, &["filename"], text)
}

fn decode_text(media_type: &str, base64: &str) -> Option<String> {
    let is_text = media_type.starts_with("text/") || media_type == "application/json";
    let bytes = is_text.then(|| BASE64_STANDARD.decode(base64))?.ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The text after a line such as `title: Memo` for each of these fields that is there.
fn under_headings(part: &mut Fields, names: &[&str], text: String) -> Result<String> {
    let mut headings = String::new();
    for name in names {
        if let Some(value) = part.take::<String>(name)? {
            headings += &format!("{name}: {value}\n");
        }
    }
    Ok(headings + &text)
}

/// A history is sent again on every turn, so a line for each note would flood the log.
fn log_once(kind: &str) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    if logged.len() < MAX_LOGGED_TYPES && logged.insert(kind.to_owned()) {
        tracing::warn!(
            ?kind,
            "the model sees a note in place of content of this type; this is logged once"
        );
    }
}
