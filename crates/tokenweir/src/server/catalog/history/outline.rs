//! Tells how much of a conversation's last prompt the next one shares, and what has changed if that is not all.
//!
//! Every request pays for this, so a prompt is kept as fast hashes: one for each message and each block of ids. They also
//! show which messages need no new digest.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use ahash::{AHasher, RandomState};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokenweir_model::{Message, Role};

use super::HistoryRequest;
use super::arguments::ToolSchemas;
use super::digest::{ConversationDigests, KnownDigests};
use super::feed::Feed;
use super::span::SpanId;
use crate::server::catalog::bounded_cache;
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
    conversation: ConversationHashes,
    tokens: usize,
    /// The last may be of less than a block.
    blocks: Box<[u32]>,
    /// With the hash of the tools' defaults, which they depend on.
    digests: Option<(ConversationDigests, u64)>,
}

struct ConversationHashes {
    system: u64,
    /// How many messages the system text has.
    system_messages: usize,
    tools: u64,
    settings: u64,
    /// Those after the system text.
    messages: Box<[u64]>,
}

#[derive(Clone)]
struct OutlineBytes;

impl Weighter<u64, Arc<Outline>> for OutlineBytes {
    fn weight(&self, _anchor: &u64, outline: &Arc<Outline>) -> u64 {
        let hashes = size_of_val(&*outline.conversation.messages) + size_of_val(&*outline.blocks);
        let digests = outline.digests.as_ref();
        (OUTLINE_OVERHEAD + hashes + digests.map_or(0, |(digests, _)| digests.bytes())) as u64
    }
}

pub(super) struct Outlines {
    hashes: RandomState,
    block_factors: [u64; BLOCK_TOKENS],
    /// By the anchor of their last answer or, if they have none, of their first message. So a conversation is found again
    /// whatever else in it has changed.
    by_anchor: Arc<Cache<u64, Arc<Outline>, OutlineBytes>>,
}

/// The outline of a request whose prompt is still to be made.
pub(super) struct OutlineDraft<'a> {
    outlines: &'a Outlines,
    conversation: ConversationHashes,
    anchor: Option<u64>,
    digests: Option<(ConversationDigests, u64)>,
    /// That of its conversation's last prompt.
    last: Option<Arc<Outline>>,
}

impl Outlines {
    pub(super) fn new(max_bytes: u64) -> Self {
        // An outline is read once, at its conversation's next turn, so nearly all of the room is for new ones.
        Self::within(Arc::new(bounded_cache(max_bytes, 0.1, OutlineBytes)))
    }

    /// They share the room. Their hashes differ, so neither finds the other's.
    pub(super) fn for_another_model(&self) -> Self {
        Self::within(self.by_anchor.clone())
    }

    fn within(by_anchor: Arc<Cache<u64, Arc<Outline>, OutlineBytes>>) -> Self {
        Self {
            hashes: RandomState::new(),
            block_factors: rand::random(),
            by_anchor,
        }
    }

