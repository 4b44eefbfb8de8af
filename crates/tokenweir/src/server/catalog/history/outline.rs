//! Tells how much of a conversation's last prompt the next one shares, and what has changed if that is not all.
//!
//! Every request pays for this, so a prompt is kept as fast hashes: one for each message and each block of ids.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use ahash::{AHasher, RandomState};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use tokenweir_model::{Message, Role};

use super::HistoryRequest;
use super::feed::Feed;
use super::span::SpanId;
use crate::server::telemetry::{PrefixChange, PrefixReport};

/// Engines cache whole blocks too, most often of this size.
const BLOCK_TOKENS: usize = 16;
/// A conversation is looked for under this many of its latest answers.
const SOUGHT_ANSWERS: usize = 8;
const OUTLINE_OVERHEAD: usize = 256;

pub(super) struct LastPrompt {
    /// That of its first answer.
    pub(super) turn_id: SpanId,
    pub(super) prefix: PrefixReport,
}

struct Outline {
    turn_id: SpanId,
    system: u64,
    tools: u64,
    settings: u64,
    /// Those after the system text.
    messages: Box<[u64]>,
    tokens: usize,
    /// The last may be of less than a block.
    blocks: Box<[u32]>,
}

#[derive(Clone)]
struct OutlineBytes;

impl Weighter<u64, Arc<Outline>> for OutlineBytes {
    fn weight(&self, _anchor: &u64, outline: &Arc<Outline>) -> u64 {
        (OUTLINE_OVERHEAD + size_of_val(&*outline.messages) + size_of_val(&*outline.blocks)) as u64
    }
}

pub(super) struct Outlines {
    hashes: RandomState,
    /// By the anchor of their last answer or, if they have none, of their first message. So a conversation is found again
    /// whatever else in it has changed.
    by_anchor: Arc<Cache<u64, Arc<Outline>, OutlineBytes>>,
}

impl Outlines {
    pub(super) fn new(max_bytes: u64) -> Self {
        // An outline is read once, at its conversation's next turn, so nearly all of the room is for new ones.
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .hot_allocation(0.1)
            .shards(1)
            .build();
        let options = options.expect("it has a capacity");
        let by_anchor = Cache::with_options(
            options,
            OutlineBytes,
            Default::default(),
            Default::default(),
        );
        Self {
            hashes: RandomState::new(),
            by_anchor: Arc::new(by_anchor),
        }
    }

    /// They share the room. Their hashes differ, so neither finds the other's.
    pub(super) fn for_another_model(&self) -> Self {
        Self {
            hashes: RandomState::new(),
            by_anchor: self.by_anchor.clone(),
        }
    }

    /// Compares a prompt with its conversation's last, and keeps its outline for the next.
    pub(super) fn compare(
        &self,
        request: &HistoryRequest<'_>,
        ids: &[u32],
        turn_id: SpanId,
    ) -> Option<LastPrompt> {
        let all = &request.conversation.messages;
        let is_instruction =
            |message: &&Message| matches!(message.role, Role::System | Role::Developer);
        let (system, messages) = all.split_at(all.iter().take_while(is_instruction).count());
        let hash_message = |message| self.hash(|hasher| feed_message(hasher, message));
        let outline = Outline {
            turn_id,
            system: self.hash(|hasher| system.iter().for_each(|message| hasher.said(message))),
            tools: self.hash(|hasher| hasher.list(&request.conversation.tools)),
            settings: self.hash(|hasher| hasher.settings(request.conversation)),
            messages: messages.iter().map(hash_message).collect(),
            tokens: ids.len(),
            blocks: ids
                .chunks(BLOCK_TOKENS)
                .map(|block| self.hash_block(block))
                .collect(),
        };

        let mut anchors = self
            .anchors(request, messages, &outline.messages)
            .peekable();
        let own_anchor = *anchors.peek()?;
        // Many conversations begin alike, and one that has no answer yet has no earlier prompt.
        let has_answer = messages
            .iter()
            .any(|message| message.role == Role::Assistant);
        let last = anchors
            .take_while(|_| has_answer)
            .find_map(|anchor| self.by_anchor.peek(&anchor));
        let last = last.map(|last| {
            let shared_tokens = self.shared_tokens(&last, &outline, ids);
            let is_broken = shared_tokens < last.tokens;
            let changes = is_broken.then(|| changes(&last, &outline, system.len()));
            LastPrompt {
                turn_id: last.turn_id,
                prefix: PrefixReport {
                    last_tokens: last.tokens,
                    shared_tokens,
                    changes: changes.unwrap_or_default(),
                },
            }
        });
        self.by_anchor.insert(own_anchor, Arc::new(outline));
        last
    }

