//! What tells a conversation from others in every one of its turns, so that all replicas send it to one worker.

use tokenweir_engine::ConversationPlace;
use tokenweir_model::{Conversation, Message, Role};

use super::feed::Feed;
use crate::server::http::Owner;

/// The key is a digest of who asks, and of the messages before the first answer. Later turns repeat those.
pub(crate) fn place_of(owner: &Owner, conversation: &Conversation) -> ConversationPlace {
    let is_answer = |message: &Message| message.role == Role::Assistant;
    let messages = &conversation.messages;
    // Some clients begin with a greeting of the assistant's, which is the same for all.
    let question = messages
        .iter()
        .position(|message| message.role == Role::User)
        .unwrap_or(0);
    let first_answer = messages[question..].iter().position(is_answer);
    let (opening, rest) =
        messages.split_at(first_answer.map_or(messages.len(), |after| question + after));
    let mut hasher = blake3::Hasher::new();
    hasher.text(owner.id());
    opening.iter().for_each(|message| hasher.said(message));
    let digest = hasher.finalize();
    let key = digest
        .as_bytes()
        .first_chunk()
        .expect("a digest has 32 bytes");
    let runs = rest.chunk_by(|one, next| is_answer(one) == is_answer(next));
    let answers = runs.filter(|run| is_answer(&run[0])).count();
    ConversationPlace::new(u64::from_le_bytes(*key), answers as u32)
}
