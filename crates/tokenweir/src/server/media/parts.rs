//! The media of a conversation, each with its place there.

use serde_json::Value;
use tokenweir_model::{Conversation, Media, MediaSource, Message, Role};

use super::history::{HistoryDigests, HistoryHasher};
use super::image_file::is_data_url;

/// About what one parsed value takes, with the copies that a request keeps of it.
const BYTES_PER_VALUE: usize = 256;

pub(super) struct MediaPart<'a> {
    pub(super) media: &'a mut Media,
    pub(super) role: Role,
    pub(super) age: PartAge,
    /// Among the media of its message, from 1.
    pub(super) number: usize,
    /// It counts only for a URL that is to be fetched.
    pub(super) history: HistoryDigests,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PartAge {
    /// An answer has followed it, so the client will send it as it is on every turn.
    Answered,
    /// It came after the last answer.
    New,
    /// It is new and in the user's last message, where the user can still put it right.
    InLastUserMessage,
}

/// Oldest first.
pub(super) fn media_parts(conversation: &mut Conversation) -> Vec<MediaPart<'_>> {
    let prefills = usize::from(conversation.continue_last);
    let messages = &mut conversation.messages;
    let finished = messages.len().saturating_sub(prefills);
    let last_of = |role| {
        messages[..finished]
            .iter()
            .rposition(|message| message.role == role)
    };
    let (last_answer, last_of_user) = (last_of(Role::Assistant), last_of(Role::User));
    let last_with_link = messages.iter().rposition(has_link);

    let (mut parts, mut hasher) = (Vec::new(), HistoryHasher::default());
    for (index, message) in messages.iter_mut().enumerate() {
        if Some(index) <= last_with_link {
            hasher.add(message);
        }
        if message.media.is_empty() {
            continue;
        }
        let history = hasher.digests();
        for (number, media) in (1..).zip(&mut message.media) {
            let age = if Some(index) <= last_answer {
                PartAge::Answered
            } else if Some(index) == last_of_user {
                PartAge::InLastUserMessage
            } else {
                PartAge::New
            };
            let role = message.role;
            parts.push(MediaPart {
                media,
                role,
                age,
                number,
                history,
            });
        }
    }
    parts
}

fn has_link(message: &Message) -> bool {
    let mut sources = message.media.iter().map(|media| &media.source);
    sources.any(|source| matches!(source, MediaSource::Url(url) if !is_data_url(url)))
}

/// About the memory that a conversation takes beyond its text.
pub(super) fn parsed_bytes(conversation: &Conversation) -> usize {
    let messages = &conversation.messages;
    let pieces = messages
        .iter()
        .map(|message| 1 + message.content.len() + message.calls.len());
    let added_tools = messages.iter().flat_map(|message| &message.tools);
    let trees = conversation
        .tools
        .iter()
        .chain(added_tools)
        .chain(conversation.template_variables.values());
    BYTES_PER_VALUE * pieces.chain(trees.map(count_values)).sum::<usize>()
}

fn count_values(tree: &Value) -> usize {
    1 + match tree {
        Value::Array(entries) => entries.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 0,
    }
}
