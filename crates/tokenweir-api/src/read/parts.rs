//! One part of a message's content: text, or media with a note for its place.
//!
//! What the model cannot take becomes a note and not an error: it stays in the client's history, so an error would end
//! the conversation for good.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokenweir_types::{Media, MediaKind, MediaSource, Message};

use super::{Fields, each_part, read_text};
use crate::Result;

/// The most of an unknown part's or item's fields that its note shows.
const MAX_NOTE_BYTES: usize = 1024;
/// How many types are logged, since a client can make up any number.
const MAX_LOGGED_TYPES: usize = 256;

const DOCUMENT_HEADINGS: [&str; 2] = ["title", "context"];

/// A part as it was read.
struct ReadPart {
    /// Its text, or a note.
    text: String,
    media: Option<(MediaKind, MediaSource)>,
}

impl ReadPart {
    fn text(text: String) -> Self {
        Self { text, media: None }
    }

    fn media(kind: MediaKind, source: MediaSource) -> Self {
        Self {
            text: format!("[{} omitted]", kind.as_str()),
            media: Some((kind, source)),
        }
    }

    /// Media whose data no engine takes.
    fn without_data(kind: MediaKind) -> Self {
        Self::media(kind, MediaSource::Absent)
    }

    fn add_to(self, message: &mut Message) {
        let part = message.content.len();
        let media = self.media.map(|(kind, data)| Media::new(part, kind, data));
        message.media.extend(media);
        message.content.push(self.text);
    }
}

/// Adds a part whose `type` is `kind` to a message's content.
pub(crate) fn push_part(kind: &str, mut part: Fields, message: &mut Message) -> Result<()> {
    if kind != "document" || !holds_images(&part) {
        return read_part(kind, part).map(|part| part.add_to(message));
    }
    let headings = read_headings(&mut part, &DOCUMENT_HEADINGS)?;
    if !headings.is_empty() {
        message.content.push(headings);
    }
    part.need_with("source", |mut source: Fields| {
        source.need_with("content", |blocks| {
            each_part(blocks, |kind, block| push_part(kind, block, message))
        })
    })
}

/// Adds an image in any API's shape to a message's content.
pub(crate) fn push_image(part: Value, message: &mut Message) {
    ReadPart::media(MediaKind::Image, image_source(part)).add_to(message);
}

/// The text of a part, or a note, where no media can be kept.
pub(crate) fn part_text(kind: &str, part: Fields) -> Result<String> {
    let ReadPart { text, media } = read_part(kind, part)?;
    if let Some((kind, _)) = media {
        log_once(kind.as_str());
    }
    Ok(text)
}

fn read_part(kind: &str, mut part: Fields) -> Result<ReadPart> {
    Ok(match kind {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
            ReadPart::text(part.need("text")?)
        }
        "refusal" => ReadPart::text(part.need("refusal")?),
        // Tools make up shapes of their own under these names.
        "document" | "search_result" | "file" | "input_file" => {
            read_attachment(kind, part).unwrap_or_else(|_| ReadPart::without_data(MediaKind::File))
        }
        "container_upload" => ReadPart::without_data(MediaKind::File),
        "image" | "image_url" | "input_image" | "computer_screenshot" => {
            ReadPart::media(MediaKind::Image, image_source(part.0.into()))
        }
        "audio" | "audio_url" | "input_audio" => ReadPart::without_data(MediaKind::Audio),
        "video" | "video_url" | "input_video" => ReadPart::without_data(MediaKind::Video),
        _ => ReadPart::text(note_unknown(kind, part)),
    })
}

/// Finds an image's data where any of the APIs has it, or MCP, or transformers.
fn image_source(mut part: Value) -> MediaSource {
    let mut take = |path| match part.pointer_mut(path)? {
        Value::String(text) => Some(mem::take(text)),
        _ => None,
    };
    let url_paths = ["/image_url/url", "/image_url", "/source/url", "/url"];
    if let Some(url) = url_paths.into_iter().find_map(&mut take) {
        return MediaSource::Url(url);
    }
    let base64 = ["/source/data", "/data"].into_iter().find_map(take);
    base64.map_or(MediaSource::Absent, MediaSource::Base64)
}

/// Whether a document is made of blocks, with an image among them.
fn holds_images(document: &Fields) -> bool {
    let source = document.peek("source");
    let blocks = source.and_then(|source| source["content"].as_array());
    blocks.is_some_and(|blocks| blocks.iter().any(|block| block["type"] == "image"))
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

fn read_attachment(kind: &str, mut part: Fields) -> Result<ReadPart> {
    match kind {
        "document" => read_document(part),
        "search_result" => {
            let text = part.with("content", read_text)?.unwrap_or_default();
            under_headings(&mut part, &["title", "source"], Some(text.join("\n")))
        }
        "file" => read_file(part.take("file")?.unwrap_or_default()),
        _ => read_file(part),
    }
}

/// Anthropic's `document`.
fn read_document(mut document: Fields) -> Result<ReadPart> {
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
    under_headings(&mut document, &DOCUMENT_HEADINGS, text.flatten())
}

/// OpenAI's file, whose data is a URL.
fn read_file(mut file: Fields) -> Result<ReadPart> {
    let mut url = file.take::<String>("file_data")?;
    if let Some(url) = url.take_if(|url| url.starts_with("data:image/")) {
        return Ok(ReadPart::media(MediaKind::Image, MediaSource::Url(url)));
    }
    let text = url.and_then(|url| {
        let (media_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        decode_text(media_type, data)
    });
    under_headings(&mut file, &["filename"], text)
}

fn decode_text(media_type: &str, base64: &str) -> Option<String> {
    let is_text = media_type.starts_with("text/") || media_type == "application/json";
    let bytes = is_text.then(|| BASE64_STANDARD.decode(base64))?.ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A file's text under its headings, or a note if it has no text.
fn under_headings(part: &mut Fields, names: &[&str], text: Option<String>) -> Result<ReadPart> {
    let mut file = text.map_or_else(|| ReadPart::without_data(MediaKind::File), ReadPart::text);
    file.text.insert_str(0, &read_headings(part, names)?);
    Ok(file)
}

/// A line such as `title: Memo` for each of these fields that is there.
fn read_headings(part: &mut Fields, names: &[&str]) -> Result<String> {
    let mut headings = String::new();
    for name in names {
        if let Some(value) = part.take::<String>(name)? {
            headings += &format!("{name}: {value}\n");
        }
    }
    Ok(headings)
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
