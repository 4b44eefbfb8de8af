//! The part of a history that a summary stands for.
//!
//! A summary names it by a digest, so nothing gives way that the summary's author has not seen. It ends with an answer or
//! a result: a client that leaves only the user's messages before a summary, as Codex does, wants them kept.

use std::collections::HashSet;

use blake3::{Hash, Hasher};
use tokenweir_types::{Message, Role};

/// About what it costs to visit a message or a text, in bytes to hash.
const VISIT_BYTES: usize = 64;

/// The digest of all that a summary of these messages stands for.
pub(super) fn digest(messages: &[Message]) -> Option<Hash> {
    digests_at_answers(messages)
        .last()
        .map(|(_, digest)| digest)
}

/// About the work of [`remove`].
pub(super) fn compared_bytes(messages: &[Message]) -> usize {
    let texts = messages.iter().flat_map(texts);
    texts.map(|text| VISIT_BYTES + text.len()).sum()
}

/// Removes the start of the history that has this digest, all but its instructions and tools, and tells if there was one.
pub(super) fn remove(messages: &mut Vec<Message>, digest: Hash) -> bool {
    let Some((count, _)) = digests_at_answers(messages).find(|(_, own)| *own == digest) else {
        return false;
    };
    let mut later = messages.split_off(count);
    messages.retain(|message| is_instruction(message) || !message.tools.is_empty());
    for message in messages
        .iter_mut()
        .filter(|message| !is_instruction(message))
    {
        let tools = std::mem::take(&mut message.tools);
        *message = Message::new(Role::Developer, Vec::new());
        message.tools = tools;
    }
    // A compaction's output repeats the instructions.
    let kept: HashSet<_> = messages.iter().map(wording).collect();
    later.retain(|message| {
        let is_only_text = message.tools.is_empty() && message.media.is_empty();
        !(is_only_text && kept.contains(&wording(message)))
    });
    messages.append(&mut later);
    true
}

/// For each answer and result, how many messages end with it and their digest. It leaves out instructions, which stay,
/// and reasoning and ids, which clients do not all send back.
fn digests_at_answers(messages: &[Message]) -> impl Iterator<Item = (usize, Hash)> {
    let mut hasher = Hasher::new();
    let dialogue = (1..)
        .zip(messages)
        .filter(|(_, message)| !is_instruction(message));
    dialogue.filter_map(move |(count, message)| {
        for text in texts(message) {
            hasher.update(&(text.len() as u64).to_le_bytes());
            hasher.update(text.as_bytes());
        }
        (message.role != Role::User).then(|| (count, hasher.finalize()))
    })
}

fn texts(message: &Message) -> impl Iterator<Item = &str> {
    let calls = message
        .calls
        .iter()
        .flat_map(|call| [&call.name, &call.arguments]);
    let said = message.content.iter().chain(calls).map(String::as_str);
    [message.role.as_str()].into_iter().chain(said)
}

fn wording(message: &Message) -> (&str, &[String]) {
    (message.role.as_str(), &message.content)
}

fn is_instruction(message: &Message) -> bool {
    matches!(message.role, Role::System | Role::Developer)
}