    /// Where the conversation's earlier outlines may be, the latest first.
    fn anchors(
        &self,
        request: &HistoryRequest<'_>,
        messages: &[Message],
        hashes: &[u64],
    ) -> impl Iterator<Item = u64> {
        let answers = (1..messages.len()).rev();
        let answers = answers.filter(|&index| messages[index].role == Role::Assistant);
        let first = (!messages.is_empty()).then_some(0);
        answers.take(SOUGHT_ANSWERS).chain(first).map(move |index| {
            self.hash(|hasher| {
                hasher.text(request.owner.id());
                hasher.text(request.cache_salt.unwrap_or_default());
                hasher.write_u64(hashes[index]);
                // Many conversations have an answer such as "Done.", where a call has an id of its own.
                if messages[index].calls.is_empty() {
                    hasher.write_u64(hashes[index.saturating_sub(1)]);
                }
            })
        })
    }

    fn shared_tokens(&self, last: &Outline, next: &Outline, ids: &[u32]) -> usize {
        let whole_blocks = last.tokens / BLOCK_TOKENS;
        let pairs = last.blocks[..whole_blocks].iter().zip(&next.blocks);
        let shared = pairs.take_while(|(last, next)| last == next).count() * BLOCK_TOKENS;
        let rest = ids.get(shared..last.tokens);
        let has_same_end = last.tokens - shared < BLOCK_TOKENS
            && rest.is_some_and(|rest| last.blocks.last() == Some(&self.hash_block(rest)));
        if has_same_end { last.tokens } else { shared }
    }

    fn hash_block(&self, ids: &[u32]) -> u32 {
        self.hashes.hash_one(ids) as u32
    }

    fn hash(&self, feed: impl FnOnce(&mut AHasher)) -> u64 {
        let mut hasher = self.hashes.build_hasher();
        feed(&mut hasher);
        hasher.finish()
    }
}

fn feed_message(hasher: &mut AHasher, message: &Message) {
    hasher.said(message);
    hasher.text(message.reasoning.as_deref().unwrap_or_default());
    hasher.text(message.call_id.as_deref().unwrap_or_default());
    for call in &message.calls {
        for text in [&call.id, &call.name, &call.arguments] {
            hasher.text(text);
        }
    }
}

/// Why a prompt does not begin with the last. `first_message` is the number of the first after the system text.
fn changes(last: &Outline, next: &Outline, first_message: usize) -> Vec<PrefixChange> {
    let is_changed = |&index: &usize| next.messages.get(index) != Some(&last.messages[index]);
    let message = (0..last.messages.len()).find(is_changed);
    let changes = [
        (last.system != next.system).then_some(PrefixChange::System),
        (last.tools != next.tools).then_some(PrefixChange::Tools),
        (last.settings != next.settings).then_some(PrefixChange::Settings),
        message.map(|index| PrefixChange::Message(first_message + index)),
    ];
    let mut changes = Vec::from_iter(changes.into_iter().flatten());
    if changes.is_empty() {
        changes.push(PrefixChange::Template);
    }
    changes
}