    /// Hashes a request's conversation, and finds its last prompt.
    pub(super) fn draft(&self, request: &HistoryRequest<'_>) -> OutlineDraft<'_> {
        let all = &request.conversation.messages;
        let is_instruction =
            |message: &&Message| matches!(message.role, Role::System | Role::Developer);
        let (system, messages) = all.split_at(all.iter().take_while(is_instruction).count());
        let hash_message = |message| self.hash(|hasher| feed_as_sent(hasher, message));
        let conversation = ConversationHashes {
            system: self.hash(|hasher| system.iter().for_each(|it| feed_as_sent(hasher, it))),
            system_messages: system.len(),
            tools: self.hash(|hasher| hasher.list(&request.conversation.tools)),
            settings: self.hash(|hasher| hasher.settings(request.conversation)),
            messages: messages.iter().map(hash_message).collect(),
        };
        let anchors = Vec::from_iter(self.anchors(request, messages, &conversation.messages));
        // Many conversations begin alike, and one that has no answer yet has no earlier prompt.
        let has_answer = messages
            .iter()
            .any(|message| message.role == Role::Assistant);
        let mut sought = anchors.iter().take_while(|_| has_answer);
        OutlineDraft {
            outlines: self,
            conversation,
            anchor: anchors.first().copied(),
            digests: None,
            last: sought.find_map(|anchor| self.by_anchor.peek(anchor)),
        }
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

    /// A multiply-shift hash, which takes a cycle for each id.
    fn hash_block(&self, ids: &[u32]) -> u32 {
        let terms = ids.iter().zip(&self.block_factors);
        let products = terms.map(|(&id, factor)| factor.wrapping_mul(id.into()));
        (products.fold(0, u64::wrapping_add) >> 32) as u32
    }

    fn hash(&self, feed: impl FnOnce(&mut AHasher)) -> u64 {
        let mut hasher = self.hashes.build_hasher();
        feed(&mut hasher);
        hasher.finish()
    }
}

impl OutlineDraft<'_> {
    /// The request's digests. `make` is given those of the last request, as far as they still hold.
    pub(super) fn digests(
        &mut self,
        request: &HistoryRequest<'_>,
        make: impl Fn(Option<KnownDigests<'_>>) -> ConversationDigests,
    ) -> &ConversationDigests {
        let feed_defaults = |hasher: &mut _| ToolSchemas::feed_defaults(request.tools, hasher);
        let defaults = self.outlines.hash(feed_defaults);
        let known = self.last.as_deref().and_then(|last| {
            let (digests, last_defaults) = last.digests.as_ref()?;
            let messages = self.conversation.unchanged_messages(&last.conversation)?;
            (*last_defaults == defaults).then_some(KnownDigests { digests, messages })
        });
        let digests = make(known);
        debug_assert_eq!(digests, make(None));
        &self.digests.insert((digests, defaults)).0
    }

    /// Compares the prompt with its conversation's last, and keeps its outline for the next.
    pub(super) fn finish(self, ids: &[u32], turn_id: SpanId) -> Option<LastPrompt> {
        let (outlines, anchor) = (self.outlines, self.anchor?);
        let blocks = ids.chunks(BLOCK_TOKENS);
        let outline = Outline {
            turn_id,
            conversation: self.conversation,
            tokens: ids.len(),
            blocks: blocks.map(|block| outlines.hash_block(block)).collect(),
            digests: self.digests,
        };
        let last = self.last.map(|last| {
            let shared_tokens = outlines.shared_tokens(&last, &outline, ids);
            let is_broken = shared_tokens < last.tokens;
            let changes = is_broken.then(|| outline.conversation.changes(&last.conversation));
            LastPrompt {
                turn_id: last.turn_id,
                prefix: PrefixReport {
                    last_tokens: last.tokens,
                    shared_tokens,
                    changes: changes.unwrap_or_default(),
                },
            }
        });
        outlines.by_anchor.insert(anchor, Arc::new(outline));
        last
    }
}

fn feed_as_sent(hasher: &mut AHasher, message: &Message) {
    hasher.said(message);
    hasher.text(message.reasoning.as_deref().unwrap_or_default());
    hasher.number(message.call_id.is_some().into());
    hasher.text(message.call_id.as_deref().unwrap_or_default());
    for call in &message.calls {
        for text in [&call.id, &call.name, &call.arguments] {
            hasher.text(text);
        }
    }
}

impl ConversationHashes {
    /// How many of its first messages the last request had too. There is no count if anything before them differs.
    fn unchanged_messages(&self, last: &Self) -> Option<usize> {
        let starts_alike =
            (self.system, self.tools, self.settings) == (last.system, last.tools, last.settings);
        starts_alike.then(|| self.system_messages + self.shared_after_system(last))
    }

    fn shared_after_system(&self, last: &Self) -> usize {
        let pairs = self.messages.iter().zip(&last.messages);
        pairs.take_while(|(own, last)| own == last).count()
    }

    /// Why its prompt does not begin with the last.
    fn changes(&self, last: &Self) -> Vec<PrefixChange> {
        let shared = self.shared_after_system(last);
        let first_changed = PrefixChange::Message(self.system_messages + shared);
        let changes = [
            (last.system != self.system).then_some(PrefixChange::System),
            (last.tools != self.tools).then_some(PrefixChange::Tools),
            (last.settings != self.settings).then_some(PrefixChange::Settings),
            (shared < last.messages.len()).then_some(first_changed),
        ];
        let mut changes = Vec::from_iter(changes.into_iter().flatten());
        if changes.is_empty() {
            changes.push(PrefixChange::Template);
        }
        changes
    }
}
