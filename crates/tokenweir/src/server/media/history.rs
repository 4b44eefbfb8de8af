//! Digests of a conversation so far, which tell one use of a URL from every other.

use blake3::{Hash, Hasher};
use tokenweir_model::{MediaSource, Message, Role};

/// The messages up to one, and that one. Neither has the reasoning, which clients drop as it ages.
#[derive(Clone, Copy)]
pub(super) struct HistoryDigests {
    pub(super) whole: Hash,
    /// Without what clients rewrite between turns: instructions, which may tell the time, and old results and images.
    pub(super) dialogue: Hash,
}

#[derive(Default)]
pub(super) struct HistoryHasher {
    whole: Hasher,
    dialogue: Hasher,
}

impl HistoryHasher {
    pub(super) fn add(&mut self, message: &Message) {
        let is_instruction = matches!(message.role, Role::System | Role::Developer);
        let is_spoken = matches!(message.role, Role::User | Role::Assistant);
        let mut feed = |is_dialogue: bool, text: &str| {
            let dialogue = is_dialogue.then_some(&mut self.dialogue);
            for hasher in dialogue.into_iter().chain([&mut self.whole]) {
                hasher.update(&text.len().to_le_bytes());
                hasher.update(text.as_bytes());
            }
        };
        feed(!is_instruction, message.role.as_str());
        for text in &message.content {
            feed(is_spoken, text);
        }
        for call in &message.calls {
            feed(true, &call.name);
            feed(true, &call.arguments);
        }
        if let Some(id) = &message.call_id {
            feed(true, id);
        }
        for media in &message.media {
            if let MediaSource::Url(text) | MediaSource::Base64(text) = &media.source {
                feed(false, text);
            }
        }
    }

    pub(super) fn digests(&self) -> HistoryDigests {
        HistoryDigests {
            whole: self.whole.finalize(),
            dialogue: self.dialogue.finalize(),
        }
    }
}
